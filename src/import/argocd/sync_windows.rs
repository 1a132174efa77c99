//! A project's `syncWindows`, as the `windows` of one of its Applications.

use serde_json::{Value, json};

use super::item::{Item, text_or};
use crate::model::{
    Window,
    json::{items, text},
    wildcard,
};

const LISTS: [&str; 3] = ["applications", "namespaces", "clusters"];

fn translate(given: &Value) -> Value {
    json!({
        "kind": text(&given["kind"]),
        "schedule": text(&given["schedule"]),
        "duration": text(&given["duration"]),
        "timeZone": text_or(&given["timeZone"], "UTC"),
        "strict": given["manualSync"] != true,
    })
}

/// Each starts with its field. As in Argo CD, a bad window is a fault of the project, whomever it is for.
pub(super) fn errors(project: &Item) -> Vec<String> {
    let mut errors = Vec::new();
    for (index, given) in items(&project.spec()["syncWindows"]).iter().enumerate() {
        if let Err(error) = serde_path_to_error::deserialize::<_, Window>(translate(given)) {
            errors.push(format!("spec.syncWindows[{index}].{}: {}", error.path(), error.inner()));
        }
        for list in LISTS {
            let checked = items(&given[list]).iter().try_for_each(|glob| wildcard::check(text(glob)));
            errors.extend(checked.err().map(|why| format!("spec.syncWindows[{index}].{list}: {why}")));
        }
    }
    errors
}

pub(super) fn of_application(project: &Item, application: &Item) -> Vec<Value> {
    let [namespace, name, server] =
        ["namespace", "name", "server"].map(|key| text(&application.spec()["destination"][key]));
    // Argo CD goes by what the Application says, and does not look up the cluster's other name.
    let cluster = if name.is_empty() { server } else { name };
    let names = [application.name(), namespace, cluster];
    let mut windows = Vec::new();
    for given in items(&project.spec()["syncWindows"]) {
        let mut matches = Vec::new();
        for (list, name) in LISTS.into_iter().zip(names).filter(|(list, _)| !items(&given[list]).is_empty()) {
            matches.push(items(&given[list]).iter().any(|glob| wildcard::matches(text(glob), name)));
        }
        if matches.contains(&true) && (given["andOperator"] != true || !matches.contains(&false)) {
            windows.push(translate(given));
        }
    }
    windows
}
