//! Holding the files of a chart that Helm parses to towline's limits on YAML.

use super::archive::{MOST_UNPACKED, unpack};
use crate::{model::Diagnostic, render::limits::check_yaml, source::join};

/// Archives of subcharts, one inside another.
const MOST_DEPTH: usize = 16;
const METADATA: [&str; 6] =
    ["Chart.yaml", "Chart.lock", "requirements.yaml", "requirements.lock", "values.yaml", "values.schema.json"];

/// What Helm does with a file of a chart.
#[derive(Debug, PartialEq, Eq)]
enum Use {
    Yaml,
    Template,
    Subchart,
    /// Only a template can read it, so it may hold anything.
    Data,
}

/// `path` is from the chart's root.
fn use_of(path: &str) -> Use {
    let steps: Vec<_> = path.split('/').collect();
    let mut steps = &steps[..];
    while let ["charts", name, inside @ ..] = steps {
        if name.starts_with(['.', '_']) {
            return Use::Data;
        }
        if inside.is_empty() && name.ends_with(".tgz") {
            return Use::Subchart;
        }
        steps = inside;
    }
    let is_manifest = |name: &str| [".yaml", ".yml", ".json"].iter().any(|end| name.to_lowercase().ends_with(end));
    match steps {
        [name] if METADATA.contains(name) => Use::Yaml,
        ["crds", .., name] if is_manifest(name) => Use::Yaml,
        ["templates", .., name] if is_manifest(name) && !name.starts_with('_') => Use::Template,
        _ => Use::Data,
    }
}

/// Checks the files of one chart, and of the subcharts in it.
#[derive(Default)]
pub(super) struct ChartLimits {
    /// Bytes, over all the archives so far.
    unpacked: u64,
    depth: usize,
}

impl ChartLimits {
    /// `path` is from the chart's root, and `shown` is what an error calls the file.
    pub fn file(&mut self, path: &str, shown: &str, bytes: &[u8]) -> Result<(), Diagnostic> {
        match use_of(path) {
            Use::Yaml => check_yaml(shown, bytes),
            // A template with no action is its own output, which Helm parses.
            Use::Template if !String::from_utf8_lossy(bytes).contains("{{") => check_yaml(shown, bytes),
            Use::Subchart => self.archive(shown, bytes),
            Use::Template | Use::Data => Ok(()),
        }
    }

    pub fn archive(&mut self, shown: &str, bytes: &[u8]) -> Result<(), Diagnostic> {
        let too_large = || {
            let limit = format!("100 MiB unpacked, or {MOST_DEPTH} levels of archives");
            Diagnostic::in_file(shown, format!("the chart is over the limit of {limit}; remove files or subcharts"))
        };
        let files = match unpack(bytes) {
            Ok(files) => files,
            Err(error) if error.kind() == std::io::ErrorKind::FileTooLarge => return Err(too_large()),
            // Helm says what is wrong with a damaged archive.
            Err(_) => return Ok(()),
        };
        self.unpacked += files.iter().map(|(_, bytes)| bytes.len() as u64).sum::<u64>();
        if self.unpacked > MOST_UNPACKED || self.depth >= MOST_DEPTH {
            return Err(too_large());
        }
        self.depth += 1;
        let checked = self.files(shown, &files);
        self.depth -= 1;
        checked
    }

    /// The files of an archive, by their paths from the chart's root.
    pub fn files(&mut self, shown: &str, files: &[(String, Vec<u8>)]) -> Result<(), Diagnostic> {
        for (path, bytes) in files {
            self.file(path.trim_start_matches("./"), &join(shown, path), bytes)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_files_that_helm_parses_are_checked() {
        for (path, expected) in [
            ("values.yaml", Use::Yaml),
            ("charts/a/charts/b/crds/c/d.yml", Use::Yaml),
            ("charts/a/charts/b-1.0.0.tgz", Use::Subchart),
            ("templates/a.yaml", Use::Template),
            ("templates/_a.yaml", Use::Data),
            ("charts/_old/values.yaml", Use::Data),
            ("files/values.yaml", Use::Data),
            ("crds/README.md", Use::Data),
        ] {
            assert_eq!(use_of(path), expected, "{path}");
        }
    }
}
