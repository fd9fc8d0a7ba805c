"""Job ids. A subjob's id follows from its place in the tree, so a handler knows it without asking anyone."""

import re
from functools import lru_cache
from hashlib import blake2b
from typing import Literal, NamedTuple

from ..errors import InvalidError, JobNotFoundError
from ..limits import NAME_PATTERN, RUN_MAX, SEQ_MAX, SOURCE_NAME_CHARACTERS, SOURCE_PATH_CHARACTERS

Kind = Literal["main", "source", "receiver"]

_KEY = "[0-7][0-9a-f]{15}"
_NUMBER = "0|[1-9][0-9]{0,18}"
_NAME = NAME_PATTERN.strip("^$")
_JOB_ID = re.compile(rf"({_KEY})(?:-({_KEY})(?:-({_NUMBER})-({_NAME}))?)?")
_ROOT_REF = re.compile(rf"({_KEY})(?:\.([1-9][0-9]{{0,8}}))?")
_SOURCE_NAME = re.compile(rf"[^/\x00-\x1f\ud800-\udfff]{{1,{SOURCE_NAME_CHARACTERS}}}")
_NESTING = re.compile(rf"/({_NUMBER})/({_NAME})/({_NUMBER})/({_SOURCE_NAME.pattern})")


def hex_id(number: int) -> str:
    """As the format `016x` gives it, and quicker."""
    return number.to_bytes(8).hex()


class JobId(NamedTuple):
    """A job's key: a main job has only `root`, and a source adds `source`. Also the primary key of its row."""

    root: int
    source: int = 0
    receiver: str = ""
    seq: int = 0

    @classmethod
    def parse(cls, text: str) -> "JobId":
        match = _JOB_ID.fullmatch(text)
        if match is None or int(match[3] or 0) > SEQ_MAX:
            raise JobNotFoundError(text)
        return cls(int(match[1], 16), int(match[2] or "0", 16), match[4] or "", int(match[3] or 0))

    def __str__(self) -> str:
        root, source, receiver, seq = self
        if receiver:
            return f"{hex_id(root)}-{hex_id(source)}-{seq}-{receiver}"
        return f"{hex_id(root)}-{hex_id(source)}" if source else hex_id(root)

    @property
    def born(self) -> int:
        """When the tree was created, to the millisecond below: a root's id begins with its time."""
        return (self.root >> 20) * 1000

    @property
    def kind(self) -> Kind:
        return "receiver" if self.receiver else "source" if self.source else "main"


class RootRef(NamedTuple):
    """What a scenario is handed and echoes as `root`: the main job's id, with a suffix from its second run on."""

    id: int
    run: int

    def __str__(self) -> str:
        return f"{hex_id(self.id)}.{self.run}" if self.run else hex_id(self.id)


class Place(NamedTuple):
    """Where a source sits in its tree."""

    id: JobId
    root: RootRef
    path: str
    parent: JobId
    parent_run: int
    above: "Place | None"
    """The source whose message the parent handles, if the parent is not the main job."""
    depth: int

    def is_of_later_run(self, other: "Place") -> bool:
        """Whether some job above both led to `other` in one run, and to this source in a later one."""
        for mine, theirs in zip(self._lineage(), other._lineage(), strict=False):
            if mine.parent != theirs.parent or mine.parent_run != theirs.parent_run:
                return mine.parent == theirs.parent and mine.parent_run > theirs.parent_run
        return False

    def _lineage(self) -> list["Place"]:
        return [*(self.above._lineage() if self.above else ()), self]


@lru_cache(maxsize=4096)
def parse_root(text: str) -> RootRef:
    match = _ROOT_REF.fullmatch(text)
    if match is None:
        raise InvalidError(f"unknown root {text[:100]!r}: echo the value that the scenario was handed")
    return RootRef(int(match[1], 16), int(match[2] or 0))


def first_root_at(time: int) -> int:
    """No tree created at or after this time has a lower id."""
    return min(max(time // 1000 << 20, 0), 2**63 - 1)


def check_source_name(name: str) -> None:
    if not _SOURCE_NAME.fullmatch(name):
        raise InvalidError(
            f"bad source name {name[:100]!r}: give 1 to {SOURCE_NAME_CHARACTERS} characters, "
            "with no '/' and no control character"
        )


def nested_path(source: str, seq: int, receiver: str, run: int) -> str:
    """What the names of the sources that a receiver opens begin with."""
    return f"{source}/{seq}/{receiver}/{run}/"


@lru_cache(maxsize=4096)
def locate(root: str, path: str) -> Place:
    """The place of the source that a record names by `root` and `source`."""
    ref = parse_root(root)
    if len(path) > SOURCE_PATH_CHARACTERS:
        raise InvalidError(
            f"the tree is too deep: a source's path is past the limit of {SOURCE_PATH_CHARACTERS} characters"
        )
    name = path.partition("/")[0]
    check_source_name(name)
    place = Place(_source_id(ref, name), ref, name, JobId(ref.id), ref.run, None, 0)
    while place.path != path:
        step = _NESTING.match(path, len(place.path))
        if step is None or int(step[1]) > SEQ_MAX or int(step[3]) > RUN_MAX:
            raise InvalidError(
                f"bad source {path[:200]!r}: '/' belongs only in a path, <source>/<seq>/<receiver>/<run>/<name>"
            )
        parent = JobId(ref.id, place.id.source, step[2], int(step[1]))
        so_far = path[: step.end()]
        place = Place(_source_id(ref, so_far), ref, so_far, parent, int(step[3]), place, place.depth + 1)
    return place


def _source_id(ref: RootRef, path: str) -> JobId:
    digest = blake2b(f"{ref.run}/{path}".encode(), digest_size=8).digest()
    return JobId(ref.id, int.from_bytes(digest) >> 1 or 1)
