//! Values that must not be shown, in the forms that they take on their way through a renderer or a server.

use std::{cell::LazyCell, collections::BTreeSet, fmt};

use serde_json::{Value, json};
use url::Url;

use super::{
    Kind, decode_base64, encode_base64,
    json::{leaves, scalar},
    marks::{DECRYPTED_ANNOTATION, LAST_APPLIED_POINTER},
    occurrences::occurrences,
    secret_fields::{MASK, is_core_secret, take_values},
};

/// Shorter secrets would mask a text's own words, and show by that what they are. They count only as a whole value.
const SHORTEST: usize = 4;
/// An object is known by these in every record and log, so they cannot be secret.
pub(crate) const IDENTITY: [&str; 4] = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"];

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Secrets {
    forms: BTreeSet<Box<str>>,
    /// The keys of maps that a secret was put into. Any other key is in git, so masking it would give the secret away.
    keys: BTreeSet<Box<str>>,
    /// The comments of decrypted files. Other files have the same ones, such as `# TODO`, so they are masked only
    /// beside a secret value, and count for no digest.
    comments: BTreeSet<Box<str>>,
}

/// How much of a text is masked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Forms,
    /// Also the rest of a word that is the base64 of more than the value.
    Base64Words,
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// Whether the text is a value as SOPS leaves it.
pub(crate) fn is_encrypted(text: &str) -> bool {
    text.starts_with("ENC[AES256_GCM,")
}

/// Whether an object on a cluster was last applied with a decrypted value.
pub(crate) fn was_decrypted(live: &Value) -> bool {
    live["metadata"]["annotations"].get(DECRYPTED_ANNOTATION).is_some()
}

