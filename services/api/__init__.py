"""The HTTP API, with the routes in a folder per subject.

`main.py` builds the app from the `router` of every module here, which `routers.py` finds.

A request passes `prefix.py` and then `middleware.py`, which checks its credential and limits its body. The body is
parsed once, and `bodies.py` hands that value to the route. The route states what it asks of its caller with an argument
from `permissions.py`, and a test holds every route to that. It calls `store/` with what `state.py` holds, and
`problems.py` turns an error into an RFC 9457 problem, with the words of `field_errors.py`.
`conditions.py` gives every named thing its ETag, and checks conditional requests.
"""
