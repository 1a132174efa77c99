//! Ignored fields that only the manifest or the live object can tell.

use serde_json::Value;

use super::{
    JqPath,
    jq_path::pointer_to,
    json::{items, text},
    managers,
    marks::{Rules, check_pointer},
};

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct IgnoredFields {
    pub pointers: Vec<String>,
    pub jq_paths: Vec<JqPath>,
    pub managers: Vec<String>,
    /// A new version of the object writes them all the same.
    pub is_only_drift: bool,
}

impl Rules {
    pub fn ignores_any(&self) -> bool {
        !self.ignore.is_empty() || !self.ignored_fields.is_empty()
    }

    pub fn ignores_same(&self, other: &Self) -> bool {
        self.ignore == other.ignore && self.ignored_fields == other.ignored_fields
    }

    /// All that is left alone, as JSON pointers into `body`.
    pub fn ignored_pointers(&self, body: &Value, live: &Value) -> Vec<String> {
        let mut found = Vec::new();
        for fields in &self.ignored_fields {
            found.extend(fields.pointers.iter().cloned());
            found.extend(fields.jq_paths.iter().flat_map(|path| path.pointers(body)));
            for entry in managers(live) {
                if fields.managers.iter().any(|name| name == text(&entry["manager"])) {
                    add_owned(&entry["fieldsV1"], body, "", &mut found);
                }
            }
        }
        found.retain(|pointer| check_pointer(pointer).is_ok());
        [self.ignore.clone(), found].concat()
    }
}

/// Adds the fields of `declared` that are in a manager's set.
fn add_owned(set: &Value, declared: &Value, pointer: &str, found: &mut Vec<String>) {
    let Some(set) = set.as_object() else { return };
    // To own a map is not to own its keys.
    if set.is_empty() && !declared.is_object() {
        found.push(pointer.into());
    }
    for (step, inner) in set {
        if let Some(key) = step.strip_prefix("f:") {
            if let Some(value) = declared.get(key) {
                add_owned(inner, value, &pointer_to(pointer, key), found);
            }
        } else if let Some(Ok(Value::Object(keys))) = step.strip_prefix("k:").map(serde_json::from_str) {
            // A manifest may leave a key, such as `protocol`, to its default.
            let is_meant = |item: &Value| keys.iter().all(|(key, value)| item.get(key).is_none_or(|it| it == value));
            if let Some(index) = items(declared).iter().position(is_meant) {
                add_owned(inner, &declared[index], &format!("{pointer}/{index}"), found);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::model::fuzz::{mutated_yaml, seeded};

    #[test]
    fn a_managers_fields_are_found_in_the_manifest() {
        let body = json!({"spec": {"replicas": 1, "map": {"a": 1}, "l": [{"name": "a"}, {"name": "b", "v": 1}]}});
        let list = json!({"k:{\"name\":\"b\"}": {".": {}, "f:v": {}}});
        let set = json!({"f:spec": {"f:l": list, "f:map": {}, "f:other": {}, "f:replicas": {}}});
        let live = |manager: &str| json!({"metadata": {"managedFields": [{"manager": manager, "fieldsV1": set}]}});
        let fields =
            IgnoredFields { pointers: vec![], jq_paths: vec![], managers: vec!["hpa".into()], is_only_drift: false };
        let rules = Rules { ignored_fields: vec![fields.into()], ..Rules::default() };
        assert_eq!(rules.ignored_pointers(&body, &live("hpa")), ["/spec/l/1/v", "/spec/replicas"]);
        assert!(rules.ignored_pointers(&body, &live("kubectl")).is_empty());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_managers_set_names_only_fields_of_the_manifest(
            set in mutated_yaml(&[r#"'f:spec': {'f:l': {'k:{"name":"b"}': {.: {}, 'f:v': {}}}, 'f:a/~': {}}"#]),
        ) {
            let body = json!({"spec": {"a/~": 1, "l": [{"name": "a"}, {"name": "b", "v": 1}]}});
            let mut found = Vec::new();
            add_owned(&set, &body, "", &mut found);
            prop_assert!(found.iter().all(|pointer| body.pointer(pointer).is_some()));
        }
    }
}
