//! A real Argo CD: Redis, the repo server and both controllers. Everything is on loopback but the application
//! controller's metrics, whose address has no flag.

use std::net::TcpStream;
use std::ops::Deref;

use tempfile::TempDir;

use super::{Api, Cluster, Process, Value, command, condition, free_port, json, scratch, tool, wait_for};

pub const FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";
/// What Argo CD calls its own cluster. Here that name stands for the kubeconfig's server, and is never looked up.
pub const HOME: &str = "https://kubernetes.default.svc";
pub const KINDS: [&str; 3] = ["ApplicationSet", "Application", "AppProject"];
const REFRESH: &str = "argocd.argoproj.io/refresh";

/// Derefs to the cluster's [`Api`], within the namespace `argocd`. It watches every object, so give it a cluster of its own.
pub struct ArgoCd {
    controllers: Vec<Process>,
    servers: Vec<Process>,
    redis: String,
    repo_server: String,
    cluster: Cluster,
    api: Api,
    dir: TempDir,
    /// Empty, since each socket in it counts as a plugin.
    plugins: TempDir,
}

impl ArgoCd {
    /// Its controllers do not run yet. `settings` is the data of `argocd-cm`.
    pub fn install(cluster: &Cluster, settings: Value) -> Self {
        let api = cluster.within("argocd");
        api.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "argocd"}}));
        for kind in KINDS {
            api.apply(definition(kind));
        }
        let metadata = |name| json!({"name": name, "labels": {"app.kubernetes.io/part-of": "argocd"}});
        api.apply(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("argocd-cm"), "data": settings}),
        );
        let key = json!({"server.secretkey": "test"});
        api.apply(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata("argocd-secret"), "stringData": key}),
        );

        let ports = [free_port(), free_port()];
        let [redis, repo_server] = ports.map(|port| format!("127.0.0.1:{port}"));
        let (controllers, servers) = Default::default();
        let mut argocd = Self {
            controllers,
            servers,
            redis,
            repo_server,
            cluster: cluster.clone(),
            api,
            dir: scratch(),
            plugins: scratch(),
        };
        let flags = ["--bind", "127.0.0.1", "--save", "", "--port", &ports[0].to_string()];
        argocd.servers.push(Process::spawn(command(tool("redis-server")).current_dir(&argocd.dir).args(flags)));
        let flags = format!(
            "--redis={} --disable-tls --address=127.0.0.1 --port={} --metrics-address=127.0.0.1 --metrics-port={}",
            argocd.redis,
            ports[1],
            free_port()
        );
        argocd.servers.push(argocd.spawn("repo-server", &flags));
        for (server, port) in argocd.servers.iter().zip(ports) {
            wait_for("Argo CD's servers to listen", || {
                assert_eq!(server.code(), None, "one of Argo CD's servers has exited");
                TcpStream::connect(("127.0.0.1", port)).is_ok()
            });
        }
        let anything = json!({
            "sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}],
            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
        });
        argocd.apply(argo_object("AppProject", "default", anything));
        argocd
    }

    pub fn start(&mut self) {
        let (redis, server) = (&self.redis, &self.repo_server);
        let [metrics, commits, set_metrics, probe, webhook] = std::array::from_fn(|_| free_port());
        let common = "--namespace=argocd --repo-server-plaintext";
        let apps = format!(
            "{common} --redis={redis} --repo-server={server} --metrics-port={metrics} --commit-server=127.0.0.1:{commits}"
        );
        let sets = format!(
            "{common} --argocd-repo-server={server} --enable-scm-providers=false --metrics-addr=127.0.0.1:{set_metrics} \
             --probe-addr=127.0.0.1:{probe} --webhook-addr=127.0.0.1:{webhook}"
        );
        self.controllers =
            vec![self.spawn("application-controller", &apps), self.spawn("applicationset-controller", &sets)];
    }

    /// As when both controllers are scaled to zero: the repo server and its cache stay.
    pub fn stop(&mut self) {
        self.controllers.clear();
    }

    /// Has an Application compared with git, as soon as the controller runs.
    pub fn ask_to_refresh(&self, name: &str) {
        self.patch(&format!("Application/{name}"), json!({"metadata": {"annotations": {REFRESH: "normal"}}}));
    }

    /// The same, and waits until that is done.
    #[track_caller]
    pub fn refresh(&self, name: &str) -> Value {
        self.ask_to_refresh(name);
        self.wait(&format!("Application/{name}"), |app| app["metadata"]["annotations"][REFRESH].is_null())
    }

    /// What the Sync button does.
    pub fn sync(&self, name: &str) {
        let id = format!("Application/{name}");
        self.wait(&id, |_| true);
        self.patch(&id, json!({"operation": {"sync": {}}}));
    }

    /// Waits until there are this many Applications, each Synced and with no operation under way.
    #[track_caller]
    pub fn wait_synced(&self, count: usize) {
        wait_for("Argo CD to sync everything", || {
            let (apps, mut problems) = (self.list("Application"), String::new());
            for app in &apps {
                if app["status"]["sync"]["status"] != "Synced" || !app["operation"].is_null() {
                    problems += &format!("{}: {}\n", app["metadata"]["name"], app["status"]);
                }
            }
            if apps.len() != count {
                problems += &format!("there are {} Applications\n", apps.len());
                for set in self.list("ApplicationSet") {
                    problems +=
                        &format!("{}: {}\n", set["metadata"]["name"], condition(&set, "ErrorOccurred")["message"]);
                }
            }
            if problems.is_empty() { Ok(()) } else { Err(problems) }
        });
    }

    fn spawn(&self, part: &str, flags: &str) -> Process {
        let [helm, _] = [tool("helm"), tool("kustomize")];
        let mut argocd = command(tool("argocd"));
        argocd.arg("--loglevel=warn").args(flags.split(' ')).current_dir(&self.dir);
        argocd.env("ARGOCD_BINARY_NAME", format!("argocd-{part}")).env("KUBECONFIG", self.cluster.kubeconfig("admin"));
        argocd.env("PATH", format!("{}:{}", helm.parent().unwrap().display(), std::env::var("PATH").unwrap()));
        argocd.envs([("ARGOCD_FAKE_IN_CLUSTER", "true"), ("ARGOCD_GPG_ENABLED", "false")]);
        // These only save time.
        argocd.envs([("GOGC", "400"), ("ARGOCD_SYNC_WAVE_DELAY", "0"), ("ARGOCD_K8S_CLIENT_QPS", "500")]);
        for name in ["HOME", "TMPDIR", "ARGOCD_TLS_DATA_PATH", "ARGOCD_SSH_DATA_PATH"] {
            argocd.env(name, self.dir.path());
        }
        argocd.env("ARGOCD_PLUGINSOCKFILEPATH", self.plugins.path());
        // By default every repo server on the machine has the same one.
        argocd.env("ARGOCD_ASK_PASS_SOCK", self.dir.path().join("ask.sock"));
        Process::spawn(&mut argocd)
    }
}

impl Deref for ArgoCd {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

pub fn argo_object(kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "argocd"});
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
}

fn definition(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let mut version = json!({"name": "v1alpha1", "served": true, "storage": true, "schema": schema});
    if kind == "ApplicationSet" {
        version["subresources"] = json!({"status": {}});
    }
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.argoproj.io")},
        "spec": {"group": "argoproj.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}
