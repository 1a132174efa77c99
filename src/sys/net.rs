//! The HTTP client that git and GitHub's API share, so that both treat proxies, CAs and deadlines alike.

use std::sync::LazyLock;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode, header};
use reqwest::{Certificate, Client, ClientBuilder, Response, redirect};
use url::Url;

use crate::model::{explain, names::is_loopback};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a peer may say nothing. A busy git server sends a keepalive every 5 s.
pub(crate) const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const MAX_REDIRECTS: usize = 5;
/// No server may silence us for longer than this, whatever it asks for.
const MAX_WAIT: Duration = Duration::from_secs(3600);

/// Percent-encodes one segment of a path, or one value of a query.
pub(crate) fn encode(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// The shared client. It follows redirects within an origin only, so a request's credentials never leave it.
pub(crate) fn client() -> Result<&'static Client, String> {
    static CLIENT: LazyLock<Result<Client, String>> = LazyLock::new(|| build(builder));
    CLIENT.as_ref().map_err(Clone::clone)
}

/// Like [`client`], but plain HTTP to loopback goes past any proxy, which would see a login in the clear.
pub(crate) fn client_for(url: &Url) -> Result<&'static Client, String> {
    static DIRECT: LazyLock<Result<Client, String>> = LazyLock::new(|| build(|| builder().no_proxy()));
    if url.scheme() == "http" && is_on_loopback(url) { DIRECT.as_ref().map_err(Clone::clone) } else { client() }
}

/// Like [`client_for`], but it follows no redirect, after which a POST would be repeated without its body.
pub(crate) fn client_for_post(url: &Url) -> Result<&'static Client, String> {
    fn unredirected() -> ClientBuilder {
        builder().redirect(redirect::Policy::none())
    }
    static PROXIED: LazyLock<Result<Client, String>> = LazyLock::new(|| build(unredirected));
    static DIRECT: LazyLock<Result<Client, String>> = LazyLock::new(|| build(|| unredirected().no_proxy()));
    let client = if url.scheme() == "http" && is_on_loopback(url) { &DIRECT } else { &PROXIED };
    client.as_ref().map_err(Clone::clone)
}

fn is_on_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(is_loopback)
}

/// A GET that follows redirects to other hosts.
pub(crate) struct Download<'a> {
    /// Only this URL's origin gets `authorization`.
    pub home: &'a Url,
    pub authorization: Option<&'a HeaderValue>,
    pub headers: &'a HeaderMap,
    /// What comes is checked against a digest, and so may come over plain HTTP.
    pub has_digest: bool,
}

impl Download<'_> {
    /// The shared client stops at another origin, so each origin gets a request of its own.
    pub async fn get(&self, url: &Url) -> Result<Response, String> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let is_local = is_on_loopback(self.home) && is_on_loopback(&url);
            if url.scheme() != "https" && !(url.scheme() == "http" && (is_local || self.has_digest)) {
                return Err(format!("the server leads to {}, which is not https", shown(&url)));
            }
            let mut request = client_for(&url)?.get(url.clone()).headers(self.headers.clone());
            if let Some(authorization) = self.authorization
                && url.origin() == self.home.origin()
            {
                request = request.header(header::AUTHORIZATION, authorization);
            }
            let unreachable =
                |error: reqwest::Error| format!("cannot reach {}: {}", shown(&url), describe(&error.without_url()));
            let response = request.send().await.map_err(unreachable)?;
            let is_redirect = response.status().is_redirection() && response.status() != StatusCode::NOT_MODIFIED;
            let location = response.headers().get(header::LOCATION);
            match location.and_then(|location| response.url().join(location.to_str().ok()?).ok()) {
                Some(next) if is_redirect => url = next,
                _ => return Ok(response),
            }
        }
        Err(format!("the server redirects more than {MAX_REDIRECTS} times"))
    }
}

/// Without a login or a query, which may hold a token.
pub(crate) fn shown(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
}

/// The whole body, or `None` if it has more than `most` bytes.
pub(crate) async fn body(mut response: Response, most: usize) -> Result<Option<Vec<u8>>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| describe(&error.without_url()))? {
        body.extend_from_slice(&chunk);
        if body.len() > most {
            return Ok(None);
        }
    }
    Ok(Some(body))
}

