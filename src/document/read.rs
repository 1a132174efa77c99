//! Telling towline's documents from everything else in a file.

use std::sync::Arc;

use serde_json::Value;

use super::{
    Dialect, Document, Item, Spec,
    common::known_kind,
    for_each, items_among,
    manifest_sync::{DeletionPolicy, Prune},
    spec_type,
};
use crate::{
    model::{
        Destination, Diagnostic, Digest, DocumentId, DocumentKind, Escapes, Labels, Secrets, has_variables,
        json::text,
        marks::{PRUNE_ANNOTATION, PruneRule, refuse_unknown},
    },
    yaml::{self, Expansion},
};

const GROUPS: [&str; 2] = ["towline.dev", "hydros.dev"];
/// These are towline's, but mean nothing in a watched repository.
const ELSEWHERE: [&str; 4] = ["RepoConfig", "Cluster", "ClusterSecrets", "SyncRecord"];

/// Something in a file that is, or was meant to be, a document.
#[derive(Clone, Debug)]
pub(crate) struct ParsedDocument {
    /// `None` if its kind or name cannot be made out.
    pub id: Option<DocumentId>,
    /// `None` if they cannot be read, so that no selector can pass it over.
    pub labels: Option<Labels>,
    pub read: Result<Arc<Document>, Vec<Diagnostic>>,
}

/// Spares nearly every file from being parsed.
pub(crate) fn may_hold_documents(bytes: &[u8]) -> bool {
    let mentions = |text: &str| GROUPS.iter().any(|group| text.contains(group));
    yaml::decode(bytes).map_or_else(|_| mentions(&String::from_utf8_lossy(bytes)), |text| mentions(&text))
}

/// For a file that does not parse: whether some line sets `apiVersion` to one of our groups.
fn declares_our_group(bytes: &[u8]) -> bool {
    let text = yaml::decode(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes));
    let uncommented = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut values = uncommented.flat_map(|line| line.split("apiVersion").skip(1));
    values.any(|rest| {
        GROUPS.iter().any(|group| rest.trim_start_matches([':', ' ', '\t', '\u{a0}', '"', '\'']).starts_with(group))
    })
}

pub(crate) fn parse_documents(path: &str, bytes: &[u8]) -> Vec<ParsedDocument> {
    parse_documents_among(path, bytes, &mut Expansion::default())
}

/// The same for one of many files, whose aliases have one limit together.
pub(super) fn parse_documents_among(path: &str, bytes: &[u8], expansion: &mut Expansion) -> Vec<ParsedDocument> {
    let is_ours = std::cell::LazyCell::new(|| declares_our_group(bytes));
    let parse = |item: Result<Item, Diagnostic>| match item {
        Ok(item) => parse_document(item),
        Err(diagnostic) => is_ours.then(|| ParsedDocument { id: None, labels: None, read: Err(vec![diagnostic]) }),
    };
    items_among(path, bytes, expansion).into_iter().filter_map(parse).collect()
}

/// Whether `value` may be the document `id` with a slip in its `apiVersion` or `kind`.
pub(crate) fn resembles(value: &Value, id: &DocumentId) -> bool {
    let same_kind = text(&value["kind"]).eq_ignore_ascii_case(id.kind.name());
    let has_no_type = value["kind"].is_null() || value["apiVersion"].is_null();
    value["metadata"]["name"] == id.name && (same_kind || has_no_type)
}

