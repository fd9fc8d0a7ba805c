"""Settled receiver subjobs, stored many to a row.

A subjob that is first heard of as `done` or `skipped` joins a block with others of its source and receiver. All other
subjobs are rows of `receiver_jobs`. A block never changes: before one of its subjobs does, it is unpacked into rows.

So read through `subjobs`, unless only rows can match: those that are not `done` or `skipped`, or have been loaded to
be changed. A block's seqs all lie in one bucket, which is how an index finds a seq and gives the seqs' order.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter, sub
from typing import Any, Literal

from ...schemas.jobs.ids import JobId
from ...schemas.jobs.reports import SettledReport
from ..database import Connection
from ..sql import Bulk, Write, array_text, transpose

BUCKET = 512
"""Part of the stored format."""
FEWEST = 3
"""Fewer subjobs take less room as rows."""

Seqs = Mapping[tuple[int, int, str], Iterable[int]]
"""By root, source and receiver."""

_LONGEST_MICROS = 2**30
_SEQ = itemgetter(0)
_ADDRESS = {"root": "bigint", "source": "bigint", "receiver": "text"}
_OUTCOME = _ADDRESS | {"run": "bigint", "attempt": "integer", "status": "anabranch.status"}
# Each column of `receiver_jobs`, as a block has it.
_VALUES = {
    **{name: name for name in (*_OUTCOME, "seq", "key", "position", "detail")},
    "started": "began + delay",
    "finished": "began + delay + duration",
    "own_status": "status",
    "version": "1",
    "children": "0",
    "history": "null::bytea",
    "tallies": "null::json",
    "held": "null::boolean",
    "deleted": "null::boolean",
    "priority": "null::smallint",
    "resolution": "null::bytea",
    "awaited": "null::bigint",
}
_COLUMNS = ", ".join(_VALUES)
_UNNEST = f"""
    select {", ".join(f"{value} as {name}" for name, value in _VALUES.items())}, bucket from {{}} as block,
        unnest(seqs, keys, positions, delays, durations, details) as each (seq, key, position, delay, duration, detail)
"""
_ADD_BLOCKS = Bulk(
    """
    insert into anabranch.subjob_blocks ({columns})
    select root, source, receiver, run, attempt, status, began, bucket, first_seq, seqs::integer[], keys::bytea[],
        positions::bigint[], delays::integer[], durations::integer[], details::bytea[]
    from {rows}
    """,
    _OUTCOME
    | {"began": "bigint", "bucket": "integer", "first_seq": "integer"}
    | dict.fromkeys(["seqs", "keys", "positions", "delays", "durations", "details"], "text"),
)
_ADD_ROWS = Bulk(
    "insert into anabranch.receiver_jobs ({columns}, own_status) select *, status from {rows}",
    _OUTCOME
    | {"seq": "integer", "key": "bytea", "position": "bigint", "started": "bigint", "finished": "bigint"}
    | {"detail": "bytea"},
)
_IN_BUCKETS = """
    select found.* from unnest($1::bigint[], $2::bigint[], $3::text[], $4::integer[])
        as new (root, source, receiver, bucket),
        lateral (
            select root, source, receiver, bucket, first_seq, seqs from anabranch.subjob_blocks
            where (root, source, receiver, bucket) = (new.root, new.source, new.receiver, new.bucket) offset 0
        ) as found
"""
_UNPACK = f"""
    with gone as (delete from anabranch.subjob_blocks where ctid = any(array({{}})) returning *)
    insert into anabranch.receiver_jobs ({_COLUMNS}) select {_COLUMNS} from ({_UNNEST.format("gone")}) as job
"""
_UNPACK_NAMED = _UNPACK.format("""
    select found.ctid from unnest($1::bigint[], $2::bigint[], $3::text[], $4::integer[], $5::integer[])
        as new (root, source, receiver, bucket, first_seq),
        lateral (
            select ctid from anabranch.subjob_blocks where (root, source, receiver, bucket, first_seq)
                = (new.root, new.source, new.receiver, new.bucket, new.first_seq) offset 0
        ) as found
""")
_UNPACK_STRAYS = _UNPACK.format("""
    select ctid from anabranch.subjob_blocks
    where root = $1 and source = $2 and receiver = any($3) and ($4::bigint <= any(seqs) or bucket = any($5))
