//! What a new planner is told, from the config and the records.

use super::{
    clusters::Clusters,
    context::{Mode, ReconcilerContext},
    status_writer::Records,
};
use crate::{
    cluster::Connection,
    config::Location,
    model::{ClusterName, Digest, HOME},
    plan::Setup,
};

pub(super) fn planner_setup(
    context: &ReconcilerContext,
    records: &Records,
    cluster: &ClusterName,
    home: &Connection,
    connection: &Connection,
) -> Setup {
    let surveyed = records.status(records.own()).surveyed.as_ref();
    let key = Clusters::survey_key(home, connection);
    let has_surveyed = surveyed.is_some_and(|surveyed| surveyed.clusters.contains(&key));
    let has_all_records = surveyed.is_some_and(|surveyed| surveyed.inventory == records.home_inventory_digest());
    Setup {
        repo_config: context.config.name.clone(),
        name_origin: context.name_origin,
        home_uid: home.uid.to_string(),
        is_home: &**cluster == HOME,
        source: source(context, records, cluster, connection),
        prune: context.config.spec.prune,
        account: context.config.spec.user(),
        // Another cluster is always surveyed. Had the home cluster been restored from a backup, its records would
        // agree with each other, and still lack what was applied to the other cluster since.
        must_survey: &**cluster != HOME || !has_surveyed || !has_all_records,
        is_new_home: !has_surveyed,
    }
}

fn source(context: &ReconcilerContext, records: &Records, cluster: &ClusterName, connection: &Connection) -> String {
    let config = &context.config;
    let source_at = |location| Digest::of([config.source(&location).as_ref(), connection.uid.as_bytes()]).to_string();
    // A folder that is previewed in place of a repository is what that repository is about to hold.
    if context.mode == Mode::Preview
        && let Some(url) = &config.spec.repo
    {
        let source = source_at(Location::Git(url.clone()));
        let mut inventories = records.documents().filter_map(|(_, status)| status.inventory.get(cluster));
        if inventories.any(|inventory| inventory.source == source) {
            return source;
        }
    }
    source_at(config.location.clone())
}
