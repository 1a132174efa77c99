//! A three-way merge like kubectl's, for the changes that a server-side apply refuses or leaves half done.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{empty_values::is_empty, fields::is_deployer, keyed_lists::same_key, owners::Owners};
use crate::model::json::items;

/// Maps that several parties write to. When one leaves git, only the keys that git had go with it.
const SHARED_MAPS: [&str; 6] = ["metadata", "labels", "annotations", "data", "binaryData", "spec"];

#[derive(Default)]
pub(super) struct Merge {
    /// The live object with what is declared, and without what is no longer declared.
    pub object: Value,
    /// The managers whose claims would make an apply keep something that has left git.
    pub co_owners: BTreeSet<String>,
    /// Whether something goes that only the previous tool, or an interrupted update, declared. An apply would keep it.
    pub drops_unclaimed: bool,
}

/// What towline declared before is read from `managedFields`. `adopted` is what another tool declared, or null.
pub(super) fn three_way(live: &Value, declared: &Value, adopted: &Value) -> Merge {
    let mut merge = Merge::default();
    merge.object = merge.part("", &Before { live, adopted, owners: Owners::of(live) }, declared);
    merge
}

/// One part of the object, before the change.
struct Before<'a> {
    live: &'a Value,
    adopted: &'a Value,
    owners: Owners<'a>,
}

impl Before<'_> {
    fn field(&self, key: &str) -> Self {
        Self { live: &self.live[key], adopted: &self.adopted[key], owners: self.owners.field(key) }
    }

    fn item(&self, keys: &[String], index: usize) -> Self {
        let live = &self.live[index];
        let adopted = items(self.adopted).iter().find(|item| same_key(keys, item, live)).unwrap_or(&Value::Null);
        Self { live, adopted, owners: self.owners.item(keys, live) }
    }

    /// An empty value that the previous tool declared says nothing about what has been filled in since.
    fn was_declared(&self) -> bool {
        let is_filled = is_empty(self.adopted) && !is_empty(self.live) && !self.owners.others().all(is_deployer);
        self.owners.is_ours() || self.owners.is_unclaimed() || !(self.adopted.is_null() || is_filled)
    }
}

impl Merge {
    fn part(&mut self, name: &str, before: &Before, declared: &Value) -> Value {
        match (before.live, declared) {
            (Value::Object(live), Value::Object(map)) if map.is_empty() || !before.owners.is_atomic() => {
                self.map(before, live, map).into()
            }
            (Value::Array(live), Value::Array(list)) => match before.owners.list_keys(name, live) {
                Some(keys) => self.list(before, &keys, list).into(),
                None => declared.clone(),
            },
            _ => declared.clone(),
        }
    }

    fn map(&mut self, before: &Before, live: &Map<String, Value>, declared: &Map<String, Value>) -> Map<String, Value> {
        let mut merged = Map::new();
        for (key, value) in declared {
            merged.insert(key.clone(), self.part(key, &before.field(key), value));
        }
        for key in live.keys().filter(|key| !declared.contains_key(*key)) {
            if let Some(rest) = self.undeclared(key, &before.field(key)) {
                merged.insert(key.clone(), rest);
            }
        }
        merged
    }

    /// What stays of a field that git does not have.
    fn undeclared(&mut self, name: &str, before: &Before) -> Option<Value> {
        if !before.was_declared() {
            return Some(before.live.clone());
        }
        let mut rest = Value::Null;
        if let Value::Object(live) = before.live
            && SHARED_MAPS.contains(&name)
            && !before.owners.is_atomic()
        {
            rest = self.map(before, live, &Map::new()).into();
        } else if let Value::Array(live) = before.live
            && let Some(keys) = before.owners.list_keys(name, live)
        {
            rest = self.list(before, &keys, &[]).into();
        }
        if rest.is_null() || is_empty(&rest) {
            self.note_removal(before);
            return None;
        }
        Some(rest)
    }

