//! Published charts, from a real OCI registry and from a file server.

use std::{
    fs,
    io::Write,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
};

use sha2::{Digest, Sha256};

use crate::{
    harness::{
        git_http::{Request, Response, Server},
        *,
    },
    helm::{SHOW, chart, world},
};

const LOGIN: &str = "me:marker-right";
const WRONG_LOGIN: &str = "me:marker-wrong";

/// Serves the folder `published`, with ETags.
pub struct Site {
    pub url: String,
    host: String,
    state: Arc<Mutex<SiteState>>,
    _server: Server,
}

#[derive(Default)]
struct SiteState {
    login: Option<&'static str>,
    outage: bool,
    /// The start of a path, and the URL of the server that such paths are redirected to.
    redirect: Option<(&'static str, String)>,
    /// Each request, and the status that it got.
    log: Vec<(Request, u16)>,
}

impl Site {
    /// With these versions of the chart `db`.
    pub fn new(w: &World, versions: &[&str]) -> Self {
        publish(w, versions);
        let (folder, state) = (w.file("published"), Arc::<Mutex<SiteState>>::default());
        let shared = state.clone();
        let server = Server::http(move |request| {
            let mut state = shared.lock().unwrap();
            let response = state.answer(&request, fs::read(folder.join(&request.path[1..])).ok());
            state.log.push((request, response.status));
            response
        });
        let host = format!("127.0.0.1:{}", server.port);
        Self { url: format!("http://{host}"), host, state, _server: server }
    }

    fn state(&self) -> MutexGuard<'_, SiteState> {
        self.state.lock().unwrap()
    }

    fn count(&self, path: &str, status: u16) -> usize {
        self.state().log.iter().filter(|(request, got)| request.path == path && *got == status).count()
    }
}

impl SiteState {
    fn answer(&self, request: &Request, file: Option<Vec<u8>>) -> Response {
        if self.outage {
            return Response::new(503, "");
        }
        // Like many real servers, it refuses a wrong login even where it needs none.
        if request.login().as_deref() != self.login {
            return Response::new(401, format!("{:?} is wrong", request.login()));
        }
        if let Some((start, url)) = &self.redirect
            && request.path.starts_with(start)
        {
            return Response::new(302, "").with_header("Location", &format!("{url}{}", request.path));
        }
        let Some(bytes) = file else { return Response::new(404, "") };
        let tag = format!("\"{}\"", hex::encode(Sha256::digest(&bytes)));
        if request.header("if-none-match") == Some(&tag) {
            return Response::new(304, "");
        }
        Response::new(200, bytes).with_header("ETag", &tag)
    }
}

fn helm(w: &World, args: &[&str]) -> Run {
    Run::of(command(tool("helm")).args(args).current_dir(w.file("")).env("HOME", w.file("helm-home"))).ok()
}

fn package(w: &World, version: &str) -> PathBuf {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (path, text) in [("db/Chart.yaml", chart("db", version)), ("db/templates/show.yaml", SHOW.into())] {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, path, text.as_bytes()).unwrap();
    }
    let path = w.write(&format!("published/db-{version}.tgz"), "");
    fs::write(&path, archive.into_inner().unwrap().finish().unwrap()).unwrap();
    path
}

fn publish(w: &World, versions: &[&str]) {
    for version in versions {
        package(w, version);
    }
    helm(w, &["repo", "index", "published"]);
}

/// Gives the repository's URL.
pub fn push(w: &World, registry: &Registry, version: &str) -> String {
    let url = format!("oci://{}/charts", registry.host);
    helm(w, &["push", "--plain-http", package(w, version).to_str().unwrap(), &url]);
    url
}

/// It yields the ConfigMap `NAME-db`.
fn document(name: &str, repo: &str, version: &str) -> String {
    let helm =
        json!({"repo": repo, "chart": "db", "version": version, "releaseName": name, "values": {"value": "mine"}});
    format!("---\n{}", manifest_sync(name, "none").replace("sourcePath: none", &format!("helm: {helm}")))
}

fn set_published(w: &World, repo: &str, version: &str) -> String {
    w.repo.write("sync.yaml", document("web", repo, version)).commit()
}

