//! Reading a body from an unknown client, and finding whose secret signed it.

use std::time::Duration;

use aws_lc_rs::{constant_time::verify_slices_are_equal, hmac};
use axum::{
    body::Body,
    http::{HeaderMap, StatusCode, header::CONTENT_LENGTH},
};
use http_body_util::BodyExt;
use secrecy::{ExposeSecret, SecretString};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

use crate::model::Digest;

pub(super) type Rejection = (StatusCode, &'static str);

const LARGEST: usize = 25_000_000;
const SILENCE: Duration = Duration::from_secs(5);
/// GitHub Enterprise waits this long for an answer, and github.com less.
const DEADLINE: Duration = Duration::from_secs(30);

const TOO_LARGE: Rejection = (StatusCode::PAYLOAD_TOO_LARGE, "the body is over the limit of 25 MB");
const TOO_SLOW: Rejection = (StatusCode::REQUEST_TIMEOUT, "the body paused for 5 s, or took over 30 s");
const BROKEN: Rejection = (StatusCode::BAD_REQUEST, "the body cannot be read");
const UNSIGNED: Rejection = (
    StatusCode::UNAUTHORIZED,
    "X-Hub-Signature-256 is missing or malformed, and so is X-Gitlab-Token; give the webhook a secret",
);
const FORGED: Rejection = (StatusCode::UNAUTHORIZED, "the signature matches no RepoConfig's webhookSecretFile");

/// What shows that the sender knows a secret.
pub(super) enum Proof {
    /// The HMAC of the body.
    Signature([u8; 32]),
    /// GitLab sends the secret itself.
    Token(Vec<u8>),
}

pub(super) struct Delivery<'a, T> {
    /// Never empty.
    pub signers: Vec<T>,
    /// `None` if there was no room for the body.
    pub body: Option<(Vec<u8>, SemaphorePermit<'a>)>,
}

/// Refuses what can be refused before the body is read.
pub(super) fn admit(headers: &HeaderMap) -> Result<Proof, Rejection> {
    let text = |name| headers.get(name)?.to_str().ok();
    if text(CONTENT_LENGTH.as_str()).and_then(|length| length.parse::<u64>().ok()) > Some(LARGEST as u64) {
        return Err(TOO_LARGE);
    }
    let digits = text("x-hub-signature-256").and_then(|text| text.strip_prefix("sha256="));
    match (digits.or_else(|| text("x-gitea-signature")), headers.get("x-gitlab-token")) {
        (Some(digits), _) => hex::FromHex::from_hex(digits).map(Proof::Signature).or(Err(UNSIGNED)),
        (None, Some(token)) => Ok(Proof::Token(token.as_bytes().into())),
        (None, None) => Err(UNSIGNED),
    }
}

/// The body is checked as it passes, so no request ever waits for `room`, whoever has taken it.
pub(super) async fn read<'a, T>(
    mut body: Body,
    proof: &Proof,
    secrets: Vec<(T, SecretString)>,
    room: &'a Semaphore,
) -> Result<Delivery<'a, T>, Rejection> {
    let mut checks = checks(secrets);
    let mut kept = room.try_acquire_many(0).ok().map(|permit| (Vec::new(), permit));
    let mut length = 0;
    let deadline = Instant::now() + DEADLINE;
    while let Some(frame) = timeout_at(deadline.min(Instant::now() + SILENCE), body.frame()).await.or(Err(TOO_SLOW))? {
        let Ok(data) = frame.or(Err(BROKEN))?.into_data() else { continue };
        length += data.len();
        if length > LARGEST {
            return Err(TOO_LARGE);
        }
        for check in &mut checks {
            check.digest.update(&data);
        }
        kept = kept.and_then(|(mut bytes, mut permit)| {
            permit.merge(room.try_acquire_many(data.len() as u32).ok()?);
            bytes.extend_from_slice(&data);
            Some((bytes, permit))
        });
    }
    let passed = |SignatureCheck { secret, digest, holders }| {
        let compared = match proof {
            Proof::Signature(signature) => verify_slices_are_equal(digest.sign().as_ref(), signature),
            // Hashes have one length, so the time does not tell the secret's.
            Proof::Token(token) => {
                verify_slices_are_equal(Digest::of([token]).as_ref(), Digest::of([secret.expose_secret()]).as_ref())
            }
        };
        compared.is_ok().then_some(holders)
    };
    let signers: Vec<_> = checks.into_iter().filter_map(passed).flatten().collect();
    if signers.is_empty() { Err(FORGED) } else { Ok(Delivery { signers, body: kept }) }
}

struct SignatureCheck<T> {
    secret: SecretString,
    digest: hmac::Context,
    holders: Vec<T>,
}

/// One check for each secret, however many RepoConfigs share it.
fn checks<T>(secrets: Vec<(T, SecretString)>) -> Vec<SignatureCheck<T>> {
    let mut checks: Vec<SignatureCheck<T>> = Vec::new();
    for (holder, secret) in secrets {
        let bytes = secret.expose_secret().as_bytes();
        match checks.iter_mut().find(|check| check.secret.expose_secret().as_bytes() == bytes) {
            Some(check) => check.holders.push(holder),
            None => {
                let digest = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, bytes));
                checks.push(SignatureCheck { secret, digest, holders: vec![holder] });
            }
        }
    }
    checks
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[tokio::test]
    async fn githubs_own_example_verifies_with_or_without_room_to_keep_it() {
        let header = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        let headers = HeaderMap::from_iter([("x-hub-signature-256".parse().unwrap(), header.parse().unwrap())]);
        for (size, is_kept) in [(13, true), (12, false)] {
            let room = Semaphore::new(size);
            let right = "It's a Secret to Everybody";
            let secrets = vec![("a", right.into()), ("b", "another".into()), ("c", right.into())];
            let delivery = read("Hello, World!".into(), &admit(&headers).unwrap(), secrets, &room).await.unwrap();
            assert_eq!((delivery.signers, delivery.body.is_some()), (vec!["a", "c"], is_kept));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_signature_is_admitted_only_whole(text in mutated(&[&format!("sha256={}", "aB".repeat(32))])) {
            let Ok(value) = axum::http::HeaderValue::from_bytes(text.as_bytes()) else { return Ok(()) };
            let mut headers = HeaderMap::new();
            headers.insert("x-hub-signature-256", value);
            let Ok(Proof::Signature(signature)) = admit(&headers) else { return Ok(()) };
            prop_assert_eq!(format!("sha256={}", hex::encode(signature)), text.to_lowercase());
        }
    }
}
