//! What things are called: kinds, objects, documents and records.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Digest, names::dns_subdomain};

pub(crate) type ClusterName = Arc<str>;

/// The cluster that towline's own credentials reach.
pub(crate) const HOME: &str = "home";

/// Every cluster has this label, with its name.
pub(crate) const CLUSTER_LABEL: &str = "towline.dev/cluster";

const GROUP: &str = "towline.dev";
/// Kubernetes' own API groups. Each is followed by `.k8s.io`.
const BUILT_IN_GROUPS: &str = "admissionregistration apiextensions apiregistration certificates coordination discovery \
                               events flowcontrol.apiserver internal.apiserver networking node rbac.authorization \
                               resource scheduling storage storagemigration";

/// A group and kind. It has no version, so an object keeps its identity when its `apiVersion` changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Kind(Arc<str>);

impl Kind {
    pub const NAMESPACE: &str = "Namespace";
    pub const CRD: &str = "CustomResourceDefinition.apiextensions.k8s.io";
    pub const JOB: &str = "Job.batch";
    pub const SECRET: &str = "Secret";
    pub const CONFIG_MAP: &str = "ConfigMap";
    pub const CLAIM: &str = "PersistentVolumeClaim";
    pub const AUTOSCALER: &str = "HorizontalPodAutoscaler.autoscaling";

    pub fn new(group: &str, name: &str) -> Self {
        Self(if group.is_empty() { name.into() } else { format!("{name}.{group}").into() })
    }

    /// The kind and the version that an `apiVersion` and a `kind` field name.
    pub fn versioned<'a>(api_version: &'a str, name: &str) -> (Self, &'a str) {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        (Self::new(group, name), version)
    }

    /// As kubectl takes it: `Deployment.apps`, `Service`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn name(&self) -> &str {
        self.0.split_once('.').map_or(&self.0, |(name, _)| name)
    }

    pub fn group(&self) -> &str {
        self.0.split_once('.').map_or("", |(_, group)| group)
    }

    pub fn api_version(&self, version: &str) -> String {
        if self.group().is_empty() { version.into() } else { format!("{}/{version}", self.group()) }
    }

    pub fn is_towlines(&self) -> bool {
        self.group() == GROUP
    }

    /// Whether the kind exists only in the planner, where one object stands for all that a controller manages.
    pub fn is_placeholder(&self) -> bool {
        self.group() == GROUP && DocumentKind::named(self.name()).is_some()
    }

    /// Whether a CRD or an aggregated server defines it. Some of those, such as Gateway API, are under `k8s.io` too.
    pub fn is_custom(&self) -> bool {
        let is_built_in = |name| BUILT_IN_GROUPS.split_whitespace().any(|known| known == name);
        self.group().contains('.')
            && !self.group().strip_suffix(".k8s.io").is_some_and(is_built_in)
            && !self.is_placeholder()
    }

    /// Whether the kind's objects run to an end, so creating one again does its work again.
    pub fn runs_once(&self) -> bool {
        matches!(self.as_str(), Self::JOB | "Pod")
    }

    /// Whether deleting an object of this kind deletes other objects with it.
    pub fn contains_objects(&self) -> bool {
        matches!(self.as_str(), Self::NAMESPACE | Self::CRD)
    }

    /// Whether deleting an object of this kind loses data that git cannot bring back.
    pub fn is_protected(&self) -> bool {
        self.contains_objects() || matches!(self.as_str(), "PersistentVolume" | Self::CLAIM)
    }
}

impl From<&str> for Kind {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ObjectId {
    pub kind: Kind,
    /// Empty for a cluster-scoped object.
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl ObjectId {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.into(), name: name.into() }
    }

    /// The value of `OBJECT_ANNOTATION`. It has no kind, since one object can be served under two.
    pub fn qualified_name(&self) -> String {
        if self.namespace.is_empty() { self.name.to_string() } else { format!("{}/{}", self.namespace, self.name) }
    }

    /// The arguments that name it to kubectl, in a shell. A Role may have a name such as `--all` or `a; b`.
    pub fn for_kubectl(&self) -> String {
        let is_plain = self.name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
        let object = if is_plain && !self.name.starts_with('-') {
            format!("{} {}", self.kind, self.name)
        } else {
            format!("'{}/{}'", self.kind, self.name.replace('\'', r"'\''"))
        };
        match &*self.namespace {
            "" => object,
            namespace => format!("-n {namespace} {object}"),
        }
    }

    /// What stands for this object in a record, where space is short.
    pub fn key(&self) -> u64 {
        Digest::of([self.kind.as_str(), &self.namespace, &self.name]).short()
    }
}

