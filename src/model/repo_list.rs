//! Which repositories a list of globs covers.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::{RepoUrl, url_parts::Parts};

/// Globs over repositories, as in `readRepos`. `*` stays within a path segment.
#[derive(Clone, Debug, Default)]
pub(crate) struct RepoList(GlobSet);

impl RepoList {
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        let mut globs = GlobSetBuilder::new();
        for pattern in patterns {
            if pattern.contains('?') {
                return Err("a repository glob takes no query: it covers every branch and tag".into());
            }
            let mut parts = Parts::of(pattern)?;
            if parts.authority.starts_with('[') {
                parts.authority = globset::escape(&parts.authority);
            }
            let glob = GlobBuilder::new(&parts.canonical()).literal_separator(true).build();
            globs.add(glob.map_err(|error| error.to_string())?);
        }
        globs.build().map(Self).map_err(|error| error.to_string())
    }

    pub fn contains(&self, url: &RepoUrl) -> bool {
        self.0.is_match(url.canonical())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> RepoUrl {
        text.parse().unwrap()
    }

    #[test]
    fn a_star_stays_within_a_segment() {
        let list = RepoList::new(&["https://GitHub.com/acme/*".into()]).unwrap();
        assert!(list.contains(&url("https://github.com/acme/web.git?ref=x")));
        for other in ["https://github.com/acme/a/b", "http://github.com/acme/a", "https://github.com.test/acme/a"] {
            assert!(!list.contains(&url(other)), "{other}");
        }
    }
}
