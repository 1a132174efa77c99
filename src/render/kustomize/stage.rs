//! Gathering the files that a kustomization refers to.
//!
//! Each reference is rewritten to a plain local path, and a file from outside a kustomization's folder is copied into
//! it. So kustomize has nothing to fetch, and its own rule against leaving that folder stays in force.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    build::{StagedFiles, build},
    folder::{ASIDE, Folder, NAMES, ReferenceError, unreadable},
    references::{self, Fields, KUSTOMIZATION, Use, at, relative, select},
    remote,
};
use crate::{
    document::{Item, KustomizeOptions, items},
    model::{
        Diagnostic, Digest,
        json::{for_yaml_parser, text},
    },
    render::{RenderContext, application::Source, limits::checked_yaml, sops},
    source::Found,
    yaml,
};

const MOST_DEPTH: usize = 32;
const MOST_BYTES: usize = 128 << 20;

pub(super) struct Stage<'a> {
    pub context: &'a RenderContext<'a>,
    pub staged: StagedFiles,
    /// A kustomization may read no file outside its own folder.
    pub keeps_to_folders: bool,
    /// Which of a document's `sources` this is.
    pub application: Option<(&'a Source<'a>, &'a KustomizeOptions)>,
    visited: HashSet<String>,
    bytes: usize,
}

/// What a reference to a file or a folder leads to.
enum Target<'a> {
    File(File),
    Folder(Box<Folder<'a>>),
}

struct File {
    name: String,
    /// From the referring folder, and inside it.
    local_path: String,
    bytes: Vec<u8>,
}

impl File {
    /// For a file that kustomize parses.
    fn checked(self, context: &RenderContext) -> Result<Self, ReferenceError> {
        let bytes = checked_yaml(context, &self.name, &self.bytes).map_err(ReferenceError::Elsewhere)?;
        Ok(Self { bytes, ..self })
    }
}

/// To the kustomization a patch is one string, so the limits on that file have not looked inside it.
fn inline_patch(context: &RenderContext, patch: &str) -> Result<String, ReferenceError> {
    match yaml::check_limits_among(patch.as_bytes(), &mut context.expansion.borrow_mut()) {
        Ok(()) => Ok(patch.into()),
        Err(error) => Err(format!("line {} of this patch: {}", error.position.line, error.message).into()),
    }
}

fn is_inline(text: &str) -> bool {
    !remote::is_http(text) && (text.contains('\n') || text.trim_start().starts_with('{'))
}

impl<'a> Stage<'a> {
    pub fn new(context: &'a RenderContext<'a>) -> Self {
        Self {
            context,
            staged: StagedFiles::default(),
            keeps_to_folders: false,
            application: None,
            visited: HashSet::new(),
            bytes: 0,
        }
    }

    /// Gathers a folder's kustomization and all that it refers to.
    pub fn kustomization(&mut self, folder: &Folder<'a>) -> Result<(), ReferenceError> {
        if folder.depth > MOST_DEPTH {
            return Err(format!("kustomizations nest deeper than the limit of {MOST_DEPTH}; look for a loop").into());
        }
        if self.visited.contains(&folder.staged()) {
            return Ok(());
        }
        let (name, item) = folder.kustomization()?;
        self.edited(folder, name, &item)
    }

    /// The same, with `item` in place of the folder's file `name`.
    pub fn edited(&mut self, folder: &Folder<'a>, name: &str, item: &Item) -> Result<(), ReferenceError> {
        self.visited.insert(folder.staged());
        self.staged.aliases.push((folder.staged(), folder.name(&folder.path)));
        let mut value = self.follow_all(folder, item, KUSTOMIZATION).map_err(ReferenceError::Elsewhere)?;
        self.charts(folder, item, &mut value).map_err(ReferenceError::Elsewhere)?;
        self.put(folder, name, for_yaml_parser(&value).into()).map(drop)
    }

    /// Stages a file, and gives the reference to it.
    pub fn put(&mut self, folder: &Folder, local_path: &str, bytes: Vec<u8>) -> Result<String, ReferenceError> {
        self.bytes += bytes.len();
        if self.bytes > MOST_BYTES {
            return Err("the kustomization's files are over the limit of 128 MiB; split it".into());
        }
        self.staged.files.insert(folder.staged_at(local_path), bytes);
        Ok(format!("./{local_path}"))
    }

