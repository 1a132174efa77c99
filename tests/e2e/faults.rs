//! Random commits on every kind, with faults in between. `FAULTS` says how many, and `FAULT_SEED` which.

mod git;

use std::fs;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use self::git::Git;
use crate::harness::github::{APP_ID, GitHub, KEYS};
use crate::harness::saboteur::{Sabotage, Saboteur};
use crate::harness::*;
use crate::image::allow_builds;
use crate::monitoring::metric;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    RestartApiServer,
    Api(Sabotage),
    GitOutage,
    HalfPacks,
    CorruptWorkDir,
    DeleteWorkDir,
    FillWorkDir,
    ExpireClusterToken,
    ExpireGitHubTokens,
}

const FAULTS: [Fault; 18] = [
    Fault::Kill,
    Fault::Kill,
    Fault::RestartApiServer,
    Fault::Api(Sabotage::Delay),
    Fault::Api(Sabotage::Cut),
    Fault::Api(Sabotage::Deny),
    Fault::Api(Sabotage::Refuse(409)),
    Fault::Api(Sabotage::Refuse(410)),
    Fault::Api(Sabotage::Refuse(429)),
    Fault::Api(Sabotage::Refuse(500)),
    Fault::GitOutage,
    Fault::HalfPacks,
    Fault::CorruptWorkDir,
    Fault::DeleteWorkDir,
    Fault::FillWorkDir,
    Fault::ExpireClusterToken,
    Fault::ExpireGitHubTokens,
    Fault::Kill,
];

struct FaultRun {
    daemon: Daemon,
    w: World,
    github: GitHub,
    _dest: Repo,
    registry: Registry,
    to_cluster: Saboteur,
    to_github: Saboteur,
    git: Git,
    tip: String,
    random: Rng,
    commits: usize,
}

fn start_daemon(w: &World) -> Daemon {
    tool("kustomize");
    let mut command = w.sourced(&["run", "--interval", "250ms", "--kubeconfig", "kubeconfig"]);
    // SAFETY: `signal` may be called between fork and exec. A write over the size limit then fails, as on a full disk.
    unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGXFSZ, libc::SIG_IGN))) };
    Daemon::start(&mut command)
}

