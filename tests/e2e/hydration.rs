//! A ManifestSync with `destRepo`, against real git repositories behind the GitHub stand-in.

use crate::harness::github::{APP_ID, GitHub, KEYS};
use crate::harness::*;
use crate::image::{DOCKERFILE, allow_builds, files, image};
use crate::sops::{DATA_ONLY, Key, secret, towline};

const DEST: &str = "acme/hydrated";
const FILE: &str = "web/v1_configmap_a.yaml";

struct HydrationFixture {
    w: World,
    github: GitHub,
    dest: Repo,
}

fn document(name: &str, mut spec: Value) -> String {
    let dest = json!({"org": "acme", "repo": "hydrated", "branch": "main"});
    for (key, default) in [("sourcePath", json!("app")), ("destRepo", dest), ("destPath", json!("web"))] {
        spec.as_object_mut().unwrap().entry(key).or_insert(default);
    }
    format!("---\napiVersion: towline.dev/v1alpha1\nkind: ManifestSync\nmetadata: {{name: {name}}}\nspec: {spec}\n")
}

impl HydrationFixture {
    fn new(spec: Value) -> Self {
        let fixture = Self { w: World::new(), github: GitHub::new(), dest: Repo::new("hydrated") };
        fixture.dest.write("README.md", "kept").symlink("link", "README.md").commit();
        fixture.github.host(DEST, &fixture.dest);
        fixture.github.host("acme/fleet", &fixture.w.repo);
        fixture.w.repo.write("sync.yaml", document("web", spec)).write("app/a.yaml", config_map("a", "no")).commit();
        fixture.configure(json!({}));
        fixture
    }

    fn configure(&self, mut spec: Value) {
        let origin = &self.github.origin;
        let app = json!({"appID": APP_ID, "privateKey": self.w.write("app.pem", &KEYS[0].private)});
        let (repo, all) = (json!(format!("{origin}/acme/fleet.git?ref=main")), json!([format!("{origin}/acme/*")]));
        for (key, default) in [("repo", repo), ("gitHubAppConfig", app), ("writeRepos", all)] {
            spec.as_object_mut().unwrap().entry(key).or_insert(default);
        }
        self.w.configure(spec);
    }

    #[track_caller]
    fn run(&self, args: &[&str]) -> Run {
        Run::of(&mut towline(&self.w, args))
    }

    fn git(&self, args: &[&str]) -> String {
        self.github.state().repo(DEST).git(args).unwrap().trim().into()
    }

    fn file(&self, branch: &str, path: &str) -> String {
        self.git(&["show", &format!("{branch}:{path}")])
    }

    fn open_pulls(&self) -> Vec<bool> {
        self.github.state().pulls.iter().map(|pull| pull.open).collect()
    }

    fn writes(&self) -> usize {
        self.github.state().writes.len()
    }

    /// The destination's work tree, at the tip of its branch.
    fn dest(&self) -> &Repo {
        self.dest.git(&["pull", self.dest.bare.to_str().unwrap(), "main"]);
        &self.dest
    }
}

#[test]
fn a_pull_request_is_opened_once_updated_by_a_change_and_closed_with_its_document() {
    let s = HydrationFixture::new(json!({"prLabels": ["deploy"], "defaultNamespace": "$NAME-not"}));
    s.run(&["diff"]).says(&[FILE]);
    assert_eq!(s.writes(), 0);
    s.run(&["sync"]).ok();
    assert_eq!(s.git(&["diff", "--name-only", "main", "towline/web"]), format!("web/.lastsync.yaml\n{FILE}"));
    s.git(&["fsck", "--strict"]);
    let record = s.w.record("manifestsync.web");
    assert_eq!(record["status"]["pullRequest"], s.github.state().pull_url(1));
    assert_eq!(condition(&record, "Ready")["status"], "False");
    assert!(s.w.writes().iter().all(|write| !["configmaps", "namespaces"].contains(&&*write.resource)));

    let (writes, tip) = (s.writes(), s.git(&["rev-parse", "towline/web"]));
    s.w.repo.write("notes.txt", "unrelated").commit();
    s.dest().write("other.txt", "unrelated").commit();
    s.run(&["sync"]).ok();
    assert_eq!((s.writes(), s.git(&["rev-parse", "towline/web"])), (writes, tip));

    let commit = s.w.repo.write("app/a.yaml", config_map("a", "2")).commit();
    s.run(&["sync"]).ok();
    assert_contains(&s.file("towline/web", "web/.lastsync.yaml"), &[&commit, "sourceUrl"]);
    assert_contains(&s.github.state().pulls[0].body, &[&commit]);
    assert_eq!(s.open_pulls(), [true]);

    s.w.repo.write("sync.yaml", manifest_sync("other", "app")).commit();
    s.run(&["sync"]).ok();
    assert_eq!(s.open_pulls(), [false]);
}

