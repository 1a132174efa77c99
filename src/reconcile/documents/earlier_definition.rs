//! A document as it was defined for an earlier version: by its file, or by rendering the documents that defined it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::sync::oneshot;

use super::{
    children::flux_settings,
    definers::inherited,
    recall::RecallRequest,
    remembered::Definition,
    state::{DocumentEvent, Documents},
    tree::{self, Found, MOST_LEVELS, Yield},
};
use crate::{
    document::{Document, parse_documents, tidy},
    import::argocd,
    kinds::{RenderRequest, RenderResult},
    model::{Definer, Destination, DocumentId, DocumentKind, HOME, Version, summarise},
    render::Earlier,
    source::Snapshot,
};

type Renders = BTreeMap<DocumentId, Arc<RenderResult>>;

/// Only `Documents` has all that a translation needs, so a task asks it which children some renders define.
pub(in crate::reconcile) struct TreeQuestion {
    tops: BTreeSet<DocumentId>,
    renders: Renders,
    answer: oneshot::Sender<Found>,
}

impl Documents {
    pub(super) fn answer(&self, TreeQuestion { tops, renders, answer }: TreeQuestion) {
        let as_yield = |it: &RenderResult| Yield { document: it.document.clone(), objects: it.yielded.clone() };
        let yields = renders.iter().map(|(id, render)| (id.clone(), as_yield(render))).collect();
        let found = tree::find_children(&tops, &yields, BTreeMap::new(), &|it| self.translate(it), &|_| None);
        // The task may have ended meanwhile.
        answer.send(found).ok();
    }
}

impl RecallRequest {
    /// `own` is the version's commit.
    pub(super) async fn definition(&self, version: &Version, own: &Snapshot) -> Result<Definition, String> {
        if !version.definers.is_empty() && self.root.as_ref() != Some(&self.id) {
            return self.define_as_child(&version.definers).await;
        }
        let document = match &self.child {
            // An earlier release stored no definers. The definition in force does unless it has changed since.
            Some(in_force) if !version.is_complete() => in_force.clone().ok_or("no render defines the document")?,
            _ => {
                let earlier = Earlier { sources: Some(version.sources.clone()), ..Earlier::default() };
                self.top(&self.id, &version.path, own, &earlier).await?
            }
        };
        Ok(Definition { document, inherited: None })
    }

    /// A document that no other defines.
    async fn top(
        &self,
        id: &DocumentId,
        path: &str,
        own: &Snapshot,
        earlier: &Earlier,
    ) -> Result<Arc<Document>, String> {
        let config = &self.env.config;
        if self.root.as_ref() != Some(id) {
            let snapshot = own.clone();
            let path = path.to_owned();
            let id = id.clone();
            let read = tokio::task::spawn_blocking(move || read_document(&snapshot, &path, &id)).await;
            return read.map_err(|_| "towline failed while reading it; please report it")?;
        }
        let Some(settings) = flux_settings(config) else {
            let path = config.spec.argocd.as_ref().map_or("", |spec| &spec.path);
            let is_chart = matches!(own.find(&tidy(&format!("{path}/Chart.yaml"))), Ok(Some(_)));
            let root = tree::default_root(id.clone(), argocd::root::spec(path, is_chart), path, Vec::new());
            return root.map_err(|found| summarise(&found));
        };
        // Flux's root defines itself.
        let mut document = tree::root_document(&[], &settings).map_err(|found| summarise(&found))?;
        for _ in 0..MOST_LEVELS {
            let definition = Definition { document: document.clone(), inherited: None };
            let render = self.render_at_home(definition, own.clone(), earlier.clone()).await?;
            let defined = tree::root_document(&render.yielded, &settings).map_err(|found| summarise(&found))?;
            if defined.digest == document.digest {
                return Ok(defined);
            }
            document = defined;
        }
        Err("each build defines the root in another way".into())
    }

