//! Git's smart HTTP: one request to poll and one more to download, on a connection that stays open.
//!
//! libgit2's own client connects anew for each fetch, waits for a 401 before it signs in, downloads every ref, needs
//! two more requests for a shallow pack, leaves Nagle's algorithm on, and cannot be cancelled while it waits.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use git2::Oid;
use reqwest::{RequestBuilder, Response, header};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::mpsc;
use tokio::time::Instant;
use url::Url;

use super::wire::{self, Advertisement, Packet, ServerCapabilities};
use super::{Failure, Packs, Refs, Want};
use crate::model::{MASK, RepoUrl, SecretLogin, encode_base64, names::clipped, sanitize::sanitize};
use crate::sys::net;
use crate::{source::NewCommit, sys::task::off_thread};

const LIST_DEADLINE: Duration = Duration::from_secs(60);
const MAX_LIST_SIZE: usize = 256 << 20;
/// Packets of up to 64 KiB that may wait for the indexer.
const PACKETS_IN_FLIGHT: usize = 16;
const LONGEST_EXPLANATION: usize = 16 << 10;

pub(in crate::source) enum Login {
    Basic { username: String, password: SecretString },
    Bearer(SecretString),
}

impl Login {
    pub fn from_secret(secret: &SecretLogin) -> Result<Self, Failure> {
        if let Some((username, password)) = secret.username_and_password() {
            return Ok(Self::Basic { username: username.into(), password: password.into() });
        }
        if let Some(token) = secret.get("bearerToken") {
            return Ok(Self::Bearer(token.trim().into()));
        }
        if secret.get("githubAppID").is_some() {
            return Err(Failure::SecretOfApp(secret.to_string()));
        }
        Err(Failure::SecretLacks(secret.to_string(), "`username` and `password`, or `bearerToken`"))
    }
}

/// What one fetch leaves for the next.
#[derive(Default)]
pub(in crate::source) struct HttpSession {
    /// A server that speaks version 2, which need not be asked for `info/refs` again.
    known: Option<(Url, ServerCapabilities)>,
    quiet_until: Option<Instant>,
    /// What the server said beside its last refusal.
    explanation: Option<String>,
}

impl HttpSession {
    /// Adds the server's own words, if it had any.
    pub fn explain(&mut self, failure: Failure) -> Failure {
        match self.explanation.take() {
            Some(words) => Failure::Explained(failure.into(), words),
            None => failure,
        }
    }
}

pub(in crate::source) struct Http<'a> {
    client: &'static reqwest::Client,
    configured: Url,
    /// Where the repository is after redirects.
    base: Url,
    capabilities: ServerCapabilities,
    login: Option<Login>,
    session: &'a mut HttpSession,
}

impl<'a> Http<'a> {
    pub fn new(url: &RepoUrl, login: Option<Login>, session: &'a mut HttpSession) -> Result<Self, Failure> {
        let configured = Url::parse(&format!("{}/", url.location().trim_end_matches('/')));
        let configured = configured.map_err(|error| Failure::Network(error.to_string()))?;
        let client = net::client().map_err(Failure::Network)?;
        session.explanation = None;
        Ok(Self {
            client,
            base: configured.clone(),
            configured,
            capabilities: ServerCapabilities::default(),
            login,
            session,
        })
    }

    pub(super) async fn list(&mut self, names: &[String]) -> Result<Refs, Failure> {
        let listed = tokio::time::timeout(LIST_DEADLINE, self.list_either_way(names)).await;
        let refs = listed.map_err(|_| Failure::TimedOut(LIST_DEADLINE))??;
        self.session.known = self.capabilities.version_2.then(|| (self.base.clone(), self.capabilities.clone()));
        Ok(refs)
    }

    async fn list_either_way(&mut self, names: &[String]) -> Result<Refs, Failure> {
        if let Some((base, capabilities)) = self.session.known.take() {
            self.base = base;
            self.capabilities = capabilities;
            match self.ask_for_refs(names).await {
                done @ (Ok(_) | Err(Failure::Refused(_) | Failure::RateLimited(_))) => return done,
                // The repository may have moved, or the idle connection died.
                Err(_) => self.base = self.configured.clone(),
            }
        }
        let discovery = read_advertisement(self.discover().await?, names).await?;
        self.capabilities = discovery.capabilities;
        if self.capabilities.version_2 { self.ask_for_refs(names).await } else { Ok(discovery.refs) }
    }

    async fn ask_for_refs(&mut self, names: &[String]) -> Result<Refs, Failure> {
        Ok(read_advertisement(self.post(wire::list_request(names)).await?, names).await?.refs)
    }

