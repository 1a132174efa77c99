//! Reading what a cluster serves. kube's own discovery hides that a group is stale, so its objects would look gone.

use std::collections::BTreeMap;

use kube::core::discovery::v2::{APIGroupDiscovery, APIGroupDiscoveryList, APIResourceDiscovery};

use super::{Api, ApiError};
use crate::model::{ApiResources, Capabilities, Cause, Kind, Resource, ServedKind, json::text};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";

async fn groups(api: &Api) -> Result<Vec<APIGroupDiscovery>, ApiError> {
    let read = |path| api.get_as::<APIGroupDiscoveryList>(path, AGGREGATED);
    let (core, others) = tokio::try_join!(read("/api"), read("/apis"))?;
    Ok(core.items.into_iter().chain(others.items).collect())
}

fn name_of(group: &APIGroupDiscovery) -> &str {
    group.metadata.as_ref().and_then(|metadata| metadata.name.as_deref()).unwrap_or_default()
}

/// A group whose server is down still counts, or a chart would drop its objects of that group.
pub(crate) async fn capabilities(api: &Api) -> Result<Capabilities, ApiError> {
    let (version, groups) = tokio::try_join!(api.get("/version"), groups(api))?;
    let mut kinds = BTreeMap::new();
    for group in &groups {
        for version in &group.versions {
            let api_version = Kind::new(name_of(group), "").api_version(version.version.as_deref().unwrap_or_default());
            kinds.insert(api_version, version.resources.iter().flat_map(served_kinds).collect());
        }
    }
    Ok(Capabilities { version: text(&version["gitVersion"]).into(), kinds })
}

/// Helm counts the kinds of subresources too, such as `apps/v1/Scale`.
fn served_kinds(resource: &APIResourceDiscovery) -> Vec<ServedKind> {
    let plural = resource.resource.clone().unwrap_or_default();
    let namespaced = resource.scope.as_deref() == Some("Namespaced");
    let mut all = vec![(&resource.response_kind, plural.clone())];
    for sub in &resource.subresources {
        all.push((&sub.response_kind, format!("{plural}/{}", sub.subresource.as_deref().unwrap_or_default())));
    }
    let mut served: Vec<ServedKind> = Vec::new();
    for (kind, plural) in all {
        if let Some(kind) = kind.as_ref().and_then(|kind| kind.kind.clone())
            && served.iter().all(|known| known.kind != kind)
        {
            served.push(ServedKind { kind, plural, namespaced });
        }
    }
    served
}

pub(crate) async fn discover(api: &Api) -> Result<ApiResources, ApiError> {
    let mut api_resources = ApiResources::default();
    for group in groups(api).await? {
        add(&mut api_resources, &group);
    }
    if api_resources.preferred(&Kind::NAMESPACE.into()).is_none() {
        let message = "the API server lists no kinds; towline needs Kubernetes 1.30 or later";
        return Err(ApiError::new(0, Cause::Transient, message.into()));
    }
    Ok(api_resources)
}

fn add(api_resources: &mut ApiResources, group: &APIGroupDiscovery) {
    let name = name_of(group);
    for version in &group.versions {
        if version.freshness.as_deref() == Some("Stale") {
            api_resources.stale_groups.insert(name.into());
        }
        let number = version.version.as_deref().unwrap_or_default();
        for resource in version.resources.iter().filter_map(|resource| read(name, number, resource)) {
            api_resources.kinds.entry(resource.kind.clone()).or_default().push(resource);
        }
    }
}

/// A kind that cannot be watched cannot be managed.
fn read(group: &str, version: &str, resource: &APIResourceDiscovery) -> Option<Resource> {
    let has_subresource = resource.subresources.iter().any(|sub| sub.subresource.as_deref() == Some("status"));
    let is_built_in = !group.contains('.') || group.ends_with(".authorization.k8s.io");
    resource.verbs.iter().any(|verb| verb == "watch").then_some(Resource {
        kind: Kind::new(group, resource.response_kind.as_ref()?.kind.as_deref()?),
        version: version.into(),
        plural: resource.resource.clone()?,
        namespaced: resource.scope.as_deref() == Some("Namespaced"),
        has_status: has_subresource || !is_built_in,
    })
}
