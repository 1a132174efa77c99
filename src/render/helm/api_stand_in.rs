//! The API server that Helm is pointed at. It answers from memory, so Helm gets no credentials and can write nothing.
//!
//! It tells Helm the cluster's version and APIs, the number of the last revision, and what `lookup` may find.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::{Arc, Mutex},
};

use axum::{
    extract::State,
    http::{StatusCode, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    model::{Capabilities, lock, release_secret::StoredRelease},
    render::lookups::Reading,
    sys::{random, task},
};

const JSON: &str = "application/json";
const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub(super) struct ClusterView {
    pub capabilities: Capabilities,
    /// The release's `namespace/name`, and the revision to render. Revision 1 is an install.
    pub release: (String, u32),
    /// By URL path. Any other object is said not to exist.
    pub objects: BTreeMap<String, Reading>,
}

struct Server {
    view: ClusterView,
    prefix: String,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// `lookup` reads the kinds of one API version before each object. Helm's own checks of the manifests never do.
    expects_lookup: bool,
    looked_up: BTreeSet<String>,
}

/// It serves until it is dropped.
pub(super) struct ApiStandIn {
    pub url: String,
    server: Arc<Server>,
    _task: AbortOnDropHandle<io::Result<()>>,
}

impl ApiStandIn {
    pub fn start(view: ClusterView) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        // Helm sends no token over plain HTTP, so an unguessable path keeps other processes out.
        let prefix = format!("/{}", random::token());
        let url = format!("http://{}{prefix}", listener.local_addr()?);
        let server = Arc::new(Server { view, prefix, progress: Mutex::default() });
        let app = axum::Router::new().fallback(axum::routing::get(answer)).with_state(server.clone());
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let task = task::spawn(async move { axum::serve(listener, app).await });
        Ok(Self { url, server, _task: AbortOnDropHandle::new(task) })
    }

    /// The URL paths that `lookup` asked for.
    pub fn looked_up(&self) -> BTreeSet<String> {
        lock(&self.server.progress).looked_up.clone()
    }
}

fn reply(code: StatusCode, format: &'static str, body: &Value) -> Response {
    (code, [(CONTENT_TYPE, format)], body.to_string()).into_response()
}

fn failure(code: StatusCode, reason: &str, message: &str) -> Response {
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason,
        "message": message,
    });
    reply(code, JSON, &status)
}

fn not_found() -> Response {
    failure(StatusCode::NOT_FOUND, "NotFound", "the server could not find the requested resource")
}

async fn answer(State(server): State<Arc<Server>>, uri: Uri) -> Response {
    let Some(path) = uri.path().strip_prefix(&server.prefix) else { return not_found() };
    let view = &server.view;
    let mut progress = lock(&server.progress);
    if std::mem::take(&mut progress.expects_lookup) {
        progress.looked_up.insert(path.into());
        return match view.objects.get(path) {
            Some(Reading::Found(object)) => reply(StatusCode::OK, JSON, object),
            Some(Reading::Forbidden(why)) => failure(StatusCode::FORBIDDEN, "Forbidden", why),
            Some(Reading::Failed(why)) => failure(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", why),
            Some(Reading::Missing) | None => not_found(),
        };
    }
    let api_version = path.strip_prefix("/apis/").or(path.strip_prefix("/api/"));
    if let Some(list) = api_version.and_then(|api_version| view.kinds_of(api_version)) {
        progress.expects_lookup = true;
        return reply(StatusCode::OK, JSON, &list);
    }
    match path {
        "/version" => reply(StatusCode::OK, JSON, &view.version()),
        "/api" | "/apis" => reply(StatusCode::OK, DISCOVERY, &view.groups(path == "/api")),
        _ if path.ends_with("/secrets") && uri.query().is_some() => reply(StatusCode::OK, JSON, &view.history()),
        _ => not_found(),
    }
}

impl ClusterView {
    fn version(&self) -> Value {
        let version = &self.capabilities.version;
        let mut numbers = version.trim_start_matches('v').split('.');
        json!({"gitVersion": version, "major": numbers.next(), "minor": numbers.next()})
    }

    fn groups(&self, is_core: bool) -> Value {
        let mut groups: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
        for (api_version, kinds) in &self.capabilities.kinds {
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            if group.is_empty() != is_core {
                continue;
            }
            let mut resources = Vec::new();
            for served in kinds {
                let scope = if served.namespaced { "Namespaced" } else { "Cluster" };
                resources
                    .push(json!({"resource": served.plural, "responseKind": {"kind": served.kind}, "scope": scope}));
            }
            groups.entry(group).or_default().push(json!({"version": version, "resources": resources}));
        }
        let items: Value = groups
            .into_iter()
            .map(|(name, versions)| json!({"metadata": {"name": name}, "versions": versions}))
            .collect();
        json!({"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": items})
    }

    fn kinds_of(&self, api_version: &str) -> Option<Value> {
        let kinds = self.capabilities.kinds.get(api_version)?.iter();
        let resources: Value =
            kinds.map(|it| json!({"name": it.plural, "kind": it.kind, "namespaced": it.namespaced})).collect();
        Some(
            json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": resources}),
        )
    }

    /// Helm needs only the number of the revision before.
    fn history(&self) -> Value {
        let (id, revision) = &self.release;
        let (namespace, name) = crate::model::split_release_id(id);
        let mut items = Vec::new();
        if *revision > 1 {
            let helm = json!({
                "name": name, "namespace": namespace, "version": revision - 1, "info": {"status": "deployed"},
                "chart": {"metadata": {"name": name}},
            });
            items.push(StoredRelease { helm, notes: None }.to_secret(id));
        }
        json!({"apiVersion": "v1", "kind": "SecretList", "items": items})
    }
}
