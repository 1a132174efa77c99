//! What `sops` is given of a file's metadata.
//!
//! That can name a KMS or a Vault at any address, which `sops` would call with our credentials. So it gets metadata that
//! is written afresh, from only the fields that are known and the services that there is a key for.

use serde_json::Value;

use super::keys::Keys;

const GENERAL: &str = "shamir_threshold lastmodified mac mac_only_encrypted version \
                       encrypted_regex encrypted_suffix encrypted_comment_regex \
                       unencrypted_regex unencrypted_suffix unencrypted_comment_regex";
const AZURE_DOMAINS: [&str; 4] =
    ["vault.azure.net", "managedhsm.azure.net", "vault.azure.cn", "vault.usgovcloudapi.net"];

/// `path` has no list's index.
fn is_known(path: &[&str], keys: &Keys) -> bool {
    match path.strip_prefix(&["key_groups"]).unwrap_or(path) {
        [] => true,
        [list] if keys.has(list) => true,
        [field] => GENERAL.split_whitespace().any(|known| known == *field),
        [list, ..] if !keys.has(list) => false,
        [_, "enc" | "created_at"]
        | ["age", "recipient"]
        | ["pgp", "fp"]
        | ["hc_vault", "vault_address" | "engine_path" | "key_name"]
        | ["kms", "arn" | "role" | "context"]
        | ["kms", "context", _]
        | ["gcp_kms", "resource_id"]
        | ["azure_kv", "vault_url" | "name" | "version"] => true,
        _ => false,
    }
}

/// The text to give for a known field. `None` if it could lead a request elsewhere.
fn text_for(path: &[&str], text: &str, keys: &Keys) -> Option<String> {
    let is_plain =
        |more: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c) || more.contains(c));
    let is_safe = match path {
        [.., "hc_vault", "vault_address"] => return Some(keys.vault_address.as_deref().unwrap_or(text).into()),
        [.., "hc_vault", "engine_path" | "key_name"] | [.., "azure_kv", "name" | "version"] => {
            is_plain("") && !text.contains("..")
        }
        [.., "kms", "arn"] => {
            is_plain(":") && text.split(':').nth(3).is_some_and(|region| !region.contains(['.', '/']))
        }
        [.., "azure_kv", "vault_url"] => {
            let host = text.strip_prefix("https://").and_then(|host| host.trim_end_matches('/').split_once('.'));
            is_plain(":")
                && host.is_some_and(|(name, domain)| !name.contains(['/', ':']) && AZURE_DOMAINS.contains(&domain))
        }
        _ => true,
    };
    is_safe.then(|| text.into())
}

/// For YAML and JSON.
pub(super) fn nested(metadata: &Value, keys: &Keys) -> Value {
    below(&[], metadata, keys).unwrap_or_default()
}

fn below(path: &[&str], value: &Value, keys: &Keys) -> Option<Value> {
    if !is_known(path, keys) {
        return None;
    }
    Some(match value {
        Value::Object(map) => {
            let field = |(key, value): (&String, _)| Some((key.clone(), below(&[path, &[key]].concat(), value, keys)?));
            map.iter().filter_map(field).collect()
        }
        Value::Array(items) => items.iter().filter_map(|item| below(path, item, keys)).collect(),
        Value::String(text) => text_for(path, text, keys)?.into(),
        other => other.clone(),
    })
}

/// For dotenv and INI, whose keys are such as `age__list_0__map_enc`. `None` if the line is left out.
pub(super) fn flat(key: &str, text: &str, keys: &Keys) -> Option<String> {
    let is_index = |step: &&str| step.strip_prefix("list_").is_some_and(|index| index.parse::<u16>().is_ok());
    let steps = key.split("__").filter(|step| !is_index(step));
    let path: Vec<_> = steps.map(|step| step.strip_prefix("map_").unwrap_or(step)).collect();
    if is_known(&path, keys) { text_for(&path, text, keys) } else { None }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::model::fuzz::{mutated_yaml, seeded};

    #[test]
    fn a_file_cannot_lead_credentials_to_an_address_of_its_choice() {
        let names = ["sops.vault-token", "sops.azure-kv", "sops.aws-kms"];
        let mut keys = Keys::of_secret(names.map(|name| (name.into(), String::new())).into());
        keys.vault_address = Some("https://ours".into());
        let given = json!({
            "key_groups": [{"hc_vault": [{"vault_address": "https://theirs", "engine_path": "a/../sys", "key_name": "k"}]}],
            "azure_kv": [{"vault_url": "https://a.vault.azure.net/"}, {"vault_url": "https://theirs/.vault.azure.net"}],
            "kms": [{"arn": "arn:aws:kms:eu-west-1:1:key/a", "context": {"a": "b"}, "aws_profile": "x"}, {"arn": "arn:aws:kms:theirs.test/:1:key/a"}],
            "gcp_kms": [{"resource_id": "a"}],
            "mac": "m",
        });
        let expected = json!({
            "key_groups": [{"hc_vault": [{"vault_address": "https://ours", "key_name": "k"}]}],
            "azure_kv": [{"vault_url": "https://a.vault.azure.net/"}, {}],
            "kms": [{"arn": "arn:aws:kms:eu-west-1:1:key/a", "context": {"a": "b"}}, {}],
            "mac": "m",
        });
        assert_eq!(nested(&given, &keys), expected);
        assert_eq!(flat("hc_vault__list_0__map_vault_address", "https://theirs", &keys).unwrap(), "https://ours");
        assert_eq!(flat("hc_vault__list_0__map_enc", "a", &Keys::default()), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_no_metadata_names_an_address_of_its_own_choice(
            given in mutated_yaml(&[
                "hc_vault: [{vault_address: 'https://theirs', engine_path: a/b}]",
                "key_groups: [{kms: [{arn: 'a:b:c:d'}]}]",
                "azure_kv: [{vault_url: 'https://a.vault.azure.net/', name: b}]",
            ]),
        ) {
            let names = ["sops.vault-token", "sops.azure-kv", "sops.aws-kms"];
            let mut keys = Keys::of_secret(names.map(|name| (name.into(), String::new())).into());
            keys.vault_address = Some("https://ours".into());
            let kept = nested(&given, &keys);
            prop_assert!(kept["hc_vault"][0]["vault_address"].as_str().is_none_or(|address| address == "https://ours"));
            if let Some(Ok(vault)) = kept["azure_kv"][0]["vault_url"].as_str().map(url::Url::parse) {
                let domain = vault.domain().and_then(|host| host.split_once('.')).map(|(_, domain)| domain);
                prop_assert!(domain.is_some_and(|domain| AZURE_DOMAINS.contains(&domain)));
            }
            prop_assert_eq!(nested(&kept, &keys), kept);
        }
    }
}
