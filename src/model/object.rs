//! An object that a document wants, checked once and kept as compact bytes.

use std::{fmt, sync::Arc};

use serde_json::Value;

use super::encoding::decode_base64;
use super::{
    ApiResources, Destination, Diagnostic, Digest, Escapes, Hook, Kind, ObjectId, Position, Secrets, has_variables,
    is_encrypted,
    json::{check_readable, remove},
    marks::{ApplyRule, HELM_MANAGED_BY, HELM_RELEASE_NAME, HELM_RELEASE_NAMESPACE, PruneRule, Rules},
    names::dns_label,
};

/// Where an object was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub path: Arc<str>,
    pub position: Option<Position>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position {
            Some(position) => write!(f, "{}:{}", self.path, position.line),
            None => f.write_str(&self.path),
        }
    }
}

/// What the planner needs to know of an object's content.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    /// The object declares `spec.replicas`.
    Scaled,
    /// A HorizontalPodAutoscaler, and the kind and name that it scales.
    Autoscaler(Kind, Arc<str>),
    /// A CRD, and the kind that it defines.
    Definition(Kind),
    /// A Job that the cluster removes once it has finished.
    ExpiringJob,
}

#[derive(Clone, Debug)]
pub(crate) struct Object {
    pub kind: Kind,
    pub version: Box<str>,
    pub namespace: Option<Arc<str>>,
    pub name: Arc<str>,
    pub origin: Origin,
    pub rules: Rules,
    pub role: Role,
    pub digest: Digest,
    /// Documents share the object if this is the same for them.
    pub shared_digest: Option<Digest>,
    json: Box<str>,
    secrets: Secrets,
}

const FLUX_OWNER_LABELS: [&str; 6] = [
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
    "resourceset.fluxcd.controlplane.io/name",
    "resourceset.fluxcd.controlplane.io/namespace",
];

/// Why a manifest is no object, and the keys that lead to the offending field.
#[derive(Debug)]
pub(crate) struct Malformed {
    pub field: Vec<String>,
    pub message: String,
}

fn malformed<T>(field: &[&str], message: impl Into<String>) -> Result<T, Malformed> {
    Err(Malformed { field: field.iter().map(|&key| key.into()).collect(), message: message.into() })
}

fn required<'a>(value: &'a Value, field: &[&str]) -> Result<&'a str, Malformed> {
    match field.iter().fold(value, |value, key| &value[key]) {
        Value::String(text) if !text.is_empty() => Ok(text),
        Value::Null | Value::String(_) => malformed(field, format!("the object has no `{}`", field.join("."))),
        _ => malformed(field, format!("`{}` must be a string; put it in quotes", field.join("."))),
    }
}

/// Never quotes a value: it may be a Secret's.
fn strings<'a>(value: &'a Value, field: &[&str]) -> Result<Vec<(&'a str, &'a str)>, Malformed> {
    let entry = |(key, value): (&'a String, &'a Value)| match value {
        Value::String(text) => Ok((key.as_str(), text.as_str())),
        Value::Null => Ok((key.as_str(), "")),
        _ => {
            let message = format!("`{key}` in `{}` must be a string; put it in quotes", field.join("."));
            malformed(&[field, &[key]].concat(), message)
        }
    };
    match field.iter().fold(value, |value, key| &value[key]) {
        Value::Null => Ok(Vec::new()),
        Value::Object(map) => map.iter().map(entry).collect(),
        _ => malformed(field, format!("`{}` must be a map of strings", field.join("."))),
    }
}

fn check_secret(value: &Value) -> Result<(), Malformed> {
    strings(value, &["stringData"])?;
    match strings(value, &["data"])?
        .into_iter()
        .find(|(_, text)| decode_base64(text).is_none() && !has_variables(text) && !is_encrypted(text))
    {
        Some((key, _)) => {
            malformed(&["data", key], format!("`{key}` in `data` is not base64; plain text goes in `stringData`"))
        }
        None => Ok(()),
    }
}

fn role(kind: &Kind, spec: &Value) -> Role {
    let text = |pointer| spec.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    match kind.as_str() {
        Kind::CRD => Role::Definition(Kind::new(text("/group"), text("/names/kind"))),
        Kind::JOB if !spec["ttlSecondsAfterFinished"].is_null() => Role::ExpiringJob,
        Kind::AUTOSCALER => {
            let (kind, _) = Kind::versioned(text("/scaleTargetRef/apiVersion"), text("/scaleTargetRef/kind"));
            Role::Autoscaler(kind, text("/scaleTargetRef/name").into())
        }
        _ if spec["replicas"].is_number() => Role::Scaled,
        _ => Role::Plain,
    }
}

