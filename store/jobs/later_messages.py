"""Finds the later messages that overtake a failed subjob, or make up for it.

Subjobs have no index on their key. `search_index.py` says which finished sources hold a key, and the others are read.
A large replay asks again for each of its portions, so it remembers the finished ones in `runs/replay_keys.py`.
"""

from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Sequence
from typing import NamedTuple

from ...schemas.jobs.ids import JobId, Place, RootRef, locate
from ...schemas.jobs.replays import REPLAY_SOURCE
from ...schemas.jobs.tree import Leaf
from ...schemas.kafka.records import split_position
from ...schemas.limits import KEY_CHARACTERS
from ...schemas.values.encoding import SECOND
from ..database import FRESH_PLANS, Database
from ..maintenance import removed_messages
from ..runs import replay_keys
from ..sql import transpose
from .blocks import BUCKET, subjobs
from .job_rows import read_leaf
from .search_index import UNINDEXED, holding

_PAGE = 5000
LARGE = 50_000
"""From this message on, a replay remembers. To remember a source takes about as long as to read it ten times."""
_JUDGING = 300 * SECOND
"""Longer than it takes to judge a portion of a replay and queue it."""
_BEGUN = ["running", "retry", "done"]

_AT_RECEIVER = "(root, source, receiver) = (source.root, source.source, $2)"
_TAKEN_UP = "(own_status::text = any($5) and attempt <> 0 or $6 and awaited is not null)"
_WITH_KEYS = subjobs(_AT_RECEIVER, f"key = any($3) and {_TAKEN_UP}")
_WITH_ANY_KEY = subjobs(_AT_RECEIVER, f"key is not null and {_TAKEN_UP}")
_AFTER = "case when source.source = $5 then $6 else -1 end"
_DONE_AFTER = subjobs(
    _AT_RECEIVER,
    f"status = 'done' and seq > {_AFTER} and coalesce(key = any($3), $4)",
    f"bucket >= {_AFTER} / {BUCKET}",
    "asc",
    _PAGE,
)
# A later message was handled after these trees were created, so a source that ended before then holds none.
_CANDIDATES = f"""
    select source.root, source.source, source.xmin::text as written from (
        select root, source from unnest($3::bytea[]) as key, lateral {holding("anabranch.key_term(key)")} as listed
        union select root, source from anabranch.sources where longest = {UNINDEXED}
    ) as candidate join anabranch.sources as source using (root, source)
    where coalesce(source.channel = $1, true) and coalesce(source.finished >= $4, true) and source.root <> all($7)
        and ($8::bigint is null or not {replay_keys.IS_REMEMBERED})
"""
_LATEST_AMONG = f"""
    select job.key, coalesce(job.position >> 48, -1) as partition, max(job.position) as position,
        coalesce(max(job.root) filter (where job.source <> {REPLAY_SOURCE}), 0) as root, max(job.started) as started
    from source, lateral (select * from {{}} as job offset 0) as job group by 1, 2
"""
_LATEST = f"""
    with source as materialized ({_CANDIDATES})
    select key, max(position), max(root), max(started)
    from (({_LATEST_AMONG.format(_WITH_KEYS)}) union all ({replay_keys.RECALL} where $8 is not null)) as latest
    group by key, partition
"""
_REMEMBER = replay_keys.remembering(
    f"{_CANDIDATES} and source.longest <> {UNINDEXED}", _LATEST_AMONG.format(_WITH_ANY_KEY)
)
_DONE_IN_TREE = f"""
    select job.*, source.generation, source.path from anabranch.sources as source, lateral {_DONE_AFTER} as job
    where source.root = $1 and source.source >= $5 and (source.generation > 0 or source.parent_run > 0)
    order by source.source, job.seq limit {_PAGE}
"""
_DONE_SINCE = f"""
    with source as materialized ({_CANDIDATES})
    select distinct on (job.root, job.source, job.seq) job.*
    from source, lateral (select * from {_WITH_KEYS} as job offset 0) as job
    join unnest($9::bytea[], $10::bigint[], $11::bigint[]) as span (key, position, until)
        on job.key = span.key and job.position > span.position and job.started < span.until
"""
_FAILED_WITH_KEYS = f"""
    select * from anabranch.receiver_jobs
    where status = $1::text::anabranch.status and status <> 'done' and receiver = $2 and key is not null
        and (root, source, receiver, seq) > ($3, $4, $2, $5)
    order by root, source, receiver, seq limit {_PAGE}
"""


class _Latest(NamedTuple):
    """The latest of the messages with one key on one partition."""

    position: int | None
    root: int
    """A replay does not count here: it is a new tree of old messages."""
    started: int

    def follows(self, leaf: Leaf) -> bool:
        """Positions cannot tell after partitions are added or a topic is made anew, and the trees' times then do."""
        mine, theirs = self.position, leaf.position
        if mine is not None and theirs is not None and split_position(mine)[0] == split_position(theirs)[0]:
            if mine > theirs:
                return True
            if leaf.id.source == REPLAY_SOURCE:  # Its message's own tree may be younger than the message.
                return False
        return JobId(self.root).born > _first_heard_of(leaf) and self.root != leaf.id.root

    def may_follow(self, leaf: Leaf) -> bool:
        """Nothing orders the messages of two partitions whose trees ran at the same time."""
        if self.position is None or leaf.position is None:
            return False
        is_elsewhere = split_position(self.position)[0] != split_position(leaf.position)[0]
        return is_elsewhere and (self.started or 0) > _published_from(leaf)


class Overtaking(NamedTuple):
    sure: set[JobId]
    doubtful: set[JobId]
    """Another partition has a message with the key that may be later, or a deleted tree may have sent one."""