/// It also drops the charts that were pulled.
fn set_docker_config(w: &World, config: Value) {
    w.configure(json!({"registryConfigFile": w.write("docker.json", &config.to_string())}));
    _ = fs::remove_dir_all(w.work_dir().join(&w.name).join("cache"));
}

fn set_login(w: &World, host: &str, login: &str) {
    let (username, password) = login.split_once(':').unwrap();
    set_docker_config(w, json!({"auths": {host: {"username": username, "password": password}}}));
}

fn version(w: &World) -> Value {
    w.field("ConfigMap/web-db", "/data/version")
}

#[test]
fn a_chart_repository_is_replaced_by_a_mapping_and_signed_in_to_with_a_secret() {
    let w = world();
    let site = Site::new(&w, &["1.0.0", "1.1.0"]);
    w.configure(json!({"repoMappings": [{"input": "https://127.0.0.1:1", "output": site.url}]}));
    set_published(&w, "https://127.0.0.1:1/", "~1.0");
    w.sync().ok();
    assert_eq!(version(&w), "1.0.0");

    site.state().login = Some("me:hunter2");
    w.apply(crate::source_kinds::secret(json!({"username": "me", "password": "hunter2"})));
    let with_secret = document("web", &site.url, "^1").replace("helm: {", "helm: {secretRef: {name: login}, ");
    w.repo.write("sync.yaml", with_secret).commit();
    w.sync().ok().never_says("hunter2");
    assert_eq!(version(&w), "1.1.0");
    // What was pulled with the login is not there for a document without it.
    w.repo.write("other.yaml", document("other", &site.url, "1.1.0")).commit();
    w.sync().exits(1).says(&["refused anonymous access"]);
}

#[test]
fn a_published_chart_is_pulled_once_and_a_missing_version_names_the_others() {
    let w = world();
    let site = Site::new(&w, &["1.0.0", "2030.04.1"]);
    set_published(&w, &site.url, "2030.04.1");
    w.sync().ok();
    assert_eq!(w.field("ConfigMap/web-db", "/data"), json!({"version": "2030.04.1", "value": "mine"}));
    w.sync().ok();
    assert_eq!(site.state().log.len(), 2);
    set_published(&w, &site.url, "2.0.0");
    w.sync().exits(1).says(&["sync.yaml:", "cannot pull db 2.0.0", "the newest are 2030.04.1, 1.0.0"]);
    set_published(&w, &site.url, "latest");
    w.sync().exits(1).says(&["sync.yaml:", "neither a version"]);
    fs::copy(package(&w, "3.0.0"), w.file("published/db-1.0.0.tgz")).unwrap();
    set_published(&w, &site.url, "1.0.0");
    w.sync().exits(1).says(&["does not have the digest"]);
}

#[test]
fn a_range_chooses_what_helm_chooses() {
    let w = world();
    let site = Site::new(&w, &["0.9.0", "1.2.3", "1.9.0", "v1.10.0", "2.0.0-rc.1", "2.1", "2030.04.1"]);
    let ranges = ["1.x", "~1.2", "^1.0.0-0 || <2.0.1-0", ">=1, <2 !=1.10.0", "0.1 - 2", "*", "1.10.0"];
    let documents = ranges.iter().enumerate().map(|(at, range)| document(&format!("r{at}"), &site.url, range));
    w.repo.write("sync.yaml", documents.collect::<String>()).commit();
    w.sync().ok();
    for (at, range) in ranges.iter().enumerate() {
        let ours = w.field(&format!("ConfigMap/r{at}-db"), "/data/version");
        helm(&w, &["template", "db", "--repo", &site.url, "--version", range]).says(&[&format!("version: {ours}\n")]);
    }
}

#[test]
fn a_range_follows_its_repository_and_keeps_its_answer_through_an_outage() {
    let w = world();
    let site = Site::new(&w, &["1.0.0"]);
    let commit = set_published(&w, &site.url, "^1");
    let daemon = w.daemon_with(&["--interval", "200ms"]);
    w.wait_ready(&commit);
    wait_for("polls that download nothing", || site.count("/index.yaml", 304) >= 2);
    assert_eq!(site.count("/index.yaml", 200), 1);
    publish(&w, &["1.1.0", "2.0.0"]);
    w.wait("ConfigMap/web-db", |object| object["data"]["version"] == "1.1.0");

    site.state().outage = true;
    w.wait(&w.record_id("repoconfig"), |record| record.to_string().contains("HTTP 503"));
    w.repo.write("sync.yaml", document("web", &site.url, "^1").replace("mine", "changed")).commit();
    w.wait("ConfigMap/web-db", |object| object["data"] == json!({"version": "1.1.0", "value": "changed"}));
    publish(&w, &["1.2.0"]);
    site.state().outage = false;
    daemon.hup();
    w.wait("ConfigMap/web-db", |object| object["data"]["version"] == "1.2.0");
}

