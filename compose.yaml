# Everything on one machine, with one broker. See docs/operating.md.
name: anabranch

x-service: &service
  image: anabranch:0.2.0
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 45s
  environment: &environment
    ANABRANCH_KAFKA: kafka:9092
    ANABRANCH_DATABASE: postgresql://anabranch:${POSTGRES_PASSWORD:?choose a password of letters and digits}@postgres/anabranch
    ANABRANCH_URL: http://api:8080
    ANABRANCH_PROBE_PORT: "9090"
  depends_on:
    migrate: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9090/readyz')"]
    interval: 10s

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: anabranch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, anabranch]
      interval: 2s
      retries: 30

  kafka:
    image: apache/kafka:4.2.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes: [kafka:/var/lib/kafka/data]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      retries: 12

  migrate:
    <<: *service
    build: .
    pull_policy: build
    command: [migrate]
    restart: "no"
    healthcheck: {disable: true}
    depends_on:
      postgres: {condition: service_healthy}
      kafka: {condition: service_healthy}

  api:
    <<: *service
    command: [serve, api, --host, 0.0.0.0]
    ports: ["127.0.0.1:8080:8080"]
    environment:
      <<: *environment
      ANABRANCH_TOKEN: ${ANABRANCH_TOKEN:?choose the first admin's token}

  rollup:
    <<: *service
    command: [serve, rollup]

  triggers:
    <<: *service
    command: [serve, triggers]

  dispatcher:
    <<: *service
    command: [serve, dispatcher]

  worker:
    <<: *service
    command: [worker, "people:app"]
    volumes: ["./examples/image:/app:ro"]

volumes:
  postgres:
  kafka:
