//! What a restart needs to know of one document on one cluster. This is a stored format.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::{
    AppliedVersion, Kind, Occasion, RecordName, ReleaseMark,
    encoding::{decode_base64, encode_base64},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Inventory {
    /// A kind is listed before its first object is created, and until its last is gone.
    pub kinds: BTreeSet<Kind>,
    /// A hash of the RepoConfig's URL, ref, globs and selectors when deletions were last decided.
    pub source: String,
    /// How many objects the document had before the change in progress.
    pub objects: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<Hold>,
    /// Jobs with a TTL that have run, by `namespace/name`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub jobs: BTreeMap<String, JobRun>,
    /// Where Helm's install-only or upgrade-only hooks come with no real release, by `Rules::release`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub releases: BTreeMap<Arc<str>, InstallState>,
    /// Its Helm releases, by `Release::id`. One stays until it is uninstalled.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub helm: BTreeMap<Arc<str>, ReleaseMark>,
    /// The last run of each release's hooks, by `Release::id`. All other hooks run together, under the empty name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub hooks: BTreeMap<Arc<str>, HookRun>,
    /// The last approval that was used up or found void.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub approval: String,
    /// The owner label that its objects get. It differs in a record that was restored into another home cluster.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub owner: String,
    /// The labels that this record had in earlier home clusters, while objects still bear them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub former_owners: BTreeSet<Arc<str>>,
    /// A hash of the ids that the document wanted when deletions were last decided. With other ids, the document is
    /// part of the change in progress.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub decided: String,
    /// The same hash, while all that is left to remove is held. An unwanted object that turns up meanwhile did not
    /// leave git.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub settled: String,
    /// The objects that were held when it settled, and that `holds` does not list.
    #[serde(skip_serializing_if = "BTreeSet::is_empty", serialize_with = "pack", deserialize_with = "unpack")]
    pub held_when_settled: BTreeSet<u64>,
    /// The documents that gained objects when this one lost some, and have yet to apply them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub awaits: BTreeSet<RecordName>,
    /// Its Secrets that hold generated values.
    #[serde(skip_serializing_if = "BTreeSet::is_empty", serialize_with = "pack", deserialize_with = "unpack")]
    pub generated: BTreeSet<u64>,
    /// Its objects that were there before a later version than its first took them. A rollback did not make them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty", serialize_with = "pack", deserialize_with = "unpack")]
    pub taken_over: BTreeSet<u64>,
    /// The objects that were kept, or not its own, until a rollback wrote an earlier version over them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty", serialize_with = "pack", deserialize_with = "unpack")]
    pub exposed: BTreeSet<u64>,
    /// Its workloads that are rolling out, by `Kind/namespace/name`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rollouts: BTreeMap<String, OldPods>,
    /// Newest first, back to the last that was applied in full.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub versions: Vec<AppliedVersion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<Accepted>,
    /// A hash of the manifests that were last applied in full, and of how their objects then looked.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fingerprint: String,
    /// The latest `Live::written_at` of its objects. It is 0 on the home cluster.
    #[serde(skip_serializing_if = "super::json::is_default")]
    pub last_write: i64,
    /// It may be from a backup, so an object of `versions` that is missing may have been deleted by a later version.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_have_missed_deletions: bool,
}

/// The version of a manual document that was last let through.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Accepted {
    /// Empty once the document is no longer manual.
    pub version: String,
    /// A hash of what no dry run shows: its children's definitions and its releases.
    pub outline: String,
    /// How many versions have been let through, so that a promotion serves only once.
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OldPods {
    /// The ConfigMaps and Secrets that they use, and the new pods do not.
    #[serde(serialize_with = "pack", deserialize_with = "unpack")]
    pub uses: BTreeSet<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum HoldReason {
    /// Wanted objects live in this Namespace, or are of this CRD's kind.
    InUse,
    Unreadable,
    Deselected,
    SourceChanged,
    /// The object was found with this record's mark, but the record did not know of it.
    Unrecorded,
    /// It turned up with this record's marks although git removed nothing, as a restored backup does.
    Reappeared,
    /// It was marked from another home cluster, which may be lost or may still be running.
    OtherHome,
    Emptied,
    /// Its document was removed in a change that left another with no object or no cluster.
    EmptySuccessor,
    MassDeletion,
    /// Another tool's mark asks for a confirmation.
    Confirm,
    UnknownMark,
    /// A release that towline took over had it, and the document does not.
    LeftByHelm,
    /// A rollback would delete it, and it is older than the version that is being undone.
    TakenOver,
    /// It would have stayed, had a rollback not adopted it or taken away the mark that kept it.
    Exposed,
    /// What may replace it cannot be applied.
    Blocked,
    Protected,
}

/// Deletions that wait for an approval, whatever later commits say.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub reason: HoldReason,
    /// The change that caused it may not be on all records yet, so after a crash these still count towards its size.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub provisional: bool,
    /// `ObjectId::key`s, 8 bytes each, in base64: 100,000 fit in a record.
    #[serde(serialize_with = "pack", deserialize_with = "unpack")]
    pub objects: BTreeSet<u64>,
}

