//! Drives the pipeline through random commits to a tree of documents, with restarts, and with fetches and renders that
//! end in any order.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use serde_json::json;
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
    model::HOME,
    plan::Intent,
    render::{Purpose, RenderEnv},
};

const NAME: &str = "tree";
const INTERVAL: Duration = Duration::from_secs(86_400);
const SEEDS: u64 = 25;

/// Documents, folders and objects are named by numbers.
#[derive(Clone, Debug, Default)]
struct Git {
    documents: BTreeMap<usize, Node>,
    /// Each with the document that has it.
    objects: BTreeMap<usize, usize>,
}

#[derive(Clone, Debug)]
struct Node {
    parent: Option<usize>,
    folder: usize,
    is_broken: bool,
}

impl Git {
    fn line_of(&self, id: usize) -> Vec<usize> {
        std::iter::successors(Some(id), |id| self.documents[id].parent).collect()
    }

    fn files(&self) -> BTreeMap<String, String> {
        let mut files = BTreeMap::new();
        for (id, node) in &self.documents {
            let spec = json!({"sourcePath": format!("f{}", node.folder), "yieldsDocuments": true});
            let metadata = json!({"name": format!("d{id}")});
            let document = json!({"apiVersion": "towline.dev/v1alpha1", "kind": "ManifestSync", "metadata": metadata, "spec": spec});
            let folder = node.parent.map_or("top".into(), |parent| format!("f{}", self.documents[&parent].folder));
            files.insert(format!("{folder}/d{id}.json"), document.to_string());
            files.insert(format!("f{}/rest.yaml", node.folder), if node.is_broken { "a: [" } else { "" }.into());
        }
        for (id, document) in &self.objects {
            let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": id.to_string()}});
            files.insert(format!("f{}/o{id}.json", self.documents[document].folder), object.to_string());
        }
        files
    }
}

struct Process {
    pipeline: Pipeline,
    queue: WorkQueue,
    inbox: Inbox<PipelineEvent>,
    /// What has ended, and has not been handled.
    events: Vec<PipelineEvent>,
}

impl Process {
    fn start(root: &TempDir) -> Self {
        let spec = json!({"repo": "https://example.com/tree.git", "globs": ["top/*"]});
        let config = json!({"apiVersion": "towline.dev/v1alpha1", "kind": "RepoConfig", "metadata": {"name": NAME}, "spec": spec});
        let path = root.path().join("config.yaml");
        std::fs::write(&path, config.to_string()).unwrap();
        let dirs = vec![root.path().join("repo").display().to_string()];
        let sources = ConfigSources {
            config: Some(path),
            repo: None,
            name: NAME.into(),
            dirs,
            home: Default::default(),
            flux: None,
            argocd: None,
        };
        let config = config::load(&sources).unwrap();
        let env = Arc::new(RenderEnv::new(config.repos[NAME].clone(), &root.path().join("work"), Purpose::Apply));
        let (tasks, inbox) = tasks::channel();
        let mut pipeline =
            Pipeline::new(env, Some(INTERVAL), Following::default(), RepoMetrics::of(NAME), &tasks, now());
        let mut queue = WorkQueue::default();
        pipeline.documents_mut().set_clusters([(HOME.into(), config.clusters[HOME].labels.clone())].into(), &mut queue);
        Self { pipeline, queue, inbox, events: Vec::new() }
    }
}

