//! From the two renders to the differences between them. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Branch;
use crate::{
    config::RepoConfig,
    document::Document,
    model::{ApiResources, Diagnostic, Difference, Kind, Object, RecordName, Wanted, encode_base64, json::remove},
    plan::proposal::{self, Proposed, ProposedChange, Surroundings},
    reconcile::{Preview, RenderedCommit, inspect::FinishedRender, mask},
    render::NOT_REACHED,
};

#[derive(Default)]
pub(super) struct Plan {
    /// With any error, it has no differences.
    pub preview: Preview,
    /// The documents whose own fields differ, whether or not their objects do.
    pub edited: Vec<String>,
    /// A line for each document of which nothing can be said.
    pub unplanned: Vec<String>,
}

impl Plan {
    pub fn failed(error: String) -> Self {
        Self { preview: Preview { errors: vec![error], ..Preview::default() }, ..Self::default() }
    }
}

/// One of the two renders.
struct Side<'a> {
    commit: &'a RenderedCommit,
    documents: BTreeMap<RecordName, (&'a Document, &'a [FinishedRender])>,
}

impl<'a> Side<'a> {
    fn of(commit: &'a RenderedCommit, config: &RepoConfig) -> Self {
        let documents =
            commit.documents.iter().map(|(it, renders)| (it.id.record(&config.name), (&**it, &renders[..])));
        Self { commit, documents: documents.collect() }
    }

    fn faults(&self) -> impl Iterator<Item = &'a Diagnostic> {
        let renders = self.commit.documents.iter().flat_map(|(_, renders)| renders);
        self.commit.diagnostics.iter().chain(renders.filter_map(|render| render.result.as_ref().err()).flatten())
    }

    /// Why a document that is there has no objects to compare.
    fn failure(&self, record: &RecordName) -> Option<String> {
        let Some((_, renders)) = self.documents.get(record) else {
            return self.commit.outline.parents.contains_key(record).then(|| "it is invalid".into());
        };
        let faults = renders.iter().find_map(|render| render.result.as_ref().err())?;
        Some(faults.first().map_or(String::new(), |fault| fault.message.clone()))
    }

    fn wanted(&self, record: &RecordName, cluster: &str) -> Option<&'a Wanted> {
        let (_, renders) = self.documents.get(record)?;
        let place = renders.binary_search_by(|render| (*render.destination.name).cmp(cluster)).ok()?;
        renders[place].result.as_ref().ok().map(|result| &result.wanted)
    }

    fn is_empty(&self, record: &RecordName) -> bool {
        let Some((_, renders)) = self.documents.get(record) else { return false };
        renders.iter().all(|render| render.destination.labels.is_none())
            || renders.iter().any(|render| render.result.as_ref().is_ok_and(|result| result.is_empty()))
    }

    /// The document and then its ancestors.
    fn line_of(&self, record: &'a RecordName) -> impl Iterator<Item = &'a RecordName> {
        let parents = &self.commit.outline.parents;
        std::iter::successors(Some(record), |record| parents.get(*record)?.as_ref()).take(parents.len())
    }
}

