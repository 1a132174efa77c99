# yaml-language-server: $schema=../config/schema.json
# Keeps the node-exporter Service on every cluster. A RepoConfig that selects `binding: system` picks it up.
apiVersion: towline.dev/v1alpha1
kind: ManagedService
metadata:
  name: node-exporter
  namespace: monitoring
  labels: {binding: system}
spec:
  clusters: {}
  template:
    metadata:
      labels: {app: node-exporter, cluster: "${towline.cluster.name}"}
    spec:
      type: ClusterIP
      selector: {app: node-exporter}
      ports: [{name: metrics, port: 9100}]
