//! What `.gitmodules` says, and which commits that stands for.

use crate::{
    document::tidy,
    model::{GitRef, RepoUrl},
    source::{EntryKind, ReadError, Snapshot},
};

pub(super) struct Submodule {
    pub path: String,
    url: String,
    commit: String,
}

/// Those that are both in `.gitmodules` and in the tree.
pub(super) fn list(snapshot: &Snapshot) -> Result<Vec<Submodule>, ReadError> {
    let Some(file) = snapshot.find(".gitmodules")? else { return Ok(Vec::new()) };
    let mut submodules = Vec::new();
    for (path, url) in parse(&String::from_utf8_lossy(&snapshot.read(file.entry)?)) {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", &path));
        let Some(folder) = snapshot.find(folder)?.filter(|it| it.entry.kind == EntryKind::Folder) else { continue };
        let entry = snapshot.list(folder.entry)?.into_iter().find(|(other, _)| other == name);
        if let Some((_, entry)) = entry.filter(|(_, entry)| entry.kind == EntryKind::Submodule) {
            submodules.push(Submodule { path, url, commit: entry.id.to_string() });
        }
    }
    Ok(submodules)
}

/// Each path and URL.
fn parse(text: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    let mut path = None;
    let mut url = None;
    for line in text.lines().map(str::trim).chain(["["]) {
        if line.starts_with('[') {
            found.extend(path.take().zip(url.take()));
        } else if let Some((key, value)) = line.split_once('=') {
            let value = value.trim().trim_matches('"');
            match key.trim().to_ascii_lowercase().as_str() {
                "path" => path = Some(tidy(value)),
                "url" => url = Some(value.to_owned()),
                _ => {}
            }
        }
    }
    found
}

impl Submodule {
    /// `parent` is the repository that holds it. An error never quotes the URL, which may hold a password.
    pub fn url(&self, parent: Option<&RepoUrl>) -> Result<RepoUrl, String> {
        let mut text = self.url.clone();
        if text.starts_with("../") || text.starts_with("./") {
            let parent = parent.ok_or("its URL is relative, which needs a RepoConfig's `repo`; give --config")?;
            let mut names: Vec<_> = parent.location()[parent.root().len()..].split('/').collect();
            names.retain(|name| !name.is_empty());
            for name in self.url.split('/').filter(|name| !matches!(*name, "" | ".")) {
                if name != ".." {
                    names.push(name);
                } else if names.pop().is_none() {
                    return Err("its relative URL leads above the host; correct .gitmodules".into());
                }
            }
            let slash = if parent.location()[parent.root().len()..].starts_with('/') { "/" } else { "" };
            text = format!("{}{slash}{}", parent.root(), names.join("/"));
        }
        Ok(text.parse::<RepoUrl>()?.with_reference(GitRef::Commit(self.commit.clone())))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_relative_url_stays_on_its_parents_host(
            text in mutated(&["[submodule \"a\"]\n\tpath = ./a/b\n\turl = \"../../c/./d.git\"\n"]),
        ) {
            let parent: RepoUrl = "https://h/org/repo.git".parse().unwrap();
            for (path, url) in parse(&text) {
                let is_relative = url.starts_with("../") || url.starts_with("./");
                let found = Submodule { path, url, commit: "a".repeat(40) }.url(Some(&parent));
                prop_assert!(!is_relative || found.ok().is_none_or(|url| url.is_on_host_of(&parent)));
            }
        }
    }
}
