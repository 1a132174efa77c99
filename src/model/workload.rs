//! An unhealthy workload whose cause is sought, and which of its Pods and Events speak for it.

use serde::Deserialize;
use serde_json::Value;

use super::{
    DocumentKind, Kind, ObjectId, RecordName, Resource, Selector,
    cause::{cause_of, cause_of_event, may_be_starting, reason_only},
    health::condition,
    json::{items, text},
    marks::RECORD_ANNOTATION,
};

const DEPLOYMENT: &str = "Deployment.apps";
const ROLLOUT: &str = "Rollout.argoproj.io";
const STATEFUL_SET: &str = "StatefulSet.apps";
const DAEMON_SET: &str = "DaemonSet.apps";
const REPLICA_SET: &str = "ReplicaSet.apps";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Workload {
    pub id: ObjectId,
    pub resource: Resource,
    /// A cause holds only for the version that it was found for.
    pub version: u64,
    pub has_failed: bool,
    /// The manifest of towline's own ReplicaSet, which is not in the cluster.
    pub placeholder: Option<Value>,
    pub record: RecordName,
    /// Its manifest holds a decrypted value.
    pub is_secret: bool,
    /// As `Controls::service_account`.
    pub service_account: Option<String>,
}

/// What a workload's Pods say, and whose Events may say more.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Finding {
    pub cause: Option<String>,
    /// The UID of a Pod or of the workload. A cause in its Events outranks `cause`.
    pub events_of: Option<String>,
}

/// The label selector of a workload's Pods. `None` in place of one that would match every Pod.
pub(crate) fn pod_selector(object: &Value) -> Option<String> {
    let selector = Selector::deserialize(&object["spec"]["selector"]).ok().map(|selector| selector.to_string());
    // A Rollout that borrows a Deployment's template has it only in its status.
    selector.or_else(|| Some(object["status"]["selector"].as_str()?.into())).filter(|selector| !selector.is_empty())
}

/// Whether the Pod is neither ready, done nor on its way out.
pub(crate) fn is_unready(pod: &Value) -> bool {
    condition(&pod["status"], "Ready")["status"] != "True"
        && pod["status"]["phase"] != "Succeeded"
        && pod["metadata"]["deletionTimestamp"].is_null()
}

fn is_owned_by(child: &Value, object: &Value) -> bool {
    items(&child["metadata"]["ownerReferences"]).iter().any(|owner| owner["uid"] == object["metadata"]["uid"])
}

impl Workload {
    pub fn is_kind(kind: &Kind) -> bool {
        [DEPLOYMENT, ROLLOUT, STATEFUL_SET, DAEMON_SET, REPLICA_SET, Kind::JOB, "Pod"].contains(&kind.as_str())
            || (kind.is_placeholder() && *kind == DocumentKind::ReplicaSet.placeholder())
    }

    pub fn has_replica_sets(&self) -> bool {
        [DEPLOYMENT, ROLLOUT].contains(&self.id.kind.as_str())
    }

    /// Whether nothing about it will change any more.
    pub fn has_ended(&self) -> bool {
        self.has_failed && self.id.kind.as_str() == Kind::JOB
    }

    /// A selector may match the Pods of others too.
    pub fn owns(&self, object: &Value, pod: &Value) -> bool {
        if self.placeholder.is_some() {
            return pod["metadata"]["annotations"][RECORD_ANNOTATION] == self.record.as_str();
        }
        if !self.has_replica_sets() {
            return is_owned_by(pod, object);
        }
        // By name, since the account may not be allowed to list ReplicaSets.
        let is_its = |owner: &Value| text(&owner["name"]).rsplit_once('-').is_some_and(|it| it.0 == &*self.id.name);
        items(&pod["metadata"]["ownerReferences"]).iter().any(is_its)
    }

