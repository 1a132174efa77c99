//! Whether to push, given the destination and the fork branch.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{folder::Folder, lastsync};
use crate::{document::Route, model::Digest};

pub(super) const EMAIL: &str = "towline@towline.invalid";
const HYDROS_EMAILS: [&str; 2] = ["hydros@notvalid.primer.ai", "hydros@yourdomain.com"];

pub(super) struct DestState<'a> {
    pub route: &'a Route,
    pub files: &'a BTreeMap<String, Vec<u8>>,
    pub dest: &'a Folder,
    pub takeover: Takeover,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Takeover {
    Off,
    /// The RepoConfig has `takeoverFor`, and has yet to see its pause on the destination branch.
    Claiming,
    /// The pause has been seen there. It may run out, and only a change renews it.
    Holding,
}

/// The last commit of the fork branch.
pub(super) struct Tip {
    pub id: String,
    /// As git stores it: headers, an empty line, and the message.
    pub text: String,
    /// `None` if it cannot be read, which a push puts right.
    pub folder: Option<Folder>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// No pull request is needed.
    UpToDate,
    /// Another RepoConfig has taken `destPath` over until then.
    Paused(Timestamp),
    /// The fork branch is as it should be.
    Propose,
    Push,
}

impl Tip {
    pub fn is_child_of(&self, commit: &str) -> bool {
        self.text.lines().nth(1).and_then(|line| line.strip_prefix("parent ")) == Some(commit)
    }

    /// The committer counts too, since amending a commit keeps its author.
    pub fn is_by_towline_or_hydros(&self) -> bool {
        let header = |name| self.text.lines().take_while(|line| !line.is_empty()).find(|line| line.starts_with(name));
        let is_known = |line: &str| HYDROS_EMAILS.iter().chain([&EMAIL]).any(|it| line.contains(&format!("<{it}>")));
        ["author ", "committer "].into_iter().all(|name| header(name).is_some_and(is_known))
    }
}

impl DestState<'_> {
    /// A line of the commit's message. While it holds, the commit merges cleanly however the rest of the branch moves.
    pub fn trailer(&self) -> String {
        let Route { dest, path, .. } = self.route;
        let id = self.dest.id.map(|id| id.to_string()).unwrap_or_default();
        format!("Towline-Replaces: {}", Digest::of([&dest.url.canonical(), &dest.name, path, &id]))
    }

    pub fn pause(&self, folder: &Folder) -> Option<Timestamp> {
        folder.last_sync.as_ref()?.paused_until.filter(|until| self.now < *until)
    }

    pub fn is_current(&self) -> bool {
        let is_claimed = self.takeover != Takeover::Claiming || self.pause(self.dest).is_some();
        self.dest.last_sync.is_some() && self.dest.holds(self.files) && is_claimed
    }

    /// Whether `destPath` may be replaced.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        let Route { dest, path, .. } = self.route;
        let why = match &self.dest.overlapping {
            Some(overlapping) => {
                format!("it overlaps another hydrated folder on {dest}; move it, or remove {overlapping} there")
            }
            None if self.dest.last_sync.is_none() && !self.dest.files.is_empty() => format!(
                "{path} on {dest} has files and no {}, and would be replaced whole; empty it, or name another folder",
                lastsync::NAME
            ),
            None => return Ok(()),
        };
        Err(("destPath", why))
    }

    /// A takeover counts from when it is proposed, or two RepoConfigs would fight over one fork branch.
    pub fn step(&self, tip: Option<&Tip>) -> Result<Step, (&'static str, String)> {
        self.check()?;
        let proposed =
            tip.filter(|tip| tip.is_by_towline_or_hydros() && tip.text.lines().any(|line| line == self.trailer()));
        let proposed = proposed.and_then(|tip| tip.folder.as_ref());
        let pause = self.pause(self.dest).or(proposed.and_then(|folder| self.pause(folder)));
        let is_right = |folder: &Folder| {
            let pauses_rightly = self.pause(folder).is_some() == (self.takeover != Takeover::Off);
            folder.last_sync.is_some() && folder.holds(self.files) && pauses_rightly
        };
        if self.takeover == Takeover::Off
            && let Some(until) = pause
        {
            return Ok(Step::Paused(until));
        }
        if self.is_current() {
            return Ok(Step::UpToDate);
        }
        if proposed.is_some_and(is_right) {
            return Ok(Step::Propose);
        }
        if tip.is_none_or(Tip::is_by_towline_or_hydros) {
            return Ok(Step::Push);
        }
        let why = format!(
            "neither towline nor hydros wrote the last commit on {}, which would be lost; \
             delete that branch, or name another",
            self.route.fork
        );
        Err(("forkRepo", why))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        document::{Branch, Merge},
        model::RepoUrl,
        source::ContentId,
    };

    /// By these, towline knows the commit that an earlier release pushed.
    #[test]
    fn the_author_and_the_trailer_of_a_commit_never_change() {
        let branch = |name: &str| {
            let url: RepoUrl = format!("https://github.com/acme/hydrated.git?ref={name}").parse().unwrap();
            Branch::of(&url).unwrap()
        };
        let route = Route {
            dest: branch("main"),
            fork: branch("fork"),
            path: "apps/web".into(),
            labels: Vec::new(),
            merge: Merge::Auto,
        };
        let files = BTreeMap::new();
        for (id, expected) in [
            (None, "Towline-Replaces: a37d1f773141c648699d4c094ac82493"),
            (Some(ContentId::of_file(b"")), "Towline-Replaces: 5797c27f9eb9e5cca52216e00bdc22bd"),
        ] {
            let dest = Folder { id, ..Folder::default() };
            let state = DestState {
                route: &route,
                files: &files,
                dest: &dest,
                takeover: Takeover::Off,
                now: Timestamp::UNIX_EPOCH,
            };
            assert_eq!(state.trailer(), expected);
        }
        let who = "towline <towline@towline.invalid> 0 +0000";
        let text = format!("tree a\nparent b\nauthor {who}\ncommitter {who}\n\nHydrate web from abc");
        assert!(Tip { id: String::new(), text, folder: None }.is_by_towline_or_hydros());
    }
}
