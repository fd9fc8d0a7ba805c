"""The formats of what Anabranch writes to Kafka.

A message carries the headers of `records.py`, and its outcome travels as one of the events of `events.py`. The status
changes that follow are packed for the outbox, and unpacked for the status topic, by `status_changes.py`. Other programs
rely on these formats, and `asyncapi.py` describes them as JSON Schema and AsyncAPI. `bitmaps.py` says which records
beyond a committed offset are settled.
"""