fn decoded(text: &str) -> Option<String> {
    decode_base64(text).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn keys(value: &Value) -> BTreeSet<&str> {
    let mut found = BTreeSet::new();
    let mut values = vec![value];
    while let Some(value) = values.pop() {
        values.extend(value.as_array().into_iter().flatten());
        for (key, inner) in value.as_object().into_iter().flatten() {
            found.insert(key.as_str());
            values.push(inner);
        }
    }
    found
}

impl Secrets {
    /// All that could be a value in a Secret, or in the Secrets of a List; nothing of any other kind.
    pub fn values_in(object: &Value) -> Vec<String> {
        let mut values = Vec::new();
        if object["kind"].is_string() {
            take_values(&mut object.clone(), &mut values);
        }
        values
    }

    /// `values_in`, in every form.
    pub fn of_secret(object: &Value) -> Self {
        let mut secrets = Self::default();
        for value in Self::values_in(object) {
            secrets.add(value.as_bytes());
        }
        secrets
    }

    /// What may be secret in an object as a cluster has it, beyond what its new manifest says.
    pub fn of_live(live: &Value, manifest: &Value) -> Self {
        let mut secrets = Self::of_secret(live);
        let mut old = Vec::new();
        let mut new = Vec::new();
        if let Some(fields) = live.as_object()
            && was_decrypted(live)
        {
            let content = fields.iter().filter(|(key, _)| !["apiVersion", "kind", "metadata"].contains(&key.as_str()));
            let metadata = ["labels", "annotations"].map(|key| &live["metadata"][key]);
            for value in content.map(|(_, value)| value).chain(metadata) {
                leaves(value, &mut old);
            }
            leaves(manifest, &mut new);
        }
        for value in old.iter().filter(|value| !new.contains(value)) {
            secrets.add(value.as_bytes());
        }
        secrets
    }

    pub fn add(&mut self, value: &[u8]) {
        let text = String::from_utf8_lossy(value);
        self.forms.insert(encode_base64(value).into());
        // Within a longer text, its base64 depends on where it starts.
        let aligned = (0..3).filter_map(|skip| value.get(skip..)).map(|rest| &rest[..rest.len() / 3 * 3]);
        self.forms.extend(aligned.filter(|rest| rest.len() > SHORTEST).map(|rest| encode_base64(rest).into()));
        self.add_text(&text);
        self.add_text(&decoded(&text).unwrap_or_default());
        self.forms.remove("");
    }

    fn add_text(&mut self, text: &str) {
        let quoted = json!(text).to_string();
        let quoted = &quoted[1..quoted.len() - 1];
        let by_go = quoted.replace('<', r"\u003c").replace('>', r"\u003e").replace('&', r"\u0026");
        self.forms.extend([text, quoted, &by_go, &text.replace('\'', "''")].map(Box::from));
        // Go's YAML parser clips a long value like this in its errors.
        if text.len() > 10
            && let Some(start) = text.get(..7)
        {
            self.forms.insert(format!("{start}...").into());
        }
        // A template may indent it, and a variable in it is replaced.
        let parts = text.lines().flat_map(|line| {
            let after = line.split("${towline.").skip(1).filter_map(|rest| Some(rest.split_once('}')?.1));
            line.split("${towline.").take(1).chain(after)
        });
        self.forms.extend(parts.map(str::trim).filter(|part| part.len() >= SHORTEST).map(Box::from));
    }

    pub fn add_comment(&mut self, comment: &str) {
        self.comments.insert(comment.into());
    }

    /// Adds each value in a tree.
    pub fn add_all(&mut self, tree: &Value) {
        let mut texts = Vec::new();
        leaves(tree, &mut texts);
        for text in texts {
            self.add(text.as_bytes());
        }
    }

    /// For a document's spec, whose URLs are normalized and lose a `/` at their end before they are printed.
    pub fn with_normalized_urls(&self) -> Self {
        let mut all = self.clone();
        for form in self.forms.iter().filter(|form| form.contains("://")) {
            all.forms.insert(form.trim_end_matches('/').into());
            if let Ok(url) = Url::parse(form) {
                all.forms.insert(url.as_str().trim_end_matches('/').into());
            }
        }
        all
    }

    /// For keeping them in a Secret.
    pub fn forms(&self) -> BTreeSet<String> {
        self.forms.iter().map(|form| form.to_string()).collect()
    }

    pub fn from_forms(forms: &BTreeSet<String>) -> Self {
        Self { forms: forms.iter().map(|form| form.as_str().into()).collect(), ..Self::default() }
    }

    pub fn extend(&mut self, other: &Self) {
        self.forms.extend(other.forms.iter().cloned());
        self.keys.extend(other.keys.iter().cloned());
        self.comments.extend(other.comments.iter().cloned());
    }

    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    /// The secrets that occur in `value`.
    pub fn held_by(&self, value: &Value) -> Self {
        let mut texts = Vec::new();
        leaves(value, &mut texts);
        let mut held = Self::default();
        for text in &texts {
            let plain = decoded(text).unwrap_or_default();
            for form in &self.forms {
                if **form == **text || (form.len() >= SHORTEST && text.contains(&**form)) {
                    held.add(form.as_bytes());
                }
                if form.len() >= SHORTEST && plain.contains(&**form) {
                    held.forms.extend([form.clone(), text.as_str().into()]);
                }
            }
        }
        if !self.keys.is_empty() {
            for key in keys(value).into_iter().filter(|key| self.keys.contains(*key)) {
                held.add_key(key);
            }
        }
        if !held.is_empty() {
            let is_held = |comment: &str| texts.iter().any(|text| text.contains(comment));
            held.comments = self.comments.iter().filter(|comment| is_held(comment)).cloned().collect();
        }
        held
    }

    pub fn occur_in(&self, text: &str) -> bool {
        !self.is_empty() && !self.held_by(&text.into()).is_empty()
    }

    fn add_key(&mut self, key: &str) {
        self.add(key.as_bytes());
        self.keys.insert(key.into());
    }

    /// The keys that hold a secret, of those that `template` did not have before it was filled in.
    pub fn in_new_keys<'a>(&self, template: &Value, filled: &'a Value) -> Vec<&'a str> {
        if self.is_empty() {
            return Vec::new();
        }
        let old = keys(template);
        keys(filled).into_iter().filter(|key| !old.contains(key) && self.occur_in(key)).collect()
    }

    pub fn add_new_keys(&mut self, template: &Value, filled: &Value) {
        for key in self.in_new_keys(template, filled) {
            self.add_key(key);
        }
    }

    pub fn mask_keys(&self, value: &mut Value) {
        match value {
            _ if self.keys.is_empty() => {}
            Value::Array(items) => {
                for item in items {
                    self.mask_keys(item);
                }
            }
            Value::Object(map) => {
                let mut count = 0;
                for (mut key, mut item) in std::mem::take(map) {
                    self.mask_keys(&mut item);
                    if self.keys.contains(key.as_str()) {
                        count += 1;
                        key = format!("{MASK} (key {count})");
                    }
                    map.insert(key, item);
                }
            }
            _ => {}
        }
    }

    /// If a key is secret, one that goes may be its earlier form.
    pub fn mask_keys_of_both(&self, before: &mut Value, after: &mut Value) {
        if self.keys.is_empty() {
            return;
        }
        let mut all = self.clone();
        all.keys.extend(keys(before).difference(&keys(after)).map(|key| Box::from(*key)));
        all.mask_keys(before);
        all.mask_keys(after);
    }

    pub fn scrub(&self, message: &str) -> String {
        self.scrub_with(message, Reach::Base64Words)
    }

    /// A value's first and last bytes share their base64 letters with the bytes next to them, so no form covers them.
    fn hide_base64_words(&self, message: &str, hidden: &mut [bool]) {
        // The last two bytes may be in the letters that were cut off.
        let starts = LazyCell::new(|| {
            BTreeSet::from_iter(self.forms.iter().map(|it| &it[..it.floor_char_boundary(it.len().saturating_sub(2))]))
        });
        let mut start = 0;
        for word in message.as_bytes().split(|byte| !byte.is_ascii_alphanumeric() && !b"+/".contains(byte)) {
            let range = start..start + word.len();
            start = range.end + 1;
            // The word may have letters before its base64.
            let holds_value = |skip: usize| {
                let rest = word.get(skip..).unwrap_or_default();
                let plain = decoded(&String::from_utf8_lossy(&rest[..rest.len() / 4 * 4])).unwrap_or_default();
                !occurrences(&*starts, SHORTEST, &plain).is_empty()
            };
            let is_partly_hidden = [true, false].iter().all(|state| hidden[range.clone()].contains(state));
            if is_partly_hidden && (0..4).any(holds_value) {
                hidden[range].fill(true);
            }
        }
    }

    fn scrub_with(&self, message: &str, reach: Reach) -> String {
        // Marked first and replaced afterwards, so that values that overlap leave no piece.
        let mut hidden = vec![false; message.len()];
        if reach == Reach::Base64Words {
            for range in occurrences(&self.forms, SHORTEST, message) {
                hidden[range].fill(true);
            }
            self.hide_base64_words(message, &mut hidden);
            for range in occurrences(&self.comments, SHORTEST, message) {
                hidden[range].fill(true);
            }
        } else {
            // `occurrences` may mask more of a value that overlaps itself, and a digest must not change.
            for form in self.forms.iter().filter(|form| form.len() >= SHORTEST) {
                for (at, _) in message.match_indices(&**form) {
                    hidden[at..at + form.len()].fill(true);
                }
            }
        }
        let mut scrubbed = String::new();
        for (at, letter) in message.char_indices() {
            if !hidden[at] {
                scrubbed.push(letter);
            } else if at == 0 || !hidden[at - 1] {
                scrubbed.push_str(MASK);
            }
        }
        scrubbed
    }

    /// Masks these secrets wherever they are in an object, and all values if it is a Secret.
    pub fn mask(&self, object: &mut Value) {
        self.mask_with(object, Reach::Base64Words);
    }

    /// Clusters store a digest of the result, so it must never change.
    pub fn mask_for_digest(&self, object: &mut Value) {
        self.mask_with(object, Reach::Forms);
    }

    fn mask_with(&self, object: &mut Value, reach: Reach) {
        let is_secret = object["kind"] == Kind::SECRET || is_core_secret(object);
        take_values(object, &mut Vec::new());
        if (is_secret || !self.is_empty())
            && let Some(copy) = object.pointer_mut(LAST_APPLIED_POINTER)
        {
            *copy = MASK.into();
        }
        let identity = IDENTITY.map(|pointer| (pointer, object.pointer(pointer).cloned()));
        self.mask_all(object, reach);
        for (pointer, value) in identity {
            if let Some((place, value)) = object.pointer_mut(pointer).zip(value) {
                *place = value;
            }
        }
    }

    fn mask_all(&self, value: &mut Value, reach: Reach) {
        match value {
            _ if self.is_empty() => {}
            Value::Array(items) => {
                for item in items {
                    self.mask_all(item, reach);
                }
            }
            Value::Object(map) => {
                for item in map.values_mut() {
                    self.mask_all(item, reach);
                }
            }
            _ => {
                let Some(text) = scalar(value) else { return };
                let masked =
                    if self.forms.contains(text.as_str()) { MASK.into() } else { self.scrub_with(&text, reach) };
                if masked != text {
                    *value = masked.into();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::json::text;

    fn of(values: &[&str]) -> Secrets {
        let mut secrets = Secrets::default();
        for value in values.iter() {
            secrets.add(value.as_bytes());
        }
        secrets
    }

    /// Otherwise an upgrade would run hooks again, and refuse a rollback.
    #[test]
    fn a_comment_makes_no_object_secret_and_changes_no_digest() {
        let mut secrets = of(&["hunter2"]);
        secrets.add_comment("# TODO");
        assert!(secrets.held_by(&json!({"script": "# TODO"})).is_empty());
        let mut object = json!({"file": "# TODO\npass: hunter2"});
        let held = secrets.held_by(&object);
        held.mask_for_digest(&mut object);
        assert_eq!(object["file"], "# TODO\npass: ***");
        held.mask(&mut object);
        assert_eq!(object["file"], "***\npass: ***");
    }

    #[test]
    fn a_value_is_masked_wherever_a_renderer_put_it() {
        let data = json!({"url": "db://u:hunter2@h", "wrapped": encode_base64("u:hunter2"), "pin": 42, "port": 420});
        let mut object = json!({"kind": "ConfigMap", "metadata": {"name": "hunter2"}, "data": data});
        of(&["hunter2", "42"]).held_by(&object).mask(&mut object);
        assert_eq!(object["data"], json!({"url": "db://u:***@h", "wrapped": MASK, "pin": MASK, "port": 420}));
        assert_eq!(object["metadata"]["name"], "hunter2");
    }

    #[test]
    fn a_value_in_a_longer_base64_text_leaves_no_piece() {
        for plain in ["u:hunter2secret", "us:hunter2secret", "use:hunter2secret!", "u:hunter2secret@host"] {
            let mut object = json!({"kind": "ConfigMap", "data": format!("é b={} c", encode_base64(plain))});
            of(&["hunter2secret"]).held_by(&object).mask(&mut object);
            assert_eq!(text(&object["data"]).replace('=', ""), "é b*** c", "{plain}");
        }
    }

    fn masked(mut object: Value) -> Value {
        Secrets::default().mask(&mut object);
        object
    }

    #[test]
    fn whatever_in_a_secret_could_be_a_value_is_masked_in_it_and_in_messages() {
        for fields in [
            json!({"stringdata": {"a": "hunter2"}}),
            json!({"spec": {"data": {"a": ["hunter2"]}}}),
            json!({"data": "hunter2"}),
            json!({"data": [{"a": "hunter2"}]}),
            json!({"password": "hunter2"}),
            json!({"metadata": {"stringData": {"a": "hunter2"}}}),
            json!({"stringData": {"a:hunter2": null}}),
            json!({"kind": "Secrets", "data": {"a": "hunter2"}}),
            json!({"apiVersion": "core/v1", "Data": {"a": "hunter2"}}),
            json!({"kind": "List", "items": [{"kind": "Secret", "stringdata": {"a": "hunter2"}}]}),
            json!({"kind": "SecretList", "items": [{"data": {"a": "hunter2"}}]}),
        ] {
            let mut object = json!({"apiVersion": "v1", "kind": "Secret"});
            object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
            assert!(!Secrets::of_secret(&object).scrub("bad a:hunter2").contains("hunter2"), "{fields}");
            assert!(!masked(object).to_string().contains("hunter2"), "{fields}");
        }
    }

    /// Clusters store a digest of the masked form.
    #[test]
    fn a_well_formed_object_loses_only_the_values_of_data_and_string_data() {
        let secret = |a: Value, b: Value| {
            json!({
                "apiVersion": "v1", "kind": "Secret", "type": "Opaque", "immutable": true, "data": null,
                "metadata": {"name": "s", "labels": {"a/b": "c"}, "finalizers": ["d"], "creationTimestamp": null},
                "stringData": {"a.b-c_D": a, "b": b},
            })
        };
        assert_eq!(masked(secret("x".into(), Value::Null)), secret(MASK.into(), MASK.into()));
        let custom = |a: &str| json!({"apiVersion": "a.io/v1", "kind": "Secret", "spec": {"b": 1}, "data": {"a": a}});
        assert_eq!(masked(custom("x")), custom(MASK));
    }

    #[test]
    fn values_that_overlap_or_hold_a_variable_leave_no_piece() {
        assert_eq!(of(&["abcdef", "defghi"]).scrub("é abcdefghi."), "é ***.");
        assert_eq!(of(&["left${towline.cluster.name}right"]).scrub("lefthomeright"), "***home***");
    }
}
