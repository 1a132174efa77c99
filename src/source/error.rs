use std::path::PathBuf;
use std::time::Duration;

use crate::github;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot fetch {url}: {failure}")]
    Fetch { url: String, failure: Failure },
    /// The registry has answered, and asking it again will not help.
    #[error("the artifact {url} is refused: {why}")]
    Unusable { url: String, digest: String, why: String },
    #[error("cannot push to {url}: {failure}")]
    Push { url: String, failure: Failure },
    #[error("cannot read the folder {}: {why}", path.display())]
    Folder { path: PathBuf, why: String },
    #[error("{0}")]
    Setup(String),
}

impl Error {
    pub fn is_missing_ref(&self) -> bool {
        matches!(self, Self::Fetch { failure: Failure::NoRef(_), .. })
    }

    pub fn is_too_large(&self) -> bool {
        matches!(self, Self::Fetch { failure: Failure::TooLarge, .. })
    }

    /// The server has answered, with a commit that lacks the right signature.
    pub fn is_unsigned(&self) -> bool {
        matches!(self, Self::Fetch { failure: Failure::Unsigned(_), .. })
    }

    /// How long a rate limit says to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        let (Self::Fetch { failure, .. } | Self::Push { failure, .. }) = self else { return None };
        match failure {
            Failure::GitHub(error) => error.retry_after(),
            Failure::RateLimited(wait) => Some(*wait),
            _ => None,
        }
    }
}

/// Why a fetch failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    GitHub(github::Error),
    #[error("cannot use {field} {}: {why}", path.display())]
    CredentialFile { field: &'static str, path: PathBuf, why: String },
    #[error("the server refused the credentials (HTTP {0}); check that they are current and may read this repository")]
    Refused(u16),
    #[error(
        "the server asks for credentials (HTTP {0}), or there is no such repository; set auth or gitHubAppConfig, \
         and list any repository other than the RepoConfig's own in readRepos"
    )]
    NeedsCredentials(u16),
    #[error("the server redirects to {0}, which asks for credentials; they never follow a redirect, so use that URL")]
    MovedAway(String),
    #[error("there is no such repository, or it is hidden from these credentials; check the URL")]
    NoRepository,
    #[error("a {0} repository other than the RepoConfig's own must be listed in readRepos")]
    Unlisted(&'static str),
    #[error("the server's rate limit is reached; towline asks again when it lifts")]
    RateLimited(Duration),
    #[error("the server answered HTTP {0}; if this lasts, check the server and any proxy")]
    Status(http::StatusCode),
    #[error("the server's answer is not git's smart protocol ({0}); check that the URL is one that git can clone")]
    Protocol(&'static str),
    #[error("the server refused the credentials (HTTP {0}); check that they may write to this repository")]
    ReadOnly(u16),
    #[error("hydration needs gitHubAppConfig, or a token in auth.passwordFile, and the repository in writeRepos")]
    NoWriter,
    #[error("it was rejected, and {0}; if this lasts, check the branch's protection, and that a fork is up to date")]
    Rejected(Box<Failure>),
    #[error("the server says: {0}")]
    Remote(String),
    #[error("{0}. The server adds: {1}")]
    Explained(Box<Failure>, String),
    #[error("{0}, so it is not applied; push a commit that is signed by a key in the RepoConfig's `verify`")]
    Unsigned(String),
    #[error("{0}")]
    Network(String),
    #[error("{0}")]
    Ssh(String),
    #[error("{0}")]
    Artifact(String),
    #[error("{why}")]
    Unusable { digest: String, why: String },
    #[error("{0} needs the keys {1}")]
    SecretLacks(String, &'static str),
    #[error("{0} is for a GitHub App, which only a RepoConfig can be; remove `secretRef`, and use gitHubAppConfig")]
    SecretOfApp(String),
    #[error("the login in {0} would be sent without TLS; use https://, or list the repository in readRepos")]
    SecretInClear(String),
    #[error("it {0}; push such a tag, or correct ?semver=")]
    NoVersion(String),
    #[error("it has no branch or tag named {0}; push it, or correct ?ref=")]
    NoRef(String),
    #[error("{0} is both a branch and a tag; write ?ref=refs/heads/{0} or ?ref=refs/tags/{0}")]
    AmbiguousRef(String),
    #[error("it is empty, or its HEAD names a branch that does not exist; push a commit, or name a branch with ?ref=")]
    NoHead,
    #[error("it has no commit {0}; push it, or correct the URL's query")]
    NoCommit(String),
    #[error("the download is over the limit of 2 GiB a fetch; keep the manifests in a smaller repository")]
    TooLarge,
    #[error("it took over the limit of {} s; check the server and the network", .0.as_secs())]
    TimedOut(Duration),
    #[error("cannot store it in the work folder ({0}); check that --work-dir is writable and has room")]
    Store(String),
}

impl Failure {
    pub(super) fn store(error: impl std::fmt::Display) -> Self {
        Self::Store(error.to_string())
    }

    /// A server's own words, made fit for one line of a log.
    pub(super) fn remote(text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text);
        Self::Remote(text.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).take(300).collect())
    }
}

/// Why part of a snapshot cannot be read. The caller names the file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("it is over the limit of 32 MiB a file; split it, or leave it out")]
    TooLarge,
    #[error("it is over the limit of a million files and folders; keep the manifests in a smaller repository")]
    TooMany,
    #[error("{0} is over the limit of 2,000 patterns or 128 KiB for all ignored files; ignore whole folders")]
    TooManyPatterns(String),
    #[error("line {1} of {0} ends in a bare CR; save it with LF or CRLF")]
    BareCr(String, usize),
    #[error("it is a Git LFS pointer, and towline does not fetch from LFS; commit the file itself")]
    LfsPointer,
    #[error("it leads outside the repository; keep paths and symlinks inside it")]
    Outside,
    #[error("the symlink {0} is part of a loop; point it at a file or folder")]
    SymlinkLoop(String),
    #[error("the symlink {0} points to nothing; correct or remove it")]
    DanglingSymlink(String),
    #[error(
        "{0} is a submodule that .gitmodules lacks, or that is outside the document's source; name it in sourceRepo"
    )]
    Submodule(String),
    #[error("it is not a {0}")]
    NotA(&'static str),
    #[error("the mirror in the work folder is damaged ({0}); the next fetch clones it afresh")]
    Damaged(String),
    #[error("it changed on disk while towline was reading the folder; try again")]
    Changed,
}
