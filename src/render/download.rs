//! Fetching one file over HTTP, with no credentials.

use bytes::Bytes;
use url::Url;

use crate::sys::net;

const MOST_BYTES: usize = 32 << 20;
const DEADLINE: std::time::Duration = std::time::Duration::from_secs(120);

/// An error leaves out the query, which may hold a token.
pub(super) async fn get(url: &str) -> Result<Bytes, String> {
    let url = Url::parse(url).map_err(|error| format!("the URL is malformed: {error}"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a URL must hold no credentials; commit the file, or name its repository as a remote base".into());
    }
    let shown = url[..url::Position::AfterPath].to_owned();
    let fetched = tokio::time::timeout(DEADLINE, follow(url)).await;
    fetched
        .unwrap_or(Err("it took over the limit of 2 minutes".into()))
        .map_err(|why| format!("cannot fetch {shown}: {why}"))
}

/// The shared client stops at another origin, where a release's files usually are.
async fn follow(mut url: Url) -> Result<Bytes, String> {
    let failed = |error: reqwest::Error| net::describe(&error.without_url());
    for _ in 0..=net::MAX_REDIRECTS {
        let response = net::client()?.get(url.clone()).send().await.map_err(failed)?;
        let location = response.headers().get(http::header::LOCATION);
        if response.status().is_redirection()
            && let Some(next) = location.and_then(|location| response.url().join(location.to_str().ok()?).ok())
        {
            if next.scheme() != "https" && next.scheme() != url.scheme() {
                return Err("the server redirects to a URL that is not https".into());
            }
            url = next;
            continue;
        }
        if response.status() != http::StatusCode::OK {
            return Err(format!("the server answered HTTP {}; check that the URL is public", response.status()));
        }
        return Ok(net::body(response, MOST_BYTES).await?.ok_or("it is over the limit of 32 MiB a file")?.into());
    }
    Err(format!("it redirects more than {} times", net::MAX_REDIRECTS))
}
