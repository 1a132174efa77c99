//! Which documents a commit puts in force, and what became of those that it no longer has.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Dialect, Document, ParsedDocument, clash, items_among, resembles};
use crate::{
    model::{
        Diagnostic, DocumentId, RepoUrl, Selector,
        names::{closest, counted},
    },
    source::{EntryKind, Snapshot},
    yaml::Expansion,
};

#[derive(Clone, Debug)]
pub(crate) enum DocumentStatus {
    Valid(Arc<Document>),
    Invalid(Vec<Diagnostic>),
    /// Still in its file, but no longer recognised or selected.
    Deselected,
    Removed,
}

#[derive(Debug, Default)]
pub(crate) struct DocumentSet {
    /// Each with the file that holds it, or last did.
    pub documents: BTreeMap<DocumentId, (String, DocumentStatus)>,
    /// Every error, whether or not it is in a document listed above.
    pub diagnostics: Vec<Diagnostic>,
    /// How many documents the selectors passed over.
    pub unselected: usize,
}

impl DocumentSet {
    /// `known` has the file of each document that was in force before.
    pub fn of(
        snapshot: &Snapshot,
        files: &BTreeMap<String, Vec<ParsedDocument>>,
        selectors: &[Selector],
        known: &BTreeMap<DocumentId, String>,
    ) -> Self {
        let mut document_set = Self::default();
        let mut definitions = BTreeMap::<_, Vec<_>>::new();
        let mut deselected = BTreeSet::new();
        for (path, parsed) in files.iter().flat_map(|(path, all)| all.iter().map(move |parsed| (path, parsed))) {
            let selected = |labels| selectors.is_empty() || selectors.iter().any(|selector| selector.matches(labels));
            if !parsed.labels.as_ref().is_none_or(selected) {
                deselected.extend(&parsed.id);
                document_set.unselected += 1;
                continue;
            }
            document_set.diagnostics.extend(parsed.read.as_ref().err().into_iter().flatten().cloned());
            if let Some(id) = &parsed.id {
                definitions.entry(id).or_default().push((path, parsed));
            }
        }
        for (id, definitions) in definitions {
            document_set.choose(id, &definitions, known.get(id));
        }
        let mut former_files = BTreeMap::new();
        let mut expansion = Expansion::default();
        for (id, path) in known {
            if !document_set.documents.contains_key(id) {
                let file = former_files.entry(path).or_insert_with(|| FormerFile::read(snapshot, path, &mut expansion));
                let status = if deselected.contains(id) { DocumentStatus::Deselected } else { file.status_of(id) };
                if let DocumentStatus::Invalid(diagnostics) = &status {
                    document_set.diagnostics.extend(diagnostics.iter().cloned());
                }
                document_set.documents.insert(id.clone(), (path.clone(), status));
            }
        }
        document_set.check_dependencies();
        document_set.diagnostics.sort();
        document_set.diagnostics.dedup();
        document_set
    }

