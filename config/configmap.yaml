apiVersion: v1
kind: ConfigMap
metadata: {name: towline, namespace: towline}
data:
  # Replace this. Nobody can own the host, so nobody gains the cluster if you forget.
  config.yaml: |
    apiVersion: towline.dev/v1alpha1
    kind: RepoConfig
    metadata:
      name: default
    spec:
      repo: https://git.invalid/fleet.git
