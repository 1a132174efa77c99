apiVersion: apps/v1
kind: Deployment
metadata:
  name: towline
  namespace: towline
  labels: {app.kubernetes.io/name: towline}
spec:
  # One leads each RepoConfig, and the other stands by.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: towline}
  template:
    metadata:
      labels: {app.kubernetes.io/name: towline}
    spec:
      serviceAccountName: towline
      # The Service would add variables named TOWLINE_*, as towline's flags are.
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: towline}
          # Or the pods of the old revision would count, and a rollout could end with both on one node.
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: towline
          # No image is published: build one from the Dockerfile.
          image: localhost/towline:0.1.0
          args: [run, --config, /etc/towline/config, --listen, "0.0.0.0:8080"]
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            # kustomize, Helm and sops count too.
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/towline/config, readOnly: true}
            - {name: secrets, mountPath: /etc/towline/secrets, readOnly: true}
            - {name: work, mountPath: /var/cache/towline}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: secrets
          secret: {secretName: towline, optional: true, defaultMode: 0440}
        - name: config
          configMap: {name: towline}
        - name: work
          emptyDir: {}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: towline
  namespace: towline
  labels: {app.kubernetes.io/name: towline}
spec:
  selector: {app.kubernetes.io/name: towline}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: towline, namespace: towline}
spec:
  maxUnavailable: 1
  # A towline that cannot start must not block the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: towline}