#[test]
fn a_daemon_sees_the_merge_is_quiet_at_rest_and_repairs_the_folder() {
    let s = HydrationFixture::new(json!({}));
    let _daemon = s.w.daemon_with(&["--interval", "100ms"]);
    s.w.wait_condition("manifestsync.web", "Synced", "True");
    s.github.state().merge(1);
    s.w.wait_condition("manifestsync.web", "Ready", "True");
    s.w.wait_ready(&s.w.repo.git(&["rev-parse", "HEAD"]));
    s.github.wait_success();
    let (writes, requests, polls) = (s.writes(), s.w.writes().len(), s.github.state().log.len());
    wait_for("more polls", || s.github.state().log.len() > polls + 10);
    assert_eq!((s.writes(), s.w.writes().len()), (writes, requests));
    let asked = s.github.state().log[polls..].to_vec();
    assert!(asked.iter().all(|(path, _)| path.contains(".git/")), "{asked:?}");

    s.dest().remove("web").commit();
    wait_for("a second pull request", || s.open_pulls() == [false, true]);
}

#[test]
fn strings_that_look_like_booleans_are_still_strings_once_hydrated_and_applied() {
    let s = HydrationFixture::new(json!({"merge": "auto"}));
    s.w.repo.write("app/b.yaml", config_map("b", "off")).commit();
    s.run(&["sync", "--wait"]).ok();
    let apply = "apiVersion: towline.dev/v1alpha1\nkind: ManifestSync\nmetadata: {name: live}\n\
        spec: {sourcePath: web, defaultNamespace: $NAME, sourceRepo: {org: acme, repo: hydrated}}\n";
    s.w.repo.write("live.yaml", apply).commit();
    s.configure(json!({"readRepos": [format!("{}/{DEST}", s.github.origin)]}));
    s.run(&["sync", "--wait"]).ok();
    assert_eq!([s.w.field("ConfigMap/a", "/data/value"), s.w.field("ConfigMap/b", "/data/value")], ["no", "off"]);
    assert_eq!(s.open_pulls(), [false]);
}

#[test]
fn files_are_named_as_kustomize_names_them_and_an_encrypted_one_is_copied() {
    let s = HydrationFixture::new(json!({}));
    let sealed = Key::of(&s.w).encrypt("s.yaml", &secret("s", "swordfish"), DATA_ONLY);
    s.configure(json!({"sopsAgeKeyFile": "age.key"}));
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: R}}";
    let objects = format!("{}\n---\n{role}\n", config_map("c", "1"));
    s.w.repo.write("app/api/prod/kustomization.yaml", "resources: [all.yaml, s.yaml]\n");
    s.w.repo.write("app/api/prod/all.yaml", objects).write("app/api/prod/s.yaml", &sealed).commit();
    s.run(&["sync"]).ok();
    let out = scratch();
    let mut kustomize = command(tool("kustomize"));
    Run::of(kustomize.args(["build", "-o"]).arg(out.path()).arg(s.w.repo.tree.join("app/api/prod"))).ok();
    let names = std::fs::read_dir(&out).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names: std::collections::BTreeSet<_> = names.collect();
    assert_eq!(s.git(&["ls-tree", "--name-only", "towline/web:web/api"]), Vec::from_iter(names.clone()).join("\n"));
    let name = names.iter().find(|name| name.contains("secret")).unwrap();
    assert_eq!(s.file("towline/web", &format!("web/api/{name}")), sealed.trim());

    s.w.repo.write("app/api/prod/kustomization.yaml", "secretGenerator: [{name: g, files: [s.yaml]}]\n").commit();
    s.run(&["sync"]).exits(1).says(&["s.yaml", "hydration never decrypts"]).never_says("swordfish");
}