    async fn define_as_child(&self, definers: &[Definer]) -> Result<Definition, String> {
        let definers: BTreeMap<_, _> = definers.iter().filter_map(|it| Some((it.record.document()?, it))).collect();
        let is_top = |id: &&DocumentId| !definers[*id].path.is_empty() || self.root.as_ref() == Some(*id);
        let tops: BTreeSet<_> = definers.keys().filter(is_top).cloned().collect();
        let mut renders = Renders::new();
        for id in &tops {
            renders.insert(id.clone(), self.render_definer(id, definers[id], None).await?);
        }
        // Each round adds a level, or mends a definition that lacked what another document renders.
        for _ in 0..2 * MOST_LEVELS {
            let found = self.find_children(&tops, &renders).await?;
            let mut has_changed = false;
            for (id, definer) in &definers {
                let Ok(definition) = definition_in(&found, id, &renders) else { continue };
                let is_done = |it: &Arc<RenderResult>| {
                    it.digest == definition.document.digest && it.inherited == definition.inherited
                };
                if !renders.get(id).is_some_and(is_done) {
                    renders.insert(id.clone(), self.render_definer(id, definer, Some(definition)).await?);
                    has_changed = true;
                }
            }
            if !has_changed {
                return definition_in(&found, &self.id, &renders);
            }
        }
        Err("the documents that defined it keep redefining each other".into())
    }

    async fn find_children(&self, tops: &BTreeSet<DocumentId>, renders: &Renders) -> Result<Found, String> {
        let (answer, found) = oneshot::channel();
        let question = TreeQuestion { tops: tops.clone(), renders: renders.clone(), answer };
        self.tasks.send(DocumentEvent::TreeAsked(Box::new(question)));
        found.await.map_err(|_| "towline is stopping".into())
    }

    /// `child` is its definition, unless it is a top.
    async fn render_definer(
        &self,
        id: &DocumentId,
        definer: &Definer,
        child: Option<Definition>,
    ) -> Result<Arc<RenderResult>, String> {
        let fits = |newest: &&Arc<RenderResult>| {
            let is_defined = |it: &Definition| it.document.digest == newest.digest && it.inherited == newest.inherited;
            // A child has some of its parent's fields, which the parent's id does not cover.
            newest.wanted.version.id == definer.id && child.as_ref().map_or(id.kind.is_imported(), is_defined)
        };
        if let Some(newest) = self.newest_definers.get(&definer.record).filter(fits) {
            return Ok(newest.clone());
        }
        let own = self.own_at(&definer.commit).await?;
        let earlier = Earlier { sources: Some(definer.sources.clone()), ..Earlier::default() };
        let render = async {
            let definition = match child {
                Some(definition) => definition,
                None => Definition { document: self.top(id, &definer.path, &own, &earlier).await?, inherited: None },
            };
            self.render_at_home(definition, own, earlier).await
        };
        Box::pin(render).await.map_err(|why| format!("{id} defined it, and cannot be rendered: {why}"))
    }

    async fn render_at_home(
        &self,
        definition: Definition,
        own: Snapshot,
        earlier: Earlier,
    ) -> Result<Arc<RenderResult>, String> {
        let api = self.home.clone().ok_or("nothing has been rendered for the home cluster yet")?;
        let kind = definition.document.id.kind;
        let logins = matches!(kind, DocumentKind::Application | DocumentKind::ApplicationSet).then(|| api.clone());
        let destination = Destination { name: HOME.into(), labels: Some(self.home_labels.clone()) };
        let request = self.request(definition, destination, own, earlier).await?;
        let request = RenderRequest { api: Some(api), logins, inventory: None, ..request };
        Box::pin(request.run_fetching()).await.map_err(|diagnostics| summarise(&diagnostics))
    }
}

fn definition_in(found: &Found, id: &DocumentId, renders: &Renders) -> Result<Definition, String> {
    let child = found.children.get(id).ok_or("its parent does not define it at that commit")?;
    let document = child.read.clone().map_err(|diagnostics| summarise(&diagnostics))?;
    let others = child.definers.iter().chain([&child.parent]).filter(|definer| *definer != id);
    Ok(Definition { inherited: inherited(&document, others.filter_map(|it| renders.get(it))), document })
}

fn read_document(snapshot: &Snapshot, path: &str, id: &DocumentId) -> Result<Arc<Document>, String> {
    let found = snapshot.find(path).map_err(|error| format!("{path}: {error}"))?.ok_or(format!("{path} is missing"))?;
    let bytes = snapshot.read(found.entry).map_err(|error| format!("{path}: {error}"))?;
    let parsed = parse_documents(path, &bytes).into_iter().find(|parsed| parsed.id.as_ref() == Some(id));
    parsed.ok_or(format!("{path} lacks the document"))?.read.map_err(|diagnostics| summarise(&diagnostics))
}
