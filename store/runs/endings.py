"""What follows from the end of a tree, in the transaction that ends it."""

from itertools import groupby
from operator import attrgetter

from ...schemas.jobs.fold import Folded, Forest
from ...schemas.jobs.status import FINAL
from ...schemas.jobs.tree import Root
from ..database import Connection
from ..sql import Bulk, Write, array_text
from . import states, turn_checks

# Trees that ended alike share a row, so that one look at the triggers and the alerts serves them all.
_ENDED = {"flow": "text", "key": "text", "department": "text", "status": "anabranch.status", "roots": "text"}
_FOLLOW_UP = Bulk(
    """
    insert into anabranch.follow_ups as known (root, trigger, status)
    select unnest(roots::bigint[]), id, status from {rows}, lateral (
        select id from anabranch.triggers
        where after_flow = new.flow and due is not null and new.status::text = any(after_statuses)
            and new.department in (department, after_department) offset 0
    ) as following
    on conflict do nothing returning pg_notify('anabranch_follow_ups', '')
    """,
    _ENDED,
)
# A tree that ends well matters only if it may be a recovery. `offset 0` keeps each test a lookup by index.
_ALERT = Bulk(
    """
    insert into anabranch.tree_endings (root, flow, key, department, status)
    select root, flow, key, department, status from (
        select *, unnest(roots::bigint[]) as root from {rows} where exists (
            select from anabranch.alerts
            where watches_trees and coalesce(flow = new.flow, true) and coalesce(department = new.department, true)
        )
    ) as new where (
        status not in ('done', 'skipped')
        or exists (select from anabranch.failed_trees where root = new.root offset 0)
        or exists (select from anabranch.failed_trees where (flow, key) = (new.flow, new.key) and not followed offset 0)
        or exists (
            select from anabranch.tree_endings
            where (flow, key) = (new.flow, new.key) and status not in ('done', 'skipped') offset 0
        )
    )
    """,
    _ENDED,
)


async def after_fold(connection: Connection, forest: Forest, folded: Folded) -> list[Write]:
    """Saves the states of the trees that are now done, and returns the writes for turns, follow-ups and alerts.

    It adds to the job logs, so call it before the jobs' rows are made. Without a state to save it runs no statement.
    """
    ended = [
        node
        for node, previous in folded.touched
        if isinstance(node, Root) and node.status != previous and node.status in FINAL
    ]
    if not ended:
        return []
    leaving = [root for root in ended if root.status == "done" and "state" in (root.outcome.detail or ())]
    await states.save_left(connection, leaving, forest.now)
    # Only neighbours are grouped, since the alerts go by the order of the endings.
    alike = groupby(ended, attrgetter("flow", "concurrency_key", "department", "status"))
    rows = [(*shared, array_text([root.id.root for root in roots])) for shared, roots in alike]
    return turn_checks.for_jobs(ended) + _FOLLOW_UP(rows) + _ALERT(rows)
