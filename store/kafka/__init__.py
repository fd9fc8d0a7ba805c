"""What PostgreSQL remembers about Kafka, so that a loss there is noticed.

`topics.py` keeps each topic's id, and a new id starts that topic's readers over. `group_offsets.py` keeps a copy of
each receiver's commits, with the id of the topic that they count in. Records that a reader never got are noted in
`lost_records.py`, those that it could not understand in `rejected.py`, and those that killed their worker in
`poison_messages.py`. `lost_repeats.py` fails the subjobs that a loss has left behind an earlier message of their key,
and `readings.py` those that it may have. `run_floor.py` makes a later delivery outrank an earlier one even if the
clock is put back. `mistakes.py` tells a job of the rejected records that name it, and `message_copies.py` keeps the
messages of failures that were reported without one. `stored_messages.py` reads the copies back, and keeps the payloads
that operators mend.
"""
