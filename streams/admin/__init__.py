"""Creating topics, and asking Kafka about them.

`topic_definitions.py` reads `topics.yaml`, and `topics.py` creates what is missing. Only `partitions.py` adds
partitions. `positions.py` tells where topics begin and end and how far their readers have got, and `inspection.py` and
`topic_checks.py` serve the probes, the metrics and the doctor. The calls in `topics.py`, `partitions.py` and
`positions.py` block, so async code runs them in a thread. So do those in `existing.py`, which looks at other people's
topics and groups with the help of `group_listing.py` and `group_members.py`.
"""
