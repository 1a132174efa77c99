//! What git says, changed at random, and whether the cluster agrees.
//!
//! No name is used twice. So an object may have only one UID in all its life, however far behind towline is.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::harness::*;
use crate::image::{DOCKERFILE, image};

/// So few that no backlog of commits is a mass deletion.
const MOST_OBJECTS: usize = 12;
/// The last is a kustomization.
const FOLDERS: usize = 3;
const PLAIN_KINDS: [&str; 3] = ["ConfigMap", "Secret", "Deployment"];
const OTHER_KINDS: [&str; 5] = ["ReplicaSet", "NodePool", "ManagedService", "VirtualKubelet", "Image"];
const STEADY_PODS: usize = 2;

#[derive(Default)]
pub struct Git {
    serial: usize,
    /// The name of each folder's ManifestSync.
    syncs: [usize; FOLDERS],
    /// By id: the folder and the value.
    objects: BTreeMap<String, (usize, usize)>,
    /// By kind: the name and the value.
    documents: BTreeMap<&'static str, (String, usize)>,
    hydrated: usize,
    uids: BTreeMap<String, Value>,
}

fn document(kind: &str, namespace: &str, name: &str, spec: Value) -> String {
    let metadata = json!({"name": name, "namespace": namespace});
    format!(
        "---\n{}\n",
        json!({"apiVersion": "towline.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
    )
}

fn pods(name: &str) -> Value {
    let spec = json!({"containers": [{"name": "main", "image": "pause"}]});
    json!({"selector": {"matchLabels": {"set": name}}, "template": {"metadata": {"labels": {"set": name}}, "spec": spec}})
}

fn replica_set(name: &str, replicas: usize) -> String {
    let mut spec = pods(name);
    spec["replicas"] = replicas.into();
    document("ReplicaSet", "app", name, spec)
}

fn manifest(id: &str, value: usize) -> String {
    let [kind, _, name] = id.split('/').collect::<Vec<_>>()[..] else { panic!("{id}") };
    let mut object =
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": {"value": value.to_string()}}});
    if kind == "Deployment" {
        object["apiVersion"] = "apps/v1".into();
        object["spec"] = pods(name);
    }
    format!("---\n{object}\n")
}

impl Git {
    pub fn new(random: &mut Rng) -> Self {
        let mut git = Self { serial: FOLDERS, syncs: [0, 1, 2], ..Self::default() };
        for _ in 0..MOST_OBJECTS / 2 {
            git.add_object(random);
        }
        for kind in OTHER_KINDS.iter() {
            git.documents.insert(kind, ("first".into(), 1));
        }
        git
    }

    fn add_object(&mut self, random: &mut Rng) {
        self.serial += 1;
        let id = format!("{}/app/o{}", random.choice(PLAIN_KINDS).unwrap(), self.serial);
        self.objects.insert(id, (random.usize(..FOLDERS), self.serial));
    }

    pub fn change(&mut self, random: &mut Rng) {
        self.serial += 1;
        let (object, kind) = (random.choice(self.objects.keys()).cloned(), random.choice(OTHER_KINDS).unwrap());
        match (random.u8(..10), object) {
            (0 | 1, _) if self.objects.len() < MOST_OBJECTS => self.add_object(random),
            (2, Some(id)) => {
                self.objects.remove(&id);
            }
            (3, Some(id)) => self.objects.get_mut(&id).unwrap().0 = random.usize(..FOLDERS),
            (4, Some(id)) => self.objects.get_mut(&id).unwrap().1 = self.serial,
            (5, _) => self.syncs[random.usize(..FOLDERS)] = self.serial,
            (6, _) => {
                self.documents.remove(kind);
            }
            (7, _) => self.hydrated = self.serial,
            _ => self.documents.entry(kind).or_insert((format!("d{}", self.serial), 0)).1 = self.serial,
        }
    }

    /// With an object that never leaves, since a folder that yields nothing is held.
    fn manifests(&self) -> impl Iterator<Item = (String, (usize, usize))> {
        (0..FOLDERS).map(|folder| (format!("ConfigMap/app/anchor{folder}"), (folder, 0))).chain(self.objects.clone())
    }

    pub fn commit(&self, repo: &Repo, registry: &Registry) -> String {
        let hydration = json!({"sourcePath": "source", "destRepo": {"org": "acme", "repo": "hydrated", "branch": "main"}, "destPath": "out", "merge": "auto"});
        let mut documents =
            replica_set("steady", STEADY_PODS) + &document("ManifestSync", "app", "hydration", hydration);
        for (folder, name) in self.syncs.iter().enumerate() {
            let spec = json!({"sourcePath": format!("f{folder}"), "defaultNamespace": "app"});
            documents += &document("ManifestSync", "app", &format!("s{name}"), spec);
            let inside = self.manifests().filter(|(_, (place, _))| *place == folder);
            repo.write(
                &format!("f{folder}/all.yaml"),
                inside.map(|(id, (_, value))| manifest(&id, value)).collect::<String>(),
            );
        }
        for (&kind, (name, value)) in &self.documents {
            let (labels, liqo) = (json!({"value": value.to_string()}), json!({"id": name, "name": name}));
            let service = json!({"template": {"metadata": {"labels": labels}, "spec": {"ports": [{"port": 80}]}}});
            let kubelet =
                json!({"image": "kubelet", "homeCluster": liqo, "remoteCluster": liqo, "extraLabels": labels});
            documents += &match kind {
                "ReplicaSet" => replica_set(name, value % 4),
                "NodePool" => document(kind, "app", "pool", json!({"nodeLabel": "pool", "labels": labels})),
                "ManagedService" => document(kind, "app", name, service),
                "VirtualKubelet" => document(kind, name, name, kubelet),
                _ => image(registry, "web", json!({})),
            };
        }
        repo.write("documents.yaml", documents).write("Dockerfile", DOCKERFILE);
        repo.write("f2/kustomization.yaml", "resources: [all.yaml]\n");
        repo.write("source/a.yaml", config_map("a", &self.hydrated.to_string())).commit()
    }

    /// By id: the label `value`, where there is one.
    fn wanted(&self) -> BTreeMap<String, Value> {
        let mut wanted: BTreeMap<_, _> =
            self.manifests().map(|(id, (_, value))| (id, json!(value.to_string()))).collect();
        if let Some((name, value)) = self.documents.get("ManagedService") {
            wanted.insert(format!("Service/app/{name}"), json!(value.to_string()));
        }
        if let Some((name, value)) = self.documents.get("VirtualKubelet") {
            let hash = hex::encode(&<sha2::Sha256 as sha2::Digest>::digest(name)[..3]);
            wanted.insert(format!("Deployment/{name}/virtual-kubelet"), json!(value.to_string()));
            wanted.insert(format!("ServiceAccount/{name}/virtual-kubelet"), Value::Null);
            wanted.insert(format!("ClusterRoleBinding//liqo-virtual-kubelet-{name}-{hash}"), Value::Null);
        }
        wanted
    }

    /// Call it between commits, at any time.
    #[track_caller]
    pub fn assert_uids(&mut self, api: &Api) {
        let mut live = marked(api);
        let mut steady: Vec<_> =
            api.list("Pod/app?labelSelector=set=steady").iter().map(|pod| pod["metadata"]["uid"].clone()).collect();
        steady.sort_by_key(Value::to_string);
        if !steady.is_empty() {
            live.insert("steady".into(), json!({"metadata": {"uid": steady}}));
        }
        for id in self.wanted().into_keys().chain(["steady".into()]) {
            let uid = live.get(&id).map(|object| object["metadata"]["uid"].clone());
            let before = uid.clone().map_or(self.uids.get(&id).cloned(), |uid| self.uids.insert(id.clone(), uid));
            assert!(before.is_none() || before == uid, "{id} is wanted, and its UID went from {before:?} to {uid:?}");
        }
    }

    /// Whether the cluster has all that git wants, and nothing else of towline's.
    pub fn compare(&self, api: &Api) -> Result<(), String> {
        let value = |object: &Value| object["metadata"]["labels"]["value"].clone();
        let live: BTreeMap<_, _> = marked(api).into_iter().map(|(id, object)| (id, value(&object))).collect();
        let mut pods: Vec<_> = api.list("Pod/app").iter().map(|pod| pod["metadata"]["labels"]["set"].clone()).collect();
        pods.sort_by_key(Value::to_string);
        let scaled =
            self.documents.get("ReplicaSet").into_iter().flat_map(|(name, value)| vec![json!(name); value % 4]);
        let wanted_pods: Vec<_> = scaled.chain(vec![json!("steady"); STEADY_PODS]).collect();
        let is_marked = |node: &Value| !node["metadata"]["annotations"]["towline.dev/pool"].is_null();
        let nodes: BTreeSet<_> =
            api.list("Node").iter().map(|node| (value(node).to_string(), is_marked(node))).collect();
        let pool = self.documents.get("NodePool").map(|(_, value)| value.to_string());
        let wanted = (self.wanted(), wanted_pods, BTreeSet::from([(json!(pool).to_string(), pool.is_some())]));
        let live = (live, pods, nodes);
        if live == wanted { Ok(()) } else { Err(format!("git wants {wanted:?}\nit has    {live:?}")) }
    }

    pub fn hydrated(&self) -> String {
        format!("value: \"{}\"", self.hydrated)
    }

    pub fn has_image(&self) -> bool {
        self.documents.contains_key("Image")
    }

    /// With the RepoConfig's own.
    pub fn records(&self) -> usize {
        FOLDERS + self.documents.len() + 3
    }

    pub fn some_object(&self, random: &mut Rng) -> Option<String> {
        random.choice(self.objects.keys()).cloned()
    }
}

/// By id, all that has towline's label.
fn marked(api: &Api) -> BTreeMap<String, Value> {
    let kinds = PLAIN_KINDS.into_iter().chain(["Service", "ServiceAccount", "ClusterRoleBinding"]);
    let of = |kind: &'static str| {
        let path = api.path(&format!("{kind}/-/")).replace("/namespaces/-", "");
        let path = format!("{}?labelSelector=towline.dev/owner", path.trim_end_matches('/'));
        let list = api.must(reqwest::Method::GET, &path, "", &Value::Null)["items"].as_array().unwrap().clone();
        list.into_iter().map(move |object| {
            let [namespace, name] = ["namespace", "name"].map(|key| object["metadata"][key].as_str().unwrap_or(""));
            (format!("{kind}/{namespace}/{name}"), object)
        })
    };
    kinds.flat_map(of).collect()
}