    /// The item's value, with its references rewritten.
    fn follow_all(&mut self, folder: &Folder<'a>, item: &Item, fields: Fields) -> Result<Value, Diagnostic> {
        let mut value = item.value.clone();
        for &(field, usage) in fields {
            let is_secret = field.starts_with("secretGenerator") || item.value["kind"] == "SecretGenerator";
            for (route, reference) in select(&item.value, field) {
                let Some(reference) = reference.as_str().filter(|text| !text.is_empty()) else { continue };
                let staged = self.follow(folder, reference, usage).map_err(|why| why.into_diagnostic(item, &route))?;
                if is_secret && let Some((_, local_path)) = staged.split_once("./") {
                    self.staged.secret_files.push(folder.staged_at(local_path));
                }
                *at(&mut value, &route) = staged.into();
            }
        }
        Ok(value)
    }

    /// Stages what a reference leads to, and gives the reference to that.
    pub fn follow(&mut self, folder: &Folder<'a>, reference: &str, usage: Use) -> Result<String, ReferenceError> {
        match usage {
            Use::Inline => inline_patch(self.context, reference),
            Use::Patch if is_inline(reference) => inline_patch(self.context, reference),
            Use::File | Use::Patch | Use::Data => {
                let file = self.file(folder, reference)?;
                sops::refuse_encrypted(self.context, &file.name, &file.bytes).map_err(ReferenceError::first)?;
                let file = if usage == Use::Data { file } else { file.checked(self.context)? };
                self.put(folder, &file.local_path, file.bytes)
            }
            Use::Keyed => {
                let base_name = reference.rsplit('/').next().unwrap_or(reference);
                let (key, path) = reference.split_once('=').unwrap_or((base_name, reference));
                Ok(format!("{key}={}", self.follow(folder, path, Use::Data)?))
            }
            Use::Resource => match self.target(folder, reference)? {
                Target::File(file) => {
                    let file = file.checked(self.context)?;
                    if file.bytes.windows(4).any(|bytes| bytes == b"\r---") {
                        let message = "its lines end in a bare CR, and kustomize would drop all but its first object; \
                                       save it with LF or CRLF";
                        return Err(ReferenceError::Elsewhere(Diagnostic::in_file(file.name, message)));
                    }
                    self.staged.resources.insert(folder.staged_at(&file.local_path), file.name);
                    self.put(folder, &file.local_path, file.bytes)
                }
                Target::Folder(base) => self.kustomization(&base).map(|()| relative(&folder.staged(), &base.staged())),
            },
            Use::Plugin if is_inline(reference) => {
                let configs = self.configs(folder, "the inline config", reference.as_bytes());
                Ok(configs.map_err(|diagnostic| diagnostic.to_string())?.unwrap_or_else(|| reference.into()))
            }
            Use::Plugin => self.plugins(folder, reference),
        }
    }

    fn plugins(&mut self, folder: &Folder<'a>, reference: &str) -> Result<String, ReferenceError> {
        let file = match self.target(folder, reference)? {
            Target::File(file) => file.checked(self.context)?,
            // Its patches may change what the configs refer to, so only its output can be checked.
            Target::Folder(base) => File {
                name: base.name(&base.path),
                local_path: format!("{ASIDE}/{}.yaml", Digest::of([reference])),
                bytes: build_configs(self.context, &base)?,
            },
        };
        let rewritten = self.configs(folder, &file.name, &file.bytes).map_err(ReferenceError::Elsewhere)?;
        let Some(configs) = rewritten else { return self.put(folder, &file.local_path, file.bytes) };
        // Another kustomization may use the same file, and rewrite it otherwise.
        let local_path = self.aside(folder, &format!("configs {reference}"), &file.name);
        self.put(folder, &local_path, configs.into())
    }

    /// Follows plugins' configs, whose paths start at the kustomization that uses them. `None` if they name nothing.
    fn configs(&mut self, folder: &Folder<'a>, name: &str, bytes: &[u8]) -> Result<Option<String>, Diagnostic> {
        let mut configs = Vec::new();
        let mut has_changed = false;
        for item in items(name, bytes) {
            let item = item?;
            let kind = text(&item.value["kind"]);
            if item.value["apiVersion"] != "builtin" {
                let advice = "towline runs no code from a repository, so use one with `apiVersion: builtin`";
                return Err(
                    item.diagnostic(&["apiVersion".into()], format!("`{kind}` is not a builtin plugin; {advice}"))
                );
            }
            if kind.is_empty() || text(&item.value["metadata"]["name"]).is_empty() {
                return Err(item.diagnostic(&[], "a plugin's config needs `kind` and `metadata.name`"));
            }
            let mut value = self.follow_all(folder, &item, references::of_builtin(kind))?;
            if kind == "HelmChartInflationGenerator" {
                self.chart_config(folder, &item, &mut value)?;
            }
            has_changed |= value != item.value;
            configs.push(for_yaml_parser(&value));
        }
        Ok(has_changed.then(|| format!("---\n{}\n", configs.join("\n---\n"))))
    }