    pub fn newest_replica_set<'a>(&self, object: &Value, sets: &'a [Value]) -> Option<&'a Value> {
        let revision = |set: &&Value| {
            let annotations = &set["metadata"]["annotations"];
            let keys = ["deployment.kubernetes.io/revision", "rollout.argoproj.io/revision"];
            keys.iter().find_map(|key| text(&annotations[key]).parse::<u64>().ok())
        };
        sets.iter().filter(|set| is_owned_by(set, object)).max_by_key(revision)
    }

    /// A Pod whose revision cannot be told counts as new.
    fn is_old(&self, object: &Value, newest_set: Option<&Value>, pod: &Value) -> bool {
        let (label, newest) = match self.id.kind.as_str() {
            STATEFUL_SET => ("controller-revision-hash", &object["status"]["updateRevision"]),
            DAEMON_SET => {
                let generation = &object["metadata"]["annotations"]["deprecated.daemonset.template.generation"];
                ("pod-template-generation", generation)
            }
            _ => return newest_set.is_some_and(|set| !is_owned_by(pod, set)),
        };
        let its = &pod["metadata"]["labels"][label];
        its.is_string() && newest.is_string() && its != newest
    }

    /// `pods` are its own that are unready.
    pub fn examine(&self, object: &Value, newest_set: Option<&Value>, pods: &[Value]) -> Finding {
        let refusal = newest_set.and_then(|set| cause_of(&REPLICA_SET.into(), set));
        if refusal.is_some() {
            return Finding { cause: refusal, events_of: None };
        }
        let (old, mut new): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| self.is_old(object, newest_set, pod));
        let is_active = |pod: &&Value| pod["status"]["phase"] != "Failed";
        let has_active = new.iter().any(is_active);
        // An evicted Pod may stay for days after it was replaced.
        if has_active && self.id.kind.as_str() != Kind::JOB {
            new.retain(is_active);
        }
        let mut cause = self.clearest_cause(&new);
        if new.is_empty() {
            // An earlier version may have had decrypted values, even if this one has none.
            let reason = self.clearest_cause(&old).as_deref().and_then(reason_only);
            cause = reason.map(|reason| format!("an old pod: {reason}"));
        }
        // These have no condition that tells of a refusal.
        let may_be_refused = [STATEFUL_SET, DAEMON_SET, Kind::JOB].contains(&self.id.kind.as_str());
        let is_running = object["status"]["active"].as_i64().is_some_and(|active| active > 0);
        let subject = if may_be_refused && !has_active && !is_running {
            Some(object)
        } else if cause.as_deref().is_none_or(may_be_starting) {
            let is_stuck = |pod: &&Value| pod["status"]["phase"] == "Pending" && pod["spec"]["nodeName"].is_string();
            new.into_iter().filter(is_stuck).min_by_key(|pod| text(&pod["metadata"]["creationTimestamp"]))
        } else {
            None
        };
        Finding { cause, events_of: subject.map(|it| text(&it["metadata"]["uid"]).into()) }
    }

    /// The choice does not depend on the Pods' names or order, so it stays when they are replaced.
    fn clearest_cause(&self, pods: &[&Value]) -> Option<String> {
        let causes = pods.iter().filter_map(|pod| cause_of(&"Pod".into(), pod));
        causes.max_by_key(|cause| (!may_be_starting(cause), cause.clone()))
    }

    /// `last_created` is when its newest Pod was made. A refusal from before that is over.
    pub fn cause_in_events(&self, events: &[Value], last_created: &str) -> Option<String> {
        let (refusals, others): (Vec<_>, Vec<_>) = events.iter().partition(|event| event["reason"] == "FailedCreate");
        match refusals.into_iter().max_by_key(|event| text(&event["lastTimestamp"])) {
            Some(refusal) if text(&refusal["lastTimestamp"]) >= last_created => cause_of_event(refusal),
            // A kubelet repeats several Events in turn, so the newest would keep changing.
            _ => others.into_iter().filter_map(cause_of_event).min(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn workload(kind: &str) -> Workload {
        let kind = Kind::from(kind);
        Workload {
            id: ObjectId::new(kind.clone(), "web", "api"),
            resource: Resource { kind, version: "v1".into(), plural: "".into(), namespaced: true, has_status: true },
            version: 0,
            has_failed: false,
            placeholder: None,
            record: "r.manifestsync.web".into(),
            is_secret: false,
            service_account: None,
        }
    }

    fn pod(revision: &str, reason: &str) -> Value {
        let owner = json!({"uid": revision, "name": format!("api-{revision}")});
        let labels = json!({"controller-revision-hash": revision});
        let container = json!({"name": "c", "state": {"waiting": {"reason": reason}}});
        json!({
            "metadata": {"uid": "pod", "labels": labels, "ownerReferences": [owner]}, "spec": {"nodeName": "n"},
            "status": {"phase": "Pending", "containerStatuses": [container]},
        })
    }

    fn finding(cause: Option<&str>, events_of: Option<&str>) -> Finding {
        Finding { cause: cause.map(String::from), events_of: events_of.map(String::from) }
    }

    #[test]
    fn old_pods_speak_only_when_no_new_one_is_unready() {
        let object = json!({"metadata": {"uid": "set"}, "status": {"updateRevision": "new"}});
        let examine = |pods: &[Value]| workload(STATEFUL_SET).examine(&object, None, pods);
        assert_eq!(examine(&[pod("old", "Z"), pod("new", "A")]), finding(Some("container c: A"), None));
        assert_eq!(examine(&[pod("old", "Z"), pod("new", "ContainerCreating")]), finding(None, Some("pod")));
        assert_eq!(examine(&[pod("old", "Z")]), finding(Some("an old pod: container c: Z"), Some("set")));
    }

    #[test]
    fn an_old_pod_gives_its_reason_and_nothing_of_its_spec() {
        let object = json!({"metadata": {"uid": "set"}, "status": {"updateRevision": "new"}});
        let mut old = pod("old", "ImagePullBackOff");
        old["status"]["containerStatuses"][0]["image"] = "hunter2".into();
        let cause = workload(STATEFUL_SET).examine(&object, None, &[old]).cause;
        assert_eq!(cause.unwrap(), "an old pod: container c: ImagePullBackOff");
    }

    #[test]
    fn a_rollout_goes_by_its_own_newest_replica_set() {
        let set = |uid: &str, revision: &str, owner: &str| {
            let annotations = json!({"rollout.argoproj.io/revision": revision});
            json!({"metadata": {"uid": uid, "annotations": annotations, "ownerReferences": [{"uid": owner}]}})
        };
        let rollout = workload(ROLLOUT);
        let object = json!({"metadata": {"uid": "it"}});
        let sets = [set("new", "10", "it"), set("old", "9", "it"), set("foreign", "11", "another")];
        let newest = rollout.newest_replica_set(&object, &sets);
        let pods = [pod("old", "Z"), pod("new", "A")];
        assert_eq!(rollout.examine(&object, newest, &pods), finding(Some("container c: A"), None));
        assert!(rollout.owns(&object, &pods[0]) && !rollout.owns(&object, &pod("canary-new", "A")));
    }

    #[test]
    fn a_refusal_ends_when_a_pod_is_made() {
        let events = [json!({"reason": "FailedCreate", "message": "no", "lastTimestamp": "2026-01-01T00:00:05Z"})];
        let since = |time| workload(DAEMON_SET).cause_in_events(&events, time);
        assert_eq!(since("2026-01-01T00:00:00Z").unwrap(), "FailedCreate: no");
        assert_eq!(since("2026-01-01T00:00:09Z"), None);
    }
}
