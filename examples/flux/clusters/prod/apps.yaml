# Applies the folder apps/hello once the Namespace exists, and fills in ${environment}.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: hello
  namespace: flux-system
spec:
  interval: 10m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./apps/hello
  prune: true
  targetNamespace: hello
  dependsOn: [{name: infrastructure}]
  postBuild:
    substitute: {environment: prod}
