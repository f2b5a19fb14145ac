# There are no default secrets: docs/operations.md says what to put in .env.
services:
  groundglass:
    build: .
    restart: unless-stopped
    # As long as a request may take, so that a stop drains.
    stop_grace_period: 310s
    environment:
      GROUNDGLASS_API_KEYS: ${GROUNDGLASS_API_KEYS:?set it in .env}
      GROUNDGLASS_ADMIN_KEYS: ${GROUNDGLASS_ADMIN_KEYS:-}
      GROUNDGLASS_DATABASE_URL: postgresql://groundglass@postgres/groundglass
      # Apart from the URL, where some characters would need escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      GROUNDGLASS_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis
    ports: ["127.0.0.1:8000:8000"]
    volumes: [groundglass:/data]
    cap_drop: [ALL]
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: groundglass
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, because the server that sets up a new volume listens on its socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, groundglass]
      interval: 5s
      retries: 12

  redis:
    image: redis:7
    restart: unless-stopped
    # It holds answers, so it writes nothing to disk.
    command:
      - redis-server
      - --save
      - ""
      - --maxmemory
      - 256mb
      - --maxmemory-policy
      - allkeys-lru
      - --requirepass
      - ${REDIS_PASSWORD:?set it in .env}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  prometheus:
    image: prom/prometheus:v2.53.4
    restart: unless-stopped
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana:/etc/grafana/provisioning:ro
      - grafana:/var/lib/grafana
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]
    depends_on: [prometheus]

volumes:
  groundglass:
  postgres:
  prometheus:
  grafana:
