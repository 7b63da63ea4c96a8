"""Real servers on loopback, for tests and benchmarks. Each is a context manager: `with Kafka() as kafka: ...`."""

from support.servers.fetch import Unavailable, program
from support.servers.kafka import Kafka, SecureKafka
from support.servers.kafka_cluster import KafkaCluster
from support.servers.kubernetes import Kubernetes
from support.servers.process import Process, free_port, wait_until
from support.servers.prometheus import Prometheus
from support.servers.redis import Redis, RedisCluster, SecureRedis

__all__ = [
    "Kafka",
    "KafkaCluster",
    "Kubernetes",
    "Process",
    "Prometheus",
    "Redis",
    "RedisCluster",
    "SecureKafka",
    "SecureRedis",
    "Unavailable",
    "free_port",
    "program",
    "wait_until",
]
