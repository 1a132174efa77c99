"""What every contender is asked to apply."""

import base64
import json
from dataclasses import dataclass
from typing import Any

Object = dict[str, Any]
Files = dict[str, str]

SERVICES_IN_APP = 10
SHARED_BASES = 2
CHART_VERSION = "1.0.0"
COLLECTIONS = {
    "ConfigMap": "/api/v1/namespaces/default/configmaps",
    "Secret": "/api/v1/namespaces/default/secrets",
    "ServiceAccount": "/api/v1/namespaces/default/serviceaccounts",
    "Service": "/api/v1/namespaces/default/services",
    "Deployment": "/apis/apps/v1/namespaces/default/deployments",
}
CONFIG_MAPS = COLLECTIONS["ConfigMap"]


def to_yaml(*documents: Object) -> str:
    """In block style, as people write it."""

    def lines(value: object) -> list[str]:
        if isinstance(value, list) and value:
            return [("  " if number else "- ") + line for item in value for number, line in enumerate(lines(item))]
        if not isinstance(value, dict) or not value:
            return [json.dumps(value)]
        written = []
        for key, item in value.items():
            is_nested = isinstance(item, dict | list) and item
            written += (
                [f"{key}:", *(f"  {line}" for line in lines(item))] if is_nested else [f"{key}: {lines(item)[0]}"]
            )
        return written

    return "".join("\n".join(["---", *lines(document), ""]) for document in documents)


def service(name: str, version: str = "0") -> list[Object]:
    """One object of each kind in COLLECTIONS."""
    labels = {"app.kubernetes.io/name": name}
    container = {
        "name": "server",
        "image": "registry.example.com/server:1.0",
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": [{"name": f"OPTION_{number}", "value": "on"} for number in range(8)],
        "resources": {"requests": {"cpu": "50m", "memory": "32Mi"}},
    }
    template = {"metadata": {"labels": labels}, "spec": {"serviceAccountName": name, "containers": [container]}}
    bodies: dict[str, Object] = {
        "ConfigMap": {"data": {"version": version, "server.ini": "".join(f"option{n} = on\n" for n in range(35))}},
        "Secret": {"data": {"password": base64.b64encode(name.encode()).decode()}},
        "ServiceAccount": {},
        "Service": {"spec": {"selector": labels, "ports": [{"port": 80, "targetPort": "http"}]}},
        "Deployment": {"spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}},
    }
    metadata = {"name": name, "namespace": "default", "labels": labels}
    return [
        {"apiVersion": "apps/v1" if kind == "Deployment" else "v1", "kind": kind, "metadata": metadata, **body}
        for kind, body in bodies.items()
    ]


def helm_chart(name: str) -> Files:
    """A `service` that is named after the release."""
    objects = service("{{ .Release.Name }}-service0", "{{ .Values.version }}")
    files = {f"templates/{item['kind'].lower()}.yaml": to_yaml(item) for item in objects}
    files["Chart.yaml"] = to_yaml({"apiVersion": "v2", "name": name, "version": CHART_VERSION})
    files["values.yaml"] = to_yaml({"version": "0"})
    return {f"{name}/{path}": text for path, text in files.items()}


def manifest_sync(name: str, path: str | None, **spec: object) -> Files:
    head = {"apiVersion": "towline.dev/v1alpha1", "kind": "ManifestSync", "metadata": {"name": name}}
    return {f"towline/{name}.yaml": to_yaml({**head, "spec": ({"sourcePath": path} if path else {}) | spec})}


@dataclass(frozen=True)
class Workload:
    """A folder of plain manifests for each app."""

    apps: int
    services_in_app: int = SERVICES_IN_APP

    @property
    def services(self) -> int:
        return self.apps * self.services_in_app

    def name(self, app: int, number: int = 0) -> str:
        return f"app{app}-service{number}"

    def objects(self) -> list[Object]:
        names = (self.name(app, number) for app in range(self.apps) for number in range(self.services_in_app))
        return [item for name in names for item in service(name)]

    def files(self) -> Files:
        return {
            f"apps/app{app}/service{number}.yaml": to_yaml(*service(self.name(app, number)))
            for app in range(self.apps)
            for number in range(self.services_in_app)
        }

    def folder(self, app: int) -> str:
        return f"apps/app{app}"

    def document(self, app: int, **spec: object) -> Files:
        return manifest_sync(f"app{app}", self.folder(app), **spec)

    def documents(self, **spec: object) -> Files:
        return {path: text for app in range(self.apps) for path, text in self.document(app, **spec).items()}

    def change(self, app: int, version: str) -> Files:
        """Changes the ConfigMap `name(app)`, and no other object."""
        return {f"apps/app{app}/service0.yaml": to_yaml(*service(self.name(app), version))}


@dataclass(frozen=True)
class Headless(Workload):
    """Its Services need no address. One server takes ever longer to find one among those of a thousand clusters."""

    def files(self) -> Files:
        return self.without_addresses(super().files())

    def change(self, app: int, version: str) -> Files:
        return self.without_addresses(super().change(app, version))

    def without_addresses(self, files: Files) -> Files:
        return {path: text.replace("\n  ports:\n", "\n  clusterIP: None\n  ports:\n") for path, text in files.items()}


@dataclass(frozen=True)
class Overlays(Workload):
    """A kustomize overlay for each app, all on the same bases."""

    services_in_app: int = SHARED_BASES

    def files(self) -> Files:
        files = {}
        for number in range(self.services_in_app):
            files[f"bases/service{number}/all.yaml"] = to_yaml(*service(f"service{number}"))
            files[f"bases/service{number}/kustomization.yaml"] = to_yaml({"resources": ["all.yaml"]})
        for app in range(self.apps):
            files |= self.change(app, "0")
        return files

    def change(self, app: int, version: str) -> Files:
        patch = json.dumps([{"op": "replace", "path": "/data/version", "value": version}])
        overlay = {
            "resources": [f"../../bases/service{number}" for number in range(self.services_in_app)],
            "namePrefix": f"app{app}-",
            "patches": [{"target": {"kind": "ConfigMap", "name": "service0"}, "patch": patch}],
        }
        return {f"apps/app{app}/kustomization.yaml": to_yaml(overlay)}


@dataclass(frozen=True)
class Releases(Workload):
    """A Helm release for each app, all of the same chart."""

    services_in_app: int = 1

    def files(self) -> Files:
        return helm_chart(self.folder(0))

    def folder(self, app: int) -> str:
        return "chart"

    def document(self, app: int, **spec: object) -> Files:
        # Argo CD names a release after its Application.
        return super().document(app, helm={"releaseName": f"app{app}"}, **spec)

    def change(self, app: int, version: str) -> Files:
        return super().document(app, helm={"releaseName": f"app{app}", "values": {"version": version}})


@dataclass(frozen=True)
class Published(Workload):
    """For each app, the chart of its name from a chart repository."""

    services_in_app: int = 1
    url: str = ""

    def files(self) -> Files:
        return {}

    def document(self, app: int, **spec: object) -> Files:
        helm = {"repo": self.url, "chart": f"app{app}", "version": CHART_VERSION}
        return manifest_sync(f"app{app}", None, helm=helm, **spec)
