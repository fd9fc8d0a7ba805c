"""Kafka: producing, consuming, the rollup and the outbox relay."""
