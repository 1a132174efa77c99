//! The tags of one repository in an OCI registry, and the layers of its artifacts.
//!
//! oci-client only signs in. Its own reads have no limit on size, hide the link to a list's next page, and give the
//! login to a host that they were redirected to if that host redirects to itself.

use http::{HeaderMap, HeaderValue, header};
use oci_client::{
    Client, Reference, RegistryOperation,
    errors::OciDistributionError as Oci,
    manifest::{
        IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
    },
    secrets::RegistryAuth,
};
use reqwest::Response;
use serde::Deserialize;
use sha2::{Digest, Sha256, Sha512};
use url::Url;

use super::{Login, challenge, is_digest, login, roots, settings, without_tls};
use crate::{model::names::is_loopback, sys::net};

/// Over all the pages of a list.
const MOST_TAG_BYTES: usize = 16 << 20;
const MOST_PAGES: usize = 1000;
const MOST_MANIFEST: usize = 4 << 20;

pub(crate) const HELM_CHART: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

/// It sets no deadline for a whole call, only for silence. No error holds the server's words, which might repeat a
/// credential.
pub(crate) struct Repository<'a> {
    host: String,
    path: String,
    login: &'a Login,
}

pub(crate) struct Layer {
    pub bytes: Vec<u8>,
    /// What the tag stood for.
    pub manifest_digest: String,
}

pub(crate) enum Artifact {
    /// It is the one that the caller has.
    Known,
    New {
        layer: Layer,
        media_type: String,
    },
    TooLarge {
        manifest_digest: String,
    },
}

/// One try at a request: with or without TLS, and with or without the login.
struct Session {
    /// The repository in the registry's API. It ends in `/`.
    base: Url,
    /// What the registry accepts, which may be a token that it gave for the login.
    authorization: Option<HeaderValue>,
}

enum Failure {
    Missing,
    Refused,
    /// The client does not say which status the token service gave, so it may be no refusal.
    NoToken,
    /// Why there was no answer.
    Unreachable(String),
    Status(u16),
    /// What is, and the limit in bytes.
    TooLarge(&'static str, usize),
    /// It follows the registry's name in a sentence.
    Other(String),
}

#[derive(Deserialize)]
struct TagPage {
    tags: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Manifest {
    #[serde(default)]
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    media_type: String,
    digest: String,
    #[serde(default)]
    size: u64,
}

impl<'a> Repository<'a> {
    /// `url` is `oci://host/path`.
    pub fn new(url: &str, login: &'a Login) -> Result<Self, String> {
        let parts = url.strip_prefix("oci://").and_then(|address| address.split_once('/'));
        let (host, path) = parts.ok_or("write the repository as oci://host/path")?;
        Ok(Self { host: host.into(), path: path.into(), login })
    }

    /// `None` if there is no such repository.
    pub async fn tags(&self) -> Result<Option<Vec<String>>, String> {
        self.request(|session| session.tags()).await
    }

    /// The first layer that has one of `media_types`, checked against its digest, of at most `most` bytes. `version` is
    /// a tag or a manifest's digest. `None` if there is no such artifact.
    pub async fn layer(&self, version: &str, media_types: &[&str], most: usize) -> Result<Option<Layer>, String> {
        self.request(|session| session.layer(version, media_types, most)).await
    }

    /// Like `layer`, but it downloads none if the manifest has the digest `known`. With no `media_type`, the layer is a
    /// Helm chart's, else the first.
    pub async fn artifact(
        &self,
        version: &str,
        media_type: Option<&str>,
        known: Option<&str>,
        most: usize,
    ) -> Result<Option<Artifact>, String> {
        self.request(|session| session.artifact(version, media_type, known, most)).await
    }

    /// What a tag of an image stands for: the index's digest if it has several platforms.
    pub(super) async fn digest(&self, tag: &str) -> Result<Option<String>, String> {
        self.request(|session| session.digest(tag)).await
    }

    async fn request<T, F>(&self, work: impl Fn(Session) -> F) -> Result<Option<T>, String>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut outcome = self.request_as(&self.login.auth, &work).await;
        // A login that has expired, or is meant for other repositories, must not hide what is public.
        if matches!(outcome, Err(Failure::Refused | Failure::NoToken))
            && self.login.auth != RegistryAuth::Anonymous
            && let Ok(answer) = self.request_as(&RegistryAuth::Anonymous, &work).await
        {
            outcome = Ok(answer);
        }
        let host = &self.host;
        match outcome {
            Ok(answer) => Ok(Some(answer)),
            Err(Failure::Missing) => Ok(None),
            Err(Failure::Refused) => Err(self.login.refusal()),
            Err(Failure::NoToken) => Err(format!("{}; or else its token service is down", self.login.refusal())),
            Err(Failure::Unreachable(why)) => Err(why),
            Err(Failure::Status(429)) => {
                Err(format!("{host} limits the rate of requests; log in, or raise `interval`"))
            }
            Err(Failure::Status(code)) => Err(format!("{host} answered with HTTP status {code}")),
            Err(Failure::TooLarge(what, most)) => {
                Err(format!("{host} has a {what} that is over the limit of {} MiB", most >> 20))
            }
            Err(Failure::Other(what)) => Err(format!("{host} {what}")),
        }
    }

