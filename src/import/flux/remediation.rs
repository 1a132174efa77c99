//! What a HelmRelease does about a failed upgrade, as a `rollout`.

use serde_json::{Value, json};

use super::draft::{Draft, is_unset};
use crate::model::{json::text, parse_duration};

const DEFAULT_TIMEOUT: &str = "5m";

/// Whether Flux would roll a failed upgrade back.
fn rolls_back(upgrade: &Value) -> bool {
    let remediation = &upgrade["remediation"];
    (retries(remediation) > 0 || remediation["remediateLastFailure"] == true)
        && remediation["strategy"] != "uninstall"
        && upgrade["strategy"]["name"] != "RetryOnFailure"
}

/// A negative number is for ever.
fn retries(remediation: &Value) -> u32 {
    u32::try_from(remediation["retries"].as_i64().unwrap_or(0)).unwrap_or(u32::MAX)
}

/// Whether a field that otherwise has no effect has one in this `spec`.
pub(super) fn obeys(spec: &Value, field: &str) -> bool {
    ["timeout", "upgrade.timeout"].contains(&field) && rolls_back(&spec["upgrade"])
}

pub(super) fn translate(draft: &mut Draft) {
    let spec = draft.item.spec();
    let upgrade = &spec["upgrade"];
    let remediation = &spec["upgrade"]["remediation"];
    if !rolls_back(upgrade) {
        if remediation["strategy"] == "uninstall" {
            draft.remarks.push("upgrade.remediation: a failed upgrade is left in place, and never uninstalled".into());
        }
        return;
    }
    if remediation["remediateLastFailure"] == false {
        draft.remarks.push("remediateLastFailure: the last failure is rolled back too".into());
    }
    let given = [("spec.upgrade.timeout", &upgrade["timeout"]), ("spec.timeout", &spec["timeout"])];
    let mut timeout = DEFAULT_TIMEOUT;
    if let Some((field, value)) = given.into_iter().find(|(_, value)| !is_unset(value) && *value != "0s") {
        timeout = text(value);
        if let Err(why) = parse_duration(timeout) {
            draft.refuse(field, &why);
        }
    }
    draft.spec["rollout"] = json!({"onFailure": "rollback", "retries": retries(remediation), "timeout": timeout});
}
