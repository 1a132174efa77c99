//! Checking a host key against a file in OpenSSH's `known_hosts` format.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use sha2::{Digest, Sha256};

use crate::model::compile_glob;

/// What a file says about one host.
pub(super) struct KnownHost {
    /// `host`, or `[host]:port`.
    name: String,
    /// Each key's type and bytes.
    keys: Vec<(String, Vec<u8>)>,
    revoked: Vec<Vec<u8>>,
}

impl KnownHost {
    pub fn find(file: &str, authority: &str) -> Self {
        let bare = |host: &str| host.trim_matches(['[', ']']).to_owned();
        let name = match authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => format!("[{}]:{port}", bare(host)),
            None => bare(authority),
        };
        let mut host = Self { name, keys: Vec::new(), revoked: Vec::new() };
        for line in file.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["@revoked", _, _, key, ..] => host.revoked.extend(BASE64_STANDARD.decode(key)),
                [hosts, kind, key, ..] if !hosts.starts_with(['#', '@']) && names(hosts, &host.name) => {
                    host.keys.extend(BASE64_STANDARD.decode(key).map(|key| (kind.to_owned(), key)));
                }
                _ => {}
            }
        }
        host
    }

    /// `file` is for the message.
    pub fn check(&self, key: &[u8], file: &str) -> Result<(), String> {
        let name = &self.name;
        let shown = format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(key)));
        if self.revoked.iter().any(|revoked| revoked == key) {
            Err(format!("the host key of {name} ({shown}) is revoked in {file}; the server needs a new one"))
        } else if self.keys.iter().any(|(_, known)| known == key) {
            Ok(())
        } else if self.keys.is_empty() {
            Err(format!(
                "the host key of {name} ({shown}) is unknown; if it is right, add the output of ssh-keyscan to {file}"
            ))
        } else {
            Err(format!(
                "the host key of {name} has changed to {shown}, so this may be an impostor; if the change is \
                 genuine, replace its entry in {file}"
            ))
        }
    }

    /// The host's entries, with its name in the clear.
    pub fn lines(&self) -> String {
        self.keys.iter().map(|(kind, key)| format!("{} {kind} {}\n", self.name, BASE64_STANDARD.encode(key))).collect()
    }
}

/// Whether the first field of a line, a hash or a list of patterns, covers this host.
fn names(field: &str, name: &str) -> bool {
    if let Some((salt, hash)) = field.strip_prefix("|1|").and_then(|rest| rest.split_once('|')) {
        let Ok(salt) = BASE64_STANDARD.decode(salt) else { return false };
        let Ok(hash) = BASE64_STANDARD.decode(hash) else { return false };
        return hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt), name.as_bytes(), &hash)
            .is_ok();
    }
    let matches = |pattern: &str| {
        if !pattern.contains(['*', '?']) {
            return pattern.eq_ignore_ascii_case(name);
        }
        let glob = pattern.to_ascii_lowercase().replace('[', r"\[").replace(']', r"\]");
        compile_glob(&globset::GlobBuilder::new(&glob)).is_ok_and(|glob| glob.is_match(name))
    };
    let excluded = field.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(matches);
    !excluded && field.split(',').any(matches)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn entries_match_as_in_openssh() {
        let file = "# a.test k b2xk\n*.test,!no.test k a2V5\n[port.test]:2222 k b3RoZXI= note\n[*.org]:2 k a2V5\n\
                    ::1 k a2V5\n@revoked * k YmFk\n@cert-authority * k Y2E=";
        let check = |authority, key: &str| KnownHost::find(file, authority).check(key.as_bytes(), "FILE");
        for (authority, key) in [("a.test", "key"), ("port.test:2222", "other"), ("a.org:2", "key"), ("[::1]", "key")] {
            assert_eq!(check(authority, key), Ok(()));
        }
        assert!(check("a.test", "old").unwrap_err().contains("has changed"));
        assert!(check("a.test", "ca").unwrap_err().contains("has changed"));
        assert!(check("a.test", "bad").unwrap_err().contains("revoked"));
        assert!(check("no.test", "key").unwrap_err().contains("unknown"));
        assert!(check("a.test:2222", "key").unwrap_err().contains("unknown"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_hosts_entries_read_back_and_no_other_key_passes(
            file in mutated(&["*.test,!no.test k a2V5\n[*.org]:2 k a2V5 note\n|1|YQ==|YQ== k YQ==\n@revoked * k YmFk"]),
            authority in prop::sample::select(vec!["a.test", "no.test", "a.org:2", "[::1]"]),
        ) {
            let host = KnownHost::find(&file, authority);
            prop_assert!(host.check(b"a key that is in no seed", "FILE").is_err());
            prop_assert_eq!(KnownHost::find(&host.lines(), authority).keys, host.keys);
        }
    }
}
