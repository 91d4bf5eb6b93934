# `docker compose up` trains the demo's model and serves it. docs/deployment.md has the variables.
name: widerank

x-build: &build
  context: .
  dockerfile: docker/Dockerfile
  args:
    PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.11-slim-bookworm}
    OFFLINE: ${OFFLINE:-}

x-training: &training
  build: {<<: *build, target: train}
  init: true
  environment:
    SPEC: ${SPEC:-}
    ITEMS: ${ITEMS:-}
    DEMO_ROWS: ${DEMO_ROWS:-120000}
    DAILY_AT: ${DAILY_AT:-03:15}
    DAILY_ARGS: ${DAILY_ARGS:-}
  volumes:
    - models:/models
    - logs:/logs
    - days:/days
    - {type: bind, source: "${DATA_DIR:-.}", target: /data, read_only: true}

services:
  proxy:
    image: ${HAPROXY_IMAGE:-haproxy:3.0-alpine}
    command: [haproxy, -W, -db, -f, /usr/local/etc/haproxy/haproxy.cfg]
    ports:
      - 127.0.0.1:${PORTS:-8000}:8000
    volumes:
      - ./docker/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    depends_on: [service]
    restart: unless-stopped

  service:
    build: {<<: *build, target: serve}
    environment:
      WIDERANK_REDIS_URL: redis://redis:6379
      WIDERANK_API_KEY: ${WIDERANK_API_KEY:-}
      WIDERANK_API_KEY_FILE: /secrets/api-key
      WIDERANK_ADMIN_KEY: ${WIDERANK_ADMIN_KEY:-}
      WIDERANK_LOG_DIR: ${LOG_IMPRESSIONS:+/logs}
      WIDERANK_LIVE_LOG_DIR: /logs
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

  redis:
    image: ${REDIS_IMAGE:-redis:7.4-alpine}
    # It holds only what the store and the logs can rebuild, so nothing is saved. It has no published port.
    command: [redis-server, --save, "", --appendonly, "no", --protected-mode, "no"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 15
    restart: unless-stopped

  trainer: *training

  daily:
    <<: *training
    profiles: [daily]
    command: [train-daily]
    depends_on:
      trainer: {condition: service_completed_successfully}
    restart: unless-stopped

volumes:
  models:
  secrets:
  logs:
  days:
