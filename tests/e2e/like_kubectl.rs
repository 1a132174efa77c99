//! Generated changes, applied with the real kubectl and with towline, must end in the same objects.
//!
//! `KUBECTL_CASES` sets the number of objects, and `KUBECTL_SEED` the seed.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::applying::object;
use crate::harness::*;

const KINDS: [&str; 6] = ["Deployment", "Service", "ConfigMap", "Secret", "NetworkPolicy", "Gizmo"];
/// With the OpenAPI document, which kubectl would parse again for each object, this takes many times as long.
const APPLY: [&str; 3] = ["apply", "--validate=false", "--openapi-patch=false"];

struct Generator {
    rng: Rng,
    /// Whether the last manifest repeats a key. kubectl creates such lists well, and patches them wrongly or not at all.
    has_repeats: bool,
}

impl Generator {
    fn one_of(&mut self, choices: Value) -> Value {
        self.rng.choice(choices.as_array().unwrap()).unwrap().clone()
    }

    /// Each field is missing, null, or one of its choices.
    fn fields(&mut self, choices: Value) -> Value {
        let mut map = json!({});
        for (key, choices) in choices.as_object().unwrap() {
            match self.rng.u8(..8) {
                0 | 1 => {}
                2 => map[key] = Value::Null,
                _ => map[key] = self.one_of(choices.clone()),
            }
        }
        map
    }

    fn strings(&mut self) -> Value {
        self.fields(json!({"a": ["", "eA==", "eQ=="], "b": ["", "eA=="]}))
    }

    fn labels(&mut self) -> Value {
        self.fields(json!({"a": ["", "x", "y"], "b": ["x"]}))
    }

    /// Some of the items, in any order.
    fn some_of(&mut self, items: Value) -> Value {
        let mut items = items.as_array().unwrap().clone();
        self.rng.shuffle(&mut items);
        items.truncate(self.rng.usize(..=items.len()));
        items.into()
    }

    /// Some of the items, and now and then `repeat`, which has the key of one of them.
    fn keyed(&mut self, items: Value, repeat: Value) -> Value {
        if self.rng.u8(..16) > 0 {
            return self.some_of(items);
        }
        self.has_repeats = true;
        let mut items = items.as_array().unwrap().clone();
        items.push(repeat);
        self.rng.shuffle(&mut items);
        items.into()
    }

