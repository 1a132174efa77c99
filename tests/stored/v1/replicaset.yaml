apiVersion: towline.dev/v1alpha1
kind: ReplicaSet
metadata: {name: runner}
spec:
  selector: {matchLabels: {app: runner}}
  template:
    metadata: {labels: {app: runner}}
    spec: {containers: [{name: main, image: pause}]}
