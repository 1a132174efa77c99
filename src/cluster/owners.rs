//! Walking `managedFields` beside an object, to tell who owns the part at hand.

use serde_json::{Map, Value};

use super::{fields::is_our_apply, keyed_lists};
use crate::model::{
    json::text,
    managers,
    marks::{MANAGER, REPAIR_MANAGER},
};

/// The field sets that reach one part of a live object.
#[derive(Clone, Default)]
pub(super) struct Owners<'a> {
    ours: Option<&'a Value>,
    /// Each with its manager's name.
    others: Vec<(&'a str, &'a Value)>,
}

impl<'a> Owners<'a> {
    pub fn of(live: &'a Value) -> Self {
        let mut owners = Self::default();
        for entry in managers(live) {
            if is_our_apply(entry) {
                owners.ours = Some(&entry["fieldsV1"]);
            } else if entry["manager"] != MANAGER && entry["subresource"] != "status" {
                owners.others.push((text(&entry["manager"]), &entry["fieldsV1"]));
            }
        }
        owners
    }

    /// Whether towline's last apply declared this part, or something in it.
    pub fn is_ours(&self) -> bool {
        self.ours.is_some()
    }

    /// Whether an update by towline wrote this part, and towline stopped before it had claimed it.
    pub fn is_unclaimed(&self) -> bool {
        self.others.iter().any(|(manager, _)| *manager == REPAIR_MANAGER)
    }

    /// The other managers of this part, or of something in it.
    pub fn others(&self) -> impl Iterator<Item = &'a str> {
        self.others.iter().map(|(manager, _)| *manager).filter(|manager| *manager != REPAIR_MANAGER)
    }

    pub fn field(&self, key: &str) -> Self {
        let step = format!("f:{key}");
        self.descend(|set| set.get(&step))
    }

    /// `keys` are those of [`Self::list_keys`], and `item` is in the live list.
    pub fn item(&self, keys: &[String], item: &Value) -> Self {
        let mut identity = Map::new();
        for key in keys {
            identity.insert(key.clone(), keyed_lists::key_value(item, key));
        }
        let (prefix, identity) = if keys.is_empty() { ("v:", item.clone()) } else { ("k:", identity.into()) };
        let step = format!("{prefix}{identity}");
        self.descend(|set| set.get(&step).or_else(|| escaped_step(set, &identity)))
    }

    /// The fields that identify this list's items: none for a set of scalars. `None` if it is replaced as a whole.
    pub fn list_keys(&self, name: &str, live: &[Value]) -> Option<Vec<String>> {
        if self.sets().next().is_none() {
            return keyed_lists::keys(name, live);
        }
        let step = self.steps().next()?;
        if step.starts_with("v:") {
            return Some(Vec::new());
        }
        let identity: Map<String, Value> = serde_json::from_str(step.strip_prefix("k:")?).ok()?;
        Some(identity.keys().cloned().collect())
    }

    /// Whether the part is owned as a whole, and not field by field.
    pub fn is_atomic(&self) -> bool {
        self.sets().next().is_some() && self.steps().next().is_none()
    }

    fn sets(&self) -> impl Iterator<Item = &'a Value> {
        self.ours.into_iter().chain(self.others.iter().map(|(_, set)| *set))
    }

    fn steps(&self) -> impl Iterator<Item = &'a String> {
        self.sets().filter_map(Value::as_object).flat_map(Map::keys).filter(|step| *step != ".")
    }

    fn descend(&self, child: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        let others = self.others.iter().filter_map(|(manager, set)| Some((*manager, child(set)?))).collect();
        Self { ours: self.ours.and_then(&child), others }
    }
}

/// Go escapes characters such as `&` in an item's key, and serde does not.
fn escaped_step<'a>(set: &'a Value, identity: &Value) -> Option<&'a Value> {
    for (step, child) in set.as_object()? {
        if step.contains('\\') && serde_json::from_str::<Value>(step.get(2..)?).is_ok_and(|read| read == *identity) {
            return Some(child);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_item_is_found_under_a_key_that_go_escaped() {
        let set = json!({"f:env": {r#"k:{"name":"a\u0026b"}"#: {}}});
        let live = json!({"metadata": {"managedFields": [{"manager": "helm", "fieldsV1": set}]}});
        let env = Owners::of(&live).field("env");
        let keys = env.list_keys("env", &[]).unwrap();
        assert_eq!(env.item(&keys, &json!({"name": "a&b"})).others().collect::<Vec<_>>(), ["helm"]);
        assert_eq!(env.item(&keys, &json!({"name": "c"})).others().count(), 0);
    }
}
