"""PostgreSQL: the migrations and all SQL, in a folder per subject.

A change opens a transaction in `database.py`, locks what its subject's folder describes, and writes with the helpers of
`sql.py`. Its idempotency key (`idempotency.py`) and the records that it causes in Kafka (`outbox.py`) commit in the
same transaction.

Every `Database.transaction` holds the schema's advisory lock in shared mode. A migration (`migrate.py`) takes that lock
exclusively, so the two cannot deadlock over tables. A statement outside a transaction can, and is then run again.

Times come from the database's clock. A notification only saves waiting and may be lost, so every listener also polls.
"""
