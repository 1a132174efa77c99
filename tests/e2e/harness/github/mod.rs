//! A stand-in for GitHub Enterprise: real git behind token checks, and the routes that towline calls.
//! A new route is one more arm in [`State::api`]. Replies hold some of GitHub's fields, and no others.

mod auth;
mod comments;
mod git;
mod merging;
mod pulls;
mod statuses;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard};

pub use auth::{APP_ID, CLIENT_ID, KEYS, TOKEN_PREFIX, Token};
pub use comments::Comment;
pub use git::Hosted;
use jiff::{SignedDuration, Timestamp};
pub use merging::Protection;
pub use pulls::Pull;
use sha2::{Digest, Sha256};
pub use statuses::Status;
use tempfile::TempDir;

use super::git_http::{Request, Response, Server};
use super::{Repo, Value, json, scratch};

/// An error is a refusal, so that `?` can send it.
type Answer = Result<Response, Response>;
type Hook = Box<dyn FnOnce(&mut State) + Send>;

pub struct GitHub {
    pub origin: String,
    pub port: u16,
    state: Arc<Mutex<State>>,
    forks: TempDir,
    _server: Server,
}

/// Tests read and change this freely.
#[derive(Default)]
pub struct State {
    /// By `owner/name`.
    pub repos: BTreeMap<String, Hosted>,
    /// Of all repositories. The first has the number 1.
    pub pulls: Vec<Pull>,
    pub statuses: Vec<Status>,
    /// The first has the id 1.
    pub comments: Vec<Comment>,
    /// The old and the new name of each repository that was renamed. Its place here is its id.
    renamed: Vec<(String, String)>,
    /// For so long, neither git nor the API knows a new token.
    pub token_lag: SignedDuration,
    pub public_key: String,
    pub granted: Value,
    pub suspended: bool,
    pub token_life: SignedDuration,
    /// How far GitHub's clock is ahead of this machine's.
    pub clock_ahead: SignedDuration,
    /// The API refuses every request until then.
    pub limited_until: Option<Timestamp>,
    /// How many it has refused for that reason. Statuses go their own way, and do not count.
    pub limited: usize,
    pub tokens: Vec<Token>,
    /// The path and the answer's status of each request.
    pub log: Vec<(String, u16)>,
    /// Each request that tried to change a repository, as `METHOD path`. A status does not count.
    pub writes: Vec<String>,
    /// The write that brings `writes` to this length takes effect, but from then on every answer is lost.
    pub cut_off_at: Option<usize>,
    hooks: Vec<(String, Hook)>,
    origin: String,
}

impl GitHub {
    pub fn new() -> Self {
        Self::served_by("http", Server::http)
    }

    pub fn with_tls() -> Self {
        Self::served_by("https", Server::https)
    }

    fn served_by(scheme: &str, listen: fn(Box<dyn Fn(Request) -> Response + Send + Sync>) -> Server) -> Self {
        let state = Arc::new(Mutex::new(State {
            public_key: KEYS[0].public.clone(),
            granted: json!({"contents": "write", "metadata": "read", "pull_requests": "write", "statuses": "write"}),
            token_life: SignedDuration::from_hours(1),
            ..State::default()
        }));
        let shared = state.clone();
        let server = listen(Box::new(move |request| shared.lock().unwrap().answer(&request)));
        let origin = format!("{scheme}://127.0.0.1:{}", server.port);
        state.lock().unwrap().origin = origin.clone();
        Self { origin, port: server.port, state, forks: scratch(), _server: server }
    }

    /// Hosts a private repository as `owner/name` with the App installed on it, and returns its URL.
    pub fn host(&self, name: &str, repo: &Repo) -> String {
        self.state().repos.insert(name.into(), Hosted::new(repo.bare.clone()));
        format!("{}/{name}.git", self.origin)
    }

    /// Likewise, a fork of `parent` as it is now. As on GitHub, it can see the objects that its parent gains later.
    pub fn fork(&self, parent: &str, name: &str) -> String {
        let mut state = self.state();
        let bare = self.forks.path().join(format!("{}.git", state.repos.len()));
        state.repos[parent].git(&["clone", "--bare", "--shared", "--template=", ".", bare.to_str().unwrap()]).unwrap();
        let fork = Hosted { parent: Some(parent.into()), public: state.repos[parent].public, ..Hosted::new(bare) };
        state.repos.insert(name.into(), fork);
        format!("{}/{name}.git", self.origin)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// How many requests got this status.
    pub fn answered(&self, status: u16) -> usize {
        self.state().log.iter().filter(|(_, answered)| *answered == status).count()
    }

    /// Waits until a commit's status is `success`, after which towline has no more to post.
    #[track_caller]
    pub fn wait_success(&self) {
        super::wait_for("a success status", || self.state().statuses.iter().any(|status| status.state == "success"));
    }

    /// Runs `act` once, just before the next request whose `METHOD path` ends in `request`.
    pub fn before(&self, request: &str, act: impl FnOnce(&mut State) + Send + 'static) {
        self.state().hooks.push((request.into(), Box::new(act)));
    }
}

impl State {
    pub fn now(&self) -> Timestamp {
        Timestamp::now() + self.clock_ahead
    }

