//! Why Pods do not run, in one line.
//!
//! A cause stays the same while nothing changes, since a new text rewrites a record and repeats an Event. So it has no
//! back-off time, restart count or generated name. It never quotes what a container wrote, which may hold secrets.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use super::{
    Kind,
    health::condition,
    json::{items, text},
    names::clipped,
};

/// In bytes.
const LONGEST: usize = 400;
const PROBE_PENDING: &str = "probe has not passed";
/// Every container that starts passes through these.
const STARTING: [&str; 3] = ["", "ContainerCreating", "PodInitializing"];
/// The message of any other reason may quote the container's environment, or the output of its hooks.
const QUOTED_REASONS: [&str; 3] = ["CreateContainerConfigError", "InvalidImageName", "ErrImageNeverPull"];
/// The rest of a failed pull's message has addresses and tokens that differ with each try.
const PULL_FAILURES: [&str; 13] = [
    "no match for platform",
    "pull access denied",
    "unauthorized",
    "forbidden",
    "manifest unknown",
    "not found",
    "too many requests",
    "no such host",
    "connection refused",
    "i/o timeout",
    "certificate signed by unknown authority",
    "certificate has expired",
    "no space left on device",
];
/// Those of a probe or a hook are left out, since they quote its output.
const POD_EVENTS: [&str; 3] = ["FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static PREAMBLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(\(combined from similar events\): )?(Error creating: |[Cc]reate Pod \S+ in StatefulSet \S+ failed error: )?",
        r#"(pods "[^"]*" is forbidden: )?"#
    ))
});
/// Kubernetes makes the ends of names from these letters.
static GENERATED_SUFFIX: LazyLock<Regex> = LazyLock::new(|| pattern(r"-[bcdfghjklmnpqrstvwxz2456789]{5}\b"));
static UID_OR_SANDBOX: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{64})\b"));

/// The cause that a Pod, a ReplicaSet or a Deployment states of itself.
pub(crate) fn cause_of(kind: &Kind, object: &Value) -> Option<String> {
    let cause = match kind.as_str() {
        "Pod" => of_pod(object)?,
        "Deployment.apps" | "ReplicaSet.apps" | "Rollout.argoproj.io" => {
            let failure = condition(&object["status"], "ReplicaFailure");
            if failure["status"] != "True" {
                return None;
            }
            let message = steady(text(&failure["message"]), text(&object["metadata"]["name"]));
            joined(text(&failure["reason"]), &message)
        }
        _ => return None,
    };
    finished(&cause)
}

/// The cause that a core Event gives of a workload whose Pods are refused, or of a Pod that cannot start.
pub(crate) fn cause_of_event(event: &Value) -> Option<String> {
    let reason = text(&event["reason"]);
    let name = text(&event["involvedObject"]["name"]);
    let message = text(&event["message"]);
    let message = if reason == "FailedCreate" {
        steady(message, name)
    } else if POD_EVENTS.contains(&reason) {
        // The later lines have a mount's arguments and output.
        steady(message.lines().next().unwrap_or_default(), name.rsplit_once('-').map_or(name, |(owner, _)| owner))
    } else {
        return None;
    };
    finished(&joined(reason, &message))
}

/// A cause without its detail. That may quote a decrypted value, also one that no render has any more.
pub(crate) fn reason_only(cause: &str) -> Option<String> {
    let mut parts = cause.split(": ");
    let first = parts.next()?;
    if first.starts_with("container ") || first.starts_with("init container ") {
        return Some(format!("{first}: {}", parts.next()?));
    }
    first.chars().all(|c| c.is_ascii_alphabetic()).then(|| first.into())
}

/// Whether `new` is `old` with less detail. A kubelet drops the detail while it tries again.
pub(crate) fn is_vaguer(new: &str, old: &str) -> bool {
    old.strip_prefix(new).is_some_and(|detail| detail.starts_with([':', ',']))
}

/// Whether it is the cause that a healthy Pod also has while it starts.
pub(crate) fn may_be_starting(cause: &str) -> bool {
    cause.ends_with(PROBE_PENDING)
}

fn joined(reason: &str, message: &str) -> String {
    if reason.is_empty() || message.is_empty() { format!("{reason}{message}") } else { format!("{reason}: {message}") }
}

fn finished(cause: &str) -> Option<String> {
    let words: Vec<_> =
        cause.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty()).collect();
    (!words.is_empty()).then(|| clipped(&words.join(" "), LONGEST))
}

