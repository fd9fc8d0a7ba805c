"""When a partition's new owner watches for a message that kills workers."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from anabranch.services.worker.receivers.poison import Watch


@pytest.mark.parametrize(
    ("owners", "watching"),
    [
        ("leaves leaves dies", [False, False, False]),
        ("leaves dies dies", [False, False, True]),
        ("dies leaves leaves", [False, True, True]),
    ],
)
async def test_only_an_owner_that_died_makes_the_next_ones_watch(database, owners, watching):
    window, seen = SimpleNamespace(at=("people", 0), bytes=1, checkpoint=lambda: (7, "")), []
    for fate in owners.split():
        watch = Watch(database, "crm")
        await watch.admit([Mock(window=window, offset=7)], {window.at: window})
        seen.append(bool(watch.watched))
        if fate == "leaves":
            await watch.leave()
    assert seen == watching
