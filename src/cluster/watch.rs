//! Listing and watching one kind, for ever.
//!
//! A watch that is cut briefly resumes from its last resourceVersion. kube's `watcher` does so too, but it does not
//! say when it has resumed, and it does not notice that etcd was restored.

use std::{ops::RangeInclusive, time::Duration};

use futures::{AsyncBufReadExt, StreamExt};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::{
    Api, ApiError,
    list::{self, PAGE_DEADLINE, Scope},
};
use crate::{
    model::{
        Backoff, Cause, Change,
        json::{self, text},
    },
    sys::net::encode,
};

const RETRY: Backoff = Backoff::millis(100, 10_000);
/// A watch is reported as lost after this many failures in a row.
const MOST_FAILURES: u32 = 3;
/// A watch that lasted this long was not part of a run of failures.
const STEADY: Duration = Duration::from_secs(5);
/// A watch that was cut for longer lists again. etcd may have been restored meanwhile, and its versions may already have
/// grown past ours, so that nothing would show the restore.
const LONGEST_GAP: Duration = Duration::from_secs(2);
/// The server is asked to end each watch request after so many seconds. They differ, so that the thousands of a fleet do
/// not all end together.
const REQUEST_LIFETIME: RangeInclusive<u64> = 200..=290;
/// A connection that is silent for longer than a request lives is dead.
const IDLE_LIMIT: Duration = Duration::from_secs(295);
/// The server sends the missed events at once but does not mark their end, so a pause this long counts as the end.
const END_OF_BACKLOG: Duration = Duration::from_millis(200);

/// Reports every change, with each object cut down by `read`. It never returns.
pub(crate) async fn follow<T>(api: Api, scope: Scope, read: impl Fn(Value) -> T, report: impl Fn(Change<T>)) {
    follow_named(api, scope, None, read, report).await;
}

/// With a name, the server sends that one object alone. Such a watch lists after every cut, which costs no more than
/// resuming, and so it never reports `Resumed`.
pub(crate) async fn follow_named<T>(
    api: Api,
    scope: Scope,
    name: Option<&str>,
    read: impl Fn(Value) -> T,
    report: impl Fn(Change<T>),
) {
    let mut watcher = Watcher {
        api: api.clone(),
        scope,
        name,
        read,
        report,
        version: None,
        is_current: false,
        cut_at: Instant::now(),
    };
    let mut failures = 0;
    loop {
        let started = Instant::now();
        let (error, is_cluster_hung) = tokio::select! {
            error = watcher.run() => (error, false),
            error = api.heartbeat().hung() => (error, true),
        };
        tracing::debug!(kind = %watcher.scope.resource.kind, "a watch ended: {error}");
        let was_current = std::mem::take(&mut watcher.is_current);
        if was_current {
            watcher.cut_at = Instant::now();
        }
        // After a silence the gap is longer than `cut_at` says.
        let was_silent = is_cluster_hung || error.is_timeout;
        if name.is_some() || was_silent || error.is_version_unavailable() || error.cause == Cause::Missing {
            watcher.version = None;
        }
        failures = if was_current && started.elapsed() > STEADY { 1 } else { failures + 1 };
        let has_hung = is_cluster_hung || (!was_current && error.is_timeout);
        let is_lost = failures >= MOST_FAILURES || error.cause == Cause::Missing || has_hung;
        if is_lost && error.code != 410 {
            (watcher.report)(Change::Lost(error.failure()));
        } else {
            (watcher.report)(Change::Interrupted);
        }
        api.heartbeat().wait_while_hung().await;
        tokio::time::sleep(RETRY.jittered(failures)).await;
    }
}

struct Watcher<'a, Read, Report> {
    api: Api,
    scope: Scope,
    name: Option<&'a str>,
    read: Read,
    report: Report,
    /// The resourceVersion up to which every change has been reported. Without one, the next attempt lists.
    version: Option<String>,
    /// Whether this attempt has reported `Listed` or `Resumed`.
    is_current: bool,
    /// When the watch last ceased to be current.
    cut_at: Instant,
}

