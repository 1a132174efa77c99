//! The files of a source that do not exist for a build, by Flux's rules.
//!
//! Unlike in git, each file is judged alone: the last pattern that matches it, or a folder above it, decides.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::Reader;
use crate::{
    document::IgnoreFiles,
    source::{EntryKind, MOST_ENTRIES, ReadError, join},
    yaml,
};

const FILE: &str = ".sourceignore";
/// For a whole render, since each pattern is compiled and then tried on each file.
const MOST_PATTERNS: usize = 2000;
const MOST_BYTES: usize = 128 << 10;

static ALWAYS: LazyLock<Vec<Gitignore>> =
    LazyLock::new(|| compile(".git/ .gitignore .gitmodules .gitattributes".split(' ')));
static DEFAULTS: LazyLock<Vec<Gitignore>> = LazyLock::new(|| {
    let patterns = "*.jpg *.jpeg *.gif *.png *.wmv *.flv *.tar.gz *.zip .github/ .circleci/ .travis.yml .gitlab-ci.yml \
        appveyor.yml .drone.yml cloudbuild.yaml codeship-services.yml codeship-steps.yml .goreleaser.yml .sops.yaml \
        .flux.yaml";
    compile(patterns.split(' '))
});

pub(super) struct Ignored<'a> {
    spec: &'a IgnoreFiles,
    /// By their text.
    compiled: RefCell<HashMap<String, Arc<[Gitignore]>>>,
    /// How many patterns those are, and their bytes.
    size: Cell<(usize, usize)>,
}

/// One matcher a pattern. As in Flux, a malformed pattern matches nothing, and braces are plain letters.
fn compile<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<Gitignore> {
    let one = |line: &str| {
        GitignoreBuilder::new(".").add_line(None, &line.replace('{', "\\{").replace('}', "\\}")).ok()?.build().ok()
    };
    lines.filter_map(one).filter(|matcher| !matcher.is_empty()).collect()
}

/// `None` if no pattern matches.
fn verdict(patterns: &[Gitignore], path: &str, is_folder: bool) -> Option<bool> {
    let mut matches = patterns.iter().rev().map(|pattern| pattern.matched_path_or_any_parents(path, is_folder));
    matches.find(|found| !found.is_none()).map(|found| found.is_ignore())
}

impl<'a> Ignored<'a> {
    pub fn new(spec: &'a IgnoreFiles) -> Self {
        Self { spec, compiled: RefCell::default(), size: Cell::default() }
    }

    fn patterns(&self, name: &str, text: &str) -> Result<Arc<[Gitignore]>, ReadError> {
        if let Some(known) = self.compiled.borrow().get(text) {
            return Ok(known.clone());
        }
        // Such lines would be one pattern, which hides nothing. `[\r]` is how lists for macOS name its `Icon` file.
        if let Some(index) = text.lines().position(|line| line.trim_end().replace("[\r]", "").contains('\r')) {
            return Err(ReadError::BareCr(name.into(), index + 1));
        }
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let (count, bytes) = self.size.get();
        let count = count + lines.clone().count();
        let bytes = bytes + text.len();
        if count > MOST_PATTERNS || bytes > MOST_BYTES {
            return Err(ReadError::TooManyPatterns(name.into()));
        }
        self.size.set((count, bytes));
        Ok(self.compiled.borrow_mut().entry(text.into()).or_insert(compile(lines).into()).clone())
    }

    fn patterns_in(&self, reader: &Reader, folder: &str) -> Result<Arc<[Gitignore]>, ReadError> {
        match reader.find(&join(folder, FILE))? {
            Some(found) if found.entry.kind == EntryKind::File => {
                let bytes = reader.read(found.entry)?;
                // Flux takes any bytes, such as a comment in Latin-1.
                self.patterns(&found.path, &yaml::decode_lossy(&bytes))
            }
            _ => Ok(Arc::default()),
        }
    }

    /// `reader` must hide nothing itself.
    pub fn hides(&self, reader: &Reader, path: &str, is_folder: bool) -> Result<bool, ReadError> {
        if path.is_empty() {
            return Ok(false);
        }
        let own = self.patterns("the source's own list", &self.spec.patterns)?;
        let decided = verdict(&own, path, is_folder);
        if decided.is_some() || !self.spec.sourceignore {
            return Ok(decided == Some(true));
        }
        let mut has_patterns = !own.is_empty();
        let splits = path.rmatch_indices('/').map(|(at, _)| (&path[..at], &path[at + 1..]));
        for (folder, rest) in splits.chain([("", path)]) {
            let patterns = self.patterns_in(reader, folder)?;
            has_patterns |= !patterns.is_empty();
            if let Some(is_hidden) = verdict(&patterns, rest, is_folder) {
                return Ok(is_hidden);
            }
        }
        if verdict(&ALWAYS, path, is_folder).is_some() {
            return Ok(true);
        }
        Ok(!has_patterns && verdict(&DEFAULTS, path, is_folder).is_some() && !self.has_patterns_anywhere(reader)?)
    }

    /// This makes the render depend on the whole source, so it is asked last.
    fn has_patterns_anywhere(&self, reader: &Reader) -> Result<bool, ReadError> {
        let mut folders = Vec::from_iter(reader.find("")?.map(|root| (String::new(), root.entry)));
        let mut count = 0;
        while let Some((folder, entry)) = folders.pop() {
            count += 1;
            if count > MOST_ENTRIES {
                return Err(ReadError::TooMany);
            }
            for (name, entry) in reader.list(entry)? {
                if entry.kind == EntryKind::Folder {
                    folders.push((join(&folder, &name), entry));
                } else if name == FILE && !self.patterns_in(reader, &folder)?.is_empty() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn the_patterns_of_all_files_count_towards_one_limit() {
        let spec = serde_json::from_str("{}").unwrap();
        let ignored = Ignored::new(&spec);
        assert_eq!(ignored.patterns("a", "# b\n\na\n").unwrap().len(), 1);
        assert_eq!(
            ignored.patterns("b", &"b\n".repeat(MOST_PATTERNS)).err(),
            Some(ReadError::TooManyPatterns("b".into()))
        );
    }

    #[test]
    fn a_line_that_ends_in_a_bare_cr_is_refused() {
        let spec = serde_json::from_str("{}").unwrap();
        let ignored = Ignored::new(&spec);
        assert_eq!(ignored.patterns("a", "a\n# b\rc\r").err(), Some(ReadError::BareCr("a".into(), 2)));
        assert_eq!(ignored.patterns("a", "a\r\nIcon\r\r\nIcon[\r]\n").err(), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_what_a_pattern_hides_its_negation_shows_again(
            pattern in mutated(&["*.md", "/a/**/{b}", "a/", "**/[a-é]?.*"]),
            path in prop::sample::select(vec!["a/é1.md", "a/c/{b}/d", ".a"]),
        ) {
            let negation = format!("!{pattern}");
            if verdict(&compile([pattern.as_str()].into_iter()), path, false) == Some(true)
                && !pattern.starts_with('\\')
            {
                let both = compile([pattern.as_str(), negation.as_str()].into_iter());
                prop_assert_eq!(verdict(&both, path, false), Some(false));
            }
        }
    }
}
