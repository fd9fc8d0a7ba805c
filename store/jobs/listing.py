"""Lists of jobs: main jobs, then sources, then receiver subjobs, and in each the newest tree first."""

from ...schemas.access import Caller
from ...schemas.errors import InvalidError, JobNotFoundError
from ...schemas.jobs.ids import JobId, Kind, first_root_at
from ...schemas.jobs.models import JobFilter, JobInfo, JobQuery
from ...schemas.kafka.records import stored_key
from ...schemas.paging import Page
from ...schemas.values.encoding import SECOND, to_micros
from ..database import Database, Row
from ..sql import Arguments, transpose
from .blocks import BUCKET, packed, subjobs
from .job_reads import COLUMNS, JOINS, KEYS, TABLES, describe_rows
from .search_index import UNINDEXED, holding

_KINDS: tuple[Kind, ...] = "main", "source", "receiver"
_SOURCES_AT_ONCE = 4000
# A retry starts a subjob anew. Its history, which is JSON, then begins with the time of its creation.
_SUBJOB_CREATED = "least(job.started, substring(encode(substring(job.history for 24), 'escape'), '[0-9]+')::bigint)"


async def list_jobs(database: Database, caller: Caller, query: JobQuery) -> Page[JobInfo]:
    try:
        after = JobId.parse(query.cursor) if query.cursor else None
    except JobNotFoundError:
        raise InvalidError("the cursor is not one that this list gave") from None
    items: list[JobInfo] = []
    for kind in _KINDS[_KINDS.index(after.kind) if after else 0 :]:
        if (room := query.limit + 1 - len(items)) and _may_match(query, kind):
            start = after if after and after.kind == kind else None
            items += describe_rows(kind, await _find(database, caller, query, kind, start, room, COLUMNS[kind]))
    return query.page(items, lambda job: job.id)


async def list_ids(database: Database, caller: Caller, wanted: JobFilter, limit: int) -> list[JobId]:
    ids: list[JobId] = []
    for kind in _KINDS:
        if (room := limit - len(ids)) and _may_match(wanted, kind):
            ids += [JobId(*row) for row in await _find(database, caller, wanted, kind, None, room, _key(kind))]
    return ids


async def _find(
    database: Database, caller: Caller, wanted: JobFilter, kind: Kind, after: JobId | None, limit: int, columns: str
) -> list[Row]:
    if kind == "receiver" and wanted.status in (None, "done"):
        return await _find_by_source(database, caller, wanted, after, limit, columns)
    # Blocks come first, so that a subjob that is unpacked meanwhile is not missed.
    in_blocks = kind == "receiver" and wanted.status == "skipped"
    rows = await _find_in_blocks(database, caller, wanted, after, limit, columns) if in_blocks else []
    arguments, job = Arguments(), "main" if kind == "main" else "job"
    conditions = [*_of_tree(arguments, caller, wanted, kind, job), *_of_job(arguments, wanted, kind)]
    if after:
        conditions.append(f"({_key(kind)}) < {arguments.add_row(after[: len(KEYS[kind])])}")
    order = ", ".join(f"{job}.{column} desc" for column in KEYS[kind])
    query = f"select {columns} from {TABLES[kind]} {JOINS[kind]} where {' and '.join(conditions)} order by {order}"
    rows += await database.search(f"{query} limit {limit}", *arguments)
    if not in_blocks:
        return rows
    found = {tuple(row[name] for name in KEYS[kind]): row for row in rows}
    return [found[key] for key in sorted(found, reverse=True)[:limit]]


