//! What to list next, given what the lists so far have found.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    POD,
    item::{Item, NODE, REPLICA_SET},
};
use crate::{
    cluster::Scope,
    model::{
        ApiResources, DocumentKind, HOME, Health, Inventory, Kind, MemberKind, ObjectId,
        cause::cause_of_event,
        json::{items, text},
        marks::OWNER_LABEL,
        names::dns_label,
    },
    record::Record,
};

const EVENT: &str = "Event";
const MOST_LISTS: usize = 400;
/// With more owners than this in a namespace, one list of the namespace is cheaper than one for each.
const MOST_SELECTORS: usize = 8;
/// Enough for a custom resource that owns another, which owns a CronJob.
const DEEPEST: usize = 6;
/// A controller that still fails says so again within 1,000 s.
const OLDEST_EVENT: SignedDuration = SignedDuration::from_mins(20);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Listing {
    pub scope: Scope,
    /// A field selector.
    pub fields: String,
    wants: Wants,
}

/// Which of a list's objects belong in the tree.
#[derive(Clone, Debug, PartialEq)]
enum Wants {
    Marked,
    Members,
    Named(BTreeSet<String>),
    Owned { uids: BTreeSet<String>, depth: usize },
    Warnings,
}

/// How a list ended.
pub(super) enum Ending {
    Whole,
    /// There are more objects than are read.
    Cut,
    Forbidden,
    Failed(String),
}

#[derive(Default)]
pub(super) struct Found {
    pub items: BTreeMap<ObjectId, Item>,
    /// The document's own objects. The other items are their descendants.
    pub roots: BTreeSet<ObjectId>,
    /// The newest cause that an Event gives, by the object's UID.
    pub warnings: BTreeMap<String, (Timestamp, String)>,
}

pub(super) struct Search<'a> {
    resources: &'a ApiResources,
    record: &'a Record,
    /// The owner labels that the document's objects may have.
    labels: BTreeSet<&'a str>,
    now: Timestamp,
    queue: VecDeque<Listing>,
    started: usize,
    /// The items whose descendants have not been asked for yet, each with its depth.
    new: Vec<(ObjectId, usize)>,
    /// The namespaces that the document is known to use.
    namespaces: BTreeSet<String>,
    /// The lists that were refused for the whole cluster, each with the namespaces that have been tried instead.
    refused: Vec<(Listing, BTreeSet<String>)>,
    namespaces_with_warnings: BTreeSet<String>,
    /// The plural names of kinds, by what went wrong and then by namespace.
    gaps: BTreeMap<Gap, BTreeMap<String, BTreeSet<String>>>,
    found: Found,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    Failed(String),
    Forbidden,
    OnlyInNamespaces,
    Cut,
}

