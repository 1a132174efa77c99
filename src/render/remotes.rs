//! The repositories, files and chart versions outside its own commit that a render reads. It is given them, and fetches none.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;

use super::Earlier;
use crate::{
    config::Location,
    model::{ChartRange, Digest, GitRef, RepoUrl, Revisions, lock},
    source::{self, Repositories, Resolved, Snapshot, read_folder},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SourceId {
    Repository(Location),
    /// A public file, by its URL.
    File(String),
    /// The highest version of a published chart that is in a range.
    ChartVersion(ChartRange),
}

#[derive(Clone)]
pub(crate) enum Content {
    Repository(Snapshot),
    File(Bytes, Digest),
    /// That nothing matches is an answer too. It is the fault of the document, and no outage of the source.
    ChartVersion(Resolved),
    /// So is an artifact that cannot be used.
    Refused {
        digest: String,
        why: String,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct FetchError {
    pub message: String,
    /// How long a rate limit says to wait.
    pub retry_after: Option<Duration>,
    /// The server works, and its commit is refused. The next commit may come at any time.
    pub is_unsigned: bool,
}

impl From<String> for FetchError {
    fn from(message: String) -> Self {
        Self { message, retry_after: None, is_unsigned: false }
    }
}

impl From<&RepoUrl> for SourceId {
    fn from(url: &RepoUrl) -> Self {
        Self::Repository(Location::Git(url.clone()))
    }
}

/// Leaves out a file's query, which may hold a token.
impl fmt::Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Repository(location) => location.fmt(f),
            Self::File(url) => match url::Url::parse(url) {
                Ok(url) => write!(f, "{}{}", url.origin().ascii_serialization(), url.path()),
                Err(_) => f.write_str("a malformed URL"),
            },
            Self::ChartVersion(chart) => write!(f, "{chart}"),
        }
    }
}

impl SourceId {
    pub fn git_url(&self) -> Option<&RepoUrl> {
        match self {
            Self::Repository(Location::Git(url)) => Some(url),
            _ => None,
        }
    }

    pub fn needs_network(&self) -> bool {
        !matches!(self, Self::Repository(Location::Folder(_)))
            && self.git_url().is_none_or(|url| url.scheme() != crate::model::Scheme::File)
    }

    pub fn can_change(&self) -> bool {
        !self.git_url().is_some_and(|url| matches!(url.reference(), GitRef::Commit(_)))
    }

    pub async fn fetch(&self, repositories: &Repositories) -> Result<Content, FetchError> {
        let shown =
            |error: &source::Error| self.git_url().map_or(error.to_string(), |url| url.scrub(&error.to_string()));
        let failed = |error: source::Error| FetchError {
            message: shown(&error),
            retry_after: error.retry_after(),
            is_unsigned: error.is_unsigned(),
        };
        match self {
            Self::Repository(Location::Git(url)) => match repositories.fetch(url).await {
                Err(ref error @ source::Error::Unusable { ref digest, .. }) => {
                    Ok(Content::Refused { digest: digest.clone(), why: shown(error) })
                }
                fetched => fetched.map(Content::Repository).map_err(failed),
            },
            Self::Repository(Location::Folder(path)) => {
                read_folder(path.clone()).await.map(Content::Repository).map_err(failed)
            }
            Self::File(url) => match super::download::get(url).await {
                Ok(bytes) => Ok(Content::File(bytes.clone(), Digest::of([bytes]))),
                Err(message) => Err(message.into()),
            },
            Self::ChartVersion(chart) => {
                let charts = &repositories.charts;
                let scrub = |why: String| chart.secrets.scrub(&why);
                let login = charts.login(&chart.repo, chart.login.as_ref()).map_err(scrub)?;
                let resolved = Box::pin(charts.resolve(chart, &login)).await.map_err(scrub)?;
                Ok(Content::ChartVersion(resolved.map_err(scrub)))
            }
        }
    }
}

