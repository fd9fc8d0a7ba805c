"""Sends one message to the destination that a secret names, through Apprise."""

import asyncio
import logging
import threading
from collections.abc import Collection
from concurrent.futures import Future
from typing import Any

from ...schemas.errors import SetupError, UnreachableError
from ...schemas.settings import Settings
from ..secrets import read_secret
from .markdown import written_for

_SECONDS = 45
"""Less than a sender's lease."""


async def send(settings: Settings, secret: str, title: str, body: str, kinds: Collection[str] = ()) -> None:
    """Raises SetupError for a secret that cannot be used, and UnreachableError if the destination does not take it.

    Neither error quotes the secret. Each call has a thread of its own, so one that hangs holds nothing else up.
    """
    url, sent = read_secret(settings, secret), Future[None]()
    tone = "info" if not kinds else "success" if set(kinds) == {"job_recovered"} else "failure"

    def run() -> None:
        if sent.set_running_or_notify_cancel():
            try:
                sent.set_result(_notify(secret, url, title, body, tone))
            except (SetupError, UnreachableError) as error:
                sent.set_exception(error)
            except Exception as error:  # Its text may hold the URL.
                sent.set_exception(UnreachableError(f"sending to the secret {secret!r} raised {type(error).__name__}"))

    threading.Thread(target=run, name="alert", daemon=True).start()
    try:
        async with asyncio.timeout(_SECONDS):
            await asyncio.wrap_future(sent)
    except TimeoutError:
        raise UnreachableError(f"the destination in the secret {secret!r} did not answer in {_SECONDS} s") from None


def _notify(secret: str, url: str, title: str, body: str, tone: str) -> None:
    import apprise  # It takes a while, and most processes never need it.

    logging.getLogger("apprise").propagate = False  # Its lines quote URLs, which hold credentials.
    destination: Any = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Anabranch", app_desc="Anabranch"))
    if not destination.add(url):
        raise SetupError(
            f"the secret {secret!r} is not an Apprise URL, such as slack://TOKEN/CHANNEL, or jsons://HOST/PATH for a "
            "plain webhook"
        )
    taken = [_notify_one(each, title, body, tone) for each in destination]
    if not all(taken):
        raise UnreachableError(f"the destination in the secret {secret!r} is down, or refused the message")


def _notify_one(service: Any, title: str, body: str, tone: str) -> bool:
    import apprise

    # Telegram, for one, refuses a long digest, which would then hold up all later notices.
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        service.overflow_mode = apprise.OverflowMode.SPLIT
    given = apprise.NotifyFormat.TEXT
    if written := written_for(service, title, body):
        (title, body), given = written, service.resolve_format(given)  # Apprise then converts nothing.
    alone: Any = apprise.Apprise(service, asset=service.asset)
    return bool(alone.notify(body, title, notify_type=tone, body_format=given))
