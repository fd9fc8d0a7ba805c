apiVersion: v2
name: anabranch
description: A job orchestrator for teams who run Kafka. It uses your own Kafka and PostgreSQL.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