#[test]
fn an_empty_range_fails_only_its_document_until_a_version_matches() {
    let w = world();
    let site = Site::new(&w, &["1.0.0"]);
    w.repo.write("db.yaml", document("db", &site.url, "^2")).commit();
    let _daemon = w.daemon_with(&["--interval", "200ms"]);
    let message = "db has no version that matches `^2`; the newest are 1.0.0";
    w.wait(&w.record_id("manifestsync.db"), |record| record.to_string().contains(message));
    w.wait("ConfigMap/web-web", |_| true);
    publish(&w, &["2.0.0"]);
    w.wait("ConfigMap/db-db", |object| object["data"]["version"] == "2.0.0");
}

#[test]
fn a_private_repository_gets_its_login_also_for_dependencies_and_kustomize() {
    let w = world();
    tool("kustomize");
    let site = Site::new(&w, &["1.0.0", "1.1.0", "1.2.0"]);
    site.state().login = Some(LOGIN);
    let needs = format!("dependencies: [{{name: db, version: 1.0.0, repository: '{}'}}]", site.url);
    let charts = json!({"helmCharts": [{"name": "db", "releaseName": "kus", "repo": site.url, "version": "1.1.0"}]});
    w.repo.write("chart/Chart.yaml", chart("web", "1.0.0") + &needs).write("db.yaml", document("db", &site.url, "1.x"));
    w.repo.write("kus.yaml", manifest_sync("kus", "kus")).write("kus/kustomization.yaml", charts.to_string()).commit();
    w.sync().exits(1).says(&["refused anonymous access", "registryConfigFile"]);
    set_login(&w, &site.host, WRONG_LOGIN);
    w.sync().exits(1).says(&["refused the login in"]).never_says("marker");
    set_docker_config(&w, json!({"credHelpers": {&site.host: "gcloud"}}));
    w.sync().exits(1).says(&["docker-credential-gcloud", "under `auths`"]);
    set_login(&w, &site.host, LOGIN);
    w.sync().ok();
    assert_eq!(w.config_maps(), ["db-db", "kus-db", "web-db", "web-web"]);
}

#[test]
fn what_is_public_is_pulled_whatever_the_logins_say() {
    let (w, registry) = (world(), Registry::new());
    let site = Site::new(&w, &["1.0.0"]);
    let both = document("web", &site.url, "1.0.0") + &document("oci", &push(&w, &registry, "1.0.0"), "1.0.0");
    w.repo.write("sync.yaml", both).commit();
    set_docker_config(&w, json!({"credHelpers": {&site.host: "gcloud", &registry.host: "gcloud"}}));
    w.sync().ok();
    set_login(&w, &site.host, WRONG_LOGIN);
    w.sync().ok();
}

#[test]
fn a_login_follows_no_redirect_and_no_chart_url_to_another_host() {
    let w = world();
    let (site, other) = (Site::new(&w, &["1.0.0"]), Site::new(&w, &[]));
    site.state().login = Some(LOGIN);
    site.state().redirect = Some(("/", other.url.clone()));
    set_published(&w, &site.url, "1.0.0");
    set_login(&w, &site.host, LOGIN);
    w.sync().ok();
    site.state().redirect = None;
    helm(&w, &["repo", "index", "published", "--url", &other.url]);
    set_login(&w, &site.host, LOGIN);
    w.sync().ok();
    assert_eq!((other.count("/index.yaml", 200), other.count("/db-1.0.0.tgz", 200)), (1, 2));
    assert!(other.state().log.iter().all(|(request, _)| request.header("authorization").is_none()));
}

