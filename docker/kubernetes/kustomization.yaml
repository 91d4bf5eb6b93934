# The service, Redis and the daily job, with the store and the logs in a bucket. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [service.yaml, redis.yaml, daily.yaml]
configMapGenerator:
  - name: widerank
    literals:
      - WIDERANK_STORE=s3://my-bucket/models
      - WIDERANK_LOG_DIR=s3://my-bucket/logs
      - DAYS_DIR=s3://my-bucket/days
