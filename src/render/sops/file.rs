//! Telling a SOPS file by its content, and what of it the program is given.

use std::{borrow::Cow, collections::BTreeSet};

use serde::{Deserializer, de};
use serde_json::{Value, json, value::RawValue};

use super::{keys::Keys, metadata};
use crate::{
    model::{IDENTITY, Secrets, is_encrypted, json::text, scalar},
    yaml,
};

const QUOTES: &str = "\"\"\"";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Yaml,
    Json,
    Binary,
    Dotenv,
    Ini,
}

pub(super) struct File {
    pub format: Format,
    pub text: String,
    /// Empty for dotenv and INI.
    documents: Vec<Value>,
}

fn documents(bytes: &[u8]) -> Vec<Value> {
    yaml::read(bytes).into_iter().flatten().map(|document| document.value).collect()
}

/// The file's text, if it has a value as SOPS leaves it.
pub(super) fn text_with_ciphertext(bytes: &[u8]) -> Option<Cow<'_, str>> {
    yaml::decode(bytes).ok().filter(|text| text.contains("ENC[AES256_GCM,"))
}

fn has_metadata(document: &Value) -> bool {
    is_encrypted(text(&document["sops"]["mac"]))
}

impl File {
    pub fn detect(path: &str, bytes: &[u8]) -> Option<Self> {
        let mut text = text_with_ciphertext(bytes)?.into_owned();
        // With bare CRs, a dotenv or INI file would be one line, and pass for plain text.
        if text.contains("\rsops_mac=") || text.contains("\r[sops]\r") {
            text = text.replace("\r\n", "\n").replace('\r', "\n");
        }
        let has_line = |start: &str| text.lines().any(|line| line.starts_with(start));
        let documents = documents(bytes);
        let format = match documents.iter().find(|document| has_metadata(document)) {
            Some(document) if serde_json::from_str::<&RawValue>(&text).is_ok() => {
                let is_wrapped = document["data"].is_string() && document.as_object().is_some_and(|map| map.len() == 2);
                if is_wrapped && !path.ends_with(".json") { Format::Binary } else { Format::Json }
            }
            Some(_) => Format::Yaml,
            None if has_line("sops_mac=") => Format::Dotenv,
            None if has_line("[sops]") && has_line("mac ") => Format::Ini,
            None => return None,
        };
        let documents = if matches!(format, Format::Dotenv | Format::Ini) { Vec::new() } else { documents };
        Some(Self { format, text, documents })
    }

    /// What `sops` is given. `None` if the metadata is not as it writes it.
    pub fn for_sops(&self, keys: &Keys) -> Option<String> {
        let first = self.documents.iter().find(|document| has_metadata(document));
        let metadata = || first.map(|document| metadata::nested(&document["sops"], keys));
        match self.format {
            // It heeds only the first document's metadata, and an empty document leaves the MAC as it is.
            Format::Yaml => {
                let text = &self.text;
                let mut lines =
                    text.lines().map(str::trim_end).filter(|line| !line.is_empty() && !line.starts_with('#'));
                let marker = if lines.next() == Some("---") { "" } else { "---\n" };
                Some(format!("sops: {}\n{marker}{text}", metadata()?))
            }
            Format::Json | Format::Binary => {
                let fields = serde_json::Deserializer::from_str(&self.text).deserialize_map(Fields).ok()?;
                Some(format!("{{{fields}\"sops\":{}}}", metadata()?))
            }
            Format::Dotenv => {
                let fields = self.text.lines().filter_map(|line| line.strip_prefix("sops_")?.split_once('='));
                let kept =
                    fields.filter_map(|(key, text)| Some(format!("sops_{key}={}\n", metadata::flat(key, text, keys)?)));
                Some(kept.chain([self.without_metadata()]).collect())
            }
            Format::Ini => ini_for_sops(&self.text, keys),
        }
    }

    /// Of a dotenv file.
    fn without_metadata(&self) -> String {
        self.text.split_inclusive('\n').filter(|line| !line.starts_with("sops_")).collect()
    }

    /// The file's plain text, from what `sops` made of `for_sops`.
    pub fn plain(&self, output: Vec<u8>) -> Vec<u8> {
        match output.strip_prefix(b"{}\n---\n") {
            Some(rest) if self.format == Format::Yaml => rest.to_vec(),
            _ => output,
        }
    }

