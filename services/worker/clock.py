"""PostgreSQL's clock, read without a round trip."""

from time import monotonic_ns

from ...store.database import Database


class Clock:
    """Runs are numbered by time, so every worker must tell the same time, whatever its own machine says."""

    def __init__(self) -> None:
        self._offset = 0

    def now(self) -> int:
        return monotonic_ns() // 1000 + self._offset

    async def set(self, database: Database) -> None:
        before = monotonic_ns() // 1000
        told = await database.now()
        after = monotonic_ns() // 1000
        # All that is known is that `told` lies between the two, so a slow answer moves nothing.
        self._offset = min(max(self._offset, told - after), told - before) if self._offset else told - after
