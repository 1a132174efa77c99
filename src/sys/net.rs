//! The HTTP client that git and GitHub's API share, so that both treat proxies, CAs and deadlines alike.

use std::sync::LazyLock;
use std::time::Duration;

use reqwest::{Certificate, Client, ClientBuilder, redirect};

use crate::model::explain;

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
    static CLIENT: LazyLock<Result<Client, String>> = LazyLock::new(|| {
        let private = private_cas()?;
        // A system with no CAs of its own can still use plain HTTP and a private CA.
        let client = builder().tls_certs_merge(private.clone()).build();
        client.or_else(|_| builder().tls_certs_only(private).build()).map_err(|error| explain(&error))
    });
    CLIENT.as_ref().map_err(Clone::clone)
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
    let seconds = number("retry-after").or_else(until_reset).or_else(unspecified)?;
    Some(Duration::from_secs(seconds.max(1).unsigned_abs()).min(MAX_WAIT))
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