fn pack<S: Serializer>(keys: &BTreeSet<u64>, serializer: S) -> Result<S::Ok, S::Error> {
    encode_base64(keys.iter().flat_map(|key| key.to_be_bytes()).collect::<Vec<_>>()).serialize(serializer)
}

fn unpack<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeSet<u64>, D::Error> {
    match decode_base64(&String::deserialize(deserializer)?).as_deref().map(<[u8]>::as_chunks) {
        Some((keys, [])) => Ok(keys.iter().copied().map(u64::from_be_bytes).collect()),
        _ => Err(D::Error::custom("the list of held objects is damaged")),
    }
}

/// How far the hooks of one install, upgrade, sync or uninstall have come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HookRun {
    pub run: String,
    /// `None` if no hook is to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub occasion: Option<Occasion>,
    /// No earlier run is on record, so a hook that exists, unchanged and with no run's mark, counts as this run's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub adopts: bool,
    /// Each key stands for one hook in one phase.
    #[serde(skip_serializing_if = "BTreeSet::is_empty", serialize_with = "pack", deserialize_with = "unpack")]
    pub done: BTreeSet<u64>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty", serialize_with = "pack", deserialize_with = "unpack")]
    pub failed: BTreeSet<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JobRun {
    pub manifest: String,
    pub result: JobResult,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum JobResult {
    Unknown,
    Complete,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum InstallState {
    Installing,
    /// And not changed since it had this version.
    Installed(String),
    Upgraded,
}

impl Inventory {
    /// Whether a restart would act alike on both. A count, or the version that is being applied, does not matter.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        let Self {
            kinds,
            source,
            objects: _,
            holds,
            jobs,
            releases,
            helm,
            hooks,
            approval,
            owner,
            former_owners,
            decided,
            settled,
            held_when_settled,
            awaits,
            generated,
            taken_over,
            exposed,
            rollouts,
            versions: _,
            fingerprint: _,
            accepted,
            last_write: _,
            may_have_missed_deletions,
        } = self;
        *kinds == other.kinds
            && *source == other.source
            && *holds == other.holds
            && *jobs == other.jobs
            && *releases == other.releases
            && *helm == other.helm
            && *hooks == other.hooks
            && *approval == other.approval
            && *owner == other.owner
            && *former_owners == other.former_owners
            && *decided == other.decided
            && *settled == other.settled
            && *held_when_settled == other.held_when_settled
            && *awaits == other.awaits
            && *generated == other.generated
            && *taken_over == other.taken_over
            && *exposed == other.exposed
            && *may_have_missed_deletions == other.may_have_missed_deletions
            && *rollouts == other.rollouts
            && *accepted == other.accepted
    }

    /// Whether it need not be stored at all.
    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
            && self.jobs.is_empty()
            && self.helm.is_empty()
            && self.holds.is_empty()
            && self.approval.is_empty()
            && self.accepted.as_ref().is_none_or(|accepted| accepted.version.is_empty())
    }

    pub fn hold(&mut self, reason: HoldReason, objects: BTreeSet<u64>) {
        if !objects.is_empty() {
            self.holds.push(Hold { reason, provisional: false, objects });
        }
    }

    pub fn unsettle(&mut self) {
        self.settled.clear();
        self.held_when_settled.clear();
    }

    pub fn hold_on(&self, key: u64) -> Option<&Hold> {
        self.holds.iter().find(|hold| hold.objects.contains(&key))
    }
}
