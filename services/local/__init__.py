"""Real Kafka and PostgreSQL on this machine, for `demo`, `dev` and the tests."""