/// Without what differs between two Pods of `owner`.
fn steady(message: &str, owner: &str) -> String {
    let message = PREAMBLE.replace(message, "");
    let message = GENERATED_SUFFIX.replace_all(&message, |found: &Captures| {
        let before = &message[..found.get(0).map_or(0, |it| it.start())];
        let before_hash = before.rsplit_once('-').map_or("", |(start, _)| start);
        let is_of_owner = !owner.is_empty() && (before.ends_with(owner) || before_hash.ends_with(owner));
        if is_of_owner || before.ends_with("kube-api-access") { "-*".to_owned() } else { found[0].to_owned() }
    });
    UID_OR_SANDBOX.replace_all(&message, "*").into()
}

fn of_pod(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    if status["phase"] == "Succeeded" {
        return None;
    }
    if status["phase"] == "Failed" && status["reason"].is_string() {
        // The later sentences of an eviction have measurements.
        let message = text(&status["message"]);
        return Some(joined(text(&status["reason"]), message.split(". ").next().unwrap_or_default()));
    }
    let scheduled = condition(status, "PodScheduled");
    if scheduled["status"] == "False" {
        let message = text(&scheduled["message"]);
        let message = message.split(" preemption: ").next().unwrap_or_default();
        return Some(joined(text(&scheduled["reason"]), message.trim_end_matches('.')));
    }
    for (field, noun) in [("initContainerStatuses", "init container"), ("containerStatuses", "container")] {
        for container in items(&status[field]) {
            if let Some(cause) = of_container(container) {
                return Some(format!("{noun} {}: {cause}", text(&container["name"])));
            }
        }
    }
    let is_unready = |it: &&Value| it["ready"] == false && it["state"]["running"].is_object();
    let unready = items(&status["containerStatuses"]).iter().find(is_unready)?;
    let probe = if unready["started"] == false { "startup" } else { "readiness" };
    Some(format!("container {}: its {probe} {PROBE_PENDING}", text(&unready["name"])))
}

fn of_container(container: &Value) -> Option<String> {
    if container["ready"] == true {
        return None;
    }
    let state = &container["state"];
    let last_exit = exit(&container["lastState"]["terminated"]);
    if state["terminated"].is_object() {
        let has_completed = state["terminated"]["exitCode"] == 0 && last_exit.is_none();
        return if has_completed { None } else { exit(&state["terminated"]) };
    }
    let reason = text(&state["waiting"]["reason"]);
    let message = text(&state["waiting"]["message"]);
    match reason {
        _ if STARTING.contains(&reason) => last_exit,
        "CrashLoopBackOff" => Some(last_exit.map_or(reason.into(), |exit| format!("{exit}, and is in {reason}"))),
        // A kubelet goes back and forth between these two.
        "ErrImagePull" | "ImagePullBackOff" => {
            let named = message.strip_prefix("Back-off pulling image \"").and_then(|rest| rest.split('"').next());
            let image = named.unwrap_or(text(&container["image"]));
            let message = message.replace(image, "").to_lowercase();
            let failure = PULL_FAILURES.into_iter().find(|failure| message.contains(failure));
            Some(joined(&format!("ImagePullBackOff: Back-off pulling image \"{image}\""), failure.unwrap_or_default()))
        }
        _ if QUOTED_REASONS.contains(&reason) => {
            // The refusal to run as root ends with the Pod's name.
            Some(joined(reason, message.split(" (pod: ").next().unwrap_or_default()))
        }
        _ => Some(reason.into()),
    }
}

