//! What the planner assumes of an API server: versions, preconditions, and watches that lag.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{
    Apply, Cause, Change, Digest, Failure, Health, Kind, Live, ObjectId, Outcome, Owner, Removal, Remove,
    marks::{PruneRule, Wave},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Stored {
    pub uid: u64,
    pub version: u64,
    /// `None` once someone has edited it.
    pub content: Option<Digest>,
    pub owner: Option<Owner>,
    /// It bears a copy of the label, which towline did not write.
    pub is_copy: bool,
    pub wave: Wave,
}

type Event = Change<(ObjectId, Live)>;

#[derive(Default)]
pub(super) struct Cluster {
    pub objects: BTreeMap<ObjectId, Stored>,
    clock: u64,
    /// By serial. The queue is `None` until the list.
    pub watches: BTreeMap<u64, (Kind, Option<VecDeque<Event>>)>,
}

impl Stored {
    fn is_labelled(&self) -> bool {
        self.owner.is_some() || self.is_copy
    }

    fn live(&self) -> Live {
        let managed = Digest::of([format!("{} {:?} {:?}", self.uid, self.content, self.owner)]).short();
        Live {
            uid: self.uid.to_string().into(),
            resource_version: self.version.to_string().into(),
            managed,
            state: managed ^ self.version,
            written_at: 0,
            owner: self.owner.clone(),
            is_named: true,
            is_unobserved: false,
            suspended_by: None,
            editors: [].into(),
            health: Health::Ready,
            terminating: false,
            has_finalizers: false,
            wave: self.wave,
            prune: PruneRule::Guarded,
            prune_with_document: PruneRule::Guarded,
            uses: [].into(),
            has_pods: false,
            unbound_class: None,
            hook: None,
            is_helm_hook: false,
            is_left_by_helm: false,
            release: None,
            replicas: None,
            owns_replicas: false,
            members: None,
        }
    }
}

impl Cluster {
    pub fn put(&mut self, id: &ObjectId, mut new: Option<Stored>) {
        if self.objects.get(id) == new.as_ref() {
            return;
        }
        self.clock += 1;
        if let Some(new) = &mut new {
            new.version = self.clock;
        }
        let old = self.objects.remove(id).filter(Stored::is_labelled).map(|old| Stored { version: self.clock, ..old });
        for queue in
            self.watches.values_mut().filter(|(kind, _)| *kind == id.kind).filter_map(|(_, queue)| queue.as_mut())
        {
            let seen = new.as_ref().filter(|new| new.is_labelled()).map(|new| Change::Seen((id.clone(), new.live())));
            queue.extend(seen.or_else(|| Some(Change::Gone((id.clone(), old.as_ref()?.live())))));
        }
        self.objects.extend(new.map(|new| (id.clone(), new)));
    }

    pub fn fresh(&self) -> Stored {
        Stored { uid: self.clock + 1, ..Stored::default() }
    }

    pub fn apply(&mut self, Apply { id, object, owner, .. }: &Apply) -> Outcome {
        let is_created = !self.objects.contains_key(id);
        let old = self.objects.get(id).cloned().unwrap_or_else(|| self.fresh());
        self.put(
            id,
            Some(Stored { content: Some(object.digest), owner: Some(owner.clone()), wave: object.rules.wave, ..old }),
        );
        Outcome::Applied { live: self.objects[id].live().into(), changed: None, is_created }
    }

    pub fn remove(&mut self, Remove { id, uid, resource_version, removal, .. }: &Remove) -> Outcome {
        let Some(old) = self.objects.get(id).cloned() else { return Outcome::AlreadyGone };
        if old.uid.to_string() != **uid || old.version.to_string() != **resource_version {
            return Outcome::Failed(Failure { cause: Cause::Transient, message: "conflict".into() });
        }
        self.put(id, (*removal == Removal::Orphan).then_some(Stored { owner: None, ..old }));
        if *removal == Removal::Orphan { Outcome::Orphaned } else { Outcome::Deleted }
    }

    pub fn next_event(&mut self, serial: u64) -> Option<(Kind, Event)> {
        let (kind, queue) = self.watches.get_mut(&serial)?;
        let listed = self.objects.iter().filter(|(id, stored)| id.kind == *kind && stored.is_labelled());
        let list = || [Change::Listed(listed.map(|(id, stored)| (id.clone(), stored.live())).collect())].into();
        Some((kind.clone(), queue.get_or_insert_with(list).pop_front()?))
    }
}
