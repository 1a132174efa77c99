//! What a cluster serves.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use super::{DocumentKind, Kind};

static PLACEHOLDERS: LazyLock<BTreeMap<Kind, Vec<Resource>>> = LazyLock::new(|| {
    let resource = |of: DocumentKind| Resource {
        kind: of.placeholder(),
        version: "v1alpha1".into(),
        plural: String::new(),
        namespaced: of.is_namespaced(),
        has_status: true,
    };
    DocumentKind::ALL.into_iter().map(|of| (of.placeholder(), vec![resource(of)])).collect()
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Resource {
    pub kind: Kind,
    pub version: String,
    pub plural: String,
    pub namespaced: bool,
    /// Whether the kind can have a status. Without one, its metadata says all that towline needs.
    pub has_status: bool,
}

impl Resource {
    /// The URL path of a namespace's collection, or with an empty namespace that of the whole cluster.
    pub fn collection(&self, namespace: &str) -> String {
        let root = if self.kind.group().is_empty() { "api" } else { "apis" };
        let api = self.kind.api_version(&self.version);
        match namespace {
            "" => format!("/{root}/{api}/{}", self.plural),
            _ => format!("/{root}/{api}/namespaces/{namespace}/{}", self.plural),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ApiResources {
    /// The served versions of each kind, the preferred one first.
    pub kinds: BTreeMap<Kind, Vec<Resource>>,
    /// Groups whose server did not answer. A kind of theirs that is missing here may still have objects.
    pub stale_groups: BTreeSet<String>,
}

impl ApiResources {
    pub fn preferred(&self, kind: &Kind) -> Option<&Resource> {
        PLACEHOLDERS.get(kind).or(self.kinds.get(kind))?.first()
    }

    pub fn resource(&self, kind: &Kind, version: &str) -> Option<&Resource> {
        PLACEHOLDERS.get(kind).or(self.kinds.get(kind))?.iter().find(|resource| resource.version == version)
    }

    /// Why `resource` found nothing, and the way out.
    pub fn explain_missing(&self, kind: &Kind, version: &str) -> String {
        let wanted = format!("{} in {}", kind.name(), kind.api_version(version));
        let alike = |known: &&Kind| known.name().eq_ignore_ascii_case(kind.name());
        let near = self.preferred(kind).or_else(|| self.preferred(self.kinds.keys().find(alike)?));
        match near {
            _ if self.stale_groups.contains(kind.group()) => format!("the server for {wanted} is not answering"),
            Some(Resource { kind, version, .. }) => format!(
                "the cluster does not serve {wanted}; it has {} in {}. Correct the manifest, or install the CRD",
                kind.name(),
                kind.api_version(version)
            ),
            None => format!("the cluster does not serve {wanted}; it is applied once its CRD is installed"),
        }
    }
}

/// What a chart may ask of a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Capabilities {
    /// Such as `v1.34.3`.
    pub version: String,
    /// By API version, such as `apps/v1`.
    pub kinds: BTreeMap<String, BTreeSet<ServedKind>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ServedKind {
    pub kind: String,
    /// Such as `deployments`, or for a subresource `deployments/scale`.
    pub plural: String,
    pub namespaced: bool,
}

impl Capabilities {
    /// Such as `apps/v1` and `apps/v1/Deployment`.
    pub fn apis(&self) -> BTreeSet<String> {
        let mut apis = BTreeSet::new();
        for (api_version, kinds) in &self.kinds {
            apis.insert(api_version.clone());
            apis.extend(kinds.iter().map(|served| format!("{api_version}/{}", served.kind)));
        }
        apis
    }

    /// The URL path of an object, if its kind is served in any version.
    pub fn path(&self, kind: &Kind, namespace: &str, name: &str) -> Option<String> {
        for (api_version, kinds) in &self.kinds {
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            if group != kind.group() {
                continue;
            }
            if let Some(served) = kinds.iter().find(|it| it.kind == kind.name() && !it.plural.contains('/')) {
                let resource = Resource {
                    kind: kind.clone(),
                    version: version.into(),
                    plural: served.plural.clone(),
                    namespaced: served.namespaced,
                    has_status: false,
                };
                let name: String = url::form_urlencoded::byte_serialize(name.as_bytes()).collect();
                return Some(format!("{}/{name}", resource.collection(if served.namespaced { namespace } else { "" })));
            }
        }
        None
    }
}
