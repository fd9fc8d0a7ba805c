"""Finds a key's messages on a channel, without an index on the subjobs' keys.

The search index names the sources that hold the key. Only those that may hold a receiver's latest message are read.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, cmp_to_key

from ...schemas.access import Caller
from ...schemas.jobs.counters import EXPECTED
from ...schemas.jobs.ids import JobId
from ...schemas.jobs.replays import REPLAY_SOURCE
from ...schemas.jobs.status import STATUSES
from ...schemas.jobs.trail import Trail, TrailItem, TrailQuery
from ...schemas.jobs.tree import Leaf, SourceNode
from ...schemas.kafka.records import split_position, stored_key
from ...schemas.values.encoding import to_time
from ..database import Database
from ..jobs.blocks import subjobs
from ..jobs.job_rows import read_leaf, read_source
from ..jobs.search_index import UNINDEXED, holding
from ..maintenance import removed_messages
from ..sql import transpose

_SOURCES = 500
# Very many sources may hold a key, so only their ids are sorted, and only the newest are read whole.
_CANDIDATES = f"""
    (select found.* from (
        select root, source from {holding("anabranch.key_term($2)")} as each join anabranch.sources using (root, source)
        where channel = $1 and longest <> {UNINDEXED} order by root desc, source desc offset 0
    ) as listed, lateral (
        select job.*, main.flow, main.department
        from anabranch.sources as job join anabranch.main_jobs as main using (root)
        where (job.root, job.source) = (listed.root, listed.source) offset 0
    ) as found order by listed.root desc, listed.source desc limit {_SOURCES + 1})
    union all
    select job.*, main.flow, main.department
    from anabranch.sources as job join anabranch.main_jobs as main using (root)
    where job.longest = {UNINDEXED} and job.channel = $1
"""
_ABORTED = f"""
    select job.* from anabranch.sources as job join anabranch.main_jobs using (root)
    where job.held and job.channel = $1 order by root desc limit {_SOURCES}
"""
_WITH_KEY = subjobs("(root, source) = (wanted.root, wanted.source)", "key = $3", "$3 = any(keys)")
_SUBJOBS = f"""
    select job.* from unnest($1::bigint[], $2::bigint[]) as wanted (root, source), lateral {_WITH_KEY} as job
