"""The rollup, which folds the events topic into PostgreSQL, and the relay, which moves the outbox to Kafka.

`faust_driver.py` reads events from the offsets that PostgreSQL holds. `writer.py` queues them and commits whatever is
waiting, with the offsets after it, in one transaction. `outbox_relay.py` then publishes the status changes.

An event may be read twice, which changes nothing, but is never passed over unnoticed. An advisory lock lets one relay
at a time take the entries of a topic, or of one shard of the status changes. An entry is deleted only once Kafka has
acknowledged it, so it is published at least once.
"""
