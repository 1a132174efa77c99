"""A throwaway control plane on loopback, for the benchmarks and the fault walk."""

import json
import os
import secrets
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPResponse, HTTPSConnection
from itertools import takewhile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PATIENCE = 900.0
# The server closes a connection that has been unused for 90 s.
IDLE_SECONDS = 60


def wait_for(what: str, holds: Callable[[], object], pause: float = 0.02) -> None:
    """Polls until `holds`, taking a failed request for "not yet"."""
    deadline, error = time.monotonic() + PATIENCE, None
    while time.monotonic() < deadline:
        try:
            if holds():
                return
        except OSError as failed:
            error = failed
        time.sleep(pause)
    raise TimeoutError(f"gave up waiting for {what}") from error


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Plane:
    """Made by `control_plane`. Every user is an administrator, and all but `admin` are audited."""

    def __init__(self, folder: Path, users: Sequence[str]) -> None:
        self.folder = folder
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.tokens = {user: secrets.token_hex(16) for user in ["admin", *users]}
        self.certificate = folder / "pki/apiserver.crt"
        self.idle: list[tuple[HTTPSConnection, float]] = []
        self.audit: list[Any] = []
        self.audit_read = 0
        self.audit_rule: dict[str, object] = {"level": "Metadata", "users": list(users)}
        self.servers = ExitStack()
        self.server_env: dict[str, str] = {}
        self.provide("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "kustomize", "helm")

    def provide(self, *names: str) -> None:
        """Puts these on the PATH of what it runs."""
        self.tools = subprocess.check_output([ROOT / "scripts/tools", *names], text=True).strip()

    @contextmanager
    def running(self, *command: str | Path, user: str = "admin", **more: str) -> Iterator[subprocess.Popen[bytes]]:
        """Runs a program with none of the caller's settings, which could lead to a real cluster."""
        log = self.folder / f"{Path(command[0]).name}.log"
        env = {
            "PATH": f"{self.tools}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.folder),
            "KUBECONFIG": str(self.kubeconfig(user)),
            "ETCD_UNSUPPORTED_ARCH": "arm64",
        }
        with log.open("ab") as output:
            process = subprocess.Popen(command, cwd=self.folder, env=env | more, stdout=output, stderr=output)
        try:
            yield process
        except Exception as error:
            error.add_note(f"The end of {log.name}:\n{log.read_text(errors='replace')[-1500:]}")
            raise
        finally:
            process.kill()
            process.wait()

    def kubeconfig(self, user: str) -> Path:
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "bench",
            "clusters": [{"name": "bench", "cluster": cluster}],
            "users": [{"name": "bench", "user": {"token": self.tokens[user]}}],
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
        }
        path = self.folder / f"kubeconfig-{user}"
        path.write_text(json.dumps(config))
        return path

    def connect(self) -> HTTPSConnection:
        trust = ssl.create_default_context(cafile=self.certificate)
        return HTTPSConnection("127.0.0.1", self.port, timeout=PATIENCE, context=trust)

    def send(self, link: HTTPSConnection, method: str, path: str, body: object, **headers: str) -> HTTPResponse:
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        usual = {"Authorization": f"Bearer {self.tokens['admin']}", "Content-Type": content}
        link.request(method, path, None if body is None else json.dumps(body), usual | headers)
        response = link.getresponse()
        if response.status >= 300:
            raise OSError(f"{method} {path}: {response.status} {response.read()[:500]!r}")
        return response

    @contextmanager
    def open(self, method: str, path: str, accept: str = "application/json") -> Iterator[HTTPResponse]:
        with closing(self.connect()) as link:
            yield self.send(link, method, path, None, Accept=accept)

    def fetch(self, method: str, path: str, body: object = None, **headers: str) -> bytes:
        """Reuses a connection, so that no handshake is part of a measurement."""
        try:
            link, used_at = self.idle.pop()
        except IndexError:
            link, used_at = self.connect(), time.monotonic()
        if time.monotonic() - used_at > IDLE_SECONDS:
            # The next request opens it again.
            link.close()
        try:
            answer = self.send(link, method, path, body, **headers).read()
        except OSError:
            link.close()
            raise
        self.idle.append((link, time.monotonic()))
        return answer

    def call(self, method: str, path: str, body: object = None) -> Any:
        return json.loads(self.fetch(method, path, body))

    def count(self, collection: str) -> int:
        page = self.call("GET", f"{collection}?limit=1")
        return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))

    def apply_all(self, objects: Sequence[Any], user: str) -> None:
        headers = {"Authorization": f"Bearer {self.tokens[user]}", "Content-Type": "application/apply-patch+yaml"}

        def apply(item: Any) -> None:
            root, names = "api" if item["apiVersion"] == "v1" else "apis", item["metadata"]
            path = f"/{root}/{item['apiVersion']}/namespaces/{names['namespace']}/{item['kind'].lower()}s"
            self.fetch("PATCH", f"{path}/{names['name']}?fieldManager=bench", item, **headers)

        with ThreadPoolExecutor(16) as threads:
            list(threads.map(apply, objects))

    def new_audit_events(self) -> Iterator[Any]:
        with (self.folder / "audit.log").open("rb") as log:
            log.seek(self.audit_read)
            for line in takewhile(lambda line: line.endswith(b"\n"), log):
                self.audit_read += len(line)
                yield json.loads(line)

    def audited(self, user: str) -> list[Any]:
        """The audit events of the requests that `user` has had answered."""
        self.audit.extend(self.new_audit_events())
        return [event for event in self.audit if event["user"]["username"] == user]

    def start(self) -> None:
        """Also starts it again, with the data that it had."""
        lines = (f"{token},{user},{user},system:masters\n" for user, token in self.tokens.items())
        (self.folder / "tokens.csv").write_text("".join(lines))
        rules = [self.audit_rule]
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules}
        (self.folder / "audit.json").write_text(json.dumps(policy))
        # Sockets in our private folder, because etcd lets anyone in.
        etcd = """etcd --data-dir=etcd --unsafe-no-fsync --listen-peer-urls=unix://peer:0
            --listen-client-urls=unix://client:0 --advertise-client-urls=unix://client:0"""
        self.etcd = self.servers.enter_context(self.running(*etcd.split(), **self.server_env))
        wait_for("etcd", (self.folder / "client:0").exists)
        server = f"""kube-apiserver --etcd-servers=unix://client:0 --cert-dir=pki --secure-port={self.port}
            --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
            --token-auth-file=tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16
            --service-account-key-file=pki/apiserver.key --service-account-signing-key-file=pki/apiserver.key
            --service-account-issuer={self.url} --disable-admission-plugins=ServiceAccount
            --audit-policy-file=audit.json --audit-log-path=audit.log --audit-log-maxsize=10000"""
        self.servers.enter_context(self.running(*server.split(), **self.server_env))
        wait_for("kube-apiserver", lambda: self.fetch("GET", "/readyz"))
        for namespace in ["default", "kube-system"]:
            self.wait(f"/api/v1/namespaces/{namespace}", bool)

    def kill(self) -> None:
        self.servers.close()
        self.idle.clear()
        for name in ["client:0", "peer:0"]:
            (self.folder / name).unlink(missing_ok=True)

    def wait(self, path: str, holds: Callable[[Any], object]) -> None:
        wait_for(path, lambda: holds(self.call("GET", path)))


@contextmanager
def control_plane(*users: str) -> Iterator[Plane]:
    """An etcd and a kube-apiserver, with no controllers."""
    with tempfile.TemporaryDirectory(prefix="towline-bench.") as folder:
        plane = Plane(Path(folder), users)
        with plane.servers:
            plane.start()
            yield plane
