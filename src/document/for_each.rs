//! `forEach`: a ManifestSync that stands for one in each matching folder.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Check, Diagnostics, Globs, tidy};
use crate::model::{has_variables, json::text};

/// What the document keeps for itself, to find the folders and to order its children.
const OWN_FIELDS: [&str; 6] = ["forEach", "sourceRepo", "serviceAccount", "dependsOn", "paused", "wait"];
const PATH: &str = "${towline.folder.path}";
const NAME: &str = "${towline.folder.name}";

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ForEach {
    /// Globs from the repository's root, such as apps/*. `!pattern` excludes.
    pub folders: Vec<String>,
}

impl Check for ForEach {
    fn check(&self, diagnostics: &mut Diagnostics) {
        diagnostics.require("folders", self.included().next().is_some(), "give at least one pattern, such as apps/*");
        diagnostics.note("folders", Globs::new(&self.folders).map(drop));
        for (index, pattern) in self.folders.iter().enumerate() {
            let field = format!("folders/{index}");
            let is_bounded = pattern.starts_with('!') || !pattern.contains("**");
            diagnostics.require(
                &field,
                is_bounded,
                "`**` would match folders inside each other; write `*` for each level",
            );
            let is_inside = !tidy(pattern).is_empty() && !pattern.split('/').any(|name| name == "..");
            diagnostics.require(&field, is_inside, "it must name folders below the repository's root");
        }
    }
}

impl ForEach {
    pub fn included(&self) -> impl Iterator<Item = &String> {
        self.folders.iter().filter(|pattern| !pattern.starts_with('!'))
    }

    /// The text that the folder's variables come to in `child`, found without making it.
    pub fn variables_size(document: &Value, path: &str) -> usize {
        let spec = document["spec"].to_string();
        let size = |variable: &str, value: &str| spec.matches(variable).count().saturating_mul(value.len());
        size(PATH, path).saturating_add(size(NAME, folder_name(path)))
    }

    /// The document for one folder. `document` is the one that has `forEach`, as it is written.
    pub fn child(document: &Value, path: &str) -> Value {
        let mut child = for_folder(document, path);
        child["metadata"]["name"] = format!("{}-{}", text(&document["metadata"]["name"]), folder_name(path)).into();
        if let Some(spec) = child["spec"].as_object_mut() {
            // A child waits for all that its parent depends on.
            spec.retain(|field, _| !["forEach", "dependsOn"].contains(&field.as_str()));
        }
        child
    }
}

fn folder_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The document with the folder's variables replaced.
pub(super) fn for_folder(document: &Value, path: &str) -> Value {
    let mut document = document.clone();
    let path = path.replace("${towline.", "$${towline.");
    let name = folder_name(&path);
    let mut pending = Vec::new();
    for (field, value) in document["spec"].as_object_mut().into_iter().flatten() {
        if !["forEach", "dependsOn"].contains(&field.as_str()) {
            pending.push(value);
        }
    }
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) => *text = replace_variables(text, &path, name),
            Value::Array(items) => pending.extend(items),
            Value::Object(map) => pending.extend(map.values_mut()),
            _ => {}
        }
    }
    document
}

/// `$${towline.` stays, for the cluster's variables to resolve.
fn replace_variables(text: &str, path: &str, name: &str) -> String {
    let replace = |part: &str| part.split(PATH).map(|it| it.replace(NAME, name)).collect::<Vec<_>>().join(path);
    text.split("$${towline.").map(replace).collect::<Vec<_>>().join("$${towline.")
}

/// The `spec` of the document itself. A `sourceRepo` that differs by folder or cluster cannot say where the folders are.
pub(super) fn own_spec(spec: &Value) -> Value {
    let mut own = json!({"sourcePath": "."});
    for field in OWN_FIELDS {
        if field == "forEach" || !has_variables(&spec[field].to_string()) {
            own[field] = spec[field].clone();
        }
    }
    own
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_folders_own_variables_are_replaced() {
        let text = "${towline.folder.path}/${towline.folder.name} $${towline.folder.name} ${towline.cluster.name}";
        assert_eq!(
            replace_variables(text, "apps/web", "web"),
            "apps/web/web $${towline.folder.name} ${towline.cluster.name}"
        );
    }
}
