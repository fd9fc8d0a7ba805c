"""A receiver's `match`. What it leaves out never reaches the executor, so it takes nothing from a rate limit."""

from collections.abc import Callable
from typing import Any

from pydantic_core import from_json

from ....schemas.errors import PermanentError, Skip
from ....schemas.registry.models import ReceiverSpec
from ....schemas.values.encoding import text_of
from ....schemas.values.matching import exclusion
from .delivery import Delivery
from .outcome_reporter import Outcomes


def _json(delivery: Delivery) -> Any:
    return None if delivery.value is None else from_json(delivery.value)


def keep_matching(
    deliveries: list[Delivery],
    spec: ReceiverSpec,
    outcomes: Outcomes,
    now: int,
    read: Callable[[Delivery], Any] = _json,
) -> list[Delivery]:
    """Reports the others as `skipped`. One that might have been meant to match is `error`."""
    kept: list[Delivery] = []
    for delivery in deliveries:
        try:
            reason = exclusion(spec.match, spec.skip_if_missing, read(delivery))
        except ValueError as error:
            reason = PermanentError(f"invalid payload: `match` needs JSON: {text_of(error)}")
        if reason is None or outcomes.refusal(delivery):
            kept.append(delivery)
        else:
            delivery.attempt = 1
            outcomes.failed(delivery, "skipped" if isinstance(reason, Skip) else "error", reason, now, now)
    return kept
