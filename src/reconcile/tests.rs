//! The pipeline on a real folder and a paused clock.

use std::{sync::Arc, time::Duration};

use tempfile::TempDir;

use super::{
    context::Following,
    documents::RenderTarget,
    inspect::step,
    pipeline::{Pipeline, PipelineEvent},
    queue::WorkQueue,
    tasks::{self, Inbox, now},
};
use crate::{
    config::{self, ConfigSources},
    metrics::RepoMetrics,
    model::{DocumentId, DocumentKind, HOME, RecordName},
    plan::{Commit, Intent, RemovalReason},
    render::{Purpose, RenderEnv},
};

const NAME: &str = "paused";
const INTERVAL: Duration = Duration::from_secs(600);
const SECOND: Duration = Duration::from_secs(1);

struct Fixture {
    root: TempDir,
    pipeline: Pipeline,
    queue: WorkQueue,
    inbox: Inbox<PipelineEvent>,
}

fn record(name: &str) -> RecordName {
    DocumentId::new(DocumentKind::ManifestSync, None, name).record(NAME)
}

fn document(name: &str, path: &str) -> String {
    format!(
        "---\napiVersion: towline.dev/v1alpha1\nkind: ManifestSync\nmetadata: {{name: {name}}}\nspec: {{sourcePath: {path}}}\n"
    )
}

fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n")
}

impl Fixture {
    /// The document `web` yields the ConfigMap `first`, and has been rendered.
    async fn new() -> Self {
        Self::for_purpose(Purpose::Apply).await
    }

    async fn for_purpose(purpose: Purpose) -> Self {
        let root = tempfile::tempdir().unwrap();
        for folder in ["repo/web", "repo/empty"] {
            std::fs::create_dir_all(root.path().join(folder)).unwrap();
        }
        let sources = ConfigSources {
            config: None,
            repo: None,
            name: NAME.into(),
            dirs: vec![root.path().join("repo").display().to_string()],
            home: Default::default(),
            flux: None,
            argocd: None,
        };
        let config = config::load(&sources).unwrap();
        let env = Arc::new(RenderEnv::new(config.repos[NAME].clone(), &root.path().join("work"), purpose));
        let (tasks, inbox) = tasks::channel();
        let pipeline = Pipeline::new(env, Some(INTERVAL), Following::default(), RepoMetrics::of(NAME), &tasks, now());
        let mut fixture = Self { root, pipeline, queue: WorkQueue::default(), inbox };
        let clusters = [(HOME.into(), config.clusters[HOME].labels.clone())].into();
        fixture.pipeline.documents_mut().set_clusters(clusters, &mut fixture.queue);
        fixture.write("documents.yaml", &document("web", "web"));
        fixture.write("web/map.yaml", &config_map("first"));
        fixture.write("empty/README.md", "");
        fixture.settle().await;
        fixture
    }

    fn write(&self, path: &str, text: &str) {
        std::fs::write(self.root.path().join("repo").join(path), text).unwrap();
    }

    fn step(&mut self) {
        step(&mut self.pipeline, &mut self.queue, now());
    }

    async fn handle_next(&mut self) {
        let event = self.inbox.events.recv().await.unwrap();
        self.pipeline.handle(event, &mut self.queue, now());
    }

    /// Runs until no task is left, and gives the number of events that this took.
    async fn settle(&mut self) -> usize {
        let mut events = 0;
        loop {
            self.step();
            // A source has no next time while it is being fetched.
            let is_fetching = self.pipeline.wake_at().is_none();
            if !is_fetching && !self.pipeline.is_reading() && self.pipeline.documents().are_rendered() {
                return events;
            }
            self.handle_next().await;
            events += 1;
        }
    }

    async fn after(&mut self, wait: Duration) -> usize {
        tokio::time::advance(wait).await;
        self.settle().await
    }

    fn intent(&mut self, name: &str) -> Intent {
        let target = RenderTarget { record: &record(name), cluster: &HOME.into(), connected: None, is_deferred: true };
        let rendered = self.pipeline.render(target, &mut self.queue, now());
        let document = self.pipeline.documents().get(target.record).unwrap();
        rendered.unwrap_or_else(|| document.absent_intent(self.pipeline.source_error()))
    }

    fn objects(&mut self, name: &str) -> Vec<String> {
        match self.intent(name) {
            Intent::Wants(wanted) => wanted.objects.iter().map(|object| object.name.to_string()).collect(),
            other => panic!("{name} wants nothing: {other:?}"),
        }
    }

