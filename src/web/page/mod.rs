//! The status page and `/api/v1/records`. Both read the home cluster on demand, so a standby serves them too.

mod activity;
mod cache;
mod overview;
mod row;

use std::time::Duration;

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::get,
};
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::watch;

use self::{activity::Activity, cache::Cache, overview::Overview};
use super::FollowedRepos;
use crate::{
    cluster::{ApiError, ConnectionState, Members},
    model::{Digest, HOME},
    record::{Record, Store},
};

const KEPT: Duration = Duration::from_secs(1);
const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 7] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/page/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/page/main.js", SCRIPT, include_str!("assets/main.js")),
    ("/page/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/page/grid.js", SCRIPT, include_str!("assets/grid.js")),
    ("/page/parts.js", SCRIPT, include_str!("assets/parts.js")),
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

#[derive(Clone)]
struct Reader {
    members: watch::Receiver<Members>,
    followed_repos: watch::Receiver<FollowedRepos>,
    records: Cache<Result<JsonBody, String>>,
    overview: Cache<Result<JsonBody, String>>,
}

/// JSON that all viewers share.
#[derive(Clone)]
struct JsonBody {
    body: Bytes,
    tag: String,
}

pub(super) fn routes(members: watch::Receiver<Members>, followed_repos: watch::Receiver<FollowedRepos>) -> Router {
    let reader = Reader { members, followed_repos, records: Cache::new(KEPT), overview: Cache::new(KEPT) };
    let data = Router::new().route("/api/v1/records", get(records)).route("/page/overview.json", get(overview));
    let asset = |all: Router, (path, kind, text)| all.route(path, get(([(header::CONTENT_TYPE, kind)], text)));
    ASSETS.into_iter().fold(data.with_state(reader), asset).route_layer(map_response(add_security_headers))
}

async fn add_security_headers(mut response: Response) -> Response {
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn records(State(reader): State<Reader>, asked: HeaderMap) -> Response {
    respond(reader.records.get(reader.clone().read_records()).await, &asked)
}

async fn overview(State(reader): State<Reader>, asked: HeaderMap) -> Response {
    respond(reader.overview.get(reader.clone().read_overview()).await, &asked)
}

fn respond(answer: Result<JsonBody, String>, asked: &HeaderMap) -> Response {
    match answer {
        Ok(JsonBody { tag, .. }) if asked.get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag) => {
            (StatusCode::NOT_MODIFIED, [(header::ETAG, tag)]).into_response()
        }
        Ok(JsonBody { body, tag }) => {
            ([(header::CONTENT_TYPE, "application/json"), (header::ETAG, &tag)], body).into_response()
        }
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"error": error}))).into_response(),
    }
}

fn list_error(api_error: ApiError) -> String {
    format!("cannot list the records: {api_error}")
}

impl JsonBody {
    fn new(json: String) -> Self {
        Self { tag: format!("\"{}\"", Digest::of([&json])), body: json.into() }
    }
}

impl Reader {
    fn store(&self) -> Result<Store, String> {
        match self.members.borrow().get(HOME).map(|home| &home.state) {
            Some(ConnectionState::Up(connection)) => Ok(Store::new(connection.api.clone())),
            Some(ConnectionState::Down(error)) => Err(format!("cannot reach the home cluster: {error}")),
            _ => Err("the home cluster has not been reached yet".into()),
        }
    }

    async fn read_records(self) -> Result<JsonBody, String> {
        let names: Vec<_> = self.followed_repos.borrow().keys().cloned().collect();
        // As text, a record takes a tenth of the memory.
        let mut list = String::from(r#"{"apiVersion":"v1","kind":"List","items":["#);
        let mut comma = "";
        let add = |record: Value| list.extend([std::mem::replace(&mut comma, ","), &record.to_string()]);
        self.store()?.each_record(&names, add).await.map_err(list_error)?;
        Ok(JsonBody::new(list + "]}\n"))
    }

    async fn read_overview(self) -> Result<JsonBody, String> {
        let store = self.store()?;
        let followed_repos = self.followed_repos.borrow().clone();
        let names: Vec<_> = followed_repos.keys().cloned().collect();
        let mut overview =
            Overview::of(followed_repos.values().map(|it| (&*it.config.name, it.config.location.to_string())));
        store.each_record(&names, |record| overview.add(Record::read(&record))).await.map_err(list_error)?;
        let mut activity = Activity::default();
        let outcome = store.each_event(|event| activity.add(&event, &names, overview.has_node_pools())).await;
        let view = overview.finish(activity.finish(outcome));
        serde_json::to_string(&view).map(JsonBody::new).map_err(|error| error.to_string())
    }
}
