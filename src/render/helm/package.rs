//! A chart in memory, with all that it depends on, and no archive left unopened.

use std::{collections::BTreeMap, io};

use bytes::Bytes;

use super::archive::unpack;
use crate::{model::Digest, render::RenderContext, source::join, sys::tool::Scratch};

/// Added to each subchart that has `crds/`, since nothing else in Helm's output says which subcharts are enabled.
pub(super) const CRD_MARKER: &str = "templates/towline-crds.yaml";

/// By their paths from the chart's root. What `.helmignore` names is left out, and so is that file.
#[derive(Clone, Debug, Default)]
pub(in crate::render) struct Package {
    pub files: BTreeMap<String, Bytes>,
}

/// Cuts a path into that of the chart or subchart that it is in, and the rest. `None` below a subchart that Helm skips.
fn split(path: &str) -> Option<(&str, &str)> {
    let mut rest = path;
    while let Some((name, inside)) = rest.strip_prefix("charts/").and_then(|below| below.split_once('/')) {
        if name.starts_with(['.', '_']) {
            return None;
        }
        rest = inside;
    }
    Some((&path[..path.len() - rest.len()], rest))
}

pub(super) fn is_template(path: &str) -> bool {
    split(path).is_some_and(|(_, rest)| rest.starts_with("templates/"))
}

fn is_crd_file(rest: &str) -> bool {
    rest.starts_with("crds/") && [".yaml", ".yml", ".json"].iter().any(|end| rest.to_lowercase().ends_with(end))
}

impl Package {
    /// The files must have passed `ChartLimits`, which bounds the archives among them.
    pub fn add(&mut self, path: &str, bytes: Vec<u8>) -> Result<(), String> {
        let path = path.trim_start_matches("./");
        let subchart = split(path).and_then(|(_, rest)| rest.strip_prefix("charts/")?.strip_suffix(".tgz"));
        if subchart.is_some_and(|name| !name.starts_with(['.', '_'])) {
            let files = unpack(&bytes).map_err(|error| format!("{path} is no chart's archive: {error}"))?;
            for (inner, bytes) in files {
                self.add(&format!("{path}.unpacked/{}", inner.trim_start_matches("./")), bytes)?;
            }
        } else if path != ".helmignore" {
            self.files.insert(path.into(), bytes.into());
        }
        Ok(())
    }

    pub fn add_subchart(&mut self, folder: &str, subchart: Self) {
        self.files.extend(subchart.files.into_iter().map(|(path, bytes)| (join(folder, &path), bytes)));
    }

    pub fn size(&self) -> usize {
        self.files.values().map(Bytes::len).sum()
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.files.iter().flat_map(|(path, bytes)| [path.as_bytes(), bytes]))
    }

    /// The text of each file that a template can be, or can read. Documentation is left out.
    pub fn texts(&self) -> impl Iterator<Item = (&str, &str)> {
        let is_code = |path: &str| !path.ends_with(".md") && split(path).is_some_and(|(_, rest)| !is_crd_file(rest));
        let code = self.files.iter().filter(move |(path, _)| is_code(path));
        code.filter_map(|(path, bytes)| Some((path.as_str(), str::from_utf8(bytes).ok()?)))
    }

    /// The files in `crds/`, for each chart that has any: its path, and theirs. The chart itself is always first.
    pub fn crd_files(&self) -> Vec<(&str, Vec<&str>)> {
        let mut charts = BTreeMap::from([("", Vec::new())]);
        for path in self.files.keys() {
            if let Some((chart, _)) = split(path).filter(|(_, rest)| is_crd_file(rest)) {
                charts.entry(chart).or_default().push(path.as_str());
            }
        }
        charts.into_iter().collect()
    }

    pub fn with_crd_markers(&self) -> Self {
        let mut marked = self.clone();
        for (number, (chart, _)) in self.crd_files().into_iter().enumerate().skip(1) {
            marked.files.insert(format!("{chart}{CRD_MARKER}"), format!("# {number}\n").into());
        }
        marked
    }

    /// Those that Helm is given. It downloads whatever a schema refers to, so a plan's charts have no schema.
    pub fn files_for(&self, context: &RenderContext) -> impl Iterator<Item = (&String, &Bytes)> {
        let keeps_schemas = context.env.isolation.is_none();
        self.files.iter().filter(move |(path, _)| keeps_schemas || !path.ends_with("values.schema.json"))
    }

    pub fn write(&self, context: &RenderContext, scratch: &Scratch, folder: &str) -> io::Result<()> {
        self.files_for(context).try_for_each(|(path, bytes)| scratch.write(&join(folder, path), bytes))
    }
}