/// The kinds that an object may own, and whether its selector selects them.
fn owned_kinds(item: &Item) -> (&'static [&'static str], bool) {
    match item.id.kind.as_str() {
        _ if item.is_empty || item.id.namespace.is_empty() => (&[], false),
        "Deployment.apps" | "Rollout.argoproj.io" => (&[REPLICA_SET], true),
        REPLICA_SET | "StatefulSet.apps" | "DaemonSet.apps" | Kind::JOB | "ReplicationController" => (&[POD], true),
        "CronJob.batch" => (&[Kind::JOB], false),
        _ if item.id.kind.is_custom() && item.has_status => {
            (&["Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "CronJob.batch", Kind::JOB, POD], false)
        }
        _ => (&[], false),
    }
}

/// A record lists no objects, but its other parts name some.
fn namespaces_in(record: &Record, cluster: &str) -> BTreeSet<String> {
    let status = &record.status;
    let unhealthy = status.clusters.iter().filter(|it| *it.name == *cluster).flat_map(|it| &it.unhealthy);
    let ids = unhealthy.chain(status.held.iter().flat_map(|held| &held.objects));
    let mut all: BTreeSet<String> =
        ids.filter_map(|id| Some(id.split_once('/')?.1.split_once('/')?.0.into())).collect();
    all.extend(status.releases.iter().filter(|it| *it.cluster == *cluster).map(|it| it.release.namespace.to_string()));
    all.extend(status.service_account.iter().filter_map(|account| Some(account.split_once('/')?.0.into())));
    all.extend(record.name.document().map(|id| id.namespace));
    all
}

impl<'a> Search<'a> {
    /// `namespace` is the user's own, in case they may not list in the whole cluster.
    pub fn new(
        resources: &'a ApiResources,
        record: &'a Record,
        cluster: &str,
        namespace: &str,
        now: Timestamp,
    ) -> Self {
        let mut search = Self {
            resources,
            record,
            labels: BTreeSet::new(),
            now,
            queue: VecDeque::new(),
            started: 0,
            new: Vec::new(),
            namespaces: namespaces_in(record, cluster),
            refused: Vec::new(),
            namespaces_with_warnings: BTreeSet::new(),
            gaps: BTreeMap::new(),
            found: Found::default(),
        };
        search.namespaces.insert(namespace.into());
        // They become parts of paths.
        search.namespaces.retain(|name| dns_label(name).is_ok());
        if let Some(inventory) = record.status.inventory.get(cluster) {
            search.ask_for_marked(inventory);
        }
        if cluster == HOME {
            search.ask_for_members();
        }
        search
    }

    fn ask_for_marked(&mut self, inventory: &'a Inventory) {
        let mut selector = OWNER_LABEL.to_owned();
        if !inventory.owner.is_empty() {
            self.labels = inventory.former_owners.iter().map(|it| &**it).chain([&*inventory.owner]).collect();
            selector += &format!(" in ({})", Vec::from_iter(self.labels.iter().copied()).join(","));
        }
        for kind in inventory.kinds.iter().filter(|kind| !kind.is_placeholder()) {
            if self.resources.preferred(kind).is_none() {
                let is_stale = self.resources.stale_groups.contains(kind.group());
                let why = if is_stale { "their server is not answering" } else { "the cluster does not serve them" };
                self.note(Gap::Failed(why.into()), "", kind.as_str());
            }
            self.ask(kind, "", &selector, "", Wants::Marked);
        }
    }

    fn ask_for_members(&mut self) {
        let Some(document) = self.record.name.document() else { return };
        let detail = |key: &str| self.record.status.details.get(key).unwrap_or(&Value::Null);
        let selector = text(detail("labelSelector"));
        let nodes = items(detail("nodes"));
        let node = text(detail("nodeName"));
        match document.kind {
            DocumentKind::ReplicaSet => {
                for member in MemberKind::ALL {
                    self.ask(&member.resource().kind, &document.namespace, selector, "", Wants::Members);
                }
            }
            DocumentKind::NodePool if !nodes.is_empty() => {
                self.ask(&NODE.into(), "", "", "", Wants::Named(nodes.iter().map(|it| text(it).into()).collect()));
            }
            DocumentKind::VirtualKubelet if !node.is_empty() => {
                self.ask(&NODE.into(), "", "", &format!("metadata.name={node}"), Wants::Named([node.into()].into()));
            }
            _ => {}
        }
    }

    /// A kind that is not served has no objects.
    fn ask(&mut self, kind: &Kind, namespace: &str, labels: &str, fields: &str, wants: Wants) {
        let Some(mut resource) = self.resources.preferred(kind).cloned() else { return };
        // An Event's text is not in its metadata.
        resource.has_status |= wants == Wants::Warnings;
        let scope = Scope { resource, namespace: namespace.into(), labels: labels.into() };
        self.queue.push_back(Listing { scope, fields: fields.into(), wants });
    }

    fn note(&mut self, gap: Gap, namespace: &str, plural: &str) {
        self.gaps.entry(gap).or_default().entry(namespace.into()).or_default().insert(plural.into());
    }

    /// `None` if nothing is to be listed until another list ends.
    pub fn next(&mut self) -> Option<Listing> {
        while let Some(listing) = self.queue.pop_front() {
            self.started += 1;
            if self.started <= MOST_LISTS {
                return Some(listing);
            }
            self.note(Gap::Cut, "", &listing.scope.resource.plural);
        }
        None
    }

    pub fn see(&mut self, listing: &Listing, object: &Value) {
        if listing.wants == Wants::Warnings {
            return self.see_warning(object);
        }
        let item = Item::read(&listing.scope.resource.kind, object);
        let (is_wanted, depth) = match &listing.wants {
            Wants::Marked => (self.is_marked(&item), 0),
            Wants::Members => (item.member_of.as_ref() == Some(&self.record.name), 0),
            Wants::Named(names) => (names.contains(&*item.id.name), 0),
            Wants::Owned { uids, depth } => (!item.is_empty && item.owners.iter().any(|it| uids.contains(it)), *depth),
            Wants::Warnings => return,
        };
        if !is_wanted {
            return;
        }
        if depth == 0 {
            self.found.roots.insert(item.id.clone());
        }
        if !self.found.items.contains_key(&item.id) {
            self.new.push((item.id.clone(), depth));
            self.found.items.insert(item.id.clone(), item);
        }
    }

    fn is_marked(&self, item: &Item) -> bool {
        let Some(marks) = &item.marks else { return false };
        if self.labels.is_empty() { marks.record == self.record.name } else { self.labels.contains(&*marks.label) }
    }

    fn see_warning(&mut self, event: &Value) {
        let times = [&event["lastTimestamp"], &event["series"]["lastObservedTime"], &event["eventTime"]];
        let Some(time) = times.iter().filter_map(|time| text(time).parse::<Timestamp>().ok()).max() else { return };
        let uid = text(&event["involvedObject"]["uid"]);
        if self.now.duration_since(time) <= OLDEST_EVENT
            && self.found.warnings.get(uid).is_none_or(|(known, _)| *known <= time)
            && let Some(cause) = cause_of_event(event)
        {
            self.found.warnings.insert(uid.into(), (time, cause));
        }
    }

    pub fn end(&mut self, listing: Listing, ending: Ending) {
        let Scope { resource, namespace, .. } = listing.scope.clone();
        match ending {
            Ending::Whole => {}
            Ending::Cut => self.note(Gap::Cut, "", &resource.plural),
            Ending::Failed(why) => self.note(Gap::Failed(why), "", &resource.plural),
            Ending::Forbidden if resource.namespaced && namespace.is_empty() => {
                self.note(Gap::OnlyInNamespaces, "", &resource.plural);
                self.refused.push((listing, BTreeSet::new()));
            }
            Ending::Forbidden => self.note(Gap::Forbidden, &namespace, &resource.plural),
        }
        self.ask_for_descendants();
        for (listing, tried) in &mut self.refused {
            for namespace in self.namespaces.difference(tried) {
                let scope = Scope { namespace: namespace.clone(), ..listing.scope.clone() };
                self.queue.push_back(Listing { scope, ..listing.clone() });
            }
            tried.clone_from(&self.namespaces);
        }
    }

    fn ask_for_descendants(&mut self) {
        let mut owners = BTreeMap::<(&str, String, usize), BTreeMap<String, BTreeSet<String>>>::new();
        for (id, depth) in std::mem::take(&mut self.new) {
            let item = &self.found.items[&id];
            let namespace = if id.kind.as_str() == Kind::NAMESPACE { &id.name } else { &id.namespace };
            if !namespace.is_empty() {
                self.namespaces.insert(namespace.to_string());
            }
            let (kinds, has_selector) = owned_kinds(item);
            if depth < DEEPEST {
                for kind in kinds {
                    let selectors = owners.entry((kind, id.namespace.to_string(), depth + 1)).or_default();
                    let selector = if has_selector { item.selector.clone() } else { String::new() };
                    selectors.entry(selector).or_default().insert(item.uid.clone());
                }
            }
            let may_have_event = id.kind.as_str() == POD || has_selector;
            let is_unexplained = item.health != Health::Ready && item.cause.is_none() && may_have_event;
            if is_unexplained && self.namespaces_with_warnings.insert(id.namespace.to_string()) {
                self.ask(&EVENT.into(), &id.namespace, "", "type=Warning", Wants::Warnings);
            }
        }
        for ((kind, namespace, depth), mut selectors) in owners {
            if selectors.len() > MOST_SELECTORS || selectors.contains_key("") {
                selectors = [(String::new(), selectors.into_values().flatten().collect())].into();
            }
            for (selector, uids) in selectors {
                self.ask(&kind.into(), &namespace, &selector, "", Wants::Owned { uids, depth });
            }
        }
    }

    /// What was found, and what was not in sentences.
    pub fn finish(&mut self) -> (Found, Vec<String>) {
        let mut sentences = Vec::new();
        for (gap, by_namespace) in &self.gaps {
            // A user is mostly refused the same kinds in each namespace.
            let mut by_kinds = BTreeMap::<_, BTreeSet<String>>::new();
            for (namespace, plurals) in by_namespace {
                by_kinds.entry(listed(plurals)).or_default().extend((!namespace.is_empty()).then(|| namespace.clone()));
            }
            for (kinds, namespaces) in by_kinds {
                sentences.push(match gap {
                    Gap::Failed(why) => format!("cannot list {kinds}: {why}"),
                    Gap::Forbidden if namespaces.is_empty() => format!("cannot list {kinds}: forbidden"),
                    Gap::Forbidden => format!("cannot list {kinds} in {}: forbidden", listed(&namespaces)),
                    Gap::OnlyInNamespaces => format!(
                        "cannot list {kinds} in all namespaces: forbidden; looked only in {}",
                        listed(&self.namespaces)
                    ),
                    Gap::Cut => format!("there are too many {kinds} to read them all"),
                });
            }
        }
        (std::mem::take(&mut self.found), sentences)
    }
}

fn listed(names: &BTreeSet<String>) -> String {
    const MOST: usize = 8;
    let text = Vec::from_iter(names.iter().take(MOST).map(String::as_str)).join(", ");
    if names.len() > MOST { format!("{text} and {} more", names.len() - MOST) } else { text }
}
