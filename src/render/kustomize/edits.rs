//! Putting a document's changes into a kustomization.

use serde_json::{Map, Value, json};

use super::{
    folder::Folder,
    references::{Use, is_key},
    remote,
    stage::Stage,
};
use crate::{
    document::{Edits, ImageChange},
    model::{Diagnostic, json::as_map},
    yaml::Step,
};

/// The field, in whichever case the file spells it.
pub(super) fn field<'a>(kustomization: &'a mut Map<String, Value>, name: &str) -> &'a mut Value {
    let key = kustomization.keys().find(|key| is_key(key, name)).map_or(name.into(), String::clone);
    kustomization.entry(key).or_insert(Value::Null)
}

/// What is no list stays, for kustomize to refuse.
pub(super) fn append(list: &mut Value, item: Value) {
    match list {
        Value::Null => *list = json!([item]),
        Value::Array(items) => items.push(item),
        _ => {}
    }
}

/// As in Flux 2.8, an entry of the same name is replaced whole.
fn merge_image(images: &mut Value, image: &ImageChange) {
    let known = images.as_array_mut().and_then(|images| images.iter_mut().find(|it| it["name"] == image.name.as_str()));
    match known {
        Some(known) => *known = json!(image),
        None => append(images, json!(image)),
    }
}

/// Components are found from `folder`, and `way` leads there from the kustomization.
pub(super) fn edit<'a>(
    stage: &mut Stage<'a>,
    kustomization: &mut Value,
    edits: &Edits,
    folder: &Folder<'a>,
    way: &str,
) -> Result<(), Diagnostic> {
    let document = stage.context.document;
    let map = as_map(kustomization);
    let names = [("namespace", edits.namespace), ("namePrefix", edits.name_prefix), ("nameSuffix", edits.name_suffix)];
    for (name, value) in names {
        if let Some(value) = value {
            *field(map, name) = value.into();
        }
    }
    for (index, patch) in edits.patches.iter().enumerate() {
        let route: [Step; 3] = ["spec".into(), "patches".into(), index.into()];
        stage.follow(folder, &patch.patch, Use::Inline).map_err(|why| why.into_diagnostic(&document.item, &route))?;
        append(field(map, "patches"), json!(patch));
    }
    for image in edits.images {
        merge_image(field(map, "images"), image);
    }
    let may_be_missing = document.manifest_sync().is_some_and(|spec| spec.ignore_missing_components);
    for (index, component) in edits.components.iter().enumerate() {
        let route: [Step; 3] = ["spec".into(), "components".into(), index.into()];
        if remote::base(component).is_some() {
            return Err(document.item.diagnostic(&route, "spec.components: give a path from `sourcePath`, not a URL"));
        }
        if may_be_missing && folder.resolve(component).is_ok_and(|path| folder.reader.folder(&path) == Ok(None)) {
            continue;
        }
        let staged = stage.follow(folder, component, Use::Resource);
        let staged = staged.map_err(|why| why.into_diagnostic(&document.item, &route))?;
        append(field(map, "components"), format!("{way}{staged}").into());
    }
    stage.context.note_renamed_images(kustomization);
    Ok(())
}
