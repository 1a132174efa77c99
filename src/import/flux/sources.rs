//! Flux's sources as `sourceRepo`, `sourceCopies` and `ignoreFiles`.

use serde_json::{Value, json};

use super::{
    SYSTEM,
    draft::{Draft, is_unset, put, secret_ref},
    fields,
    tree::{Item, Tree, text_or},
};
use crate::model::{
    RepoUrl,
    json::{items, text},
};

#[derive(Default)]
pub(super) struct Files {
    /// It is the RepoConfig's repository.
    pub is_own: bool,
    repo: Value,
    copies: Vec<Value>,
    patterns: String,
    /// Flux leaves a layer that it does not unpack as it is.
    is_packed: bool,
    verify: Value,
}

impl Files {
    pub fn write(self, spec: &mut Value) {
        if self.copies.is_empty() {
            put(spec, "sourceRepo", self.repo);
        }
        put(spec, "sourceCopies", self.copies);
        put(spec, "verify", self.verify);
        if !self.is_packed {
            let mut ignored = json!({"sourceignore": true});
            put(&mut ignored, "patterns", self.patterns);
            put(spec, "ignoreFiles", ignored);
        }
    }

    fn copy(&self, from: &str, to: &str) -> Value {
        let mut copy = json!({"from": from, "to": if to.is_empty() { "./" } else { to }});
        put(&mut copy, "sourceRepo", self.repo.clone());
        copy
    }

    /// Copies a folder's content.
    fn copy_folder(&self, from: &str, to: &str) -> Value {
        let from = if folder(from) == "." { "**".into() } else { format!("{}/**", globset::escape(&folder(from))) };
        self.copy(&from, &format!("{}/", folder(to)))
    }
}

/// To Flux, `/apps`, `./apps/` and `apps` are one folder.
pub(super) fn folder(path: &str) -> String {
    let names: Vec<_> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    if names.is_empty() { ".".into() } else { names.join("/") }
}

/// The kind, namespace and name that `holder` refers to, if it may.
fn target<'a>(draft: &mut Draft, holder: &'a Item, field: &str, reference: &'a Value) -> Option<[&'a str; 3]> {
    let [kind, namespace, name] = [text(&reference["kind"]), holder.namespace_of(reference), text(&reference["name"])];
    let why = if kind.is_empty() || name.is_empty() {
        "it needs a `kind` and a `name`"
    } else if namespace != holder.namespace && draft.tree.flags.of(holder.kind()).no_cross_namespace_refs {
        "Flux runs with --no-cross-namespace-refs, so it must name a source in its own namespace"
    } else {
        return Some([kind, namespace, name]);
    };
    draft.errors.push(holder.diagnostic(&format!("{field}: {why}")));
    None
}

fn note_missing(draft: &mut Draft, holder: &Item, field: &str, target: [&str; 3]) {
    let message = format!("{field}: no document defines {}; commit it, or correct the name", target.join("/"));
    draft.missing.push(holder.diagnostic(&message));
}

/// Makes the errors in `spec`, which is all of the source's that matters, and the source's suspension the document's.
fn depend_on(draft: &mut Draft, source: &Item, spec: &Value) {
    for error in fields::check(source.kind(), spec).unwrap_or_default().errors {
        draft.errors.push(source.diagnostic(&error));
    }
    draft.definers.push(source.parent.clone());
    draft.obey_suspension(source);
}

/// A HelmRepository or a HelmChart.
pub(super) fn find<'a>(draft: &mut Draft<'a>, holder: &Item, field: &str, reference: &Value) -> Option<&'a Item<'a>> {
    let target @ [kind, namespace, name] = target(draft, holder, field, reference)?;
    draft.sources.push(target.join("/"));
    let found = draft.tree.get(kind, namespace, name);
    match found {
        Some(source) => depend_on(draft, source, source.spec()),
        None => note_missing(draft, holder, field, target),
    }
    found
}

