apiVersion: towline.dev/v1alpha1
kind: RepoConfig
metadata: {name: prod}
spec:
  repo: http://127.0.0.1:33497/fleet.git?ref=main
  globs: [docs.yaml]
  selectors: [{matchExpressions: [{key: env, operator: NotIn, values: [dev]}]}]