/// `None` if the item is not meant as one of towline's documents.
pub(super) fn parse_document(item: Item) -> Option<ParsedDocument> {
    let dialect = Dialect::of(&item.value)?;
    let kind_name = text(&item.value["kind"]);
    let kind = known_kind(kind_name);
    let in_hydros = ["ManifestSync", "Image"].iter().any(|name| name.eq_ignore_ascii_case(kind_name));
    if ELSEWHERE.contains(&kind_name) || (dialect == Dialect::Hydros && !in_hydros) {
        return None;
    }
    let metadata = &item.value["metadata"];
    let name = metadata["name"].as_str().filter(|name| crate::model::names::document_name(name).is_ok());
    let namespace = metadata["namespace"].as_str();
    let placed = |kind: &DocumentKind| {
        !kind.is_namespaced() || namespace.is_none_or(|n| crate::model::names::dns_label(n).is_ok())
    };
    let id = kind.clone().ok().filter(placed).zip(name).map(|(kind, name)| DocumentId::new(kind, namespace, name));
    let labels =
        serde_json::from_value::<Option<Labels>>(metadata["labels"].clone()).ok().map(Option::unwrap_or_default);
    let kind = Dialect::check_version(&item).and(kind.map_err(|message| item.diagnostic(&["kind".into()], message)));
    let read = kind
        .map_err(|diagnostic| vec![diagnostic])
        .and_then(|kind| read_as_written(kind, Arc::new(item)).map(Arc::new));
    Some(ParsedDocument { id, labels, read })
}

impl Document {
    /// The document with the variables in its spec replaced.
    pub fn for_cluster(self: &Arc<Self>, destination: &Destination) -> Result<Arc<Self>, Vec<Diagnostic>> {
        // Another tool knows nothing of towline's variables, and those beside `forEach` are its children's.
        if self.id.kind.is_imported() || self.for_each().is_some() {
            return Ok(self.clone());
        }
        match expanded(&self.item, destination)? {
            Some(item) => Ok(Arc::new(Document { secrets: self.secrets.clone(), ..read(self.id.kind, item)? })),
            None => Ok(self.clone()),
        }
    }
}

/// `None` if the spec has no variables.
fn expanded(item: &Item, destination: &Destination) -> Result<Option<Arc<Item>>, Vec<Diagnostic>> {
    if item.value["spec"]["layout"] == "flux" || !has_variables(&item.value["spec"].to_string()) {
        return Ok(None);
    }
    let mut expanded = item.clone();
    for (key, value) in expanded.value["spec"].as_object_mut().into_iter().flatten() {
        let result = match key.as_str() {
            "clusters" | "dependsOn" | "serviceAccount" | "windows" if has_variables(&value.to_string()) => {
                Err((Vec::new(), "it cannot use variables".into()))
            }
            "helm" | "sources" | "patches" | "postBuild" | "commonMetadata" => destination.expand(value, Escapes::Keep),
            _ => destination.expand(value, Escapes::Resolve),
        };
        result.map_err(|(steps, message)| {
            let field: Vec<_> = ["spec".into(), key.clone()].into_iter().chain(steps).collect();
            let steps: Vec<_> =
                field.iter().map(|step| step.parse().map_or(step.as_str().into(), yaml::Step::Index)).collect();
            vec![item.diagnostic(&steps, format!("{}: {message}", field.join(".")))]
        })?;
    }
    Ok(Some(expanded.into()))
}

/// A document with variables is checked as it would be on some cluster, and read again for each real one.
fn read_as_written(kind: DocumentKind, item: Arc<Item>) -> Result<Document, Vec<Diagnostic>> {
    for (field, native) in [("application", "sources"), ("applicationSet", "forEach")] {
        if kind == DocumentKind::ManifestSync && item.value["spec"].get(field).is_some() {
            let message = format!("spec.{field}: only an imported document has this; use `{native}`");
            return Err(vec![item.key_diagnostic(&["spec".into(), field.into()], message)]);
        }
    }
    if kind == DocumentKind::ManifestSync && item.value["spec"].get("forEach").is_some_and(|it| !it.is_null()) {
        return read_for_each(item);
    }
    let Some(sample) = expanded(&item, &Destination::any())? else { return read(kind, item) };
    Ok(Document { digest: Digest::of([item.value.to_string()]), item, ..read(kind, sample)? })
}

/// The document is checked as it would be in some folder, and then read without the fields that are its children's.
fn read_for_each(item: Arc<Item>) -> Result<Document, Vec<Diagnostic>> {
    let mut sample = Item::clone(&item);
    sample.value = for_each::for_folder(&item.value, "x");
    read(DocumentKind::ManifestSync, expanded(&sample, &Destination::any())?.unwrap_or_else(|| sample.clone().into()))?;
    sample.value["spec"] = for_each::own_spec(&item.value["spec"]);
    Ok(Document {
        digest: Digest::of([item.value.to_string()]),
        item,
        ..read(DocumentKind::ManifestSync, sample.into())?
    })
}

