"""`anabranch doctor`."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack
from typing import Literal, NamedTuple

from ...schemas.errors import AnabranchError, SetupError
from ...schemas.settings import Settings, variable
from ...schemas.values.encoding import format_error
from ...schemas.values.masking import hide_secrets, learn_secrets
from ...sdk.client import Client
from ...store.database import Database, connect_as
from ...store.migrate import check_schema
from ...store.monitoring import doctor_checks, gauges
from ...store.registry import receivers
from ...streams.admin.inspection import Inspector
from ...streams.admin.topic_checks import unsafe_settings
from ...streams.admin.topic_definitions import definitions, wanted_topics
from ...streams.admin.topics import admin_client, check_version
from ...streams.cluster import ASK_THE_DOCTOR, Cluster
from ...streams.payloads.formats import Formats
from ..console.oidc_client import discover
from ..secrets import read_secret

_LATE_SECONDS = 60
_LAG_RECORDS = 10_000
_POOLER = "if ANABRANCH_DATABASE is a transaction pooler, set ANABRANCH_DATABASE_POOLER"


class Finding(NamedTuple):
    level: Literal["ok", "warning", "FAILED"]
    text: str


async def report(settings: Settings) -> bool:
    """Prints each finding, and returns whether none was a failure."""
    logging.getLogger("anabranch.kafka").disabled = True
    learn_secrets(settings.secret_values())
    healthy = True
    async for subject, (level, text) in Doctor(settings).examine():
        print(hide_secrets(f"{level:8}{subject}: {text}"), flush=True)
        healthy &= level != "FAILED"
    return healthy


class Doctor:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._cluster = settings, Cluster(settings)
        self._database: Database | None = None
        self._kafka: Inspector | None = None
        self._closing = AsyncExitStack()

    async def examine(self) -> AsyncIterator[tuple[str, Finding]]:
        """A check leaves out what depends on an earlier one that failed."""
        known = {*map(variable, Settings.model_fields), variable("cache")}
        for name in sorted(os.environ.keys() - known):
            if name.startswith(variable("")):
                yield "Settings", Finding("warning", f"{name} is not a setting, and has no effect")
        checks = {"PostgreSQL": self._postgresql, "Kafka": self._broker, "Topics": self._topics}
        checks |= {"Services": self._services, "Secrets": self._secrets, "Schema registry": self._registry}
        checks |= {"API": self._api, "OIDC": self._oidc}
        async with self._closing:
            for subject, check in checks.items():
                try:
                    async for finding in check():
                        yield subject, finding
                except Exception as error:
                    cause = str(error) if isinstance(error, AnabranchError) else format_error(error)
                    yield subject, Finding("FAILED", cause.removesuffix(ASK_THE_DOCTOR))

    async def _postgresql(self) -> AsyncIterator[Finding]:
        database = await self._closing.enter_async_context(connect_as(self._settings, 1))
        yield Finding("ok", f"version {await doctor_checks.version(database)}")
        await database.check_writable()
        for name in await doctor_checks.unsafe_settings(database):
            yield Finding("warning", f"{name} is off, so a crash can lose work that was acknowledged")
        if not database.listen_url:
            yield Finding("warning", "new work is found by polling: set ANABRANCH_DATABASE_DIRECT to hear of it")
        elif not await doctor_checks.notifications_arrive(database):
            mend = "check ANABRANCH_DATABASE_DIRECT" if self._settings.database_pooler else _POOLER
            yield Finding("FAILED", f"LISTEN hears nothing: {mend}")
        await check_schema(database)
        self._database = database

    async def _broker(self) -> AsyncIterator[Finding]:
        def count() -> int:
            with admin_client(self._cluster) as admin:
                return len(admin.list_topics(timeout=5).brokers)

        brokers, self._kafka = await asyncio.to_thread(count), Inspector(self._cluster)
        check_version(await asyncio.to_thread(self._kafka.topic_ids, [self._cluster.name("events")]))
        if brokers < 3:
            yield Finding("warning", f"it has {brokers} of the 3 brokers that it takes to outlive the loss of one")
        else:
            yield Finding("ok", f"{brokers} brokers")
        if self._settings.kafka_sasl in ("PLAIN", "OAUTHBEARER") and not self._settings.kafka_tls:
            secret = "password" if self._settings.kafka_sasl == "PLAIN" else "token"
            yield Finding("warning", f"the {secret} travels in the clear: set ANABRANCH_KAFKA_TLS")

    async def _topics(self) -> AsyncIterator[Finding]:
        if self._kafka:
            known = await receivers.current(self._database) if self._database else []
            faults = self._topic_faults(self._kafka, known)
            for finding in await asyncio.to_thread(lambda: list(faults)) or [Finding("ok", "as defined")]:
                yield finding

    def _topic_faults(self, kafka: Inspector, known: list[receivers.Registration]) -> Iterator[Finding]:
        cluster, metadata = self._cluster, kafka.metadata()
        wanted, defined, topics = wanted_topics(cluster, known), definitions(cluster), metadata.topics
        for name in sorted(wanted.keys() - topics.keys()):
            yield Finding("FAILED", f"{name} is missing, or the ACLs hide it: run `anabranch migrate`")
        theirs = {name for each in known for name in (each.topic, each.spec.dead_letters) if name}
        for name in sorted(theirs - topics.keys()):
            yield Finding("FAILED", f"{name} is missing, or the ACLs hide it: ask its owner")
        for receiver in known:
            pair = cluster.retry(receiver.name), cluster.topic_of(receiver)
            if len({len(topics[name].partitions) for name in pair if name in topics}) > 1:
                yield Finding("FAILED", f"{pair[0]} needs as many partitions as {pair[1]}, to keep a key's order")
        for name, config in kafka.configs(sorted(wanted.keys() & topics.keys())).items():
            replicas = min(len(partition.replicas) for partition in topics[name].partitions.values())
            if replicas < (due := min(defined.replication, len(metadata.brokers))):
                yield Finding("warning", f"{name} has {replicas} replicas, and should have {due}")
            for fatal, setting in unsafe_settings(config, replicas):
                yield Finding("FAILED" if fatal else "warning", f"{name} has {setting}")
            for key, value in defined.topics[wanted[name]].config.items():
                if str(config.get(key)).lower() != str(value).lower():
                    yield Finding("warning", f"{name} has {key}={config.get(key)}, and should have {value}")

    async def _services(self) -> AsyncIterator[Finding]:
        if not (database := self._database):
            return
        seen, faults = await gauges.services(database, self._settings.lease_seconds), list[str]()
        [(_, outbox_age)] = (await gauges.read(database))["outbox_age_seconds"]
        if outbox_age > _LATE_SECONDS:
            faults.append(
                f"the outbox has waited {outbox_age:.0f} s: is the rollup running, and has Kafka every topic?"
            )
        if seen.triggers_silent_seconds > _LATE_SECONDS:
            faults.append("no trigger service is running")
        if seen.leases_overdue_seconds > _LATE_SECONDS:
            faults.append("expired leases are not taken back: is the dispatcher running?")
        faults += [f"jobs of the flow {flow} wait, and no live robot has it" for flow in seen.flows_without_robot]
        if self._kafka:
            lags = await self._kafka.lags(database)
            behind = {f"receiver {name}": lag for name, lag in lags.receivers.items()} | {"the rollup": lags.rollup}
            faults += [f"{who} is {lag:,} records behind" for who, lag in behind.items() if lag > _LAG_RECORDS]
            faults += [
                f"a producer's transaction has been open on {topic} for {age:.0f} s, and nothing behind it is read"
                for topic, age in sorted(lags.open_transactions.items())
                if age
            ]
        for finding in [Finding("warning", fault) for fault in faults] or [Finding("ok", "no work is overdue")]:
            yield finding

    async def _secrets(self) -> AsyncIterator[Finding]:
        if folder := self._settings.secrets:
            yield Finding("ok", f"{sum(file.is_file() for file in folder.iterdir())} in ANABRANCH_SECRETS")
        users = await doctor_checks.secrets_in_use(self._database) if self._database else {}
        if users and not folder:
            yield Finding("warning", f"{len(users)} are in use, and cannot be checked without ANABRANCH_SECRETS")
            return
        for secret, user in sorted(users.items()):
            try:
                read_secret(self._settings, secret)
            except SetupError as error:
                yield Finding("warning", f"{user}: {error}")

    async def _registry(self) -> AsyncIterator[Finding]:
        if self._settings.schema_registry:
            await asyncio.to_thread(Formats(self._settings).registry.check)
            yield Finding("ok", "it answers")

    async def _api(self) -> AsyncIterator[Finding]:
        if self._settings.token:
            async with Client(self._settings.url, self._settings.token) as client, asyncio.timeout(10):
                await client.departments()
            yield Finding("ok", f"{self._settings.url} takes ANABRANCH_TOKEN")

    async def _oidc(self) -> AsyncIterator[Finding]:
        if self._settings.oidc_issuer:
            yield Finding("ok", f"{(await discover(self._settings)).issuer} answers")
