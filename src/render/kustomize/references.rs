//! The fields in which kustomize names something to read or to parse.

use serde_json::Value;

use crate::yaml::Step;

/// What a field's text stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    /// A file of objects, or a folder with a kustomization.
    Resource,
    /// A file that is parsed as YAML or JSON.
    File,
    /// A file that a generator takes as it is, or as `KEY=VALUE` lines.
    Data,
    /// The patch itself.
    Inline,
    /// A file, or the patch itself.
    Patch,
    /// `PATH` or `KEY=PATH`.
    Keyed,
    /// A file of plugins' configs, a folder that builds them, or the config itself.
    Plugin,
}

/// Keys, with `*` for each item of a list.
pub(super) type Fields = &'static [(&'static str, Use)];

pub(super) const KUSTOMIZATION: Fields = &[
    ("resources.*", Use::Resource),
    ("bases.*", Use::Resource),
    ("components.*", Use::Resource),
    ("crds.*", Use::File),
    ("configurations.*", Use::File),
    ("openapi.path", Use::File),
    ("patches.*.path", Use::File),
    ("patches.*.patch", Use::Inline),
    ("patchesJson6902.*.path", Use::File),
    ("patchesJson6902.*.patch", Use::Inline),
    ("patchesStrategicMerge.*", Use::Patch),
    ("replacements.*.path", Use::File),
    ("configMapGenerator.*.files.*", Use::Keyed),
    ("configMapGenerator.*.envs.*", Use::Data),
    ("configMapGenerator.*.env", Use::Data),
    ("secretGenerator.*.files.*", Use::Keyed),
    ("secretGenerator.*.envs.*", Use::Data),
    ("secretGenerator.*.env", Use::Data),
    ("helmCharts.*.valuesFile", Use::File),
    ("helmCharts.*.additionalValuesFiles.*", Use::File),
    ("generators.*", Use::Plugin),
    ("transformers.*", Use::Plugin),
    ("validators.*", Use::Plugin),
];

/// Those of a builtin plugin's config. kustomize itself refuses a kind that it does not have.
pub(super) fn of_builtin(kind: &str) -> Fields {
    match kind {
        "ConfigMapGenerator" | "SecretGenerator" => {
            &[("files.*", Use::Keyed), ("envs.*", Use::Data), ("env", Use::Data)]
        }
        "PatchTransformer" => &[("path", Use::File), ("patch", Use::Inline)],
        "PatchJson6902Transformer" => &[("path", Use::File), ("jsonOp", Use::Inline)],
        "PatchStrategicMergeTransformer" => &[("paths.*", Use::Patch), ("patches", Use::Inline)],
        "ReplacementTransformer" => &[("replacements.*.path", Use::File)],
        "ValueAddTransformer" => &[("targetFilePath", Use::File)],
        "HelmChartInflationGenerator" => &[("valuesFile", Use::File), ("additionalValuesFiles.*", Use::File)],
        _ => &[],
    }
}

/// As Go matches a key to a field: in any case, with the long s and the Kelvin sign as letters.
pub(super) fn is_key(key: &str, field: &str) -> bool {
    key.to_lowercase().replace('ſ', "s").eq_ignore_ascii_case(field)
}

/// Each value that `field` leads to, and the way there.
pub(super) fn select<'a>(value: &'a Value, field: &str) -> Vec<(Vec<Step>, &'a Value)> {
    field.split('.').fold(vec![(Vec::new(), value)], |found, name| {
        let inside = |(route, value): (Vec<Step>, &'a Value)| {
            let children: Vec<(Step, _)> = match value {
                Value::Array(list) if name == "*" => list.iter().enumerate().map(|(at, v)| (at.into(), v)).collect(),
                Value::Object(map) => {
                    map.iter().filter(|(key, _)| is_key(key, name)).map(|(key, v)| (key.as_str().into(), v)).collect()
                }
                _ => Vec::new(),
            };
            children.into_iter().map(move |(step, value)| ([&route[..], &[step]].concat(), value))
        };
        found.into_iter().flat_map(inside).collect()
    })
}

/// Only for a route that `select` gave.
pub(super) fn at<'a>(value: &'a mut Value, route: &[Step]) -> &'a mut Value {
    route.iter().fold(value, |value, step| match step {
        Step::Key(key) => &mut value[key],
        Step::Index(index) => &mut value[*index],
    })
}

/// Joins by the text alone, as kustomize does. `None` if that leaves the repository.
pub(in crate::render) fn resolve(folder: &str, reference: &str) -> Option<String> {
    let mut names = Vec::new();
    for name in folder.split('/').chain(reference.split('/')) {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()?),
            _ => names.push(name),
        }
    }
    (!reference.starts_with('/')).then(|| names.join("/"))
}

/// The way from a folder to a path. It starts with a dot, so kustomize cannot take it for a URL.
pub(in crate::render) fn relative(folder: &str, path: &str) -> String {
    let [from, to] = [folder, path].map(|path| path.split('/').filter(|name| !name.is_empty()).collect::<Vec<_>>());
    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    let start = if shared == from.len() { "./".into() } else { "../".repeat(from.len() - shared) };
    start + &to[shared..].join("/")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn a_field_is_found_in_every_spelling_that_go_accepts() {
        let value = json!({"PATCHES": [{"Path": "a"}], "patcheſ": [{"patch": "x"}, {"path": "b"}], "other": ["c"]});
        let found: Vec<_> = select(&value, "patches.*.path").into_iter().map(|(_, value)| value.clone()).collect();
        assert_eq!(found, ["a", "b"]);
    }

    #[test]
    fn a_path_stays_inside_the_repository() {
        assert_eq!(resolve("a/b", "../c/./d/").as_deref(), Some("a/c/d"));
        assert_eq!([resolve("a", "../../a"), resolve("a", "/a")], [None, None]);
        assert_eq!([relative("a/b", "a/c"), relative("", "a"), relative("a", "")], ["../c", "./a", "../"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_the_way_from_a_folder_leads_to_the_path(
            folder in mutated(&["a/b", "a/./c/"]),
            reference in mutated(&["../c/./d/", "../../a", "b//é"]),
        ) {
            let Some(folder) = resolve("", &folder) else { return Ok(()) };
            let Some(path) = resolve(&folder, &reference) else { return Ok(()) };
            prop_assert!(path.split('/').all(|name| name != ".."));
            prop_assert_eq!(resolve(&folder, &relative(&folder, &path)), Some(path));
        }
    }
}
