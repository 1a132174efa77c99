//! A real OCI registry on loopback, behind a front that counts look-ups, can fail and can ask for a login.

use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

use super::git_http::{Request, Response, Server};
use super::{Process, Value, command, free_port, json, tool, wait_for};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const TOKEN: &str = "registry-token-0451";

pub struct Registry {
    /// `127.0.0.1:PORT`, the first part of its images' names.
    pub host: String,
    state: Arc<State>,
    _running: (Server, Process),
}

struct State {
    /// The registry itself. The test's own requests go straight there, and are not counted.
    behind: String,
    client: reqwest::blocking::Client,
    front: Mutex<ProxyState>,
}

#[derive(Default)]
struct ProxyState {
    url: String,
    login: Option<String>,
    outage: bool,
    hides: bool,
    requests: Vec<Request>,
}

impl Registry {
    pub fn new() -> Self {
        Self::start(false)
    }

    /// With TLS, under `tls::ca_file()`.
    pub fn https() -> Self {
        Self::start(true)
    }

    fn start(has_tls: bool) -> Self {
        let behind = format!("127.0.0.1:{}", free_port());
        let process = Process::spawn(command(tool("crane")).args(["registry", "serve", "--address", &behind]));
        wait_for("the registry", || std::net::TcpStream::connect(&behind));
        let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let state = Arc::new(State { behind, client, front: Mutex::default() });
        let shared = state.clone();
        let answer = move |request| shared.answer(request);
        let (scheme, server) = if has_tls { ("https", Server::https(answer)) } else { ("http", Server::http(answer)) };
        let host = format!("127.0.0.1:{}", server.port);
        state.front.lock().unwrap().url = format!("{scheme}://{host}");
        Self { host, state, _running: (server, process) }
    }

    /// From now on it wants a token, which it gives for this `user:password`.
    pub fn require_login(&self, login: &str) {
        self.state.front.lock().unwrap().login = Some(login.into());
    }

    /// A Docker config.json that holds `user:password` for it.
    pub fn docker_config(&self, login: &str) -> String {
        let auth = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, login);
        json!({"auths": {&self.host: {"auth": auth}}}).to_string()
    }

    pub fn set_outage(&self, outage: bool) {
        self.state.front.lock().unwrap().outage = outage;
    }

    /// With a 401 in place of a 404, as Quay does.
    pub fn hide_what_is_missing(&self) {
        self.state.front.lock().unwrap().hides = true;
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.front.lock().unwrap().requests.clone()
    }

    /// How often it was asked what `repository:tag` stands for.
    pub fn lookups(&self, image: &str) -> usize {
        self.requests().iter().filter(|request| request.method == "HEAD" && request.path == path_of(image)).count()
    }

    /// What `repository:tag` stands for.
    pub fn digest(&self, image: &str) -> Option<String> {
        let answer = self.send("GET", &path_of(image), MANIFEST, Vec::new());
        (answer.status == 200).then(|| digest(&answer.body))
    }

    /// Points `repository:tag` at an image that differs with `content`, and gives its digest.
    pub fn push(&self, image: &str, content: &str) -> String {
        self.put(image, &self.manifest(image, content))
    }

    /// The same for an image with two platforms. It gives the index's digest.
    pub fn push_index(&self, image: &str) -> String {
        let manifests = ["amd64", "arm64"].map(|architecture| {
            let manifest = self.manifest(image, architecture);
            json!({"mediaType": MANIFEST, "digest": self.put(image, &manifest), "size": manifest.to_string().len(),
                "platform": {"os": "linux", "architecture": architecture}})
        });
        self.put(image, &json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests}))
    }

    /// An artifact with this layer, whose manifest says that it has `size` bytes.
    pub fn push_layer(&self, image: &str, layer: &[u8], size: usize) {
        let path = format!("/v2/{}/blobs/uploads/?digest={}", image.split_once(':').unwrap().0, digest(layer));
        assert_eq!(self.send("POST", &path, "application/octet-stream", layer.into()).status, 201);
        let mut manifest = self.manifest(image, "");
        manifest["layers"] = json!([{"mediaType": "application/gzip", "digest": digest(layer), "size": size}]);
        self.put(image, &manifest);
    }

    fn manifest(&self, image: &str, content: &str) -> Value {
        let config = json!({"author": content, "rootfs": {"type": "layers", "diff_ids": []}}).to_string();
        let (repository, id) = (image.split_once(':').unwrap().0, digest(config.as_bytes()));
        let path = format!("/v2/{repository}/blobs/uploads/?digest={id}");
        assert_eq!(self.send("POST", &path, "application/octet-stream", config.clone().into()).status, 201);
        json!({"schemaVersion": 2, "mediaType": MANIFEST, "layers": [],
            "config": {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": id, "size": config.len()}})
    }

    fn put(&self, image: &str, manifest: &Value) -> String {
        let (kind, body) = (manifest["mediaType"].as_str().unwrap(), manifest.to_string());
        assert_eq!(self.send("PUT", &path_of(image), kind, body.clone().into()).status, 201);
        digest(body.as_bytes())
    }

    fn send(&self, method: &str, path: &str, kind: &str, body: Vec<u8>) -> Response {
        let headers = vec![("content-type".into(), kind.into())];
        self.state.forward(Request { method: method.into(), path: path.into(), headers, body, ..Request::default() })
    }
}

fn path_of(image: &str) -> String {
    format!("/v2/{}", image.replacen(':', "/manifests/", 1))
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

impl State {
    fn answer(&self, request: Request) -> Response {
        let refusal = self.front.lock().unwrap().intercept(&request);
        let hides = self.front.lock().unwrap().hides && request.path.contains("/manifests/");
        let answer = refusal.unwrap_or_else(|| self.forward(request));
        if hides && answer.status == 404 { Response::new(401, "") } else { answer }
    }

    fn forward(&self, Request { method, path, query, headers, body }: Request) -> Response {
        let is_kept = |name: &str| !["content-length", "transfer-encoding", "date"].contains(&&*name.to_lowercase());
        let url = format!("http://{}{path}{}{query}", self.behind, if query.is_empty() { "" } else { "?" });
        let mut request = self.client.request(method.parse().unwrap(), url).body(body);
        for (name, value) in headers.iter().filter(|(name, _)| is_kept(name)) {
            request = request.header(name, value);
        }
        let Ok(answer) = request.send() else { return Response::new(502, "") };
        let headers = answer.headers().iter().filter(|(name, _)| is_kept(name.as_str()));
        let headers = headers.map(|(name, value)| (name.to_string(), value.to_str().unwrap().into())).collect();
        Response { status: answer.status().as_u16(), headers, body: answer.bytes().unwrap().into() }
    }
}

impl ProxyState {
    fn intercept(&mut self, request: &Request) -> Option<Response> {
        self.requests.push(Request { body: Vec::new(), ..request.clone() });
        if self.outage {
            return Some(Response::new(503, ""));
        }
        if request.path == "/token" && request.login() == self.login {
            return Some(Response::new(200, json!({"token": TOKEN}).to_string()));
        }
        let is_let_in = self.login.is_none() || request.header("authorization") == Some(&format!("Bearer {TOKEN}"));
        let challenge = format!(r#"Bearer realm="{}/token",service="registry""#, self.url);
        (!is_let_in).then(|| Response::new(401, "").with_header("WWW-Authenticate", &challenge))
    }
}
