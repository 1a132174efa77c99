//! A proxy in front of a real server, which misbehaves on demand.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::{HeaderValue, StatusCode, header};
use tokio::sync::broadcast;

use super::json;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    /// Before the request is passed on, and again before its answer is.
    Delay,
    /// The server never hears of the request.
    Refuse(u16),
    /// The server carries the request out, and the client hears that it failed.
    Deny,
    /// The server carries the request out, and the connection ends halfway through the answer.
    Cut,
}

pub struct Saboteur {
    pub url: String,
    shared: Arc<Shared>,
    _runtime: tokio::runtime::Runtime,
}

struct Shared {
    server: String,
    client: reqwest::Client,
    plot: Mutex<FaultSettings>,
    /// Ends every watch: with this last line, or with none by a cut.
    watches: broadcast::Sender<Option<Bytes>>,
}

pub struct FaultSettings {
    /// With its chance for each request.
    pub sabotage: Option<(Sabotage, f64)>,
    /// The only token that is accepted, and the one that the server gets in its place.
    pub login: Option<(String, String)>,
    /// How many requests it has spoilt.
    pub hits: usize,
    random: fastrand::Rng,
}

impl Saboteur {
    /// `authority` is the server's CA as PEM, or empty for plain HTTP.
    pub fn before(server: &str, authority: &[u8], seed: u64) -> Self {
        let roots = reqwest::Certificate::from_pem_bundle(authority).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only(roots).build().unwrap();
        let plot =
            FaultSettings { sabotage: None, login: None, hits: 0, random: fastrand::Rng::with_seed(seed) }.into();
        let shared = Arc::new(Shared { server: server.into(), client, plot, watches: broadcast::Sender::new(1) });
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let listener = axum::serve::ListenerExt::tap_io(listener, |stream| _ = stream.set_nodelay(true));
        runtime.spawn(
            axum::serve(listener, axum::Router::new().fallback(answer).with_state(shared.clone())).into_future(),
        );
        Self { url, shared, _runtime: runtime }
    }

    pub fn plot(&self) -> MutexGuard<'_, FaultSettings> {
        self.shared.plot.lock().unwrap()
    }

    pub fn cut_watches(&self) {
        self.plot().hits += self.shared.watches.send(None).unwrap_or(0);
    }

    /// As the API server ends a watch whose version has been compacted.
    pub fn expire_watches(&self) {
        let event = json!({"type": "ERROR", "object": status(410)});
        self.plot().hits += self.shared.watches.send(Some(format!("{event}\n").into())).unwrap_or(0);
    }
}

fn status(code: u16) -> serde_json::Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": "sabotage"})
}

fn refusal(code: u16) -> Response {
    let mut response = (StatusCode::from_u16(code).unwrap(), axum::Json(status(code))).into_response();
    response.headers_mut().extend((code == 429).then_some((header::RETRY_AFTER, HeaderValue::from(1))));
    response
}

impl FaultSettings {
    fn choose(&mut self, request: &mut http::request::Parts) -> Option<Sabotage> {
        let mut chosen = self.sabotage.filter(|(_, chance)| self.random.f64() < *chance).map(|(it, _)| it);
        if let Some((valid, real)) = &self.login {
            let shown = request.headers.insert(header::AUTHORIZATION, format!("Bearer {real}").parse().unwrap());
            if shown.is_none_or(|shown| shown != format!("Bearer {valid}")) {
                chosen = Some(Sabotage::Refuse(401));
            }
        }
        self.hits += usize::from(chosen.is_some());
        chosen
    }
}

async fn answer(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return refusal(400) };
    let sabotage = shared.plot.lock().unwrap().choose(&mut head);
    let dawdle = async || {
        if sabotage == Some(Sabotage::Delay) {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..400))).await;
        }
    };
    if let Some(Sabotage::Refuse(code)) = sabotage {
        return refusal(code);
    }
    dawdle().await;
    head.headers.remove(header::HOST);
    let (is_watch, end) =
        (head.uri.query().is_some_and(|query| query.contains("watch=true")), shared.watches.subscribe());
    let request = shared.client.request(head.method, format!("{}{}", shared.server, head.uri));
    let Ok(answer) = request.headers(head.headers).body(body).send().await else { return refusal(502) };
    dawdle().await;
    let (code, mut headers) = (answer.status(), answer.headers().clone());
    headers.remove(header::TRANSFER_ENCODING);
    let body = match sabotage {
        Some(Sabotage::Deny) => return refusal(500),
        Some(Sabotage::Cut) if is_watch => cut_after(Bytes::new()),
        _ if is_watch => relay(answer, end),
        _ => match (answer.bytes().await, sabotage) {
            (Ok(whole), Some(Sabotage::Cut)) => cut_after(whole.slice(..whole.len() / 2)),
            (Ok(whole), _) => whole.into(),
            (Err(_), _) => return refusal(502),
        },
    };
    (code, headers, body).into_response()
}

fn cut_after(start: Bytes) -> Body {
    // The pause lets the start reach the client.
    let cut = async {
        tokio::time::sleep(Duration::from_millis(5)).await;
        Err(io::Error::other("cut"))
    };
    Body::from_stream(stream::iter([Ok(start)]).chain(stream::once(cut)))
}

fn relay(answer: reqwest::Response, end: broadcast::Receiver<Option<Bytes>>) -> Body {
    Body::from_stream(stream::unfold(Some((answer, end)), async |open| {
        let (mut answer, mut end) = open?;
        tokio::select! {
            chunk = answer.chunk() => Some((chunk.map_err(io::Error::other).transpose()?, Some((answer, end)))),
            last = end.recv() => Some((last.ok().flatten().ok_or(io::Error::other("cut")), None)),
        }
    }))
}