pub(super) fn read(kind: DocumentKind, item: Arc<Item>) -> Result<Document, Vec<Diagnostic>> {
    let contents = spec_type(kind).read(&item)?;
    let metadata = &item.value["metadata"];
    let rule = refuse_unknown(&metadata["annotations"], &[PRUNE_ANNOTATION]).and_then(|()| PruneRule::read(metadata));
    let rule = rule.map_err(|bad| {
        vec![item.diagnostic(&["metadata".into(), "annotations".into(), bad.key.as_str().into()], bad.message)]
    })?;
    let mut keep = rule == PruneRule::Never;
    let mut deletion_policy = None;
    if let Spec::ManifestSync(spec) = &contents.spec {
        keep |= spec.prune == Some(Prune::Never);
        deletion_policy = spec.deletion_policy;
    }
    Ok(Document {
        id: DocumentId::new(kind, contents.metadata.namespace.as_deref(), &contents.metadata.name),
        paused: contents.common.paused,
        keep,
        keep_when_removed: rule == PruneRule::Never || deletion_policy.map_or(keep, |it| it == DeletionPolicy::Orphan),
        awaits_children: item.value["spec"]["wait"] != false,
        awaits: Vec::new(),
        source_objects: Vec::new(),
        secrets: Secrets::default(),
        depends_on: contents.common.depends_on,
        windows: contents.common.windows,
        spec: contents.spec,
        digest: Digest::of([item.value.to_string()]),
        item,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: towline.dev/v1alpha1\nkind: ManifestSync\nmetadata: {name: web}\n";

    fn diagnostics(text: &str) -> Vec<String> {
        let diagnostics = parse_documents("a.yaml", text.as_bytes()).into_iter().filter_map(|parsed| parsed.read.err());
        diagnostics.flatten().map(|diagnostic| diagnostic.to_string()).collect()
    }

    #[test]
    fn every_diagnostic_is_reported_with_its_place_and_a_way_out() {
        assert_eq!(
            diagnostics(&format!("{HEAD}spec:\n  sourcepath: a\n  paused: maybe\n  defaultNamespace: 7\n")),
            [
                "a.yaml:5:3: spec: unknown field `sourcepath`; did you mean `sourcePath`?",
                "a.yaml:6:11: spec.paused: it must be true or false",
                "a.yaml:7:21: spec.defaultNamespace: it must be a string; put it in quotes",
            ]
        );
    }

    #[test]
    fn a_hydros_field_that_is_not_supported_is_refused_by_name() {
        let text = format!("{HEAD}spec:\n  sourcePath: a\n  functions: []\n").replace("towline.dev", "hydros.dev");
        assert!(diagnostics(&text)[0].starts_with("a.yaml:6:3: spec: `functions` is not supported; "));
    }

    #[test]
    fn text_pasted_from_a_web_page_gets_its_cause_named() {
        let text = format!("{HEAD}spec: {{sourcePath: a}}\n");
        assert!(diagnostics(&text.replacen(' ', "\u{a0}", 1))[0].starts_with("a.yaml:1:12: a no-break space"));
        assert!(diagnostics(&format!("```yaml\n{text}```\n"))[0].starts_with("a.yaml:1:1: a markdown code fence"));
    }

    #[test]
    fn a_null_is_an_absent_field() {
        assert_eq!(diagnostics(&format!("{HEAD}spec:\n  sourcePath: a\n  excludeDirs:\n")), [""; 0]);
        assert!(diagnostics(&format!("{HEAD}spec:\n  sourcePath:\n"))[0].contains("sourcePath: it is missing"));
    }

    #[test]
    fn a_file_that_does_not_parse_counts_only_if_it_declares_our_group() {
        assert_eq!(diagnostics("metadata:\n  annotations: {towline.dev/wave: {{ .wave }\n"), [""; 0]);
        assert_eq!(diagnostics(&format!("{HEAD}spec: {{\n")).len(), 1);
    }
}