#[test]
fn what_could_wipe_files_or_loop_is_refused_before_any_write() {
    let s = HydrationFixture::new(json!({}));
    let branch = |repo, branch| json!({"org": "acme", "repo": repo, "branch": branch});
    let pins = json!([{"tags": ["latest"], "strategy": "sourceCommit"}]);
    let one = |spec| document("web", spec);
    let chart = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: x{{ randAlphaNum 20 }} }}";
    s.w.repo
        .write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}")
        .write("chart/templates/a.yaml", chart);
    s.w.repo.write("empty/notes.txt", "");
    for (text, words) in [
        (one(json!({"destPath": "/./"})), "below the root"),
        (one(json!({"destPath": "a/../.."})), "plain folder"),
        (one(json!({"destRepo": null})), "needs `destRepo`"),
        (one(json!({"destRepo": {"org": "other", "repo": "x", "branch": "main"}})), "writeRepos"),
        (one(json!({"forkRepo": branch("hydrated", "main")})), "is the destination branch"),
        (one(json!({"forkRepo": branch("fleet", "main")})), "is read from"),
        (one(json!({"destRepo": branch("fleet", "main"), "destPath": "app/out"})), "the render reads"),
        (one(json!({"destRepo": branch("fleet", "main"), "imageTagsToPin": pins})), "would loop"),
        (one(json!({"sourcePath": "empty"})), "yields no objects"),
        (one(json!({"sourcePath": "chart"})), "/data/k changes at each render"),
        (one(json!({})) + &document("inner", json!({"destPath": "web/in"})), "overlaps that of ManifestSync/"),
    ] {
        s.w.repo.write("sync.yaml", text).commit();
        s.run(&["validate"]).exits(1).says(&[words]);
    }
    assert_eq!(s.writes(), 0);
}

#[test]
fn what_people_wrote_in_the_folder_or_on_the_fork_branch_is_never_replaced() {
    let s = HydrationFixture::new(json!({}));
    s.dest.write("web/mine.yaml", "by hand").commit();
    s.run(&["sync"]).exits(1).says(&["sync.yaml:", "has files and no .lastsync.yaml"]);
    s.dest.remove("web").symlink("web", ".").commit();
    s.run(&["sync"]).exits(1).says(&["a symlink"]);
    s.dest.remove("web").write("web/in/.lastsync.yaml", "{}").write("web/.lastsync.yaml", "{}").commit();
    s.run(&["sync"]).exits(1).says(&["overlaps another hydrated folder"]);
    s.dest.remove("web").commit();
    s.git(&["branch", "towline/web", "main"]);
    s.run(&["sync"]).exits(1).says(&["neither towline nor hydros wrote"]);
    assert_eq!(s.writes(), 0);
}

#[test]
fn a_push_loses_to_one_that_came_between() {
    let s = HydrationFixture::new(json!({}));
    s.github.before("git-receive-pack", |state| {
        state.repo(DEST).git(&["branch", "towline/web", "main"]);
    });
    s.run(&["sync"]).exits(1).says(&["it was rejected"]);
    assert_eq!(s.git(&["rev-parse", "towline/web"]), s.git(&["rev-parse", "main"]));
}

#[test]
fn a_takeover_holds_other_hydration_still() {
    let source = json!({"org": "acme", "repo": "fleet", "branch": "main"});
    let s = HydrationFixture::new(json!({"merge": "auto", "sourceRepo": source}));
    s.w.repo.git(&["switch", "-c", "dev"]);
    s.w.repo.write("app/a.yaml", config_map("a", "mine")).commit();
    let url = |branch| format!("{}/acme/fleet.git?ref={branch}", s.github.origin);
    s.configure(json!({"takeoverFor": "2h", "repoMappings": [{"input": url("main"), "output": url("dev")}]}));
    s.run(&["sync", "--wait"]).ok();
    assert_contains(&s.file("main", FILE), &["mine"]);
    assert_contains(&s.file("main", "web/.lastsync.yaml"), &["pausedUntil"]);
    let writes = s.writes();
    s.run(&["sync", "--wait"]).ok();
    s.configure(json!({}));
    s.run(&["sync"]).ok();
    assert_contains(&s.w.record("manifestsync.web").to_string(), &["taken over until"]);
    assert_eq!(s.writes(), writes);
}