""")


def packed(blocks: str = "true") -> str:
    """SQL for a table of the subjobs in those blocks. It has the columns of `receiver_jobs`, and `bucket`."""
    return unpacked(f"(select * from anabranch.subjob_blocks as job where {blocks})")


def subjobs(
    place: str, each: str = "true", blocks: str = "true", order: Literal["", "asc", "desc"] = "", limit: int = 0
) -> str:
    """SQL for a table of subjobs, wherever they are stored. It has the columns of `receiver_jobs`.

    `place` is a condition on `root`, `source` and `receiver`, and `each` one on the subjob, as `job`. `blocks` only
    saves work, by ruling out blocks in which no subjob meets `each`. Within one source, `order` and `limit` give the
    first by receiver and seq.
    """

    def first(*columns: str) -> str:
        return f"order by {', '.join(f'{name} {order}' for name in columns)} limit {limit}" if order else ""

    return f"""(
        (select {_COLUMNS} from anabranch.receiver_jobs as job where {place} and {each} {first("receiver", "seq")})
        union all (
            select {_COLUMNS} from {packed(f"{place} and {blocks}")} as job where {each}
            {first("receiver", "bucket", "seq")}
        ) {first("receiver", "seq")}
    )"""


def unpacked(table: str) -> str:
    """SQL for a table of the subjobs in a table of blocks."""
    return f"({_UNNEST.format(table)})"


def by_bucket(wanted: Seqs) -> dict[tuple[int, int, str, int], list[int]]:
    found: defaultdict[tuple[int, int, str, int], list[int]] = defaultdict(list)
    for address, seqs in wanted.items():
        ordered = sorted(seqs)
        if ordered and ordered[0] // BUCKET == ordered[-1] // BUCKET:
            found[*address, ordered[0] // BUCKET] = ordered
        else:
            for seq in ordered:
                found[*address, seq // BUCKET].append(seq)
    return found


def settled_writes(reports: Iterable[SettledReport]) -> list[Write]:
    """For subjobs that are not stored yet. Their trees must be locked."""
    groups: defaultdict[tuple[Any, ...], list[tuple[Any, ...]]] = defaultdict(list)
    details: defaultdict[tuple[Any, ...], dict[int, bytes]] = defaultdict(dict)
    for report in reports:
        groups[outcome := (*report.place.id[:2], report.receiver, *report.outcome[:3])] += report.rows
        details[outcome].update(report.details)
    blocks, rows = list[Sequence[Any]](), list[Sequence[Any]]()
    for outcome, settled in groups.items():
        settled.sort(key=_SEQ)
        first = 0
        while first < len(settled):
            end = bisect_left(settled, (settled[first][0] // BUCKET + 1) * BUCKET, first, key=_SEQ)
            members, first = settled[first:end], end
            if len(members) >= FEWEST and (block := _block(members, details[outcome])):
                blocks.append((*outcome, *block))
            else:
                rows += [(*outcome, *row, details[outcome].get(row[0])) for row in members]
    return _ADD_BLOCKS(blocks) + _ADD_ROWS(rows)


async def stored_seqs(connection: Connection, source: JobId, receiver: str, seqs: range) -> set[int]:
    """Those in the range that have a subjob, as a row or in a block."""
    table = subjobs(
        "(root, source, receiver) = ($1, $2, $3)",
        "seq >= $4 and seq < $5",
        f"bucket between $4::integer / {BUCKET} and $5::integer / {BUCKET}",
    )
    rows = await connection.fetch(f"select seq from {table} as job", *source[:2], receiver, seqs.start, seqs.stop)
    return {row[0] for row in rows}


async def unpack(connection: Connection, wanted: Seqs) -> None:
    """Makes rows of these subjobs, and of the others in their blocks. Their trees must be locked."""
    buckets = {bucket: set(seqs) for bucket, seqs in by_bucket(wanted).items()}
    near = await connection.fetch(_IN_BUCKETS, *transpose(buckets))
    if holding := [block[:5] for block in near if not buckets[*block[:4]].isdisjoint(block["seqs"])]:
        await connection.execute(_UNPACK_NAMED, *transpose(holding))


async def unpack_strays(
    connection: Connection, root: int, source: int, receivers: list[str], messages: int, unsent: Iterable[int]
) -> None:
    """As `unpack`, for the subjobs that a source does not expect."""
    buckets = list({seq // BUCKET for seq in unsent})
    await connection.execute(_UNPACK_STRAYS, root, source, receivers, messages, buckets)


def _block(members: list[tuple[Any, ...]], details: dict[int, bytes]) -> tuple[Any, ...] | None:
    """None if their times lie too far apart for a block."""
    seqs, keys, positions, starts, ends = transpose(members)
    began = min(starts)
    if max(starts + ends) - min(began, min(ends)) >= _LONGEST_MICROS:
        return None
    delays = array_text([start - began for start in starts])
    durations = array_text(map(sub, ends, starts))
    arrays = array_text(seqs), _bytes_text(keys), array_text(positions), delays, durations
    return began, seqs[0] // BUCKET, seqs[0], *arrays, _bytes_text(map(details.get, seqs)) if details else None


def _bytes_text(values: Iterable[bytes | None]) -> str:
    return "{" + ",".join(["null" if value is None else "\\\\x" + value.hex() for value in values]) + "}"
