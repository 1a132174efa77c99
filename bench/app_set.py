"""One ApplicationSet repository, which Argo CD and towline both run as it is."""

from pathlib import Path

from contenders import ArgoCd, Towline
from plane import free_port
from workload import Object, to_yaml

BOOTSTRAP = "bootstrap/apps.yaml"


def application_set(url: str) -> Object:
    """An Application for each folder of a Workload."""
    spec = {
        "project": "default",
        "source": {"repoURL": url, "targetRevision": "main", "path": "{{ .path.path }}"},
        "destination": {"name": "in-cluster", "namespace": "default"},
        "syncPolicy": {"automated": {"prune": True, "selfHeal": True}, "syncOptions": list(ArgoCd.SYNC_OPTIONS)},
    }
    return {
        "apiVersion": f"{ArgoCd.GROUP}/v1alpha1",
        "kind": "ApplicationSet",
        "metadata": {"name": "apps", "namespace": "argocd"},
        "spec": {
            "goTemplate": True,
            "generators": [{"git": {"repoURL": url, "revision": "main", "directories": [{"path": "apps/*"}]}}],
            "template": {"metadata": {"name": "{{ .path.basename }}"}, "spec": spec},
        },
    }


class TowlineOnSet(Towline):
    def prepare(self) -> None:
        self.repo.commit({BOOTSTRAP: to_yaml(application_set(self.repo.url))})

    def start(self, *source: str | Path, **environment: str) -> None:
        super().start("--repo", self.repo.url, "--argocd", BOOTSTRAP, *source, **environment)


class ArgoCdOnSet(ArgoCd):
    """With the ApplicationSet controller too."""

    IS_IN_CLUSTER = True

    def create_apps(self) -> None:
        document = application_set(self.repo.url)
        self.repo.commit({BOOTSTRAP: to_yaml(document)})
        self.create("ApplicationSet", "apps", document["spec"])

    def start(self) -> None:
        super().start()
        addresses = " ".join(f"--{name}-addr=127.0.0.1:{free_port()}" for name in ["metrics", "probe", "webhook"])
        server = f"--argocd-repo-server=127.0.0.1:{self.repo_server} --repo-server-plaintext"
        self.component("applicationset-controller", f"-n argocd {server} {addresses}")
