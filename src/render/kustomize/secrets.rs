//! Keeping Secrets' values out of kustomize's complaints, which quote whole objects, patches and lines.

use serde_json::Value;

use super::references::{is_key, select};
use crate::{
    model::{Secrets, decode_base64, encode_base64, json::text},
    yaml,
};

/// Shorter words are hidden only where they stand alone.
const LEAST_DISTINCT: usize = 4;
const HIDDEN: &str = "***";

#[derive(Default)]
pub(super) struct SecretWords(Vec<String>);

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// In a chart's values.
fn suggests_secret(key: &str) -> bool {
    ["password", "token", "secret", "apikey", "privatekey"].iter().any(|end| key.to_lowercase().ends_with(end))
}

/// Go prints bytes as a list of numbers.
fn without_bytes(text: &str) -> String {
    let is_bytes = |list: &str| list.contains(' ') && list.split(' ').all(|number| number.parse::<u8>().is_ok());
    let hide = |piece: &str| match piece.split_once(']') {
        Some((list, rest)) if is_bytes(list) => format!("{HIDDEN}]{rest}"),
        _ => piece.into(),
    };
    text.split('[').map(hide).collect::<Vec<_>>().join("[")
}

impl SecretWords {
    /// Word by word, since kustomize may fold, escape or encode a value.
    pub fn add(&mut self, value: &[u8]) {
        let value = String::from_utf8_lossy(value);
        let settings = value.lines().filter_map(|line| Some(line.split_once('=')?.1));
        let encoded: Vec<_> = settings.chain([&*value]).map(encode_base64).collect();
        self.0.extend(encoded.iter().map(String::as_str).chain([&*value]).flat_map(words).map(String::from));
    }

    /// Whatever in a YAML file is bound for a Secret.
    pub fn search(&mut self, bytes: &[u8]) {
        for document in yaml::read(bytes).iter().flatten() {
            self.search_value(&document.value);
        }
    }

    fn search_value(&mut self, value: &Value) {
        match value {
            // An inline patch or config.
            Value::String(inline) if inline.contains(['\n', '{']) => {
                let inside = yaml::read(inline.as_bytes()).into_iter().flatten().map(|document| document.value);
                for value in inside.filter(|value| !value.is_string()) {
                    self.search_value(&value);
                }
            }
            Value::Array(list) => {
                for item in list {
                    self.search_value(item);
                }
            }
            Value::Object(map) => {
                let kind = text(&value["kind"]);
                let path = text(&value["path"]).to_lowercase();
                let patches_data = path.starts_with("/data") || path.starts_with("/stringdata");
                for secret in Secrets::values_in(value) {
                    self.add_all(&secret.into());
                }
                for (key, inside) in map {
                    match key.to_lowercase().as_str() {
                        "data" | "stringdata" if kind != "ConfigMap" => self.add_all(inside),
                        "value" if patches_data => self.add_all(inside),
                        _ if kind == "SecretGenerator" && is_key(key, "literals") => self.add_all(inside),
                        _ if inside.is_string() && suggests_secret(key) => self.add_all(inside),
                        _ => self.search_value(inside),
                    }
                }
                for (_, literals) in &select(value, "secretGenerator.*.literals") {
                    self.add_all(literals);
                }
            }
            _ => {}
        }
    }

    fn add_all(&mut self, value: &Value) {
        match value {
            Value::Array(list) => {
                for item in list {
                    self.add_all(item);
                }
            }
            Value::Object(map) => {
                for item in map.values() {
                    self.add_all(item);
                }
            }
            Value::String(text) => {
                self.add(text.as_bytes());
                let decoded = decode_base64(text).filter(|bytes| str::from_utf8(bytes).is_ok());
                if let Some(bytes) = &decoded {
                    self.add(bytes);
                }
            }
            Value::Number(number) => self.add(number.to_string().as_bytes()),
            Value::Bool(_) | Value::Null => {}
        }
    }

    pub fn hide(&self, complaint: &str) -> String {
        let is_secret = |word: &str, is_cut: bool| {
            self.0.iter().any(|secret| {
                word == secret
                    || (secret.len() >= LEAST_DISTINCT && word.contains(secret))
                    // The YAML parser quotes a value's start, and long base64 is broken into lines.
                    || (!word.is_empty() && (is_cut || word.len() >= 16) && secret.contains(word))
            })
        };
        let complaint = without_bytes(complaint);
        let mut shown = String::new();
        let mut rest = complaint.as_str();
        while !rest.is_empty() {
            let (word, after) = rest.split_at(rest.find(|c: char| !c.is_alphanumeric()).unwrap_or(rest.len()));
            let (gap, next) = after.split_at(after.find(char::is_alphanumeric).unwrap_or(after.len()));
            shown.extend([if is_secret(word, gap.starts_with("...")) { HIDDEN } else { word }, gap]);
            rest = next;
        }
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_hidden_however_it_is_quoted() {
        let mut secrets = SecretWords::default();
        secrets.search(b"patches:\n- patch: |\n    kind: Secret\n    stringData: {a: \"one\\nswordfish\"}\n");
        let complaint = format!(r#"bad "one\nswordfish", `swordfi...`, {} in a"#, encode_base64("one\nswordfish"));
        assert_eq!(secrets.hide(&complaint), r#"bad "***\***", `***...`, ***== in a"#);
    }
}