fn write_id(f: &mut fmt::Formatter<'_>, kind: &str, namespace: &str, name: &str) -> fmt::Result {
    if namespace.is_empty() { write!(f, "{kind}/{name}") } else { write!(f, "{kind}/{namespace}/{name}") }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_id(f, self.kind.name(), &self.namespace, &self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum DocumentKind {
    ManifestSync,
    ManagedService,
    VirtualKubelet,
    NodePool,
    ReplicaSet,
    Image,
    /// These three are Flux's. Each stands for a ManifestSync, under the name that it has there.
    Kustomization,
    HelmRelease,
    ResourceSet,
    /// These two are Argo CD's, in the same way.
    Application,
    ApplicationSet,
    /// The file or folder that a RepoConfig's `argocd.path` names.
    Bootstrap,
}

impl DocumentKind {
    /// towline's own kinds.
    pub const ALL: [Self; 6] =
        [Self::ManifestSync, Self::ReplicaSet, Self::NodePool, Self::ManagedService, Self::VirtualKubelet, Self::Image];

    pub const OF_FLUX: [Self; 3] = [Self::Kustomization, Self::HelmRelease, Self::ResourceSet];
    pub const OF_ARGO_CD: [Self; 3] = [Self::Application, Self::ApplicationSet, Self::Bootstrap];

    /// The kind's name, and whether its documents have a namespace.
    fn name_and_scope(self) -> (&'static str, bool) {
        match self {
            Self::ManifestSync => ("ManifestSync", false),
            Self::ManagedService => ("ManagedService", true),
            Self::VirtualKubelet => ("VirtualKubelet", true),
            Self::NodePool => ("NodePool", false),
            Self::ReplicaSet => ("ReplicaSet", true),
            Self::Image => ("Image", false),
            Self::Kustomization => ("Kustomization", true),
            Self::HelmRelease => ("HelmRelease", true),
            Self::ResourceSet => ("ResourceSet", true),
            Self::Application => ("Application", true),
            Self::ApplicationSet => ("ApplicationSet", true),
            Self::Bootstrap => ("Bootstrap", false),
        }
    }

    pub fn name(self) -> &'static str {
        self.name_and_scope().0
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub fn is_imported(self) -> bool {
        !Self::ALL.contains(&self)
    }

    pub fn placeholder(self) -> Kind {
        Kind::new(GROUP, self.name())
    }

    pub fn is_namespaced(self) -> bool {
        self.name_and_scope().1
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct DocumentId {
    pub kind: DocumentKind,
    /// Empty for kinds that have none.
    pub namespace: String,
    pub name: String,
}

impl DocumentId {
    pub fn new(kind: DocumentKind, namespace: Option<&str>, name: &str) -> Self {
        let namespace = if kind.is_namespaced() { namespace.unwrap_or("default") } else { "" };
        Self { kind, namespace: namespace.into(), name: name.into() }
    }

    pub fn placeholder(&self) -> ObjectId {
        ObjectId::new(self.kind.placeholder(), &self.namespace, &self.name)
    }

    pub fn record(&self, repo_config: &str) -> RecordName {
        let kind = self.kind.name().to_lowercase();
        let parts = [repo_config, &kind, &self.namespace, &self.name];
        RecordName(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".").into())
    }
}

impl fmt::Display for DocumentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_id(f, self.kind.name(), &self.namespace, &self.name)
    }
}

/// `<repoconfig>.<kind>[.<namespace>].<name>`, or `<repoconfig>.repoconfig`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct RecordName(Arc<str>);

impl RecordName {
    pub fn of_repo_config(name: &str) -> Self {
        Self(format!("{name}.repoconfig").into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn repo_config(&self) -> &str {
        self.0.split('.').next().unwrap_or_default()
    }

    /// `None` for a RepoConfig's own record, and for a kind that this version does not know.
    pub fn document(&self) -> Option<DocumentId> {
        let (kind, rest) = self.0.split_once('.')?.1.split_once('.')?;
        let kind = DocumentKind::ALL
            .into_iter()
            .chain(DocumentKind::OF_FLUX)
            .chain(DocumentKind::OF_ARGO_CD)
            .find(|known| known.name().eq_ignore_ascii_case(kind))?;
        let (namespace, name) = if kind.is_namespaced() { rest.split_once('.')? } else { ("", rest) };
        Some(DocumentId::new(kind, Some(namespace), name))
    }

    /// Whether a document's record could have this name. Anyone who can write an object can put any in its marks.
    pub fn is_valid(&self) -> bool {
        self.document().is_some_and(|id| id.record(self.repo_config()) == *self) && dns_subdomain(&self.0).is_ok()
    }

    /// The value of the owner label on this record's objects.
    pub fn owner_label(&self, home_uid: &str) -> Arc<str> {
        Digest::of([home_uid, &self.0]).to_string().into()
    }
}

impl From<&str> for RecordName {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for RecordName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_name_gives_its_document_back() {
        for kind in DocumentKind::ALL {
            let id = DocumentId::new(kind, Some("shop"), "web.eu");
            assert_eq!(id.record("prod").document(), Some(id));
        }
        assert_eq!(RecordName::of_repo_config("prod").document(), None);
    }

    #[test]
    fn a_name_in_a_command_is_neither_a_flag_nor_shell_code() {
        let words = |name: &str| ObjectId::new("Role".into(), "shop", name).for_kubectl();
        assert_eq!(words("system:web"), "-n shop Role system:web");
        assert_eq!(words("--all"), "-n shop 'Role/--all'");
        assert_eq!(words("it's $(bad)"), r"-n shop 'Role/it'\''s $(bad)'");
    }
}