    fn container(&mut self, name: &str) -> Value {
        let from_field = json!({"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
        let first = self.one_of(json!([{"name": "A", "value": "1"}, {"name": "A", "value": ""}, from_field]));
        let env = self.keyed(json!([first, {"name": "B", "value": "2"}]), json!({"name": "A", "value": "$(A):2"}));
        let protocol = self.one_of(json!(["TCP", "UDP"]));
        let ports = json!([{"containerPort": 80}, {"containerPort": 53, "name": "dns"}]);
        let ports = self.keyed(ports, json!({"containerPort": 53, "name": "again", "protocol": protocol}));
        let limits = self.fields(json!({"cpu": [1, 0.5, 2.0, "500m"], "memory": [1e9, "1Gi"]}));
        let probes = json!([{"httpGet": {"port": 80}}, {"tcpSocket": {"port": 80.0}}, {"exec": {"command": ["true"]}}]);
        let choices = json!({
            "env": [env], "ports": [ports], "livenessProbe": probes, "args": [[], ["a"], ["a", "b"]],
            "resources": [{}, self.fields(json!({"limits": [limits]}))],
            "securityContext": [{}, {"runAsUser": 1}, {"capabilities": {}}, {"capabilities": {"drop": ["ALL"]}}],
        });
        let mut container = self.fields(choices);
        container["name"] = json!(name);
        container["image"] = self.one_of(json!(["example.com/a:1", "example.com/a:2"]));
        container
    }

    fn deployment(&mut self) -> Value {
        let volume = self.one_of(json!([
            {"name": "v", "emptyDir": {}}, {"name": "v", "emptyDir": {"medium": "Memory"}},
            {"name": "v", "configMap": {"name": "c"}}, {"name": "v", "secret": {"secretName": "s"}},
        ]));
        let alias = json!({"ip": "10.0.0.1", "hostnames": ["a"]});
        let choices = json!({
            "volumes": [[], [volume]], "nodeSelector": [self.labels()], "securityContext": [{}, {"fsGroup": 1}],
            "imagePullSecrets": [self.keyed(json!([{"name": "a"}, {"name": "b"}]), json!({"name": "a"}))],
            "hostAliases": [self.keyed(json!([alias]), json!({"ip": "10.0.0.1", "hostnames": ["b"]}))],
            "tolerations": [[], [{"operator": "Exists"}]], "terminationGracePeriodSeconds": [5, 10.0],
            "affinity": [{}, {"nodeAffinity": {}}],
        });
        let mut pod = self.fields(choices);
        let mut containers = vec![self.container("app")];
        if self.rng.bool() {
            containers.push(self.container("side"));
        }
        pod["containers"] = containers.into();
        let annotations = self.strings();
        let mut metadata = self.fields(json!({"annotations": [annotations], "creationTimestamp": [null]}));
        metadata["labels"] = json!({"app": "web"});
        let mut spec = self.fields(json!({
            "minReadySeconds": [0, 5.0],
            "strategy": [{"type": "Recreate"}, {"type": "RollingUpdate"}, {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}}],
        }));
        spec["replicas"] = json!(0);
        spec["selector"] = json!({"matchLabels": {"app": "web"}});
        spec["template"] = json!({"metadata": metadata, "spec": pod});
        json!({"spec": spec})
    }

    fn service(&mut self) -> Value {
        let mut spec = self.one_of(json!([
            {}, {"type": "ClusterIP", "clusterIP": ""}, {"type": "NodePort"}, {"type": null},
            {"type": "NodePort", "externalTrafficPolicy": "Local"}, {"type": "LoadBalancer", "clusterIP": ""},
            {"type": "ExternalName", "externalName": "example.com"}, {"sessionAffinity": "ClientIP"},
        ]));
        spec["selector"] = self.labels();
        spec["ports"] = self.one_of(json!([
            [{"port": 80}], [{"port": 81, "name": "a", "targetPort": "http", "nodePort": null}],
            [{"port": 80.0, "name": "a", "protocol": null}, {"port": 443, "name": "b", "protocol": "TCP"}],
        ]));
        json!({"spec": spec})
    }

    fn gizmo(&mut self) -> Value {
        let x = self.rng.u8(..2);
        let inner = self.fields(json!({"x": [1, 2.0], "y": ["", "y"]}));
        let choices = json!({
            "size": [1, 2.0], "ratio": [0.5, 1.0], "mode": ["slow", "fast"], "maybe": ["", "x"], "args": [[], ["a"]],
            "inner": [{}, inner], "map": [self.strings()], "tags": [self.some_of(json!(["a", "b"]))],
            "parts": [self.some_of(json!([{"name": "a", "x": x}, {"name": "b"}]))],
            "free": [{}, {"deep": {}}, {"deep": self.strings(), "list": []}, {"deep": 1}],
        });
        json!({"spec": self.fields(choices)})
    }

    fn manifest(&mut self, group: &str, kind: &str, name: &str) -> Value {
        self.has_repeats = false;
        let data = json!({"data": [self.strings()]});
        let (api_version, mut rest) = match kind {
            "Deployment" => ("apps/v1".into(), self.deployment()),
            "Service" => ("v1".into(), self.service()),
            "ConfigMap" | "Secret" => ("v1".into(), self.fields(data)),
            "NetworkPolicy" => {
                let mut spec = self.fields(json!({"ingress": [[], [{}], [{"from": [{"podSelector": {}}]}]]}));
                spec["podSelector"] = self.one_of(json!([{}, {"matchLabels": {}}, {"matchLabels": {"a": "b"}}]));
                ("networking.k8s.io/v1".into(), json!({"spec": spec}))
            }
            _ => (format!("{group}/v1"), self.gizmo()),
        };
        let metadata = json!({"labels": [self.labels()], "annotations": [self.strings()]});
        rest["metadata"] = self.fields(metadata);
        object(&api_version, kind, name, rest)
    }
}

/// A CRD for the kind Gizmo in the test's own group, with a `spec` of these fields in each version. The last is stored.
pub fn gizmo_crd(w: &World, versions: &[(&str, Value)]) -> Value {
    let mut served = Vec::new();
    for (index, (name, fields)) in versions.iter().enumerate() {
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
        let is_last = index + 1 == versions.len();
        served.push(json!({"name": name, "served": true, "storage": is_last, "schema": {"openAPIV3Schema": schema}}));
    }
    let group = format!("{}.example.com", w.name);
    let names = json!({"kind": "Gizmo", "plural": "gizmos"});
    let spec = json!({"group": group, "scope": "Namespaced", "names": names, "versions": served});
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("gizmos.{group}"), json!({"spec": spec}))
}

