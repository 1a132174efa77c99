//! Giving a record again to objects that have lost theirs, and knowing when there may be any.

use std::collections::BTreeSet;

use super::{document::DocumentEntry, reconciler::Reconciler};
use crate::{
    cluster::{self, Api, Connection},
    document::DocumentStatus,
    kinds,
    model::{ClusterName, Digest, HOME, HoldReason, Inventory, ObjectId, Owner, RecordName, Resource},
    record::Surveyed,
};

/// What a search of one cluster for a RepoConfig's marks found.
pub(super) struct Survey {
    objects: Vec<(ObjectId, Owner)>,
    /// The records that members and nodes name.
    controlled: BTreeSet<RecordName>,
    is_complete: bool,
}

pub(super) async fn survey(api: &Api, resources: Vec<Resource>, repo_config: &str, is_home: bool) -> Survey {
    let ((objects, is_complete), controlled) =
        tokio::join!(cluster::survey(api, resources, repo_config), kinds::marked_records(api, is_home));
    if let Err(refusal) = &controlled {
        tracing::warn!("cannot look for members and nodes that lost their record: {refusal}");
    }
    let is_complete = is_complete && controlled.is_ok();
    let controlled = controlled.into_iter().flatten().filter(|record| record.repo_config() == repo_config).collect();
    Survey { objects, controlled, is_complete }
}

impl Reconciler {
    fn survey_key(&self, connection: &Connection) -> String {
        format!("{:016x}", Digest::of([&*self.home.uid, &*connection.uid]).short())
    }

    fn home_inventory(&self) -> String {
        let mut parts = Vec::new();
        for record in self.documents.keys() {
            if let Some(inventory) = self.records.status(record).inventory.get(HOME) {
                parts.push(record.as_str());
                parts.extend(inventory.kinds.iter().map(|kind| kind.as_str()));
            }
        }
        Digest::of(parts).to_string()
    }

    pub fn has_surveyed(&self, connection: &Connection) -> bool {
        let surveyed = self.records.status(&self.own_record).surveyed.as_ref();
        surveyed.is_some_and(|surveyed| surveyed.clusters.contains(&self.survey_key(connection)))
    }

    /// Another cluster always is: had the home cluster been restored from a backup, its records would agree with each
    /// other and still lack what was applied there since.
    pub fn must_survey(&self, cluster: &str, connection: &Connection) -> bool {
        let surveyed = self.records.status(&self.own_record).surveyed.as_ref();
        cluster != HOME
            || !self.has_surveyed(connection)
            || surveyed.is_none_or(|surveyed| surveyed.inventory != self.home_inventory())
    }

    /// For the RepoConfig's record, at rest.
    pub fn describe_surveys(&self, before: Option<Surveyed>) -> Option<Surveyed> {
        let mut surveyed = before.unwrap_or_default();
        surveyed.inventory.clear();
        for (name, site) in self.sites.iter().filter(|(_, site)| site.planner.has_found_all()) {
            surveyed.clusters.insert(self.survey_key(&site.connection));
            if &**name == HOME {
                surveyed.inventory = self.home_inventory();
            }
        }
        (surveyed != Surveyed::default()).then_some(surveyed)
    }

    pub fn surveyed(&mut self, cluster: &ClusterName, Survey { objects, controlled, is_complete }: Survey) {
        for record in controlled {
            let Some(placeholder) = record.document().map(|id| id.placeholder()) else { continue };
            let mut inventory = Inventory { kinds: [placeholder.kind.clone()].into(), ..Inventory::default() };
            inventory.hold(HoldReason::Unrecorded, [placeholder.key()].into());
            self.add_record(record, cluster, Some(inventory));
        }
        self.sites.entry(cluster.clone()).and_modify(|site| site.planner.surveyed(objects, is_complete));
    }

    pub fn add_unknown_records(&mut self) {
        let mut unknown = Vec::new();
        for (cluster, site) in &mut self.sites {
            unknown.extend(site.planner.take_unknown_records().into_iter().map(|record| (record, cluster.clone())));
        }
        for (record, cluster) in unknown {
            self.add_record(record, &cluster, None);
        }
    }

    fn add_record(&mut self, record: RecordName, cluster: &ClusterName, inventory: Option<Inventory>) {
        let Some((id, site)) = record.document().zip(self.sites.get_mut(cluster)) else { return };
        if site.planner.knows(&record) {
            return;
        }
        site.planner.add(&record, inventory);
        site.planner.stored(&record, Inventory::default());
        self.documents.entry(record.clone()).or_insert_with(|| {
            let mut document = DocumentEntry::new(id, String::new());
            // The commit in force would have listed it.
            document.listing = self.commit.is_some().then_some(DocumentStatus::Removed);
            document
        });
        self.dirty.insert(record);
    }
}
