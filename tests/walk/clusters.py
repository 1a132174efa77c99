"""A real control plane as the walk needs it: audited, watched, backed up, and with Jobs that complete."""

import json
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from http.client import HTTPException
from pathlib import Path
from typing import Any

from invariants import Write
from layout import REPOSITORY, VALUE, resource
from plane import Plane
from relay import Relay
from workload import Object

USER = "towline"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
RECORDS = "/apis/towline.dev/v1alpha1/syncrecords"
COLLECTIONS = {
    "ConfigMap": "/api/v1/namespaces/default/configmaps",
    "Secret": "/api/v1/namespaces/default/secrets",
    "ServiceAccount": "/api/v1/namespaces/default/serviceaccounts",
    "Role": "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles",
    "Widget": "/apis/example.com/v1/namespaces/default/widgets",
    "Job": "/apis/batch/v1/namespaces/default/jobs",
}
# A Job would otherwise wait for a garbage collector, and these clusters have none.
IN_THE_BACKGROUND = {"propagationPolicy": "Background"}
WATCH = "watch=1&resourceVersion=0&timeoutSeconds=15"
REQUEST_FAILED = (OSError, HTTPException)


class Cluster(Plane):
    def __init__(self, name: str, folder: Path) -> None:
        folder.mkdir()
        super().__init__(folder, [USER])
        self.name = name
        self.relay = Relay(self.port)
        self.audit_rule |= {"level": "Request", "verbs": ["create", "update", "patch", "delete", "deletecollection"]}
        # The servers then spend less time on garbage collection, which leaves more for the faults.
        self.server_env = {"GOGC": "300"}

    def prepare(self) -> None:
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        self.call(
            "POST", CRDS, resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.com", spec)
        )
        self.wait(COLLECTIONS["Widget"], bool)
        self.back_up()
        self.watch("Job", self.complete_job)

    def relayed_kubeconfig(self) -> str:
        return self.kubeconfig(USER).read_text().replace(self.url, self.relay.url)

    def back_up(self) -> None:
        shutil.rmtree(self.folder / "backup", ignore_errors=True)
        self.etcd.send_signal(signal.SIGSTOP)
        # The spare log file is 64 MB of nothing.
        shutil.copytree(self.folder / "etcd", self.folder / "backup", ignore=shutil.ignore_patterns("*.tmp"))
        self.etcd.send_signal(signal.SIGCONT)

    def restore(self) -> None:
        """The servers must be down. Resource versions go back, as after `etcdctl snapshot restore`."""
        shutil.rmtree(self.folder / "etcd")
        shutil.copytree(self.folder / "backup", self.folder / "etcd")

    def objects(self) -> dict[str, Object]:
        objects: dict[str, Object] = {}
        for kind, path in COLLECTIONS.items():
            objects |= {item["metadata"]["name"]: item | {"kind": kind} for item in self.items(path)}
        return objects

    def items(self, path: str) -> list[Object]:
        return list(self.call("GET", path)["items"])

    def watch(self, kind: str, see: Callable[[Object], None]) -> None:
        """Shows `see` each state of each object. Now and then it starts again from the current states."""

        def follow() -> None:
            while True:
                with suppress(*REQUEST_FAILED), self.open("GET", f"{COLLECTIONS[kind]}?{WATCH}") as response:
                    for event in map(json.loads, response):
                        if event["type"] in ["ADDED", "MODIFIED"]:
                            see(event["object"])
                time.sleep(0.3)

        threading.Thread(target=follow, daemon=True).start()

    def complete_job(self, job: Object) -> None:
        if not job["status"]:
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            conditions = [{"type": name, "status": "True"} for name in ["SuccessCriteriaMet", "Complete"]]
            status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
            self.call("PATCH", f"{COLLECTIONS['Job']}/{job['metadata']['name']}/status", {"status": status})

    def new_writes(self) -> Iterator[Write]:
        """towline's writes since the last call, apart from dry runs and those to its Leases."""
        for event in self.new_audit_events():
            target = event["objectRef"]
            if target["resource"] == "leases" or "dryRun" in event["requestURI"]:
                continue
            body: Any = event.get("requestObject")
            annotations = (body.get("metadata", {}).get("annotations") if isinstance(body, dict) else None) or {}
            yield Write(
                time=datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp(),
                cluster=self.name,
                verb=event["verb"],
                resource=target["resource"],
                name=target.get("name", ""),
                succeeded=event["responseStatus"]["code"] < 300,
                value=annotations.get(VALUE),
                repository=annotations.get(REPOSITORY),
            )
