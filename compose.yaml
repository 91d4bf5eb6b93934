# `docker compose up` trains the demo's model and serves it. docs/operations.md has the variables.
name: widerank

services:
  redis:
    image: redis:7.4-alpine
    # It holds only what the store and the logs can rebuild, so nothing is saved.
    command: [redis-server, --save, "", --appendonly, "no"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 15
    restart: unless-stopped

  trainer:
    build: {context: ., dockerfile: docker/train.Dockerfile}
    environment:
      DATA_DIR: /data
      SPEC: ${SPEC:-}
      ITEMS: ${ITEMS:-}
      DEMO_ROWS: ${DEMO_ROWS:-120000}
    volumes:
      - models:/models
      - logs:/logs:ro
      - {type: bind, source: "${DATA_DIR:-.}", target: /data, read_only: true}

  service:
    build: {context: ., dockerfile: docker/serve.Dockerfile}
    environment:
      WIDERANK_REDIS_URL: redis://redis:6379
      WIDERANK_API_KEY: ${WIDERANK_API_KEY:-}
      WIDERANK_API_KEY_FILE: /secrets/api-key
      WIDERANK_ADMIN_KEY: ${WIDERANK_ADMIN_KEY:-}
      WIDERANK_LOG_DIR: ${LOG_IMPRESSIONS:+/logs}
      WIDERANK_LIVE_LOG_DIR: /logs
    ports:
      - 127.0.0.1:${PORTS:-8000}:8000
    volumes:
      - models:/models:ro
      - secrets:/secrets
      - logs:/logs
    deploy:
      replicas: ${REPLICAS:-1}
    depends_on:
      redis: {condition: service_healthy}
      trainer: {condition: service_completed_successfully}
    stop_grace_period: 30s
    restart: unless-stopped

volumes:
  models:
  secrets:
  logs:
