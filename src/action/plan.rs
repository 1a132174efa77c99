//! What an action would do, in writes and in words.

use std::time::Duration;

use crate::{
    model::{Digest, RecordName},
    record::{HeldSet, Record},
};

/// It holds no time of its own, so the same records give the same plan until it is carried out.
#[derive(Debug)]
pub(crate) struct Plan {
    /// One sentence.
    pub summary: String,
    pub details: Vec<String>,
    /// The command that does the same.
    pub command: String,
    pub(super) writes: Vec<Write>,
}

#[derive(Debug)]
pub(super) struct Write {
    pub record: RecordName,
    /// A record that was made again under the same name is another.
    pub uid: String,
    pub change: Change,
    /// What to say once it is written.
    pub done: String,
}

#[derive(Debug, PartialEq)]
pub(super) enum Change {
    Approve { keep: bool, sets: Vec<HeldSet> },
    Pause { cluster: Option<String>, length: Option<Duration>, reason: Option<String> },
    Resume { cluster: Option<String> },
    Retry,
    Refresh,
    Promote { versions: Vec<String> },
    Rollback { id: String, commit: String },
    EndRollback,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Refusal {
    /// It names something that does not exist.
    BadInput(String),
    /// It would do nothing, or cannot be done to this record now.
    NothingToDo(String),
    /// There is no such version to go back to. The record's history shows which there are.
    NoVersion(String),
}

impl Plan {
    /// Changes with anything that the plan shows or writes. It is compared within one process, and never stored.
    pub fn seal(&self) -> String {
        let mut parts = vec![self.summary.clone(), self.command.clone()];
        parts.extend(self.writes.iter().map(|write| format!("{} {} {:?}", write.record, write.uid, write.change)));
        Digest::of(parts.iter().chain(&self.details)).to_string()
    }
}

impl Write {
    pub fn new(record: &Record, change: Change, done: String) -> Self {
        Self { record: record.name.clone(), uid: record.uid.clone(), change, done }
    }
}

/// ` --flag VALUE` as a shell takes it, or nothing.
pub(super) fn flag(name: &str, value: Option<&str>) -> String {
    let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/".contains(c));
    match value {
        None => String::new(),
        Some(text) if is_plain(text) && !text.is_empty() && !text.starts_with('-') => format!(" --{name} {text}"),
        Some(text) => format!(" --{name}='{}'", text.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flags_value_stays_one_word_in_a_shell() {
        assert_eq!(flag("reason", Some("INC-1")), " --reason INC-1");
        assert_eq!(flag("reason", Some("it's $(bad)")), r" --reason='it'\''s $(bad)'");
        assert_eq!(flag("reason", Some("-x")), " --reason='-x'");
    }
}