pub fn gizmo_fields() -> Value {
    let (string, integer) = (json!({"type": "string"}), json!({"type": "integer"}));
    let part = json!({"type": "object", "required": ["name"], "properties": {"name": string, "x": integer}});
    json!({
        "size": integer, "ratio": {"type": "number"}, "mode": {"type": "string", "default": "slow"},
        "maybe": {"type": "string", "nullable": true}, "args": {"type": "array", "items": string},
        "inner": {"type": "object", "properties": {"x": integer, "y": string}},
        "map": {"type": "object", "additionalProperties": string},
        "tags": {"type": "array", "items": string, "x-kubernetes-list-type": "set"},
        "parts": {"type": "array", "items": part, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    })
}

/// Without each tool's marks, and what the server allocates.
fn comparable(mut object: Value) -> Value {
    let mut metadata = json!({"labels": {}, "annotations": {}});
    for map in ["labels", "annotations"] {
        for (key, value) in object["metadata"][map].as_object().into_iter().flatten() {
            if !key.starts_with("towline.dev/") && !key.contains("kubernetes.io/") {
                metadata[map][key] = value.clone();
            }
        }
    }
    object["metadata"] = metadata;
    object["status"] = Value::Null;
    // The server records no owner for an empty keyed list, so one that leaves git stays.
    if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut) {
        spec.retain(|key, value| !(matches!(key.as_str(), "tags" | "parts") && *value == json!([])));
    }
    for pointer in ["clusterIP", "clusterIPs", "ports/0/nodePort", "ports/1/nodePort"] {
        if let Some(allocated) = object.pointer_mut(&format!("/spec/{pointer}")) {
            *allocated = json!("allocated");
        }
    }
    object
}

fn objects(api: &Api, group: &str) -> BTreeMap<String, Value> {
    let mut objects = BTreeMap::new();
    for kind in KINDS {
        for object in api.list(&kind.replace("Gizmo", &format!("Gizmo.{group}"))) {
            objects.insert(object["metadata"]["name"].as_str().unwrap().into(), object);
        }
    }
    objects
}

fn differences(pointer: &str, kubectl: Option<&Value>, towline: Option<&Value>) -> Vec<String> {
    let steps: Vec<String> = match (kubectl, towline) {
        _ if kubectl == towline => return Vec::new(),
        (Some(Value::Object(one)), Some(Value::Object(other))) => {
            one.keys().chain(other.keys().filter(|key| !one.contains_key(*key))).cloned().collect()
        }
        (Some(Value::Array(one)), Some(Value::Array(other))) if one.len() == other.len() => {
            (0..one.len()).map(|index| index.to_string()).collect()
        }
        _ => {
            let [kubectl, towline] = [kubectl, towline].map(|value| value.map_or("nothing".into(), Value::to_string));
            return vec![format!("{pointer}: kubectl has {kubectl}, and towline {towline}")];
        }
    };
    let mut found = Vec::new();
    for step in steps.iter().map(|step| format!("/{step}")) {
        let [kubectl, towline] = [kubectl, towline].map(|value| value?.pointer(&step));
        found.extend(differences(&format!("{pointer}{step}"), kubectl, towline));
    }
    found
}

struct Case {
    name: String,
    manifests: [Value; 2],
    /// Whether kubectl would patch it wrongly, and so creates the second manifest anew.
    is_created_anew: bool,
}

