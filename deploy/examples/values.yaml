# Values for the chart in production: your own Kafka and Redis, signed events, caps and alerts.
image:
  repository: registry.example.com/setpoint

settings:
  kafka: kafka-0.example.com:9093,kafka-1.example.com:9093,kafka-2.example.com:9093
  kafka_tls: true
  kafka_username: setpoint
  redis: rediss://redis.example.com:6379

secrets:
  signing_key: {name: setpoint, key: signing-key}
  http_token: {name: setpoint, key: http-token}
  kafka_password: {name: setpoint, key: kafka-password}
  redis_password: {name: setpoint, key: redis-password}

namespaces: [prod]

actuator:
  maxReplicas: 50

monitoring:
  prometheusOperator: true
  labels: {release: kube-prometheus-stack}
  grafanaDashboard: true
