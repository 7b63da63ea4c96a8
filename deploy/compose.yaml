# The whole system on one machine, acting on a simulated cloud:
#   docker compose -f deploy/compose.yaml up --build
# Nothing here has a password, so every port is published on loopback only.
name: setpoint

x-setpoint: &setpoint
  build: ..
  environment:
    SETPOINT_KAFKA: kafka:19092
    SETPOINT_REDIS: redis:6379
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8080/readyz')"]
    interval: 5s
    start_period: 1m

services:
  worker:
    <<: *setpoint
    command: [serve, --http, "0.0.0.0:8080"]
    ports: ["127.0.0.1:8080:8080"]

  actuator:
    <<: *setpoint
    command: [actuate, simulated, --http, "0.0.0.0:8080"]

  # SCRAPE=chat/llm=http://gpu-1:8000 docker compose -f deploy/compose.yaml --profile scrape up
  scraper:
    <<: *setpoint
    profiles: [scrape]
    command: scrape --http 0.0.0.0:8080 ${SCRAPE:-}

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_HEAP_OPTS: -Xmx512m
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/19092"]
      interval: 3s
      start_period: 2m

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes"]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 3s

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    configs:
      - {source: prometheus, target: /etc/prometheus/prometheus.yml}
    volumes: ["./chart/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/setpoint.json
    ports: ["127.0.0.1:3000:3000"]
    configs:
      - {source: grafana, target: /etc/grafana/provisioning/datasources/prometheus.yaml}
    volumes: ["./chart/files/dashboard.json:/etc/grafana/setpoint.json:ro"]
    restart: unless-stopped

configs:
  prometheus:
    content: |
      global: {scrape_interval: 10s}
      rule_files: [alerts.yaml]
      scrape_configs:
        - job_name: setpoint
          dns_sd_configs:
            - {names: [worker, actuator, scraper], type: A, port: 8080}
  grafana:
    content: |
      apiVersion: 1
      datasources:
        - {name: Prometheus, type: prometheus, access: proxy, url: "http://prometheus:9090", isDefault: true}

volumes:
  kafka:
  redis:
