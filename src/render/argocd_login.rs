//! Reading one of Argo CD's repository Secrets as a login.

use std::collections::BTreeMap;

use super::{RenderContext, cluster_data::ClusterData};
use crate::model::{Kind, ObjectId};

type Data = BTreeMap<String, String>;

/// Gives the keys under the names that any other Secret has, or `None` if the RepoConfig's own credentials must do.
pub(super) fn convert(context: &RenderContext, namespace: &str, mut data: Data) -> Result<Option<Data>, String> {
    data.retain(|_, value| !value.is_empty());
    if data.contains_key("tlsClientCertData") {
        return Err("its Secret has `tlsClientCertData`, and towline sends no client certificate; use a token".into());
    }
    if let Some(key) = data.remove("sshPrivateKey") {
        let id = ObjectId::new(Kind::CONFIG_MAP.into(), namespace, "argocd-ssh-known-hosts-cm");
        let hosts = match context.cluster_data(&id)? {
            ClusterData::Found(mut found) => found.remove("ssh_known_hosts"),
            ClusterData::NoCluster | ClusterData::Missing => None,
        };
        let hosts = hosts.ok_or_else(|| format!("{id} has no `ssh_known_hosts`; add the host's key there"))?;
        return Ok(Some(Data::from([("identity".into(), key), ("known_hosts".into(), hosts)])));
    }
    if data.contains_key("password") {
        data.entry("username".into()).or_insert_with(|| "x-access-token".into());
    }
    // An App's key is used only from the RepoConfig.
    Ok((data.contains_key("password") || data.contains_key("bearerToken")).then_some(data))
}
