"""The upkeep that the services repeat, most of it in the dispatcher.

`deadlines.py` deals with main jobs whose time is up, and `orphaned_subjobs.py` ends the waits that nobody will answer.
Both lock and change trees through `store/jobs/trees.py`. `retention.py` removes old rows in small batches, and
`frozen_transactions.py` ends the transactions of frozen processes that hold up trees. `isolating.py` keeps a fault in
one item from holding up the others. `removed_messages.py` notes when deleted trees published, and
`open_transactions.py` says how far back a reader of changes must look.
"""
