"""Main jobs whose time is up: `valid_for`, `max_run_time` and the deadline."""

from ...schemas.jobs.ids import JobId
from ...schemas.jobs.operator_actions import enforce_deadline
from ...schemas.jobs.tree import Root
from ..database import Database
from ..jobs import operator_actions, trees

_DUE = "select root from anabranch.main_jobs where alarm <= anabranch.clock() order by alarm limit 200"


async def enforce(database: Database) -> int:
    """Returns how many jobs it looked at."""
    due = [JobId(row["root"]) for row in await database.fetch(_DUE)]
    if due:
        async with database.transaction() as connection:
            forest, nodes = await trees.load_jobs(connection, due)
            roots = [node for node in nodes if isinstance(node, Root)]
            overrun = [root for root in roots if root.stop_by is not None and root.stop_by <= forest.now]
            await operator_actions.abort_loaded(connection, forest, overrun, None, "it ran past its `max_run_time`")
            reports = [report for root in roots for report in enforce_deadline(forest, root)]
            await trees.apply(connection, forest, reports)
    return len(due)