fn limit_files(daemon: &Daemon, bytes: Option<u64>) {
    prlimit(Pid::from_raw(daemon.id() as i32), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
}

fn issue_token(w: &World, to_cluster: &Saboteur, token: &str) {
    let user = json!([{"name": "a", "user": {"token": token}}]);
    let cluster = json!([{"name": "a", "cluster": {"server": to_cluster.url}}]);
    let context = json!([{"name": "a", "context": {"cluster": "a", "user": "a"}}]);
    to_cluster.plot().login = Some((token.into(), "admin".into()));
    w.write(
        "kubeconfig",
        &json!({"current-context": "a", "users": user, "clusters": cluster, "contexts": context}).to_string(),
    );
}

impl FaultRun {
    fn new(seed: u64) -> Self {
        let (w, github, dest, registry) =
            (World::on(&Cluster::new()), GitHub::new(), Repo::new("out"), Registry::new());
        let to_cluster = Saboteur::before(&w.cluster.url(), &w.cluster.authority(), seed);
        let to_github = Saboteur::before(&github.origin, b"", seed);
        issue_token(&w, &to_cluster, "first");
        for name in ["a", "b"] {
            w.apply(
                json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"pool": "pool"}}}),
            );
        }
        dest.write("README.md", "Rendered.").commit();
        github.host("acme/hydrated", &dest);
        github.host("acme/fleet", &w.repo);
        let app = json!({"appID": APP_ID, "privateKey": w.write("app.pem", &KEYS[0].private)});
        let [repo, writable] = ["fleet.git", "hydrated"].map(|name| format!("{}/acme/{name}", to_github.url));
        allow_builds(&w, json!({"repo": repo, "gitHubAppConfig": app, "writeRepos": [writable]}));
        let mut random = Rng::with_seed(seed);
        let git = Git::new(&mut random);
        let (tip, daemon) = (git.commit(&w.repo, &registry), start_daemon(&w));
        Self { daemon, w, github, _dest: dest, registry, to_cluster, to_github, git, tip, random, commits: 1 }
    }

    /// The pause is no wait for a result: it lets the next fault fall anywhere in the work.
    fn commit(&mut self) {
        for _ in 0..self.random.u8(1..5) {
            self.git.change(&mut self.random);
        }
        self.tip = self.git.commit(&self.w.repo, &self.registry);
        self.commits += 1;
        self.daemon.hup();
        std::thread::sleep(Duration::from_millis(self.random.u64(..400)));
    }

    fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::Kill => return self.kill(),
            Fault::RestartApiServer => self.w.cluster.stop(),
            Fault::Api(sabotage) => self.to_cluster.plot().sabotage = Some((sabotage, 0.5)),
            Fault::GitOutage => self.to_github.plot().sabotage = Some((Sabotage::Refuse(503), 1.0)),
            Fault::HalfPacks => self.to_github.plot().sabotage = Some((Sabotage::Cut, 0.5)),
            Fault::CorruptWorkDir => self.corrupt(),
            // It fails if towline adds a file meanwhile, which leaves a part of the folder.
            Fault::DeleteWorkDir => {
                fs::remove_dir_all(self.w.work_dir()).ok();
            }
            Fault::FillWorkDir => limit_files(&self.daemon, Some(self.random.u64(..600))),
            Fault::ExpireClusterToken => self.to_cluster.plot().login = Some(("none".into(), "admin".into())),
            Fault::ExpireGitHubTokens => self.github.state().expire_tokens(),
        }
        match fault {
            Fault::Api(Sabotage::Cut) | Fault::ExpireClusterToken => self.to_cluster.cut_watches(),
            Fault::Api(Sabotage::Refuse(410)) => self.to_cluster.expire_watches(),
            _ => {}
        }
    }

    fn recover(&mut self, fault: Fault) {
        self.to_cluster.plot().sabotage = None;
        self.to_github.plot().sabotage = None;
        match fault {
            Fault::RestartApiServer => self.w.cluster.restart(),
            Fault::FillWorkDir => limit_files(&self.daemon, None),
            Fault::ExpireClusterToken => issue_token(&self.w, &self.to_cluster, &format!("token{}", self.commits)),
            _ => {}
        }
    }

    fn kill(&mut self) {
        self.daemon.kill();
        // With a harmed work folder, the next process would spend 15 s waiting for the Lease.
        self.w.patch(&format!("Lease/default/towline-{}", self.w.name), json!({"spec": {"holderIdentity": null}}));
        self.daemon = start_daemon(&self.w);
        wait_for("it to lead", || metric(&self.daemon, "leader", &[]) == Some(1.0));
    }

    fn corrupt(&mut self) {
        for path in files_below(&self.w.work_dir()) {
            let Some(mut bytes) = fs::read(&path).ok().filter(|bytes| !bytes.is_empty() && self.random.bool()) else {
                continue;
            };
            let at = self.random.usize(..bytes.len());
            if self.random.bool() {
                bytes.truncate(at)
            } else {
                bytes[at] ^= 0xff
            }
            // Packs are read-only, and towline may have removed the file since.
            _ = fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600));
            _ = fs::write(&path, bytes);
        }
    }

    fn drift(&mut self) {
        if let Some(id) = self.git.some_object(&mut self.random) {
            let edit = json!({"metadata": {"labels": {"value": "edited"}}});
            self.w.call(reqwest::Method::PATCH, &self.w.path(&id), "merge-patch+json", &edit).unwrap();
        }
    }

    /// One SIGHUP ends the backoffs, which are up to half an hour. No commit follows that could hide a lost one.
    fn assert_converges(&mut self) {
        self.daemon.hup();
        wait_for("the cluster to equal git", || self.git.compare(&self.w));
        self.git.assert_uids(&self.w);
        wait_for("the pull request to be merged", || {
            let file = self.github.state().repo("acme/hydrated").file("main", "out/v1_configmap_a.yaml");
            file.is_some_and(|text| text.contains(&self.git.hydrated()))
        });
        wait_for("the image", || !self.git.has_image() || self.registry.digest(&format!("web:{}", self.tip)).is_some());
    }
}

#[test]
fn once_the_faults_stop_the_cluster_equals_git_and_nothing_wanted_was_replaced() {
    let (count, seed) = (setting("FAULTS", FAULTS.len()), setting("FAULT_SEED", 1));
    let (mut trial, mut faults) = (FaultRun::new(seed as u64), FAULTS);
    trial.assert_converges();
    for round in 1..=count.div_ceil(FAULTS.len()) {
        trial.random.shuffle(&mut faults);
        for fault in faults {
            eprintln!("seed {seed}, round {round}: {fault:?}");
            trial.drift();
            trial.commit();
            trial.inject(fault);
            trial.commit();
            trial.recover(fault);
            trial.git.assert_uids(&trial.w);
        }
        trial.assert_converges();
    }
    let hits = [&trial.to_cluster, &trial.to_github].map(|saboteur| saboteur.plot().hits);
    assert!(hits.iter().all(|hits| *hits > 0));
    eprintln!(
        "{} faults and {} commits; spoilt requests: {hits:?}",
        count.next_multiple_of(FAULTS.len()),
        trial.commits
    );

    // A write that got no answer keeps its record for 90 s. A new process has no such doubt.
    trial.daemon.term().ok();
    trial.w.sync().ok().never_says("held");
    assert_eq!(trial.git.compare(&trial.w), Ok(()));
    assert_eq!(trial.w.list("SyncRecord").len(), trial.git.records());
}