async def find_overtaken(
    database: Database, channel: str, receiver: str, leaves: Sequence[Leaf], *, queued_too: bool
) -> set[JobId]:
    """Those of the subjobs that are overtaken, or may be."""
    found = await judge_overtaking(database, channel, receiver, leaves, queued_too=queued_too)
    return found.sure | found.doubtful


async def judge_overtaking(
    database: Database, channel: str, receiver: str, leaves: Sequence[Leaf], *, queued_too: bool
) -> Overtaking:
    """Those of the subjobs whose receiver has since taken up a later message with the same key.

    With `queued_too`, a later message also counts while an operator's retry of it waits to begin.
    """
    latest = await _read_latest(database, channel, receiver, leaves, _BEGUN, queued_too)
    sure = {leaf.id for leaf in leaves if any(each.follows(leaf) for each in latest[leaf.key])}
    others = [leaf for leaf in leaves if leaf.key is not None and leaf.id not in sure]
    # Last, so that no deletion falls between the two.
    removed = await removed_messages.until(database, channel, {leaf.key for leaf in others}, receiver)
    doubtful = {leaf.id for leaf in others if removed[leaf.key] > _published_from(leaf)}
    doubtful |= {leaf.id for leaf in others if any(each.may_follow(leaf) for each in latest[leaf.key])}
    return Overtaking(sure, doubtful)


async def find_outdated(database: Database, channel: str, receiver: str, leaves: Sequence[Leaf]) -> set[JobId]:
    """Those of the subjobs for which a later message with the same key is surely `done` at their receiver."""
    # A key that was cut short may stand for several.
    whole = [leaf for leaf in leaves if leaf.key is not None and len(leaf.key.decode()) < KEY_CHARACTERS]
    latest = await _read_latest(database, channel, receiver, whole, ["done"], False)
    return {
        leaf.id
        for leaf in whole
        if any(each.follows(leaf) and each.started >= leaf.id.born for each in latest[leaf.key])
    }


async def done_in_later_runs(
    database: Database, root: int, receiver: str, keys: Collection[bytes | None]
) -> AsyncGenerator[list[tuple[Leaf, Place]]]:
    """In pages, a tree's `done` subjobs with these keys whose source may belong to a run after the first."""
    after, named = (0, -1), [key for key in keys if key is not None]
    while rows := await database.search(_DONE_IN_TREE, root, receiver, named, None in keys, *after):
        yield [(read_leaf(row), locate(str(RootRef(root, row["generation"])), row["path"])) for row in rows]
        after = rows[-1]["source"], rows[-1]["seq"]


async def done_since(database: Database, channel: str, earlier: Sequence[tuple[Leaf, int]]) -> list[Leaf]:
    """The `done` subjobs with the key of one of these and a higher position, that last began before its time."""
    if not earlier:
        return []
    keys, positions, times = transpose([(leaf.key, leaf.position, until) for leaf, until in earlier])
    since = min(leaf.id.born for leaf, _ in earlier)
    wanted = channel, earlier[0][0].id.receiver, list(set(keys)), since, ["done"], False, list[int](), None
    return [read_leaf(row) for row in await database.search(_DONE_SINCE, *wanted, keys, positions, times)]


async def failed_with_keys(database: Database, receiver: str) -> AsyncGenerator[list[Leaf]]:
    """In pages, all of a receiver's subjobs that have a key and are `error` or `aborted`."""
    for status in "error", "aborted":
        after = 0, 0, -1
        while rows := await database.search(_FAILED_WITH_KEYS, status, receiver, *after):
            yield [read_leaf(row) for row in rows]
            after = rows[-1]["root"], rows[-1]["source"], rows[-1]["seq"]


async def _read_latest(
    database: Database, channel: str, receiver: str, leaves: Sequence[Leaf], statuses: list[str], queued_too: bool
) -> defaultdict[bytes | None, list[_Latest]]:
    latest: defaultdict[bytes | None, list[_Latest]] = defaultdict(list)
    if keys := list({leaf.key for leaf in leaves if leaf.key is not None}):
        # A replay keeps each key in order, so its own subjobs need not be read again for each of its portions.
        roots = {leaf.id.root for leaf in leaves}
        own = list(roots) if len(roots) == 1 and all(map(_is_untried_replay, leaves)) else []
        is_large = own and (statuses, queued_too) == (_BEGUN, False) and max(leaf.id.seq for leaf in leaves) >= LARGE
        replay = own[0] if is_large else None
        wanted = channel, receiver, keys, min(map(_search_from, leaves)), statuses, queued_too, own, replay
        if replay:
            async with database.transaction(FRESH_PLANS) as connection:
                await connection.execute(replay_keys.LOCK, replay)
                await connection.execute(_REMEMBER, *wanted)
        for key, *values in await database.search(_LATEST, *wanted):
            latest[key].append(_Latest(*values))
    return latest


def _is_untried_replay(leaf: Leaf) -> bool:
    return leaf.id.source == REPLAY_SOURCE and leaf.version <= 1 and leaf.outcome.attempt <= 0


def _search_from(leaf: Leaf) -> int:
    """No source that ended before this time needs to be read. A replayed message was judged when it was queued."""
    if leaf.id.source != REPLAY_SOURCE:
        return leaf.id.born
    queued = leaf.started if _is_untried_replay(leaf) else None
    return 0 if queued is None else queued - _JUDGING


def _published_from(leaf: Leaf) -> int:
    """Its message is no older than this. A replayed subjob's job log begins at its message's own time."""
    return _first_heard_of(leaf) if leaf.id.source == REPLAY_SOURCE else leaf.id.born


def _first_heard_of(leaf: Leaf) -> int:
    return leaf.history[0][0] if leaf.history else leaf.started or 2**62
