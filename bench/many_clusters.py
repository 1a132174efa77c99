"""A fleet of clusters that are all one API server behind `proxy.py`, and what keeping it costs."""

import base64
import json
import signal
import ssl
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPSConnection
from pathlib import Path

from contenders import USER, Towline
from gauges import Figures, arena, cpu_seconds, peak_mib
from plane import PATIENCE, Plane, control_plane, wait_for
from proxy import can_hang, namespace_of
from workload import CONFIG_MAPS, Files, Object, Workload, manifest_sync, service, to_yaml

HEAD = {"apiVersion": "towline.dev/v1alpha1"}
EVERY_CLUSTER = {"matchLabels": {"fleet": "edge"}}
CLUSTER_SECRETS = {**HEAD, "kind": "ClusterSecrets", "metadata": {"name": "fleet"}, "spec": {"namespace": "default"}}
# With the server's own RSA key, handshakes would take most of the proxy's time.
NEW_CERTIFICATE = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout pki/proxy.key
    -out pki/proxy.crt -subj /CN=proxy -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"""
RECORDS = "/apis/towline.dev/v1alpha1/syncrecords"


@dataclass
class Fleet:
    plane: Plane
    proxy: subprocess.Popen[bytes]
    ports: list[int]

    @property
    def certificate(self) -> Path:
        return self.plane.folder / "pki/proxy.crt"

    def join(self, home: Plane) -> None:
        """Gives `home` a Secret for each cluster. The first hundredth are canaries, and none of those can hang."""
        config = json.loads(self.plane.kubeconfig("admin").read_text())
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        secrets = []
        for cluster, port in enumerate(self.ports):
            server = {"server": f"https://127.0.0.1:{port}", "certificate-authority-data": authority}
            config["clusters"][0]["cluster"] = server
            labels = {"fleet": "edge", "ring": "canary" if cluster in self.canaries() else "rest"}
            metadata = {"name": namespace_of(cluster), "namespace": "default", "labels": labels}
            data = {"value": json.dumps(config)}
            secrets.append({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
        home.apply_all(secrets, "admin")

    def canaries(self) -> range:
        return range(0, len(self.ports), 100)

    def arrivals(self, name: str, version: str, count: int, cause: Callable[[], object]) -> dict[int, float]:
        """The seconds after `cause` at which so many clusters got this version of a ConfigMap, in the order of that."""
        path = f"/api/v1/configmaps?fieldSelector=metadata.name={name}"
        since = self.plane.call("GET", f"{path}&limit=1")["metadata"]["resourceVersion"]
        seen: dict[int, float] = {}
        with self.plane.open("GET", f"{path}&watch=1&resourceVersion={since}") as watch:
            start = time.monotonic()
            cause()
            while len(seen) < count:
                found = json.loads(watch.readline())["object"]
                if found["data"]["version"] == version:
                    seen.setdefault(int(found["metadata"]["namespace"][1:]), time.monotonic() - start)
        return seen

    def limit(self) -> float:
        """The seconds in which 16 threads change one ConfigMap on each cluster, over connections that are open."""
        trust = ssl.create_default_context(cafile=self.certificate)
        links = [HTTPSConnection("127.0.0.1", port, timeout=PATIENCE, context=trust) for port in self.ports]

        def apply_all(version: str) -> float:
            body = json.dumps(service("limit", version)[0], separators=(",", ":"))
            token = self.plane.tokens["admin"]
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/apply-patch+yaml"}

            def apply(link: HTTPSConnection) -> None:
                link.request("PATCH", f"{CONFIG_MAPS}/limit?fieldManager=bench", body, headers)
                answer = link.getresponse()
                if (text := answer.read()) and answer.status >= 300:
                    raise OSError(text)

            start = time.monotonic()
            with ThreadPoolExecutor(16) as threads:
                list(threads.map(apply, links))
            return time.monotonic() - start

        seconds = sorted(apply_all(str(version)) for version in range(4))[1]
        for link in links:
            link.close()
        return seconds


def namespaced_collections(plane: Plane) -> list[str]:
    groups = plane.call("GET", "/apis")["groups"]
    roots = ["/api/v1", *(f"/apis/{version['groupVersion']}" for group in groups for version in group["versions"])]
    return [f"{root}/{it['name']}" for root in roots for it in plane.call("GET", root)["resources"] if it["namespaced"]]


@contextmanager
def proxied_fleet(count: int) -> Iterator[Fleet]:
    with control_plane() as plane:
        for cluster in range(count):
            plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace_of(cluster)}})
        subprocess.run(NEW_CERTIFICATE.split(), cwd=plane.folder, check=True, capture_output=True)
        script = Path(__file__).with_name("proxy.py")
        with plane.running(
            sys.executable, script, str(plane.port), str(count), *namespaced_collections(plane)
        ) as proxy:
            log = plane.folder / f"{Path(sys.executable).name}.log"
            wait_for("the proxy", lambda: log.read_text().endswith("]\n"))
            yield Fleet(plane, proxy, json.loads(log.read_text()))


def repo_config(name: str, url: str, **spec: object) -> Object:
    return {**HEAD, "kind": "RepoConfig", "metadata": {"name": name}, "spec": {"repo": url, **spec}}


def flag(version: str) -> Files:
    return {"flag/flag.yaml": to_yaml(service("flag", version)[0])}


def measure_fleet(binary: Path, count: int, workload: Workload) -> Figures:
    """A cold sync, commits, and a staged rollout while a tenth of the clusters hang."""
    with arena(Towline, workload, binary) as towline, proxied_fleet(count) as fleet:
        assert isinstance(towline, Towline)
        home, path = towline.plane, towline.plane.folder / "config.yaml"

        def status(name: str) -> Object:
            return dict(home.call("GET", f"{RECORDS}/bench.{name}").get("status", {}))

        def wait_ready() -> None:
            tip = towline.repo.tip()
            wait_for("every cluster to be Ready", lambda: status("repoconfig").get("readyRevision") == tip, pause=0.5)

        fleet.join(home)
        path.write_text(to_yaml(repo_config("bench", towline.repo.url, interval="1h"), CLUSTER_SECRETS))
        # No controller makes a Deployment ready.
        towline.repo.commit(workload.documents(clusters=EVERY_CLUSTER, wait=False))
        start = time.monotonic()
        towline.start("--config", path)
        wait_ready()
        figures = {"cold_s": time.monotonic() - start, "cold_cpu_s": cpu_seconds(towline)}
        figures["cold_peak_mib"] = peak_mib(towline)
        figures["open_files"] = len(list(Path(f"/proc/{towline.processes[0].pid}/fd").iterdir()))

        figures["limit_s"], taken, before = fleet.limit(), [], cpu_seconds(towline)
        for version in "123":
            towline.repo.commit(workload.change(0, version))
            taken.append(max(fleet.arrivals(workload.name(0), version, count, towline.trigger).values()))
            wait_ready()
        figures |= {"commit_s": sorted(taken)[1], "commit_cpu_s": (cpu_seconds(towline) - before) / 3}

        stages = [{"name": "canary", "clusters": {"matchLabels": {"ring": "canary"}}}]
        towline.repo.commit(
            flag("0") | manifest_sync("flag", "flag", clusters=EVERY_CLUSTER, rollout={"stages": stages})
        )
        towline.trigger()
        wait_ready()
        hung = sum(map(can_hang, range(count)))

        def unreachable() -> int:
            return sum(cluster["reason"] == "Unreachable" for cluster in status("manifestsync.flag")["clusters"])

        start = time.monotonic()
        fleet.proxy.send_signal(signal.SIGUSR1)
        wait_for("the hung clusters to be shown", lambda: unreachable() == hung, pause=1)
        figures["hang_shown_s"] = time.monotonic() - start
        towline.repo.commit(flag("1"))
        arrived = fleet.arrivals("flag", "1", count - hung, towline.trigger)
        figures["rollout_s"] = max(arrived.values())
        figures["ahead_of_stage"] = len(set(list(arrived)[: len(fleet.canaries())]) - set(fleet.canaries()))
        back = fleet.arrivals("flag", "1", hung, lambda: fleet.proxy.send_signal(signal.SIGUSR2))
        figures["catch_up_s"] = max(back.values())
        wait_ready()
        figures["record_kib"] = len(home.fetch("GET", f"{RECORDS}/bench.manifestsync.flag")) / 1024
        figures["record_writes"] = sum(
            it.get("objectRef", {}).get("resource") == "syncrecords" for it in home.audited(USER)
        )
        return figures | {"peak_mib": peak_mib(towline)}