impl Content {
    pub fn revision(&self) -> String {
        match self {
            Self::Repository(snapshot) => snapshot.revision().into(),
            Self::File(_, digest) => digest.to_string(),
            Self::ChartVersion(Ok(text) | Err(text)) => text.clone(),
            Self::Refused { digest, .. } => digest.clone(),
        }
    }

    pub fn snapshot(&self) -> Option<&Snapshot> {
        match self {
            Self::Repository(snapshot) => Some(snapshot),
            Self::File(..) | Self::ChartVersion(_) | Self::Refused { .. } => None,
        }
    }
}

/// What each source holds, or why it cannot be had.
pub(crate) type Fetched = BTreeMap<SourceId, Result<Content, String>>;

/// One render's view of the sources. If it asks for one that is not there, its result is void.
#[derive(Default)]
pub(crate) struct Remotes {
    fetched: Arc<Fetched>,
    asked: Mutex<BTreeSet<SourceId>>,
    earlier: Option<Earlier>,
}

const NOT_FETCHED: &str = "it has not been fetched yet";

impl Remotes {
    pub fn new(fetched: Arc<Fetched>) -> Self {
        Self { fetched, ..Self::default() }
    }

    /// For rendering an earlier version.
    pub fn recalling(earlier: Earlier) -> Self {
        Self { earlier: Some(earlier), ..Self::default() }
    }

    pub fn earlier(&self) -> Option<&Earlier> {
        self.earlier.as_ref()
    }

    /// The revision that `sourceRepo` had, in a version that says no more than that.
    pub(super) fn recalled_revision(&self) -> Option<&str> {
        self.earlier().filter(|earlier| earlier.sources.is_none()).map(|earlier| earlier.source_commit.as_str())
    }

    /// Of the sources that were asked for and could be had.
    pub fn revisions(&self) -> Revisions {
        let mut revisions = Revisions::new();
        for id in lock(&self.asked).iter() {
            match self.fetched.get(id) {
                None | Some(Err(_) | Ok(Content::Refused { .. } | Content::ChartVersion(Err(_)))) => {}
                Some(Ok(content)) => revisions.extend([(id.key(), content.revision())]),
            }
        }
        revisions
    }

    pub fn insert(&mut self, id: SourceId, fetched: Result<Content, String>) {
        Arc::make_mut(&mut self.fetched).insert(id, fetched);
    }

    pub fn asked(&self) -> BTreeSet<SourceId> {
        lock(&self.asked).clone()
    }

    pub fn lacking(&self) -> Vec<SourceId> {
        lock(&self.asked).iter().filter(|id| !self.fetched.contains_key(id)).cloned().collect()
    }

    fn get(&self, id: SourceId) -> Result<Content, String> {
        let found = self.fetched.get(&id).cloned();
        lock(&self.asked).insert(id);
        found.unwrap_or_else(|| Err(NOT_FETCHED.into()))
    }

    pub(super) fn repository(&self, url: &RepoUrl) -> Result<Snapshot, String> {
        match self.get(url.into())? {
            Content::Repository(snapshot) => Ok(snapshot),
            Content::Refused { why, .. } => Err(why),
            _ => Err(NOT_FETCHED.into()),
        }
    }

    pub(super) fn file(&self, url: &str) -> Result<(Bytes, Digest), String> {
        // A URL is tried as a file once it has failed as a repository, and one that is lacking has not failed.
        if self.lacking().iter().any(|id| id.git_url().is_some()) {
            return Err(NOT_FETCHED.into());
        }
        match self.get(SourceId::File(url.into()))? {
            Content::File(bytes, digest) => Ok((bytes, digest)),
            _ => Err(NOT_FETCHED.into()),
        }
    }

    pub(super) fn chart_version(&self, chart: &ChartRange) -> Resolved {
        match self.get(SourceId::ChartVersion(chart.clone()))? {
            Content::ChartVersion(resolved) => resolved,
            _ => Err(NOT_FETCHED.into()),
        }
    }
}
