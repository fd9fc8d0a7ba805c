"""Keeps up what lets a filter pass over whole sources: their terms, and each one's `longest` and `latest`.

A term is the hash of a key or of a receiver's name. `search_terms` has a row for each, which gives the newest sources
first however many share a term. A source with many keys has those in `key_sets` instead, in a fraction of the space.
"""

import random
import time
from collections.abc import Sequence
from typing import Any

from .. import shards
from ..database import Connection, Database, Row
from ..sql import lateral_lookup, transpose, update_each
from .blocks import subjobs

UNINDEXED = 2**63 - 1
_KEY = "root", "source"

_MANY_KEYS, _KEYS_IN_A_ROW = 50, 200

_KEY_TERMS = """
    select anabranch.key_term(key) as term, root, source from (select distinct root, source, key from job) as keys
    where key is not null
"""
_RECEIVER_TERMS = """
    select anabranch.receiver_term(receiver) as term, root, source
    from (select distinct root, source, receiver from job) as receivers
"""
_HAS_KEY_SET = "exists (select from anabranch.key_sets where (root, source) = (keys.root, keys.source) offset 0)"
TERMS = f"{_KEY_TERMS} and not {_HAS_KEY_SET} union all {_RECEIVER_TERMS}"
"""The rows that `search_terms` may have for the subjobs in a table named `job`."""
TERM_ROW = lateral_lookup("search_terms", ["term", *_KEY], "ctid")
_PENDING = f"""
    select root, source, xmin::text, children from anabranch.sources
    where longest = {UNINDEXED} and status <> 'running' limit 2000
"""
# A source that has been indexed before keeps its keys where they are. Its receivers' terms show that, until a purge.
# `xmin` tells whether the rollup has written the source again meanwhile. A locked one is left for next time.
_INDEX = f"""
    with new as (select * from unnest($1::bigint[], $2::bigint[], $3::text[]) as new (root, source, written)),
    job as materialized (
        select found.* from new, lateral (
            select root, source, receiver, key, started, finished
            from {subjobs("root = new.root and source = new.source")} as job offset 0
        ) as found
    ), receivers as materialized ({_RECEIVER_TERMS}), keys as materialized (
        select *, {_HAS_KEY_SET} or (
            cardinality(terms) >= {_MANY_KEYS}
            and not exists (select from anabranch.deleted_trees where root = keys.root)
            and (root, source) not in (select root, source from receivers as new, {TERM_ROW})
        ) as as_set
        from (select root, source, array_agg(term) as terms from ({_KEY_TERMS}) as each group by 1, 2) as keys
    ), listed as (
        insert into anabranch.search_terms
        select unnest(terms), root, source from keys where not as_set union all select * from receivers
        order by 1 on conflict do nothing
    ), sets as (
        insert into anabranch.key_sets select root, source, added[first : first + {_KEYS_IN_A_ROW - 1}] from (
            select root, source, array(
                select unnest(keys.terms) except
                select unnest(terms) from anabranch.key_sets where (root, source) = (keys.root, keys.source)
            ) as added from keys where as_set offset 0
        ) as each, generate_series(1, cardinality(added), {_KEYS_IN_A_ROW}) as first
    )
    select root, source, max(written), max(longest), max(latest) from (
        select root, source, written, 0 as longest, 0 as latest from new
        union all
        select root, source, null, coalesce(finished - started, {UNINDEXED - 1}), started from job
    ) as each group by 1, 2
"""
_MARK = f"""
    with unchanged as materialized (
        select new.* from unnest($1::bigint[], $2::bigint[], $3::text[], $4::bigint[], $5::bigint[])
            as new (root, source, written, longest, latest),
        {lateral_lookup("sources", _KEY, "root", "and xmin::text = written for no key update skip locked")}
    )
    {update_each("sources", _KEY, "longest = new.longest, latest = greatest(new.latest, started)", "unchanged as new")}
"""
_MESSAGES_AT_ONCE = 20_000
_LARGE, _REST_SECONDS = 5000, 1.5

Seen = dict[tuple[Any, ...], float]
"""When each version of a large source was first seen waiting."""


def holding(term: str) -> str:
    """SQL for a table of the `root` and `source` of each indexed source that has the term."""
    return f"""(
        select root, source from anabranch.search_terms where term = {term}
        union all select root, source from (
            select * from anabranch.key_sets
            where anabranch.term_slots(terms) @> anabranch.term_slots(array[{term}]) offset 0
        ) as near where {term} = any(terms)
    )"""


async def lock_index(connection: Connection, roots: Sequence[int]) -> set[int]:
    """Those of the trees that no other copy is indexing or purging, and that none will until the transaction ends.

    The two take turns, so that no term is left behind for a tree that is gone.
    """
    locked = await shards.try_lock(connection, "search", roots) if roots else set[int]()
    return {root for root in roots if shards.shard_of(root) in locked}


async def index_sources(database: Database, seen: Seen | None = None) -> bool:
    """Indexes some final sources, and returns whether more are waiting.

    A source is read whole. Given the same `seen` each time, it leaves a large one until that has stopped changing, or
    an operator's bulk change would have it read again for each portion.
    """
    async with database.transaction() as connection:
        pending, chosen, messages = await connection.fetch(_PENDING), list[tuple[Any, ...]](), 0
        pending = pending if seen is None else _at_rest(pending, seen)
        first = random.randrange(len(pending) or 1)  # Copies begin at different places.
        for *source, count in pending[first:] + pending[:first]:
            chosen.append(tuple(source))
            if (messages := messages + count + 10) >= _MESSAGES_AT_ONCE:
                break
        free = await lock_index(connection, [source[0] for source in chosen])
        if chosen := [source for source in chosen if source[0] in free]:
            await connection.execute(_MARK, *transpose(map(tuple, await connection.fetch(_INDEX, *transpose(chosen)))))
    return bool(chosen) and messages >= _MESSAGES_AT_ONCE


def _at_rest(pending: list[Row], seen: Seen) -> list[Row]:
    now = time.monotonic()
    large = {key: seen.get(key, now) for row in pending if row["children"] > _LARGE for key in [tuple(row)]}
    seen.clear()
    seen.update(large)
    return [row for row in pending if (since := large.get(tuple(row))) is None or now - since >= _REST_SECONDS]