    /// Refuses each document that would hydrate over another. One that is in force already comes first.
    pub fn check_routes(&mut self, main: Option<&RepoUrl>, is_in_force: impl Fn(&Document) -> bool) {
        let mut routed: Vec<_> = self.valid().filter_map(|d| Some((d.clone(), d.route(main).ok()??))).collect();
        routed.sort_by_key(|(document, _)| !is_in_force(document));
        for (index, (document, route)) in routed.iter().enumerate() {
            if let Some((field, why)) = routed[..index].iter().find_map(|(owner, other)| clash(route, other, owner)) {
                let diagnostic = document.diagnostic(field, format!("spec.{field}: {why}"));
                self.diagnostics.push(diagnostic.clone());
                self.documents
                    .entry(document.id.clone())
                    .and_modify(|(_, it)| *it = DocumentStatus::Invalid(vec![diagnostic]));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.documents
            .values()
            .all(|(_, status)| matches!(status, DocumentStatus::Deselected | DocumentStatus::Removed))
    }

    pub fn valid(&self) -> impl Iterator<Item = &Arc<Document>> {
        self.documents
            .values()
            .filter_map(|(_, status)| if let DocumentStatus::Valid(d) = status { Some(d) } else { None })
    }

    fn choose(&mut self, id: &DocumentId, definitions: &[(&String, &ParsedDocument)], in_force: Option<&String>) {
        let place = definitions.iter().position(|(path, _)| Some(*path) == in_force).unwrap_or(0);
        let (path, chosen) = definitions[place];
        let at = chosen.read.as_ref().map_or(path.clone(), |d| format!("{path}:{}", d.item.position().line));
        for (_, (other, parsed)) in definitions.iter().enumerate().filter(|(index, _)| *index != place) {
            let message = format!("{id} is also defined at {at}, which stays in force; remove or rename one");
            self.diagnostics.push(match &parsed.read {
                Ok(document) => document.item.diagnostic(&[], message),
                Err(_) => Diagnostic::in_file(*other, message),
            });
        }
        self.documents.insert(
            id.clone(),
            (path.clone(), chosen.read.clone().map_or_else(DocumentStatus::Invalid, DocumentStatus::Valid)),
        );
    }

    fn check_dependencies(&mut self) {
        let diagnostics: Vec<_> = self
            .valid()
            .filter_map(|d| Some((d.id.clone(), d.diagnostic("dependsOn", self.bad_dependency(d)?))))
            .collect();
        for (id, diagnostic) in diagnostics {
            self.diagnostics.push(diagnostic.clone());
            self.documents.entry(id).and_modify(|(_, status)| *status = DocumentStatus::Invalid(vec![diagnostic]));
        }
    }

    fn bad_dependency(&self, document: &Document) -> Option<String> {
        let present = |id: &DocumentId| {
            matches!(self.documents.get(id), Some((_, DocumentStatus::Valid(_) | DocumentStatus::Invalid(_))))
        };
        let missing: Vec<_> = document.depends_on.iter().filter(|id| !present(id)).map(ToString::to_string).collect();
        if let Some(first) = missing.first() {
            let others = self.documents.keys().filter(|id| present(id) && **id != document.id).map(|id| id.to_string());
            let others: Vec<_> = others.collect();
            let hint = match closest(first, &others.iter().map(String::as_str).collect::<Vec<_>>()) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => "add it, or remove it from this list".into(),
            };
            return Some(format!("spec.dependsOn: no selected document is named {}; {hint}", missing.join(" or ")));
        }
        let cycle = self.cycle_through(&document.id)?;
        Some(format!("spec.dependsOn: these form a cycle: {}; remove one link", cycle.join(" -> ")))
    }

    fn cycle_through(&self, start: &DocumentId) -> Option<Vec<String>> {
        let mut reached_from = BTreeMap::new();
        let mut frontier = vec![start];
        while let Some(id) = frontier.pop() {
            let Some((_, DocumentStatus::Valid(document))) = self.documents.get(id) else { continue };
            for next in &document.depends_on {
                if !reached_from.contains_key(next) {
                    reached_from.insert(next, id);
                    frontier.push(next);
                }
            }
        }
        let last = *reached_from.get(start)?;
        let back = std::iter::successors(Some(last), |id| (*id != start).then(|| reached_from[id]));
        let mut cycle: Vec<_> = [start].into_iter().chain(back).map(DocumentId::to_string).collect();
        cycle.reverse();
        Some(cycle)
    }
}

const FIRST_DOCUMENT: &str = "\
apiVersion: towline.dev/v1alpha1
kind: ManifestSync
metadata: {name: app}
spec:
  sourcePath: path/to/manifests";

/// What to do about a document set that is empty.
pub(crate) fn no_documents(unselected: usize) -> String {
    match unselected {
        0 => format!(
            "the repository has no documents; to apply a folder, commit a .yaml file like this:\n{FIRST_DOCUMENT}"
        ),
        _ => format!(
            "the selectors pass over all {}; check them against the documents' labels",
            counted(unselected, "document")
        ),
    }
}

/// A file that held a document, and so is read whether or not it still names our group.
#[derive(Default)]
struct FormerFile {
    values: Vec<serde_json::Value>,
    diagnostics: Vec<Diagnostic>,
}

impl FormerFile {
    fn read(snapshot: &Snapshot, path: &str, expansion: &mut Expansion) -> Self {
        let file = snapshot.find(path).map(|found| found.filter(|found| found.entry.kind == EntryKind::File));
        let mut former = Self::default();
        match file.and_then(|found| found.map(|found| snapshot.read(found.entry)).transpose()) {
            Ok(bytes) => {
                for item in items_among(path, &bytes.unwrap_or_default(), expansion) {
                    match item {
                        Ok(item) => former.values.push(item.value),
                        Err(diagnostic) => former.diagnostics.push(diagnostic),
                    }
                }
            }
            Err(error) => former.diagnostics.push(Diagnostic::in_file(path, error.to_string())),
        }
        former
    }

