"""How long an automatic retry waits."""

import random

BACKOFF_CEILING_SECONDS = 300.0


def backoff(first_seconds: float, failures: int) -> float:
    """Doubles with each failure, less up to a half at random."""
    return min(first_seconds * 2 ** min(failures - 1, 30), BACKOFF_CEILING_SECONDS) * random.uniform(0.5, 1)