async def _find_in_blocks(
    database: Database, caller: Caller, wanted: JobFilter, after: JobId | None, limit: int, columns: str
) -> list[Row]:
    """For a status that blocks are indexed by. It opens one bucket after another, until it has enough."""
    arguments, bucket = Arguments(), "job.root, job.source, job.receiver, job.bucket"
    blocks = [*_of_tree(arguments, caller, wanted, "receiver", "job"), *_of_block(arguments, wanted)]
    each = _of_job(arguments, wanted, "receiver")
    if wanted.receiver:
        blocks.append(f"job.receiver = {arguments.add(wanted.receiver)}")
    if after:
        blocks.append(f"({bucket}) <= {arguments.add_row((*after[:3], after.seq // BUCKET))}")
        each.append(f"({_key('receiver')}) < {arguments.add_row(after)}")
    query = f"""
        select found.* from (
            select distinct {bucket} from anabranch.subjob_blocks as job
            join anabranch.main_jobs as main on main.root = job.root
            where {" and ".join(blocks)} order by 1 desc, 2 desc, 3 desc, 4 desc
        ) as near, lateral (
            select {columns} from {packed(f"({bucket}) = (near.root, near.source, near.receiver, near.bucket)")} as job
            {JOINS["receiver"]} where {" and ".join(each)} order by job.seq desc offset 0
        ) as found limit {limit}
    """
    return await database.search(query, *arguments)


async def _find_by_source(
    database: Database, caller: Caller, wanted: JobFilter, after: JobId | None, limit: int, columns: str
) -> list[Row]:
    """Subjobs have no index but their key. So find the sources that can hold a match, and look only inside those."""
    rows: list[Row] = []
    # A key just above the cursor's source, since that source may hold more.
    below, count = after and (after.root, after.source + 1), min(limit, _SOURCES_AT_ONCE)
    while len(rows) < limit and (sources := await _candidates(database, caller, wanted, below, count)):
        arguments = Arguments(transpose(sources))
        room, place = limit - len(rows), "root = wanted.root and source = wanted.source"
        if wanted.receiver:
            place += f" and receiver = {arguments.add(wanted.receiver)}"
        each = ["job.deleted is null", *_of_job(arguments, wanted, "receiver")]
        blocks = ["true", *_of_block(arguments, wanted)]
        if after:
            same = f"(wanted.root, wanted.source) = {arguments.add_row(after[:2])}"
            receiver = f"case when {same} then {arguments.add(after.receiver)} else '~' end"
            each.append(f"(job.receiver, job.seq) < ({receiver}, {arguments.add(after.seq)})")
            blocks.append(f"(receiver, bucket) <= ({receiver}, {arguments.add(after.seq // BUCKET)})")
        query = f"""
            select {columns} from (
                select job.* from unnest($1::bigint[], $2::bigint[]) as wanted (root, source),
                    lateral {subjobs(place, " and ".join(each), " and ".join(blocks), "desc", room)} as job
                limit {room}
            ) as job {JOINS["receiver"]} order by job.root desc, job.source desc, job.receiver desc, job.seq desc
        """
        rows += await database.search(query, *arguments)
        if len(sources) < count:
            break
        below, count = sources[-1], min(count * 4, _SOURCES_AT_ONCE)
    return rows


async def _candidates(
    database: Database, caller: Caller, wanted: JobFilter, below: tuple[int, int] | None, count: int
) -> list[tuple[int, int]]:
    arguments = Arguments()
    conditions = _of_tree(arguments, caller, wanted, "receiver", "job")
    if below:
        conditions.append(f"(job.root, job.source) < {arguments.add_row(below)}")
    if wanted.min_duration:
        conditions.append(f"job.longest >= {arguments.add(int(wanted.min_duration * SECOND))}")
    if wanted.since:
        conditions.append(f"job.latest >= {arguments.add(to_micros(wanted.since))}")

    def newest(tables: str, condition: str, by: str = "job") -> str:
        where, order = " and ".join([*conditions, condition]), f"{by}.root desc, {by}.source desc"
        joined = f"{tables} {JOINS['source']}"
        return f"(select job.root, job.source from {joined} where {where} order by {order} limit {count})"

    if wanted.key is not None:
        term = f"anabranch.key_term({arguments.add(stored_key(wanted.key.encode()))})"
    else:
        term = wanted.receiver and f"anabranch.receiver_term({arguments.add(wanted.receiver)})"
    query = newest(TABLES["source"], f"job.longest = {UNINDEXED}" if term else "true")
    if term:
        listed = f"{holding(term)} as listed join {TABLES['source']} using (root, source)"
        bound = f"(listed.root, listed.source) < {arguments.add_row(below)}" if below else "true"
        query += f" union {newest(listed, bound, 'listed')} order by 1 desc, 2 desc limit {count}"
    return [(row[0], row[1]) for row in await database.search(query, *arguments)]


