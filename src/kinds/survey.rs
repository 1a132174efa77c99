//! Finding the documents whose controllers have left marks on a cluster. Those are annotations, which no selector finds.

use std::collections::BTreeSet;

use super::replica_set;
use crate::{
    cluster::{Api, ApiError, each_metadata},
    kinds::node_pool::planner,
    model::{DocumentKind, MemberKind, RecordName, Resource},
};

/// Members are only ever in the home cluster.
pub(crate) async fn marked_records(api: &Api, is_home: bool) -> Result<BTreeSet<RecordName>, ApiError> {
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
    each_metadata(api, &nodes, "", |node| note(planner::record_of(node), DocumentKind::NodePool)).await?;
    if is_home {
        for kind in MemberKind::ALL {
            let see = |member: &_| note(replica_set::controller::record_of(member), DocumentKind::ReplicaSet);
            each_metadata(api, &kind.resource(), "", see).await?;
        }
    }
    Ok(records)
}
