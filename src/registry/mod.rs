//! Asking an OCI registry what a tag stands for, adding one, and reading artifacts.

mod challenge;
mod credentials;
mod error;
mod login;
mod repository;

use std::{path::Path, time::Duration};

use oci_client::{
    Client, Reference,
    client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol},
    errors::{OciDistributionError as Oci, OciErrorCode as Code},
    manifest::OCI_IMAGE_MEDIA_TYPE,
    secrets::RegistryAuth,
};

pub(crate) use credentials::check;
pub(crate) use error::Error;
pub(crate) use login::Login;
pub(crate) use repository::{Artifact, HELM_CHART, Repository};

use crate::{model::names::is_loopback, sys::net};

/// The time allowed for a whole look-up, which is at most a few small requests.
const DEADLINE: Duration = Duration::from_secs(45);

/// What a tag stands for now: the index's digest if the image has several platforms. `None` if there is no such tag.
/// The config file is read each time, so a rotated login needs no reload.
pub(crate) async fn digest(config_file: Option<&Path>, reference: &str) -> Result<Option<String>, Error> {
    let refusal = match look_up(config_file, reference, None).await {
        Err(refusal @ (Error::BadLogin(_) | Error::NoLogin(_))) => refusal,
        answer => return answer,
    };
    // oci-client signs in only if `/v2/` itself asks for that.
    let image: Reference = reference.parse().map_err(|_| Error::Reference(reference.into()))?;
    let login = Login::from_config(config_file, image.registry());
    let ask = async {
        let repository = Repository::new(&format!("oci://{}/{}", image.registry(), image.repository()), &login)?;
        Box::pin(repository.digest(image.tag().unwrap_or("latest"))).await
    };
    tokio::time::timeout(DEADLINE, ask).await.ok().and_then(Result::ok).ok_or(refusal)
}

/// Gives the image that `reference` names a further tag. `None` if there is no such image.
pub(crate) async fn tag(config_file: Option<&Path>, reference: &str, tag: &str) -> Result<Option<String>, Error> {
    look_up(config_file, reference, Some(tag)).await
}

async fn look_up(config_file: Option<&Path>, reference: &str, new_tag: Option<&str>) -> Result<Option<String>, Error> {
    let image: Reference = reference.parse().map_err(|_| Error::Reference(reference.into()))?;
    let registry = image.registry();
    let auth = config_file.map_or(Ok(RegistryAuth::Anonymous), |path| credentials::find(path, registry))?;
    let unreachable = |why| Error::Unreachable { registry: registry.into(), why };
    let roots = roots().map_err(unreachable)?;
    let request = async {
        if !is_loopback(registry) {
            return request_digest(settings(&roots), &image, &auth, new_tag).await;
        }
        match request_digest(without_tls(settings(&roots)), &image, &auth, new_tag).await {
            // What a server that speaks only TLS makes of plain HTTP.
            Err(Oci::RequestError(_) | Oci::ServerError { code: 400, .. }) => {
                request_digest(settings(&roots), &image, &auth, new_tag).await
            }
            answer => answer,
        }
    };
    let late = |_| unreachable(format!("no answer in {} s", DEADLINE.as_secs()));
    interpret(tokio::time::timeout(DEADLINE, request).await.map_err(late)?, registry, &auth)
}

fn roots() -> Result<Vec<Certificate>, String> {
    use rustls::pki_types::{CertificateDer, pem::PemObject};
    // `private_cas` is called for its error, which says what is wrong with the file.
    if net::private_cas()?.is_empty() {
        return Ok(Vec::new());
    }
    let all = CertificateDer::pem_file_iter(std::env::var_os("SSL_CERT_FILE").unwrap_or_default());
    let convert = |der: CertificateDer| Certificate { encoding: CertificateEncoding::Der, data: der.to_vec() };
    all.and_then(|all| all.map(|der| der.map(convert)).collect()).map_err(|error| format!("SSL_CERT_FILE: {error}"))
}

fn settings(roots: &[Certificate]) -> ClientConfig {
    ClientConfig {
        extra_root_certificates: roots.to_vec(),
        connect_timeout: Some(net::CONNECT_TIMEOUT),
        read_timeout: Some(net::SILENCE_TIMEOUT),
        user_agent: concat!("towline/", env!("CARGO_PKG_VERSION")),
        ..ClientConfig::default()
    }
}

