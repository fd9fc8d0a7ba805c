"""One secured Kafka and PostgreSQL, and one release of the chart on them, for all the tests in this folder."""

import asyncio

import pytest
from support.system import TOKEN, System

from anabranch.sdk import Client
from anabranch.services.local.processes import Processes

from .neighbours import CLIENT_ID, CLIENT_SECRET, Neighbours
from .pods import Pod
from .secured import KAFKA_PASSWORD, Secured
from .tools import EXTRAS, SCALING, of_kind, render


class Release(System):
    def __init__(self, secured, neighbours, folder, processes):
        self.folder, self.neighbours, self.processes, self.pods = folder, neighbours, processes, {}
        self.secrets = {
            "anabranch-database": {"url": secured.database("bouncer"), "direct": secured.database("postgres")},
            "anabranch-admin": {"token": TOKEN},
            "authority": {"ca.crt": (secured.folder / "ca.crt").read_text()},
            "kafka-user": {"username": "anabranch", "password": KAFKA_PASSWORD},
            "sign-on": {"client-secret": CLIENT_SECRET},
            "calls": {"bus": "a-secret-for-calls"},
        }
        kafka = {"servers": secured.kafka("SASL_SSL"), "topicPrefix": "own"}
        kafka["tls"] = {"enabled": True, "caSecret": "authority"}
        kafka["sasl"] = {"mechanism": "SCRAM-SHA-512", "existingSecret": "kafka-user"}
        kafka["overrides"] = {"topics": {"status": {"partitions": 2, "config": {"retention.ms": 5_184_000_000}}}}
        values = {
            "kafka": kafka,
            "database": {"pooler": True, "directUrlKey": "direct", "caSecret": "authority"},
            "oidc": {"issuer": neighbours.url, "clientId": CLIENT_ID, "existingSecret": "sign-on"},
            "tracing": {"endpoint": neighbours.url, "ratio": 0},
            "listenAddress": "127.0.0.1",
            "settings": {"OTEL_BSP_SCHEDULE_DELAY": 100},
            "workers": {"main": {"app": "deployed:app", "groups": ["blue"], "jobs": 32, "autoscaling": SCALING}},
        }
        self.objects = render(EXTRAS | values)
        templates = [each["spec"]["template"] for kind in ("Job", "Deployment") for each in of_kind(self.objects, kind)]
        self.templates = {each["metadata"]["labels"]["app.kubernetes.io/component"]: each for each in templates}

    def pod(self, component, **variables):
        return Pod(self.templates[component], self.secrets, self.folder, self.processes, **variables)

    def route_to(self, api):
        self.client.url, self.variables = api.url(), api.environment | {"ANABRANCH_URL": api.url()}


@pytest.fixture(scope="package")
async def secured(tmp_path_factory):
    with Processes() as processes:
        servers = await asyncio.to_thread(Secured, tmp_path_factory.mktemp("secured"), processes)
        await servers.start()
        yield servers


@pytest.fixture(scope="package")
async def release(secured, tmp_path_factory):
    neighbours = Neighbours()
    async with neighbours.server:
        with Processes() as processes:
            release = await asyncio.to_thread(Release, secured, neighbours, tmp_path_factory.mktemp("pods"), processes)
            await release.pod("migrate").ended()
            release.pods = {name: release.pod(name) for name in release.templates if name != "migrate"}
            async with Client(release.pods["api"].url(), TOKEN) as release.client:
                release.route_to(release.pods["api"])
                for pod in release.pods.values():
                    await pod.ready()
                yield release
            for child in processes.children:
                child.process.kill()
