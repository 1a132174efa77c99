//! Finding the documents whose stewards have left marks on a cluster. Those are annotations, which no selector finds.

use std::collections::BTreeSet;

use super::replica_set;
use crate::{
    cluster::{Api, Refusal, each_metadata},
    model::{DocumentKind, MemberKind, RecordName, Resource},
    plan::pool,
};

/// Members are only ever in the home cluster.
pub(crate) async fn marked_records(api: &Api, is_home: bool) -> Result<BTreeSet<RecordName>, Refusal> {
    let mut records = BTreeSet::new();
    let mut note = |record: Option<RecordName>, kind: DocumentKind| {
        records
            .extend(record.filter(|record| record.is_valid() && record.document().is_some_and(|id| id.kind == kind)));
    };
    let nodes = Resource {
        kind: "Node".into(),
        version: "v1".into(),
        plural: "nodes".into(),
        namespaced: false,
        has_status: true,
    };
    each_metadata(api, &nodes, "", |node| note(pool::record_of(node), DocumentKind::NodePool)).await?;
    if is_home {
        for kind in MemberKind::ALL {
            let see = |member: &_| note(replica_set::record_of(member), DocumentKind::ReplicaSet);
            each_metadata(api, &kind.resource(), "", see).await?;
        }
    }
    Ok(records)
}
