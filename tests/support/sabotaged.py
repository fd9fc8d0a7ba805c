"""`anabranch` with two safeguards taken out, so that the checker has something to find."""

from anabranch.services.cli.main import main
from anabranch.store import resource_leases
from anabranch.streams.window import Window

HOLDS_THE_LEASE = "write_lock = $3 or (write_lock is null and holder = $3 and not settled)"
assert HOLDS_THE_LEASE in resource_leases._FINISH
resource_leases._FINISH = resource_leases._FINISH.replace(HOLDS_THE_LEASE, "true")

# An offset is committed as soon as its record is read.
Window.checkpoint = lambda window: (window._next, "")

main()
