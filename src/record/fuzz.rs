//! Records that were edited by hand, and the requests in their annotations.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    Record,
    format::{PROMOTE, ROLLBACK},
};
use crate::{
    model::{
        fuzz::{mutated, mutated_values, seeded},
        json::items,
    },
    sys::fixtures::fixture,
};

fn stored() -> Vec<Value> {
    let mut records = items(&fixture("records.json")).to_vec();
    records.extend(["../v2/record.json", "../v3/record.json"].map(fixture));
    records
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_record_is_read_and_its_status_then_reads_back_as_it_is_written(object in mutated_values(stored())) {
        let record = Record::read(&object);
        prop_assert!(record.current_version() < record.status.history.len().max(1));
        prop_assert!(record.status.rollout_summary(&record.name).is_none_or(|it| !it.sentence().is_empty()));
        if let Some(held) = &record.status.held {
            prop_assert!(
                held.by_reason().iter().map(|(_, objects)| objects.len()).sum::<usize>() <= held.objects.len()
            );
        }
        let written = json!(record.status);
        let again = Record::read(&json!({"status": written}));
        prop_assert_eq!(json!(again.status), written);
    }

    #[test]
    fn a_request_names_only_a_version_whose_id_it_starts_with(
        request in mutated(&["2/abcd/2030-01-02T15:04:05Z", "1/é", "1,2,"]),
    ) {
        let history = json!([{"id": "3", "commit": "ef01"}, {"id": "2", "commit": "abcd"}, {"id": "1", "commit": "é"}]);
        let metadata = json!({"annotations": {ROLLBACK: request, PROMOTE: request}});
        let record = Record::read(&json!({"metadata": metadata, "status": {"history": history}}));
        let named = ["3/", "2/", "1/"].into_iter().position(|start| request.starts_with(start));
        prop_assert_eq!(record.current_version(), named.unwrap_or(0));
        prop_assert_eq!(record.spec.promoted.join(","), request.strip_suffix(',').unwrap_or(&request));
    }
}