fn build(builder: fn() -> ClientBuilder) -> Result<Client, String> {
    let private = private_cas()?;
    // A system with no CAs of its own can still use plain HTTP and a private CA.
    let client = builder().tls_certs_merge(private.clone()).build();
    client.or_else(|_| builder().tls_certs_only(private).build()).map_err(|error| explain(&error))
}

fn builder() -> ClientBuilder {
    let same_origin = redirect::Policy::custom(|attempt| {
        let stays = attempt.previous().iter().all(|from| from.origin() == attempt.url().origin());
        if stays && attempt.previous().len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
    });
    Client::builder()
        // Some git hosts speak the smart protocol only to agents that start with `git/`.
        .user_agent(concat!("git/2.0 (towline ", env!("CARGO_PKG_VERSION"), ")"))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(SILENCE_TIMEOUT)
        .tcp_nodelay(true)
        .redirect(same_origin)
}

/// The certificates in `SSL_CERT_FILE`.
pub(crate) fn private_cas() -> Result<Vec<Certificate>, String> {
    let Some(path) = std::env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty()) else { return Ok(Vec::new()) };
    let unusable = |why: String| format!("SSL_CERT_FILE names {}, which {why}; point it at a PEM file", path.display());
    let pem = std::fs::read(&path).map_err(|error| unusable(format!("cannot be read ({error})")))?;
    let certificates = Certificate::from_pem_bundle(&pem).ok().filter(|all| !all.is_empty());
    certificates.ok_or_else(|| unusable("holds no certificate".into()))
}

/// Why a request got no answer, and what to try.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string();
    // The TLS error arrives boxed inside other libraries' errors, so its text is read. Only the advice depends on it.
    let advice = if root.contains("certificate") {
        "if the server has a private CA, name its certificate in SSL_CERT_FILE"
    } else {
        "check the address, the network and any HTTPS_PROXY or HTTP_PROXY"
    };
    format!("{root}; {advice}")
}

/// The wait that an answer asks for, if it is a rate limit's.
pub(crate) fn rate_limit(status: http::StatusCode, headers: &http::HeaderMap, message: &str) -> Option<Duration> {
    if !matches!(status.as_u16(), 403 | 429) {
        return None;
    }
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<i64>().ok();
    let until_reset = || {
        if number("x-ratelimit-remaining") != Some(0) {
            return None;
        }
        let reset = number("x-ratelimit-reset")?;
        Some(reset.saturating_sub(server_time(headers).as_second()).saturating_add(1))
    };
    // GitHub's secondary rate limit may come as a 403 with no header, which only its `message` tells from a refusal.
    let unspecified = || (status == 429 || message.contains("rate limit")).then_some(60);
    retry_after(headers).or_else(|| until_reset().or_else(unspecified).map(wait_of))
}

pub(crate) fn retry_after(headers: &http::HeaderMap) -> Option<Duration> {
    headers.get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok().map(wait_of)
}

fn wait_of(seconds: i64) -> Duration {
    Duration::from_secs(seconds.max(1).unsigned_abs()).min(MAX_WAIT)
}

/// The time by the server's clock, against which its other times must be read. Ours, if it does not say.
pub(crate) fn server_time(headers: &http::HeaderMap) -> jiff::Timestamp {
    let parse = |date: &http::HeaderValue| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok();
    headers.get(http::header::DATE).and_then(parse).unwrap_or_else(jiff::Timestamp::now)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(status: u16, headers: &[(&str, &str)], message: &str) -> Option<u64> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        rate_limit(status.try_into().unwrap(), &headers, message).map(|wait| wait.as_secs())
    }

    #[test]
    fn a_rate_limit_is_read_from_whichever_sign_is_there() {
        let date = ("date", "Thu, 01 Jan 1970 00:01:40 GMT");
        let reset = ("x-ratelimit-reset", "130");
        assert_eq!(wait(403, &[("retry-after", "7")], ""), Some(7));
        assert_eq!(wait(403, &[date, reset, ("x-ratelimit-remaining", "0")], ""), Some(31));
        assert_eq!(wait(403, &[], "You have exceeded a secondary rate limit"), Some(60));
        assert_eq!(wait(429, &[], ""), Some(60));
        assert_eq!(wait(429, &[("retry-after", "9223372036854775807")], ""), Some(3600));
        assert_eq!(wait(403, &[date, reset, ("x-ratelimit-remaining", "12")], "Forbidden"), None);
    }
}
