# yaml-language-server: $schema=../config/schema.json
# Tries each new version of apps/shop on the Clusters that have the label `ring: canary`, and then on the rest.
apiVersion: towline.dev/v1alpha1
kind: ManifestSync
metadata:
  name: shop
spec:
  sourcePath: apps/shop
  defaultNamespace: shop
  clusters: {}
  rollout:
    stages:
      - {name: canary, clusters: {matchLabels: {ring: canary}}, soak: 2s}
    onFailure: rollback
