//! `towline ui`: the page with the user's own rights, with objects' content and with actions.

mod actions;
mod clusters;
mod failure;
mod guard;
mod mask;
mod objects;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware::{from_fn_with_state, map_response},
    routing::{get, post},
};
use tokio::net::TcpListener;

pub(crate) use clusters::Clusters;
pub(crate) use guard::Token;

use super::page;

const LARGEST_BODY: usize = 16 << 10;

pub(crate) async fn serve(listener: TcpListener, clusters: Clusters, user: String, token: Token) {
    let clusters = Arc::new(clusters);
    let site = page::Site { members: clusters.members(), followed_repos: None, user: Some(user) };
    let page = page::routes(site).route_layer(from_fn_with_state(clusters.clone(), clusters::connect_first));
    let routes = Router::new()
        .route("/page/ui/manifest.json", get(objects::manifest))
        .route("/page/ui/events.json", get(objects::events))
        .route("/page/ui/logs.json", get(objects::logs))
        .route("/page/ui/preview", post(actions::preview))
        .route("/page/ui/act", post(actions::act))
        .with_state(clusters)
        .merge(page)
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .layer(from_fn_with_state(token, guard::guard))
        .layer(map_response(page::add_security_headers));
    super::serve::serve(listener, routes).await;
}
