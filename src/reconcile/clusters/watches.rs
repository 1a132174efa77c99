//! One planner's subscriptions to the cluster's shared watches, and which objects it gets from them.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::Instant,
};

use crate::{
    cluster::{Api, Connection, Filter, Indexed, Scope, Subscription},
    model::{Kind, Live, ObjectId, Resource, marks::OWNER_LABEL},
    plan::Planner,
};

/// Says that the watch of a kind has changes for the planner.
pub(super) struct WatchEvent {
    kind: Kind,
}

pub(super) struct Watches {
    api: Api,
    repo_config: Arc<str>,
    send: Arc<dyn Fn(WatchEvent) + Send + Sync>,
    /// Each with the serial that the planner gave it.
    subscriptions: BTreeMap<Kind, (u64, Subscription<ObjectFilter>)>,
    /// The objects that the planner wants, whoever has marked them. They outlast a subscription.
    interests: BTreeMap<Kind, HashSet<ObjectId>>,
    /// An earlier leader or planner of the RepoConfig wrote only before this moment.
    created_at: Instant,
    /// The kinds that the planner has ever watched, and so may have written.
    watched: BTreeSet<Kind>,
    /// The planner's `watches_version` that the subscriptions are for.
    version: (u64, usize),
}

impl Watches {
    /// Whatever is sent must be passed to `handle`.
    pub fn new(connection: &Connection, repo_config: &str, send: impl Fn(WatchEvent) + Send + Sync + 'static) -> Self {
        Self {
            api: connection.api.clone(),
            repo_config: repo_config.into(),
            send: Arc::new(send),
            subscriptions: BTreeMap::new(),
            interests: BTreeMap::new(),
            created_at: Instant::now(),
            watched: BTreeSet::new(),
            version: (0, 0),
        }
    }

    pub fn handle(&mut self, WatchEvent { kind }: WatchEvent, planner: &mut Planner) {
        let Some((serial, subscription)) = self.subscriptions.get(&kind) else { return };
        for change in subscription.take_changes() {
            planner.observe(&kind, *serial, change);
        }
    }

    /// Call it before the planner is asked what to do, and again afterwards.
    pub fn update(&mut self, planner: &mut Planner) {
        self.update_interests(planner);
        // Each step of a fleet comes here for every cluster, and the watches rarely change.
        let version = planner.watches_version();
        if self.version == version {
            return;
        }
        self.version = version;
        let wanted: BTreeMap<_, _> = planner.watches().filter(|(_, it)| !it.kind.is_placeholder()).collect();
        self.subscriptions.retain(|_, (serial, _)| wanted.contains_key(serial));
        for (serial, resource) in wanted {
            if !self.subscriptions.contains_key(&resource.kind) {
                let subscription = self.subscribe(resource, planner.needs_all_objects());
                self.subscriptions.insert(resource.kind.clone(), (serial, subscription));
            }
        }
    }

    /// The planner learns at once what the index has of a newly wanted object, or it might overwrite another's.
    fn update_interests(&mut self, planner: &mut Planner) {
        let mut kinds = BTreeSet::new();
        for (id, is_wanted) in planner.take_interests() {
            set_membership(self.interests.entry(id.kind.clone()).or_default(), &id, is_wanted);
            let Some((_, subscription)) = self.subscriptions.get(&id.kind) else { continue };
            subscription.edit_filter(|filter| set_membership(&mut filter.interests, &id, is_wanted));
            if is_wanted {
                subscription.queue_object(&id);
                kinds.insert(id.kind);
            }
        }
        for kind in kinds {
            self.handle(WatchEvent { kind }, planner);
        }
    }

    fn subscribe(&mut self, resource: &Resource, needs_all: bool) -> Subscription<ObjectFilter> {
        let kind = resource.kind.clone();
        let is_first = self.watched.insert(kind.clone());
        // The first list must hold the planner's own writes, and before a Namespace or CRD is deleted, everyone's.
        let since = if is_first && !needs_all { self.created_at } else { Instant::now() };
        let filter = ObjectFilter {
            repo_config: self.repo_config.clone(),
            needs_all,
            interests: self.interests.get(&kind).cloned().unwrap_or_default(),
            known_foreign: HashSet::new(),
        };
        let scope = Scope { resource: resource.clone(), namespace: String::new(), labels: OWNER_LABEL.into() };
        let wake = {
            let send = self.send.clone();
            let kind = kind.clone();
            move || send(WatchEvent { kind: kind.clone() })
        };
        Subscription::new(&self.api, scope, move |object| Live::read(&kind, &object), filter, since, wake)
    }
}

fn set_membership(set: &mut HashSet<ObjectId>, id: &ObjectId, is_member: bool) {
    if is_member {
        set.insert(id.clone());
    } else {
        set.remove(id);
    }
}

impl Indexed for (ObjectId, Live) {
    type Key = ObjectId;

    fn key(&self) -> ObjectId {
        self.0.clone()
    }

    fn version(&self) -> Option<u64> {
        self.1.age()
    }
}

struct ObjectFilter {
    repo_config: Arc<str>,
    needs_all: bool,
    interests: HashSet<ObjectId>,
    /// Others' objects that the planner has been told of. It remembers them, so it must hear of them until they go.
    known_foreign: HashSet<ObjectId>,
}

impl ObjectFilter {
    /// If the record's name was removed from the marks, only the planner can tell by the label whose object it is.
    fn may_own(&self, live: &Live) -> bool {
        let Some(owner) = &live.owner else { return false };
        let repo_config = owner.record.repo_config();
        repo_config.is_empty() || repo_config == &*self.repo_config
    }
}

impl Filter for ObjectFilter {
    type Item = (ObjectId, Live);

    fn admits(&mut self, before: Option<&Self::Item>, (id, live): &Self::Item, exists: bool) -> bool {
        if self.needs_all {
            return true;
        }
        let is_own = self.may_own(live);
        let was_own = before.is_some_and(|(_, before)| self.may_own(before));
        let is_needed = is_own || was_own || self.interests.contains(id) || self.known_foreign.contains(id);
        if is_needed {
            set_membership(&mut self.known_foreign, id, exists && !is_own);
        }
        is_needed
    }

    /// A Namespace or CRD is deleted because of what the index does not have.
    fn needs_list_after_resume(&self) -> bool {
        self.needs_all
    }
}
