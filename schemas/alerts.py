"""Alerts as the API takes and shows them, and the words of their messages."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple, Self, get_args

from pydantic import Field, model_validator

from .errors import InvalidError
from .jobs.models import JobInfo
from .limits import Name, Seconds
from .paging import Strict
from .values.encoding import clip

ConcernKind = Literal[
    "job_failed",
    "job_hung",
    "breaker_open",
    "receiver_paused",
    "receiver_without_worker",
    "key_blocked",
    "trigger_faulty",
    "trigger_changed",
    "calendar_warning",
    "records_rejected",
]
"""All that the overview can say needs attention."""
AlertKind = Literal[ConcernKind, "job_recovered", "silence", "attention"]

DIGEST_NOTICES = 10
"""A digest spells out so many notices, and counts the rest."""
_ERROR_CHARACTERS = 300
# What a chat would take for a call to somebody, in text that is a user's data.
_MENTION = re.compile(r"(<(?=[!@#])|@(?=everyone|here|channel|all\b)|(?<![^\W_])@(?=\w))")


class AlertSpec(Strict):
    on: list[AlertKind] = Field(
        min_length=1, max_length=20, description="What to tell of. `attention` is all that the overview lists."
    )
    secret: Name = Field(description="The name of the secret that holds the destination, as an Apprise URL.")
    flow: Name | None = Field(default=None, description="Leave out the jobs and triggers of other flows.")
    department: Name | None = Field(
        default=None, description="Leave out other departments' things. The default is its flow's, or else all."
    )
    silence: Seconds | None = Field(
        default=None, description="For `silence`: the seconds that `flow` may go without a `done` tree."
    )

    @model_validator(mode="after")
    def _check_silence(self) -> Self:
        if "silence" in self.on and not (self.flow and self.silence):
            raise InvalidError("an alert on `silence` needs a `flow`, and the seconds as `silence`")
        if self.silence and "silence" not in self.on:
            raise InvalidError("`silence` has no effect unless `on` lists `silence`")
        return self

    @property
    def kinds(self) -> set[str]:
        return set[str](self.on).union(get_args(ConcernKind) if "attention" in self.on else ()) - {"attention"}

    def covers(self, kind: str, flow: str, department: str) -> bool:
        return kind in self.kinds and self.flow in (None, flow) and self.department in (None, department)


class Alert(AlertSpec):
    name: str
    waiting: int = Field(description="How many notices it has yet to send.")
    sent_at: datetime | None
    fault: str | None = Field(description="Why its last message could not be sent. It goes on trying.")


class Notice(NamedTuple):
    """One thing to tell."""

    kind: str
    title: str
    text: str
    link: str
    """A path in the console."""


def about_tree(kind: str, title: str, job: JobInfo, commonest: str | None = None) -> Notice:
    lines = [clip(text, _ERROR_CHARACTERS + 100) for text in (commonest, job.error) if text]
    for name, progress in list(job.receivers.items())[:10]:
        counts = [f"{count:,} {status}" for status, count in progress.counts.items()]
        lines.append(f"{name}: {', '.join(counts) or 'none'} of {progress.expected:,}")
    lines += [f"Failures that were resolved: {job.resolved:,}"] if job.resolved else []
    key = f" for {job.concurrency_key}" if job.concurrency_key else ""
    return Notice(kind, f"{job.flow}{key} {title}", "\n".join(lines), f"/jobs/{job.id}")


def commonest_error(receiver: str, error: str, count: int) -> str:
    return f"Commonest error, {count:,} at {receiver}: {clip(error, _ERROR_CHARACTERS)}"


def in_hours(seconds: float) -> str:
    amount, unit = (seconds / 3600, "hour") if seconds >= 3600 else (seconds / 60, "minute")
    return f"{amount:.4g} {unit}{'s' * (amount != 1)}"


def compose(notices: Sequence[Notice], counts: Mapping[str, int], url: str) -> tuple[str, str]:
    """The title and the body of one message. `counts` is by kind, and also counts what `notices` leaves out."""
    total, url = sum(counts.values()), url.rstrip("/")
    if total == 1:
        title, parts = notices[0].title, [f"{notices[0].text}\n{url}{notices[0].link}".strip()]
    else:
        title = f"{total:,} notices: {', '.join(f'{count:,} {kind}' for kind, count in sorted(counts.items()))}"
        parts = ["\n".join(filter(None, (each.title, clip(each.text, 500), url + each.link))) for each in notices]
        if left_out := total - len(notices):
            parts.insert(len(parts) // 2, f"{left_out:,} more: {url}/")
    title = " ".join(title.split())  # A mail's subject is one line.
    return _MENTION.sub("\\1\u200b", title), _MENTION.sub("\\1\u200b", "\n\n".join(parts))