    /// Whether it is all manifests that can be told apart without the key.
    pub fn holds_named_objects(&self) -> bool {
        let is_object = |document: &Value| document["kind"].is_string() && document["apiVersion"].is_string();
        matches!(self.format, Format::Yaml | Format::Json) && self.documents.iter().all(is_object) && !self.sealed().1
    }

    /// What stands for it without the key, and whether an object had to be left out since even its name is encrypted.
    pub fn sealed(&self) -> (Vec<u8>, bool) {
        let is_hidden = |document: &&Value| {
            let mut identity = IDENTITY.iter().filter_map(|pointer| document.pointer(pointer));
            document.get("kind").is_some() && identity.any(|value| is_encrypted(text(value)))
        };
        match self.format {
            Format::Dotenv => (self.without_metadata().into(), false),
            _ if self.documents.iter().any(|document| is_hidden(&document)) => {
                let rest = self.documents.iter().filter(|document| !is_hidden(document));
                (rest.map(|document| format!("---\n{document}\n")).collect::<String>().into(), true)
            }
            _ => (self.text.clone().into_bytes(), false),
        }
    }

    /// The values and comments in `plain` that were encrypted.
    pub fn secrets(&self, plain: &[u8]) -> Secrets {
        let mut secrets = Secrets::default();
        match self.format {
            Format::Binary => secrets.add(plain),
            Format::Yaml | Format::Json => {
                for (index, mut document) in documents(plain).into_iter().enumerate() {
                    if document.get("apiVersion").is_some() {
                        for pointer in IDENTITY {
                            if let Some(field) = document.pointer_mut(pointer) {
                                field.take();
                            }
                        }
                    }
                    changed(self.documents.get(index).unwrap_or(&Value::Null), &document, &mut secrets);
                }
                if self.format == Format::Yaml {
                    add_comments(&self.text, &String::from_utf8_lossy(plain), &mut secrets);
                }
            }
            Format::Dotenv | Format::Ini => {
                let unencrypted = BTreeSet::from_iter(self.text.lines());
                let keys: BTreeSet<_> =
                    self.text.lines().filter_map(|line| Some(line.split_once('=')?.0.trim())).collect();
                for line in String::from_utf8_lossy(plain).lines().filter(|line| !unencrypted.contains(line)) {
                    let (key, value) = line.split_once('=').unwrap_or(("", line));
                    // A later line of an INI value may have a `=` too, as base64 does.
                    let whole = if keys.contains(key.trim()) { value } else { line };
                    for value in [value.trim(), whole.trim()] {
                        secrets.add(value.as_bytes());
                        secrets.add(value.trim_matches(['"', '\'', '`']).as_bytes());
                    }
                }
            }
        }
        secrets
    }
}

fn changed(sealed: &Value, plain: &Value, secrets: &mut Secrets) {
    match plain {
        Value::Object(map) => {
            for (key, value) in map {
                changed(&sealed[key], value, secrets);
            }
        }
        Value::Array(items) => {
            for (at, value) in items.iter().enumerate() {
                changed(&sealed[at], value, secrets);
            }
        }
        _ => {
            if sealed != plain
                && let Some(text) = scalar(plain)
            {
                secrets.add(text.as_bytes());
            }
        }
    }
}

/// A generator can put a whole YAML file into a ConfigMap, and a comment may hold an old password.
fn add_comments(sealed: &str, plain: &str, secrets: &mut Secrets) {
    let unencrypted: BTreeSet<_> = sealed.lines().filter_map(comment).collect();
    for comment in plain.lines().filter_map(comment) {
        if !unencrypted.contains(comment) {
            secrets.add_comment(comment);
        }
    }
}

/// With its `#`, so that its words are not masked elsewhere.
fn comment(line: &str) -> Option<&str> {
    let line = line.trim();
    let start = if line.starts_with('#') { 0 } else { line.find(" #")? + 1 };
    Some(&line[start..])
}

