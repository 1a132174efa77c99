# `towline install` prints these same files. docs/install.md has an overlay that sets the image and the config.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - crd.yaml
  - rbac.yaml
  - cluster-admin.yaml
  - configmap.yaml
  - deployment.yaml
