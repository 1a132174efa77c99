//! Which commit a URL's ref means, given the refs that a server lists.

use std::collections::BTreeMap;

use git2::Oid;

use crate::{model::GitRef, source::error::Failure};

pub(in crate::source) type Refs = BTreeMap<String, Oid>;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::source) struct Want {
    pub id: Oid,
    /// The ref that points to it, unless it was asked for by id.
    pub(super) name: Option<String>,
}

impl Want {
    pub fn of(id: Oid) -> Self {
        Self { id, name: None }
    }
}

/// Among the names to list, it stands for every tag.
pub(super) const TAGS: &str = "refs/tags/";

pub(super) fn is_listed(names: &[String], name: &str) -> bool {
    names.iter().any(|wanted| wanted == name || (wanted == TAGS && name.starts_with(TAGS)))
}

pub(super) fn candidates(reference: &GitRef) -> Vec<String> {
    match reference {
        GitRef::Head | GitRef::Commit(_) => vec!["HEAD".into()],
        GitRef::Semver(_) => vec![TAGS.into()],
        GitRef::Named(name) if name.starts_with("refs/") => vec![name.clone()],
        GitRef::Named(name) => vec![format!("refs/heads/{name}"), format!("refs/tags/{name}")],
    }
}

pub(in crate::source) fn resolve(reference: &GitRef, refs: &Refs) -> Result<Want, Failure> {
    let found = |name: String| Some(Want { id: *refs.get(&name)?, name: Some(name) });
    let mut found = candidates(reference).into_iter().filter_map(found);
    match (reference, found.next(), found.next()) {
        (GitRef::Commit(id), ..) => Ok(Want { id: id.parse().map_err(|_| Failure::NoCommit(id.clone()))?, name: None }),
        (GitRef::Semver(range), ..) => {
            let tag =
                range.choose(refs.keys().filter_map(|name| name.strip_prefix(TAGS))).map_err(Failure::NoVersion)?;
            resolve(&GitRef::Named(format!("{TAGS}{tag}")), refs)
        }
        (GitRef::Named(name), Some(_), Some(_)) => Err(Failure::AmbiguousRef(name.clone())),
        (_, Some(want), _) => Ok(want),
        (GitRef::Named(name), None, _) => Err(Failure::NoRef(name.clone())),
        (GitRef::Head, None, _) => Err(Failure::NoHead),
    }
}
