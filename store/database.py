"""Connections to PostgreSQL, transactions, and the notifications that save a poll."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import asyncpg
from asyncpg.pool import PoolConnectionProxy

from ..schemas.errors import SetupError, UnreachableError
from ..schemas.settings import Settings
from ..schemas.values.encoding import format_error
from .connecting import Session, open_connection

if TYPE_CHECKING:
    Connection: TypeAlias = PoolConnectionProxy[asyncpg.Record]
else:
    Connection = PoolConnectionProxy

Row: TypeAlias = asyncpg.Record
Result = TypeVar("Result")
NotifyChannel = Literal[
    "anabranch_ready",
    "anabranch_calls",
    "anabranch_ended",
    "anabranch_resources",
    "anabranch_tasks",
    "anabranch_turns",
    "anabranch_follow_ups",
]

_OUTAGES = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.TargetServerAttributeNotMatched,  # None of the URL's hosts is the primary.
    asyncpg.InternalClientError,  # The server ended the session between two statements.
    asyncpg.InvalidCachedStatementError,  # Somebody altered a table by hand. The next try prepares afresh.
)

SCHEMA_LOCK = 0x616E616272616E63
"""Every transaction shares it, and a migration takes it alone, so the two cannot deadlock over tables."""

IDLE_SECONDS = 30
"""How long a transaction may wait for its process, which may be frozen."""

# Writers reach every row by its key. A plan cached while a table was small would scan it once it is large.
# Without `anabranch.writer`, the schema takes a transaction for one of release 0.1.0, and refuses it.
_BEGIN = f"""
    begin; set local enable_seqscan = off; set local enable_hashjoin = off; set local enable_mergejoin = off;
    set local jit = off; set local idle_in_transaction_session_timeout = '{IDLE_SECONDS}s';
    set local anabranch.writer = 'on'; select pg_advisory_xact_lock_shared({SCHEMA_LOCK})
