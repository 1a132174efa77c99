use std::path::PathBuf;
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot read the GitHub App's private key {}: {cause}", path.display())]
    KeyUnreadable { path: PathBuf, cause: std::io::Error },
    #[error("{} is not an unencrypted RSA private key; use the .pem file from the GitHub App's settings", .0.display())]
    KeyInvalid(PathBuf),
    #[error(
        "GitHub rejected the private key of App {app} ({message}); check that privateKey belongs to that appID and \
         has not been deleted"
    )]
    KeyRejected { app: String, message: String },
    #[error("GitHub refused the App's sign-in because this machine's clock is {0}; set the clock, as with NTP")]
    ClockSkew(String),
    #[error("GitHub App {app} is not installed on {repo}, or there is no such repository; install the App on it")]
    NotInstalled { app: String, repo: String },
    #[error("the installation of GitHub App {app} on {repo} is suspended; unsuspend it in the owner's settings")]
    Suspended { app: String, repo: String },
    #[error("GitHub gave no token for {repo} with {permissions} ({message}); grant the App that access")]
    NotGranted { repo: String, permissions: String, message: String },
    #[error("{0} is not a GitHub repository, whose path is OWNER/NAME; use auth instead of gitHubAppConfig")]
    NotARepository(String),
    #[error("pull requests need a GitHub repository, whose path is OWNER/NAME, and {0} is not one")]
    NoPullRequests(String),
    #[error("in {repo}, GitHub refused to {action}: {why}")]
    Refused { action: String, repo: String, why: String, reason: FailureReason },
    #[error("GitHub's rate limit is reached; towline asks again when it lifts")]
    RateLimited(Duration),
    #[error("cannot reach GitHub's API at {api}: {why}")]
    Unreachable { api: String, why: String },
    #[error("GitHub's API at {api} gave an unexpected answer ({what}); if this lasts, check apiURL")]
    Unexpected { api: String, what: String },
}

impl Error {
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::RateLimited(wait) => Some(*wait),
            _ => None,
        }
    }
}

/// The failures that GitHub tells apart only by its message: their status codes have other meanings too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureReason {
    RateLimit,
    /// The times in an App's JWT are out of range.
    ClockSkew,
    UnknownApp,
    /// A token was asked for a repository that the installation does not have under that name.
    UnknownRepository,
    /// The branch's protection wants a linear history.
    NoMergeCommits,
    /// A branch has moved since GitHub said that the pull request can merge.
    BranchMoved,
    /// Auto-merge cannot be turned on, since the pull request can merge now.
    AlreadyMergeable,
    /// GitHub cannot read the branch that a pull request is to come from.
    UnreadableHead,
    Other,
}

impl FailureReason {
    pub(super) fn of(message: &str) -> Self {
        let has = |phrase: &str| message.contains(phrase);
        if has("rate limit") {
            Self::RateLimit
        } else if has("('exp')") || has("('iat')") {
            Self::ClockSkew
        } else if message == "Integration not found" {
            Self::UnknownApp
        } else if has("does not exist") {
            Self::UnknownRepository
        } else if has("erge commits") {
            Self::NoMergeCommits
        } else if has("Base branch was modified") || has("not mergeable") || has("already in progress") {
            Self::BranchMoved
        } else if has("clean status") || has("unstable status") {
            Self::AlreadyMergeable
        } else if has("head invalid") || has("refs are readable") {
            Self::UnreadableHead
        } else {
            Self::Other
        }
    }
}
