//! Which of the yielded objects count.
//!
//! Argo CD's kinds never reach the API server, so here is where an Application's project limits which of them it may
//! define. That project may itself come from any other document, so the parents are let in one after another.

use std::collections::{BTreeMap, VecDeque};

use super::{
    Settings,
    item::{APPLICATION, CONFIG_MAP, Item, PROJECT, SET, text_or},
    project::{Project, destination, normalized},
};
use crate::{
    import::Yielded,
    model::{Allow, Diagnostic, DocumentId, DocumentKind, Kind},
};

type Key = (String, String, String);

/// What is no credential of a `repository` or `repo-creds` Secret.
pub(super) struct Repository {
    pub item: usize,
    pub kind: String,
    /// It is normalized.
    pub url: String,
    pub project: String,
}

/// An object that its parent may not define.
pub(super) struct Refusal<'a> {
    pub item: Item<'a>,
    pub error: Diagnostic,
    /// Only the parent's project is missing.
    pub lacks_project: bool,
}

pub(super) struct Tree<'a> {
    pub settings: &'a Settings<'a>,
    /// Those that count, and those of the cluster that git has replaced.
    pub items: Vec<Item<'a>>,
    counted: BTreeMap<Key, usize>,
    pub repositories: Vec<Repository>,
    pub refusals: Vec<Refusal<'a>>,
    pub warnings: Vec<Diagnostic>,
}

/// What an Application or a set lets its objects be.
struct Door {
    namespace: String,
    is_home: bool,
    allow: Option<Allow>,
    /// Why it may define nothing, and whether that is for lack of its project.
    closed: Option<(String, bool)>,
}

fn key(kind: &str, namespace: &str, name: &str) -> Key {
    (kind.into(), namespace.into(), name.into())
}

impl<'a> Tree<'a> {
    pub fn new(yielded: &'a [Yielded], settings: &'a Settings<'a>) -> Self {
        let (items, counted, repositories, refusals, warnings) = Default::default();
        let mut tree = Self { settings, items, counted, repositories, refusals, warnings };
        for value in settings.live {
            tree.count(Item { yielded: None, namespace: settings.namespace.into(), value: value.clone() });
        }
        let mut by_parent = BTreeMap::<_, Vec<_>>::new();
        let mut waiting = VecDeque::new();
        for (place, one) in yielded.iter().enumerate() {
            let siblings = by_parent.entry(&one.parent).or_default();
            if siblings.is_empty() {
                waiting.push_back(&one.parent);
            }
            siblings.push((place, one));
        }
        while let Some(parent) = tree.next_parent(&waiting).and_then(|place| waiting.remove(place)) {
            let door = tree.door(parent);
            for one in by_parent.remove(parent).unwrap_or_default() {
                tree.admit(one, &door);
            }
        }
        tree.read_repositories();
        tree
    }

    /// The parent whose limits are the surest. So a tenant's turn comes after all that could narrow its project.
    fn next_parent(&self, waiting: &VecDeque<&DocumentId>) -> Option<usize> {
        let mut best = None;
        for (place, parent) in waiting.iter().enumerate() {
            let doubt = match (parent.kind, self.document(parent)) {
                (DocumentKind::Application | DocumentKind::ApplicationSet, None) => 6,
                (DocumentKind::Application, Some(item)) => match self.project(item.project()) {
                    None => 5,
                    Some(Project { item: Some(project), .. }) if project.yielded.is_some() => 0,
                    Some(project) => 1 + u8::from(project.name == "default") + 2 * u8::from(self.may_be_tenant(item)),
                },
                _ => 0,
            };
            if doubt == 0 {
                return Some(place);
            }
            best = Some(best.map_or((doubt, place), |best: (u8, usize)| best.min((doubt, place))));
        }
        best.map(|(_, place)| place)
    }

    fn door(&self, parent: &DocumentId) -> Door {
        let mut door = Door { namespace: self.settings.namespace.into(), is_home: true, allow: None, closed: None };
        match (parent.kind, self.document(parent)) {
            (DocumentKind::Application | DocumentKind::ApplicationSet, None) => {
                door.closed = Some((format!("its parent {parent} is refused"), false));
            }
            (DocumentKind::ApplicationSet, Some(set)) if set.namespace != self.settings.namespace => {
                door.closed = Some((format!("its parent {parent} is refused"), false));
            }
            (DocumentKind::Application, Some(item)) => {
                door.namespace = text_or(&item.spec()["destination"]["namespace"], "default").into();
                match (self.project(item.project()), destination(item, self.settings.clusters)) {
                    (None, _) => door.closed = Some((format!("the project of its parent {parent} is not known"), true)),
                    (_, Err(_)) => door.closed = Some((format!("the destination of {parent} is not known"), false)),
                    (Some(project), _) if !self.may_use(item, &project) => {
                        door.closed = Some((format!("its parent {parent} may not use its project"), false));
                    }
                    (Some(project), Ok(cluster)) => {
                        door.is_home = cluster.selector.is_none();
                        door.allow = Some(project.allow(cluster));
                    }
                }
            }
            _ => {}
        }
        door
    }

