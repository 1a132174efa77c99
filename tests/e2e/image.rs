//! Images, built by a real buildah and pushed to a real registry. All start `FROM scratch`.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::net::{TcpListener, TcpStream};

use crate::harness::*;

const RECORD: &str = "image.web";
pub const DOCKERFILE: &str = "FROM scratch\nCOPY . /\n";

/// Allows builds, beside these fields of the RepoConfig.
pub fn allow_builds(w: &World, mut spec: Value) {
    tool("buildah");
    tool("netavark");
    // A system's package brings this, and conda-forge's does not.
    w.write(".config/containers/policy.json", r#"{"default": [{"type": "insecureAcceptAnything"}]}"#);
    spec["allowImageBuilds"] = true.into();
    w.configure(spec);
}

pub fn image(registry: &Registry, name: &str, mut spec: Value) -> String {
    spec["image"] = format!("{}/{name}", registry.host).into();
    format!("---\napiVersion: towline.dev/v1alpha1\nkind: Image\nmetadata: {{name: {name}}}\nspec: {spec}\n")
}

fn start() -> (World, Registry) {
    let (w, registry) = (World::new(), Registry::new());
    allow_builds(&w, json!({}));
    w.repo.write("image.yaml", image(&registry, "web", json!({}))).write("Dockerfile", DOCKERFILE);
    (w, registry)
}

fn crane(registry: &Registry, verb: &str, image: &str, more: &[&str]) -> Vec<u8> {
    let output =
        command(tool("crane")).arg(verb).arg(format!("{}/{image}", registry.host)).args(more).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// The mode and text of each plain file.
pub fn files(registry: &Registry, image: &str) -> BTreeMap<String, (u32, String)> {
    let bytes = crane(registry, "export", image, &["-"]);
    let mut archive = tar::Archive::new(&bytes[..]);
    let files = archive.entries().unwrap().map(Result::unwrap).filter(|entry| entry.header().entry_type().is_file());
    let read = |file: tar::Entry<_>| {
        let (path, mode) = (file.path().unwrap().display().to_string(), file.header().mode().unwrap() & 0o777);
        (path, (mode, std::io::read_to_string(file).unwrap()))
    };
    files.map(read).collect()
}

fn pushes(registry: &Registry) -> usize {
    registry.requests().iter().filter(|request| request.method == "PUT" && request.path.contains("/manifests/")).count()
}

#[test]
fn each_commit_is_built_once_and_pushed_under_its_id_and_latest() {
    let (w, registry) = start();
    let labels = "ARG COMMIT\nARG VERSION\nARG DATE\nLABEL commit=$COMMIT version=$VERSION date=$DATE\n";
    w.repo.write("Dockerfile", format!("{DOCKERFILE}{labels}")).write("a.txt", "1");
    let first = w.repo.commit();
    let tagged = format!("web:{first}");
    Run::of(&mut w.sourced(&["diff"])).says(&[&format!("{tagged} is built and pushed")]);
    assert_eq!(pushes(&registry), 0);
    w.sync().ok();

    let (digest, status) = (registry.digest(&tagged).unwrap(), w.record(RECORD)["status"].take());
    assert_eq!(registry.digest("web:latest").unwrap(), digest);
    assert_eq!([&status["sourceCommit"], &status["sha"]], [&first, &digest]);
    assert_eq!(status["uri"], format!("{}/{tagged}@{digest}", registry.host));
    let config: Value = serde_json::from_slice(&crane(&registry, "config", &tagged, &[])).unwrap();
    let label = |name: &str| config["config"]["Labels"][name].as_str().unwrap();
    assert_eq!(label("commit"), first);
    assert_eq!(label("version"), format!("v{}", label("date").replace(['-', ':', 'Z'], "")));
    assert!(label("date").parse::<jiff::Timestamp>().is_ok());

    w.sync_with(&["--wait"]).ok();
    Run::of(&mut w.sourced(&["diff"])).ok().never_says("is built");
    let daemon = w.daemon();
    w.wait_ready(&first);
    assert_eq!(pushes(&registry), 2);
    let second = w.repo.write("a.txt", "2").commit();
    daemon.hup();
    w.wait_ready(&second);
    assert_eq!(files(&registry, "web:latest")["a.txt"].1, "2");
    assert_eq!(registry.digest("web:latest"), registry.digest(&format!("web:{second}")));
    assert_eq!(registry.digest(&tagged).unwrap(), digest);
}

#[test]
fn the_context_is_mapped_from_this_commit_another_repository_and_an_image() {
    let ((w, registry), other) = (start(), Repo::new("other"));
    other.write("lib/a.txt", "other").write("lib/deep/b.txt", "too deep").commit();
    let source = json!([
        {"uri": w.repo.url, "mappings": [{"src": "Dockerfile"}, {"src": "web/**", "strip": "web", "dest": "app"}]},
        {"uri": other.url, "mappings": [{"src": "lib/*.txt"}]},
        {"uri": format!("docker://{}/base", registry.host), "mappings": [{"src": "/tools/*", "strip": "tools"}]},
    ]);
    let web = image(&registry, "web", json!({"source": source, "dependsOn": ["Image/base"]}));
    w.repo.write("image.yaml", web + &image(&registry, "base", json!({})));
    w.repo.write("web/x/page", "page").write("tools/run", "tool").symlink("web/link", "../tools/run");
    let root = w.repo.git(&["rev-parse", "--show-toplevel"]);
    let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(format!("{}/tools/run", root.trim()), executable).unwrap();
    w.repo.commit();
    w.sync().ok();

    let wanted = [
        ("Dockerfile", 0o644, DOCKERFILE),
        ("app/link", 0o755, "tool"),
        ("app/x/page", 0o644, "page"),
        ("lib/a.txt", 0o644, "other"),
        ("run", 0o755, "tool"),
    ];
    assert_eq!(
        files(&registry, "web:latest"),
        wanted.map(|(path, mode, text)| (path.into(), (mode, text.into()))).into()
    );
}

#[test]
fn nothing_is_built_unless_the_repo_config_allows_it() {
    let (w, registry) = start();
    w.configure(json!({}));
    w.repo.commit();
    for verb in ["validate", "sync"] {
        Run::of(&mut w.sourced(&[verb])).exits(1).says(&["image.yaml:3:7", "`allowImageBuilds: true`"]);
    }
    assert!(registry.requests().is_empty());
}

#[test]
fn a_hydros_image_is_built_with_a_warning_and_pushed_with_the_login() {
    let (w, registry) = start();
    registry.require_login("ci:hunter2");
    allow_builds(&w, json!({"registryConfigFile": w.write("docker.json", &registry.docker_config("ci:hunter2"))}));
    let gcb = json!({"builder": {"gcb": {"project": "p", "bucket": "b", "dockerfile": "ci/Build"}}});
    w.repo.write("image.yaml", image(&registry, "web", gcb).replace("towline.dev", "hydros.dev"));
    let commit = w.repo.remove("Dockerfile").write("ci/Build", DOCKERFILE).commit();
    Run::of(&mut w.sourced(&["validate"])).ok().says(&["image.yaml:5", "use builder.buildah"]);
    w.sync().ok().says(&["use builder.buildah"]).never_says("hunter2");
    assert!(registry.digest(&format!("web:{commit}")).is_some());
}

#[test]
fn a_repository_that_is_hidden_until_its_first_push_is_built_into() {
    let (w, registry) = start();
    registry.require_login("ci:hunter2");
    registry.hide_what_is_missing();
    allow_builds(&w, json!({"registryConfigFile": w.write("docker.json", &registry.docker_config("ci:hunter2"))}));
    let commit = w.repo.commit();
    w.sync().ok();
    assert!(registry.digest(&format!("web:{commit}")).is_some());
}

#[test]
fn a_failed_build_says_why_and_holds_back_what_depends_on_it() {
    let (w, registry) = start();
    w.repo.write("sync.yaml", manifest_sync("app", "app") + "  dependsOn: [Image/web]\n");
    w.repo.write("app/a.yaml", config_map("a", "1")).write("Dockerfile", "FROM scratch\nCOPY absent.txt /\n").commit();
    w.sync().exits(1).says(&["image.yaml:5", "cannot build", "absent.txt"]);
    assert_eq!((pushes(&registry), w.get("ConfigMap/a")), (0, None));
    w.repo.write("absent.txt", "here").commit();
    w.sync().ok();
    assert_eq!(w.field("ConfigMap/a", "/data/value"), "1");
}

#[test]
fn a_registry_that_fails_is_not_taken_to_lack_the_image() {
    let (w, registry) = start();
    let commit = w.repo.commit();
    let digest = registry.push(&format!("web:{commit}"), "built elsewhere");
    registry.set_outage(true);
    let daemon = w.daemon();
    w.wait(&w.record_id(RECORD), |record| condition(record, "Synced").to_string().contains("status 503"));
    registry.set_outage(false);
    daemon.hup();
    w.wait_ready(&commit);
    assert_eq!((pushes(&registry), &w.record(RECORD)["status"]["sha"]), (0, &json!(digest)));
}

#[test]
fn a_paused_image_is_not_built_and_a_removed_one_stays_in_the_registry() {
    let (w, registry) = start();
    w.repo.write("sync.yaml", manifest_sync("app", "app")).write("app/a.yaml", config_map("a", "1"));
    w.repo.write("image.yaml", image(&registry, "web", json!({"paused": true}))).commit();
    w.sync().ok();
    assert_eq!(pushes(&registry), 0);
    w.repo.write("image.yaml", image(&registry, "web", json!({}))).commit();
    w.sync().ok();
    w.repo.remove("image.yaml").commit();
    w.sync().ok();
    assert_eq!(w.get(&w.record_id(RECORD)), None);
    assert!(registry.digest("web:latest").is_some());
}

/// A server that never answers, and a Dockerfile that waits for it.
fn stall() -> (TcpListener, String) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let dockerfile = format!("FROM scratch\nADD http://{}/a /a\n", server.local_addr().unwrap());
    (server, dockerfile)
}

#[track_caller]
fn wait_hangup(mut buildah: TcpStream) {
    buildah.set_read_timeout(Some(PATIENCE)).unwrap();
    let ended = buildah.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(ended, Ok(_) | Err(ErrorKind::ConnectionReset)), "buildah is still running");
}

