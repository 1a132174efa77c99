//! The routes behind `--listen` and `--webhook-listen`.

mod followed;
mod page;
mod serve;
pub(crate) mod webhook;

use axum::{Router, extract::State, http::StatusCode, routing::get};
use tokio::{net::TcpListener, sync::watch};

pub(crate) use followed::{Followed, FollowedRepos};

use crate::{
    cluster::{ConnectionState, Members},
    model::HOME,
};

pub(crate) async fn serve(
    listener: TcpListener,
    members: watch::Receiver<Members>,
    followed_repos: watch::Receiver<FollowedRepos>,
) {
    let page = page::routes(page::Site { members: members.clone(), followed_repos: Some(followed_repos), user: None });
    let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness)).with_state(members);
    let routes = routes.merge(crate::metrics::routes()).merge(page);
    serve::serve(listener, routes).await;
}

async fn readiness(State(members): State<watch::Receiver<Members>>) -> (StatusCode, &'static str) {
    match members.borrow().get(HOME).map(|home| &home.state) {
        Some(ConnectionState::Up(_)) => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the home cluster has not been reached\n"),
    }
}
