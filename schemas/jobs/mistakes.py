"""What a main job says of a scenario's mistakes, which would otherwise show only as a wait until its deadline.

Each is an entry of its job log. It changes no status, since what is missing may still come.
"""

from collections.abc import Iterator

from ..values.encoding import clip
from .counters import EXPECTED, SETTLED, SOURCES, count
from .status import FINAL
from .tree import ASKED_AGAIN, Root, SourceNode

_PREFIX = "warning: "
_MOST = 5
_UNSTATED = "its reply did not say how many `sources` to expect"
_UNREACHED = "the ESB has not taken the call"
REACHED = "the ESB took the call"


def unreached(cause: object, patience: float) -> str:
    return f"{_UNREACHED}, and is called again for up to {patience:g} s: {clip(str(cause), 300)}"


def unstated(status: int) -> str:
    return (
        f"{_UNSTATED} ({status}), so only a `job.finished` event can end it. "
        'A scenario that has ended replies {"sources": N}, and one that reports nothing needs `subjobs: false`'
    )


def rejected(topic: str, reason: str) -> str:
    return f"a record that names it was rejected from {topic}: {clip(reason, 300)}"


def miscounted(source: SourceNode) -> str | None:
    """For a closed source that has a message just beyond its count, and lacks one within it."""
    messages, highest = source.outcome.children, max(source.highest.values(), default=-1)
    if highest != messages or not source.closed or count(source.children, EXPECTED) == count(source.children, SETTLED):
        return None
    return (
        f"source {source.path!r} said {messages} messages, which are seq 0 to {messages - 1}, "
        f"but seq {highest} has come: `anabranch-seq` counts from 0"
    )


def warn(root: Root, at: int, text: str) -> None:
    """The same mistake tends to come once for each message, so only the first few are noted."""
    if len(known := list(_noted(root))) < _MOST and text not in known:
        root.note(at, None, _PREFIX + text)


def warnings(root: Root) -> list[str]:
    """Those that may be why an open job waits."""
    ended = root.outcome.status in FINAL
    found = [text for text in _noted(root) if not (ended and text.startswith(_UNSTATED))][::-1]
    if not ended:  # Whatever happens next outdates this one.
        found += [text for _, by, text in root.history[-1:] if by is None and text.startswith(_UNREACHED)]
    stated, known = root.outcome.children, root.latest_sources
    if root.outcome.status == "done" and known > stated and root.children[SOURCES].get("running"):
        found.append(f"it said {stated} sources, but {known} have come: does each have one name in all its records?")
    return [_PREFIX + text for text in found]


def _noted(root: Root) -> Iterator[str]:
    """Of its latest run, the newest first."""
    for _, by, text in reversed(root.history):
        if text == ASKED_AGAIN:
            return
        if by is None and text.startswith(_PREFIX):
            yield text.removeprefix(_PREFIX)
