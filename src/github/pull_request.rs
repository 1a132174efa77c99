//! A pull request as towline wants it, and as GitHub reports it.

use serde::Deserialize;

use crate::model::RepoUrl;

/// GitHub's limits, in characters.
const MAX_TITLE: usize = 256;
pub(super) const MAX_BODY: usize = 65_536;

/// Starts the text of a pull request that towline closed, which must not count as someone's refusal.
pub(super) const WITHDRAWN: &str = "towline closed this pull request, as it is no longer needed.";

#[derive(Clone, Debug)]
pub(crate) struct Proposal {
    /// The destination's branch.
    pub base: String,
    /// Where `head_branch` is, which may be the destination itself.
    pub fork: RepoUrl,
    pub head_branch: String,
    /// What was pushed there. No other commit is ever merged.
    pub head_commit: String,
    pub title: String,
    /// Markdown, so the caller must quote what comes from a repository.
    pub body: String,
    pub labels: Vec<String>,
    /// Whether to merge as soon as branch protection allows.
    pub merge: bool,
}

impl Proposal {
    pub(super) fn text(&self) -> (String, String) {
        (clip(&self.title.replace(char::is_control, " "), MAX_TITLE), clip(&self.body, MAX_BODY))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Open {
        url: String,
        waiting_for: Waiting,
    },
    Merged {
        url: String,
    },
    /// Someone closed the pull request at this very commit. Another commit opens a new one.
    Declined {
        url: String,
    },
}

/// What keeps a pull request open. Its text completes "waiting for".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Waiting {
    Person,
    Draft,
    Protection,
    Queue,
    /// The branch conflicts with the base branch, or must be up to date with it. A commit on the base's tip cures both.
    Rebase,
    /// GitHub has not yet caught up with a push to either branch, so ask again soon.
    GitHub,
}

impl std::fmt::Display for Waiting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Person => "someone to merge it",
            Self::Draft => "someone to mark it ready for review",
            Self::Protection => "the reviews or checks that the branch requires",
            Self::Queue => "the merge queue",
            Self::Rebase => "an update to the base branch's tip",
            Self::GitHub => "GitHub to check it",
        })
    }
}

#[derive(Deserialize)]
pub(super) struct Pull {
    pub number: u64,
    pub node_id: String,
    pub html_url: String,
    pub state: String,
    pub title: String,
    pub body: Option<String>,
    pub labels: Vec<Label>,
    pub head: Branch,
    pub base: Branch,
    merged_at: Option<String>,
    pub user: Option<User>,
    pub auto_merge: Option<AutoMerge>,
    /// Absent from lists.
    pub mergeable_state: Option<String>,
    #[serde(default)]
    pub draft: bool,
}

impl Pull {
    /// A fork that was deleted counts too.
    pub fn is_from_fork(&self) -> bool {
        let names = self.head.repo.as_ref().zip(self.base.repo.as_ref());
        names.is_none_or(|(head, base)| head.full_name != base.full_name)
    }

    pub fn withdrawn(&self) -> bool {
        self.merged_at.is_none() && self.body.as_ref().is_some_and(|body| body.starts_with(WITHDRAWN))
    }

    /// The state of a pull request that is closed.
    pub fn closed_state(self) -> State {
        let url = self.html_url;
        if self.merged_at.is_some() { State::Merged { url } } else { State::Declined { url } }
    }
}

#[derive(Deserialize)]
pub(super) struct Label {
    pub name: String,
}

#[derive(Deserialize)]
pub(super) struct Branch {
    #[serde(rename = "ref")]
    pub name: String,
    pub sha: String,
    /// Null once a fork is deleted.
    pub repo: Option<Repository>,
}

#[derive(Deserialize)]
pub(super) struct Repository {
    pub full_name: String,
    pub default_branch: Option<String>,
}

#[derive(Deserialize, PartialEq)]
pub(super) struct User {
    login: String,
}

#[derive(Deserialize)]
pub(super) struct AutoMerge {
    pub enabled_by: Option<User>,
}

/// Text in a form that comes back from GitHub unchanged.
pub(super) fn clip(text: &str, limit: usize) -> String {
    text.trim().chars().filter(|&c| c != '\r').take(limit).collect::<String>().trim_end().into()
}