"""
# Its status has the number of rows, so a transaction learns of a migration with no round trip of its own.
_COUNT_MIGRATIONS = "select from anabranch.schema_migrations"
KEPT_PLANS = "set local plan_cache_mode = force_generic_plan; set local enable_sort = off"
"""An opening for statements that take longer to plan than to run. Their order must come from an index."""
FRESH_PLANS = "set local plan_cache_mode = force_custom_plan; set local jit = off"
"""An opening for statements whose best plan depends on their arguments."""
_READ_ONLY = "current_setting('transaction_read_only') = 'on'"
_IS_READ_ONLY = "PostgreSQL (ANABRANCH_DATABASE) is read-only, as during a failover"


class Database:
    def __init__(self, url: str, pool: "asyncpg.Pool[Row]", listen_url: str) -> None:
        self.url, self._pool, self.listen_url = url, pool, listen_url
        self._migrations = ""

    @asynccontextmanager
    async def connection(self) -> AsyncGenerator[Connection]:
        """Raises UnreachableError if PostgreSQL is away, or is read-only and the block writes."""
        try:
            async with self._pool.acquire() as connection:
                try:
                    yield connection
                except asyncpg.ReadOnlySQLTransactionError as error:
                    await self._discard_read_only(connection)
                    raise UnreachableError(_IS_READ_ONLY) from error
        except _OUTAGES as error:
            raise UnreachableError(f"PostgreSQL (ANABRANCH_DATABASE) does not answer: {format_error(error)}") from error
        except asyncpg.InterfaceError as error:
            if isinstance(error, ValueError):  # A bad argument, and not a connection that has closed.
                raise
            raise UnreachableError(f"the connection to PostgreSQL was lost: {format_error(error)}") from error

    @asynccontextmanager
    async def transaction(self, opening: str = "") -> AsyncGenerator[Connection]:
        """`opening` is SQL to run first, in the same round trip as the `begin`."""
        async with self.connection() as connection:
            try:
                migrations = await connection.execute(f"{_BEGIN}; {opening}; {_COUNT_MIGRATIONS}")
                if migrations != self._migrations:
                    # A statement that was prepared before its table gained a column would fail the transaction.
                    await connection.reload_schema_state()
                    self._migrations = migrations
                yield connection
            except BaseException:
                with contextlib.suppress(*_OUTAGES, asyncpg.InterfaceError):
                    await connection.execute("rollback")
                raise
            await connection.execute("commit")

    async def without_transaction(self, attempt: Callable[[Connection], Awaitable[Result]]) -> Result:
        """Saves a transaction's round trips. Only the last statement of `attempt` may write.

        It lacks the schema's lock, so it can deadlock with a migration that takes its tables in another order. If
        PostgreSQL then cancels it, it has changed nothing, and runs again.
        """
        async with self.connection() as connection:
            while True:
                with contextlib.suppress(asyncpg.DeadlockDetectedError):
                    return await attempt(connection)

    async def search(self, query: str, *arguments: Any) -> list[Row]:
        """A query that is planned for these very arguments, because the best plan depends on them."""

        async def attempt(connection: Connection) -> list[Row]:
            async with connection.transaction():
                await connection.execute(FRESH_PLANS)
                return await connection.fetch(query, *arguments)

        async def prepared_afresh_if_stale(connection: Connection) -> list[Row]:
            try:
                return await attempt(connection)
            except asyncpg.InvalidCachedStatementError:  # A migration has changed a table.
                return await attempt(connection)

        return await self.without_transaction(prepared_afresh_if_stale)

    async def fetch_by_index(self, query: str) -> list[Row]:
        """For a poll of a partial index. Until the table is analysed, the planner would read all of it each time."""
        async with self.transaction() as connection:
            return await connection.fetch(query)

    async def fetch(self, query: str, *arguments: Any) -> list[Row]:
        return await self.without_transaction(lambda connection: connection.fetch(query, *arguments))

    async def fetchval(self, query: str, *arguments: Any) -> Any:
        return await self.without_transaction(lambda connection: connection.fetchval(query, *arguments))

    async def now(self) -> int:
        return await read_clock(self)

    async def check_writable(self) -> None:
        """Raises UnreachableError unless PostgreSQL answers and takes writes."""
        async with self.connection() as connection:
            if await connection.fetchval(f"select {_READ_ONLY}"):
                await self._discard_read_only(connection)
                raise UnreachableError(_IS_READ_ONLY)

    async def _discard_read_only(self, connection: Connection) -> None:
        """A session can stay read-only after its server has recovered. A pooler keeps it, unless the server ends it."""
        await self._pool.expire_connections()
        with contextlib.suppress(asyncpg.PostgresError, asyncpg.InterfaceError, *_OUTAGES):
            await connection.execute(f"select pg_terminate_backend(pg_backend_pid()) where {_READ_ONLY}")


@asynccontextmanager
async def connect(url: str, size: int = 10, *, pooler: bool = False, direct: str = "") -> AsyncGenerator[Database]:
    """Connections are opened as they are needed, so a service starts, and waits, while PostgreSQL is away."""

    async def open_one(*_: object, **options: Any) -> Session:
        try:
            return await open_connection(url, **options)
        except asyncpg.ClientConfigurationError as error:
            raise SetupError(f"bad parameter in ANABRANCH_DATABASE: {error}") from None

    async def release(connection: Any) -> None:
        """Nothing here sets session state, so there is none to reset. A read-only connection is not used again."""
        reported = connection.get_settings()
        if "on" in (getattr(reported, "default_transaction_read_only", ""), getattr(reported, "in_hot_standby", "")):
            await pool.expire_connections()

    # Behind a transaction pooler, the next transaction may get a session that never prepared the statement.
    cache = 0 if pooler else 100
    pool = await asyncpg.create_pool(
        min_size=0, max_size=size, connect=open_one, reset=release, statement_cache_size=cache
    )
    try:
        yield Database(url, pool, direct if pooler else url)
    finally:
        pool.terminate()


def connect_as(settings: Settings, size: int | None = None) -> AbstractAsyncContextManager[Database]:
    size = size or settings.database_connections
    return connect(settings.database, size, pooler=settings.database_pooler, direct=settings.database_direct)


async def read_clock(source: Connection | Database) -> int:
    """The database's time, in microseconds since 1970."""
    return await source.fetchval("select anabranch.clock()")


async def notify(connection: Connection, name: NotifyChannel) -> None:
    await connection.execute("select pg_notify($1, '')", name)


class NotifyListener:
    """Wakes a loop when a transaction says that there is work. A notification may be lost, so the loop also polls."""

    def __init__(self, database: Database, name: NotifyChannel) -> None:
        self._url, self._name, self._event = database.listen_url, name, asyncio.Event()

    def wake(self) -> None:
        self._event.set()

    def hear(self, payload: str) -> None:
        """Is called for each notification, and with no payload when some may have been missed."""
        self.wake()

    async def wait(self, seconds: float) -> None:
        if not self._event.is_set():
            timer = asyncio.get_running_loop().call_later(seconds, self.wake)
            try:
                await self._event.wait()
            finally:
                timer.cancel()
        self._event.clear()

    async def listen(self) -> None:
        """Runs until the connection is lost."""
        lost = asyncio.Event()
        if not self._url:  # LISTEN does not pass a transaction pooler, so the polls do it all.
            await lost.wait()
        connection = await open_connection(self._url)
        try:
            connection.add_termination_listener(lambda _: lost.set())
            await connection.add_listener(self._name, lambda _connection, _pid, _name, text: self.hear(str(text)))
            self.hear("")
            await lost.wait()
        finally:
            connection.terminate()
