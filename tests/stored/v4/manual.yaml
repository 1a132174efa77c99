{apiVersion: v1, kind: ConfigMap, metadata: {name: manual}, data: {value: one}}
