//! `ignoreDifferences` as `ignore` rules.

use serde_json::{Value, json};

use crate::model::{
    JqPath,
    json::{items, text},
    marks::check_pointer,
    wildcard,
};

fn pattern(glob: &str) -> String {
    // An empty pattern would match every group, and not the core group alone.
    if glob.is_empty() { "()".into() } else { wildcard::to_regex(glob, false) }
}

/// `given` has the three lists, and perhaps a name and a namespace. Gives `None` if it ignores nothing.
pub(super) fn rule(group: &str, kind: &str, given: &Value) -> Result<Option<Value>, String> {
    for pointer in items(&given["jsonPointers"]) {
        check_pointer(text(pointer)).map_err(|why| format!("jsonPointers: {why}"))?;
    }
    for path in items(&given["jqPathExpressions"]) {
        JqPath::try_from(text(path).to_owned()).map_err(|why| format!("jqPathExpressions: {why}"))?;
    }
    let mut rule = serde_json::Map::new();
    for theirs in ["jsonPointers", "jqPathExpressions", "managedFieldsManagers"] {
        if !items(&given[theirs]).is_empty() {
            rule.insert(if theirs == "jsonPointers" { "paths" } else { theirs }.into(), given[theirs].clone());
        }
    }
    if rule.is_empty() {
        return Ok(None);
    }
    let mut target = json!({});
    for (key, glob) in [("group", group), ("kind", kind)] {
        wildcard::check(glob).map_err(|why| format!("{key}: {why}"))?;
        if glob != "*" {
            target[key] = json!(pattern(glob));
        }
    }
    for key in ["name", "namespace"] {
        if !text(&given[key]).is_empty() {
            target[key] = json!(regex::escape(text(&given[key])));
        }
    }
    if target != json!({}) {
        rule.insert("target".into(), target);
    }
    Ok(Some(rule.into()))
}
