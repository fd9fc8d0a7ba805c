"""Resource queues.

`resources.py` adds resources, and `notifications.py` wakes the takes that wait for them. A take runs in `takes.py`,
which has `resource_search.py` lock the first matches and then writes the lease. Its holder extends, finishes or gives
back through `resource_leases.py`, which also ends the leases that have run out. `bulk_edits.py` changes many
resources at once, and `resource_history.py` says who took or edited one.

A resource's value and reference are in `resource_values`, and all else is in `resources`. While a plain take is young,
its lease holds those narrow rows instead, as `held_resources.py` describes.

Each queue has an advisory lock (`queues.locked`). Adds, plain takes and holders' writes share it, and a take skips the
rows that another has locked. Whatever needs the queue to stand still, or writes to rows that others hold, takes it
exclusively.

An add, a take and a finish each apply whole or not at all. A take that is repeated with its idempotency key gets the
same resources, or `LeaseLostError`. Ended leases are cleared away when a queue is opened, so no answer depends on when
the dispatcher last looked.
"""
