//! The search and the tree together, on lists that are given as values.

use serde_json::{Value, json};

use super::{
    Node, NodeState, Tree,
    build::build,
    search::{Ending, Listing, Search},
};
use crate::{
    model::{ApiResources, HOME, Kind, Resource},
    record::Record,
};

const RECORD: &str = "prod.manifestsync.web";
const NOW: &str = "2030-01-01T12:00:00Z";
const DEPLOYMENT: &str = "Deployment.apps";
const SET: &str = "ReplicaSet.apps";
const THING: &str = "Thing.a.io";

fn record(kinds: &[&str], mut status: Value) -> Record {
    status["inventory"] = json!({HOME: {"kinds": kinds, "owner": "label"}});
    Record::read(&json!({"metadata": {"name": RECORD}, "status": status}))
}

/// Its UID is its name. With no owner, it has the document's marks.
fn object(kind: &str, name: &str, owner: &str, mut object: Value) -> Value {
    object["kind"] = kind.into();
    let fields = json!({"f:metadata": {"f:labels": {"f:towline.dev/owner": {}}}});
    object["metadata"] = json!({
        "name": name, "namespace": "shop", "uid": name,
        "labels": {"towline.dev/owner": "label"}, "annotations": {"towline.dev/record": RECORD},
        "managedFields": [{"manager": if owner.is_empty() { "towline" } else { "controller" }, "fieldsV1": fields}],
        "ownerReferences": [{"uid": owner}],
    });
    object
}