    fn target(&mut self, folder: &Folder<'a>, reference: &str) -> Result<Target<'a>, ReferenceError> {
        let is_manifest = [".yaml", ".yml", ".json"].iter().any(|end| reference.ends_with(end));
        match remote::base(reference) {
            Some(base) if !is_manifest => {
                let fetched = base.and_then(|base| Ok((self.context.remote(&base.url)?, base.path)));
                match fetched {
                    Ok((reader, path)) => {
                        let root = Folder { reader, path: String::new(), depth: folder.depth };
                        Self::subfolder(&root, &path)?
                            .ok_or_else(|| format!("{}: no such folder", root.name(&path)).into())
                    }
                    Err(why) => self.objects_at(folder, reference).ok_or(why.into()),
                }
            }
            _ if remote::is_http(reference) => self.file(folder, reference).map(Target::File),
            _ => Self::subfolder(folder, reference)?.map_or_else(|| self.file(folder, reference).map(Target::File), Ok),
        }
    }

    /// A URL does not always say whether it is a repository's or a file's. A host's sign-in page is neither.
    fn objects_at(&mut self, folder: &Folder, reference: &str) -> Option<Target<'a>> {
        if !remote::is_http(reference) {
            return None;
        }
        let file = self.file(folder, reference).ok()?;
        if yaml::check_limits(&file.bytes).is_err() {
            // The caller refuses it, and names the limit.
            return Some(Target::File(file));
        }
        let first = items(&file.name, &file.bytes).into_iter().next()?.ok()?;
        first.value["kind"].is_string().then_some(Target::File(file))
    }

    fn subfolder(folder: &Folder<'a>, reference: &str) -> Result<Option<Target<'a>>, ReferenceError> {
        let path = folder.reader.folder(&folder.resolve(reference)?).map_err(unreadable(reference))?;
        Ok(path
            .map(|path| Target::Folder(Folder { reader: folder.reader.clone(), path, depth: folder.depth + 1 }.into())))
    }

    fn file(&mut self, folder: &Folder, reference: &str) -> Result<File, ReferenceError> {
        let (name, path, bytes) = if remote::is_http(reference) {
            let bytes = self.context.download(reference)?.to_vec();
            (reference.split('?').next().unwrap_or(reference).into(), None, bytes)
        } else {
            let path = folder.resolve(reference)?;
            let name = folder.name(&path);
            if self.keeps_to_folders && !crate::document::is_within(&path, &folder.path) {
                let advice = "add `--load-restrictor LoadRestrictionsNone` to kustomize.buildOptions in argocd-cm";
                return Err(format!("{name} is no folder, and is outside the kustomization's; {advice}").into());
            }
            let found = folder.reader.find(&path).map_err(unreadable(reference))?;
            let Found { entry, .. } = found.ok_or_else(|| format!("{name}: no such file or folder"))?;
            let bytes = folder.reader.read(entry).map_err(unreadable(&name))?;
            (name, Some(path), bytes)
        };
        let inside = path.and_then(|path| Some(relative(&folder.path, &path).strip_prefix("./")?.to_owned()));
        // A kustomization's place is taken by its rewritten self.
        let local_path = inside
            .filter(|local_path| !NAMES.iter().any(|name| local_path.ends_with(name)))
            .unwrap_or_else(|| self.aside(folder, reference, &name));
        let opened = sops::open(self.context, &name, bytes);
        Ok(File { bytes: opened.map_err(ReferenceError::first)?, name, local_path })
    }

    /// A path within the folder for what `key` stands for, and messages call `name`.
    pub fn aside(&mut self, folder: &Folder, key: &str, name: &str) -> String {
        let local_path = format!("{ASIDE}/{}", Digest::of([key]));
        self.staged
            .aliases
            .extend([folder.staged_at(&local_path), format!("./{local_path}")].map(|path| (path, name.into())));
        local_path
    }
}

/// Builds a folder under `generators`, `transformers` or `validators`, in its own order and with nothing left out.
fn build_configs<'a>(context: &'a RenderContext<'a>, folder: &Folder<'a>) -> Result<Vec<u8>, ReferenceError> {
    const LEAVE_OUT: &str = "config.kubernetes.io/local-config";
    let mut stage = Stage::new(context);
    stage.kustomization(folder)?;
    for bytes in stage.staged.files.values_mut() {
        if let Ok(text) = str::from_utf8(bytes) {
            *bytes = text.replace(LEAVE_OUT, "towline.dev/local-config").into();
        }
    }
    build(context, &stage.staged, folder, &["--reorder=none"])
}
