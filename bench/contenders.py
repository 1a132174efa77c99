"""The programs that are compared, and how each is set up."""

import base64
import json
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from plane import Plane, free_port, is_listening, wait_for
from repo import Repo
from workload import Object, Workload

USER = "contender"


@dataclass
class Contender:
    plane: Plane
    repo: Repo
    workload: Workload
    towline: Path
    stack: ExitStack
    # Those that keep running. A contender with none takes part in the cold sync only.
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def prepare(self) -> None:
        """Before the clock starts."""

    def start(self) -> None:
        raise NotImplementedError

    def trigger(self) -> None:
        """What a push webhook would cause."""
        raise NotImplementedError

    def trigger_only(self, app: int) -> None:
        """The fastest way to tell it of a commit, for one who knows which app has changed."""
        self.trigger()

    def launch(self, *command: str | Path, **environment: str) -> None:
        self.processes.append(self.stack.enter_context(self.plane.running(*command, user=USER, **environment)))


class Floor(Contender):
    """The API server's own limit: finished objects over 16 connections."""

    def prepare(self) -> None:
        self.objects = self.workload.objects()

    def start(self) -> None:
        self.plane.apply_all(self.objects, USER)


class Kubectl(Contender):
    def prepare(self) -> None:
        self.repo.check_out(self.plane.folder / "tree")

    def start(self) -> None:
        with self.plane.running("kubectl", "apply", "--server-side", "-R", "-f", "tree/apps", user=USER) as kubectl:
            if kubectl.wait():
                raise RuntimeError("kubectl failed")


class Towline(Contender):
    def prepare(self) -> None:
        self.repo.commit(self.workload.documents())

    def start(self, *source: str | Path, **environment: str) -> None:
        source = source or ("--repo", self.repo.url)
        self.launch(self.towline, "run", *source, "--work-dir", "work", "--listen", "127.0.0.1:0", **environment)

    def stop(self) -> None:
        """Its work folder goes too, as with a pod."""
        process = self.processes.pop()
        process.terminate()
        process.wait()
        shutil.rmtree(self.plane.folder / "work")

    def trigger(self) -> None:
        self.processes[0].send_signal(signal.SIGHUP)

    def logged(self, words: str) -> int:
        """How often its log has them."""
        return (self.plane.folder / f"{self.towline.name}.log").read_bytes().count(words.encode())


class ArgoCd(Contender):
    """The core install: the application controller, the repo server and Redis, with no API server or UI."""

    GROUP = "argoproj.io"
    PREFIX = f"/apis/{GROUP}/v1alpha1/namespaces/argocd"
    SYNC_OPTIONS = ("ServerSideApply=true", "ApplyOutOfSyncOnly=true", "Validate=false")
    # Whether `in-cluster` stands for the kubeconfig's cluster. Otherwise a Secret names that.
    IS_IN_CLUSTER = False

    def prepare(self) -> None:
        self.plane.provide("argocd", "redis-server")
        self.plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": "argocd"}})
        for kind in ["AppProject", "Application", "ApplicationSet"]:
            self.define(kind)
        self.configure()
        # The API server delays each create for a CRD's first 5 s.
        time.sleep(5)
        anywhere = {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]}
        self.create("AppProject", "default", anywhere)
        self.create_apps()

    def create_apps(self) -> None:
        policy = {"automated": {"prune": True, "selfHeal": True}, "syncOptions": self.SYNC_OPTIONS}
        destination = {"server": self.plane.url, "namespace": "default"}
        for app in range(self.workload.apps):
            source = {"repoURL": self.repo.url, "targetRevision": "main", "path": self.workload.folder(app)}
            spec = {"project": "default", "source": source, "destination": destination, "syncPolicy": policy}
            self.create("Application", f"app{app}", spec)

    def define(self, kind: str) -> None:
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        names = {"kind": kind, "plural": f"{kind.lower()}s"}
        status: Object = {"subresources": {"status": {}}} if kind == "ApplicationSet" else {}
        versions = [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema, **status}]
        spec = {"group": self.GROUP, "scope": "Namespaced", "names": names, "versions": versions}
        definition = {"metadata": {"name": f"{names['plural']}.{self.GROUP}"}, "spec": spec}
        self.plane.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)

    def configure(self) -> None:
        authority = base64.b64encode(self.plane.certificate.read_bytes()).decode()
        login = {"bearerToken": self.plane.tokens[USER], "tlsClientConfig": {"caData": authority}}
        cluster = {"name": "bench", "server": self.plane.url, "config": json.dumps(login)}
        part = {"app.kubernetes.io/part-of": "argocd"}
        objects = [
            ("configmaps", "argocd-cm", part, {"data": {"cluster.inClusterEnabled": json.dumps(self.IS_IN_CLUSTER)}}),
            ("secrets", "argocd-secret", part, {"stringData": {"server.secretkey": "bench"}}),
        ]
        if not self.IS_IN_CLUSTER:
            objects.append(("secrets", "bench", {"argocd.argoproj.io/secret-type": "cluster"}, {"stringData": cluster}))
        for plural, name, labels, content in objects:
            body = {"metadata": {"name": name, "labels": labels}, **content}
            self.plane.call("POST", f"/api/v1/namespaces/argocd/{plural}", body)

    def create(self, kind: str, name: str, spec: object) -> None:
        body = {"apiVersion": f"{self.GROUP}/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        self.plane.call("POST", f"{self.PREFIX}/{kind.lower()}s", body)

    def component(self, name: str, flags: str) -> None:
        folder = self.plane.folder / "argocd"
        folder.mkdir(exist_ok=True)
        settings = dict.fromkeys(["TMPDIR", "ARGOCD_TLS_DATA_PATH", "ARGOCD_SSH_DATA_PATH"], str(folder))
        settings |= {"ARGOCD_GPG_ENABLED": "false", "ARGOCD_K8S_CLIENT_QPS": "2000", "ARGOCD_K8S_CLIENT_BURST": "4000"}
        settings |= {"ARGOCD_FAKE_IN_CLUSTER": "true", "ARGOCD_BINARY_NAME": f"argocd-{name}"}
        settings["ARGOCD_ASK_PASS_SOCK"] = str(folder / "ask.sock")
        self.launch("argocd", "--loglevel=warn", *flags.split(), **settings)

    def start(self) -> None:
        redis, self.repo_server = free_port(), free_port()
        self.launch("redis-server", "--bind", "127.0.0.1", "--port", str(redis), "--save", "")
        cache = f"--redis=127.0.0.1:{redis}"
        address = f"--address=127.0.0.1 --port={self.repo_server} --metrics-address=127.0.0.1"
        self.component("repo-server", f"{cache} --metrics-port={free_port()} --disable-tls {address}")
        wait_for("the repo server", lambda: is_listening(self.repo_server))
        servers = f"--repo-server=127.0.0.1:{self.repo_server} --commit-server=127.0.0.1:{free_port()}"
        flags = f"{cache} --metrics-port={free_port()} -n argocd {servers} --repo-server-plaintext"
        self.component("application-controller", flags)

    def trigger(self) -> None:
        # Its webhook refreshes every Application of the repository.
        for app in range(self.workload.apps):
            self.trigger_only(app)

    def trigger_only(self, app: int) -> None:
        refresh = {"metadata": {"annotations": {"argocd.argoproj.io/refresh": "normal"}}}
        self.plane.call("PATCH", f"{self.PREFIX}/applications/app{app}", refresh)
