"""A Flux repository, and rendering it with no cluster."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from gauges import Figures
from plane import ROOT
from workload import Files, Object, Workload, service, to_yaml

CLUSTER = "clusters/bench"
SOURCE = {"kind": "GitRepository", "name": "flux-system"}
# A ConfigMap in flux-system that is not in git. Each app with variables takes its version from it.
SETTINGS = "settings"
SHAPES = ["plain", "listed", "namespace", "patched", "variables"]


def kustomization(name: str, path: str, **spec: object) -> Object:
    return {
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
        "kind": "Kustomization",
        "metadata": {"name": name, "namespace": "flux-system"},
        "spec": {"interval": "10m", "path": f"./{path}", "prune": True, "sourceRef": SOURCE, **spec},
    }


@dataclass(frozen=True)
class FluxTree(Workload):
    """A Kustomization for each app, below one root. They take the SHAPES in turn."""

    services_in_app: int = 1

    def shape(self, app: int) -> str:
        return SHAPES[app % len(SHAPES)]

    def spec(self, app: int) -> Object:
        patch = json.dumps([{"op": "replace", "path": "/spec/replicas", "value": 3}])
        if app // len(SHAPES) % 2:
            head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "any"}}
            patch = to_yaml({**head, "spec": {"replicas": 3}})
        settings = {"kind": "ConfigMap", "name": SETTINGS}
        specs: dict[str, Object] = {
            "namespace": {"targetNamespace": "default"},
            "patched": {"patches": [{"target": {"kind": "Deployment"}, "patch": patch}]},
            "variables": {"postBuild": {"substitute": {"TAG": "1.1"}, "substituteFrom": [settings]}},
        }
        return specs.get(self.shape(app), {})

    def files(self) -> Files:
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "flux-system"}}
        files = {f"{CLUSTER}/namespace.yaml": to_yaml(namespace)}
        for app in range(self.apps):
            folder = self.folder(app)
            files[f"{CLUSTER}/app{app}.yaml"] = to_yaml(kustomization(f"app{app}", folder, **self.spec(app)))
            files |= self.change(app, "v${VERSION:=0}" if self.shape(app) == "variables" else "0")
            if self.shape(app) != "plain":
                head = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}
                files[f"{folder}/kustomization.yaml"] = to_yaml({**head, "resources": ["service0.yaml"]})
        return files

    def documents(self, **spec: object) -> Files:
        return {}

    def change(self, app: int, version: str) -> Files:
        text = to_yaml(*service(self.name(app), version))
        if self.shape(app) == "variables":
            text = text.replace("server:1.0", "server:${TAG}")
        if self.shape(app) == "namespace":
            text = text.replace('  namespace: "default"\n', "")
        return {f"{self.folder(app)}/service0.yaml": text}


def renders(binary: Path, tree: FluxTree, rounds: int) -> dict[str, Figures]:
    """Each renders the whole tree in turn, with no cache."""
    tools = subprocess.check_output([ROOT / "scripts/tools", "flux", "kustomize"], text=True).strip()
    commands = {
        "flux": f"""flux build kustomization flux-system --path {CLUSTER} --kustomization-file ../root.yaml
            --dry-run --recursive --local-sources GitRepository/flux-system/flux-system=.""".split(),
        "towline": [str(binary), *f"render --dir . --flux {CLUSTER} --offline --show-secrets".split()],
    }
    taken: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory(prefix="towline-bench.") as folder:
        checkout = Path(folder, "checkout")
        for path, text in tree.files().items():
            (checkout / path).parent.mkdir(parents=True, exist_ok=True)
            (checkout / path).write_text(text)
        Path(folder, "root.yaml").write_text(to_yaml(kustomization("flux-system", CLUSTER)))
        for _ in range(rounds):
            for name, command in commands.items():
                env = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}", "HOME": tempfile.mkdtemp(dir=folder)}
                before, start = os.times(), time.monotonic()
                done = subprocess.run(command, cwd=checkout, env=env, capture_output=True, text=True, check=False)
                taken[name].append((time.monotonic() - start, sum(os.times()[2:4]) - sum(before[2:4])))
                if done.returncode or done.stdout.count("\nkind: Deployment\n") != tree.services:
                    raise RuntimeError(f"{name} did not render every app: {done.stderr[-1500:]}")
    return {
        name: {"render_s": median(wall for wall, _ in each), "render_cpu_s": median(cpu for _, cpu in each)}
        for name, each in taken.items()
    }