#[test]
fn a_private_registry_gives_exact_versions_and_ranges() {
    let (w, registry) = (world(), Registry::new());
    let url = push(&w, &registry, "1.0.0");
    push(&w, &registry, "1.1.0+b7");
    registry.require_login(LOGIN);
    set_published(&w, &url, "1.0.0");
    w.sync().exits(1).says(&["refused anonymous access", "registryConfigFile"]);
    set_login(&w, &registry.host, WRONG_LOGIN);
    w.sync().exits(1).says(&["refused the login in"]).never_says("marker");
    set_login(&w, &registry.host, LOGIN);
    w.sync().ok();
    assert_eq!(version(&w), "1.0.0");
    set_published(&w, &url, "^1");
    w.sync().ok();
    assert_eq!(version(&w), "1.1.0+b7");
    set_published(&w, &url, "3.0.0");
    w.sync().exits(1).says(&["the newest are 1.1.0+b7, 1.0.0"]);
}

/// The real registry neither links to a next page nor keeps its layers elsewhere, as hosted ones do.
#[test]
fn a_registrys_tags_may_come_in_pages_and_its_layers_from_a_host_that_gets_no_login() {
    let w = world();
    let archive = fs::read(package(&w, "1.2.0")).unwrap();
    let layer = json!({"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
        "digest": format!("sha256:{}", hex::encode(Sha256::digest(&archive)))});
    let store = Server::http(move |request| match &*request.path {
        _ if request.header("authorization").is_some() => Response::new(400, ""),
        "/first" => Response::new(307, "").with_header("Location", "/second"),
        _ => Response::new(200, archive.clone()),
    });
    let blob = format!("http://127.0.0.1:{}/first", store.port);
    let registry = Server::http(move |request| match (&*request.path, &*request.query) {
        _ if request.login().as_deref() != Some(LOGIN) => {
            Response::new(401, "").with_header("WWW-Authenticate", "Basic")
        }
        ("/v2/db/tags/list", "") => Response::new(200, r#"{"tags": ["1.0.0", "20300401"]}"#)
            .with_header("Link", r#"</v2/db/tags/list?last=opaque>; rel="next""#),
        ("/v2/db/tags/list", "last=opaque") => Response::new(200, r#"{"tags": ["1.2.0", "latest"]}"#),
        ("/v2/db/manifests/1.2.0", _) => Response::new(200, json!({"schemaVersion": 2, "layers": [layer]}).to_string()),
        (path, _) if path.contains("/blobs/") => Response::new(307, "").with_header("Location", &blob),
        _ => Response::new(404, ""),
    });
    let host = format!("127.0.0.1:{}", registry.port);
    set_login(&w, &host, LOGIN);
    set_published(&w, &format!("oci://{host}"), "*");
    w.sync().ok();
    assert_eq!(version(&w), "1.2.0");
}

#[test]
fn a_large_compressed_index_is_downloaded_once_for_all_its_charts() {
    let w = world();
    let versions = ["1.0.0", "1.0.1", "1.0.2", "1.0.3", "1.0.4", "1.0.5"];
    let site = Site::new(&w, &versions);
    let entry = |at| format!("  - version: 1.0.{at}\n    urls: [a.tgz]\n    description: {}\n", "words ".repeat(80));
    let more = format!("entries:\n  other:\n{}", (0..4000).map(entry).collect::<String>());
    let mut index = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let text = fs::read_to_string(w.file("published/index.yaml")).unwrap();
    index.write_all(text.replacen("entries:\n", &more, 1).as_bytes()).unwrap();
    let (index, downloads) = (index.finish().unwrap(), Arc::new(Mutex::new(0)));
    let (count, archives) = (downloads.clone(), site.url.clone());
    let front = Server::http(move |request| {
        if request.path != "/index.yaml" {
            return Response::new(302, "").with_header("Location", &format!("{archives}{}", request.path));
        }
        *count.lock().unwrap() += 1;
        Response::new(200, index.clone()).with_header("Content-Encoding", "gzip")
    });
    let url = format!("http://127.0.0.1:{}", front.port);
    let documents = versions.iter().enumerate().map(|(at, version)| document(&format!("r{at}"), &url, version));
    w.repo.write("sync.yaml", documents.collect::<String>()).commit();
    w.sync().ok();
    assert_eq!((w.config_maps().len(), *downloads.lock().unwrap()), (6, 1));
}
