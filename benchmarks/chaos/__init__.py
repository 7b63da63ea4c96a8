"""Workers on real Kafka and Redis, under load, while they and the servers are killed. See docs/benchmarks.md."""
