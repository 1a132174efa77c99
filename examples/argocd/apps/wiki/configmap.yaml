apiVersion: v1
kind: ConfigMap
metadata:
  name: wiki
data:
  title: The wiki