    fn commit(&self) -> Commit {
        self.pipeline.planner_commit().unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_is_seen_at_the_interval_and_not_before() {
    let mut fixture = Fixture::new().await;
    fixture.write("web/map.yaml", &config_map("second"));
    assert_eq!(fixture.after(INTERVAL - SECOND).await, 0);
    assert_eq!(fixture.objects("web"), ["first"]);
    fixture.after(SECOND).await;
    assert_eq!(fixture.objects("web"), ["second"]);
}

#[tokio::test(start_paused = true)]
async fn an_unchanged_source_costs_one_fetch_and_a_change_elsewhere_no_render() {
    let mut fixture = Fixture::new().await;
    assert_eq!(fixture.after(INTERVAL).await, 1);
    fixture.write("notes.txt", "no document reads this");
    assert_eq!(fixture.after(INTERVAL).await, 2, "a fetch and a read");
}

#[tokio::test(start_paused = true)]
async fn a_failed_render_is_tried_again_ever_more_slowly_and_at_once_on_a_trigger() {
    let mut fixture = Fixture::new().await;
    fixture.write("web/map.yaml", "a: [");
    fixture.after(INTERVAL).await;
    for longest in [5, 10, 20, 40].map(Duration::from_secs) {
        assert!(matches!(fixture.intent("web"), Intent::Broken(_)));
        let wait = fixture.queue.wake_at().unwrap() - now();
        assert!(longest.mul_f64(0.75) <= wait && wait <= longest, "{wait:?} is not just under {longest:?}");
        assert_eq!(fixture.after(wait).await, 1);
    }
    fixture.pipeline.trigger(&mut fixture.queue, now());
    assert_eq!(fixture.settle().await, 2, "a fetch and a render");
}

#[tokio::test(start_paused = true)]
async fn validate_does_not_try_a_failed_render_again() {
    let mut fixture = Fixture::for_purpose(Purpose::Inspect).await;
    fixture.write("web/map.yaml", "a: [");
    fixture.after(INTERVAL).await;
    assert!(matches!(fixture.intent("web"), Intent::Broken(_)));
    assert_eq!(fixture.after(INTERVAL - SECOND).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_render_that_a_newer_commit_has_overtaken_is_never_wanted() {
    let mut fixture = Fixture::new().await;
    fixture.write("web/map.yaml", &config_map("second"));
    tokio::time::advance(INTERVAL).await;
    for _fetch_and_read in 0..2 {
        fixture.step();
        fixture.handle_next().await;
    }
    fixture.step();
    let overtaken = fixture.inbox.events.recv().await.unwrap();
    fixture.write("web/map.yaml", &config_map("third"));
    tokio::time::advance(INTERVAL).await;
    for _fetch_and_read in 0..2 {
        fixture.step();
        fixture.handle_next().await;
    }
    fixture.pipeline.handle(overtaken, &mut fixture.queue, now());
    assert!(!matches!(fixture.intent("web"), Intent::Wants(_)));
    fixture.settle().await;
    assert_eq!(fixture.objects("web"), ["third"]);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_is_down_stays_in_force_and_is_tried_again_before_the_interval() {
    let mut fixture = Fixture::new().await;
    let repo = fixture.root.path().join("repo");
    let away = fixture.root.path().join("away");
    std::fs::rename(&repo, &away).unwrap();
    fixture.after(INTERVAL).await;
    assert!(fixture.pipeline.source_error().is_some());
    assert_eq!(fixture.objects("web"), ["first"]);
    std::fs::rename(&away, &repo).unwrap();
    fixture.after(5 * SECOND).await;
    assert_eq!(fixture.pipeline.source_error(), None);
}

#[tokio::test(start_paused = true)]
async fn a_document_whose_file_breaks_stays_in_force_and_the_planners_are_told() {
    let mut fixture = Fixture::new().await;
    fixture.write("documents.yaml", &(document("web", "web") + "  a: ["));
    fixture.after(INTERVAL).await;
    assert_eq!(fixture.objects("web"), ["first"]);
    assert_eq!(fixture.commit().unreadable.as_deref(), Some("documents.yaml"));
}

#[tokio::test(start_paused = true)]
async fn only_a_document_that_is_newly_empty_may_be_a_removed_ones_successor() {
    let mut fixture = Fixture::new().await;
    fixture.write("documents.yaml", &document("site", "empty"));
    fixture.after(INTERVAL).await;
    assert!(matches!(fixture.intent("web"), Intent::Departed(RemovalReason::Removed)));
    assert!(fixture.commit().has_newly_empty_document);
    fixture.pipeline.documents_mut().note_rest();
    assert!(!fixture.commit().has_newly_empty_document);
}

#[tokio::test(start_paused = true)]
async fn the_queue_gives_a_document_at_its_time_and_all_for_the_repo_configs_record() {
    let all = [record("a"), record("b")];
    let mut queue = WorkQueue::default();
    queue.add_at(&all[1], now() + SECOND);
    queue.add_at(&RecordName::of_repo_config(NAME), now() + 2 * SECOND);
    let mut counts = Vec::new();
    for _ in 0..4 {
        counts.push(queue.take(all.iter(), now()).len());
        tokio::time::advance(SECOND).await;
    }
    assert_eq!(counts, [0, 1, 2, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_parent_that_waits_to_be_rendered_keeps_deletions_back_on_every_cluster() {
    let mut fixture = Fixture::new().await;
    fixture.write("documents.yaml", &document("web", "web, yieldsDocuments: true"));
    fixture.after(INTERVAL).await;
    assert_eq!(fixture.commit().broken_parent, None);
    fixture.write("web/map.yaml", &config_map("second"));
    tokio::time::advance(INTERVAL).await;
    for _fetch_and_read in 0..2 {
        fixture.step();
        fixture.handle_next().await;
    }
    assert!(matches!(fixture.intent("web"), Intent::Deferred));
    assert_eq!(fixture.commit().broken_parent, Some(record("web")));
}
