"""Creating main jobs."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, get_args

from asyncpg import UniqueViolationError

from ...schemas.access import Caller
from ...schemas.errors import AnabranchError, BusyError, FlowNotFoundError
from ...schemas.jobs.fold import Forest, fold
from ...schemas.jobs.ids import JobId, RootRef
from ...schemas.jobs.models import JobInfo, JobRequest, Launch
from ...schemas.jobs.parameters import check_params, concurrency_key_of
from ...schemas.jobs.reports import RootReport
from ...schemas.jobs.tree import RUN_PROVISIONAL, Outcome, Root
from ...schemas.registry.models import Flow, FlowSpec
from ...schemas.values.encoding import SECOND, encode
from .. import outbox
from ..database import KEPT_PLANS, Connection, Database
from ..idempotency import Key, Reply, new_key_writes, once, once_each
from ..registry import flows
from ..runs import states, turn_checks, turns
from ..sql import Bulk, Write, write
from .job_reads import describe_root
from .job_rows import SAVED_ROOT, root_row

WAKE_ROBOTS = (
    "case when not external then pg_notify(case when esb then 'anabranch_calls' else 'anabranch_ready' end, '') end"
)
"""For the `returning` of a statement that lets main jobs wait for a robot or the dispatcher."""


class _JobColumns(NamedTuple):
    """The columns of a main job that its request and its flow settle."""

    flow: str
    flow_version: int | None
    max_attempts: int
    esb: bool
    allowance: int
    launch: str
    scheduled: int | None
    department: str
    priority: int
    external: bool
    standalone: bool
    for_robot: str | None
    for_group: str | None
    max_run_time: int | None
    record_screen: bool
    params: bytes
    metadata: bytes
    traceparent: str | None
    concurrency_key: str
    takes_turns: bool
    after_root: int | None
    after_job: bytes | None


_Made = tuple[Root, _JobColumns]

_SQL_TYPES: dict[object, str] = {str: "text", int: "bigint", bool: "boolean", bytes: "bytea"}
_GIVEN = {name: _SQL_TYPES[(*get_args(kind), kind)[0]] for name, kind in _JobColumns.__annotations__.items()}
_INSERT = Bulk(
    f"insert into anabranch.main_jobs ({{columns}}) select * from {{rows}} returning {WAKE_ROBOTS}",
    _GIVEN | {"created": "bigint", "expires": "bigint"} | SAVED_ROOT,
)
# The ids are led by the time, so that none is given out again after a restore from backup.
# The planner cannot see the count, or it would plan the statement anew for each start.
_IDS_AND_FLOWS = f"""
    select now, case when row_number() over () = 1 then ids end as ids, known.* from (
        select anabranch.clock() as now, array(
            select (anabranch.clock() / 1000) << 20 | nextval('anabranch.main_job_numbers') % (1 << 20)
            from generate_series(1, (select $2::integer))
        ) as ids offset 0
    ) as fresh left join ({flows.ACTIVE}) as known on true
