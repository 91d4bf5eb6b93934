apiVersion: apps/v1
kind: Deployment
metadata: {name: widerank}
spec:
  replicas: 2
  selector:
    matchLabels: {app: widerank}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: widerank}
    spec:
      enableServiceLinks: false
      # The pause below, 20 s for requests in flight, and then the last impressions.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: service
          image: widerank-service:0.2.0
          ports:
            - {name: http, containerPort: 8000}
          envFrom:
            - configMapRef: {name: widerank}
            - secretRef: {name: widerank}
          env:
            - {name: WIDERANK_REDIS_URL, value: "redis://widerank-redis:6379"}
            - {name: XDG_CACHE_HOME, value: /tmp/cache}
            - {name: WIDERANK_WORKERS, value: "2"}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # It answers on while the cluster takes it out of the Service.
            preStop:
              exec: {command: [sleep, "10"]}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {sizeLimit: 10Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: widerank}
spec:
  selector: {app: widerank}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: widerank}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: widerank}
