apiVersion: batch/v1
kind: CronJob
metadata: {name: widerank-daily}
spec:
  schedule: 15 3 * * *
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A run that fails, or that the gate refuses, leaves its rankings to the next.
      backoffLimit: 0
      activeDeadlineSeconds: 72000
      template:
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: daily
              image: widerank-trainer:0.2.0
              args: [widerank, daily, /spec/spec.yaml, --days-dir, $(DAYS_DIR)]
              envFrom:
                - configMapRef: {name: widerank}
                - secretRef: {name: widerank}
              env:
                - {name: XDG_CACHE_HOME, value: /tmp/cache}
                - {name: MPLCONFIGDIR, value: /tmp/matplotlib}
                - {name: KERAS_HOME, value: /tmp/keras}
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {cpu: "4", memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: scratch, mountPath: /tmp}
                - {name: spec, mountPath: /spec}
          volumes:
            - {name: scratch, emptyDir: {sizeLimit: 50Gi}}
            - {name: spec, configMap: {name: widerank-spec}}