impl<T, Read: Fn(Value) -> T, Report: Fn(Change<T>)> Watcher<'_, Read, Report> {
    /// One attempt, which only an error ends.
    async fn run(&mut self) -> ApiError {
        let server_version = match self.list_unless_resumable().await {
            Ok(version) => version,
            Err(error) => return error,
        };
        loop {
            if let Err(error) = self.watch(server_version).await {
                return error;
            }
        }
    }

    /// Gives the version that a resumed watch must catch up with, or `None` after a list.
    ///
    /// After etcd is restored, the last version lies in the future. The API server refuses a list from there as "too
    /// large", but it may accept a watch and stay silent. So the server's own version is asked for first.
    async fn list_unless_resumable(&mut self) -> Result<Option<u64>, ApiError> {
        if let Some(own) = self.ordered_version()
            && let Some(server) = list::current_version(&self.api, &self.scope).await?
            && server >= own
            && self.cut_at.elapsed() < LONGEST_GAP
        {
            return Ok(Some(server));
        }
        self.version = None;
        let mut objects = Vec::new();
        let keep = |raw: &str| {
            objects.push((self.read)(json::parse(raw.as_bytes())?));
            Ok(())
        };
        let version = list::each_item(&self.api, &self.scope, self.name, self.scope.detail(), keep).await?;
        self.version = Some(version);
        self.is_current = true;
        (self.report)(Change::Listed(objects));
        Ok(None)
    }

    /// An aggregated server may use versions that cannot be ordered.
    fn ordered_version(&self) -> Option<u64> {
        self.version.as_ref()?.parse().ok()
    }

    /// One watch request. `Ok` if it lasted its whole lifetime.
    async fn watch(&mut self, server_version: Option<u64>) -> Result<(), ApiError> {
        let lifetime = Duration::from_secs(fastrand::u64(REQUEST_LIFETIME));
        let path = format!(
            "{}&watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
            self.scope.path(self.name),
            lifetime.as_secs(),
            encode(self.version.as_deref().unwrap_or_default()),
        );
        let started = Instant::now();
        let request = list::request(&path, self.scope.detail().event_format())?;
        let client = self.api.client();
        let answer = timeout(PAGE_DEADLINE, client.request_stream(request)).await;
        let answer = answer.map_err(|_| ApiError::timed_out(PAGE_DEADLINE))?;
        let mut lines = answer.map_err(|error| self.api.note_error(ApiError::of(&error)))?.lines().boxed();
        loop {
            let limit = if self.is_current { IDLE_LIMIT } else { END_OF_BACKLOG };
            let has_caught_up = match timeout(limit, lines.next()).await {
                Ok(Some(Ok(line))) => {
                    self.handle_event(&line)?;
                    self.ordered_version() >= server_version
                }
                Ok(Some(Err(error))) => return Err(ApiError::of(&kube::Error::ReadEvents(error))),
                Ok(None) if started.elapsed() >= lifetime => return Ok(()),
                Ok(None) => return Err(ApiError::unanswered("the API server ended the watch early".into())),
                Err(_) if self.is_current => return Err(ApiError::timed_out(IDLE_LIMIT)),
                Err(_) => true,
            };
            if has_caught_up && !self.is_current {
                self.is_current = true;
                (self.report)(Change::Resumed);
            }
        }
    }

    fn handle_event(&mut self, line: &str) -> Result<(), ApiError> {
        let mut event: Value = json::parse(line.as_bytes()).map_err(|error| {
            // Unless the line was merely cut short, a resumed watch would meet it again.
            if !error.is_eof() {
                self.version = None;
            }
            list::unreadable(&error)
        })?;
        let object = event.get_mut("object").map(Value::take).unwrap_or_default();
        let version = object["metadata"]["resourceVersion"].as_str().map(String::from);
        match text(&event["type"]) {
            "ADDED" | "MODIFIED" => (self.report)(Change::Seen((self.read)(object))),
            "DELETED" => (self.report)(Change::Gone((self.read)(object))),
            "BOOKMARK" => {}
            _ => {
                let code = object["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500);
                return Err(self.api.note_error(ApiError::read(code, object.to_string().as_bytes())));
            }
        }
        match version {
            Some(version) if !version.is_empty() => {
                self.version = Some(version);
                Ok(())
            }
            _ => {
                self.version = None;
                Err(list::unversioned())
            }
        }
    }
}
