//! Signing in at a registry that answers `/v2/` to anyone, and asks for a login only when a private repository is read.

use http::{HeaderMap, HeaderValue, StatusCode, header};
use oci_client::{Reference, secrets::RegistryAuth};
use serde::Deserialize;
use url::Url;

use super::login;
use crate::sys::net;

const MOST_TOKEN_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct Granted {
    token: Option<String>,
    access_token: Option<String>,
}

/// What to send in place of `auth`, as the challenge for `image` asks. `None` if that gives nothing to try.
pub(super) async fn answer(image: &Reference, scheme: &str, auth: &RegistryAuth) -> Option<HeaderValue> {
    let url = format!("{scheme}://{}/v2/{}/tags/list?n=1", image.resolve_registry(), image.repository());
    let refusal = get(&Url::parse(&url).ok()?, None).await.filter(|it| it.status() == StatusCode::UNAUTHORIZED);
    let challenge = refusal.as_ref().and_then(|it| it.headers().get(header::WWW_AUTHENTICATE)?.to_str().ok());
    let Some(realm) =
        challenge.filter(|it| it.to_lowercase().starts_with("bearer ")).and_then(|it| parameter(it, "realm"))
    else {
        return login::header(auth);
    };
    let mut realm = Url::parse(realm).ok().filter(|realm| realm.scheme() == "https" || scheme == "http")?;
    realm.query_pairs_mut().append_pair("scope", &format!("repository:{}:pull", image.repository()));
    realm.query_pairs_mut().extend_pairs(parameter(challenge?, "service").map(|service| ("service", service)));
    let response = get(&realm, login::header(auth)).await.filter(|it| it.status().is_success())?;
    let Granted { token, access_token } =
        serde_json::from_slice(&net::body(response, MOST_TOKEN_BYTES).await.ok()??).ok()?;
    login::header(&RegistryAuth::Bearer(token.or(access_token)?))
}

async fn get(url: &Url, authorization: Option<HeaderValue>) -> Option<reqwest::Response> {
    let headers = &HeaderMap::new();
    net::Download { home: url, authorization: authorization.as_ref(), headers, has_digest: false }.get(url).await.ok()
}

fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    challenge.split_once(&format!("{name}=\""))?.1.split('"').next()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_parameter_is_found_whatever_stands_around_it(
            around in mutated(&[r#"Bearer service="a.test",scope="repository:a:pull","#]),
            realm in mutated(&["https://a.test/token?a=b,c"]),
        ) {
            let challenge = format!("{around}realm=\"{realm}\",{around}");
            prop_assert_eq!(parameter(&challenge, "realm"), realm.split('"').next());
        }
    }
}