"""


@dataclass
class _Message:
    source: SourceNode
    seq: int
    subjobs: dict[str, Leaf]
    """By receiver: those that have begun."""

    def is_deleted(self, receiver: str) -> bool:
        return self.source.deleted or (receiver in self.subjobs and self.subjobs[receiver].deleted)

    @cached_property
    def position(self) -> int | None:
        return next((each.position for each in self.subjobs.values() if each.position is not None), None)

    @cached_property
    def first_heard(self) -> int:
        return min(each.history[0][0] if each.history else each.started or 0 for each in self.subjobs.values())


async def read(
    database: Database, caller: Caller, query: TrailQuery, receivers: Collection[str], behind: Mapping[str, str | None]
) -> Trail:
    """`receivers` are the channel's present ones, which a source that is still open is taken to wait for.

    `behind` has Kafka's word on some of them: what each has yet to read, or None if it has read everything.
    A message that is deleted or is another department's is not shown, but nothing before it passes for the latest.
    """
    key = stored_key(query.key.encode())
    aborted = [read_source(row) for row in await database.search(_ABORTED, query.channel)]
    rows = await database.search(_CANDIDATES, query.channel, key)
    sources = [read_source(row) for row in rows]
    flows = {row["root"]: row["flow"] for row in rows if caller.sees(row["department"])}
    indexed = [source for source, row in zip(sources, rows, strict=True) if row["longest"] != UNINDEXED]
    indexed.sort(key=lambda source: source.id, reverse=True)
    older = indexed[1:_SOURCES]
    messages = await _messages(database, [*set(sources) - set(indexed[1:])], key)
    if not query.history:  # A source that ended before a message's tree began holds nothing later.
        known = {
            name: message.source.id.born
            for message in sorted(messages, key=lambda message: message.source.id)
            if not _is_replay(message.source) and message.source.id.root in flows
            for name in _awaited(message.source, receivers)
            if not message.is_deleted(name)
        }
        older = [
            source
            for source in older
            if any(known.get(name, 0) <= (source.finished or 2**62) for name in _awaited(source, receivers))
        ]
    messages += await _messages(database, older, key)
    # Last, so that no deletion falls between.
    removed = (await removed_messages.until(database, query.channel, [key]))[key]
    unread = {name: why for name, why in {**_unread(sources, receivers), **behind}.items() if why}
    lines, overtaken = defaultdict[str, list[TrailItem]](list), dict[str, str]()
    for message in sorted(messages, key=cmp_to_key(_compare), reverse=True):
        for name in _awaited(message.source, receivers) | message.subjobs.keys():
            if message.source.id.root not in flows:
                overtaken.setdefault(name, "another department has sent it a later message with this key")
            elif message.is_deleted(name):
                overtaken.setdefault(name, "a later message with this key has been deleted")
            elif query.history or not lines[name]:
                if not lines[name]:
                    doubt = _doubt(_sent_after(message, messages), name, removed, aborted)
                    if why := overtaken.get(name) or unread.get(name) or doubt:
                        unread[name] = why
                latest = not lines[name] and name not in unread
                lines[name].append(_item(message, name, flows[message.source.id.root], latest=latest))
    items = [item for name in sorted(lines) for item in lines[name]]
    return Trail(items=items, unread=unread, more=query.history and len(indexed) > _SOURCES)


async def _messages(database: Database, sources: Sequence[SourceNode], key: bytes | None) -> list[_Message]:
    by_id, found = {source.id: source for source in sources}, dict[tuple[JobId, int], _Message]()
    for row in await database.search(_SUBJOBS, *transpose(each[:2] for each in by_id), key) if sources else ():
        leaf = read_leaf(row)
        message = found.setdefault((leaf.parent, leaf.id.seq), _Message(by_id[leaf.parent], leaf.id.seq, {}))
        message.subjobs[leaf.id.receiver] = leaf
    return list(found.values())


def _awaited(source: SourceNode, receivers: Collection[str]) -> set[str]:
    if _is_replay(source):
        return set(source.children)
    return set(source.receivers if source.closed else receivers if source.status == "running" else source.children)


def _is_replay(source: SourceNode) -> bool:
    """It sends old messages to one receiver, so it is no later for being recent."""
    return source.id.source == REPLAY_SOURCE


def _sent_after(message: _Message, messages: Sequence[_Message]) -> int:
    """A replayed message goes by the tree that first sent it, and may be of any age if that is not among them."""
    if not _is_replay(message.source):
        return message.source.id.born
    same = [each for each in messages if each.position is not None and each.position == message.position]
    return min((each.source.id.born for each in same if not _is_replay(each.source)), default=0)


def _doubt(sent_after: int, receiver: str, removed: int, aborted: Sequence[SourceNode]) -> str | None:
    """Why a message of which nothing is known may be later than one that was sent after that time."""
    if sent_after < removed:
        return "a job that has been deleted may have sent a later message with this key"
    for source in aborted:
        unknown = _unknown_keys(source)[receiver] if source.closed else not source.drained
        if unknown and sent_after <= (source.finished or 2**62):
            return "a job that was aborted may have sent records that it has yet to read"
    return None


def _compare(first: _Message, second: _Message) -> int:
    """Positions cannot tell after partitions are added or a topic is made anew, and the times then do."""
    if first.source is second.source and (first.position is None or second.position is None):
        return first.seq - second.seq
    apart = first.source.id.born > second.first_heard or second.source.id.born > first.first_heard
    apart &= not _is_replay(first.source) and not _is_replay(second.source)
    if first.position is None or second.position is None or (apart and first.source.id.root != second.source.id.root):
        return first.first_heard - second.first_heard
    if split_position(first.position)[0] == split_position(second.position)[0]:
        return first.position - second.position or first.first_heard - second.first_heard
    return first.first_heard - second.first_heard


def _unread(sources: Sequence[SourceNode], receivers: Collection[str]) -> dict[str, str]:
    unknown, still_open = Counter[str](), set[str]()
    for source in sources:
        if source.status == "running" and not source.closed:
            still_open.update(_awaited(source, receivers))
        elif source.status == "running":
            unknown += _unknown_keys(source)
    found = dict.fromkeys(sorted(still_open), "a source is still publishing, and may send this key")
    return found | {
        name: f"it has yet to read up to {count:,} record{'s' * (count > 1)} of unknown keys"
        for name, count in unknown.items()
    }


def _unknown_keys(source: SourceNode) -> Counter[str]:
    """By receiver. A message's key is known once any receiver has begun it."""
    tallies = source.children.values()
    begun = max((sum(counts.get(status, 0) for status in STATUSES) for counts in tallies), default=0)
    return +Counter({name: counts.get(EXPECTED, 0) - begun for name, counts in source.children.items()})


def _item(message: _Message, receiver: str, flow: str, *, latest: bool) -> TrailItem:
    job, leaf = JobId(*message.source.id[:2], receiver, message.seq), message.subjobs.get(receiver)
    at = leaf and (leaf.finished or leaf.started)
    return TrailItem(
        receiver=receiver,
        status=leaf.status if leaf else "aborted" if message.source.held else "new",
        job_id=str(job),
        root_id=str(JobId(job.root)),
        flow=flow,
        at=to_time(at) if at else None,
        error=(leaf.outcome.detail or {}).get("error") if leaf else None,
        latest=latest,
    )