"""
_UNREGISTERED = FlowSpec()


class Start(NamedTuple):
    request: JobRequest
    caller: Caller
    """Whose departments count, and whose name goes in the job log."""
    launch: Launch = "manual"
    scheduled: int | None = None
    key: Key | None = None
    standalone: bool = False
    """Its `flow` is only a label, even if a flow of that name is registered."""
    busy: Mapping[str, str] = {}
    """By department: why it is to be refused, unless its key shows that it was accepted before."""
    traceparent: str | None = None
    after: JobInfo | None = None
    """The job whose end starts it."""


def opening_report(root: RootRef, now: int, by: str, *, external: bool) -> RootReport:
    """How a run begins: it waits for a robot, unless the caller is the scenario."""
    if external:
        return RootReport(root, Outcome(RUN_PROVISIONAL, 1, "running"), now, now, by)
    return RootReport(root, Outcome(RUN_PROVISIONAL, 0, "retry" if root.run else "new"), now, None, by)


async def start_jobs(database: Database, starts: Sequence[Start]) -> list[Reply]:
    """Once per key: for each start its job as JSON, or the reason that it has none."""

    def replies(made: Sequence[_Made | AnabranchError]) -> list[Reply]:
        return [job if isinstance(job, AnabranchError) else _describe(*job).model_dump_json().encode() for job in made]

    async def create(new: list[int]) -> list[Reply]:
        return replies(await insert_jobs(connection, [starts[index] for index in new]))

    keys = [start.key for start in starts]
    if simple := await _start_simply(database, starts, keys, replies):
        return list(simple)
    async with database.transaction(KEPT_PLANS) as connection:
        return await once_each(connection, keys, create)


async def start_together(database: Database, starts: Sequence[Start], key: Key | None) -> bytes:
    """All of them or none. Returns `Started` as JSON."""

    def reply(made: Sequence[_Made | AnabranchError]) -> bytes:
        ids: list[str] = []
        for index, job in enumerate(made):
            if isinstance(job, AnabranchError):
                job.args = (f"job {index}: {job}",)
                raise job
            ids.append(str(job[0].id))
        return encode({"ids": ids})

    async def create() -> bytes:
        return reply(await insert_jobs(connection, starts))

    if simple := await _start_simply(database, starts, [key], lambda made: [reply(made)]):
        return simple[0]
    async with database.transaction(KEPT_PLANS) as connection:
        return await once(connection, key, create)


async def create_jobs(connection: Connection, starts: Sequence[Start]) -> list[JobInfo]:
    """Inside a transaction, which must be rolled back if this raises the reason that a start has no job."""
    made = await insert_jobs(connection, starts)
    if refusals := [job for job in made if isinstance(job, AnabranchError)]:
        raise refusals[0]
    return [_describe(*job) for job in made if not isinstance(job, AnabranchError)]


async def _start_simply(
    database: Database,
    starts: Sequence[Start],
    keys: Sequence[Key | None],
    replies: Callable[[Sequence[_Made | AnabranchError]], Sequence[Reply]],
) -> list[bytes] | None:
    """The usual case, in one read and one write with no transaction around them. None means that it stored nothing.

    A key that was used before needs the transaction. So does a refusal, since its key may have been accepted before,
    and an `external` job, which begins at once.
    """

    async def attempt(connection: Connection) -> list[bytes] | None:
        made, writes = await _prepare(connection, starts)
        if any(isinstance(job, AnabranchError) for job in made):
            return None
        answers = [reply for reply in replies(made) if isinstance(reply, bytes)]
        try:
            await write(connection, writes + new_key_writes(zip(keys, answers, strict=True)))
        except UniqueViolationError:  # A used key.
            return None
        return answers

    if any(start.request.external for start in starts):
        return None
    return await database.without_transaction(attempt)


async def insert_jobs(connection: Connection, starts: Sequence[Start]) -> list[_Made | AnabranchError]:
    """Inside a transaction: for each start its job, or the reason that it has none."""
    made, writes = await _prepare(connection, starts)
    await write(connection, writes)
    jobs = [job for job in made if not isinstance(job, AnabranchError)]
    await states.begin(connection, [root.id.root for root, given in jobs if given.external and given.flow_version])
    return made


async def _prepare(connection: Connection, starts: Sequence[Start]) -> tuple[list[_Made | AnabranchError], list[Write]]:
    found = await connection.fetch(_IDS_AND_FLOWS, list({start.request.flow for start in starts}), len(starts))
    (now, ids, *_), known = found[0], {row["flow"]: flows.read_flow(row) for row in found if row["flow"]}
    forest, made = Forest(now), list[_Made | AnabranchError]()
    reports, rows = list[RootReport](), list[_Made]()
    for start, number in zip(starts, ids, strict=True):
        try:
            given = _given(start, known.get(start.request.flow))
            root = Root(JobId(number), flow=given.flow, department=given.department, created=now)
            if given.takes_turns or given.concurrency_key:
                root.concurrency_key, root.takes_turns = given.concurrency_key, given.takes_turns
                root.queued = given.takes_turns and not given.external
                if given.takes_turns and given.external:
                    await turns.take_now(connection, root)
        except AnabranchError as error:
            made.append(error)
            continue
        forest.roots[number] = root
        root.expires = (valid_for := _micros(start.request.valid_for)) and now + valid_for
        root.allowance, root.deadline = given.allowance, (root.expires or now) + given.allowance
        root.max_run_time = given.max_run_time
        reports.append(opening_report(root.ref, now, start.caller.name, external=given.external))
        rows.append((root, given))
        made.append((root, given))
    folded = fold(forest, reports)
    inserts = _INSERT([(*given, now, root.expires, *root_row(root)) for root, given in rows])
    return made, inserts + turn_checks.for_jobs(forest.roots.values()) + outbox.status_writes(forest, folded)


def _describe(root: Root, given: _JobColumns) -> JobInfo:
    return describe_root(root, given._asdict() | {"now": root.created, "claims": 0, "robot": None})


def _given(start: Start, flow: Flow | None) -> _JobColumns:
    request, caller = start.request, start.caller
    if start.standalone or (flow is not None and not caller.sees(flow.department)):
        flow = None
    if flow is not None:
        check_params(flow, request.params)
    elif not request.external:
        raise FlowNotFoundError(
            f"there is no flow {request.flow!r}: start a worker that has it, or run it yourself with `external`"
        )
    department = request.department or (flow.department if flow else caller.departments[0])
    caller.require_department(department)
    if department in start.busy:
        raise BusyError(start.busy[department])
    spec, esb = flow or _UNREGISTERED, bool(flow and flow.url and not request.external)
    return _JobColumns(
        *(request.flow, flow and flow.version, spec.max_attempts, esb, _micros(spec.deadline) or 1),
        *(start.launch, start.scheduled, department, request.priority, request.external, start.standalone),
        *((None, None) if esb else (request.robot, request.group)),
        *(_micros(request.max_run_time), request.record_screen, encode(request.params), encode(request.metadata)),
        *(start.traceparent, concurrency_key_of(spec, request.params), spec.concurrency is not None),
        *((JobId.parse(start.after.id).root, encode(start.after)) if start.after else (None, None)),
    )


def _micros(seconds: float | None) -> int | None:
    return None if seconds is None else max(int(seconds * SECOND), 1)
