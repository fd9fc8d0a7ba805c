"""The pipelines that are timed: three steps with default settings, which return their params."""

import random

from anabranch.sdk import App, PermanentError, Task

app = App()
STEPS = "first", "second", "third"


def plain(params: object, cache: dict[str, object], is_last: bool) -> object:
    return params


def picky(params: object, cache: dict[str, object], is_last: bool) -> object:
    if params is None:
        raise PermanentError("this one blocks its key")
    return params


async def unlucky(params: object, task: Task) -> object:
    if random.random() < 0.1:
        raise ConnectionError
    return params


for name, handler, options in (
    ("plain", plain, {}),
    ("blocked", picky, {}),
    ("unlucky", unlucky, {"backoff": 0.01, "max_errors": 100}),
):
    pipeline = app.pipeline(name)
    for step in STEPS:
        pipeline.step(step, **options)(handler)
