//! A real control plane on loopback. There is no kubelet, and no controller for Deployments or Jobs: tests set the
//! status of workloads themselves.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use reqwest::Method;
use tempfile::TempDir;

use super::{Api, Process, Run, Value, command, free_port, json, scratch, tool, wait_for};

/// The server reads its tokens once, so every user that a run may need is made at the start.
const USERS: usize = 5000;
/// What tests leave behind makes every later list slower, so the shared cluster is replaced now and then.
const TESTS_A_CLUSTER: usize = 60;
const CONTROLLERS: &str = "garbagecollector,namespace,endpoint,endpointslice,resourcequota,pvc-protection";

/// Derefs to its [`Api`]. Clones are the same cluster, which ends with the last of them.
#[derive(Clone)]
pub struct Cluster {
    api: Api,
    plane: Arc<ControlPlane>,
}

struct ControlPlane {
    controllers: Mutex<Option<Process>>,
    apiserver: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    etcd_url: String,
    peer: String,
    port: u16,
    dir: TempDir,
}

/// A line of the audit log.
#[derive(Clone, Debug)]
pub struct Request {
    pub verb: String,
    /// The plural name; empty for discovery.
    pub resource: String,
    pub name: String,
    pub uri: String,
    /// Whom it impersonates, if anyone.
    pub acting_as: String,
    /// When the server got it, in a form that sorts.
    pub at: String,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !matches!(&*self.verb, "get" | "list" | "watch") && !self.uri.contains("dryRun=")
    }
}

impl Cluster {
    /// A cluster that other tests use too, with controllers. Keep to your own namespace and names.
    pub fn shared() -> Self {
        thread_local!(static OF_THIS_TEST: Cluster = Cluster::next_shared());
        OF_THIS_TEST.with(Self::clone)
    }

    fn next_shared() -> Self {
        static CURRENT: Mutex<Option<(Cluster, usize)>> = Mutex::new(None);
        let mut current = CURRENT.lock().unwrap();
        current.take_if(|(_, tests)| *tests == TESTS_A_CLUSTER);
        let (cluster, tests) = current.get_or_insert_with(|| (Cluster::new().with_controllers(), 0));
        *tests += 1;
        cluster.clone()
    }

    /// An empty cluster of one's own, without controllers. It costs a few seconds.
    pub fn new() -> Self {
        let dir = scratch();
        write_settings(dir.path());
        let [etcd_url, peer] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let (controllers, apiserver, etcd) = Default::default();
        let plane = ControlPlane { controllers, apiserver, etcd, etcd_url, peer, port: free_port(), dir };
        plane.start_etcd();
        Self { api: plane.start_apiserver(), plane: Arc::new(plane) }
    }

    /// The garbage collector takes up to 30 s to notice a CRD that is created after this.
    pub fn with_controllers(self) -> Self {
        self.with_these_controllers(CONTROLLERS)
    }

    /// `names` is as kube-controller-manager's `--controllers` takes it.
    pub fn with_these_controllers(self, names: &str) -> Self {
        let process = Process::spawn(
            command(tool("kube-controller-manager"))
                .args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=400"])
                .args(["--controllers", names, "--kubeconfig"])
                .arg(self.kubeconfig("admin")),
        );
        *self.plane.controllers.lock().unwrap() = Some(process);
        self
    }

    /// Kills the API server, so that connections are refused. Its data stays.
    pub fn stop(&self) {
        self.plane.apiserver.lock().unwrap().take();
    }

    /// Starts the API server again on the same port, stopping it first if it runs.
    pub fn restart(&self) {
        self.stop();
        self.plane.start_apiserver();
    }

    /// Copies etcd's data.
    pub fn back_up(&self) {
        let etcd = self.plane.etcd.lock().unwrap();
        etcd.as_ref().unwrap().signal(libc::SIGSTOP);
        Run::of(command("cp").current_dir(&self.plane.dir).args(["-R", "etcd", "backup"])).ok();
        etcd.as_ref().unwrap().signal(libc::SIGCONT);
    }

    /// Goes back to that copy, resource versions included.
    pub fn restore(&self) {
        self.stop();
        self.plane.etcd.lock().unwrap().take();
        let data = self.plane.dir.path().join("etcd");
        fs::remove_dir_all(&data).unwrap();
        fs::rename(self.plane.dir.path().join("backup"), data).unwrap();
        self.plane.start_etcd();
        self.plane.start_apiserver();
    }

