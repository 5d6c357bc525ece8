# `gpuwitness serve` on each node that has a GPU. See docs/install.md for what to adapt.

apiVersion: v1
kind: Namespace
metadata:
  name: gpuwitness
  labels:
    # The other levels forbid hostPID and SYS_ADMIN.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuwitness
  namespace: gpuwitness
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuwitness
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuwitness
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9847"
    spec:
      # The trace has the host's pids.
      hostPID: true
      # This runtime passes in the GPUs that NVIDIA_VISIBLE_DEVICES names. Asking for nvidia.com/gpu
      # would take one away from the jobs.
      runtimeClassName: nvidia
      automountServiceAccountToken: false
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      containers:
        - name: gpuwitness
          image: registry.example/gpuwitness:0.1.0
          args: ["serve", "--host", "0.0.0.0", "--port", "9847"]
          env:
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
          ports:
            - name: metrics
              containerPort: 9847
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 30
            timeoutSeconds: 5
            failureThreshold: 10
          resources:
            requests:
              cpu: 50m
              memory: 256Mi
            limits:
              memory: 1Gi
          securityContext:
            # Kubernetes gives an added capability only to root.
            runAsUser: 0
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: ["ALL"]
              # Without it the driver gives all other users' contexts as pid 0.
              add: ["SYS_ADMIN"]
---
# `serve` has no password, and its labels name users and pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gpuwitness
  namespace: gpuwitness
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: gpuwitness
  policyTypes: ["Ingress", "Egress"]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: metrics