fn workload(kind: &str, name: &str, owner: &str, replicas: usize) -> Value {
    object(kind, name, owner, json!({"spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}}}))
}

fn ready_pod(name: &str, owner: &str) -> Value {
    object("Pod", name, owner, json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}))
}

fn waiting_pod(name: &str, owner: &str, reason: &str) -> Value {
    let container = json!({"name": "api", "image": "hunter2", "state": {"waiting": {"reason": reason}}});
    let spec = json!({"containers": [{"name": "api"}], "initContainers": [{"name": "setup"}]});
    object("Pod", name, owner, json!({"spec": spec, "status": {"containerStatuses": [container]}}))
}

fn thing(name: &str, owner: &str, ready: &str) -> Value {
    let condition = json!({"type": "Ready", "status": ready, "message": "cannot log in with hunter2"});
    object(THING, name, owner, json!({"status": {"conditions": [condition]}}))
}

/// Gives each list all objects of its kind and namespace, and tells which lists were made.
fn search(record: &Record, objects: &[Value], is_allowed: impl Fn(&Listing) -> bool) -> (Tree, Vec<String>) {
    let mut resources = ApiResources::default();
    for kind in [DEPLOYMENT, SET, THING, "StatefulSet.apps", "CronJob.batch", Kind::JOB, "Pod", "Secret", "Event"] {
        let kind = Kind::from(kind);
        let plural = kind.name().to_lowercase() + "s";
        let resource =
            Resource { kind: kind.clone(), version: "v1".into(), plural, namespaced: true, has_status: true };
        resources.kinds.insert(kind, vec![resource]);
    }
    let mut search = Search::new(&resources, record, HOME, "default", NOW.parse().unwrap());
    let mut lists = Vec::new();
    while let Some(listing) = search.next() {
        let scope = &listing.scope;
        lists.push(format!("{} {} {}", scope.resource.plural, scope.namespace, scope.labels));
        if !is_allowed(&listing) {
            search.end(listing, Ending::Forbidden);
            continue;
        }
        for object in objects {
            if object["kind"] == scope.resource.kind.as_str() && ["", "shop"].contains(&&*scope.namespace) {
                search.see(&listing, object);
            }
        }
        search.end(listing, Ending::Whole);
    }
    let (found, gaps) = search.finish();
    (Tree { gaps, ..build(&found, record, HOME) }, lists)
}

fn tree(kinds: &[&str], objects: &[Value]) -> Tree {
    search(&record(kinds, json!({})), objects, |_| true).0
}

fn outline(nodes: &[Node]) -> String {
    let of = |node: &Node| match &node.children[..] {
        [] => node.name.clone(),
        children => format!("{}({})", node.name, outline(children)),
    };
    Vec::from_iter(nodes.iter().map(of)).join(" ")
}

#[test]
fn descendants_go_by_owner_with_the_worst_first_and_copied_marks_do_not_count() {
    let objects = [
        object("Secret", "a", "", json!({})),
        workload(DEPLOYMENT, "api", "", 3),
        workload(SET, "new", "api", 3),
        workload(SET, "old", "api", 0),
        workload(SET, "foreign", "other", 1),
        ready_pod("p1", "new"),
        waiting_pod("p2", "new", "ImagePullBackOff"),
        waiting_pod("p3", "new", "CrashLoopBackOff"),
        ready_pod("p4", "foreign"),
    ];
    let (tree, lists) = search(&record(&[DEPLOYMENT, SET, "Secret"], json!({})), &objects, |_| true);
    assert_eq!(outline(&tree.objects), "api(new(p3 p2 p1)) a");
    assert_eq!(tree.objects[0].cause, "container api: CrashLoopBackOff");
    assert_eq!(lists.iter().filter(|list| list.starts_with("pods")).collect::<Vec<_>>(), ["pods shop app=new"]);
    let pod = json!({
        "kind": "Pod", "namespace": "shop", "name": "p3", "state": "failing", "message": "a container keeps crashing",
        "cause": "container api: CrashLoopBackOff", "containers": ["api", "setup"], "more": 0,
    });
    assert_eq!(json!(tree)["objects"][0]["children"][0]["children"][0], pod);
}

#[test]
fn a_custom_resource_leads_to_its_workloads_and_a_ring_of_owners_ends() {
    let mut root = thing("db", "", "True");
    root["metadata"]["ownerReferences"] = json!([{"uid": "run"}]);
    let mut job = workload(Kind::JOB, "run", "backup", 1);
    job["metadata"]["ownerReferences"] = json!([{"uid": "backup"}, {"uid": "p"}]);
    let pod = waiting_pod("p", "run", "CrashLoopBackOff");
    let tree = tree(&[THING], &[thing("a", "", "True"), root, workload("CronJob.batch", "backup", "db", 1), job, pod]);
    assert_eq!(outline(&tree.objects), "db(backup(run(p))) a");
    assert_eq!((tree.objects[0].state, &*tree.objects[0].cause), (NodeState::Ready, ""));
}

#[test]
fn a_recent_event_gives_the_cause_that_an_object_does_not() {
    let event = |uid: &str, time: &str| {
        let about = json!({"uid": uid});
        json!({"kind": "Event", "involvedObject": about, "reason": "FailedCreate", "message": "no", "lastTimestamp": time})
    };
    let [a, b] = ["a", "b"].map(|name| workload("StatefulSet.apps", name, "", 1));
    let tree = tree(&["StatefulSet.apps"], &[a, b, event("a", "2030-01-01T11:00:00Z"), event("b", NOW)]);
    assert_eq!(Vec::from_iter(tree.objects.iter().map(|node| &*node.cause)), ["FailedCreate: no", ""]);
    assert_eq!(outline(&tree.objects), "b a");
}

#[test]
fn nothing_below_a_decrypted_object_is_quoted() {
    let mut objects = [thing("db", "", "False"), waiting_pod("p", "db", "ImagePullBackOff")];
    assert_eq!(json!(tree(&[THING], &objects)).to_string().matches("hunter2").count(), 3);
    objects[0]["metadata"]["annotations"]["towline.dev/decrypted"] = "true".into();
    let tree = tree(&[THING], &objects);
    assert!(!json!(tree).to_string().contains("hunter2"));
    assert_eq!(tree.objects[0].cause, "container api: ImagePullBackOff");
}

#[test]
fn a_pod_of_an_earlier_revision_is_not_quoted() {
    let cause = |revision: &str| {
        let mut set = workload("StatefulSet.apps", "db", "", 1);
        set["status"] = json!({"updateRevision": "new"});
        let mut pod = waiting_pod("p", "db", "ImagePullBackOff");
        pod["metadata"]["labels"]["controller-revision-hash"] = revision.into();
        tree(&["StatefulSet.apps"], &[set, pod]).objects[0].cause.clone()
    };
    assert!(cause("new").contains("hunter2"));
    assert_eq!(cause("old"), "container api: ImagePullBackOff");
}

#[test]
fn the_record_says_what_is_held_and_what_its_own_rules_find_unhealthy() {
    let cluster = json!({
        "name": HOME, "reason": "Unhealthy", "message": "Thing/shop/c: it is too slow",
        "unhealthy": ["Thing/shop/c", "Thing/shop/b"],
    });
    let held = json!({"count": 1, "reason": "it is protected", "objects": ["Thing/shop/d"]});
    let record = record(&[THING], json!({"clusters": [cluster], "held": held}));
    let (tree, _) = search(&record, &["a", "b", "c", "d"].map(|name| thing(name, "", "True")), |_| true);
    assert_eq!(outline(&tree.objects), "c b d a");
    let states = [NodeState::Failing, NodeState::Progressing, NodeState::Held, NodeState::Ready];
    assert_eq!(Vec::from_iter(tree.objects.iter().map(|node| node.state)), states);
    assert_eq!(tree.objects[0].message, "it is too slow");
}

#[test]
fn a_refused_kind_is_sought_in_the_namespaces_of_the_others_and_is_a_gap() {
    let objects = [workload(DEPLOYMENT, "api", "", 1), object("Secret", "a", "", json!({})), thing("t", "", "True")];
    let is_allowed = |Listing { scope, .. }: &Listing| match &*scope.resource.plural {
        "secrets" => false,
        "deployments" => !scope.namespace.is_empty(),
        _ => true,
    };
    let (tree, _) = search(&record(&[DEPLOYMENT, "Secret", THING, "Gone.a.io"], json!({})), &objects, is_allowed);
    assert_eq!(outline(&tree.objects), "api t");
    let gaps = [
        "cannot list Gone.a.io: the cluster does not serve them",
        "cannot list secrets in default, shop: forbidden",
        "cannot list deployments, secrets in all namespaces: forbidden; looked only in default, shop",
    ];
    assert_eq!(tree.gaps, gaps);
}

#[test]
fn a_large_document_costs_few_lists_and_keeps_its_worst() {
    let mut objects = Vec::from_iter((0..600).map(|n| workload("StatefulSet.apps", &format!("s{n}"), "", 1)));
    objects.extend((0..70).map(|n| ready_pod(&format!("p{n}"), "s599")));
    objects.push(waiting_pod("z", "s599", "CrashLoopBackOff"));
    let (tree, lists) = search(&record(&["StatefulSet.apps"], json!({})), &objects, |_| true);
    let worst = &tree.objects[0];
    assert_eq!((lists.len(), tree.objects.len(), tree.more), (3, 500, 100));
    assert_eq!((&*worst.children[0].name, worst.children.len(), worst.more, worst.ready_pods), ("z", 50, 21, 70));
}
