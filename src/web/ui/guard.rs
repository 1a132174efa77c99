//! Who may use the user's rights: whoever has the token, from the page itself, under a loopback name.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode, header},
    middleware::Next,
    response::Response,
};

use super::failure::Failure;
use crate::web::host;

/// It has no `Debug` and no `Display`, so that it reaches no log.
#[derive(Clone)]
pub(crate) struct Token(Arc<str>);

impl Token {
    pub fn random() -> Result<Self, String> {
        let mut bytes = [0; 24];
        aws_lc_rs::rand::fill(&mut bytes).map_err(|_| "the system gives no random numbers for a token")?;
        Ok(Self(hex::encode(bytes).into()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    fn is_in(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        given.is_some_and(|given| aws_lc_rs::constant_time::verify_slices_are_equal(given, self.0.as_bytes()).is_ok())
    }
}

pub(super) async fn guard(State(token): State<Token>, request: Request, next: Next) -> Result<Response, Failure> {
    check(&token, request.method(), request.uri().path(), request.headers())?;
    Ok(next.run(request).await)
}

/// These are the same for everyone, and a browser fetches them without the token.
pub(super) fn is_asset(path: &str) -> bool {
    path == "/" || [".js", ".css", ".svg"].iter().any(|ending| path.ends_with(ending))
}

fn check(token: &Token, method: &Method, path: &str, headers: &HeaderMap) -> Result<(), Failure> {
    if !host::is_allowed(headers, &[]) {
        return Err(Failure::new(StatusCode::FORBIDDEN, "towline ui answers only to localhost and loopback addresses"));
    }
    let value = |name: &str| headers.get(name).map(|value| value.as_bytes());
    let own_origin = [b"http://", value("host").unwrap_or_default()].concat();
    // A shared address is opened from a chat or a ticket. That loads the empty page, which no other site can frame.
    let is_followed_link = method == Method::GET && path == "/" && value("sec-fetch-dest") == Some(b"document");
    let is_foreign_site = value("sec-fetch-site").is_some_and(|site| site != b"same-origin" && site != b"none");
    let is_foreign_origin = value("origin").is_some_and(|origin| !origin.eq_ignore_ascii_case(&own_origin));
    if is_foreign_origin || (is_foreign_site && !is_followed_link) {
        return Err(Failure::new(
            StatusCode::FORBIDDEN,
            "towline ui answers only to its own page, and to no other site",
        ));
    }
    if !is_asset(path) && !token.is_in(headers) {
        let message = "the token is missing or wrong; open the address that `towline ui` printed";
        return Err(Failure::new(StatusCode::UNAUTHORIZED, message));
    }
    Ok(())
}
