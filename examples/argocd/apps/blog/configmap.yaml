apiVersion: v1
kind: ConfigMap
metadata:
  name: blog
data:
  title: The blog
