"""Puts a scenario's mistakes in the log of its main job."""

import re
from collections.abc import Iterable
from contextlib import suppress

from ...schemas.errors import InvalidError
from ...schemas.jobs import mistakes
from ...schemas.jobs.ids import RootRef, parse_root
from ...schemas.kafka.records import ROOT, Content
from ..database import Connection, Database
from ..jobs import trees
from ..jobs.job_rows import node_writes
from ..sql import write

# The JSON may be what is wrong with the record, so it is not parsed.
_ROOT_FIELD = re.compile(rb'"root"\s*:\s*"([0-9a-f.]{16,26})"')
_TAKE = """
    update anabranch.rejected set noted = true
    where id = any(array(select id from anabranch.rejected where not noted order by id limit 50 for update skip locked))
    returning id, topic, reason, content
"""


async def note_rejections(database: Database) -> int:
    """Returns how many rejected records it looked at. Whoever rejects one may hold other trees' locks, and cannot."""
    async with database.transaction() as connection:
        rows, found = await connection.fetch(_TAKE), list[tuple[RootRef, str]]()
        for _, topic, reason, stored in sorted(map(tuple, rows)):
            content = Content.model_validate_json(stored)
            named = [value for name, value in content.headers if name == ROOT and value]
            for root in set(named or _ROOT_FIELD.findall(content.value or b"")):
                with suppress(InvalidError):
                    found.append((parse_root(root.decode(errors="replace")), mistakes.rejected(topic, reason.decode())))
        await _warn(connection, found)
    return len(rows)


async def warn(database: Database, root: RootRef, text: str, *, lasting: bool = True) -> None:
    """Unless its own code has ended meanwhile. What is not `lasting` is a plain entry of the log."""
    async with database.transaction() as connection:
        await _warn(connection, [(root, text)], only_running=True, lasting=lasting)


async def _warn(
    connection: Connection, found: Iterable[tuple[RootRef, str]], *, only_running: bool = False, lasting: bool = True
) -> None:
    if found := list(found):
        forest = await trees.lock(connection, {ref.id for ref, _ in found})
        for ref, text in found:
            root = forest.roots.get(ref.id)
            if root and root.generation == ref.run and (root.own_status == "running" or not only_running):
                if lasting:
                    mistakes.warn(root, forest.now, text)
                else:
                    root.note(forest.now, None, text)
        await write(connection, node_writes(forest.roots.values()))
