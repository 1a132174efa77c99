//! Whether an object is ready, by the rules of kstatus, except that a Job must complete and a failed Pod is failed.

use serde_json::Value;

use super::Kind;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Ready,
    Progressing(Box<str>),
    Failed(Box<str>),
}

type Check = Result<(), Health>;

impl Health {
    pub fn of(kind: &Kind, object: &Value) -> Self {
        let check = HealthCheck { object, spec: &object["spec"], status: &object["status"] };
        check.common().and_then(|()| check.by_kind(kind)).err().unwrap_or(Self::Ready)
    }

    /// Whether its reason is a controller's text, which may quote the spec.
    pub fn quotes(&self, status: &Value) -> bool {
        match self {
            Self::Ready => false,
            Self::Progressing(why) | Self::Failed(why) => status.to_string().contains(&Value::from(&**why).to_string()),
        }
    }
}

/// Whether the object's status, or one of its conditions, says that it is of an older generation.
fn is_outdated(object: &Value, part: &Value) -> bool {
    let generations = object["metadata"]["generation"].as_i64().zip(part["observedGeneration"].as_i64());
    generations.is_some_and(|(now, seen)| now != seen)
}

pub(super) fn has_unseen_generation(object: &Value) -> bool {
    is_outdated(object, &object["status"])
}

pub(crate) fn condition<'a>(status: &'a Value, name: &str) -> &'a Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

fn progressing_unless(holds: bool, message: impl FnOnce() -> String) -> Check {
    if holds { Ok(()) } else { Err(Health::Progressing(message().into())) }
}

fn failed_if(holds: bool, message: impl FnOnce() -> String) -> Check {
    if holds { Err(Health::Failed(message().into())) } else { Ok(()) }
}

fn unseen() -> String {
    "its controller has not seen this version".into()
}

struct HealthCheck<'a> {
    object: &'a Value,
    spec: &'a Value,
    status: &'a Value,
}

