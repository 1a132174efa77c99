//! The routes behind `--webhook-listen`. A push is only a hint to fetch: nothing else in it is believed.

mod delivery;
mod push;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, header::CONNECTION},
    response::IntoResponse,
    routing::{get, post},
};
use secrecy::SecretString;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
};

use self::{
    delivery::{Delivery, Rejection},
    push::Push,
};
use super::{Followed, FollowedRepos};
use crate::model::lock;
use crate::source::read_webhook_secret;
use crate::sys::task;

/// The least time between two triggers of one RepoConfig. A trigger overrides every backoff, so this is also the least
/// of those.
const GAP: Duration = Duration::from_secs(1);
/// Bytes of all the bodies that are held at once.
const ROOM: usize = 8 << 20;
const EVENT_HEADERS: [&str; 3] = ["x-github-event", "x-gitea-event", "x-gitlab-event"];
const EVENTS: [&str; 4] = ["push", "Push Hook", "Tag Push Hook", "pull_request"];

struct Webhooks {
    followed_repos: watch::Receiver<FollowedRepos>,
    room: Semaphore,
    /// The RepoConfigs that were triggered within the gap, and whether a push has come since.
    debouncing: Mutex<BTreeMap<String, bool>>,
    /// Why a RepoConfig's secret cannot be read. Anyone can cause a read, so it is logged only when it changes.
    secret_errors: Mutex<BTreeMap<String, String>>,
}

pub(crate) async fn serve(listener: TcpListener, followed_repos: watch::Receiver<FollowedRepos>) {
    let webhooks = Webhooks {
        followed_repos,
        room: Semaphore::new(ROOM),
        debouncing: Mutex::default(),
        secret_errors: Mutex::default(),
    };
    let routes = Router::new().route("/webhook", post(answer)).route("/healthz", get("ok\n"));
    super::serve::serve(listener, routes.with_state(Arc::new(webhooks))).await;
}

async fn answer(State(webhooks): State<Arc<Webhooks>>, request: Request) -> impl IntoResponse {
    let (status, text) = webhooks.take(request).await.unwrap_or_else(|(status, why)| {
        tracing::debug!("refused a webhook: {why}");
        (status, why.into())
    });
    (status, [(CONNECTION, "close")], text + "\n")
}

impl Webhooks {
    async fn take(self: &Arc<Self>, request: Request) -> Result<(StatusCode, String), Rejection> {
        let (head, body) = request.into_parts();
        let proof = delivery::admit(&head.headers)?;
        let Delivery { mut signers, body } = delivery::read(body, &proof, self.secrets(), &self.room).await?;
        let event = EVENT_HEADERS.iter().find_map(|name| head.headers.get(*name));
        let event = event.ok_or((StatusCode::BAD_REQUEST, "X-GitHub-Event is missing"))?;
        if event == "pull_request" {
            signers.retain(|signer| signer.config.spec.plan_pull_requests);
        }
        if signers.is_empty() || !EVENTS.iter().any(|name| event == name) {
            return Ok((StatusCode::OK, "the signature is valid; only a push causes a fetch".into()));
        }
        // With no room to keep the body, a fetch too many is better than one too few.
        let push = body.map(|(bytes, _room)| Push::read(&bytes)).transpose();
        let push = push.map_err(|why| (StatusCode::BAD_REQUEST, why))?;
        let is_concerned =
            |signer: &&Followed| push.as_ref().is_none_or(|push| push.concerns(signer.following.borrow().as_ref()));
        let names: Vec<_> = signers.iter().filter(is_concerned).map(|signer| &*signer.config.name).collect();
        if names.is_empty() {
            return Ok((StatusCode::OK, "no RepoConfig with this secret follows that repository".into()));
        }
        for name in &names {
            self.trigger(name);
        }
        Ok((StatusCode::ACCEPTED, format!("fetching for {}", names.join(", "))))
    }

    /// Read for each request, so that a rotation holds at once.
    fn secrets(&self) -> Vec<(Followed, SecretString)> {
        let followed_repos = self.followed_repos.borrow().clone();
        let read = |(name, followed): (String, Followed)| match read_webhook_secret(
            followed.config.spec.webhook_secret_file.as_deref()?,
        ) {
            Ok(secret) => {
                lock(&self.secret_errors).remove(&name);
                Some((followed, secret))
            }
            Err(error) => {
                if lock(&self.secret_errors).insert(name.clone(), error.to_string()) != Some(error.to_string()) {
                    tracing::warn!("webhooks for the RepoConfig {name} are refused: {error}");
                }
                None
            }
        };
        followed_repos.into_iter().filter_map(read).collect()
    }

    /// The first push triggers at once. All that follow within the gap share one trigger at its end.
    fn trigger(self: &Arc<Self>, name: &str) {
        if *lock(&self.debouncing).entry(name.into()).and_modify(|is_owed| *is_owed = true).or_insert(false) {
            return;
        }
        let webhooks = self.clone();
        let name = name.to_owned();
        task::spawn(async move {
            loop {
                tracing::debug!("a push triggers the RepoConfig {name}");
                if let Some(followed) = webhooks.followed_repos.borrow().get(&name) {
                    followed.trigger.notify_one();
                }
                tokio::time::sleep(GAP).await;
                let mut debouncing = lock(&webhooks.debouncing);
                if debouncing.remove(&name) != Some(true) {
                    return;
                }
                debouncing.insert(name.clone(), false);
            }
        });
    }
}
