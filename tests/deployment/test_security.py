"""Each way to reach a secured Kafka and PostgreSQL, topics made by someone else, and bad settings."""

import asyncio

import aiokafka
import pytest
from faust.transport.drivers.aiokafka import credentials_to_aiokafka_auth
from support.system import until

from anabranch.schemas.errors import SetupError, UnreachableError
from anabranch.schemas.settings import Settings
from anabranch.services.observability.doctor import Doctor
from anabranch.services.platform import migrate_all
from anabranch.store.database import connect
from anabranch.streams.admin.partitions import add_partitions
from anabranch.streams.admin.topic_definitions import definitions
from anabranch.streams.admin.topics import admin_client, prepare_receiver
from anabranch.streams.cluster import Cluster
from anabranch.streams.producer import Producer
from anabranch.streams.rollup.faust_driver import credentials
from anabranch.streams.security import tls_context

from .secured import KAFKA_PASSWORD


def settings_for(secured, way, **more):
    given = {"kafka_tls": True, "kafka_ca_file": secured.folder / "ca.crt", "topic_prefix": "lent"}
    given |= {"database": secured.database("bouncer", "lent"), "database_pooler": True, "manage_topics": False}
    if way == "certificate":
        given |= {"kafka_cert_file": secured.folder / "client.crt", "kafka_key_file": secured.folder / "client.key"}
    else:
        given |= {"kafka_sasl": way, "kafka_username": "anabranch", "kafka_password": KAFKA_PASSWORD}
    return Settings(kafka=secured.kafka("SSL" if way == "certificate" else "SASL_SSL"), **given | more)


@pytest.fixture(scope="module")
async def lent(secured):
    """The topics under `lent.`, made by the Kafka team."""
    theirs = Settings(
        kafka=secured.kafka("PLAINTEXT"), database=secured.database("postgres", "lent"), topic_prefix="lent"
    )
    await migrate_all(theirs)
    prepare_receiver(Cluster(theirs), "crm", "people")


@pytest.mark.parametrize("way", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "certificate"])
async def test_one_set_of_settings_serves_both_kafka_clients(secured, lent, way):
    settings = settings_for(secured, way)
    await Producer(Cluster(settings)).send_all([("lent.triggers", None, way.encode(), None, -1)])
    options = credentials_to_aiokafka_auth(credentials(settings)) | {"fetch_max_wait_ms": 10}
    async with aiokafka.AIOKafkaConsumer(bootstrap_servers=settings.kafka, **options) as consumer:
        consumer.assign([partition := aiokafka.TopicPartition("lent.triggers", 0)])
        consumer.seek(partition, (await consumer.end_offsets([partition]))[partition] - 1)
        assert (await consumer.getone()).value == way.encode()


async def test_topics_made_by_someone_else_are_used_and_never_changed(secured, lent):
    settings = settings_for(secured, "PLAIN", topics="topics: {status: {config: {retention.ms: 1000}}}")
    assert await migrate_all(settings) == []
    assert prepare_receiver(Cluster(settings), "crm", "people") == ([0] * 4, [0] * 4)
    with pytest.raises(SetupError, match=r"no topic lent\.retry\.erp.* 4 partitions and retention\.ms="):
        prepare_receiver(Cluster(settings), "erp", "people")
    with pytest.raises(SetupError, match=r"ACLs .* topic theirs\.events"):
        await migrate_all(settings_for(secured, "PLAIN", topic_prefix="theirs"))
    with pytest.raises(UnreachableError, match=r"(?i)authorization"):
        await migrate_all(settings_for(secured, "PLAIN", manage_topics=True))
    findings = [finding async for _, finding in Doctor(settings).examine()]
    assert ("warning", "lent.status has retention.ms=604800000, and should have 1000") in findings
    assert ("warning", "no trigger service is running") in findings
    assert "FAILED" not in dict(findings), findings