struct World {
    seed: u64,
    rng: Rng,
    root: TempDir,
    history: Vec<Git>,
    next_name: usize,
    process: Process,
    /// A child that has moved to a parent that then breaks does look removed, and its objects are held.
    has_moved_child: bool,
    decisions: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("repo")).unwrap();
        let process = Process::start(&root);
        let rng = Rng::with_seed(seed);
        let history = vec![Git::default()];
        let mut world = Self { seed, rng, root, history, next_name: 0, process, has_moved_child: false, decisions: 0 };
        for choice in [0, 0, 0, 0, 1, 1, 1, 1] {
            world.commit(choice);
        }
        world
    }

    fn commit(&mut self, choice: usize) {
        let mut git = self.history[self.history.len() - 1].clone();
        self.next_name += 1;
        let new = self.next_name;
        let ids: Vec<_> = git.documents.keys().copied().collect();
        let one = self.rng.choice(ids.clone());
        let other = self.rng.choice(ids);
        let object = self.rng.choice(git.objects.keys().copied());
        let is_any_broken = git.documents.values().any(|node| node.is_broken);
        match (choice, one) {
            (0, _) | (_, None) => {
                let parent = one.filter(|parent| git.line_of(*parent).len() < 4 && self.rng.u8(..6) > 0);
                git.documents.insert(new, Node { parent, folder: new, is_broken: false });
            }
            (1, Some(id)) => drop(git.objects.insert(new, id)),
            (2, Some(id)) => git.objects.extend(object.map(|object| (object, id))),
            (3, Some(id)) => git.documents.get_mut(&id).unwrap().folder = new,
            (4, Some(id)) => {
                let node = git.documents.remove(&id).unwrap();
                // A rename with a mistake must not make the children look removed.
                let is_broken = node.is_broken || (!self.has_moved_child && self.rng.u8(..3) == 0);
                git.documents.insert(new, Node { is_broken, ..node });
                let parents = git.documents.values_mut().filter_map(|node| node.parent.as_mut());
                for owner in parents.chain(git.objects.values_mut()).filter(|owner| **owner == id) {
                    *owner = new;
                }
            }
            (5, Some(id)) if !is_any_broken && git.documents[&id].parent.is_some() => {
                let may_take = |parent: &usize| git.line_of(*parent).len() < 3 && !git.line_of(*parent).contains(&id);
                if let Some(parent) = other.filter(may_take) {
                    git.documents.get_mut(&id).unwrap().parent = Some(parent);
                    self.has_moved_child = true;
                }
            }
            (6, Some(id)) if git.documents.len() > 3 => {
                let gone: BTreeSet<_> =
                    git.documents.keys().copied().filter(|it| git.line_of(*it).contains(&id)).collect();
                git.documents.retain(|id, _| !gone.contains(id));
                git.objects.retain(|_, owner| !gone.contains(owner));
            }
            (7, Some(id)) if !self.has_moved_child => git.documents.get_mut(&id).unwrap().is_broken = true,
            _ => {
                for node in git.documents.values_mut() {
                    node.is_broken = false;
                }
            }
        }
        let repo = self.root.path().join("repo");
        std::fs::remove_dir_all(&repo).unwrap();
        for (path, text) in git.files().into_iter().chain([("serial".into(), self.history.len().to_string())]) {
            std::fs::create_dir_all(repo.join(&path).parent().unwrap()).unwrap();
            std::fs::write(repo.join(path), text).unwrap();
        }
        self.history.push(git);
        self.process.pipeline.trigger(&mut self.process.queue, now());
    }

    fn restart(&mut self) {
        let old = std::mem::replace(&mut self.process, Process::start(&self.root));
        for (record, entry) in old.pipeline.documents().iter() {
            self.process.pipeline.documents_mut().add_recorded(record, entry.path(), entry.lineage(), false);
        }
    }

    /// Handles one of the tasks that have ended. `false` if there was none.
    async fn advance(&mut self) -> bool {
        let Process { pipeline, queue, events, .. } = &mut self.process;
        let has_event = !events.is_empty();
        if has_event {
            pipeline.handle(events.swap_remove(self.rng.usize(..events.len())), queue, now());
        }
        step(pipeline, queue, now());
        self.check();
        // A source has no next time while it is being fetched, which happens on a thread that the clock ignores.
        let Process { pipeline, inbox, events, .. } = &mut self.process;
        while pipeline.wake_at().is_none() && !events.iter().any(|event| matches!(event, PipelineEvent::Fetcher(_))) {
            events.extend(inbox.events.recv().await);
        }
        // The paused clock moves only once every other task has ended.
        while let Ok(Some(event)) =
            tokio::time::timeout(Duration::from_millis(20), self.process.inbox.events.recv()).await
        {
            self.process.events.push(event);
        }
        has_event || !self.process.events.is_empty()
    }

    /// Whether a planner would now decide on deletions with nothing held.
    fn check(&mut self) -> bool {
        let Process { pipeline, queue, .. } = &mut self.process;
        let Some(commit) = pipeline.documents().commit() else { return false };
        let serial = commit.snapshot.read(commit.snapshot.find("serial").unwrap().unwrap().entry).unwrap();
        let git = &self.history[String::from_utf8(serial).unwrap().parse::<usize>().unwrap()];
        let mut is_decided = pipeline.planner_commit().unwrap().unreadable.is_none();
        let mut wanted = BTreeSet::new();
        let mut departed = Vec::new();
        for record in pipeline.documents().records().cloned().collect::<Vec<_>>() {
            let target = RenderTarget { record: &record, cluster: &HOME.into(), connected: None, is_deferred: true };
            let rendered = pipeline.render(target, queue, now());
            let entry = pipeline.documents().get(&record).unwrap();
            match rendered.unwrap_or_else(|| entry.absent_intent(None)) {
                Intent::Wants(it) => wanted.extend(it.objects.iter().map(|it| it.name.parse::<usize>().unwrap())),
                Intent::Departed(_) => {
                    let is_in_git = git.documents.contains_key(&entry.id().name[1..].parse().unwrap());
                    assert!(!is_in_git, "seed {}: {record} looks removed in {git:?}", self.seed);
                    departed.push(record);
                }
                _ => is_decided = false,
            }
        }
        if is_decided {
            assert_eq!(wanted, git.objects.keys().copied().collect(), "seed {}: {git:?}", self.seed);
            self.decisions += 1;
            for record in departed {
                pipeline.documents_mut().forget(&record, queue);
            }
        }
        is_decided
    }

    async fn settle(&mut self) {
        while self.advance().await {}
        self.has_moved_child = false;
    }
}

#[tokio::test(start_paused = true)]
async fn no_child_looks_removed_and_deletions_are_decided_only_on_all_that_git_wants() {
    let mut decisions = 0;
    for seed in 0..SEEDS {
        let mut world = World::new(seed);
        for _ in 0..200 {
            match world.rng.u8(..40) {
                0 => world.restart(),
                1 => world.settle().await,
                2..7 => {
                    let choice = world.rng.usize(..10);
                    world.commit(choice);
                }
                _ => drop(world.advance().await),
            }
        }
        world.commit(usize::MAX);
        world.settle().await;
        assert!(world.check(), "seed {seed}: the mended tree did not settle");
        decisions += world.decisions;
    }
    assert!(decisions > 10 * SEEDS as usize, "only {decisions} decisions were checked");
}
