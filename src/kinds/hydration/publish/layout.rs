//! Which file each object goes in.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    document::{Dialect, ManifestSync, items, tidy},
    model::{Diagnostic, Object, is_encrypted, json::text},
    render::{KUSTOMIZATION_NAMES, RenderContext},
    source::join,
    yaml,
};

/// The kinds that kustomize knows to have no namespace. It takes any other to be in `default`.
const CLUSTER_SCOPED: &str = "APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding \
    ComponentStatus CustomResourceDefinition FlowSchema IngressClass MutatingWebhookConfiguration Namespace Node \
    PersistentVolume PodSecurityPolicy PriorityClass PriorityLevelConfiguration RuntimeClass StorageClass \
    ValidatingWebhookConfiguration VolumeAttachment";
const LONGEST_NAME: usize = 255;

fn diagnostic(object: &Object, why: &str) -> Diagnostic {
    let message = format!("{}/{}: {why}", object.kind.name(), object.name);
    Diagnostic { path: object.origin.path.to_string(), position: object.origin.position, message }
}

pub(super) fn files(
    context: &RenderContext,
    spec: &ManifestSync,
    objects: &[Arc<Object>],
) -> Result<BTreeMap<String, Vec<u8>>, Vec<Diagnostic>> {
    if objects.is_empty() {
        let why = "spec.sourcePath: it yields no objects, which would empty destPath; check it and any selector";
        return Err(vec![context.document.diagnostic("sourcePath", why)]);
    }
    let found = context.source().find(&spec.source_path).ok().flatten();
    let root = found.map_or_else(|| tidy(&spec.source_path), |found| found.path);
    let mut files = BTreeMap::new();
    let mut firsts = BTreeMap::<_, &Object>::new();
    let mut diagnostics = Vec::new();
    let mut copied = BTreeSet::new();
    for (object, path) in objects.iter().zip(paths(&root, objects)) {
        match (check_path(&path, &firsts), content(context, object, objects, &mut copied)) {
            (Err(why), _) | (_, Err(why)) => diagnostics.push(diagnostic(object, &why)),
            (Ok(()), Ok(bytes)) => files.extend(bytes.map(|bytes| (path.clone(), bytes))),
        }
        firsts.insert(path, object);
    }
    if diagnostics.is_empty() { Ok(files) } else { Err(diagnostics) }
}

fn check_path(path: &str, firsts: &BTreeMap<String, &Object>) -> Result<(), String> {
    let folder = format!("{path}/");
    let below = firsts.range(folder.clone()..).next().filter(|(other, _)| other.starts_with(&folder));
    let above = || path.match_indices('/').find_map(|(at, _)| firsts.get(&path[..at]));
    if let Some(first) = firsts.get(path).or(below.map(|(_, first)| first)).or_else(above) {
        return Err(format!("its file, {path}, is taken by an object from {}; pick only one of them", first.origin));
    }
    let name = path.rsplit('/').next().unwrap_or(path);
    if name.len() > LONGEST_NAME || name.starts_with('.') || name.contains(|c: char| c.is_control() || c == '\\') {
        return Err("its file's name would be hidden, unprintable or over 255 bytes; rename the object".into());
    }
    Ok(())
}

/// `None` if it is in an encrypted file that has been copied already.
fn content(
    context: &RenderContext,
    object: &Object,
    all: &[Arc<Object>],
    copied: &mut BTreeSet<Vec<u8>>,
) -> Result<Option<Vec<u8>>, String> {
    if let fields @ [_, ..] = &object.rules.generated[..] {
        let fields = fields.join(", ");
        return Err(format!("{fields} changes at each render, so it cannot be hydrated; give the chart a fixed value"));
    }
    let value = object.value();
    let mac = text(&value["sops"]["mac"]);
    if !is_encrypted(mac) {
        return Ok(Some(yaml::write(&value).into()));
    }
    // The MAC covers a whole file in the order of its keys, so only the file as it stands can be decrypted.
    let is_intact = |bytes: &Vec<u8>| {
        let inside: Vec<_> = items("", bytes).into_iter().flatten().map(|item| item.value).collect();
        inside.contains(&value) && inside.iter().all(|one| all.iter().any(|object| object.value() == *one))
    };
    match context.files_read(&object.origin.path).find(|bytes| String::from_utf8_lossy(bytes).contains(mac)) {
        Some(bytes) if is_intact(&bytes) => Ok(copied.insert(bytes.clone()).then_some(bytes)),
        // hydros's output is for tools that do not check the MAC.
        _ if Dialect::of(&context.document.item.value) == Some(Dialect::Hydros) => Ok(Some(yaml::write(&value).into())),
        _ => Err("it is encrypted, and the render changes it, after which sops would refuse it; \
                  make that change in the encrypted file itself"
            .into()),
    }
}

fn is_kustomization(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| KUSTOMIZATION_NAMES.contains(&name))
}

/// Below `destPath`. `root` is the source path.
fn folder(root: &str, object: &Object) -> String {
    let path = &*object.origin.path;
    let inside = if root.is_empty() { Some(path) } else { path.strip_prefix(root).and_then(|p| p.strip_prefix('/')) };
    let mut names: Vec<_> = inside.unwrap_or_default().split('/').collect();
    names.pop();
    let kept = match names.len() {
        count if is_kustomization(path) => count - usize::from(count > 1),
        count if object.rules.release.is_empty() => count,
        count => names.iter().position(|name| matches!(*name, "templates" | "crds")).unwrap_or(count),
    };
    names[..kept].join("/")
}

fn namespace(object: &Object) -> Option<&str> {
    let is_builtin = !object.kind.group().contains('.') || object.kind.group().ends_with(".k8s.io");
    let has_none = is_builtin && CLUSTER_SCOPED.split_whitespace().any(|kind| kind == object.kind.name());
    (!has_none).then(|| object.namespace.as_deref().unwrap_or("default"))
}

/// As `kustomize build -o` names them: with the namespace only if one build has several.
fn paths(root: &str, objects: &[Arc<Object>]) -> Vec<String> {
    let build = |o: &Object| if is_kustomization(&o.origin.path) { o.origin.path.to_string() } else { folder(root, o) };
    let mut namespaces = BTreeMap::<_, BTreeSet<_>>::new();
    for object in objects {
        namespaces.entry(build(object)).or_default().extend(namespace(object));
    }
    let path = |object: &Arc<Object>| {
        let has_several = namespaces[&build(object)].len() > 1;
        let prefix = if has_several { namespace(object).unwrap_or_default() } else { "" };
        let words = [prefix, object.kind.group(), &object.version, object.kind.name(), &object.name];
        let name = words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
        join(&folder(root, object), &format!("{}.yaml", name.to_lowercase().replace('/', "_")))
    };
    objects.iter().map(path).collect()
}