    pub(super) async fn download(&mut self, want: &Want, have: Option<Oid>, packs: Arc<Packs>) -> Result<(), Failure> {
        let request = self.capabilities.fetch_request(want.id, have)?;
        let (sender, mut receiver) = mpsc::channel::<Bytes>(PACKETS_IN_FLIGHT);
        let index = off_thread(move || {
            packs.add(move |sink| {
                while let Some(data) = receiver.blocking_recv() {
                    sink.write(&data)?;
                }
                Ok(())
            })
        });
        let receive = async { forward_pack(self.post(request).await?, sender).await };
        match tokio::join!(receive, index) {
            (Err(Failure::Remote(text)), _) if is_unknown_commit(&text) => Err(Failure::NoCommit(want.id.to_string())),
            (received, indexed) => received.and(indexed),
        }
    }

    /// Forces the ref `name` to the draft, if it is still at `old`. It follows no redirect to another host.
    pub async fn push(&mut self, name: &str, old: Option<&str>, draft: &NewCommit) -> Result<(), Failure> {
        const RESULT: &str = "application/x-git-receive-pack-result";
        let command = wire::push_request(name, old.unwrap_or(&"0".repeat(40)), draft.commit);
        let request = self.client.post(format!("{}git-receive-pack", self.base));
        let request = request.header(header::CONTENT_TYPE, "application/x-git-receive-pack-request");
        let body = [command.as_bytes(), &draft.pack].concat();
        let response = self.send(request.header(header::ACCEPT, RESULT).body(body)).await?;
        let mut packets = self.accept(response, RESULT).await?;
        // Band 1 has the report, in packets of its own, and band 2 what the server's hooks print.
        let mut report = BytesMut::new();
        let mut printed = Vec::new();
        while let Some(Packet::Data(data)) = packets.next().await? {
            match data.split_first() {
                _ if report.len() > LONGEST_EXPLANATION => break,
                Some((1, part)) => report.extend_from_slice(part),
                Some((2 | 3, part)) => printed.extend(part.iter().take(LONGEST_EXPLANATION - printed.len())),
                // A server with no side-band sends the report as it is.
                _ => report.extend_from_slice(&[format!("{:04x}", data.len() + 4).as_bytes(), &data].concat()),
            }
        }
        self.note_explanation(&printed);
        // HTTP says 200 whatever became of the ref.
        while let Some(Packet::Data(line)) = wire::take_packet(&mut report)? {
            match line.trim_ascii_end() {
                b"unpack ok" => {}
                line if line == format!("ok {name}").as_bytes() => return Ok(()),
                line => {
                    let why = line.strip_prefix(format!("ng {name} ").as_bytes()).unwrap_or(line);
                    return Err(Failure::Rejected(Failure::remote(why).into()));
                }
            }
        }
        Err(CUT_SHORT)
    }

    /// A server may repeat the login that it was sent.
    fn note_explanation(&mut self, bytes: &[u8]) {
        let mut text = String::from_utf8_lossy(bytes).into_owned();
        let secrets = match &self.login {
            Some(Login::Basic { username, password }) => {
                vec![encode_base64(format!("{username}:{}", password.expose_secret())), password.expose_secret().into()]
            }
            Some(Login::Bearer(token)) => vec![token.expose_secret().into()],
            None => Vec::new(),
        };
        for secret in secrets.iter().filter(|secret| !secret.is_empty()) {
            text = text.replace(secret, MASK);
        }
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
        self.session.explanation = (!words.is_empty()).then(|| clipped(&sanitize(&words), 500));
    }

    /// The first request, and the only one that may be redirected to another host.
    async fn discover(&mut self) -> Result<Packets, Failure> {
        for _ in 0..=net::MAX_REDIRECTS {
            let request = self.client.get(format!("{}info/refs?service=git-upload-pack", self.base));
            let response = self.send(request.header("git-protocol", "version=2")).await?;
            let location =
                if response.status().is_redirection() { response.headers().get(header::LOCATION) } else { None };
            let Some(location) = location else {
                let reached = response.url().clone();
                let packets = self.accept(response, "application/x-git-upload-pack-advertisement").await?;
                self.base = base_of(&reached)?;
                return Ok(packets);
            };
            let target = location.to_str().ok().and_then(|location| response.url().join(location).ok());
            let target = target.filter(|target| target.scheme() == "https" || target.scheme() == self.base.scheme());
            self.base = base_of(&target.ok_or(Failure::Protocol("a redirect that is malformed or drops TLS"))?)?;
        }
        Err(Failure::Protocol("too many redirects"))
    }

    async fn post(&mut self, body: String) -> Result<Packets, Failure> {
        const RESULT: &str = "application/x-git-upload-pack-result";
        let mut request = self.client.post(format!("{}git-upload-pack", self.base)).body(body);
        request = request.header(header::CONTENT_TYPE, "application/x-git-upload-pack-request");
        if self.capabilities.version_2 {
            request = request.header("git-protocol", "version=2");
        }
        let response = self.send(request.header(header::ACCEPT, RESULT)).await?;
        self.accept(response, RESULT).await
    }