    async fn request_as<T, F>(&self, auth: &RegistryAuth, work: &impl Fn(Session) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let attempt = |scheme| {
            Box::pin(async move {
                let (session, has_token) = self.sign_in(auth, scheme).await?;
                let base = session.base.clone();
                match work(session).await {
                    Err(Failure::Refused) if !has_token => {
                        let answer = challenge::answer(&self.reference(), scheme, auth).await;
                        let answer = answer.filter(|it| Some(it) != login::header(auth).as_ref());
                        work(Session { base, authorization: Some(answer.ok_or(Failure::Refused)?) }).await
                    }
                    outcome => outcome,
                }
            })
        };
        if is_loopback(&self.host) {
            match attempt("http").await {
                // What a server that speaks only TLS makes of plain HTTP.
                Err(Failure::Unreachable(_) | Failure::Status(400)) => {}
                outcome => return outcome,
            }
        }
        attempt("https").await
    }

    fn reference(&self) -> Reference {
        Reference::with_tag(self.host.clone(), self.path.clone(), "latest".into())
    }

    /// With whether the registry gave a token. Each session gets a client of its own, since a client keeps the first
    /// login that it is given.
    async fn sign_in(&self, auth: &RegistryAuth, scheme: &'static str) -> Result<(Session, bool), Failure> {
        let settings = settings(&roots().map_err(Failure::Unreachable)?);
        let reference = self.reference();
        let base = Url::parse(&format!("{scheme}://{}/v2/{}/", reference.resolve_registry(), self.path));
        let base = base.map_err(|_| Failure::malformed())?;
        let failed = |error| match error {
            Oci::AuthenticationFailure(_) => Failure::NoToken,
            Oci::RequestError(error) => {
                Failure::Unreachable(format!("cannot reach {}: {}", self.host, net::describe(&error.without_url())))
            }
            _ => Failure::malformed(),
        };
        let client =
            Client::try_from(if scheme == "http" { without_tls(settings) } else { settings }).map_err(failed)?;
        Ok(match client.auth(&reference, auth, RegistryOperation::Pull).await.map_err(failed)? {
            Some(token) => (Session { base, authorization: login::header(&RegistryAuth::Bearer(token)) }, true),
            None => (Session { base, authorization: login::header(auth) }, false),
        })
    }
}

impl Session {
    /// A 200.
    async fn get(&self, path: &str, accept: &str) -> Result<Response, Failure> {
        let url = self.base.join(path).map_err(|_| Failure::malformed())?;
        let accept = HeaderValue::from_str(accept).map_err(|_| Failure::malformed())?;
        let download = net::Download {
            home: &self.base,
            authorization: self.authorization.as_ref(),
            headers: &HeaderMap::from_iter([(header::ACCEPT, accept)]),
            has_digest: path.starts_with("blobs/"),
        };
        let response = download.get(&url).await.map_err(Failure::Unreachable)?;
        match response.status().as_u16() {
            200 => Ok(response),
            404 => Err(Failure::Missing),
            _ if response.url().origin() != self.base.origin() => Err(Failure::Other(format!(
                "redirects to {}, which answered HTTP {}",
                net::shown(response.url()),
                response.status()
            ))),
            401 | 403 => Err(Failure::Refused),
            code => Err(Failure::Status(code)),
        }
    }

    async fn tags(self) -> Result<Vec<String>, Failure> {
        let mut tags = Vec::new();
        let mut path = "tags/list".to_owned();
        let mut allowed = MOST_TAG_BYTES;
        for page in 0..MOST_PAGES {
            let response = match self.get(&path, "application/json").await {
                Err(Failure::Missing) if page > 0 => return Err(Failure::Status(404)),
                response => response?,
            };
            let next = next_query(response.headers());
            let Some(body) = net::body(response, allowed).await.map_err(Failure::Unreachable)? else { break };
            allowed -= body.len();
            let page: TagPage = serde_json::from_slice(&body).map_err(|_| Failure::malformed())?;
            tags.extend(page.tags.into_iter().flatten());
            match next {
                Some(query) => path = format!("tags/list?{query}"),
                None => return Ok(tags),
            }
        }
        Err(Failure::Other(format!("has a list of tags that is over the limit of 16 MiB or {MOST_PAGES} pages")))
    }

    async fn digest(self, tag: &str) -> Result<String, Failure> {
        let types = [
            OCI_IMAGE_INDEX_MEDIA_TYPE,
            IMAGE_MANIFEST_LIST_MEDIA_TYPE,
            OCI_IMAGE_MEDIA_TYPE,
            IMAGE_MANIFEST_MEDIA_TYPE,
        ];
        let response = self.get(&format!("manifests/{}", net::encode(tag)), &types.join(", ")).await?;
        match response.headers().get("docker-content-digest").and_then(|it| it.to_str().ok()) {
            Some(digest) if is_digest(digest) => Ok(digest.into()),
            _ => Ok(digest_like("", &read(response, "manifest", MOST_MANIFEST).await?)),
        }
    }

