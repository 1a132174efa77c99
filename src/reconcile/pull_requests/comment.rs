//! A plan as a comment and a status. All that comes from a repository stands in code blocks.

use super::planning::Plan;
use crate::{
    github::CommitState,
    model::names::{clipped_lines, counted, short_revision},
    reconcile::preview_text::{fenced, markdown_below, summary},
};

const LONGEST_LIST: usize = 3_000;

pub(super) enum Finding {
    Plan(Plan),
    Conflicts(Vec<String>),
    /// Why there can be none. It completes "It has no plan, since".
    Unplannable(&'static str),
}

/// The comment names no commit of the branch, so that it changes only if the plan does.
#[derive(Clone, PartialEq)]
pub(super) struct Verdict {
    pub comment: String,
    pub state: CommitState,
    pub description: String,
}

/// Starts the comment, and is not shown.
pub(super) fn marker(repo_config: &str) -> String {
    format!("<!-- towline plan: {repo_config} -->")
}

fn list(title: &str, lines: &[String]) -> String {
    if lines.is_empty() {
        return String::new();
    }
    format!("\n**{title}**\n\n{}", fenced("", &clipped_lines(&lines.join("\n"), LONGEST_LIST)))
}

pub(super) fn verdict(repo_config: &str, head: &str, finding: &Finding) -> Verdict {
    let start =
        format!("{}\n### What merging {} would do in `{repo_config}`\n\n", marker(repo_config), short_revision(head));
    let failure = |description: &str, rest: String| Verdict {
        comment: format!("{start}{description}.{rest}"),
        state: CommitState::Failure,
        description: description.into(),
    };
    match finding {
        Finding::Unplannable(why) => failure(&format!("It has no plan, since {why}"), String::new()),
        Finding::Conflicts(paths) => failure(
            "It conflicts with the branch",
            format!(" Merge or rebase to get a plan.\n{}", list("Conflicts", paths)),
        ),
        Finding::Plan(Plan { preview, .. }) if !preview.errors.is_empty() => failure(
            &format!("It has {}", counted(preview.errors.len(), "error")),
            format!(" `towline validate --dir .` shows the same.\n{}", list("Errors", &preview.errors)),
        ),
        Finding::Plan(Plan { preview, edited, unplanned }) => {
            let mut description = summary(preview);
            if !unplanned.is_empty() {
                description += &format!(" Not planned: {}.", counted(unplanned.len(), "document"));
            }
            let lists = list("Not planned", unplanned) + &list("Documents", edited);
            let comment = markdown_below(&format!("{start}{description}\n{lists}"), preview);
            Verdict { comment, state: CommitState::Success, description }
        }
    }
}
