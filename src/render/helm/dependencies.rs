//! Putting a chart and all that it depends on into a scratch folder.
//!
//! `helm dependency build` would follow `file://` anywhere, and resolve a range differently from day to day.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    complaint,
    limits::ChartLimits,
    program::{CHART_FILE, helm, scratch},
    pull, stage,
};
use crate::{
    document::{Item, items},
    model::{
        Chart, Diagnostic, VersionRange, is_exact,
        json::{items as list, text},
    },
    render::{LookupError, Reader, RenderContext},
    source::{EntryKind, join},
    sys::tool::Scratch,
};

/// `file://` dependencies of dependencies.
const MOST_DEPTH: usize = 8;

struct Folder<'a> {
    context: &'a RenderContext<'a>,
    reader: &'a Reader<'a>,
    path: &'a str,
    /// The charts that led here.
    ancestors: &'a [&'a str],
    locked: Value,
}

fn read(reader: &Reader, folder: &str, file: &str) -> Result<Option<Item>, Diagnostic> {
    let path = join(folder, file);
    stage::read(reader, &path)?.and_then(|bytes| items(&path, &bytes).into_iter().next()).transpose()
}

/// A version such as `1.2` is a number in YAML.
fn version(dependency: &Value) -> String {
    dependency["version"].as_number().map_or_else(|| text(&dependency["version"]).into(), ToString::to_string)
}

/// Gives the chart's name.
pub(in crate::render) fn assemble(
    context: &RenderContext,
    reader: &Reader,
    path: &str,
    scratch: &Scratch,
    ancestors: &[&str],
) -> Result<String, Diagnostic> {
    let chart = read(reader, path, CHART_FILE)?.filter(|chart| !text(&chart.value["name"]).is_empty());
    let chart =
        chart.ok_or_else(|| Diagnostic::in_file(join(path, CHART_FILE), "a chart needs this file, with a `name`"))?;
    stage::copy(reader, path, scratch)?;
    let name = text(&chart.value["name"]).to_owned();
    let (needs, lock) = match read(reader, path, "requirements.yaml")? {
        Some(requirements) => (requirements, "requirements.lock"),
        None => (chart, "Chart.lock"),
    };
    let locked = read(reader, path, lock)?.map(|lock| lock.value["dependencies"].clone()).unwrap_or_default();
    Folder { context, reader, path, ancestors, locked }.add_dependencies(&needs, scratch)?;
    Ok(name)
}

