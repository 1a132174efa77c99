# What towline needs for itself, whatever it applies.
apiVersion: v1
kind: ServiceAccount
metadata: {name: towline, namespace: towline}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: towline}
rules:
  - apiGroups: [towline.dev]
    resources: [syncrecords]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [syncrecords.towline.dev]
    verbs: [get]
  # Its UID identifies the cluster.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: towline}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: towline}
subjects: [{kind: ServiceAccount, name: towline, namespace: towline}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: towline, namespace: towline}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: towline, namespace: towline}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: towline}
subjects: [{kind: ServiceAccount, name: towline, namespace: towline}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: towline, namespace: default}
rules:
  # A record has no namespace, so its Events are here.
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [list, create]
  # So is the Lease of a RepoConfig that was first synced from outside the cluster.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: towline, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: towline}
subjects: [{kind: ServiceAccount, name: towline, namespace: towline}]
