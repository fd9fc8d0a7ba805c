"""Every stated limit, and the shapes of names."""

import re
from typing import Annotated

from pydantic import Field, StringConstraints

from .errors import InvalidError

MESSAGE_BYTES = 1_000_000
"""A published message: its key and its payload."""
COPY_BYTES = 4_000_000
"""The largest record that is copied whole into a failure's report or onto the rejected topic."""
BODY_BYTES = 4_000_000
JSON_DEPTH = 100
RESULT_BYTES = 256_000
ERROR_CHARACTERS = 16_000
KEY_CHARACTERS = 256
"""As much of a message's key as is stored with its subjobs."""
SOURCE_NAME_CHARACTERS = 200
SOURCE_PATH_CHARACTERS = 4000
RECEIVERS_PER_SOURCE = 1000
PAGE_ITEMS = 1000
BATCH_MESSAGES = 10_000
SUBSCRIBERS = 100
"""Open streams of status changes, per API process."""
BULK_JOBS = 200_000
HISTORY_ENTRIES = 50
"""A job log keeps its first entry and its latest ones."""
LOG_LINES = 1000
"""Of one attempt's execution log."""
WAIT_SECONDS = 300
"""The longest that one request waits."""

# Also part of topic names and job ids, so it keeps to what Kafka and URLs take as it is.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]
TopicName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
Label = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]{1,200}$")]
"""A name that is only ever shown, in any script."""

SECURE_URL = r"https://[^@]+|http://(localhost|127\.0\.0\.1)(:\d+)?(/.*)?"
"""Where a client's secret may be sent."""

Priority = Annotated[int, Field(ge=0, le=9)]
SEQ_MAX = 2**31 - 2
RUN_MAX = 2**63 - 2
Seq = Annotated[int, Field(ge=0, le=SEQ_MAX)]
Run = Annotated[int, Field(ge=0, le=RUN_MAX)]
Micros = Annotated[int, Field(ge=0, lt=2**57)]
"""Microseconds since 1970, up to a year that `datetime` still takes."""
Seconds = Annotated[float, Field(gt=0, le=100 * 365 * 86400)]


def check_name(what: str, name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InvalidError(
            f"bad {what} name {name!r}: give up to 100 ASCII letters, digits, '.', '_' and '-', a letter or digit first"
        )
