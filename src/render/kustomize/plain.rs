//! Doing without kustomize where kustomizations only list files and set a namespace, and the result is sure.
//!
//! Whatever is in doubt, an error too, is left to the program.

use std::collections::HashSet;

use serde_json::Value;

use super::{build::StagedFiles, folder::NAMES, references::resolve};
use crate::{
    document::items,
    model::{
        json::{self, text},
        names,
    },
    render::overlay::Built,
    source::join,
};

/// `has_variables` says whether variables will be replaced in the objects' text.
pub(super) fn manifests(staged: &StagedFiles, folder: &str, has_variables: bool) -> Option<Vec<Built>> {
    let mut all = Vec::new();
    gather(staged, folder, &mut HashSet::new(), &mut all)?;
    let mut ids = HashSet::new();
    for Built { value, .. } in &all {
        let namespace = value["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or("default");
        let id = (text(&value["kind"]), namespace, text(&value["metadata"]["name"]));
        if !ids.insert(id) || !has_plain_metadata(value) || !is_plain(value, has_variables) {
            return None;
        }
    }
    Some(all)
}

fn gather(staged: &StagedFiles, folder: &str, seen: &mut HashSet<String>, all: &mut Vec<Built>) -> Option<()> {
    let kustomization: Value =
        json::parse(NAMES.iter().find_map(|name| staged.files.get(&join(folder, name)))?).ok()?;
    let only_lists = kustomization.as_object()?.iter().all(|(key, value)| match key.as_str() {
        "apiVersion" => value == "kustomize.config.k8s.io/v1beta1",
        "kind" => value == "Kustomization",
        "namespace" => is_plain_namespace(text(value)),
        key => key == "resources",
    });
    if !only_lists {
        return None;
    }
    let first = all.len();
    for reference in kustomization["resources"].as_array()? {
        let path = resolve(folder, reference.as_str()?).filter(|path| path != folder && seen.insert(path.clone()))?;
        let Some(name) = staged.resources.get(&path) else {
            gather(staged, &path, seen, all)?;
            continue;
        };
        let text = str::from_utf8(staged.files.get(&path)?).ok().filter(|text| is_plain_text(text))?;
        for item in items(name, text.as_bytes()) {
            all.push(Built::of(item.ok()?));
        }
    }
    if let Some(namespace) = kustomization.get("namespace") {
        for built in &mut all[first..] {
            if !only_takes_namespace(&built.value) {
                return None;
            }
            built.value.get_mut("metadata")?.as_object_mut()?.insert("namespace".into(), namespace.clone());
        }
    }
    Some(())
}

/// It is a string even without quotes.
fn is_plain_namespace(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_lowercase())
        && names::dns_label(name).is_ok()
        && !["true", "false", "null", "y", "n", "yes", "no", "on", "off"].contains(&name)
}

/// Whether kustomize sets this object's namespace and nothing else. It takes any custom kind for namespaced.
fn only_takes_namespace(value: &Value) -> bool {
    const BUILT_IN: &str = "ConfigMap Secret Service ServiceAccount Pod PersistentVolumeClaim Deployment StatefulSet \
        DaemonSet Job CronJob Ingress NetworkPolicy HorizontalPodAutoscaler PodDisruptionBudget Role HTTPRoute Gateway";
    // kustomize knows these by their kind, in any group.
    const SPECIAL: [&str; 6] = ["Namespace", "Binding", "Webhook", "APIService", "Definition", "PersistentVolume"];
    let kind = text(&value["kind"]);
    let group = text(&value["apiVersion"]).split('/').next().unwrap_or_default();
    let is_custom =
        group.contains('.') && !group.ends_with("k8s.io") && !SPECIAL.iter().any(|word| kind.contains(word));
    is_custom || BUILT_IN.split(' ').any(|known| known == kind)
}

/// kustomize reads YAML 1.2, where `yes` is a string, and has its own ways with anchors, tags, lists and a last line.
fn is_plain_text(text: &str) -> bool {
    let is_doubtful = |scalar: &str| {
        let scalar = scalar.trim().trim_start_matches(['-', '?', ' ']);
        scalar.starts_with(['&', '!'])
            || scalar.trim_end_matches(['"', '\'']).ends_with("List")
            || ["y", "n", "yes", "no", "on", "off"].iter().any(|word| scalar.eq_ignore_ascii_case(word))
    };
    let is_odd_marker = |line: &str| line.starts_with("...") || (line.starts_with("---") && line != "---");
    text.ends_with('\n')
        && !text.contains(['\r', '\u{feff}'])
        && !text.lines().any(is_odd_marker)
        && !text.split(['\n', ':', ',', '[', ']', '{', '}', '#']).any(is_doubtful)
}

/// kustomize rewrites annotations, and obeys some.
fn has_plain_metadata(value: &Value) -> bool {
    let is_plain = |(key, value): (&String, &Value)| {
        value.is_string() && !key.contains("config.kubernetes.io") && !key.contains("config.k8s.io")
    };
    let are_plain = |all: &Value| all.as_object().is_some_and(|map| !map.is_empty() && map.iter().all(is_plain));
    [&value["apiVersion"], &value["kind"], &value["metadata"]["name"]].iter().all(|field| !text(field).is_empty())
        && ["annotations", "labels"].iter().all(|field| value["metadata"].get(field).is_none_or(are_plain))
}

fn is_plain(value: &Value, has_variables: bool) -> bool {
    match value {
        Value::String(text) => is_plain_string(text, has_variables),
        Value::Number(number) => number.as_i64().is_some_and(|number| number.unsigned_abs() < 1 << 53),
        Value::Array(items) => items.iter().all(|item| is_plain(item, has_variables)),
        Value::Object(map) => map.iter().all(|(key, item)| {
            let is_typed = key.parse::<f64>().is_ok() || key == "true" || key == "false";
            !is_typed && is_plain_string(key, has_variables) && is_plain(item, has_variables)
        }),
        Value::Null | Value::Bool(_) => true,
    }
}

/// kustomize rewrites a date. Around a variable, it also matters how it quotes and folds a string.
fn is_plain_string(text: &str, has_variables: bool) -> bool {
    if text.split_once('-').is_some_and(|(year, _)| year.len() == 4 && year.parse::<u16>().is_ok()) {
        return false;
    }
    if !has_variables || !text.contains('$') {
        return true;
    }
    let is_block = text.contains('\n') && !text.contains(" \n") && !text.ends_with(' ');
    !text.starts_with([':', '?', ' ', '\n'])
        && text.chars().all(|letter| letter.is_ascii_graphic() || (is_block && matches!(letter, ' ' | '\n')))
}
