"""Runs receivers.

`manager.py` keeps a `runner.py` going for each receiver of this process. A record from the consumer group becomes a
`Delivery` (`delivery.py`) and waits in the executor. `abort_cache.py` drops it if an operator has aborted its job, and
otherwise `calling.py` calls the handler. `outcome_reporter.py` sends the outcome to the events topic.

Kafka gives a partition to one member of the group, which keeps each key in one process. A record is settled only once
Kafka has its final outcome, so a crash may repeat a message but cannot lose one. `retry_guard.py` keeps an operator's
retry from writing over a later message of its key, and `poison.py` fails a message that kills its worker.
`pending_retries.py` lets a subjob's latest retry replace the others. `reading_reports.py` says where repeats may begin,
and `mended_payloads.py` keeps a repeat from undoing a correction. On an existing topic, `positions.py` finds which
message each record is.
"""
