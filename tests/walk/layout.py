"""The files that say what a tree means: as towline's own documents, as Flux's or as Argo CD's."""

import base64
from dataclasses import dataclass

from authors import ARGO, EDGE, FLUX, OWN, Document, Item, Tree
from workload import Files, Object, to_yaml

VALUE = "example.com/value"
REPOSITORY = "example.com/repository"
API_VERSIONS = {"Role": "rbac.authorization.k8s.io/v1", "Widget": "example.com/v1"}
# The group of an Argo CD tree that is an ApplicationSet. The other one is an app of apps.
SET_GROUP = 2
# A RepoConfig's fields for each style.
ENTRY_POINTS: dict[str, Object] = {
    OWN: {"globs": ["group0/*.yaml"]},
    FLUX: {"flux": {"path": "group0"}},
    ARGO: {"argocd": {"path": "group0"}},
}

PASSWORD_TEMPLATE = """apiVersion: v1
kind: Secret
metadata:
  name: {{ .Chart.Name }}-password
data:
  password: {{ randAlphaNum 16 | b64enc }}
"""
HOOK_TEMPLATE = """apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Chart.Name }}-hook
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: migrate, image: example.com/migrate}]
"""


@dataclass
class Urls:
    own: str
    second: str

    def of(self, document: Document) -> str:
        return self.second if document.is_in_second_repo else self.own


def resource(api_version: str, kind: str, name: str, spec: Object, **metadata: object) -> Object:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def manifest(name: str, item: Item, document: Document) -> Object:
    repository = "second" if document.is_in_second_repo else "own"
    annotations = {VALUE: item.value, REPOSITORY: repository, "towline.dev/wave": str(item.wave)}
    bodies: dict[str, Object] = {
        "ConfigMap": {"data": {"value": item.value}},
        "Secret": {"data": {"value": base64.b64encode(item.value.encode()).decode()}},
        "Widget": {"spec": {"value": item.value}},
    }
    head = {"apiVersion": API_VERSIONS.get(item.kind, "v1"), "kind": item.kind}
    return head | {"metadata": {"name": name, "annotations": annotations}} | bodies.get(item.kind, {})


