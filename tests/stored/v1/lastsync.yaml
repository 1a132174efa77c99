apiVersion: towline.dev/v1alpha1
kind: ManifestSync
metadata:
  name: web
status:
  pausedUntil: "2030-01-02T15:04:05Z"
  pinnedImages:
  - image: ghcr.io/acme/web:latest
    newImage: ghcr.io/acme/web:latest@sha256:0a
  sourceCommit: 9c1185a5c5e9fc54612808977ee8f548b2258d31
  sourceUrl: https://github.com/acme/web/tree/9c1185a5c5e9fc54612808977ee8f548b2258d31