/// A source of files. With `None`, the draft has an error.
pub(super) fn files(draft: &mut Draft, holder: &Item, field: &str, reference: &Value) -> Option<Files> {
    let target = target(draft, holder, field, reference)?;
    if target[0] == "ExternalArtifact" {
        return artifact(draft, holder, field, target);
    }
    let (mut files, source) = repository(draft, holder, field, target)?;
    let Some(source) = source else { return Some(files) };
    let included = items(&source.spec()["include"]);
    let sparse = items(&source.spec()["sparseCheckout"]);
    files.copies = sparse.iter().map(|path| files.copy_folder(text(path), text(path))).collect();
    if sparse.is_empty() && !included.is_empty() {
        files.copies.push(files.copy_folder("", ""));
    }
    for include in included {
        let name = text(&include["repository"]["name"]);
        let other = to_copy(draft, source, "spec.include", ["GitRepository", &source.namespace, name])?;
        files.copies.push(other.copy_folder(text(&include["fromPath"]), text_or(&include["toPath"], name)));
    }
    Some(files)
}

/// A GitRepository or an OCIRepository, and its object, which the RepoConfig's own need not have.
fn repository<'a>(
    draft: &mut Draft<'a>,
    holder: &Item,
    field: &str,
    target: [&str; 3],
) -> Option<(Files, Option<&'a Item<'a>>)> {
    let [kind, namespace, name] = target;
    if !matches!(kind, "GitRepository" | "OCIRepository") {
        let message = format!("{field}: towline cannot read a {kind} here; use a GitRepository or an OCIRepository");
        draft.errors.push(holder.diagnostic(&message));
        return None;
    }
    draft.sources.push(target.join("/"));
    let mut syncs = draft.tree.syncs.iter();
    let is_root = namespace == SYSTEM && (name == SYSTEM || syncs.any(|sync| sync["name"] == name));
    let Some(source) = draft.tree.get(kind, namespace, name) else {
        if !is_root {
            note_missing(draft, holder, field, target);
        }
        return is_root.then(|| (Files { is_own: true, ..Files::default() }, None));
    };
    let mut spec = source.spec().clone();
    let is_own = is_root || (kind == "GitRepository" && is_like_root(draft.tree, &spec));
    if is_own && let Some(map) = spec.as_object_mut() {
        map.retain(|key, _| !fields::CONNECTION_FIELDS.contains(&key.as_str()));
    }
    depend_on(draft, source, &spec);
    let files = Files {
        is_own,
        repo: if is_own { Value::Null } else { source_repo(source) },
        copies: Vec::new(),
        patterns: text(&spec["ignore"]).into(),
        is_packed: spec["layerSelector"]["operation"] == "copy",
        verify: verify(source, &spec["verify"]),
    };
    Some((files, Some(source)))
}

/// A repository that files are copied from.
fn to_copy(draft: &mut Draft, holder: &Item, field: &str, target: [&str; 3]) -> Option<Files> {
    let (files, source) = repository(draft, holder, field, target)?;
    for key in ["ignore", "include", "sparseCheckout", "verify"] {
        let is_given = |value: &Value| value.is_object() || !is_unset(value);
        if let Some(source) = source.filter(|source| is_given(&source.spec()[key])) {
            let message = format!("spec.{key}: towline cannot obey it in a source that is copied from; remove it");
            draft.errors.push(source.diagnostic(&message));
        }
    }
    Some(files)
}

fn artifact(draft: &mut Draft, holder: &Item, field: &str, target: [&str; 3]) -> Option<Files> {
    let [_, namespace, name] = target;
    let generators = draft.tree.all("ArtifactGenerator", namespace).into_iter();
    let mut artifacts = generators.flat_map(|it| items(&it.spec()["artifacts"]).iter().map(move |made| (it, made)));
    let Some((generator, artifact)) = artifacts.find(|(_, made)| made["name"] == name) else {
        let message =
            format!("{field}: no ArtifactGenerator in {namespace} makes {name}; commit one, or correct the name");
        draft.missing.push(holder.diagnostic(&message));
        return None;
    };
    // A mistake in another artifact is not this one's. The others become null, so that an error has the right index.
    let mut spec = generator.spec().clone();
    let all = items(&spec["artifacts"]).iter();
    spec["artifacts"] = all.map(|it| if it == artifact { it.clone() } else { Value::Null }).collect();
    depend_on(draft, generator, &spec);
    let mut copies = Vec::new();
    for copy in items(&artifact["copy"]) {
        let from = text(&copy["from"]).strip_prefix('@').and_then(|rest| rest.split_once('/'));
        let source = from.and_then(|(alias, _)| items(&spec["sources"]).iter().find(|it| it["alias"] == alias));
        let (Some((_, from)), Some(source), Some(to)) = (from, source, text(&copy["to"]).strip_prefix("@artifact/"))
        else {
            let message = format!("spec.artifacts: {name} must copy from @ALIAS/… of a source to @artifact/…");
            draft.errors.push(generator.diagnostic(&message));
            return None;
        };
        let source = self::target(draft, generator, "spec.sources", source)?;
        let from = if from.is_empty() { "**" } else { from };
        copies.push(to_copy(draft, generator, "spec.sources", source)?.copy(from, to));
    }
    if copies.is_empty() {
        draft.errors.push(generator.diagnostic(&format!("spec.artifacts: {name} needs a `copy`")));
    }
    Some(Files { copies, ..Files::default() })
}