    pub fn repo(&mut self, name: &str) -> &mut Hosted {
        self.repos.get_mut(name).unwrap()
    }

    pub fn rename(&mut self, old: &str, new: &str) {
        let hosted = self.repos.remove(old).unwrap();
        self.repos.insert(new.into(), hosted);
        for name in self.pulls.iter_mut().flat_map(|pull| [&mut pull.repo, &mut pull.fork]).filter(|name| *name == old)
        {
            *name = new.into();
        }
        self.renamed.push((old.into(), new.into()));
    }

    /// How many requests have counted against the rate limit.
    pub fn quota_used(&self) -> usize {
        self.log.iter().filter(|(path, status)| path.starts_with("/api/") && *status != 304).count()
    }

    pub fn is_cut_off(&self) -> bool {
        self.cut_off_at.is_some_and(|at| self.writes.len() >= at)
    }

    fn answer(&mut self, request: &Request) -> Response {
        let line = format!("{} {}", request.method, request.path);
        if let Some(index) = self.hooks.iter().position(|(awaited, _)| line.ends_with(awaited)) {
            self.hooks.remove(index).1(self);
        }
        let lost = || Response::new(502, "Bad Gateway");
        if self.is_cut_off() {
            return lost();
        }
        let reads = ["/access_tokens", "/git-upload-pack"].iter().any(|end| line.ends_with(end));
        let query = line.ends_with("/graphql") && !String::from_utf8_lossy(&request.body).contains("mutation");
        if request.method != "GET" && !reads && !query && !line.contains("/statuses/") {
            self.writes.push(line);
        }
        let answer = if request.path.starts_with("/api/") { self.api(request) } else { self.git(request) };
        let response = with_tag(request, answer.unwrap_or_else(|refusal| refusal));
        let response = self.with_quota(request, response);
        record(request, &response);
        self.log.push((request.path.clone(), response.status));
        let response = if self.is_cut_off() { lost() } else { response };
        response.with_header("Date", &self.now().strftime("%a, %d %b %Y %T GMT").to_string())
    }

    fn api(&mut self, request: &Request) -> Answer {
        self.admit(request)?;
        let body = if request.method == "GET" { Ok(Value::Null) } else { serde_json::from_slice(&request.body) };
        let body = body.map_err(|_| error(400, "Problems parsing JSON"))?;
        let token = self.token(request).ok_or(error(401, "Bad credentials"));
        let path = self.by_present_name(request)?;
        let route: Vec<_> = path.split('/').skip(2).collect();
        let repo = route.get(2..4).unwrap_or_default().join("/");
        self.settle();
        match (&*request.method, &route[..]) {
            ("POST", ["graphql"]) => self.graphql(&token?, &body),
            ("GET", ["v3", "user"]) => token?.user(),
            ("POST", ["v3", "app", "installations", id, "access_tokens"]) => self.mint(request, id, body),
            (method, ["v3", "repos", _, _, rest @ ..]) => match (method, rest) {
                ("GET", ["installation"]) => self.installation(request, &repo),
                ("GET", []) => self.settings(&token?, &repo),
                ("GET", ["rules", "branches", _]) => self.rules(&token?, &repo),
                ("GET", ["pulls"]) => self.list_pulls(&token?, &repo, request),
                ("POST", ["pulls"]) => self.create_pull(&token?, &repo, &body),
                ("GET", ["pulls", number]) => self.get_pull(&token?, &repo, number),
                ("PATCH", ["pulls", number]) => self.update_pull(&token?, &repo, number, &body),
                ("PUT", ["pulls", number, "merge"]) => self.merge_pull(&token?, &repo, number, &body),
                ("POST", ["issues", number, "labels"]) => self.add_labels(&token?, &repo, number, &body),
                ("GET", ["issues", number, "comments"]) => self.list_comments(&token?, &repo, number, request),
                ("POST", ["issues", number, "comments"]) => self.add_comment(&token?, &repo, number, &body),
                ("PATCH", ["issues", "comments", id]) => self.update_comment(&token?, &repo, id, &body),
                ("GET", ["compare", commits]) => self.compare(&token?, &repo, commits),
                ("GET", ["commits", sha, "status"]) => self.combined_status(&token?, &repo, sha),
                ("POST", ["statuses", sha]) => self.add_status(&token?, &repo, sha, &body),
                _ => Err(not_found()),
            },
            _ => Err(not_found()),
        }
    }