/// Leaves out the marks that only say which release or which of Flux's objects it came with. Flux lets two
/// Kustomizations apply one object of any kind, and repositories rely on that.
fn shared_digest(kind: &Kind, value: &Value) -> Option<Digest> {
    if !kind.contains_objects() && value["metadata"]["labels"][FLUX_OWNER_LABELS[0]].is_null() {
        return None;
    }
    let mut metadata = value["metadata"].clone();
    for key in FLUX_OWNER_LABELS {
        remove(&mut metadata, "/labels", key);
    }
    remove(&mut metadata, "/labels", HELM_MANAGED_BY);
    for key in [HELM_RELEASE_NAME, HELM_RELEASE_NAMESPACE] {
        remove(&mut metadata, "/annotations", key);
    }
    if let Some(fields) = metadata.as_object_mut() {
        fields.retain(|_, field| !field.is_null() && field.as_object().is_none_or(|map| !map.is_empty()));
    }
    if kind.contains_objects() {
        return Some(Digest::of([metadata.to_string(), value["spec"].to_string()]));
    }
    let fields = value.as_object()?.iter().filter(|(key, _)| *key != "metadata");
    Some(Digest::of(fields.map(|(key, field)| format!("{key} {field}")).chain([metadata.to_string()])))
}

impl Object {
    pub fn new(value: &Value, origin: Origin) -> Result<Self, Malformed> {
        let api_version = required(value, &["apiVersion"])?;
        let kind_name = required(value, &["kind"])?;
        if kind_name.contains('.') {
            return malformed(&["kind"], "a kind has no dots; its group goes in `apiVersion`");
        }
        if !kind_name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') && !has_variables(kind_name) {
            return malformed(&["kind"], "a kind has only ASCII letters, digits and `-`; remove any space");
        }
        let (kind, version) = Kind::versioned(api_version, kind_name);
        // The cluster names any other kind in the wrong case, but this one's values would be shown before that.
        if kind.as_str() != Kind::SECRET && kind.as_str().eq_ignore_ascii_case(Kind::SECRET) {
            return malformed(&["kind"], format!("unknown kind `{kind}`; did you mean `Secret`?"));
        }
        let generates_name = value["metadata"]["name"].is_null()
            && value["metadata"]["generateName"].is_string()
            && matches!(Hook::read(&value["metadata"]), Ok(Some(_)));
        let name = required(value, &["metadata", if generates_name { "generateName" } else { "name" }])?;
        if (name.contains(['/', '%']) && !has_variables(name)) || matches!(name, "." | "..") {
            return malformed(&["metadata", "name"], "a name cannot be `.` or `..`, or contain `/` or `%`");
        }
        let metadata = &value["metadata"];
        let namespace = match &metadata["namespace"] {
            Value::Null => None,
            Value::String(text) if text.is_empty() => None,
            _ => Some(required(value, &["metadata", "namespace"])?),
        };
        if let Some(Err(message)) = namespace.filter(|text| !has_variables(text)).map(dns_label) {
            return malformed(&["metadata", "namespace"], format!("the namespace {message}"));
        }
        strings(value, &["metadata", "labels"])?;
        strings(value, &["metadata", "annotations"])?;
        if kind.as_str() == Kind::SECRET {
            check_secret(value)?;
        }
        let rules =
            Rules::read(metadata).or_else(|bad| malformed(&["metadata", "annotations", &bad.key], bad.message))?;
        let json: Box<str> = value.to_string().as_str().into();
        check_readable(&json).or_else(|why| malformed(&[], why))?;
        Ok(Self {
            role: role(&kind, &value["spec"]),
            shared_digest: shared_digest(&kind, value),
            kind,
            version: version.into(),
            namespace: namespace.map(Arc::from),
            name: name.into(),
            origin,
            rules: Rules { generates_name, ..rules },
            digest: Digest::of([&*json]),
            json,
            secrets: Secrets::default(),
        })
    }

    /// The manifest as it was written.
    pub fn value(&self) -> Value {
        super::json::parse(self.json.as_bytes()).expect("`new` has checked that it can be read")
    }

    /// In bytes of JSON.
    pub fn size(&self) -> usize {
        self.json.len()
    }

    /// The decrypted values that the object holds.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// Notes which of the `decrypted` values the object holds.
    pub fn with_secrets(mut self: Arc<Self>, decrypted: &Secrets) -> Arc<Self> {
        if !decrypted.is_empty() {
            let held = decrypted.held_by(&self.value());
            Arc::make_mut(&mut self).secrets.extend(&held);
        }
        self
    }

    /// Masks a Secret's values, and decrypted ones, in a form of this object: its manifest, or what a cluster has.
    pub fn masked(&self, value: &mut Value) {
        self.secrets.mask(value);
        self.secrets.mask_keys(value);
    }

    /// A digest that may be stored: unlike `digest`, it is no hash of a secret value.
    pub fn public_digest(&self) -> Digest {
        if self.secrets.is_empty() && self.kind.as_str() != Kind::SECRET {
            return self.digest;
        }
        let mut value = self.without_generated();
        self.secrets.mask_for_digest(&mut value);
        self.secrets.mask_keys(&mut value);
        Digest::of([value.to_string()])
    }

    /// Notes the JSON pointers of fields that differ at each render.
    pub fn with_generated(mut self, pointers: Vec<String>) -> Self {
        self.rules.ignore.extend(pointers.iter().cloned());
        self.rules.generated = pointers;
        self.digested()
    }

    /// `value` must differ from the object's manifest in nothing that the other fields are read from.
    pub fn with_images_of(&self, value: &Value) -> Self {
        let json: Box<str> = value.to_string().into();
        Self { digest: Digest::of([&*json]), json, ..self.clone() }.digested()
    }

    fn digested(self) -> Self {
        if self.rules.generated.is_empty() {
            return self;
        }
        Self { digest: Digest::of([self.without_generated().to_string()]), ..self }
    }

    /// The manifest with null for each generated field.
    fn without_generated(&self) -> Value {
        let mut value = self.value();
        for pointer in &self.rules.generated {
            if let Some(field) = value.pointer_mut(pointer) {
                *field = Value::Null;
            }
        }
        value
    }

    /// Whether it is a hook that is deleted and created again for each run. What would lose data, or have a
    /// generated value replaced, is updated like any other object.
    pub fn is_rerun(&self) -> bool {
        let Rules { hook, apply, prune, ignore, .. } = &self.rules;
        let holds_data = self.kind.is_protected() || self.kind.as_str() == Kind::SECRET;
        let is_kept = holds_data || *prune == PruneRule::Never || !ignore.is_empty();
        hook.is_some() && *apply != ApplyRule::Once && (self.kind.runs_once() || !is_kept)
    }

    /// Whether the object is a Secret with a value that git cannot bring back.
    pub fn is_generated_secret(&self) -> bool {
        self.kind.as_str() == Kind::SECRET && (self.rules.holds_generated || !self.rules.generated.is_empty())
    }

    pub fn has_variables(&self) -> bool {
        has_variables(&self.json)
    }

    pub fn for_cluster(self: &Arc<Self>, destination: &Destination) -> Result<Arc<Self>, Diagnostic> {
        if !self.has_variables() {
            return Ok(self.clone());
        }
        let Origin { path, position } = &self.origin;
        let mut value = self.value();
        let diagnostic = |field: Vec<String>, message: String| {
            let message = self.secrets.scrub(&message);
            let message = format!("{}/{}: {}: {message}", self.kind.name(), self.name, field.join("."));
            Diagnostic { path: path.to_string(), position: *position, message }
        };
        destination.expand(&mut value, Escapes::Resolve).map_err(|(field, message)| diagnostic(field, message))?;
        let expanded = Self::new(&value, self.origin.clone()).map_err(|bad| diagnostic(bad.field, bad.message))?;
        Ok(Arc::new(Self { rules: self.rules.clone(), secrets: self.secrets.clone(), ..expanded }.digested()))
    }

    /// A kind that the cluster does not serve counts as namespaced until it does.
    pub fn id(&self, api_resources: &ApiResources, default_namespace: &Arc<str>) -> ObjectId {
        let namespace = match api_resources.preferred(&self.kind) {
            Some(resource) if !resource.namespaced => Arc::default(),
            _ => self.namespace.as_ref().unwrap_or(default_namespace).clone(),
        };
        ObjectId { kind: self.kind.clone(), namespace, name: self.name.clone() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::model::fuzz::{mutated_yaml, seeded};

    fn object(value: &Value) -> Result<Object, Malformed> {
        Object::new(value, Origin { path: "a.yaml".into(), position: None })
    }

    #[test]
    fn a_manifest_that_could_not_be_read_again_is_refused() {
        let with = |spec: Value| {
            let mut value = json!({"apiVersion": "a.io/v1", "kind": "A", "metadata": {"name": "a"}});
            value["spec"] = spec;
            object(&value)
        };
        let key = json!({"$serde_json::private::RawValue": "1"});
        assert!(with(key.to_string().into()).is_ok());
        assert!(with(key).unwrap_err().message.contains("rename it"));
        let deep = (0..512).fold(Value::Null, |inner, _| Value::Array(vec![inner]));
        assert!(with(deep).unwrap_err().message.contains("levels of nesting"));
    }

    const MANIFESTS: &str = "
apiVersion: batch/v1
kind: Job
metadata:
  generateName: a-
  annotations: {helm.sh/hook: 'pre-install, test', helm.sh/hook-weight: '-5', helm.sh/resource-policy: keep}
status: {conditions: [{type: Failed, status: 'True', message: a}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: a
  namespace: b
  labels: {kustomize.toolkit.fluxcd.io/name: k}
  annotations: {towline.dev/wave: '2', towline.dev/prune: never, argocd.argoproj.io/sync-options: Delete=confirm}
spec: {replicas: 2, updateStrategy: {rollingUpdate: {partition: 1}}}
status: {replicas: 2, readyReplicas: 2}
---
apiVersion: v1
kind: Secret
metadata: {name: '${towline.cluster.name}', annotations: {towline.dev/ignore: '/data/a~1b, /type'}}
data: {a: YQ==}";

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_manifest_that_is_accepted_reads_back_and_has_the_same_rules_when_it_is_live(
            value in mutated_yaml(&[MANIFESTS]),
        ) {
            let Ok(object) = object(&value) else { return Ok(()) };
            let (_, live) = crate::model::Live::read(&object.kind, &value);
            prop_assert!(live.is_protected_as(&object.rules) && live.wave == object.rules.wave);
            prop_assert_eq!(object.value(), value);
        }
    }
}
