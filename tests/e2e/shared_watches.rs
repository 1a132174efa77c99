//! RepoConfigs of one process share their watches, and a watch that is cut resumes.

use crate::harness::saboteur::{Sabotage, Saboteur};
use crate::harness::*;
use crate::pruning::annotated;

const TENANTS: [&str; 3] = ["a", "b", "c"];

/// A RepoConfig for each tenant, with a repository of its own and a ConfigMap that is named after the tenant.
fn tenants(w: &World) -> [Repo; 3] {
    let mut config = String::new();
    let repos = TENANTS.map(|tenant| {
        let repo = Repo::new(&w.name);
        repo.write("sync.yaml", manifest_sync("web", "app")).write("app/own.yaml", config_map(tenant, "1")).commit();
        config += &World::repo_config(&format!("$NAME-{tenant}"), json!({"repo": repo.url, "interval": "1h"}));
        repo
    });
    w.write("config.yaml", &config);
    repos
}

fn record(w: &World, tenant: &str) -> String {
    format!("SyncRecord/{}-{tenant}.manifestsync.web", w.name)
}

fn start(w: &World) -> Daemon {
    let daemon = w.daemon_with(&[]);
    for tenant in TENANTS {
        w.wait(&record(w, tenant), |record| condition(record, "Ready")["status"] == "True");
        // This record follows the survey, which may list any kind.
        let own = format!("SyncRecord/{}-{tenant}.repoconfig", w.name);
        w.wait(&own, |record| !record["status"]["surveyed"].is_null());
    }
    daemon
}

fn wait_value(w: &World, name: &str, value: &str) {
    w.wait(&format!("ConfigMap/{name}"), |map| map["data"]["value"] == value);
}

fn edit(w: &World, name: &str) {
    w.patch(&format!("ConfigMap/{name}"), json!({"data": {"value": "edited"}}));
}

/// Shows that the watch of ConfigMaps works for every tenant.
fn assert_drift_is_undone(w: &World) {
    for tenant in TENANTS {
        edit(w, tenant);
        wait_value(w, tenant, "1");
    }
}

/// Asking for the server's resourceVersion, with a list of one item, does not count.
fn count(w: &World, verb: &str, resource: &str) -> usize {
    let requests = w.requests();
    requests.iter().filter(|it| it.verb == verb && it.resource == resource && !it.uri.ends_with("?limit=1")).count()
}

/// Routes towline's requests through a proxy, still as the test's own user.
pub fn proxy(w: &mut World) -> Saboteur {
    let proxy = Saboteur::before(&w.cluster.url(), &w.cluster.authority(), 0);
    let text = std::fs::read_to_string(&w.kubeconfig).unwrap();
    w.kubeconfig = w.write("kubeconfig", &text.replace(&w.cluster.url(), &proxy.url));
    proxy
}

#[test]
fn several_repo_configs_make_one_watch_a_kind() {
    let w = World::new();
    let _repos = tenants(&w);
    let _daemon = start(&w);
    assert_drift_is_undone(&w);
    assert_eq!(count(&w, "watch", "configmaps"), 1);
    assert_eq!(count(&w, "watch", "syncrecords"), 1);
}

#[test]
fn a_cut_watch_resumes_and_only_an_expired_one_lists_again() {
    let mut w = World::new();
    let repos = tenants(&w);
    repos[0].write("app/extra.yaml", config_map("extra", "1")).commit();
    let proxy = proxy(&mut w);
    let daemon = start(&w);
    assert_drift_is_undone(&w);
    let lists = count(&w, "list", "configmaps");

    // The edit is made while no watch can run.
    proxy.plot().sabotage = Some((Sabotage::Refuse(503), 1.0));
    proxy.cut_watches();
    edit(&w, "b");
    proxy.plot().sabotage = None;
    wait_value(&w, "b", "1");
    // A deletion shows that the planner trusts the kind again.
    repos[0].remove("app/extra.yaml").commit();
    daemon.hup();
    w.wait_gone("ConfigMap/extra");
    assert!(count(&w, "watch", "configmaps") > 1);
    let uris: Vec<_> = w.requests().into_iter().filter(|it| it.resource == "configmaps").map(|it| it.uri).collect();
    assert_eq!(count(&w, "list", "configmaps"), lists, "{uris:#?}");

    proxy.expire_watches();
    wait_for("a new list", || count(&w, "list", "configmaps") > lists);
    assert_drift_is_undone(&w);
}

#[test]
fn a_restore_of_etcd_is_noticed_although_its_versions_have_grown_past_those_of_the_watch() {
    let mut w = World::on(&Cluster::new());
    let proxy = proxy(&mut w);
    let first =
        w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/a.yaml", config_map("a", "1")).commit();
    let daemon = w.daemon();
    w.wait_ready(&first);
    w.cluster.back_up();
    // Every version up to the watch's is then one that the restored cluster gives to something else.
    let advance = |count: usize| {
        for number in 0..count {
            w.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("other-{number}")}}));
        }
    };
    advance(50);
    let second = w.repo.write("app/a.yaml", config_map("a", "2")).commit();
    daemon.hup();
    w.wait_ready(&second);

    proxy.plot().sabotage = Some((Sabotage::Refuse(503), 1.0));
    w.cluster.restore();
    advance(100);
    assert_eq!(w.field("ConfigMap/a", "/data/value"), "1");
    proxy.plot().sabotage = None;
    wait_value(&w, "a", "2");
}

#[test]
fn a_repo_config_cannot_take_an_object_of_another_in_the_same_process() {
    let w = World::new();
    let repos = tenants(&w);
    let daemon = start(&w);
    let before = w.object("ConfigMap/a");
    repos[1].write("app/rival.yaml", config_map("a", "rival")).commit();
    daemon.hup();
    daemon.wait_log(&[&format!("kubectl delete syncrecord {}-a.manifestsync.web", w.name)]);
    assert_eq!(w.object("ConfigMap/a"), before);

    repos[0].write("app/other.yaml", config_map("other", "1")).remove("app/own.yaml").commit();
    daemon.hup();
    wait_value(&w, "a", "rival");
}

#[test]
fn a_namespace_that_holds_an_object_of_another_repo_config_is_not_deleted() {
    let w = World::new();
    let repos = tenants(&w);
    let namespace = "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: $NAME-extra\n";
    let inside = config_map("inside", "1").replace("metadata:\n", "metadata:\n  namespace: $NAME-extra\n");
    repos[0].write("app/namespace.yaml", annotated(namespace, "towline.dev/prune: allow")).commit();
    let daemon = start(&w);
    repos[1].write("app/inside.yaml", inside).commit();
    daemon.hup();
    let extra = format!("{}-extra", w.name);
    w.within(&extra).wait("ConfigMap/inside", |_| true);

    repos[0].remove("app/namespace.yaml").commit();
    daemon.hup();
    daemon.wait_log(&[&format!("ConfigMap/{extra}/inside is still wanted"), "no approval overrides"]);
    assert!(w.writes().iter().all(|write| write.verb != "delete"));

    repos[1].remove("app/inside.yaml").commit();
    daemon.hup();
    daemon.wait_log(&[&extra, "To go ahead, run: towline approve"]);
    assert_eq!(count(&w, "watch", "configmaps"), 1);
}
