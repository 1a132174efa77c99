//! Putting a chart and all that it depends on together.
//!
//! `helm dependency build` would follow `file://` anywhere, and resolve a range differently from day to day.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{limits::ChartLimits, package::Package, program::CHART_FILE, pull, stage};
use crate::{
    document::{Item, items},
    model::{
        Chart, Diagnostic, VersionRange, is_exact,
        json::{items as list, text},
    },
    render::{LookupError, Reader, RenderContext},
    source::join,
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

/// Gives the chart's name too.
pub(in crate::render) fn assemble(
    context: &RenderContext,
    reader: &Reader,
    path: &str,
    ancestors: &[&str],
) -> Result<(String, Package), Diagnostic> {
    let chart = read(reader, path, CHART_FILE)?.filter(|chart| !text(&chart.value["name"]).is_empty());
    let chart =
        chart.ok_or_else(|| Diagnostic::in_file(join(path, CHART_FILE), "a chart needs this file, with a `name`"))?;
    let mut package = stage::copy(reader, path)?;
    let name = text(&chart.value["name"]).to_owned();
    let (needs, lock) = match read(reader, path, "requirements.yaml")? {
        Some(requirements) => (requirements, "requirements.lock"),
        None => (chart, "Chart.lock"),
    };
    let locked = read(reader, path, lock)?.map(|lock| lock.value["dependencies"].clone()).unwrap_or_default();
    Folder { context, reader, path, ancestors, locked }.add_dependencies(&needs, &mut package)?;
    Ok((name, package))
}

impl Folder<'_> {
    fn add_dependencies(&self, needs: &Item, package: &mut Package) -> Result<(), Diagnostic> {
        let all = list(&needs.value["dependencies"]);
        let vendored = vendored(package)?;
        let mut fetched = BTreeSet::new();
        for (index, dependency) in all.iter().enumerate() {
            let name = text(&dependency["name"]);
            let repo = text(&dependency["repository"]);
            let asked = version(dependency);
            let diagnostic = |why: String| {
                needs.diagnostic(&["dependencies".into(), index.into()], format!("dependency {name}: {why}"))
            };
            let copies: Vec<_> = vendored.iter().filter(|(its_name, _)| its_name == name).map(|(_, has)| has).collect();
            if let Some(has) = copies.first()
                && copies.iter().all(|has| is_outside(has, &asked))
            {
                // Helm would use that copy, and pass over its alias and its condition, without a word.
                return Err(diagnostic(format!(
                    "charts/ holds version {has}, not `{asked}`; run `helm dependency update`"
                )));
            }
            // Aliases share one copy.
            if !copies.is_empty() || repo.is_empty() || !fetched.insert((name, repo, asked.clone())) {
                continue;
            }
            // Helm knows a subchart by what is in it.
            let folder = format!("charts/dependency-{index}");
            if let Some(path) = repo.strip_prefix("file://") {
                package.add_subchart(&folder, self.linked(path, &asked, &diagnostic)?);
                check_size(package).map_err(diagnostic)?;
                continue;
            }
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
            package.add(&format!("{folder}.tgz"), archive).map_err(diagnostic)?;
            check_size(package).map_err(diagnostic)?;
        }
        Ok(())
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
            // Argo CD takes the highest version, and its users commit no lock.
            None if self.context.document.manifest_sync().is_some_and(|spec| spec.sources.is_some()) => {
                let range = if asked.is_empty() { "*" } else { &asked };
                pull::resolve_version(self.context, text(&dependency["repository"]), text(&dependency["name"]), range)
            }
            None => Err(format!(
                "`{asked}` is a range; give an exact version, or run `helm dependency update` and commit Chart.lock"
            )),
        }
    }

    /// Its own `.helmignore` holds, and its parent's does not.
    fn linked(
        &self,
        relative: &str,
        asked: &str,
        diagnostic: &dyn Fn(String) -> Diagnostic,
    ) -> Result<Package, Diagnostic> {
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
        let (_, package) = assemble(self.context, self.reader, &path, &ancestors)?;
        // Helm needs that file, and a chart with no files would count towards no limit.
        if !package.files.contains_key(CHART_FILE) {
            return Err(diagnostic(format!("{path} ignores its own {CHART_FILE}; remove that pattern")));
        }
        Ok(package)
    }
}

/// Charts that each name the next several times multiply at every level.
fn check_size(package: &Package) -> Result<(), String> {
    if package.files.len() > stage::MOST_ENTRIES || package.size() > stage::MOST_BYTES {
        return Err("with it the chart is over the limit of 20,000 files or 100 MiB; remove dependencies".into());
    }
    Ok(())
}

/// The name and the version of each chart that `charts/` holds.
fn vendored(package: &Package) -> Result<Vec<(String, String)>, Diagnostic> {
    let mut charts = Vec::new();
    for (path, bytes) in &package.files {
        if let ["charts", folder, CHART_FILE] = path.split('/').collect::<Vec<_>>()[..]
            && !folder.starts_with(['.', '_'])
            && let Some(chart) = items(path, bytes).into_iter().next().transpose()?
        {
            charts.push((text(&chart.value["name"]).to_owned(), version(&chart.value)));
        }
    }
    Ok(charts)
}

fn is_outside(version: &str, range: &str) -> bool {
    VersionRange::parse(range).is_ok_and(|range| !range.matches(version))
}