impl HealthCheck<'_> {
    fn is(&self, name: &str) -> bool {
        condition(self.status, name)["status"] == "True"
    }

    fn reason(&self, name: &str) -> &Value {
        &condition(self.status, name)["reason"]
    }

    fn message_of(&self, name: &str) -> String {
        let found = condition(self.status, name);
        let text = ["message", "reason"].iter().find_map(|key| found[key].as_str().filter(|text| !text.is_empty()));
        text.map_or_else(|| format!("{name} is {}", found["status"].as_str().unwrap_or("not set")), String::from)
    }

    fn count(&self, field: &str) -> i64 {
        self.status[field].as_i64().unwrap_or(0)
    }

    fn replicas(&self) -> i64 {
        self.spec["replicas"].as_i64().unwrap_or(1)
    }

    fn require_pods(&self, wanted: i64, fields: &[(&str, &str)]) -> Check {
        for (field, word) in fields {
            progressing_unless(self.count(field) >= wanted, || {
                format!("{} of {wanted} pods are {word}", self.count(field))
            })?;
        }
        Ok(())
    }

    fn require_no_old_pods(&self) -> Check {
        progressing_unless(self.count("replicas") <= self.replicas(), || "old pods are still running".into())
    }

    fn common(&self) -> Check {
        progressing_unless(!has_unseen_generation(self.object), unseen)?;
        progressing_unless(!self.is("Reconciling"), || self.message_of("Reconciling"))?;
        failed_if(self.is("Stalled"), || self.message_of("Stalled"))
    }

    fn by_kind(&self, kind: &Kind) -> Check {
        match kind.as_str() {
            "Deployment.apps" => self.deployment(),
            "StatefulSet.apps" => self.stateful_set(),
            "DaemonSet.apps" => self.daemon_set(),
            "ReplicaSet.apps" => self.replica_set(),
            "Pod" => self.pod(),
            Kind::JOB => {
                failed_if(self.is("Failed"), || self.message_of("Failed"))?;
                progressing_unless(self.is("Complete"), || "the Job has not completed".into())
            }
            "Service" => {
                let has_address = self.spec["clusterIP"].as_str().is_some_and(|address| !address.is_empty());
                progressing_unless(self.spec["type"] != "LoadBalancer" || has_address, || "it has no cluster IP".into())
            }
            "PersistentVolumeClaim" => {
                progressing_unless(self.status["phase"] == "Bound", || "the claim is not bound".into())
            }
            Kind::CRD => self.definition(),
            "GatewayClass.gateway.networking.k8s.io" => self.require("Accepted"),
            "Gateway.gateway.networking.k8s.io" => self.require("Accepted").and_then(|()| self.require("Programmed")),
            _ if kind.group() == "gateway.networking.k8s.io" && kind.name().ends_with("Route") => self.route(),
            "Certificate.cert-manager.io" => {
                let has_failed = self.reason("Issuing") == "Failed"
                    && !self.is("Ready")
                    && !is_outdated(self.object, condition(self.status, "Issuing"));
                failed_if(has_failed, || self.message_of("Issuing"))?;
                self.require("Ready")
            }
            "Issuer.cert-manager.io"
            | "ClusterIssuer.cert-manager.io"
            | "ExternalSecret.external-secrets.io"
            | "SecretStore.external-secrets.io"
            | "ClusterSecretStore.external-secrets.io" => self.require("Ready"),
            "Rollout.argoproj.io" => self.rollout(),
            "CronJob.batch" | "PodDisruptionBudget.policy" => Ok(()),
            _ => progressing_unless(condition(self.status, "Ready").is_null() || self.is("Ready"), || {
                self.message_of("Ready")
            }),
        }
    }

    /// The condition must be there, true, and of this generation.
    fn require(&self, name: &str) -> Check {
        progressing_unless(!is_outdated(self.object, condition(self.status, name)), unseen)?;
        progressing_unless(self.is(name), || self.message_of(name))
    }

    /// A route that no controller has taken up has no status, and may never get one.
    fn route(&self) -> Check {
        for parent in self.status["parents"].as_array().into_iter().flatten() {
            let of_parent = HealthCheck { status: parent, ..*self };
            for name in ["Accepted", "ResolvedRefs"] {
                if !condition(parent, name).is_null() {
                    of_parent.require(name)?;
                }
            }
        }
        Ok(())
    }

    fn rollout(&self) -> Check {
        // Argo Rollouts writes the generation as a string.
        let seen = self.status["observedGeneration"].as_str().and_then(|text| text.parse().ok());
        progressing_unless(seen.is_none() || seen == self.object["metadata"]["generation"].as_i64(), unseen)?;
        let message = || {
            let text = self.status["message"].as_str().filter(|text| !text.is_empty());
            text.unwrap_or("the rollout has not finished").into()
        };
        failed_if(self.status["phase"] == "Degraded", message)?;
        progressing_unless(self.status["phase"] == "Healthy", message)
    }

    fn deployment(&self) -> Check {
        failed_if(self.reason("Progressing") == "ProgressDeadlineExceeded", || self.message_of("Progressing"))?;
        self.require_pods(self.replicas(), &[("replicas", "created"), ("updatedReplicas", "updated")])?;
        self.require_no_old_pods()?;
        self.require_pods(self.replicas(), &[("availableReplicas", "available"), ("readyReplicas", "ready")])?;
        let no_deadline = self.spec["progressDeadlineSeconds"].as_i64().is_none_or(|s| s == i64::from(i32::MAX));
        let rolled_out = self.is("Progressing") && self.reason("Progressing") == "NewReplicaSetAvailable";
        progressing_unless(no_deadline || rolled_out, || "the rollout has not finished".into())?;
        progressing_unless(self.is("Available"), || self.message_of("Available"))
    }

    fn stateful_set(&self) -> Check {
        let strategy = &self.spec["updateStrategy"];
        if strategy["type"] == "OnDelete" {
            return Ok(());
        }
        self.require_pods(self.replicas(), &[("replicas", "created"), ("readyReplicas", "ready")])?;
        self.require_no_old_pods()?;
        if let Some(partition) = strategy["rollingUpdate"]["partition"].as_i64() {
            return self.require_pods(self.replicas().saturating_sub(partition), &[("updatedReplicas", "updated")]);
        }
        self.require_pods(self.replicas(), &[("currentReplicas", "current")])?;
        progressing_unless(self.status["currentRevision"] == self.status["updateRevision"], || {
            "the rollout has not finished".into()
        })
    }

    fn daemon_set(&self) -> Check {
        progressing_unless(self.status["observedGeneration"].is_number(), || "its controller has not seen it".into())?;
        let counts = [
            ("currentNumberScheduled", "scheduled"),
            ("updatedNumberScheduled", "updated"),
            ("numberAvailable", "available"),
            ("numberReady", "ready"),
        ];
        self.require_pods(self.count("desiredNumberScheduled"), &counts)
    }

    fn replica_set(&self) -> Check {
        progressing_unless(!self.is("ReplicaFailure"), || self.message_of("ReplicaFailure"))?;
        let counts =
            [("fullyLabeledReplicas", "created"), ("availableReplicas", "available"), ("readyReplicas", "ready")];
        self.require_pods(self.replicas(), &counts)?;
        self.require_no_old_pods()
    }

    fn pod(&self) -> Check {
        if self.status["phase"] == "Succeeded" {
            return Ok(());
        }
        failed_if(self.status["phase"] == "Failed", || "the Pod has failed".into())?;
        let mut containers = self.status["containerStatuses"].as_array().into_iter().flatten();
        let crashing = containers.any(|container| container["state"]["waiting"]["reason"] == "CrashLoopBackOff");
        failed_if(crashing, || "a container keeps crashing".into())?;
        progressing_unless(self.reason("PodScheduled") != "Unschedulable", || self.message_of("PodScheduled"))?;
        let is_hook = super::Hook::read(&self.object["metadata"]).is_ok_and(|hook| hook.is_some());
        progressing_unless(!is_hook, || "the hook has not finished".into())?;
        progressing_unless(self.is("Ready"), || "the Pod is not ready".into())
    }

    fn definition(&self) -> Check {
        let refused = |name| condition(self.status, name)["status"] == "False";
        failed_if(refused("NamesAccepted"), || self.message_of("NamesAccepted"))?;
        failed_if(refused("Established") && self.reason("Established") != "Installing", || {
            self.message_of("Established")
        })?;
        progressing_unless(self.is("Established"), || "the CRD is not established".into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn health_of(group: &str, kind: &str, spec: Value, status: Value) -> &'static str {
        let object = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
        match Health::of(&Kind::new(group, kind), &object) {
            Health::Ready => "ready",
            Health::Progressing(_) => "progressing",
            Health::Failed(_) => "failed",
        }
    }

    fn with(name: &str, status: &str, reason: &str) -> Value {
        json!({"conditions": [{"type": name, "status": status, "reason": reason}]})
    }

    #[test]
    fn a_deployment_is_ready_only_when_rolled_out() {
        let spec = json!({"replicas": 2, "progressDeadlineSeconds": 600});
        let done = json!({
            "observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2,
            "conditions": [
                {"type": "Available", "status": "True"},
                {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
            ],
        });
        assert_eq!(health_of("apps", "Deployment", spec.clone(), done.clone()), "ready");
        for (field, value) in [("observedGeneration", 1), ("replicas", 3), ("updatedReplicas", 1), ("readyReplicas", 1)]
        {
            let mut status = done.clone();
            status[field] = json!(value);
            assert_eq!(health_of("apps", "Deployment", spec.clone(), status), "progressing", "{field}");
        }
        let stuck = with("Progressing", "False", "ProgressDeadlineExceeded");
        assert_eq!(health_of("apps", "Deployment", spec, stuck), "failed");
    }

    #[test]
    fn each_kind_has_its_own_rule() {
        let partitioned = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}});
        let gateways = "gateway.networking.k8s.io";
        let one_updated = json!({"replicas": 3, "readyReplicas": 3, "updatedReplicas": 1});
        for (group, kind, spec, status, expected) in [
            ("batch", "Job", json!({}), json!({"startTime": "2026-01-01T00:00:00Z"}), "progressing"),
            ("batch", "Job", json!({}), with("Complete", "True", ""), "ready"),
            ("batch", "Job", json!({}), with("Failed", "True", "BackoffLimitExceeded"), "failed"),
            ("", "Pod", json!({}), json!({"phase": "Failed"}), "failed"),
            ("", "Pod", json!({}), json!({"phase": "Succeeded"}), "ready"),
            ("", "PersistentVolumeClaim", json!({}), json!({"phase": "Pending"}), "progressing"),
            ("apps", "StatefulSet", partitioned, one_updated.clone(), "ready"),
            ("apps", "StatefulSet", json!({"replicas": 3}), one_updated, "progressing"),
            ("apps", "DaemonSet", json!({}), json!({}), "progressing"),
            (gateways, "Gateway", json!({}), with("Accepted", "True", ""), "progressing"),
            (gateways, "GatewayClass", json!({}), with("Accepted", "True", ""), "ready"),
            (gateways, "HTTPRoute", json!({}), json!({"parents": [with("Accepted", "True", "")]}), "ready"),
            (gateways, "HTTPRoute", json!({}), json!({"parents": [with("ResolvedRefs", "False", "")]}), "progressing"),
            ("cert-manager.io", "Certificate", json!({}), Value::Null, "progressing"),
            ("cert-manager.io", "Certificate", json!({}), with("Issuing", "False", "Failed"), "failed"),
            ("external-secrets.io", "ExternalSecret", json!({}), with("Ready", "True", ""), "ready"),
            ("argoproj.io", "Rollout", json!({}), json!({"observedGeneration": "2", "phase": "Healthy"}), "ready"),
            (
                "argoproj.io",
                "Rollout",
                json!({}),
                json!({"observedGeneration": "1", "phase": "Healthy"}),
                "progressing",
            ),
            ("argoproj.io", "Rollout", json!({}), json!({"phase": "Degraded"}), "failed"),
            ("a.io", "Thing", json!({}), Value::Null, "ready"),
            ("a.io", "Thing", json!({}), with("Ready", "False", "Broken"), "progressing"),
            ("a.io", "Thing", json!({}), with("Stalled", "True", "Broken"), "failed"),
        ] {
            assert_eq!(health_of(group, kind, spec, status.clone()), expected, "{kind} {status}");
        }
    }
}