#[test]
fn a_newer_commit_or_a_shutdown_ends_a_build() {
    let ((w, registry), (server, stalling)) = (start(), stall());
    let stalled = w.repo.write("Dockerfile", &stalling).commit();
    let daemon = w.daemon();
    let (buildah, _) = wait_for("buildah to call", || server.accept());
    let newer = w.repo.write("Dockerfile", DOCKERFILE).commit();
    daemon.hup();
    wait_hangup(buildah);
    w.wait_ready(&newer);
    assert_eq!(registry.digest(&format!("web:{stalled}")), None);
    let builds = w.work_dir().join(&w.name).join("builds");
    wait_for("the builds' files to go", || builds.read_dir().unwrap().next().is_none());

    w.repo.write("Dockerfile", &stalling).commit();
    daemon.hup();
    let (buildah, _) = wait_for("buildah to call again", || server.accept());
    daemon.term().ok();
    wait_hangup(buildah);
}

#[test]
fn a_build_ends_when_towline_is_killed() {
    let ((w, _registry), (server, stalling)) = (start(), stall());
    w.repo.write("Dockerfile", stalling).commit();
    let daemon = w.daemon();
    let (buildah, _) = wait_for("buildah to call", || server.accept());
    daemon.kill();
    wait_hangup(buildah);
}

#[test]
fn losing_the_lease_ends_a_build() {
    let ((w, registry), (server, stalling)) = (start(), stall());
    w.repo.write("Dockerfile", stalling).commit();
    let daemon = w.daemon();
    let (buildah, _) = wait_for("buildah to call", || server.accept());
    crate::leases::depose(&w, &daemon);
    wait_hangup(buildah);
    assert_eq!(pushes(&registry), 0);
}

#[test]
fn a_build_that_takes_too_long_fails() {
    let ((w, registry), (_server, stalling)) = (start(), stall());
    w.repo.write("image.yaml", image(&registry, "web", json!({"builder": {"gcb": {"timeout": "1s"}}})));
    w.repo.write("Dockerfile", stalling).commit();
    w.sync().exits(1).says(&["over the limit of 1 s a build"]);
}
