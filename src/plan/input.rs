//! What a planner is told.

use crate::model::{PruneMode, RecordName, Removal, Wanted};

/// What stays the same for a planner's life.
#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub repo_config: String,
    pub name_origin: NameOrigin,
    pub home_uid: String,
    pub is_home: bool,
    /// Changes with whatever decides which documents are seen, and with the cluster's identity.
    pub source: String,
    pub prune: PruneMode,
    /// The user that the RepoConfig has all its documents act as.
    pub account: Option<String>,
    /// Records may have been lost, so every kind is searched once for objects that none of them knows.
    pub must_survey: bool,
    /// This home cluster has never surveyed for the RepoConfig, so an earlier one may have left objects.
    pub is_new_home: bool,
}

/// Where the RepoConfig's name comes from. A command may have been meant to run under another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NameOrigin {
    /// A config, or the flags of a daemon.
    Settled,
    /// A command's `--name`.
    Flag,
    /// A command was given no name.
    Default,
}

/// What is known of the newest commit as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Commit {
    /// Why some of it is unknown. A missing object may have moved there.
    pub unreadable: Option<String>,
    /// Only the home cluster's planner has the parents, whose unknown children may go to any cluster.
    pub is_parent_rendering: bool,
    pub broken_parent: Option<RecordName>,
    pub has_no_documents: bool,
    /// A document has come to yield nothing, or to match no cluster. It may be a removed one's new name, mistyped.
    pub has_newly_empty_document: bool,
    pub freshness: Freshness,
}

/// Whether the sources, taken together, are a state that git really had. If not, a missing object may have moved to a
/// commit that has not been fetched.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Freshness {
    #[default]
    Confirmed,
    /// Another fetch will tell.
    Unconfirmed,
    /// The source that is named cannot be fetched.
    Failing(String),
}

/// What the newest commit says of one document.
#[derive(Clone, Debug)]
pub(crate) enum Intent {
    /// Not known yet. The last render stays in force, and deletions wait.
    Rendering,
    /// Not rendered until its gate opens. That may take long, so in all but its phase it counts as broken.
    Deferred,
    Wants(Wanted),
    /// The last render stays in force. With none, the document is frozen.
    Broken(String),
    Departed(RemovalReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RemovalReason {
    Removed,
    /// Still in git, but no longer recognised, selected or aimed at this cluster.
    Deselected,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Controls {
    pub paused: bool,
    /// It is paused because `--only` does not name it.
    pub is_left_out: bool,
    /// Orphan all of its objects instead of deleting them.
    pub keep: bool,
    /// Its new versions may wait for a promotion.
    pub is_manual: bool,
    /// Its new versions wait for `Planner::set_turn`.
    pub is_staged: bool,
    /// What it wants is an earlier version than git's.
    pub is_pinned: bool,
    /// This process has not seen it in git, and its record has come back or had to be made anew.
    pub has_lost_record: bool,
    pub depends_on: Vec<RecordName>,
    pub approval: Option<Approval>,
    /// `NAMESPACE/NAME` of the account that its requests are made as.
    pub service_account: Option<String>,
}

/// Whether a document's dependencies let a new version through. Of several, the greatest counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gate {
    #[default]
    Open,
    Waiting(String),
    /// A dependency is being applied.
    Applying,
    /// A dependency has failed or is paused, so waiting alone will not help.
    Stuck(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Approval {
    pub id: String,
    /// The `Held::digest` that the approver saw.
    pub digest: String,
    pub removal: Removal,
}