fn cases(group: &str) -> Vec<Case> {
    let mut generator = Generator { rng: Rng::with_seed(setting("KUBECTL_SEED", 1) as u64), has_repeats: false };
    let kinds = KINDS.iter().chain(&["Deployment", "Deployment", "Gizmo"]).cycle();
    let mut cases = Vec::new();
    for (index, kind) in kinds.take(setting("KUBECTL_CASES", 36)).enumerate() {
        let name = format!("case-{index}");
        let before = generator.manifest(group, kind, &name);
        let had_repeats = generator.has_repeats;
        let after = generator.manifest(group, kind, &name);
        // kubectl turns a null within a new list item into a zero, though it drops one everywhere else.
        let side = "/spec/template/spec/containers/1";
        let adds_null =
            before.pointer(side).is_none() && after.pointer(side).is_some_and(|c| c.to_string().contains("null"));
        let is_created_anew = had_repeats || generator.has_repeats || adds_null;
        cases.push(Case { name, manifests: [before, after], is_created_anew });
    }
    cases
}

fn stream<'a>(cases: impl IntoIterator<Item = &'a Case>, step: usize) -> String {
    cases.into_iter().map(|case| format!("---\n{}\n", case.manifests[step])).collect()
}

fn kubectl(w: &World, namespace: &str, verb: &[&str], manifests: &str) {
    if !manifests.is_empty() {
        let file = w.write("kubectl.yaml", &format!("# YAML\n{manifests}"));
        w.cluster.kubectl(&[verb, &["-n", namespace, "-f", file.to_str().unwrap()]].concat()).ok();
    }
}

/// Who applies the first manifest of each pair in towline's namespace.
#[derive(PartialEq)]
enum First {
    Towline,
    Kubectl,
    /// towline does, after a manager that stays in `managedFields` has created the same object.
    TowlineAfterAnother,
}

fn ends_as_with_kubectl(first: First) {
    let w = World::new();
    let (group, control) = (format!("{}.example.com", w.name), format!("{}-control", w.name));
    w.apply(object("v1", "Namespace", &control, json!({})));
    w.apply(gizmo_crd(&w, &[("v1", gizmo_fields())]));
    w.path(&format!("Gizmo.{group}/served"));
    w.repo.write("sync.yaml", manifest_sync("web", "app"));
    let cases = cases(&group);
    let sync_and_compare = |step: usize| {
        w.repo.write("app/all.yaml", stream(&cases, step)).commit();
        w.sync().ok();
        let (theirs, ours) = (objects(&w.within(&control), &group), objects(&w, &group));
        let mut report = String::new();
        for Case { name, manifests: [before, after], .. } in &cases {
            let found = differences("", Some(&comparable(theirs[name].clone())), Some(&comparable(ours[name].clone())));
            if !found.is_empty() {
                report += &format!("{name}: {}\n  before: {before}\n  after: {after}\n", found.join("\n"));
            }
        }
        assert!(report.is_empty(), "at step {step}:\n{report}");
    };

    kubectl(&w, &control, &APPLY, &stream(&cases, 0));
    if first != First::Towline {
        let manager = if first == First::Kubectl { "kubectl-client-side-apply" } else { "retired" };
        kubectl(&w, &w.name, &[&APPLY[..], &["--field-manager", manager]].concat(), &stream(&cases, 0));
    }
    if first != First::Kubectl {
        sync_and_compare(0);
    }
    kubectl(&w, &control, &["delete", "--wait=false"], &stream(cases.iter().filter(|case| case.is_created_anew), 0));
    kubectl(&w, &control, &APPLY, &stream(&cases, 1));
    sync_and_compare(1);

    let settled = objects(&w, &group);
    w.sync().ok();
    for (name, again) in objects(&w, &group) {
        let before = &settled[&name];
        // A Deployment's controller may still be writing its status.
        let version = if again["kind"] == "Deployment" { "generation" } else { "resourceVersion" };
        assert_eq!(again["metadata"][version], before["metadata"][version], "a restart changed {before}\ninto {again}");
    }
}

#[test]
fn generated_changes_end_as_with_kubectl() {
    ends_as_with_kubectl(First::Towline);
}

#[test]
fn generated_changes_in_the_adopting_commit_end_as_with_kubectl() {
    ends_as_with_kubectl(First::Kubectl);
}

#[test]
fn generated_changes_to_fields_that_a_stale_manager_shares_end_as_with_kubectl() {
    ends_as_with_kubectl(First::TowlineAfterAnother);
}