    async fn send(&self, mut request: RequestBuilder) -> Result<Response, Failure> {
        if let Some(wait) = self.session.quiet_until.and_then(|until| until.checked_duration_since(Instant::now())) {
            return Err(Failure::RateLimited(wait));
        }
        if let Some(login) = &self.login
            && is_same_server(&self.configured, &self.base)
        {
            request = match login {
                Login::Basic { username, password } => request.basic_auth(username, Some(password.expose_secret())),
                Login::Bearer(token) => request.bearer_auth(token.expose_secret()),
            };
        }
        request.header(header::CACHE_CONTROL, "no-cache").send().await.map_err(network)
    }

    async fn accept(&mut self, response: Response, content_type: &str) -> Result<Packets, Failure> {
        self.session.explanation = None;
        if let Some(wait) = net::rate_limit(response.status(), response.headers(), "") {
            self.session.quiet_until = Some(Instant::now() + wait);
            return Err(Failure::RateLimited(wait));
        }
        let status = response.status();
        let sent_type = response.headers().get(header::CONTENT_TYPE);
        let is_type = |name: &str| sent_type.is_some_and(|sent| sent.as_bytes().starts_with(name.as_bytes()));
        if status == 200 && is_type(content_type) {
            return Ok(Packets { response, buffer: BytesMut::new() });
        }
        // As in git, only plain text is shown. A server's failure may have a new id each time, and so is not.
        if status.is_client_error()
            && is_type("text/plain")
            && let Ok(Some(body)) = net::body(response, LONGEST_EXPLANATION).await
        {
            self.note_explanation(&body);
        }
        match status.as_u16() {
            200 | 203 => Err(Failure::Protocol("another kind of page")),
            401 | 403 if !is_same_server(&self.configured, &self.base) => {
                Err(Failure::MovedAway(self.base.to_string()))
            }
            status @ (401 | 403) if self.login.is_some() => Err(Failure::Refused(status)),
            404 if self.login.is_some() => Err(Failure::NoRepository),
            status @ (401 | 403 | 404) => Err(Failure::NeedsCredentials(status)),
            _ => Err(Failure::Status(status)),
        }
    }
}

/// The repository's URL, given that of its `info/refs`.
fn base_of(discovery: &Url) -> Result<Url, Failure> {
    let path = discovery.path().strip_suffix("info/refs").ok_or(Failure::Protocol("a redirect to some other page"))?;
    let base = Url::parse(&format!("{}{path}", discovery.origin().ascii_serialization()));
    base.map_err(|_| Failure::Protocol("a malformed redirect"))
}

/// The same origin, or the same host after an upgrade from port 80 to 443.
fn is_same_server(configured: &Url, reached: &Url) -> bool {
    let upgraded = reached.scheme() == "https" && configured.port().is_none() && reached.port().is_none();
    configured.origin() == reached.origin() || (upgraded && configured.host() == reached.host())
}

/// Git's protocol has no error codes, so only the server's words say that it lacks the commit that was asked for.
fn is_unknown_commit(server_message: &str) -> bool {
    server_message.contains("not our ref")
}

fn network(error: reqwest::Error) -> Failure {
    Failure::Network(net::describe(&error.without_url()))
}

struct Packets {
    response: Response,
    buffer: BytesMut,
}

impl Packets {
    async fn next(&mut self) -> Result<Option<Packet>, Failure> {
        loop {
            if let Some(packet) = wire::take_packet(&mut self.buffer)? {
                return Ok(Some(packet));
            }
            let Some(chunk) = self.response.chunk().await.map_err(network)? else { return Ok(None) };
            self.buffer.extend_from_slice(&chunk);
        }
    }
}

const CUT_SHORT: Failure = Failure::Protocol("it ends early");

async fn read_advertisement(mut packets: Packets, names: &[String]) -> Result<Advertisement, Failure> {
    let mut advertisement = Advertisement::default();
    let mut size = 0;
    let mut complete = false;
    while let Some(packet) = packets.next().await? {
        complete = packet == Packet::Flush;
        if let Packet::Data(line) = packet {
            size += line.len();
            if size > MAX_LIST_SIZE {
                return Err(Failure::Protocol("a list of refs over 256 MiB"));
            }
            advertisement.read_line(&line, names)?;
        }
    }
    // Half a list could hide the tag that makes a name ambiguous.
    if complete && packets.buffer.is_empty() { Ok(advertisement) } else { Err(CUT_SHORT) }
}

/// Passes on band 1. What comes before it is text about depth and common commits, which we know already.
async fn forward_pack(mut packets: Packets, pack: mpsc::Sender<Bytes>) -> Result<(), Failure> {
    let mut started = false;
    let mut complete = false;
    // Reading to the very end lets the connection be used again.
    while let Some(packet) = packets.next().await? {
        match packet {
            Packet::Data(data) if data.first() == Some(&1) => {
                started = true;
                if pack.send(data.slice(1..)).await.is_err() {
                    // The indexer has given up, and says why.
                    return Ok(());
                }
            }
            Packet::Data(data) if data.first() == Some(&3) => return Err(Failure::remote(&data[1..])),
            Packet::Flush => complete = started,
            Packet::Data(_) | Packet::Delimiter => {}
        }
    }
    if complete { Ok(()) } else { Err(CUT_SHORT) }
}
