//! A chart repository that is an `index.yaml` and archives, over HTTP.

use std::{
    io::{self, Read},
    sync::Arc,
};

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use reqwest::Response;
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;
use url::Url;

use super::{
    MOST_ARCHIVE,
    index::{Entry, Index},
};
use crate::{
    registry::Login,
    sys::{net, task::off_thread},
};

const MOST_INDEX: u64 = 128 << 20;
/// How far the download may be ahead of the parser.
const CHUNKS_AHEAD: usize = 4;

pub(super) struct HttpRepository<'a> {
    /// It ends in `/`.
    base: Url,
    login: &'a Login,
}

/// An index, and how to ask whether it has changed.
#[derive(Clone)]
pub(super) struct KnownIndex {
    pub index: Arc<Index>,
    conditions: HeaderMap,
}

impl<'a> HttpRepository<'a> {
    pub fn new(url: &str, login: &'a Login) -> Result<Self, String> {
        Ok(Self { base: Url::parse(&format!("{url}/")).map_err(|error| error.to_string())?, login })
    }

    /// Gives `known` back if the server says that it has not changed.
    pub async fn index(&self, known: Option<&KnownIndex>) -> Result<KnownIndex, String> {
        let url = self.base.join("index.yaml").map_err(|error| error.to_string())?;
        let mut headers = known.map(|known| known.conditions.clone()).unwrap_or_default();
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        let response = self.get(&url, &headers, false).await?;
        match known {
            Some(known) if response.status() == StatusCode::NOT_MODIFIED => Ok(known.clone()),
            _ => {
                let conditions = conditions(response.headers());
                Ok(KnownIndex { index: read_index(response).await?.into(), conditions })
            }
        }
    }

    pub async fn archive(&self, entry: &Entry) -> Result<Vec<u8>, String> {
        let url = if entry.url.is_empty() { None } else { self.base.join(&entry.url).ok() };
        let url = url.ok_or("index.yaml has no valid URL for this version")?;
        let response = self.get(&url, &HeaderMap::new(), entry.sha256.is_some()).await?;
        let archive = net::body(response, MOST_ARCHIVE).await?.ok_or("it is over the limit of 32 MiB a chart")?;
        if entry.sha256.is_some_and(|expected| Sha256::digest(&archive)[..] != expected) {
            return Err(format!(
                "{} does not have the digest that index.yaml gives; if the chart was replaced, index it again",
                net::shown(&url)
            ));
        }
        Ok(archive)
    }

    /// A 200 or a 304. `has_digest` if what comes is checked, and so may come over plain HTTP.
    async fn get(&self, url: &Url, headers: &HeaderMap, has_digest: bool) -> Result<Response, String> {
        let is_good = |response: &Response| matches!(response.status(), StatusCode::OK | StatusCode::NOT_MODIFIED);
        let authorization = self.login.header();
        let download = net::Download { home: &self.base, authorization: authorization.as_ref(), headers, has_digest };
        let response = download.get(url).await?;
        if is_good(&response) {
            return Ok(response);
        }
        let status = response.status();
        let is_own = response.url().origin() == self.base.origin();
        // The login may be meant for other things on this host. A server may refuse it with a 400 or a 404, too.
        if is_own && authorization.is_some() && matches!(status.as_u16(), 400..=404) {
            let anonymous = net::Download { authorization: None, ..download }.get(url).await?;
            if is_good(&anonymous) {
                return Ok(anonymous);
            }
        }
        let answered = format!("{} answered HTTP {status}", net::shown(response.url()));
        Err(match status.as_u16() {
            401 | 403 if is_own => self.login.refusal(),
            401 | 403 => format!("{answered}; a login goes only to the repository's own host, so serve the file there"),
            404 if is_own => format!("{answered}; check the URL, and the login if the repository is private"),
            _ => answered,
        })
    }
}

/// The headers that ask for a file only if it differs from the one that came with these.
fn conditions(headers: &HeaderMap) -> HeaderMap {
    let mut conditions = HeaderMap::new();
    if let Some(tag) = headers.get(header::ETAG) {
        conditions.insert(header::IF_NONE_MATCH, tag.clone());
    } else if let Some(time) = headers.get(header::LAST_MODIFIED)
        // The time is in whole seconds, so it would hide a further change in this second for ever.
        && headers.get(header::DATE) != Some(time)
    {
        conditions.insert(header::IF_MODIFIED_SINCE, time.clone());
    }
    conditions
}

/// Parses it on another thread as it arrives, so that the text is never held or stored.
async fn read_index(mut response: Response) -> Result<Index, String> {
    let is_gzip = response.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip");
    let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
    let parse = off_thread(move || {
        let body = Body { chunks, current: Bytes::new() };
        let text: Box<dyn Read> = if is_gzip { Box::new(flate2::read::GzDecoder::new(body)) } else { Box::new(body) };
        let mut text = text.take(MOST_INDEX + 1);
        let index = Index::read(&mut text);
        if text.limit() == 0 { Err("is over the limit of 128 MiB an index".into()) } else { index }
    });
    let download = async move {
        while let Some(chunk) = response.chunk().await? {
            if sender.send(chunk).await.is_err() {
                break;
            }
        }
        Ok::<_, reqwest::Error>(())
    };
    let (downloaded, index) = tokio::join!(download, parse);
    // The first half of an index may well be valid YAML.
    downloaded.map_err(|error| format!("index.yaml broke off: {}", net::describe(&error.without_url())))?;
    index.map_err(|why| format!("index.yaml {why}"))
}

struct Body {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.chunks.blocking_recv() else { return Ok(0) };
            self.current = chunk;
        }
        (&mut self.current).reader().read(buffer)
    }
}
