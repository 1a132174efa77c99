//! An OpenPGP signature. `gpgv` would be lighter, but accepts a key that is revoked or has expired.

use super::{Verdict, ran, scratch_with};
use crate::sys::tool::Run;

const OPTIONS: &str = "--batch --no-options --no-autostart --lock-never --trust-model=always --no-auto-key-retrieve \
                       --status-file=status";

pub(super) fn check(payload: &[u8], signature: &[u8], keys: &str) -> Verdict {
    let scratch = scratch_with(&[("payload", payload), ("signature", signature), ("keys", keys.as_bytes())])?;
    // Only the status file says what happened, in words that are meant for programs.
    let gpg = |args: &[&str]| {
        let run = Run::new("gpg", &scratch).map(|run| run.env("GNUPGHOME", scratch.home()));
        let ended = ran(run.and_then(|run| run.args(OPTIONS.split(' ')).args(args).output()))?;
        let status = std::fs::read(scratch.tree().join("status"));
        status.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).map_err(|_| ended.err().unwrap_or_default())
    };
    if !keys.is_empty() && !gpg(&["--import", "keys"])?.contains("[GNUPG:] IMPORT_OK") {
        return Err("gpg finds no key among those that are listed; export them with `gpg --armor --export`".into());
    }
    Ok(verdict(&gpg(&["--verify", "signature", "payload"])?))
}

fn verdict(status: &str) -> Result<(), String> {
    let words = |line| str::strip_prefix(line, "[GNUPG:] ").map(|rest: &str| rest.split(' ').collect::<Vec<_>>());
    let lines: Vec<_> = status.lines().filter_map(words).collect();
    let is_result = |words: &&Vec<&str>| words[0].ends_with("SIG") && !matches!(words[0], "NEWSIG" | "VALIDSIG");
    let results: Vec<_> = lines.iter().filter(is_result).map(Vec::as_slice).collect();
    let has = |word: &str| lines.iter().any(|words| words[0] == word);
    let by = |key: &str, what: &str| Err(format!("is signed by the OpenPGP key {key}, which {what}"));
    match results[..] {
        [["GOODSIG", ..]] if has("VALIDSIG") && !has("PLAINTEXT") => Ok(()),
        [["ERRSIG", key, ..]] if has("NO_PUBKEY") => by(key, "is not listed"),
        [["EXPKEYSIG", key, ..]] => by(key, "has expired"),
        [["REVKEYSIG", key, ..]] => by(key, "is revoked"),
        [_, _, ..] => Err("has several OpenPGP signatures".into()),
        _ => Err("has an OpenPGP signature that does not fit its content, or has expired".into()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn only_one_good_signature_by_a_valid_key_counts() {
        let of = |lines: &[&str]| verdict(&lines.iter().map(|line| format!("[GNUPG:] {line}\n")).collect::<String>());
        assert_eq!(of(&["NEWSIG", "GOODSIG AB ada", "VALIDSIG CD"]), Ok(()));
        for (lines, why) in [
            (&["EXPKEYSIG AB ada", "VALIDSIG CD"][..], "has expired"),
            (&["REVKEYSIG AB ada", "VALIDSIG CD"], "is revoked"),
            (&["GOODSIG AB ada", "VALIDSIG CD", "BADSIG EF"], "several"),
            (&["BADSIG AB [GNUPG:] GOODSIG AB"], "does not fit"),
            (&[], "does not fit"),
        ] {
            assert!(of(lines).unwrap_err().contains(why), "{lines:?}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_bad_signature_is_never_outweighed(
            others in mutated(&["[GNUPG:] NEWSIG\n[GNUPG:] GOODSIG AB é\n[GNUPG:] VALIDSIG CD"]),
        ) {
            let status = format!("{others}\n[GNUPG:] BADSIG EF\n");
            prop_assert!(verdict(&status).is_err());
        }
    }
}