/// A login in the clear must not reach a proxy. Naming one that applies to nothing is how to turn HTTP_PROXY off.
fn without_tls(settings: ClientConfig) -> ClientConfig {
    let http_proxy = Some("http://unused.invalid".into());
    let no_proxy = Some("*,0.0.0.0/0,::/0".into());
    ClientConfig { protocol: ClientProtocol::Http, http_proxy, no_proxy, ..settings }
}

/// Each request gets a client of its own, since a client keeps the first login that it is given.
async fn request_digest(
    settings: ClientConfig,
    image: &Reference,
    auth: &RegistryAuth,
    new_tag: Option<&str>,
) -> Result<String, Oci> {
    let client = Client::try_from(settings)?;
    // The look-up would do this itself, but pass over a failure.
    let token = client.auth(image, auth, oci_client::RegistryOperation::Pull).await?;
    let is_signed_in = token.is_some() && matches!(auth, RegistryAuth::Basic(..));
    let Some(tag) = new_tag else {
        return client.fetch_manifest_digest(image, auth).await.map_err(|error| match error {
            Oci::UnauthorizedError { url } if is_signed_in => Oci::ImageManifestNotFoundError(url),
            other => other,
        });
    };
    let (manifest, digest) = client.pull_manifest_raw(image, auth, &[OCI_IMAGE_MEDIA_TYPE]).await?;
    let tagged = Reference::with_tag(image.registry().into(), image.repository().into(), tag.into());
    client.auth(&tagged, auth, oci_client::RegistryOperation::Push).await?;
    client.push_manifest_raw(&tagged, manifest, http::HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE)).await?;
    Ok(digest)
}

fn interpret(answer: Result<String, Oci>, registry: &str, auth: &RegistryAuth) -> Result<Option<String>, Error> {
    let unexpected = |what: String| Error::Answer { registry: registry.into(), what };
    let refused = match auth {
        RegistryAuth::Anonymous => Error::NoLogin(registry.into()),
        _ => Error::BadLogin(registry.into()),
    };
    match answer {
        Ok(digest) if is_digest(&digest) => Ok(Some(digest)),
        Err(Oci::ServerError { code: 404, .. }) => Ok(None),
        Err(Oci::ServerError { code: 401 | 403, .. } | Oci::UnauthorizedError { .. }) => Err(refused),
        Err(Oci::ImageManifestNotFoundError(_)) => Err(Error::Hidden(registry.into())),
        Err(Oci::AuthenticationFailure(_)) => Err(Error::NoToken(refused.into())),
        Err(Oci::ServerError { code, .. }) => Err(unexpected(format!("answered with HTTP status {code}"))),
        Err(Oci::RegistryError { envelope, .. }) => match envelope.errors.first().map(|error| &error.code) {
            Some(Code::ManifestUnknown | Code::NameUnknown | Code::NotFound) => Ok(None),
            Some(Code::Unauthorized | Code::Denied) => Err(refused),
            Some(Code::Toomanyrequests) => {
                Err(unexpected("limits the rate of requests; log in, or raise `interval`".into()))
            }
            _ => Err(unexpected("refused the request; check the image's name".into())),
        },
        Err(Oci::RequestError(error)) => {
            Err(Error::Unreachable { registry: registry.into(), why: net::describe(&error) })
        }
        _ => Err(unexpected("did not answer as an OCI registry does; check the image's name".into())),
    }
}

/// A digest goes into manifests, so it must be nothing else.
fn is_digest(text: &str) -> bool {
    let is_hex = |hex: &str| hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    text.split_once(':')
        .is_some_and(|(hash, hex)| matches!((hash, hex.len()), ("sha256", 64) | ("sha512", 128)) && is_hex(hex))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_counts_as_loopback() {
        assert!(["localhost", "localhost:5000", "127.0.0.1:80", "[::1]:5000"].into_iter().all(is_loopback));
        assert!(!["localhost.example", "127.0.0.1.example:80", "192.0.2.1", "ghcr.io"].into_iter().any(is_loopback));
    }

    #[test]
    fn only_not_found_means_that_a_tag_is_missing() {
        let read = |answer| interpret(answer, "r.example", &RegistryAuth::Anonymous);
        let status = |code| Err(Oci::ServerError { code, url: String::new(), message: String::new() });
        assert_eq!(read(status(404)), Ok(None));
        assert!([400, 403, 429, 500].into_iter().all(|code| read(status(code)).is_err()));
        assert!(read(Ok("sha256:abc".into())).is_err());
    }
}
