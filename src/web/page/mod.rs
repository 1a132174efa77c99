//! The status page and `/api/v1/records`. Both read the clusters on demand, so a standby and `towline ui` serve them too.

mod activity;
mod cache;
mod document;
mod overview;
mod problems;
mod reader;
mod row;

use axum::{
    Json, Router,
    extract::{Query, State},
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::get,
};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use self::reader::{Answer, JsonBody, Reader};
use super::FollowedRepos;
use crate::cluster::Members;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 14] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/page/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/page/actions.js", SCRIPT, include_str!("assets/actions.js")),
    ("/page/activity.js", SCRIPT, include_str!("assets/activity.js")),
    ("/page/address.js", SCRIPT, include_str!("assets/address.js")),
    ("/page/document.js", SCRIPT, include_str!("assets/document.js")),
    ("/page/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/page/feed.js", SCRIPT, include_str!("assets/feed.js")),
    ("/page/grid.js", SCRIPT, include_str!("assets/grid.js")),
    ("/page/main.js", SCRIPT, include_str!("assets/main.js")),
    ("/page/overview.js", SCRIPT, include_str!("assets/overview.js")),
    ("/page/parts.js", SCRIPT, include_str!("assets/parts.js")),
    ("/page/tree.js", SCRIPT, include_str!("assets/tree.js")),
];
/// With Trusted Types and no policy, the browser refuses to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

/// What the page is served from.
#[derive(Clone)]
pub(crate) struct Site {
    pub members: watch::Receiver<Members>,
    /// `None` for every RepoConfig in the home cluster.
    pub followed_repos: Option<watch::Receiver<FollowedRepos>>,
    /// Whose rights `towline ui` has. `None` on the read-only page.
    pub user: Option<String>,
}

#[derive(Deserialize)]
struct Subject {
    record: String,
    #[serde(default)]
    cluster: String,
}

pub(super) fn routes(site: Site) -> Router {
    let mut routes = Router::new()
        .route("/api/v1/records", get(records))
        .route("/page/overview.json", get(overview))
        .route("/page/activity.json", get(activity))
        .route("/page/document.json", get(document))
        .route("/page/tree.json", get(tree))
        .with_state(Reader::new(site));
    for (path, kind, text) in ASSETS {
        routes = routes.route(path, get(([(header::CONTENT_TYPE, kind)], text)));
    }
    routes.route_layer(map_response(add_security_headers))
}

pub(super) async fn add_security_headers(mut response: Response) -> Response {
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn records(State(reader): State<Reader>, asked: HeaderMap) -> Response {
    respond(reader.records().await, &asked)
}

async fn overview(State(reader): State<Reader>, asked: HeaderMap) -> Response {
    respond(reader.overview().await, &asked)
}

async fn activity(State(reader): State<Reader>, Query(filter): Query<activity::Filter>, asked: HeaderMap) -> Response {
    respond(reader.activity(&filter).await, &asked)
}

async fn document(State(reader): State<Reader>, Query(subject): Query<Subject>, asked: HeaderMap) -> Response {
    respond(reader.document(&subject.record).await, &asked)
}

async fn tree(State(reader): State<Reader>, Query(subject): Query<Subject>, asked: HeaderMap) -> Response {
    respond(reader.tree(&subject.record, &subject.cluster).await, &asked)
}

fn respond(answer: Answer<JsonBody>, asked: &HeaderMap) -> Response {
    match answer {
        Ok(JsonBody { tag, .. }) if asked.get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag) => {
            (StatusCode::NOT_MODIFIED, [(header::ETAG, tag)]).into_response()
        }
        Ok(JsonBody { body, tag }) => {
            ([(header::CONTENT_TYPE, "application/json"), (header::ETAG, &tag)], body).into_response()
        }
        Err(failure) if failure.is_forbidden => {
            (failure.status, Json(json!({"error": failure.message, "forbidden": true}))).into_response()
        }
        Err(failure) => (failure.status, Json(json!({"error": failure.message}))).into_response(),
    }
}