async def test_the_documented_acls_let_partitions_be_added(secured):
    cluster = Cluster(settings_for(secured, "PLAIN", topic_prefix="own.growing", manage_topics=True))
    prepare_receiver(cluster, "crm", "people")
    assert len(add_partitions(cluster, [("crm", "people")], {"people": 5})) == 2


async def test_a_poolers_read_only_sessions_do_not_outlast_the_spell(secured):
    async with connect(secured.database("postgres")) as admin:
        await admin.fetch("create database spell")
        await admin.fetch("alter database spell set default_transaction_read_only = on")
        async with connect(secured.database("bouncer", "spell"), pooler=True) as database:
            await asyncio.gather(*(database.fetch("select pg_sleep(0.1)") for _ in range(4)))
            with pytest.raises(UnreachableError, match="read-only"):
                await database.check_writable()
            await admin.fetch("alter database spell reset default_transaction_read_only")

            async def all_write():
                writes = [database.fetch("select pg_current_xact_id(), lo_create(0), pg_sleep(0.1)") for _ in range(8)]
                results = await asyncio.gather(*writes, return_exceptions=True)
                assert all(isinstance(each, list | UnreachableError) for each in results), results
                return all(isinstance(each, list) for each in results)

            await until(all_write)


async def test_a_refused_password_or_certificate_is_named(secured):
    def refusal(**wrong):
        cluster = Cluster(settings_for(secured, "SCRAM-SHA-512", **wrong))
        with pytest.raises(UnreachableError) as raised, admin_client(cluster) as admin:
            admin.list_topics(timeout=3)
        return str(raised.value)

    password, authority = await asyncio.gather(
        asyncio.to_thread(refusal, kafka_password="a-wrong-password"),
        asyncio.to_thread(refusal, kafka_ca_file=secured.folder / "stranger.crt"),
    )
    assert "invalid credentials" in password and "a-wrong-password" not in password
    assert "certificate verify failed" in authority
    with pytest.raises(SetupError, match="ANABRANCH_KAFKA_KEY_FILE"):
        tls_context(settings_for(secured, "certificate", kafka_key_file=secured.folder / "server.key"))


async def test_postgresql_is_verified_over_tls(secured):
    url = f"{secured.database('postgres')}?sslmode=verify-full&sslrootcert={secured.folder}"
    async with connect(f"{url}/ca.crt") as database:
        assert await database.fetchval("select ssl from pg_stat_ssl where pid = pg_backend_pid()")
    async with connect(f"{url}/stranger.crt") as database:
        with pytest.raises(UnreachableError, match="certificate verify failed"):
            await database.now()


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        (
            {"KAFKA_SASL": "PLAIN", "KAFKA_PASSWORD": "hidden"},
            "ANABRANCH_KAFKA_SASL also needs ANABRANCH_KAFKA_USERNAME$",
        ),
        ({"KAFKA_CA_FILE": __file__}, "also needs ANABRANCH_KAFKA_TLS"),
        (
            {"KAFKA_TLS": "true", "KAFKA_CA_FILE": "missing.crt"},
            "ANABRANCH_KAFKA_CA_FILE: Path does not point to a file",
        ),
        ({"DATABASE": "postgresql://me:hidden/word@host/name"}, "^(?!.*hidden).*percent-encoded"),
        ({"OIDC_ISSUER": "http://example.com"}, "ANABRANCH_OIDC_ISSUER: "),
        ({"TOPICS": "topics: {evnts: {}}"}, "names 'evnts'"),
        ({"TOPICS": "topics: {data: {partitons: 2}}"}, "partitons"),
        ({"TOPICS": "topics: {retry: {partitions: 2}}"}, "set `data`"),
        ({"TOPICS": "{"}, "ANABRANCH_TOPICS"),
    ],
)
def test_bad_settings_are_named(monkeypatch, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(f"ANABRANCH_{name}", value)
    with pytest.raises(SetupError, match=cause):
        definitions(Cluster(Settings.load()))
