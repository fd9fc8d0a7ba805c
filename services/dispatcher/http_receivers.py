"""A receiver that is an HTTP endpoint."""

from base64 import b64encode
from functools import partial
from http import HTTPStatus
from typing import Any, cast
from urllib.parse import quote

from ...schemas.errors import PermanentError, Unavailable
from ...schemas.jobs.ids import hex_id
from ...schemas.kafka.records import Headers
from ...schemas.values.encoding import encode
from ...schemas.values.json_checks import is_json
from ...sdk.handlers.signatures import parser_for
from ...sdk.jobs.context import Message
from ...store.registry.receivers import Registration
from ...streams.payloads.formats import as_json
from ..worker.receivers.calling import Handling
from ..worker.receivers.delivery import Delivery
from .http_calls import CallError, Calls, Reply

_DOWN = 429, 502, 503, 504
_MAY_PASS = 401, 403, 408
_HEADER_BYTES = 4000
"""Of a record's own headers. Many servers refuse a request with more than 8 KB in all."""
_PLAIN_IN_A_VALUE = "!#$&'()*+/:;=?@[]{}\""


def handling(calls: Calls, known: Registration) -> Handling | None:
    """A payload is posted as it was produced, unless only a schema registry can read it. It is then posted as JSON."""
    if not known.spec.url:
        return None
    post = _post_batch if known.spec.batch_size else _post
    parse = parser_for(Any if known.format == "registry" else bytes)
    return Handling(partial(post, calls, known), parse, known.spec.batch_size)


async def _post(calls: Calls, known: Registration, message: Message[Any]) -> None:
    body, delivery = _payload(known, message), _delivery(message)
    if known.format == "text":
        kind = "text/plain; charset=utf-8"
    else:
        kind = "application/json" if is_json(body) else "application/octet-stream"
    headers = {
        "Content-Type": kind,
        "Idempotency-Key": message.job_id,
        "Anabranch-Root": hex_id(delivery.route.root),
        "Anabranch-Attempt": str(delivery.attempt),
    }
    if (key := message.key) is not None:
        headers["Anabranch-Key"] = key[:256] if key.isascii() and key.isalnum() else quote(key[:256])
    if delivery.value is None:
        headers["Anabranch-Tombstone"] = "true"
    if delivery.unusual:
        headers |= _record_headers(delivery.unusual)
    _check(await calls.post_repeatable(known.spec, body, headers))


async def _post_batch(calls: Calls, known: Registration, messages: list[Message[Any]]) -> None:
    """If the call fails, the executor tries each message in a batch of its own."""
    body = b"[%b]" % b",".join([_item(known, message) for message in messages])
    _check(await calls.post_repeatable(known.spec, body, {"Content-Type": "application/json"}))


def _item(known: Registration, message: Message[Any]) -> bytes:
    about: dict[str, Any] = {"id": message.job_id, "key": message.key, "attempt": message.attempt}
    given = _delivery(message).unusual
    if given and (own := {name: raw for name, raw in given if not name.startswith("anabranch-")}):
        about["headers"] = {name: (raw or b"").decode(errors="backslashreplace") for name, raw in own.items()}
    payload = _payload(known, message)
    if message.raw is None:
        return encode(about | {"tombstone": True})
    if known.format in ("json", "registry") and is_json(payload):
        return b'%b,"data":%b}' % (encode(about)[:-1], payload)
    try:
        return encode(about | {"text": payload.decode()})
    except UnicodeDecodeError:
        return encode(about | {"base64": b64encode(payload).decode()})


def _delivery(message: Message[Any]) -> Delivery:
    return cast(Delivery, message._envelope)  # pyright: ignore[reportPrivateUsage]


def _payload(known: Registration, message: Message[Any]) -> bytes:
    return b"" if message.raw is None else as_json(message.data) if known.format == "registry" else message.raw


def _check(reply: Reply) -> None:
    """Only the status counts. A body is the endpoint's own, and may well echo a payload that speaks of errors."""
    if reply.status == HTTPStatus.MULTI_STATUS:  # A part of the work may have failed.
        raise CallError(f"{reply} (a 207 counts as a failure: answer 200 once every message is taken)")
    if reply.status in _DOWN:
        raise Unavailable(str(reply), retry_after=reply.retry_after or (1 if reply.status == 429 else None))
    if reply.status >= 500 or reply.status in _MAY_PASS:
        raise CallError(str(reply))
    if reply.status >= 300:
        raise PermanentError(str(reply))


def _record_headers(given: Headers) -> dict[str, str]:
    """They go under a prefix and percent-encoded, so that no producer can set a header of the request itself."""
    headers, room, omitted = dict[str, str](), _HEADER_BYTES, 0
    for name, raw in given:
        if name.startswith("anabranch-"):
            continue
        field, value = f"Anabranch-Header-{quote(name, safe='')}", quote(raw or b"", safe=_PLAIN_IN_A_VALUE)
        if len(field) + len(value) > room:
            omitted += 1
            continue
        room -= len(field) + len(value)
        headers[field] = f"{headers[field]},{value}" if field in headers else value
    return headers | {"Anabranch-Headers-Omitted": str(omitted)} if omitted else headers
