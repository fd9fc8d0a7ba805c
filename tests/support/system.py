"""A deployment for tests: a database and a topic prefix of its own, and services as real processes."""

import asyncio
import contextlib
import inspect
import json
import signal
import tempfile
import time
from pathlib import Path

import aiohttp
from confluent_kafka import Consumer, Producer, TopicPartition

from anabranch.schemas.settings import Settings
from anabranch.sdk import Client
from anabranch.services.local.deployment import COMMAND, Deployment
from anabranch.services.local.processes import free_ports
from anabranch.services.platform import migrate_all
from anabranch.store.database import connect

from .forking import Fork, ForkingProcesses

APPS = Path(__file__).with_name("apps")
TOKEN = "a-token-for-the-tests"
PATIENCE = 90


async def until(condition):
    """Waits for a condition, which may be async, and returns its value."""
    deadline = time.monotonic() + PATIENCE
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"still not true: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.03)


async def move_clock(database, seconds):
    """Puts the platform's clock this far ahead of the real one."""
    await database.fetch(f"""
        create or replace function anabranch.clock() returns bigint language sql stable
        return ((extract(epoch from statement_timestamp()) + {seconds}) * 1000000)::bigint
    """)


class System:
    @classmethod
    @contextlib.asynccontextmanager
    async def create(cls, servers, folder, prefix):
        self, url = cls(), await servers.create_database()
        self.folder, self.prefix, self.kafka = folder, prefix, servers.kafka
        self.url = f"http://127.0.0.1:{free_ports(0)[0]}"
        settings = {"url": self.url, "token": TOKEN, "kafka": servers.kafka, "database": url, "topic_prefix": prefix}
        settings |= {"session_seconds": "4"}
        self.variables = {f"ANABRANCH_{name.upper()}": value for name, value in settings.items()}
        self.variables["TEST_FOLDER"] = str(folder)
        await migrate_all(Settings(**settings))
        self.children = {}
        with ForkingProcesses() as processes:
            self.deployment = Deployment(folder, self.variables, processes)
            self.client, self.http = Client(self.url, TOKEN), aiohttp.ClientSession(self.url)
            async with connect(url) as self.database, self.client, self.http:
                yield self
            for name in list(self.children):
                self.kill(name)
        for log in sorted(folder.glob("*.log")):
            print(f"--- {log.name}\n{log.read_text()[-5000:]}")

    async def start(self, *services, **workers):
        """A service's name may have a suffix (`rollup-2`). Each keyword names a worker, and its value the app."""
        commands = {name: ["serve", name.partition("-")[0]] for name in services}
        for name, app in workers.items():
            app, *options = app.split()
            commands[name] = ["worker", str(APPS / f"{app}.py"), "--name", name, *options]
        for name, command in commands.items():
            self.children[name] = self.deployment.launch(name, *command, quiet=True)
        for name in commands:
            await asyncio.to_thread(self.deployment.wait_for, self.children[name])

    def kill(self, name):
        self.children[name].process.send_signal(signal.SIGKILL)
        self.deployment.processes.stop(self.children.pop(name))

    async def stop(self, name):
        child = self.children.pop(name)
        await asyncio.to_thread(self.deployment.processes.stop, child)
        assert child.process.returncode == 0

    async def launch(self, *arguments, **variables):
        return await asyncio.create_subprocess_exec(
            *COMMAND, *arguments, env=self.variables | variables, stdout=-1, stderr=-1
        )

    async def command(self, *arguments, **variables):
        """Runs `anabranch`, and returns its status, its output and its errors."""
        with tempfile.NamedTemporaryFile() as output, tempfile.NamedTemporaryFile() as errors:
            process = Fork(arguments, self.variables | variables, output.name, errors.name)
            while process.poll() is None:
                await asyncio.sleep(0.01)
            return process.returncode, output.read().decode(), errors.read().decode()

    async def call(self, method, path, token=TOKEN, headers=(), **options):
        """A request to the API, as its status and its parsed body."""
        headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
        path = path if path.startswith("/") else f"/api/v1/{path}"
        async with self.http.request(method, path, headers=headers, **options) as response:
            body = await response.read()
            return response.status, json.loads(body) if "json" in response.content_type and body else body

    async def run(self, flow, **params):
        return await self.client.wait((await self.client.start(flow, params)).id, PATIENCE)

    async def job_when(self, job_id, condition):
        async def check():
            job = await self.client.job(job_id)
            return condition(job) and job

        return await until(check)

    async def jobs(self, **filters):
        return [job async for job in self.client.jobs(**filters)]

    def ledger(self, root=None):
        """What the test apps' handlers noted, in order. A kill can cut a write short, and that line lacks its end."""
        file = self.folder / "ledger"
        lines = file.read_text().split("\n") if file.exists() else []
        entries = [json.loads(line[:-1]) for line in lines if line.endswith("};")]
        return [entry for entry in entries if root in (None, entry["root"])]

    def open_gate(self, name):
        (self.folder / f"gate-{name}").touch()

    def produce(self, topic, *values, key=None, headers=None):
        """Produces as an outside system would. A value that is not bytes or None goes as JSON."""
        producer = Producer({"bootstrap.servers": self.kafka})
        for value in values:
            raw = value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
            producer.produce(f"{self.prefix}.{topic}", raw, key, headers=headers)
        assert producer.flush(30) == 0

    def read(self, topic):
        """Everything on a topic so far."""
        options = {"group.id": "tests", "enable.partition.eof": True, "fetch.wait.max.ms": 5}
        consumer, name = Consumer({"bootstrap.servers": self.kafka, **options}), f"{self.prefix}.{topic}"
        unfinished = set(consumer.list_topics(name).topics[name].partitions)
        consumer.assign([TopicPartition(name, partition, 0) for partition in unfinished])
        records = []
        while unfinished:
            record = consumer.poll(30)
            if record.error():
                unfinished.discard(record.partition())
            else:
                records.append(record)
        consumer.close()
        return records

    async def changes(self, root):
        """A tree's records on the status topic, once the outbox is empty."""
        await until(lambda: self.database.fetchval("select not exists (select from anabranch.outbox)"))
        return [json.loads(record.value()) for record in self.read("status") if record.key() == root.encode()]