def folder_files(folder: str, document: Document, items: dict[str, Item]) -> Files:
    objects = [manifest(name, item, document) for name, item in items.items()]
    if document.breakage == "refused object":
        objects.append({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": folder}, "data": {"a b": ""}})
    text = to_yaml(*objects) or "# Nothing is left.\n"
    if document.breakage == "manifest syntax":
        text += "unclosed: [\n"
    if document.breakage == "conflict marks":
        text = f"<<<<<<< HEAD\n{text}=======\n>>>>>>> other\n"
    if not document.is_chart:
        return {f"{folder}/objects.yaml": text}
    return {
        f"{folder}/Chart.yaml": to_yaml({"apiVersion": "v2", "name": folder, "version": "1.0.0"}),
        f"{folder}/templates/objects.yaml": text,
        f"{folder}/templates/password.yaml": PASSWORD_TEMPLATE,
        f"{folder}/templates/hook.yaml": HOOK_TEMPLATE,
    }


def manifest_sync(name: str, spec: Object) -> Object:
    return resource("towline.dev/v1alpha1", "ManifestSync", name, spec)


def own_document(tree: Tree, folder: str, urls: Urls) -> Object:
    document = tree.documents[folder]
    spec: Object = {"sourcePath": folder, "defaultNamespace": "default"}
    if document.is_in_second_repo:
        spec["sourceRepo"] = {"url": urls.second}
    if document.needs:
        spec["dependsOn"] = [f"ManifestSync/{tree.documents[other].name}" for other in document.needs]
    if document.canary:
        stage = {"name": "canary", "clusters": {"matchLabels": {"towline.dev/cluster": document.canary}}}
        spec["clusters"] = {}
        spec["rollout"] = {"stages": [stage], "onFailure": "rollback" if document.rolls_back else "halt"}
    return manifest_sync(document.name, spec)


def kustomization(name: str, path: str, source: str, **more: object) -> Object:
    spec = {"interval": "1h", "prune": True, "path": path, "sourceRef": {"kind": "GitRepository", "name": source}}
    return resource("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, spec | more, namespace="flux-system")


def flux_document(tree: Tree, folder: str) -> Object:
    document = tree.documents[folder]
    source = "second" if document.is_in_second_repo else "flux-system"
    more: Object = {"targetNamespace": "default"}
    # In Flux, a dependency is of the same kind.
    needs = [tree.documents[other] for other in document.needs if tree.documents[other].is_chart == document.is_chart]
    if needs:
        more["dependsOn"] = [{"name": other.name} for other in needs]
    if not document.is_chart:
        return kustomization(document.name, folder, source, **more)
    chart = {"spec": {"chart": folder, "sourceRef": {"kind": "GitRepository", "name": source}}}
    more |= {"interval": "1h", "chart": chart, "releaseName": folder, "storageNamespace": "default"}
    more["driftDetection"] = {"mode": "enabled"}
    return resource("helm.toolkit.fluxcd.io/v2", "HelmRelease", document.name, more, namespace="flux-system")


def application(name: str, url: str, path: str, namespace: str) -> Object:
    spec = {
        "project": "default",
        "source": {"repoURL": url, "targetRevision": "HEAD", "path": path},
        "destination": {"name": "in-cluster", "namespace": namespace},
        "syncPolicy": {"automated": {"prune": True, "selfHeal": True}},
    }
    finalizers = ["resources-finalizer.argocd.argoproj.io"]
    return resource("argoproj.io/v1alpha1", "Application", name, spec, namespace="argocd", finalizers=finalizers)


def application_set(tree: Tree, urls: Urls) -> Object:
    elements = []
    for folder, document in tree.documents.items():
        if document.group == SET_GROUP:
            elements.append({"name": document.name, "url": urls.of(document), "path": folder})
    template = application("{{name}}", "{{url}}", "{{path}}", "default")
    spec = {
        "generators": [{"list": {"elements": elements}}],
        "template": {"metadata": template["metadata"], "spec": template["spec"]},
    }
    return resource("argoproj.io/v1alpha1", "ApplicationSet", tree.parents[SET_GROUP], spec, namespace="argocd")


def parent(tree: Tree, group: int, urls: Urls) -> Object:
    name, path = tree.parents[group], f"group{group}"
    if tree.style == OWN:
        return manifest_sync(name, {"sourcePath": path, "yieldsDocuments": True})
    if tree.style == FLUX:
        return kustomization(name, path, "flux-system")
    if group == SET_GROUP:
        return application_set(tree, urls)
    return application(name, urls.own, path, "argocd")


def document_text(tree: Tree, folder: str, urls: Urls) -> str:
    document = tree.documents[folder]
    if tree.style == OWN:
        definition = own_document(tree, folder, urls)
    elif tree.style == FLUX:
        definition = flux_document(tree, folder)
    else:
        definition = application(document.name, urls.of(document), folder, "default")
    if document.breakage == "document field":
        definition["spec"]["misspelt"] = True
    return to_yaml(definition) + ("unclosed: [\n" if document.breakage == "document syntax" else "")


def own_repo_files(tree: Tree, urls: Urls) -> Files:
    files = {}
    for group in tree.parents:
        files[f"group0/group{group}.yaml"] = to_yaml(parent(tree, group, urls))
        files[f"group{group}/empty.yaml"] = "# Keeps the folder in git.\n"
    # towline takes a generator that yields nothing for a mistake.
    if tree.style == ARGO and all(document.group != SET_GROUP for document in tree.documents.values()):
        del files[f"group0/group{SET_GROUP}.yaml"]
    if tree.style == FLUX:
        spec = {"interval": "1h", "url": urls.second, "ref": {"branch": "main"}}
        source = resource("source.toolkit.fluxcd.io/v1", "GitRepository", "second", spec, namespace="flux-system")
        files["group0/second.yaml"] = to_yaml(source)
    for folder, document in tree.documents.items():
        files[f"group{document.group}/{folder}.yaml"] = document_text(tree, folder, urls)
        if not document.is_in_second_repo:
            files |= folder_files(folder, document, tree.items_in(folder))
    return files


def second_repo_files(*trees: Tree) -> Files:
    """With two states of a tree, a folder has the objects of both. The later state gives their values."""
    folders: dict[str, tuple[Document, dict[str, Item]]] = {}
    for tree in trees:
        for folder, document in tree.documents.items():
            if document.is_in_second_repo:
                earlier = folders[folder][1] if folder in folders else {}
                folders[folder] = document, earlier | tree.items_in(folder)
    files = {"README.md": "Manifests that several RepoConfigs read.\n"}
    for folder, (document, items) in folders.items():
        files |= folder_files(folder, document, items)
    return files


def record_name(tree: Tree, document: Document) -> str:
    if tree.style == OWN:
        return f"own.manifestsync.{document.name}"
    if tree.style == ARGO:
        return f"argo.application.argocd.{document.name}"
    return f"flux.{'helmrelease' if document.is_chart else 'kustomization'}.flux-system.{document.name}"


def config(urls: dict[str, str]) -> str:
    objects = [resource("towline.dev/v1alpha1", "Cluster", EDGE, {"kubeconfig": f"{EDGE}.kubeconfig"})]
    for style, fields in ENTRY_POINTS.items():
        spec = {"repo": urls[style], "interval": "2s"} | fields
        objects.append(resource("towline.dev/v1alpha1", "RepoConfig", style, spec))
    return to_yaml(*objects)