    /// The declared items in their order, with the items that others added in their places.
    fn list(&mut self, before: &Before, keys: &[String], declared: &[Value]) -> Vec<Value> {
        let live = items(before.live);
        let mut merged = Vec::new();
        for item in declared {
            let is_repeated = declared.iter().filter(|other| same_key(keys, item, other)).count() > 1;
            match matches(keys, item, live)[..] {
                [index] if !is_repeated => merged.push(self.part("", &before.item(keys, index), item)),
                _ => merged.push(item.clone()),
            }
        }
        let mut removed = 0;
        let still_declared: BTreeSet<usize> = declared.iter().flat_map(|item| matches(keys, item, live)).collect();
        for (index, item) in live.iter().enumerate().filter(|(index, _)| !still_declared.contains(index)) {
            let before = before.item(keys, index);
            if before.was_declared() {
                self.note_removal(&before);
                removed += 1;
            } else {
                merged.insert((index - removed).min(merged.len()), item.clone());
            }
        }
        merged
    }

    fn note_removal(&mut self, before: &Before) {
        if before.owners.is_ours() {
            self.co_owners.extend(before.owners.others().map(String::from));
        }
        if !before.owners.is_ours() || before.owners.is_unclaimed() {
            self.drops_unclaimed = true;
        }
    }
}

/// The indexes of the live items that `item` declares.
fn matches(keys: &[String], item: &Value, live: &[Value]) -> Vec<usize> {
    let exact: Vec<_> = (0..live.len()).filter(|index| same_key(keys, item, &live[*index])).collect();
    // A key that the item lacks may have a default in a CRD.
    let given: Vec<_> = keys.iter().filter(|key| *key == "protocol" || item.get(key).is_some()).cloned().collect();
    if !exact.is_empty() || given.is_empty() || given.len() == keys.len() {
        return exact;
    }
    (0..live.len()).filter(|index| same_key(&given, item, &live[*index])).take(1).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn live(mut object: Value, ours: Value, theirs: Value) -> Value {
        object["metadata"]["managedFields"] = json!([
            {"manager": "towline", "operation": "Apply", "fieldsV1": ours},
            {"manager": "other", "operation": "Update", "fieldsV1": theirs},
        ]);
        object
    }

    #[test]
    fn an_item_that_leaves_git_goes_and_names_its_other_owner() {
        let [a, b, c] = ["a", "b", "c"].map(|name| format!(r#"k:{{"name":"{name}"}}"#));
        let object = json!({"env": [{"name": "a"}, {"name": "b"}, {"name": "c"}]});
        let live = live(object, json!({"f:env": {&a: {}, &b: {}}}), json!({"f:env": {&b: {}, &c: {}}}));
        let merge = three_way(&live, &json!({"env": [{"name": "a"}]}), &Value::Null);
        assert_eq!(merge.object["env"], json!([{"name": "a"}, {"name": "c"}]));
        assert_eq!(Vec::from_iter(merge.co_owners), ["other"]);
    }

    #[test]
    fn a_shared_map_that_leaves_git_keeps_the_keys_of_others() {
        let object = json!({"data": {"a": "1", "b": "2"}});
        let live = live(object, json!({"f:data": {"f:a": {}}}), json!({"f:data": {"f:b": {}}}));
        let merge = three_way(&live, &json!({}), &Value::Null);
        assert_eq!(merge.object["data"], json!({"b": "2"}));
        assert!(merge.co_owners.is_empty() && !merge.drops_unclaimed);
    }

    #[test]
    fn what_the_previous_tool_declared_goes_unless_it_was_empty_and_is_filled() {
        let object = json!({"spec": {"old": 1, "filled": "x", "default": 1}});
        let live = live(object, json!({}), json!({"f:spec": {"f:filled": {}}}));
        let merge = three_way(&live, &json!({"spec": {}}), &json!({"spec": {"old": 1, "filled": ""}}));
        assert_eq!(merge.object["spec"], json!({"filled": "x", "default": 1}));
        assert!(merge.drops_unclaimed);
    }
}