def _may_match(wanted: JobFilter, kind: Kind) -> bool:
    if wanted.parent_id and kind != ("receiver" if JobId.parse(wanted.parent_id).kind == "source" else "source"):
        return False
    if wanted.launch and (wanted.launch == "subjob") == (kind == "main"):
        return False
    return wanted.kind in (None, kind) and (kind == "receiver" or (wanted.receiver is None and wanted.key is None))


def _of_tree(arguments: Arguments, caller: Caller, wanted: JobFilter, kind: Kind, job: str) -> list[str]:
    """The conditions that all the subjobs of one source meet, or none."""
    conditions = ["true"]
    if (departments := caller.scope) is not None:
        only = len(departments) == 1  # Plain equality lets the index give the order too.
        seen = arguments.add(departments[0]) if only else f"any({arguments.add(departments)})"
        conditions.append(f"main.department = {seen}")
    launch = wanted.launch if kind == "main" else None
    for column, value in ("flow", wanted.flow), ("department", wanted.department), ("launch", launch):
        if value:
            conditions.append(f"main.{column} = {arguments.add(value)}")
    if wanted.root_id:
        conditions.append(f"{job}.root = {arguments.add(JobId.parse(wanted.root_id).root)}")
    if wanted.parent_id:
        parent = JobId.parse(wanted.parent_id)
        column, value = ("parent", str(parent)) if kind == "source" else ("source", parent.source)
        conditions.append(f"job.root = {arguments.add(parent.root)} and job.{column} = {arguments.add(value)}")
    if wanted.until:
        conditions.append(f"{job}.root < {arguments.add(first_root_at(to_micros(wanted.until) + 1000))}")
    return conditions


def _of_job(arguments: Arguments, wanted: JobFilter, kind: Kind) -> list[str]:
    job, created = ("main", "main.created") if kind == "main" else ("job", _SUBJOB_CREATED)
    conditions: list[str] = []
    if wanted.status:
        conditions.append(f"{job}.status = '{wanted.status}'")
    if wanted.receiver:
        conditions.append(f"job.receiver = {arguments.add(wanted.receiver)}")
    if wanted.key is not None:
        conditions.append(f"job.key = {arguments.add(stored_key(wanted.key.encode()))}")
    if wanted.until:
        conditions.append(f"{created} < {arguments.add(to_micros(wanted.until))}")
    if wanted.since:
        conditions.append(f"{created} >= {arguments.add(since := to_micros(wanted.since))}")
        if kind == "main":
            conditions.append(f"main.root >= {arguments.add(first_root_at(since))}")
        elif kind == "source":
            conditions.append(f"latest >= {arguments.add(since)}")
    if wanted.min_duration:
        least = arguments.add(int(wanted.min_duration * SECOND))
        ended = f"{job}.finished is not null and {job}.finished - {job}.started >= {least}"
        going = f"{job}.status in ('running', 'retry') and anabranch.clock() - {job}.started >= {least}"
        conditions.append(f"({ended} or {going})")
    return conditions


def _of_block(arguments: Arguments, wanted: JobFilter) -> list[str]:
    """What a block must meet for one of its subjobs to meet `_of_job`."""
    conditions = [f"job.status = '{wanted.status}'"] if wanted.status else []
    if wanted.key is not None:
        conditions.append(f"{arguments.add(stored_key(wanted.key.encode()))} = any(keys)")
    if wanted.until:
        conditions.append(f"began < {arguments.add(to_micros(wanted.until))}")
    if wanted.since:
        conditions.append(f"{arguments.add(to_micros(wanted.since))} - began <= any(delays)")
    if wanted.min_duration:
        conditions.append(f"{arguments.add(int(wanted.min_duration * SECOND))}::bigint <= any(durations)")
    return conditions


def _key(kind: Kind) -> str:
    return ", ".join(f"{'main' if kind == 'main' else 'job'}.{column}" for column in KEYS[kind])