    /// The status of a document that this file held, and that is no longer found anywhere.
    fn status_of(&self, id: &DocumentId) -> DocumentStatus {
        let mistyped = |value: &serde_json::Value| {
            let has_known_kind = value["kind"].as_str().and_then(crate::model::DocumentKind::named).is_some();
            match Dialect::of(value) {
                // One of ours with a known kind was listed under its own identity, so it is another document.
                Some(Dialect::Towline) if has_known_kind => false,
                Some(_) => value["metadata"]["name"] == id.name,
                // It may have been renamed in the same commit. Kubernetes has a ReplicaSet of its own.
                None => resembles(value, id) || (value["kind"] == id.kind.name() && value["apiVersion"] != "apps/v1"),
            }
        };
        if !self.diagnostics.is_empty() {
            DocumentStatus::Invalid(self.diagnostics.clone())
        } else if self.values.iter().any(mistyped) {
            DocumentStatus::Deselected
        } else {
            DocumentStatus::Removed
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        document::{Discovery, Globs},
        model::DocumentKind,
    };

    fn document(name: &str, more: &str) -> String {
        format!(
            "---\napiVersion: towline.dev/v1alpha1\nkind: ManifestSync\nmetadata: {{name: {name}}}\nspec: {{sourcePath: a, {more}}}\n"
        )
    }

    fn id(name: &str) -> DocumentId {
        DocumentId::new(DocumentKind::ManifestSync, None, name)
    }

    /// The document set of these files, after a commit in which `b.yaml` held `web`.
    fn after(files: &[(&str, &str)]) -> DocumentSet {
        let mut discovery = Discovery::default();
        let globs = Globs::new(&[]).unwrap();
        discovery.update(&Snapshot::of(&[("b.yaml", &document("web", ""))]), &globs).unwrap();
        let snapshot = Snapshot::of(files);
        DocumentSet::of(
            &snapshot,
            discovery.update(&snapshot, &globs).unwrap(),
            &[],
            &[(id("web"), "b.yaml".into())].into(),
        )
    }

    #[test]
    fn a_missing_document_is_removed_only_if_its_file_shows_no_trace_of_it() {
        let status_of = |text: &str| after(&[("b.yaml", text)]).documents[&id("web")].1.clone();
        assert!(matches!(status_of(&document("other", "")), DocumentStatus::Removed));
        assert!(matches!(status_of("a: [\n"), DocumentStatus::Invalid(_)));
        for (right, wrong) in
            [("towline.dev", "towlin.dev"), ("apiVersion", "apiversion"), ("ManifestSync", "Manifest")]
        {
            assert!(
                matches!(status_of(&document("web", "").replace(right, wrong)), DocumentStatus::Deselected),
                "{wrong}"
            );
        }
    }

    #[test]
    fn of_two_documents_the_one_in_force_stays() {
        let document_set = after(&[("a.yaml", &document("web", "")), ("b.yaml", &document("web", ""))]);
        assert_eq!(document_set.documents[&id("web")].0, "b.yaml");
        assert!(
            document_set.diagnostics[0]
                .to_string()
                .starts_with("a.yaml:2:1: ManifestSync/web is also defined at b.yaml:2")
        );
    }

    #[test]
    fn a_cycle_is_an_error_for_its_members_only() {
        let text = [("a", "b"), ("b", "c"), ("c", "a"), ("d", "a")]
            .map(|(name, on)| document(name, &format!("dependsOn: [ManifestSync/{on}]")));
        let document_set = after(&[("a.yaml", &text.concat())]);
        assert_eq!(document_set.valid().map(|document| &document.id).collect::<Vec<_>>(), [&id("d")]);
        assert!(
            document_set.diagnostics[0]
                .message
                .contains("ManifestSync/a -> ManifestSync/b -> ManifestSync/c -> ManifestSync/a")
        );
    }
}
