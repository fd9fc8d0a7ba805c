"""The routes for resource queues.

A take comes to `queue_routes.py`. Requests that arrive together and ask the same of one queue share a transaction
through `batching.py`, and each runs alone if they cannot all be served alike. A take that finds nothing waits in
`long_poll.py`, where it holds no connection. One that times out has taken nothing. `withdrawing.py` undoes one
whose caller was cancelled. `import_routes.py` adds a file's rows.
"""
