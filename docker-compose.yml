# Put POSTGRES_PASSWORD, REDIS_PASSWORD and FLOWER_PASSWORD in .env; see docs/deployment.md.

x-urls: &urls
  TASKQUEUES_DATABASE_URL: postgresql://service:${POSTGRES_PASSWORD:?set it in .env}@postgres/service
  TASKQUEUES_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

x-checks: &checks
  interval: 30s
  timeout: 15s
  start_period: 30s

x-role: &role
  build: .
  init: true
  restart: unless-stopped
  environment: *urls
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-pool: &pool
  <<: *role
  stop_grace_period: 1m
  healthcheck:
    <<: *checks
    test: [CMD, taskqueues, alive]

x-bot: &bot
  <<: *role
  stop_grace_period: 1m
  healthcheck:
    <<: *checks
    test: [CMD-SHELL, "celery -A workers inspect ping --timeout 5 --destination $$BOT@$$(hostname)"]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: service
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, which the image's first, temporary server does not offer.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, service]
      interval: 5s
      start_period: 30s

  redis:
    image: redis:8
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    command:
      - --requirepass
      - ${REDIS_PASSWORD:?set it in .env}
      - --maxmemory-policy
      - noeviction
      - --save
      - ""
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

  migrate:
    build: .
    environment: *urls
    command: taskqueues -A workers migrate
    depends_on:
      postgres: { condition: service_healthy }

  relay:
    <<: *role
    command: taskqueues -A workers relay
    healthcheck:
      <<: *checks
      test: [CMD, taskqueues, status, --here, relay]

  beat:
    <<: *role
    command: celery -A beat_schedule beat --loglevel=INFO --scheduler=celery.beat:Scheduler
    healthcheck:
      <<: *checks
      test: [CMD, taskqueues, status, --here, beat]

  flower:
    <<: *role
    command: taskqueues -A workers flower
    environment:
      <<: *urls
      FLOWER_ADDRESS: 0.0.0.0
      FLOWER_PORT: "5555"
      FLOWER_BASIC_AUTH: admin:${FLOWER_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      <<: *checks
      test:
        - CMD
        - python
        - -c
        - import os, urllib.request as r; r.urlopen(f"http://127.0.0.1:{os.environ['FLOWER_PORT']}/healthcheck")

  # Its port is published on loopback only. Put a proxy with TLS in front of it.
  gateway:
    <<: *role
    command: taskqueues -A workers gateway --behind-proxy
    environment: { <<: *urls, TASKQUEUES_GATEWAY_ADDRESS: 0.0.0.0 }
    ports: ["127.0.0.1:8555:8555"]
    healthcheck:
      <<: *checks
      test: [CMD, taskqueues, status, --here, gateway]

  update-bot-matches:
    <<: *pool
    command: python -m workers update-bot-matches

  rescan-matching-task-sets:
    <<: *pool
    command: python -m workers rescan-matching-task-sets

  system:
    <<: *pool
    command: python -m workers system

  default:
    <<: *pool
    command: python -m workers default

  gpu-bot:
    <<: *bot
    environment: { <<: *urls, BOT: gpu }
    command: >-
      celery -A workers worker --hostname=gpu@%h --concurrency=1 --loglevel=INFO --task-events
      --without-mingle --without-gossip --dimension os=Linux --dimension gpu=nvidia

  build-bot:
    <<: *bot
    environment: { <<: *urls, BOT: build }
    command: >-
      celery -A workers worker --hostname=build@%h --concurrency=2 --loglevel=INFO --task-events
      --without-mingle --without-gossip --dimension os=Linux --dimension cores=64

volumes:
  postgres:
