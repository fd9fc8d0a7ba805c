"""The dispatcher's loops for what earlier runs, lifted aborts, later messages and turns leave to be done in a tree."""

from functools import partial

from ...store.database import NotifyListener
from ...store.maintenance import removed_flows
from ...store.runs import turns
from ...streams.background.supervisor import Loop, every
from ..jobs import replays
from ..jobs.retries import send_dropped_messages
from ..platform import Platform
from .clearing import Clearing
from .earlier_runs import EarlierRuns
from .message_copies import copy_due

_SECONDS = 0.5


def loops(platform: Platform) -> dict[str, Loop]:
    database = platform.database
    earlier, clearing = EarlierRuns(database, platform.progress), Clearing(platform)
    listener = NotifyListener(database, "anabranch_turns")

    return {
        "passing_turns": every(_SECONDS, partial(turns.pass_on, database), listener.wait),
        "listening_for_turns": listener.listen,
        "ending_waits_for_removed_flows": every(2 * _SECONDS, partial(removed_flows.end_waiting_jobs, database)),
        "accounting_for_earlier_runs": every(_SECONDS, earlier.account),
        "draining_unclosed_sources": every(2 * _SECONDS, earlier.drain),
        "sending_dropped_messages": every(_SECONDS, partial(send_dropped_messages, platform)),
        "copying_failed_messages": every(4 * _SECONDS, partial(copy_due, platform)),
        "replaying": every(_SECONDS, partial(replays.send_portion, platform)),
        "reviewing_failed_trees": every(_SECONDS, clearing.review_trees),
        "clearing_outdated_failures": every(4 * _SECONDS, clearing.clear_outdated),
    }
