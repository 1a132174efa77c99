# Generates one Application for each folder in apps, each with a namespace of its own.
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata:
  name: apps
  namespace: argocd
spec:
  goTemplate: true
  goTemplateOptions: [missingkey=error]
  generators:
    - git:
        repoURL: https://example.com/fleet.git
        revision: HEAD
        directories: [{path: apps/*}]
  template:
    metadata:
      name: "{{ .path.basename }}"
    spec:
      project: default
      source: {repoURL: https://example.com/fleet.git, targetRevision: HEAD, path: "{{ .path.path }}"}
      destination: {name: in-cluster, namespace: "{{ .path.basename }}"}
      syncPolicy:
        automated: {prune: true, selfHeal: true}
        syncOptions: [CreateNamespace=true]
