//! Who may sign a commit or an artifact.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Digest;

/// Public keys, sorted by the program that reads them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Signers {
    /// In the format of git's `gpg.ssh.allowedSignersFile`.
    pub ssh: String,
    /// Armoured blocks.
    pub gpg: String,
    /// One in PEM each.
    pub cosign: Vec<String>,
    pub identities: Vec<Identity>,
}

/// Whose keyless signature counts. Both are regular expressions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SignerIdentity")]
pub(crate) struct Identity {
    pub issuer: String,
    pub subject: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum SignedPart {
    #[default]
    Commit,
    Tag,
    TagAndCommit,
    /// The tag, if the ref is an annotated one, and else the commit.
    TagElseCommit,
}

fn is_ssh_key_type(word: &str) -> bool {
    ["ssh-", "ecdsa-sha2-", "sk-ssh-", "sk-ecdsa-"].iter().any(|start| word.starts_with(start))
}

/// Every key in SSH's format starts with the length of its type's name.
fn starts_with_ssh_key(words: &[&str]) -> bool {
    matches!(words, [kind, key, ..] if is_ssh_key_type(kind) && key.starts_with("AAAA"))
}

impl Signers {
    /// Adds the keys in a text, of whichever kind. An error quotes nothing, since it may be a private key.
    pub fn add(&mut self, text: &str) -> Result<(), String> {
        if text.contains("PRIVATE KEY") {
            return Err("it holds a private key; give only the public one".into());
        }
        if text.contains("-----BEGIN PGP PUBLIC KEY BLOCK-----") {
            self.gpg += &format!("{}\n", text.trim());
            return Ok(());
        }
        if text.contains("-----BEGIN PUBLIC KEY-----") {
            let keys = text.split_inclusive("-----END PUBLIC KEY-----").filter(|key| key.contains("-----BEGIN"));
            self.cosign.extend(keys.map(|key| format!("{}\n", key.trim())));
            return Ok(());
        }
        let lines =
            text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty() && !line.trim().starts_with('#'));
        let mut is_empty = true;
        for (index, line) in lines {
            let words: Vec<_> = line.split_whitespace().collect();
            match (0..words.len()).find(|start| starts_with_ssh_key(&words[*start..])) {
                // A .pub file as it is names nobody.
                Some(0) => self.ssh += &format!("* {}\n", line.trim()),
                Some(_) => self.ssh += &format!("{}\n", line.trim()),
                None => {
                    return Err(format!("line {} is no public key of SSH, OpenPGP (armoured) or cosign", index + 1));
                }
            }
            is_empty = false;
        }
        if is_empty { Err("it holds no key".into()) } else { Ok(()) }
    }

    pub fn digest(&self) -> Digest {
        Digest::of([format!("{self:?}")])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn keys_are_told_apart_by_their_content_and_anything_else_is_refused_by_its_line() {
        let mut signers = Signers::default();
        signers
            .add("# team\nssh-ed25519 AAAAC3 ada\n\nssh-admin@example.com namespaces=\"git\" ssh-rsa AAAAB3")
            .unwrap();
        assert_eq!(signers.ssh, "* ssh-ed25519 AAAAC3 ada\nssh-admin@example.com namespaces=\"git\" ssh-rsa AAAAB3\n");
        signers.add(&"-----BEGIN PUBLIC KEY-----\nMF\n-----END PUBLIC KEY-----\n".repeat(2)).unwrap();
        assert_eq!(signers.cosign.len(), 2);
        for (text, why) in
            [("\nada", "line 2 "), ("# nobody", "no key"), ("-----BEGIN OPENSSH PRIVATE KEY-----", "private")]
        {
            assert!(signers.add(text).unwrap_err().contains(why), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_the_ssh_keys_that_are_accepted_read_back_and_an_error_quotes_none(
            text in mutated(&[
                "# team\nssh-ed25519 AAAAC3 ada\n\nbo@example.com namespaces=\"git\" ssh-rsa AAAAB3",
                "-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----\n",
                "-----BEGIN PGP PUBLIC KEY BLOCK-----\nAAAA",
            ]),
        ) {
            let mut signers = Signers::default();
            prop_assert!(signers.add(&text).err().is_none_or(|why| !why.contains("AAAA")));
            let mut again = Signers::default();
            prop_assert_eq!(again.add(&signers.ssh).is_ok(), !signers.ssh.is_empty());
            prop_assert_eq!(again.ssh, signers.ssh);
        }
    }
}
