//! The signature in a commit or a tag, and the bytes that it is about.

use std::{collections::BTreeMap, sync::Mutex};

use super::{gpg, ssh};
use crate::model::{Digest, Signers, lock};

const SSH: &[u8] = b"-----BEGIN SSH SIGNATURE-----";
const PGP: &[u8] = b"-----BEGIN PGP SIGNATURE-----";
const MOST_REMEMBERED: usize = 1000;

#[derive(Debug, Default, PartialEq)]
struct Signed {
    payload: Vec<u8>,
    signature: Vec<u8>,
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

/// The signature is the header `gpgsig`, whose further lines start with a space.
fn split_commit(commit: &[u8]) -> Signed {
    let mut signed = Signed::default();
    let mut is_in_headers = true;
    let mut is_in_signature = false;
    for line in lines(commit) {
        is_in_headers &= line != b"\n";
        let part = match line.strip_prefix(b"gpgsig ") {
            Some(first) if is_in_headers => Some(first),
            _ if is_in_signature => line.strip_prefix(b" "),
            _ => None,
        };
        is_in_signature = part.is_some();
        match part {
            Some(part) => signed.signature.extend(part),
            None => signed.payload.extend(line),
        }
    }
    signed
}

/// The signature ends the message.
fn split_tag(tag: &[u8]) -> Signed {
    let mut offset = 0;
    let mut start = tag.len();
    for line in lines(tag) {
        if line.starts_with(SSH) || line.starts_with(PGP) {
            start = offset;
        }
        offset += line.len();
    }
    Signed { payload: tag[..start].into(), signature: tag[start..].into() }
}

/// An error completes a sentence that starts with the commit.
pub(crate) fn check_commit(commit: &[u8], signers: &Signers) -> Result<(), String> {
    check(&split_commit(commit), signers)
}

pub(crate) fn check_tag(tag: &[u8], signers: &Signers) -> Result<(), String> {
    check(&split_tag(tag), signers)
}

/// A verdict is remembered, so that most polls run no program, but only for a minute, since keys expire.
fn check(Signed { payload, signature }: &Signed, signers: &Signers) -> Result<(), String> {
    static VERDICTS: Mutex<BTreeMap<Digest, Result<(), String>>> = Mutex::new(BTreeMap::new());
    let minute = (jiff::Timestamp::now().as_second() / 60).to_be_bytes();
    let key = Digest::of([payload.as_slice(), signature, signers.digest().as_ref(), &minute]);
    if let Some(verdict) = lock(&VERDICTS).get(&key) {
        return verdict.clone();
    }
    let verdict = match signature {
        _ if signature.is_empty() => Ok(Err("is not signed".into())),
        _ if signature.starts_with(SSH) => ssh::check(payload, signature, &signers.ssh),
        _ if signature.starts_with(PGP) => gpg::check(payload, signature, &signers.gpg),
        _ => Ok(Err("has a signature that is neither SSH's nor OpenPGP's".into())),
    };
    let verdict = verdict.map_err(|why| format!("cannot be checked ({why})"))?;
    let mut verdicts = lock(&VERDICTS);
    if verdicts.len() >= MOST_REMEMBERED {
        verdicts.clear();
    }
    verdicts.insert(key, verdict.clone());
    verdict
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn only_a_header_is_a_commits_signature_and_every_other_byte_is_signed() {
        let Signed { payload, signature } =
            split_commit(b"tree a\ngpgsig one\n \n two\nx y\n z\n\ngpgsig no\n more\xff");
        assert_eq!(signature, b"one\n\ntwo\n");
        assert_eq!(payload, b"tree a\nx y\n z\n\ngpgsig no\n more\xff");
    }

    #[test]
    fn a_tags_signature_is_its_last() {
        let quoted = [b"object a\n\n", PGP, b"\nquoted\n"].concat();
        assert_eq!(split_tag(&[&quoted, SSH, b"\nreal\n"].concat()).payload, quoted);
        assert_eq!(split_tag(b"object a\n\nplain\n").signature, b"");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_commits_message_is_always_signed_and_a_tag_loses_no_byte(
            text in mutated(&["tree a\ngpgsig one\n \n two\nx y\n z\n\ngpgsig é\n-----BEGIN SSH SIGNATURE-----\nb\n"]),
        ) {
            let Signed { payload, signature } = split_commit(text.as_bytes());
            prop_assert!(text.split_once("\n\n").is_none_or(|(_, message)| payload.ends_with(message.as_bytes())));
            prop_assert!(text.contains("gpgsig ") || (signature.is_empty() && payload == text.as_bytes()));
            let Signed { payload, signature } = split_tag(text.as_bytes());
            prop_assert_eq!([payload, signature].concat(), text.as_bytes());
        }
    }
}