    /// A request for an old name is redirected to the repository's id. It gives the path that an id stands for.
    fn by_present_name(&self, request: &Request) -> Result<String, Response> {
        for (id, (old, new)) in self.renamed.iter().enumerate() {
            let by_id = format!("/api/v3/repositories/{id}");
            let below =
                |start: &str| request.path.strip_prefix(start).filter(|it| it.is_empty() || it.starts_with('/'));
            if let Some(rest) = below(&by_id) {
                return Ok(format!("/api/v3/repos/{new}{rest}"));
            }
            if let Some(rest) = below(&format!("/api/v3/repos/{old}")) {
                let moved = error(if request.method == "GET" { 301 } else { 307 }, "Moved Permanently");
                return Err(moved.with_header("Location", &format!("{}{by_id}{rest}?{}", self.origin, request.query)));
            }
        }
        Ok(request.path.clone())
    }

    /// One page of a list, with the link to the next.
    fn page_of<T>(&self, request: &Request, all: &[T], item: impl Fn(&T) -> Value) -> Response {
        let query: BTreeMap<_, _> = url::form_urlencoded::parse(request.query.as_bytes()).collect();
        let number =
            |name, default: usize| query.get(name).and_then(|text| text.parse().ok()).unwrap_or(default).max(1);
        let (size, page) = (number("per_page", 30).min(100), number("page", 1));
        let response = reply(200, &all.iter().skip(size * (page - 1)).take(size).map(item).collect());
        let others: Vec<_> = request.query.split('&').filter(|pair| !pair.starts_with("page=")).collect();
        let next = format!("<{}{}?{}&page={}>; rel=\"next\"", self.origin, request.path, others.join("&"), page + 1);
        if all.len() > size * page { response.with_header("Link", &next) } else { response }
    }

    /// Each request of any kind costs one of 5,000, unless its answer is a 304.
    fn with_quota(&self, request: &Request, response: Response) -> Response {
        if !request.path.starts_with("/api/") || self.limited_until.is_some_and(|until| self.now() < until) {
            return response;
        }
        response
            .with_header("x-ratelimit-remaining", &5000usize.saturating_sub(self.quota_used()).max(1).to_string())
            .with_header("x-ratelimit-reset", &(self.now().as_second() + 3600).to_string())
            .with_header("x-ratelimit-resource", if request.path == "/api/graphql" { "graphql" } else { "core" })
    }

    fn admit(&mut self, request: &Request) -> Result<(), Response> {
        if let Some(until) = self.limited_until.filter(|&until| self.now() < until) {
            self.limited += usize::from(!request.path.contains("/statuses/"));
            let message = "API rate limit exceeded";
            let refusal = match &*request.path {
                "/api/graphql" => reply(200, &json!({"errors": [{"type": "RATE_LIMITED", "message": message}]})),
                _ => error(403, message),
            };
            let refusal = refusal.with_header("x-ratelimit-remaining", "0");
            return Err(refusal.with_header("x-ratelimit-reset", &until.as_second().to_string()));
        }
        request.header("user-agent").map(drop).ok_or(error(403, "Request forbidden by administrative rules"))
    }
}

/// An answer that the client has already is a 304.
fn with_tag(request: &Request, response: Response) -> Response {
    if request.method != "GET" || response.status != 200 || !request.path.starts_with("/api/") {
        return response;
    }
    let tag = format!("W/\"{}\"", hex::encode(Sha256::digest(&response.body)));
    let is_known = request.header("if-none-match") == Some(&tag);
    if is_known { Response::new(304, "") } else { response }.with_header("ETag", &tag)
}

/// For `scripts/check-github`, which holds these against GitHub's own description.
fn record(request: &Request, response: &Response) {
    // GitHub's description has neither its redirects nor the routes by id that they lead to.
    if !request.path.starts_with("/api/")
        || request.path.contains("/repositories/")
        || matches!(response.status, 301 | 307)
    {
        return;
    }
    let Some(file) = std::env::var_os("GITHUB_EXCHANGES") else { return };
    let parse = |body| serde_json::from_slice::<Value>(body).ok();
    let exchange = json!({
        "method": request.method, "path": request.path, "query": request.query, "request": parse(&request.body),
        "status": response.status, "reply": parse(&response.body),
    });
    let mut file = std::fs::File::options().create(true).append(true).open(file).unwrap();
    file.write_all(format!("{exchange}\n").as_bytes()).unwrap();
}

fn owner(repo: &str) -> &str {
    repo.split_once('/').unwrap().0
}

fn reply(status: u16, body: &Value) -> Response {
    Response::new(status, body.to_string()).with_header("Content-Type", "application/json; charset=utf-8")
}

const DOCS: &str = "https://docs.github.com/rest";

fn error(status: u16, message: &str) -> Response {
    reply(status, &json!({"message": message, "documentation_url": DOCS}))
}

fn not_found() -> Response {
    error(404, "Not Found")
}

/// Every such 422 has the same message, and its cause beside it.
fn invalid(cause: Value) -> Response {
    reply(422, &json!({"message": "Validation Failed", "errors": [cause], "documentation_url": DOCS}))
}

fn invalid_because(message: &str) -> Response {
    invalid(json!({"code": "custom", "message": message}))
}

fn invalid_field(field: &str) -> Response {
    invalid(json!({"code": "invalid", "field": field}))
}
