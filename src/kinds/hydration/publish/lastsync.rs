//! `.lastsync.yaml`, which marks a folder as hydrated and says what from. hydros reads and writes the same file.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    model::json::{as_map, items, text},
    yaml,
};

pub(super) const NAME: &str = ".lastsync.yaml";

/// The file's `status`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct LastSync {
    pub source_commit: String,
    pub source_url: Option<String>,
    /// Each image, and what it is pinned to.
    pub pinned: BTreeMap<String, String>,
    pub paused_until: Option<Timestamp>,
}

impl LastSync {
    /// Only `status` is read, since the rest may be of any version of either tool.
    pub fn read(bytes: &[u8]) -> Result<Self, String> {
        let first = yaml::read(bytes).into_iter().next().and_then(Result::ok).filter(|one| one.value.is_object());
        let status = &first.ok_or("it is not a YAML map")?.value["status"];
        let paused_until = match &status["pausedUntil"] {
            Value::Null => None,
            time => {
                let time = text(time.get("time").unwrap_or(time));
                Some(time.parse().map_err(|_| "its status.pausedUntil is not a time such as 2030-01-02T15:04:05Z")?)
            }
        };
        let pair = |pin: &Value| (text(&pin["image"]).into(), text(&pin["newImage"]).into());
        Ok(Self {
            source_commit: text(&status["sourceCommit"]).into(),
            source_url: status["sourceUrl"].as_str().map(String::from),
            pinned: items(&status["pinnedImages"]).iter().map(pair).collect(),
            paused_until,
        })
    }

    pub fn write(&self, document: &Value) -> String {
        let pinned = self.pinned.iter().map(|(image, new)| json!({"image": image, "newImage": new}));
        let mut status = json!({
            "sourceCommit": self.source_commit,
            "sourceUrl": self.source_url,
            "pinnedImages": (!self.pinned.is_empty()).then(|| pinned.collect::<Value>()),
            "pausedUntil": self.paused_until.map(|until| format!("{until:.0}")),
        });
        as_map(&mut status).retain(|_, field| !field.is_null());
        let mut whole = document.clone();
        whole["status"] = status;
        yaml::write(&whole)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};
    use crate::sys::fixtures::{fixture, path};

    #[test]
    fn a_stored_file_opens_whole() {
        let stored = std::fs::read_to_string(path("lastsync.yaml")).unwrap();
        assert_eq!(LastSync::read(stored.as_bytes()).unwrap().write(&fixture("lastsync.yaml")), stored);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_status_that_is_read_is_written_alike(
            text in mutated(&[
                "status: {sourceCommit: é, sourceUrl: u, pinnedImages: [{image: a, newImage: b}]}",
                "status: {pausedUntil: {time: '2030-01-02T15:04:05.5+01:00'}}",
            ]),
        ) {
            let Ok(read) = LastSync::read(text.as_bytes()) else { return Ok(()) };
            let written = read.write(&json!({}));
            prop_assert_eq!(LastSync::read(written.as_bytes()).unwrap().write(&json!({})), written);
        }
    }
}
