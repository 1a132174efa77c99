//! Answering only to known names. A site that points its own name at this address (DNS rebinding) sends that as `Host`.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use crate::model::names::{dns_subdomain, is_loopback};

/// A name or an address, in the one form that all its spellings have.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Host(String);

impl std::str::FromStr for Host {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        match bare.parse() {
            Ok(IpAddr::V4(address)) => return Ok(Self(address.to_string())),
            Ok(IpAddr::V6(address)) => return Ok(Self(format!("[{address}]"))),
            Err(_) => {}
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        match dns_subdomain(&name.replace('_', "a")) {
            Ok(()) => Ok(Self(name)),
            Err(_) => Err("write a name or an address with no scheme, port or wildcard, such as towline.example.com"),
        }
    }
}

/// Whether the request has one `Host`, which is loopback or among `allowed`, on any port.
pub(super) fn is_allowed(headers: &HeaderMap, allowed: &[Host]) -> bool {
    let [value] = headers.get_all(header::HOST).iter().collect::<Vec<_>>()[..] else { return false };
    let authority = Authority::try_from(value.as_bytes()).ok().filter(|it| !it.as_str().contains('@'));
    let host = authority.and_then(|authority| authority.host().parse::<Host>().ok());
    host.is_some_and(|host| is_loopback(&host.0) || allowed.contains(&host))
}

/// With no names, every request passes.
pub(super) async fn guard(State(allowed): State<Arc<[Host]>>, request: Request, next: Next) -> Response {
    if allowed.is_empty() || is_allowed(request.headers(), &allowed) {
        return next.run(request).await;
    }
    let message = "towline does not answer to this host name; add it with --allow-host";
    (StatusCode::FORBIDDEN, axum::Json(serde_json::json!({"error": message}))).into_response()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    fn passes(hosts: &[&str]) -> bool {
        let headers = hosts.iter().map(|host| (header::HOST, host.parse().unwrap())).collect();
        is_allowed(&headers, &["Towline.Example".parse().unwrap(), "fd00:0::1".parse().unwrap()])
    }

    #[test]
    fn a_host_counts_in_any_case_and_on_any_port_but_never_in_part() {
        for host in ["towline.example", "TOWLINE.example.:443", "[FD00::1]:80", "LocalHost:1", "127.0.0.2", "[::1]:80"]
        {
            assert!(passes(&[host]), "{host}");
        }
        for host in
            ["", "a.towline.example", "localhost.example", "127.0.0.1.example", "a@localhost", "0.0.0.0", "[::]"]
        {
            assert!(!passes(&[host]), "{host}");
        }
        assert!(!passes(&[]) && !passes(&["localhost", "other.example"]));
    }

    #[test]
    fn a_flag_that_could_never_match_is_refused() {
        for text in ["", "https://a.example", "a.example:80", "*.example"] {
            assert!(text.parse::<Host>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_with_no_names_only_what_a_browser_takes_for_loopback_passes(
            text in mutated(&["LocalHost.:8080", "127.0.0.1:80", "[::1]:80", "a.example"]),
        ) {
            if let Ok(host) = text.parse::<Host>() {
                prop_assert_eq!(host.0.parse::<Host>(), Ok(host));
            }
            let Ok(value) = header::HeaderValue::from_bytes(text.as_bytes()) else { return Ok(()) };
            if is_allowed(&HeaderMap::from_iter([(header::HOST, value)]), &[])
                && let Ok(url) = url::Url::parse(&format!("http://{text}/"))
            {
                prop_assert!(is_loopback(url.host_str().unwrap().trim_end_matches('.')));
            }
        }
    }
}