fn ini_for_sops(text: &str, keys: &Keys) -> Option<String> {
    let (body, mut rest) = text.split_once("[sops]")?;
    let mut input = format!("{body}[sops]\n");
    while let Some((key, after)) = rest.split_once('=') {
        let after = after.trim_start_matches(' ');
        let value;
        (value, rest) = match after.strip_prefix(QUOTES) {
            Some(quoted) => quoted.split_once(QUOTES)?,
            None => after.split_once('\n').map_or((after, ""), |(value, rest)| (value.trim().trim_matches('`'), rest)),
        };
        if value.contains('"') {
            return None;
        }
        if let Some(value) = metadata::flat(key.trim(), value, keys) {
            input.push_str(&format!("{} = {QUOTES}{value}{QUOTES}\n", key.trim()));
        }
    }
    Some(input)
}

/// A JSON object's fields but `sops`, each with a comma. The MAC depends on their order.
struct Fields;

impl<'de> de::Visitor<'de> for Fields {
    type Value = String;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<String, A::Error> {
        let mut fields = String::new();
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            // Go matches a field's name in any case.
            if key.to_uppercase() != "SOPS" {
                fields.push_str(&format!("{}:{value},", json!(key)));
            }
        }
        Ok(fields)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn each_line_of_an_ini_value_is_secret_and_its_key_is_not() {
        let file = File { format: Format::Ini, text: "[db]\nlogin = ENC[]\n".into(), documents: Vec::new() };
        let plain = "[db]\nlogin = \"\"\"first\nhunter2==\nlast\"\"\"\n";
        assert_eq!(file.secrets(plain.as_bytes()).scrub(plain), "[db]\nlogin = ***\n***\n***\n");
    }

    #[test]
    fn a_dotenv_or_ini_file_is_the_same_with_bare_crs() {
        for (text, format) in [
            ("A=ENC[AES256_GCM,a]\nsops_mac=ENC[AES256_GCM,m]\n", Format::Dotenv),
            ("a = ENC[AES256_GCM,a]\n[sops]\nmac = ENC[AES256_GCM,m]\n", Format::Ini),
        ] {
            let file = File::detect("a", text.replace('\n', "\r").as_bytes()).unwrap();
            assert_eq!((file.text.as_str(), file.format), (text, format));
        }
    }

    /// A pass over the file for each line would take minutes.
    #[test]
    fn only_the_encrypted_values_of_a_long_dotenv_file_are_secrets() {
        let open: String = (0..50_000).map(|number| format!("A{number}=open\n")).collect();
        let text = format!("{open}B=ENC[AES256_GCM,data:a]\n");
        let file = File { format: Format::Dotenv, text, documents: Vec::new() };
        assert_eq!(file.secrets(format!("{open}B=hunter2\n").as_bytes()).scrub("open hunter2"), "open ***");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_without_a_key_for_it_no_vault_is_in_the_metadata_that_sops_heeds(
            text in mutated(&[
                "kind: A\nb: é\nsops:\n  hc_vault: [{vault_address: v}]\n  mac: 'ENC[AES256_GCM,m]'\n",
                r#"{"data": "é", "sops": {"hc_vault": [{"vault_address": "v"}], "mac": "ENC[AES256_GCM,m]"}}"#,
                "A=é\nsops_hc_vault__list_0__map_vault_address=v\nsops_mac=ENC[AES256_GCM,m]\n",
                "a = é\n[sops]\nhc_vault__list_0__map_enc = \"\"\"v\nw\"\"\"\nmac = ENC[AES256_GCM,m]\n",
            ]),
        ) {
            let Some(file) = File::detect("a", text.as_bytes()) else { return Ok(()) };
            prop_assert!(file.format == Format::Binary || file.secrets(file.text.as_bytes()).is_empty());
            let Some(given) = file.for_sops(&Keys::default()) else { return Ok(()) };
            let has_vault = match file.format {
                Format::Yaml | Format::Json | Format::Binary => {
                    documents(given.as_bytes()).first().is_some_and(|first| !first["sops"]["hc_vault"].is_null())
                }
                Format::Dotenv => given.lines().any(|line| line.starts_with("sops_hc_vault")),
                Format::Ini => {
                    given.split_once("[sops]").unwrap().1.split(QUOTES).step_by(2).any(|key| key.contains("hc_vault"))
                }
            };
            prop_assert!(!has_vault);
        }
    }
}
