# The root of an app of apps. With Argo CD, this is the file that you would give to `kubectl apply`.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: root
  namespace: argocd
spec:
  project: default
  source: {repoURL: https://example.com/fleet.git, targetRevision: HEAD, path: applications}
  destination: {name: in-cluster, namespace: argocd}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
