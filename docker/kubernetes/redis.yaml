# Redis holds only what the bucket can rebuild, so nothing is saved.
apiVersion: apps/v1
kind: Deployment
metadata: {name: widerank-redis}
spec:
  selector:
    matchLabels: {app: widerank-redis}
  strategy: {type: Recreate}
  template:
    metadata:
      labels: {app: widerank-redis}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4-alpine
          args: [redis-server, --save, "", --appendonly, "no", --maxmemory, 1500mb]
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec: {command: [redis-cli, ping]}
          livenessProbe:
            tcpSocket: {port: redis}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata: {name: widerank-redis}
spec:
  selector: {app: widerank-redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: widerank-redis}
spec:
  podSelector:
    matchLabels: {app: widerank-redis}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: widerank}