fn exit(terminated: &Value) -> Option<String> {
    let code = terminated["exitCode"].as_i64()?;
    Some(match text(&terminated["reason"]) {
        "" | "Error" | "Completed" => format!("exited with code {code}"),
        reason => format!("exited with code {code} ({reason})"),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    fn of_status(status: Value) -> Option<String> {
        cause_of(&"Pod".into(), &json!({"status": status}))
    }

    fn container(state: Value, last: Value) -> Value {
        json!({"name": "api", "image": "x", "ready": false, "restartCount": 7, "state": state, "lastState": last})
    }

    fn of_state(state: Value, last: Value) -> String {
        of_status(json!({"containerStatuses": [container(state, last)]})).unwrap_or_default()
    }

    fn waiting(reason: &str, message: &str) -> Value {
        json!({"waiting": {"reason": reason, "message": message}})
    }

    fn refused(message: &str) -> Value {
        let failure = json!({"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": message});
        json!({"metadata": {"name": "api"}, "status": {"conditions": [failure]}})
    }

    #[test]
    fn a_failed_pull_reads_the_same_in_each_of_its_states() {
        let plain = of_state(waiting("ImagePullBackOff", "Back-off pulling image \"x\""), Value::Null);
        assert_eq!(plain, "container api: ImagePullBackOff: Back-off pulling image \"x\"");
        for state in [
            waiting("ErrImagePull", "dial tcp 10.0.0.1:443: i/o timeout"),
            waiting(
                "ImagePullBackOff",
                "Back-off pulling image \"x\": ErrImagePull: dial tcp 10.0.0.2:443: i/o timeout",
            ),
        ] {
            let detailed = of_state(state, Value::Null);
            assert_eq!(detailed, format!("{plain}: i/o timeout"));
            assert!(is_vaguer(&plain, &detailed) && !is_vaguer(&detailed, &plain));
        }
    }

    #[test]
    fn a_crash_gives_its_exit_and_nothing_that_the_container_wrote() {
        let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "hunter2"}});
        let looping = of_state(waiting("CrashLoopBackOff", "back-off 40s restarting pod=api-x7k2p"), killed.clone());
        assert_eq!(looping, "container api: exited with code 137 (OOMKilled), and is in CrashLoopBackOff");
        for state in [json!({"running": {}}), killed.clone()] {
            assert!(is_vaguer(&of_state(state, killed.clone()), &looping));
        }
        assert!(!is_vaguer("container api: exited with code 1", "container api: exited with code 137"));
        assert_eq!(
            of_state(waiting("PostStartHookError", "hunter2"), Value::Null),
            "container api: PostStartHookError"
        );
    }

    #[test]
    fn a_pod_that_starts_or_has_succeeded_has_no_cause() {
        assert_eq!(of_state(waiting("ContainerCreating", ""), Value::Null), "");
        assert_eq!(of_state(json!({"terminated": {"exitCode": 0}}), Value::Null), "");
        assert_eq!(of_status(json!({"phase": "Succeeded"})), None);
        assert_eq!(of_status(json!("nonsense")), None);
    }

    #[test]
    fn the_scheduler_an_eviction_an_init_container_and_a_probe_are_causes() {
        let message = "0/3 nodes are available: 3 Insufficient cpu. preemption: 0/3 nodes are available.";
        let pending = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
        let init = container(waiting("CreateContainerConfigError", "secret \"db\" not found"), Value::Null);
        for (status, expected) in [
            (json!({"conditions": [pending]}), "Unschedulable: 0/3 nodes are available: 3 Insufficient cpu"),
            (
                json!({"phase": "Failed", "reason": "Evicted", "message": "Low on memory. Used 3Ki."}),
                "Evicted: Low on memory",
            ),
            (
                json!({"initContainerStatuses": [init]}),
                "init container api: CreateContainerConfigError: secret \"db\" not found",
            ),
            (
                json!({"containerStatuses": [container(json!({"running": {}}), Value::Null)]}),
                "container api: its readiness probe has not passed",
            ),
        ] {
            assert_eq!(of_status(status).unwrap(), expected);
        }
    }

    #[test]
    fn a_refusal_is_one_line_with_no_generated_name() {
        let of = |message| cause_of(&"Deployment.apps".into(), &refused(message)).unwrap();
        assert_eq!(of("pods \"api-5d8f7c-x7k2p\" is forbidden: exceeded quota: q"), "FailedCreate: exceeded quota: q");
        assert_eq!(
            of("denied:\n\nPod/web/api-5d8f7c-x7k2p lacks\u{1b} web-https"),
            "FailedCreate: denied: Pod/web/api-5d8f7c-* lacks web-https"
        );
    }

    #[test]
    fn only_events_that_quote_no_container_are_causes() {
        let of = |reason: &str, message: &str| {
            let event = json!({"reason": reason, "message": message, "involvedObject": {"name": "db"}});
            cause_of_event(&event)
        };
        assert_eq!(of("Unhealthy", "Readiness probe failed: hunter2"), None);
        assert_eq!(
            of("FailedMount", "volume \"kube-api-access-x7k2p\" failed\nOutput: hunter2").unwrap(),
            "FailedMount: volume \"kube-api-access-*\" failed"
        );
        let refusal =
            "create Pod db-0 in StatefulSet db failed error: pods \"db-0\" is forbidden: violates PodSecurity";
        assert_eq!(of("FailedCreate", refusal).unwrap(), "FailedCreate: violates PodSecurity");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_cause_is_one_short_line(
            message in mutated(&[
                "Error creating: pods \"web-5d8f-x7k2p\" is forbidden: no quota for web-5d8f-x7k2p",
                "Back-off pulling image \"é/web:1\": not found",
                &"é. ".repeat(130),
            ]),
        ) {
            let event = json!({"reason": "FailedCreate", "involvedObject": {"name": "web"}, "message": message});
            let waiting = json!({"waiting": {"reason": "ErrImagePull", "message": message}});
            for cause in [cause_of_event(&event).unwrap(), of_state(waiting, Value::Null)] {
                prop_assert!(cause.len() <= LONGEST && !cause.contains(char::is_control));
            }
        }
    }
}
