//! From a value to a type, with every error placed in its file.

use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use serde_path_to_error::Segment;

use super::{Dialect, Item, advice};
use crate::{
    model::{Diagnostic, DocumentKind, Labels, marks::Rules, names},
    yaml::Step,
};

/// Each further error costs another reading of the document.
const MOST_ERRORS: usize = 20;

/// The rules that a type's shape does not express.
pub(crate) trait Check {
    fn check(&self, diagnostics: &mut Diagnostics);

    /// Why a field or value that another tool has is refused here, and what to use instead.
    fn refusal(_word: &str) -> Option<&'static str> {
        None
    }
}

pub(crate) struct Diagnostics<'a> {
    item: &'a Item,
    at: Vec<Step>,
    found: Vec<Diagnostic>,
}

/// What surrounds every `spec`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Envelope<S> {
    #[serde(rename = "apiVersion")]
    _api_version: String,
    kind: String,
    pub metadata: Metadata,
    pub spec: S,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default, rename = "annotations")]
    _annotations: Labels,
}

impl<S: Check> Check for Envelope<S> {
    fn check(&self, diagnostics: &mut Diagnostics) {
        diagnostics.note("metadata/name", names::document_name(&self.metadata.name));
        let is_namespaced = DocumentKind::named(&self.kind).is_some_and(DocumentKind::is_namespaced);
        if is_namespaced && let Some(namespace) = &self.metadata.namespace {
            diagnostics.note("metadata/namespace", names::dns_label(namespace));
        }
        diagnostics.labels("metadata/labels", &self.metadata.labels);
        diagnostics.within("spec", |diagnostics| self.spec.check(diagnostics));
    }
}

fn steps(field: &str) -> impl Iterator<Item = Step> {
    field.split('/').filter(|step| !step.is_empty()).map(|step| step.parse().map_or(step.into(), Step::Index))
}

impl Diagnostics<'_> {
    pub fn dialect(&self) -> Option<Dialect> {
        Dialect::of(&self.item.value)
    }

    /// `field` is a path such as `taints/0/key`.
    pub fn note(&mut self, field: &str, checked: Result<(), String>) {
        let field: Vec<_> = self.at.iter().cloned().chain(steps(field)).collect();
        self.found.extend(checked.err().map(|message| self.item.diagnostic(&field, about(&field, &message))));
    }

    pub fn require(&mut self, field: &str, holds: bool, message: &str) {
        self.note(field, if holds { Ok(()) } else { Err(message.into()) });
    }

    pub fn labels(&mut self, field: &str, labels: &Labels) {
        for (key, value) in labels {
            self.note(field, names::label_key(key).and(names::label_value(value)));
        }
    }

    /// Checks annotations that go on an object which towline applies, and so may hold towline's rules.
    pub fn annotations(&mut self, field: &str, annotations: &Labels) {
        for key in annotations.keys() {
            self.note(field, names::label_key(key));
        }
        let rules = Rules::read(&serde_json::json!({"annotations": annotations}));
        self.note(field, rules.map(drop).map_err(|bad| bad.message));
    }

    pub fn within(&mut self, field: &str, check: impl FnOnce(&mut Self)) {
        let depth = self.at.len();
        self.at.extend(steps(field));
        check(self);
        self.at.truncate(depth);
    }
}

fn about(field: &[Step], message: &str) -> String {
    let step = |step: &Step| match step {
        Step::Key(key) => format!(".{key}"),
        Step::Index(index) => format!("[{index}]"),
    };
    let name: String = field.iter().map(step).collect();
    if name.is_empty() { message.into() } else { format!("{}: {message}", name.trim_start_matches('.')) }
}

/// Reads `value`, which is `item`'s or was made from it. A field that is null counts as absent.
pub(crate) fn read_strictly<S: Check + DeserializeOwned>(
    item: &Item,
    mut value: Value,
) -> Result<Envelope<S>, Vec<Diagnostic>> {
    let mut found = Vec::new();
    let mut removed = Vec::<Vec<Step>>::new();
    crate::model::json::as_map(&mut value).entry("spec").or_insert(Value::Object(Default::default()));
    while found.len() < MOST_ERRORS {
        let error = match serde_path_to_error::deserialize::<_, Envelope<S>>(&value) {
            Ok(read) if found.is_empty() => return checked(item, read),
            Ok(_) => break,
            Err(error) => error,
        };
        let field = path_of(error.path());
        let message = error.into_inner().to_string();
        let is_missing = message.starts_with("missing field");
        // A field that was taken out above, or misspelt, is not missing as well.
        if is_missing && removed.iter().any(|gone| gone.split_last().is_some_and(|(_, parent)| parent == field)) {
            break;
        }
        let is_null = at(&mut value, &field).is_some_and(|wrong| wrong.is_null());
        let way_out = if is_missing || is_null { None } else { way_out_of_value::<S>(&value, &field, &message) };
        let taken = if is_missing { None } else { take(&mut value, &field) };
        let is_unknown = message.starts_with("unknown field");
        if taken == Some(Value::Null) && !is_unknown {
            continue;
        }
        let message = way_out.unwrap_or_else(|| reword(&message, S::refusal));
        found.push(match is_unknown {
            true => item.key_diagnostic(&field, about(&field[..field.len().saturating_sub(1)], &message)),
            false => item.diagnostic(&field, about(&field, &message)),
        });
        if taken.is_none() {
            break;
        }
        removed.push(field);
    }
    found.sort();
    Err(found)
}