    fn admit(&mut self, (place, yielded): (usize, &'a Yielded), door: &Door) {
        let object = &yielded.object;
        let is_setting = matches!(object.kind.as_str(), Kind::CONFIG_MAP | Kind::SECRET);
        if !door.is_home || (!is_setting && !super::installation::is_own_kind(&object.kind)) {
            return;
        }
        let namespace = object.namespace.as_deref().unwrap_or(&door.namespace).to_owned();
        let item = Item { yielded: Some((place, yielded)), namespace, value: object.value() };
        if item.namespace != self.settings.namespace && ![APPLICATION, SET].contains(&item.kind()) {
            if !is_setting {
                let message = format!("it has no effect outside the namespace {}", self.settings.namespace);
                self.warnings.push(item.diagnostic(&message));
            }
            return;
        }
        if item.is_skipped() && item.id().is_none() {
            return self.warnings.push(item.diagnostic("its parent would not apply it, so it has no effect"));
        }
        let breach = door.allow.as_ref().and_then(|it| it.check(&object.kind, &item.namespace, &object.name).err());
        match door.closed.clone().or(breach.map(|why| (why, false))) {
            Some((why, lacks_project)) => {
                self.refusals.push(Refusal { error: item.diagnostic(&why), item, lacks_project })
            }
            None => self.count(item),
        }
    }

    /// Of two with one name the first counts, but git's takes the place of the cluster's.
    fn count(&mut self, item: Item<'a>) {
        let first = self.get(item.kind(), &item.namespace, item.name());
        if let Some((first, (_, place))) = first.and_then(|first| Some((first, first.yielded?))) {
            let is_same = ["spec", "data", "stringData"].iter().all(|key| first.value[key] == item.value[key]);
            // An Application may well render itself.
            if !is_same || item.id().as_ref() != item.parent() {
                let message =
                    format!("it is passed over, since {} defines it at {}", place.parent, place.object.origin);
                self.warnings.push(item.diagnostic(&message));
            }
            return;
        }
        self.counted.insert(key(item.kind(), &item.namespace, item.name()), self.items.len());
        self.items.push(item);
    }

    fn read_repositories(&mut self) {
        for &index in self.counted.values() {
            let item = &self.items[index];
            if matches!(item.secret_type(), "repository" | "repo-creds") {
                let url = normalized(&item.secret_key("url"));
                let project = item.secret_key("project");
                if !url.is_empty() {
                    self.repositories.push(Repository { item: index, kind: item.secret_type().into(), url, project });
                }
            }
        }
    }

    fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<&Item<'a>> {
        self.counted.get(&key(kind, namespace, name)).map(|index| &self.items[*index])
    }

    pub fn document(&self, id: &DocumentId) -> Option<&Item<'a>> {
        self.get(id.kind.name(), &id.namespace, &id.name)
    }

    /// The Applications and sets above it, the nearest first. Each was counted before its children, so this ends.
    pub fn ancestors<'b>(&'b self, item: &Item) -> impl Iterator<Item = &'b Item<'a>> + use<'a, 'b> {
        let first = item.parent().and_then(|parent| self.document(parent));
        std::iter::successors(first, |item| self.document(item.parent()?))
    }

    pub fn config_map(&self) -> Option<&Item<'a>> {
        self.get(Kind::CONFIG_MAP, self.settings.namespace, CONFIG_MAP)
    }

    pub fn project<'b>(&'b self, name: &'b str) -> Option<Project<'b>> {
        let item = self.get(PROJECT, self.settings.namespace, name);
        (item.is_some() || name == "default").then_some(Project { name, item })
    }

    pub fn may_use(&self, application: &Item, project: &Project) -> bool {
        application.namespace == self.settings.namespace || project.has_source_namespace(&application.namespace)
    }

    pub fn may_be_tenant(&self, application: &Item) -> bool {
        application.spec()["destination"]["namespace"] != self.settings.namespace
            || !destination(application, self.settings.clusters).is_ok_and(|cluster| cluster.selector.is_none())
    }
}