    /// Connections stay open, but nothing answers.
    pub fn freeze(&self) {
        self.plane.apiserver.lock().unwrap().as_ref().unwrap().signal(libc::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.plane.apiserver.lock().unwrap().as_ref().unwrap().signal(libc::SIGCONT);
    }

    pub fn url(&self) -> String {
        self.plane.url()
    }

    /// Its CA, as PEM.
    pub fn authority(&self) -> Vec<u8> {
        fs::read(self.plane.certificate()).unwrap()
    }

    /// An administrator whose requests are audited, and whom every cluster knows. A user's token is its name.
    pub fn new_user() -> String {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        assert!(number < USERS, "raise USERS");
        format!("user-{number}")
    }

    /// For `admin`, a [`Cluster::new_user`], or the token of a ServiceAccount.
    pub fn kubeconfig(&self, token: &str) -> PathBuf {
        let server = json!({"server": self.url(), "certificate-authority": self.plane.certificate()});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        let path = self.plane.dir.path().join(format!("kubeconfig-{:x}", fastrand::u64(..)));
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> Run {
        // kubectl caches discovery, and would miss a CRD that another test has just made.
        let home = scratch();
        Run::of(
            command(tool("kubectl")).env("HOME", home.path()).env("KUBECONFIG", self.kubeconfig("admin")).args(args),
        )
    }

    /// All that `user` has asked so far. A request is logged before it is served.
    pub fn requests(&self, user: &str) -> Vec<Request> {
        self.audited(user, "RequestReceived")
    }

    /// The writes and dry runs that have been answered. Only these say whom they impersonate.
    pub fn answered_writes(&self, user: &str) -> Vec<Request> {
        self.audited(user, "ResponseComplete")
    }

    fn audited(&self, user: &str, stage: &str) -> Vec<Request> {
        let log = fs::read(self.plane.dir.path().join("audit.log")).unwrap();
        let needle = format!(r#""user":{{"username":"{user}""#);
        let parse = |line: &str| {
            let event: Value = serde_json::from_str(line).unwrap();
            let [verb, resource, name, uri, acting_as, at] = [
                "/verb",
                "/objectRef/resource",
                "/objectRef/name",
                "/requestURI",
                "/impersonatedUser/username",
                "/requestReceivedTimestamp",
            ]
            .map(|pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_string());
            Request { verb, resource, name, uri, acting_as, at }
        };
        let log = String::from_utf8_lossy(&log);
        log.split_inclusive('\n')
            .filter(|line| line.ends_with('\n') && line.contains(&needle) && line.contains(stage))
            .map(parse)
            .collect()
    }
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl ControlPlane {
    fn start_etcd(&self) {
        let Self { etcd_url, peer, .. } = self;
        let etcd = Process::spawn(
            command(tool("etcd"))
                .current_dir(&self.dir)
                .envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")))
                .args(["--data-dir=etcd", "--unsafe-no-fsync", "--heartbeat-interval=10", "--election-timeout=100"])
                .args(["--listen-client-urls", etcd_url, "--advertise-client-urls", etcd_url])
                .args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer])
                .arg(format!("--initial-cluster=default={peer}")),
        );
        *self.etcd.lock().unwrap() = Some(etcd);
    }

    fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    fn certificate(&self) -> PathBuf {
        self.dir.path().join("pki/apiserver.crt")
    }

    fn start_apiserver(&self) -> Api {
        let process = Process::spawn(
            command(tool("kube-apiserver"))
                .current_dir(&self.dir)
                // Less collecting of garbage, for more memory.
                .env("GOGC", "300")
                .args(["--etcd-servers", &self.etcd_url, "--secure-port", &self.port.to_string()])
                .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"])
                .args(["--cert-dir=pki", "--token-auth-file=tokens.csv", "--authorization-mode=RBAC"])
                // The key that the server makes for TLS will do for ServiceAccount tokens too.
                .args(["--service-account-key-file=pki/apiserver.key", "--service-account-issuer", &self.url()])
                .args(["--service-account-signing-key-file=pki/apiserver.key", "--allow-privileged"])
                .args(["--service-cluster-ip-range=10.96.0.0/16", "--disable-admission-plugins=ServiceAccount"])
                .args(["--audit-policy-file=audit.json", "--audit-log-path=audit.log", "--audit-log-maxsize=10000"]),
        );
        let alive = || assert_eq!(process.code(), None, "kube-apiserver has exited");
        wait_for("kube-apiserver to listen", || {
            alive();
            std::net::TcpStream::connect(("127.0.0.1", self.port)).is_ok()
                && self.dir.path().join("pki/apiserver.key").exists()
        });
        let api = Api::new(&self.url(), &fs::read(self.certificate()).unwrap());
        for path in ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"] {
            wait_for(path, || {
                alive();
                matches!(api.call(Method::GET, path, "", &Value::Null), Ok((200, _)))
            });
        }
        *self.apiserver.lock().unwrap() = Some(process);
        api
    }
}

fn write_settings(dir: &Path) {
    let users: String =
        (0..USERS).map(|n| format!("user-{n},user-{n},user-{n},\"system:masters,audited\"\n")).collect();
    fs::write(dir.join("tokens.csv"), users + "admin,admin,admin,system:masters\n").unwrap();
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseStarted"],
        "rules": [
            {"level": "Metadata", "userGroups": ["audited"], "verbs": ["create", "patch", "update", "delete"]},
            {"level": "Metadata", "userGroups": ["audited"], "omitStages": ["ResponseComplete"]},
        ],
    });
    fs::write(dir.join("audit.json"), policy.to_string()).unwrap();
}
