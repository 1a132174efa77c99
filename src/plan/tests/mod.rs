//! Drives a planner through random histories of commits, drift, failures and restarts.

mod cluster;
mod git;
mod world;

use std::time::Instant;

use proptest::prelude::*;

use crate::{
    model::{RecordName, Request},
    plan::Commit,
};
use world::World;

proptest! {
    #![proptest_config(ProptestConfig {
        max_shrink_iters: 0,
        // Half of what `PROPTEST_CASES` says, since each case takes a third of a second.
        cases: ProptestConfig::default().cases / 2,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// `World` checks each request as it is made: nothing wanted is deleted, and nothing is written unrecorded.
    #[test]
    fn nothing_wanted_is_deleted_nothing_is_stranded_and_a_converged_planner_asks_for_nothing(seed: u64) {
        let mut world = World::new(seed);
        for _ in 0..300 {
            world.act();
        }
        world.heal();
        world.assert_cluster_equals_git();
        world.assert_at_rest();

        let before = world.cluster.objects.clone();
        world.restart();
        world.settle();
        prop_assert_eq!(&world.cluster.objects, &before, "a restart changed an object");
        world.assert_at_rest();
    }
}

#[test]
fn an_uninstall_whose_retry_is_due_while_the_prune_decision_is_put_off_leaves_the_planner_idle() {
    let now = Instant::now();
    let mut planner = world::planner(now, false);
    let record = RecordName::from("test.manifestsync.web");
    planner.add(&record, None);
    let uninstall = planner.documents.get_mut(&record).unwrap().uninstalls.entry("ns/web".into()).or_default();
    uninstall.request.fail("the cluster is down".into(), now);
    let retry_at = uninstall.request.retry_at().unwrap();
    planner.documents_with_helm_work.insert(record);

    planner.next(retry_at);
    assert!(!planner.is_review_due());
}

#[test]
fn a_survey_is_repeated_ever_more_slowly_until_every_kind_has_answered() {
    let mut now = Instant::now();
    let mut planner = world::planner(now, false);
    planner.set_commit(Commit::default());
    let mut waits = Vec::new();
    for is_complete in [false, false, true] {
        assert!(matches!(planner.next(now)[..], [Request::Survey(_)]));
        planner.surveyed(Vec::new(), is_complete);
        assert!(planner.next(now).is_empty());
        assert!(!planner.is_surveying());
        assert_eq!(planner.has_found_all(), is_complete);
        if let Some(at) = planner.wake_at() {
            waits.push((at - now).as_secs());
            now = at;
        }
    }
    assert_eq!(waits, [10, 20]);
}