#[test]
fn hydros_s_document_folder_and_branch_are_carried_on_once_its_pause_ends() {
    let s = HydrationFixture::new(json!({}));
    s.w.repo.write("sync.yaml", document("web", json!({})).replace("towline.dev", "hydros.dev")).commit();
    let last_sync = |year| {
        format!(
            "apiVersion: hydros.dev/v1alpha1\nkind: ManifestSync\nmetadata:\n  name: web\nspec:\n  imageBuilder: {{}}\n\
             status:\n  pausedUntil: {year}-01-02T03:04:05.5-08:00\n  sourceCommit: abc\n  pinnedImages:\n    \
             - image: a:latest\n      newImage: a:abc@sha256:0\n"
        )
    };
    s.dest.write("web/.lastsync.yaml", last_sync(2999)).write("web/old.yaml", "old").commit();
    s.dest.git(&["-c", "user.email=hydros@notvalid.primer.ai", "commit", "--allow-empty", "-m", "Update"]);
    s.dest.git(&["push", s.dest.bare.to_str().unwrap(), "HEAD:refs/heads/towline/web"]);
    s.run(&["sync"]).ok();
    assert_eq!(s.writes(), 0);
    s.dest.write("web/.lastsync.yaml", last_sync(2001)).commit();
    s.run(&["sync", "--wait"]).ok();
    assert_eq!(s.git(&["ls-tree", "--name-only", "main:web"]), ".lastsync.yaml\nv1_configmap_a.yaml");
}

#[test]
fn a_moved_tag_updates_the_pull_request_with_no_commit() {
    let s = HydrationFixture::new(json!({"imageTagsToPin": [{"tags": ["latest"], "strategy": "mutableTag"}]}));
    let registry = Registry::new();
    let spec = json!({"containers": [{"name": "c", "image": format!("{}/web:latest", registry.host)}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec});
    s.w.repo.write("app/p.yaml", pod.to_string()).commit();
    for content in ["1", "2"] {
        let digest = registry.push("web:latest", content);
        s.run(&["sync"]).ok();
        let body = s.github.state().pulls[0].body.clone();
        let files = ["web/v1_pod_p.yaml", "web/.lastsync.yaml"].map(|path| s.file("towline/web", path));
        let record = s.w.record("manifestsync.web")["status"]["pinnedImages"].to_string();
        for text in files.iter().chain([&body, &record]) {
            assert_contains(text, &[&digest]);
        }
    }
    assert_eq!(s.open_pulls(), [true]);
}

#[test]
fn a_commit_is_built_pinned_proposed_merged_and_applied() {
    let pins = json!([{"tags": ["latest"], "strategy": "sourceCommit"}]);
    let s = HydrationFixture::new(json!({"imageTagsToPin": pins, "dependsOn": ["Image/web"]}));
    let registry = Registry::new();
    allow_builds(&s.w, json!({}));
    s.configure(json!({"allowImageBuilds": true, "readRepos": [format!("{}/{DEST}", s.github.origin)]}));
    let spec = json!({"containers": [{"name": "c", "image": format!("{}/web:latest", registry.host)}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec});
    let applier = manifest_sync("live", "web") + "  sourceRepo: {org: acme, repo: hydrated, branch: main}\n";
    s.w.repo.write("app/p.yaml", pod.to_string()).write("live.yaml", applier).write("page", "hello");
    let commit =
        s.w.repo.write("image.yaml", image(&registry, "web", json!({}))).write("Dockerfile", DOCKERFILE).commit();

    let daemon = s.w.daemon();
    wait_for("a pull request", || s.open_pulls() == [true]);
    let tagged = format!("web:{commit}");
    let digest = registry.digest(&tagged).unwrap();
    assert_eq!(files(&registry, &tagged)["page"].1, "hello");
    assert_contains(&s.file("towline/web", "web/v1_pod_p.yaml"), &[&digest]);
    assert_eq!(s.w.get("Pod/p"), None);

    s.github.state().merge(1);
    daemon.hup();
    s.w.wait("Pod/p", |pod| pod["spec"]["containers"][0]["image"].as_str().unwrap().ends_with(&digest));
    s.w.wait_condition("manifestsync.web", "Ready", "True");
    assert_eq!(s.open_pulls(), [false]);
}

#[test]
fn outside_its_windows_a_document_proposes_nothing_until_it_is_promoted() {
    let s = HydrationFixture::new(json!({"windows": [{"kind": "deny", "schedule": "@daily", "duration": "24h"}]}));
    s.run(&["sync"]).exits(1).says(&["OutsideWindow"]);
    assert_eq!(s.writes(), 0);
    crate::objects::on_record(&s.w, "promote", "manifestsync.web", &[]).ok();
    s.run(&["sync"]).ok();
    let tip = s.git(&["rev-parse", "towline/web"]);
    s.w.repo.write("app/a.yaml", config_map("a", "2")).commit();
    s.run(&["sync"]).exits(1).says(&["OutsideWindow"]);
    assert_eq!((s.open_pulls(), s.git(&["rev-parse", "towline/web"])), (vec![true], tip));
}
