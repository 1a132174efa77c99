//! What git knows of a folder.

use std::path::Path;

use crate::model::RepoUrl;

#[derive(Default)]
pub(crate) struct Checkout {
    pub remotes: Vec<RepoUrl>,
    pub branch: Option<String>,
}

impl Checkout {
    /// Empty unless the folder is the root of a work tree.
    pub fn of(folder: &Path) -> Self {
        let Ok(repository) = git2::Repository::open(folder) else { return Self::default() };
        let mut checkout = Self::default();
        if let Ok(names) = repository.remotes() {
            for remote in names.iter().flatten().flatten().filter_map(|name| repository.find_remote(name).ok()) {
                checkout.remotes.extend(remote.url().ok().and_then(|url| url.parse().ok()));
            }
        }
        checkout.branch = repository.head().ok().and_then(|head| head.shorthand().ok().map(String::from));
        checkout
    }
}