impl Folder<'_> {
    fn add_dependencies(&self, needs: &Item, scratch: &Scratch) -> Result<(), Diagnostic> {
        let all = list(&needs.value["dependencies"]);
        let vendored = self.vendored()?;
        let mut fetched = BTreeSet::new();
        for (index, dependency) in all.iter().enumerate() {
            let name = text(&dependency["name"]);
            let repo = text(&dependency["repository"]);
            let diagnostic = |why: String| {
                needs.diagnostic(&["dependencies".into(), index.into()], format!("dependency {name}: {why}"))
            };
            let archive = match repo.strip_prefix("file://") {
                _ if vendored.contains(name) || repo.is_empty() => continue,
                Some(path) => self.package(path, &version(dependency), &diagnostic)?,
                None => {
                    let version = self.pinned(dependency, &all[..index]).map_err(diagnostic)?;
                    let chart = Chart::new(repo, name, &version).map_err(|(_, why)| diagnostic(why))?;
                    let archive = match pull::archive(self.context, &chart) {
                        Ok(archive) => archive.to_vec(),
                        // The render is void. Going on finds the other charts that are missing.
                        Err(LookupError::Missing) => continue,
                        Err(LookupError::Failed(why)) => return Err(diagnostic(why)),
                    };
                    let checked = ChartLimits::default().archive(&format!("{name}-{version}"), &archive);
                    checked.map_err(|inner| diagnostic(inner.to_string()))?;
                    archive
                }
            };
            // Aliases share one copy. Helm knows a chart by what is in it, but this name must not leave the folder.
            let plain = name.replace('/', "");
            let key = (name, repo, version(dependency));
            if fetched.insert(key) {
                let file = join(self.path, &format!("charts/{plain}-0.0.{index}.tgz"));
                scratch.write(&file, &archive).map_err(|error| diagnostic(format!("cannot store it: {error}")))?;
            }
        }
        Ok(())
    }

    /// The names of the charts that `charts/` holds.
    fn vendored(&self) -> Result<BTreeSet<String>, Diagnostic> {
        let path = join(self.path, "charts");
        let diagnostic = |error: crate::source::ReadError| Diagnostic::in_file(&path, error.to_string());
        let Some(folder) = self.reader.find(&path).map_err(diagnostic)? else { return Ok(BTreeSet::new()) };
        let mut names = BTreeSet::new();
        for (file, entry) in self.reader.list(folder.entry).map_err(diagnostic)? {
            if let Some(stem) = file.strip_suffix(".tgz") {
                let named = stem.match_indices('-').find(|(at, _)| is_exact(&stem[at + 1..]));
                names.insert(named.map_or(stem, |(at, _)| &stem[..at]).to_owned());
            } else if entry.kind != EntryKind::File && !file.starts_with(['.', '_']) {
                let chart = read(self.reader, &join(&path, &file), CHART_FILE)?;
                names.extend(chart.map(|chart| text(&chart.value["name"]).to_owned()));
            }
        }
        Ok(names)
    }

    /// A lock lists the dependencies in their order, and one chart may be there twice.
    fn pinned(&self, dependency: &Value, earlier: &[Value]) -> Result<String, String> {
        let asked = version(dependency);
        let is_same = |other: &&Value| ["name", "repository"].iter().all(|key| other[key] == dependency[key]);
        let locked = list(&self.locked).iter().filter(is_same).nth(earlier.iter().filter(is_same).count());
        match locked.map(version) {
            _ if is_exact(&asked) => Ok(asked),
            Some(locked) if asked.is_empty() || VersionRange::parse(&asked)?.matches(&locked) => Ok(locked),
            Some(locked) => Err(format!("the lock has {locked}, not `{asked}`; run `helm dependency update`")),
            None => Err(format!(
                "`{asked}` is a range; give an exact version, or run `helm dependency update` and commit Chart.lock"
            )),
        }
    }

    /// As an archive, so that its own `.helmignore` holds and its parent's does not.
    fn package(
        &self,
        relative: &str,
        asked: &str,
        diagnostic: &dyn Fn(String) -> Diagnostic,
    ) -> Result<Vec<u8>, Diagnostic> {
        if relative.starts_with('/') {
            return Err(diagnostic("write the path from this chart's folder, such as file://../common".into()));
        }
        let found = self.reader.find(&join(self.path, relative)).map_err(|error| diagnostic(error.to_string()))?;
        let path = found.ok_or_else(|| diagnostic(format!("there is no folder {relative}")))?.path;
        let ancestors = [self.ancestors, &[self.path]].concat();
        if ancestors.contains(&path.as_str()) || ancestors.len() > MOST_DEPTH {
            return Err(diagnostic(format!("the dependencies form a loop, or go deeper than {MOST_DEPTH} charts")));
        }
        // `helm template` would pass over its alias and its condition without a word.
        let has = read(self.reader, &path, CHART_FILE)?.map(|chart| version(&chart.value)).unwrap_or_default();
        if !asked.is_empty() && !VersionRange::parse(asked).map_err(diagnostic)?.matches(&has) {
            return Err(diagnostic(format!("{path} has version {has}, not `{asked}`; correct one of them")));
        }
        let scratch = scratch().map_err(diagnostic)?;
        assemble(self.context, self.reader, &path, &scratch, &ancestors)?;
        self.context.require_complete().map_err(|error| diagnostic(error.into()))?;
        let args = ["package", pull::DESTINATION, "--", &format!("./{path}")];
        let packaged = helm(&scratch).and_then(|run| run.args(args).output());
        packaged.map_err(|error| Diagnostic::in_file(join(&path, CHART_FILE), complaint::words(&error)))?;
        pull::written(&scratch).map_err(diagnostic)
    }
}
