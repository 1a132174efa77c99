//! A source's `kustomize` options, put into its kustomization as `kustomize edit` puts them.

use serde_json::{Value, json};

use super::{
    edits::{append, field},
    folder::Folder,
};
use crate::{
    document::KustomizeOptions,
    model::{
        Diagnostic,
        json::{as_map, items, text},
    },
    render::application::Source,
};

pub(super) fn edit(
    source: &Source,
    folder: &Folder,
    options: &KustomizeOptions,
    kustomization: &mut Value,
) -> Result<(), Vec<Diagnostic>> {
    let map = as_map(kustomization);
    let names =
        [("namePrefix", &options.name_prefix), ("nameSuffix", &options.name_suffix), ("namespace", &options.namespace)];
    for (name, value) in names.into_iter().filter(|(_, value)| !value.is_empty()) {
        *field(map, name) = value.as_str().into();
    }
    for image in &options.images {
        set_image(field(map, "images"), &source.expand(image)?).map_err(|why| source.error(why))?;
    }
    for replicas in &options.replicas {
        set_named(field(map, "replicas"), json!({"name": replicas.name, "count": replicas.count()}));
    }
    let taken = |key: &str, force: &str| {
        source.error(format!("the kustomization sets `{key}` already; remove one of them, or set kustomize.{force}"))
    };
    for (key, value) in &options.common_labels {
        let labels = match options.label_without_selector {
            true => pairs(field(map, "labels"), key, options.label_include_templates),
            false => field(map, "commonLabels"),
        };
        if !add(labels, key, source.expand(value)?) && !options.force_common_labels {
            return Err(taken(key, "forceCommonLabels"));
        }
    }
    for (key, value) in &options.common_annotations {
        let value = if options.common_annotations_envsubst { source.expand(value)? } else { value.clone() };
        if !add(field(map, "commonAnnotations"), key, value) && !options.force_common_annotations {
            return Err(taken(key, "forceCommonAnnotations"));
        }
    }
    for patch in &options.patches {
        append(field(map, "patches"), json!(patch));
    }
    for component in &options.components {
        let is_missing = || folder.resolve(component).is_ok_and(|path| folder.reader.folder(&path) == Ok(None));
        if options.ignore_missing_components && is_missing() {
            continue;
        }
        let components = field(map, "components");
        if !items(components).iter().any(|known| known == component) {
            append(components, component.as_str().into());
        }
    }
    Ok(())
}

/// Whether the key is new. What is no map stays, for kustomize to refuse.
fn add(map: &mut Value, key: &str, value: String) -> bool {
    !(map.is_null() || map.is_object()) || as_map(map).insert(key.into(), value.into()).is_none()
}

/// The pairs of the entry of `labels` that a label without a selector goes into.
fn pairs<'a>(labels: &'a mut Value, key: &str, includes_templates: bool) -> &'a mut Value {
    let fits = |entry: &Value| {
        entry.is_object()
            && entry["includeSelectors"] != true
            && (entry["includeTemplates"] == true) == includes_templates
    };
    let entries = items(labels);
    let with_key = entries.iter().position(|entry| fits(entry) && entry["pairs"].get(key).is_some());
    let index = with_key.or_else(|| entries.iter().position(fits)).unwrap_or(entries.len());
    if index == entries.len() {
        append(labels, json!({"includeTemplates": includes_templates}));
    }
    if labels.is_array() { &mut labels[index]["pairs"] } else { labels }
}

/// Takes the place of any entry of that name. The order matters, since one entry may rename what the next one names.
fn set_named(list: &mut Value, entry: Value) {
    if let Some(entries) = list.as_array_mut() {
        entries.retain(|known| known["name"] != entry["name"]);
    }
    append(list, entry);
    if let Some(entries) = list.as_array_mut() {
        entries.sort_by(|a, b| text(&a["name"]).cmp(text(&b["name"])));
    }
}

/// `[OLD=]NAME[:TAG][@DIGEST]`, in which a part that is `*` stays as the kustomization has it.
fn set_image(images: &mut Value, written: &str) -> Result<(), String> {
    let (old, new) = written.split_once('=').map_or((None, written), |(old, new)| (Some(old), new));
    let (rest, digest) = new.split_once('@').unwrap_or((new, ""));
    let (name, tag) = rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((rest, ""));
    if name == written {
        return Err(format!("kustomize.images: write `{written}` as NAME:TAG, NAME@DIGEST or OLD=NEW"));
    }
    let mut entry = json!({"name": old.unwrap_or(name)});
    let known = items(images).iter().find(|known| known["name"] == entry["name"]).cloned().unwrap_or_default();
    for (key, part) in [("newName", old.map_or("", |_| name)), ("newTag", tag), ("digest", digest)] {
        let part = if part == "*" { text(&known[key]) } else { part };
        if !part.is_empty() {
            entry[key] = part.into();
        }
    }
    set_named(images, entry);
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn an_image_replaces_the_entry_of_its_name_but_for_a_star() {
        for (written, expected) in [
            ("a:2", json!({"name": "a", "newTag": "2"})),
            ("a=*:2", json!({"name": "a", "newName": "b", "newTag": "2"})),
            ("a=host:5000/c", json!({"name": "a", "newName": "host:5000/c"})),
            ("a=c:*@sha256:0", json!({"name": "a", "newName": "c", "newTag": "1", "digest": "sha256:0"})),
        ] {
            let mut images = json!([{"name": "a", "newName": "b", "newTag": "1"}]);
            set_image(&mut images, written).unwrap();
            assert_eq!(images, json!([expected]), "{written}");
        }
        assert!(set_image(&mut Value::Null, "a").is_err());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_setting_an_image_again_changes_nothing(
            written in mutated(&["a:2", "a=*:2", "a=host:5000/c:*@sha256:0"]),
        ) {
            let mut images = json!([{"name": "a", "newName": "b", "newTag": "1"}]);
            let outcome = set_image(&mut images, &written);
            let once = images.clone();
            prop_assert_eq!(set_image(&mut images, &written), outcome);
            prop_assert_eq!(images, once);
        }
    }
}