pub(super) fn plan(before: &RenderedCommit, after: &RenderedCommit, branch: &Branch, config: &RepoConfig) -> Plan {
    let before = Side::of(before, config);
    let after = Side::of(after, config);
    let mut plan = Plan::default();
    // A line that is added above a known fault moves it, and does not cause it.
    let known: BTreeSet<_> = before.faults().map(|fault| (&fault.path, &fault.message)).collect();
    let is_new =
        |fault: &&Diagnostic| !known.contains(&(&fault.path, &fault.message)) && !fault.message.contains(NOT_REACHED);
    plan.preview.errors =
        Vec::from_iter(after.faults().filter(is_new).map(Diagnostic::to_string).collect::<BTreeSet<_>>());
    if !plan.preview.errors.is_empty() {
        return plan;
    }

    let records: BTreeSet<_> =
        before.commit.outline.parents.keys().chain(after.commit.outline.parents.keys()).collect();
    let mut failed = BTreeSet::new();
    for record in &records {
        let why = match (before.failure(record), after.failure(record)) {
            (None, None) => continue,
            (_, Some(why)) => why,
            (Some(_), None) => "it cannot be rendered on the branch, so there is nothing to compare it with".into(),
        };
        failed.insert(*record);
        plan.unplanned.push(format!("{record}: {}", why.lines().next().unwrap_or_default()));
    }
    let is_planned =
        |record: &&RecordName| !before.line_of(record).chain(after.line_of(record)).any(|it| failed.contains(it));
    let records: Vec<_> = records.iter().copied().filter(is_planned).collect();
    for record in &records {
        let [old, new] = [&before, &after].map(|side| side.documents.get(*record).map(|(document, _)| document.digest));
        match (old, new) {
            _ if old == new => {}
            (None, _) => plan.edited.push(format!("add {record}")),
            (_, None) => plan.edited.push(format!("remove {record}")),
            _ => plan.edited.push(format!("change {record}")),
        }
    }
    compare_clusters(&records, (&before, &after), branch, config, &mut plan.preview);
    plan
}

fn compare_clusters<'a>(
    records: &[&'a RecordName],
    (before, after): (&Side<'a>, &Side<'a>),
    branch: &Branch,
    config: &RepoConfig,
    preview: &mut Preview,
) {
    let has_newly_empty_document = records.iter().any(|record| after.is_empty(record) && !before.is_empty(record));
    // A removed child goes as the objects of its nearest ancestor that stays would.
    let keeps = |record| {
        for ancestor in before.line_of(record) {
            match (after.documents.get(ancestor), before.documents.get(ancestor)) {
                (Some((document, _)), _) => return document.keep,
                (None, Some((document, _))) if document.keep_when_removed => return true,
                _ => {}
            }
        }
        false
    };
    let unknown = ApiResources::default();
    for cluster in branch.clusters.keys() {
        let proposed = |&record: &&'a RecordName| Proposed {
            record,
            before: before.wanted(record, cluster),
            after: after.wanted(record, cluster),
            is_still_in_git: after.documents.contains_key(record) || after.commit.unselected > before.commit.unselected,
            keeps: keeps(record),
        };
        let documents: Vec<_> = records.iter().map(proposed).filter(|it| it.before.or(it.after).is_some()).collect();
        let surroundings = Surroundings {
            // Those of the home cluster still tell which of Kubernetes' own kinds have a namespace.
            api_resources: branch
                .api_resources
                .get(cluster)
                .or(branch.api_resources.get(crate::model::HOME))
                .map_or(&unknown, |it| it),
            mode: config.spec.prune,
            has_no_documents: after.commit.document_count == 0,
            has_newly_empty_document,
        };
        let outcome = proposal::compare(&documents, &surroundings);
        preview.errors.extend(outcome.clashes);
        preview
            .differences
            .extend(outcome.changes.into_iter().map(|it| (it.record.clone(), cluster.clone(), difference(it))));
    }
    preview.errors.sort();
    preview.errors.dedup();
    if !preview.errors.is_empty() {
        preview.differences.clear();
    }
    preview.sort();
}

fn difference(ProposedChange { id, action, note, before, after, .. }: ProposedChange) -> Difference {
    let Some(object) = after else { return Difference::new(id, action, note) };
    let (mut old, new) = mask::both(&object, before.as_deref().map_or(Value::Null, as_stored), as_stored(&object));
    if let Some(before) = before {
        before.secrets().mask(&mut old);
    }
    Difference { before: old, after: new, ..Difference::new(id, action, note) }
}

/// As a cluster would have it, which is the form that the masking of a change knows.
fn as_stored(object: &Object) -> Value {
    let mut value = object.value();
    remove(&mut value, "", "sops");
    if object.kind.as_str() == Kind::SECRET
        && let Some(Value::Object(plain)) = remove(&mut value, "", "stringData")
    {
        let mut data = value["data"].as_object().cloned().unwrap_or_default();
        data.extend(
            plain.into_iter().map(|(key, text)| (key, encode_base64(text.as_str().unwrap_or_default()).into())),
        );
        value["data"] = data.into();
    }
    value
}