/// What to write in place of the value at `field`, where serde's `message` would not tell.
fn way_out_of_value<S: DeserializeOwned>(value: &Value, field: &[Step], message: &str) -> Option<String> {
    if message.starts_with("unknown field") {
        return None;
    }
    let mut probe = value.clone();
    let wrong = std::mem::replace(at(&mut probe, field)?, "".into());
    let name = field.iter().rev().find_map(|step| if let Step::Key(key) = step { Some(key) } else { None })?;
    if let Some(advice) = advice::for_value(name, &wrong) {
        return Some(advice.into());
    }
    if !message.ends_with("expected string or map") {
        return None;
    }
    // serde lists the values of an enum only when it is given a string.
    let listing = Envelope::<S>::deserialize(&probe).err()?.to_string();
    let known = listing.strip_prefix("unknown variant ``, expected")?;
    Some(format!("use one of: {}", quoted_words(known).join(", ")))
}

fn quoted_words(text: &str) -> Vec<&str> {
    text.split('`').skip(1).step_by(2).collect()
}

fn checked<T: Check>(item: &Item, read: T) -> Result<T, Vec<Diagnostic>> {
    let mut diagnostics = Diagnostics { item, at: Vec::new(), found: Vec::new() };
    read.check(&mut diagnostics);
    if diagnostics.found.is_empty() { Ok(read) } else { Err(diagnostics.found) }
}

fn path_of(path: &serde_path_to_error::Path) -> Vec<Step> {
    let step = |segment: &Segment| match segment {
        Segment::Seq { index } => Some(Step::Index(*index)),
        Segment::Map { key } => Some(Step::Key(key.clone())),
        Segment::Enum { .. } | Segment::Unknown => None,
    };
    path.iter().filter_map(step).collect()
}

/// Takes a field out of its map. An item stays in its list, whose later indices would otherwise shift.
fn take(value: &mut Value, field: &[Step]) -> Option<Value> {
    let (Step::Key(key), parents) = field.split_last()? else { return None };
    at(value, parents)?.as_object_mut()?.remove(key)
}

fn at<'a>(value: &'a mut Value, field: &[Step]) -> Option<&'a mut Value> {
    field.iter().try_fold(value, |value, step| match step {
        Step::Key(key) => value.get_mut(key),
        Step::Index(index) => value.get_mut(index),
    })
}

/// serde's messages in YAML's words. A wrong value is not quoted: it may be a credential in the wrong place.
fn reword(message: &str, refusal: fn(&str) -> Option<&'static str>) -> String {
    let unknown = [("unknown field `", "field"), ("unknown variant `", "value")];
    if let Some((rest, noun)) = unknown.iter().find_map(|(start, noun)| Some((message.strip_prefix(start)?, noun))) {
        let (word, known) = rest.rsplit_once("`, expected").or(rest.rsplit_once("`, there")).unwrap_or((rest, ""));
        if let Some(instead) = refusal(word) {
            return format!("`{word}` is not supported; {instead}");
        }
        let known = quoted_words(known);
        let advice = advice::for_field(word, &known).map_or_else(|| names::suggest(word, &known), String::from);
        return format!("unknown {noun} `{word}`; {advice}");
    }
    if let Some(field) = message.strip_prefix("missing field ") {
        return format!("the field {field} is required");
    }
    let wrong_shape =
        ["invalid type", "invalid value", "invalid length"].iter().any(|start| message.starts_with(start));
    if !wrong_shape {
        return message.into();
    }
    match message.rsplit_once(", expected ").map(|(_, expected)| expected) {
        Some("a string" | "path string") if message.contains("type: map") || message.contains("type: sequence") => {
            "it must be a string".into()
        }
        Some("a string" | "path string") => "it must be a string; put it in quotes".into(),
        Some("a boolean") => "it must be true or false".into(),
        Some("a sequence") => "it must be a list, such as [a, b]".into(),
        Some("u16" | "u32" | "u64" | "usize") => "it must be a whole number, zero or more".into(),
        Some(expected) if expected == "a map" || expected.starts_with("struct") => "it must be a map".into(),
        Some(expected) => format!("it must be {expected}"),
        None => message.into(),
    }
}