/// Whether a GitRepository has the URL and ref of the one that the root is read from.
fn is_like_root(tree: &Tree, spec: &Value) -> bool {
    let place = |url: &Value| {
        let url: RepoUrl = text(url).parse().ok()?;
        Some((url.authority().to_owned(), url.path().to_owned()))
    };
    let is_same = |url: &Value, reference: &Value| {
        git_query(reference) == git_query(&spec["ref"]) && place(url).is_some() && place(url) == place(&spec["url"])
    };
    match tree.get("GitRepository", SYSTEM, SYSTEM) {
        Some(root) => is_same(&root.spec()["url"], &root.spec()["ref"]),
        None => tree.syncs.iter().any(|sync| is_same(&sync["url"], &json!({"name": sync["ref"]}))),
    }
}

fn escaped(value: &Value) -> String {
    text(value).replace('%', "%25").replace('&', "%26")
}

fn git_query(reference: &Value) -> String {
    let order = [
        ("commit", "sha="),
        ("name", "ref="),
        ("semver", "semver="),
        ("tag", "ref=refs/tags/"),
        ("branch", "ref=refs/heads/"),
    ];
    match order.into_iter().find(|(key, _)| !is_unset(&reference[key])) {
        Some((key, start)) => format!("?{start}{}", escaped(&reference[key])),
        None => "?ref=refs/heads/master".into(),
    }
}

/// `given` is the `verify` of a source or a chart, in `holder`. Null if there is none.
pub(super) fn verify(holder: &Item, given: &Value) -> Value {
    if !given.is_object() {
        return Value::Null;
    }
    let mut verify = json!({});
    let mut keys = secret_ref(holder, &given["secretRef"]);
    if !keys.is_null() {
        keys["kind"] = json!("Secret");
        verify["keysFrom"] = keys;
    } else if is_unset(&given["matchOIDCIdentity"]) {
        // To Flux, any keyless signature then counts.
        verify["identities"] = json!([{"issuer": ".*", "subject": ".*"}]);
    } else {
        verify["identities"] = given["matchOIDCIdentity"].clone();
    }
    match text(&given["mode"]) {
        "Tag" => verify["signed"] = json!("tag"),
        "TagAndHEAD" => verify["signed"] = json!("tagAndCommit"),
        _ => {}
    }
    verify
}

fn source_repo(source: &Item) -> Value {
    let spec = source.spec();
    let url = text(&spec["url"]);
    let reference = &spec["ref"];
    let mut repo = json!({});
    let end = if source.kind() == "GitRepository" {
        git_query(reference)
    } else if !is_unset(&reference["digest"]) {
        format!("@{}", text(&reference["digest"]))
    } else if !is_unset(&reference["semver"]) {
        put(&mut repo, "semverFilter", reference["semverFilter"].clone());
        format!("?semver={}", escaped(&reference["semver"]))
    } else {
        format!(":{}", text_or(&reference["tag"], "latest"))
    };
    put(&mut repo, "url", format!("{}{end}", url.trim_end_matches('/')));
    put(&mut repo, "layerMediaType", spec["layerSelector"]["mediaType"].clone());
    put(&mut repo, "secretRef", secret_ref(source, &spec["secretRef"]));
    repo
}