    /// With its digest.
    async fn manifest(&self, version: &str) -> Result<(Manifest, String), Failure> {
        let name = if is_digest(version) { version.into() } else { net::encode(version) };
        let accept = format!("{OCI_IMAGE_MEDIA_TYPE}, {IMAGE_MANIFEST_MEDIA_TYPE}");
        let manifest = read(self.get(&format!("manifests/{name}"), &accept).await?, "manifest", MOST_MANIFEST).await?;
        let manifest_digest = digest_like(version, &manifest);
        if is_digest(version) && manifest_digest != version {
            return Err(Failure::Other("sent a manifest that does not have its digest".into()));
        }
        Ok((serde_json::from_slice(&manifest).map_err(|_| Failure::malformed())?, manifest_digest))
    }

    async fn artifact(
        self,
        version: &str,
        media_type: Option<&str>,
        known: Option<&str>,
        most: usize,
    ) -> Result<Artifact, Failure> {
        let (manifest, digest) = self.manifest(version).await?;
        if known == Some(&digest) {
            return Ok(Artifact::Known);
        }
        let chart = manifest.layers.iter().find(|layer| layer.media_type == HELM_CHART);
        let default = chart.or(manifest.layers.first()).map(|layer| layer.media_type.as_str());
        let media_type = media_type.or(default).ok_or(Failure::Other("has no layer under this name".into()))?;
        match self.download(&manifest, digest.clone(), &[media_type], most).await {
            Err(Failure::TooLarge(..)) => Ok(Artifact::TooLarge { manifest_digest: digest }),
            layer => Ok(Artifact::New { layer: layer?, media_type: media_type.into() }),
        }
    }

    async fn layer(self, version: &str, media_types: &[&str], most: usize) -> Result<Layer, Failure> {
        let (manifest, digest) = self.manifest(version).await?;
        self.download(&manifest, digest, media_types, most).await
    }

    async fn download(
        &self,
        manifest: &Manifest,
        manifest_digest: String,
        media_types: &[&str],
        most: usize,
    ) -> Result<Layer, Failure> {
        let Some(layer) = manifest.layers.iter().find(|layer| media_types.contains(&layer.media_type.as_str())) else {
            let wanted = media_types.join(" or ");
            return Err(Failure::Other(format!("has something else under this name, with no layer of type {wanted}")));
        };
        if !is_digest(&layer.digest) {
            return Err(Failure::malformed());
        }
        if layer.size > most as u64 {
            return Err(Failure::TooLarge("layer", most));
        }
        let bytes = match self.get(&format!("blobs/{}", layer.digest), "*/*").await {
            Err(Failure::Missing) => return Err(Failure::Other("has the manifest, but not its layer".into())),
            response => read(response?, "layer", most).await?,
        };
        if digest_like(&layer.digest, &bytes) != layer.digest {
            return Err(Failure::Other("sent a layer that does not have its digest".into()));
        }
        Ok(Layer { bytes, manifest_digest })
    }
}

async fn read(response: Response, what: &'static str, most: usize) -> Result<Vec<u8>, Failure> {
    let body = net::body(response, most).await.map_err(Failure::Unreachable)?;
    body.ok_or(Failure::TooLarge(what, most))
}

/// The digest of `bytes`, by the algorithm that `other` names, else by SHA-256.
fn digest_like(other: &str, bytes: &[u8]) -> String {
    if other.starts_with("sha512:") {
        return format!("sha512:{}", hex::encode(Sha512::digest(bytes)));
    }
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// Only the query of the link to the next page is taken, so the login cannot be led to another host.
fn next_query(headers: &HeaderMap) -> Option<String> {
    let mut links = headers.get_all(header::LINK).iter().flat_map(HeaderValue::to_str).flat_map(|all| all.split('<'));
    links.find_map(|link| {
        let (target, about) = link.split_once('>')?;
        about.contains("next").then_some(target.split_once('?')?.1.into())
    })
}

impl Failure {
    fn malformed() -> Self {
        Self::Other("did not answer as an OCI registry does; check the URL".into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_link_leads_only_to_the_same_list(
            link in mutated(&[r#"</a?n=1>; rel="prev", <https://b.test/v2/b/tags/list?n=1&last=a>; rel="next""#]),
        ) {
            let Ok(link) = HeaderValue::from_bytes(link.as_bytes()) else { return Ok(()) };
            let Some(query) = next_query(&HeaderMap::from_iter([(header::LINK, link)])) else { return Ok(()) };
            let next = Url::parse("https://a.test/v2/a/").unwrap().join(&format!("tags/list?{query}")).unwrap();
            prop_assert_eq!((next.host_str(), next.path()), (Some("a.test"), "/v2/a/tags/list"));
        }
    }
}
