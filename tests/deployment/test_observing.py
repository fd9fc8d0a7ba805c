"""Metrics, logs, traces and the doctor."""

import json
import re
import signal

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.system import PATIENCE, TOKEN, move_clock, until

from anabranch.schemas.kafka.records import Content
from anabranch.services.local.processes import free_ports
from anabranch.services.observability.gauges import GAUGES
from anabranch.store import outbox
from anabranch.store.database import connect
from anabranch.store.migrate import migrate
from anabranch.store.monitoring import gauges

from .neighbours import CLIENT_SECRET
from .secured import DATABASE_PASSWORD, KAFKA_PASSWORD, listens
from .tools import EXTRAS, PROJECT, of_kind, program, queries, render

SECRETS = TOKEN, KAFKA_PASSWORD, DATABASE_PASSWORD, CLIENT_SECRET


async def scrape(*pods):
    texts = [(await pod.get("/metrics"))[1] for pod in pods]
    assert not [secret for secret in SECRETS for text in texts if secret in text]
    return [sample for text in texts for family in text_string_to_metric_families(text) for sample in family.samples]


async def reaches(release, name, condition, **labels):
    async def check():
        samples = await scrape(release.pods["api"])
        return any(each[:2] == (f"anabranch_{name}", labels) and condition(each.value) for each in samples)

    await until(check)


@pytest.fixture
def prometheus(release, tmp_path):
    """A real one with the chart's alerts, which scrapes the pods under the labels that the operator would add."""
    [rules], [port] = of_kind(release.objects, "PrometheusRule"), free_ports(0)
    [service] = [each for each in of_kind(release.objects, "Service") if each["spec"].get("clusterIP") == "None"]
    targets = [f"127.0.0.1:{pod.ports['internal']}" for pod in release.pods.values()]
    pods = {"targets": targets, "labels": {"namespace": "default", "service": service["metadata"]["name"]}}
    config = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": ["rules"]}
    config["scrape_configs"] = [{"job_name": "pods", "static_configs": [pods]}]
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    (tmp_path / "rules").write_text(json.dumps(rules["spec"]))
    command = [program("prometheus"), f"--web.listen-address=127.0.0.1:{port}"]
    server = release.processes.start("Prometheus", command, tmp_path / "log", signal.SIGKILL, cwd=tmp_path)
    server.wait_until(lambda: listens(port))

    async def ask(query):
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/api/v1/query", params={"query": query}) as reply:
            assert reply.status in (200, 503), await reply.text()
            return None if reply.status == 503 else len((await reply.json())["data"]["result"])

    yield ask
    release.processes.stop(server)


async def test_metrics_follow_the_work_and_have_all_that_the_chart_names(release, prometheus):
    client = release.client
    await client.put_queue("invoices")
    await client.add_resources("invoices", [{"value": 1}, {"value": 2}])
    await client.register_task("posting", "refuse", key="stuck")
    unwanted = await client.start("spread", group="nobody")
    held = await client.start("spread", {"count": 7, "says": {"wait": "measured"}})
    await reaches(release, "receiver_lag", lambda value: value == 7, receiver="store")
    await reaches(release, "subjobs_waiting", lambda value: value == 7, receiver="store")
    await reaches(release, "jobs_waiting", lambda value: value == 1, flow="spread")
    await reaches(release, "jobs_oldest_waiting_seconds", lambda value: 0 < value < PATIENCE, flow="spread")
    await reaches(release, "resources_waiting", lambda value: value == 2, queue="invoices")
    await reaches(release, "blocked_keys", lambda value: value == 1, pipeline="posting")
    release.open_gate("measured")
    await client.abort(unwanted.id)
    await client.wait(held.id, PATIENCE)
    await reaches(release, "receiver_lag", lambda value: value == 0, receiver="store")
    await reaches(release, "rollup_lag", lambda value: value == 0)
    await reaches(release, "jobs_oldest_waiting_seconds", lambda value: value == 0, flow="spread")
    await reaches(release, "subjobs_per_second", lambda value: value > 0, receiver="store")

    samples = await scrape(*release.pods.values())
    for query in queries(release.objects):
        selected = re.findall(r"(\w+)\{(.*?)\}", query)
        grouped = {label for labels in re.findall(r"by \((.*?)\)", query) for label in labels.split(", ")}
        assert selected, query
        for name, matchers in selected:
            labels = grouped | set(re.findall(r"(\w+)=", matchers)) - {"namespace", "service"}
            assert any(each.name == name and labels <= each.labels.keys() for each in samples), (name, query)
    assert {f"anabranch_{name}" for name in GAUGES} <= {sample.name for sample in samples}
    routes = {each.labels["route"] for each in samples if each.name == "anabranch_http_request_seconds_count"}
    assert "/api/v1/jobs/{id}" in routes and not any(held.id in route for route in routes)

    await until(lambda: prometheus('ALERTS{alertname="AnabranchKeysBlocked",pipeline="posting"}'))
    alerts = [rule["expr"] for rule in of_kind(release.objects, "PrometheusRule")[0]["spec"]["groups"][0]["rules"]]

    async def as_expected():
        """Every panel has data, and no alert is true but that one."""
        wanted = {query: query not in alerts or "blocked_keys" in query for query in queries(release.objects)}
        return {query: bool(await prometheus(query)) for query in wanted} == wanted

    await until(as_expected)


async def test_scaling_counts_running_work_and_keeps_the_pods_while_a_job_outlasts_a_drain(release, prometheus):
    scaling = {"maxReplicas": 4, "flows": {"linger": 20}, "queues": {"taken": 5}}
    values = {"drainSeconds": 1, "workers": {"main": {"app": "a:b", "autoscaling": scaling}}}
    [pool] = of_kind(render(EXTRAS | values), "ScaledObject")
    jobs, resources, hold = (each["metadata"]["query"] for each in pool["spec"]["triggers"])
    assert [each.get("metricType") for each in pool["spec"]["triggers"]] == [None, None, "Value"]
    await release.client.put_queue("taken")
    await release.client.add_resource("taken", 1)
    job = await release.client.start("linger")
    async with release.client.take("taken") as taken:
        await release.job_when(job.id, lambda job: job.status == "running")
        await until(lambda: prometheus(f"({jobs}) == 1 and ({resources}) == 1 and ({hold}) == 1"))
        await taken.finish(taken.items[0])
    release.open_gate("lingered")
    await until(lambda: prometheus(f"({jobs}) + ({resources}) + ({hold}) == 0"))


async def test_the_outbox_ages_and_a_trigger_grows_late_while_no_service_runs(secured):
    async def ages():
        found = await gauges.read(database)
        return [found[name][0][1] for name in ("outbox_age_seconds", "trigger_lateness_seconds")]

    async with connect(secured.database("postgres", "quiet")) as database:
        await migrate(database)
        assert await ages() == [0, 0]
        async with database.transaction() as connection:
            await outbox.add_records(connection, [("triggers", -1, Content(key=None, value=b""))])
            await connection.execute("""
                insert into anabranch.triggers (name, type, due, department, flow, flow_version, flow_department, spec)
                values ('hourly', 'time', anabranch.clock() + 3600e6, 'default', 'sync', 1, 'default', '')
            """)
        assert (await ages())[1] == 0
        await move_clock(database, 3 * 3600)
        assert [round(seconds / 3600) for seconds in await ages()] == [3, 2]
        assert (await gauges.read(database))["triggers_faulty"][0][1] == 1, "its flow does not exist"


def test_the_guide_lists_every_gauge():
    guide = (PROJECT / "docs" / "operating.md").read_text()
    assert [name for name in GAUGES if f"`{name}`" not in guide] == []


async def test_metrics_on_the_public_port_are_for_admins(release):
    await release.client.put_user("watcher", role="viewer")
    viewer, url = (await release.client.create_token("watcher")).token, f"{release.pods['api'].url()}/metrics"
    for token, status in {"": 401, viewer: 403, TOKEN: 200}.items():
        async with aiohttp.request("GET", url, headers={"Authorization": f"Bearer {token}"}) as response:
            assert (response.status, "anabranch_outbox_age" in await response.text()) == (status, status == 200)


async def test_one_trace_and_json_logs_follow_a_job_and_hold_no_secret(release):
    trace, caller = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
    headers = {"Authorization": f"Bearer {TOKEN}", "traceparent": f"00-{trace}-{caller}-01"}
    body = {"flow": "spread", "params": {"says": {"careless": ["ANABRANCH_KAFKA_PASSWORD", "ANABRANCH_DATABASE"]}}}
    async with aiohttp.request("POST", f"{release.client.url}/api/v1/jobs", json=body, headers=headers) as response:
        root = (await response.json())["id"]
    await release.client.wait(root, PATIENCE)
    [failed] = await release.jobs(root_id=root, kind="receiver", status="error")

    spans = release.neighbours.spans
    await until(lambda: len(spans) >= 4)
    names = {span.span_id.hex(): span.name for span in spans} | {caller: "the caller"}
    assert sorted((span.trace_id.hex(), span.name, names[span.parent_span_id.hex()]) for span in spans) == [
        (trace, "POST /api/v1/jobs", "the caller"),
        (trace, "flow spread", "POST /api/v1/jobs"),
        (trace, "receiver archive", "flow spread"),
        (trace, "receiver store", "flow spread"),
    ]
    assert [span.status.message for span in spans if span.name == "receiver store"] == ["PermanentError"]

    text = "".join(pod.log.read_text() for pod in release.pods.values())
    stored = f"{failed!r} {await release.client.execution_log(failed.id)!r}"
    assert "[secret]" in stored
    assert not [secret for secret in SECRETS if secret in text + str(spans) + stored]
    lines = [entry for entry in map(json.loads, text.splitlines()) if entry.get("root_id") == root]
    assert [(entry["job_id"], entry["trace_id"], entry["level"]) for entry in lines] == [
        (root, trace, "INFO"),
        (failed.id, trace, "ERROR"),
    ]
    assert (lines[1]["message"].count("[secret]"), lines[1]["exception"]) == (2, "ValueError: [secret]")


async def test_what_is_stored_of_a_flow_its_source_and_a_task_holds_no_secret(release):
    client, flow = release.client, await release.run("blurt")
    [source] = await release.jobs(root_id=flow.id, kind="source")
    await client.register_task("blurting", id="careless")

    async def failed_task():
        return (task := await client.task("blurting", "careless")).status == "error" and task

    stored = [repr(each) for each in (flow, source, await client.execution_log(flow.id), await until(failed_task))]
    assert [("[secret]" in text, KAFKA_PASSWORD in text) for text in stored] == [(True, False)] * 4


async def test_the_doctor_passes_a_sound_set_up(release):
    status, output, errors = await release.command("doctor")
    passed = {line.split()[1] for line in output.splitlines() if line.startswith("ok")}
    assert (status, errors) == (0, ""), output
    assert passed == {"PostgreSQL:", "Topics:", "Services:", "Secrets:", "API:", "OIDC:"}, output
    assert "warning Kafka: it has 1 of the 3 brokers" in output


async def test_the_doctor_names_each_fault(release, secured):
    faults = {
        "DATABASE_DIRECT": secured.database("bouncer"),
        "TOPIC_PREFIX": "own.other",
        "SECRETS": str(release.folder / "nowhere"),
        "KAFKA_PASWORD": "misspelt",
        "TOKEN": "not-the-token",
        "SCHEMA_REGISTRY": f"{release.neighbours.url}/elsewhere",
        "OIDC_ISSUER": f"{release.neighbours.url}/elsewhere",
    }
    status, output, _ = await release.command("doctor", **{f"ANABRANCH_{name}": faults[name] for name in faults})
    assert status == 1
    assert re.findall(r"warning Settings: (\w+) is not a setting", output) == ["ANABRANCH_KAFKA_PASWORD"]
    for fault in [
        "PostgreSQL: LISTEN hears nothing: check ANABRANCH_DATABASE_DIRECT",
        "Topics: own.other.events is missing",
        "Secrets: FileNotFoundError",
        "Schema registry: the schema registry ",
        "API: the token is unknown",
        "OIDC: the identity provider gave no JSON",
    ]:
        assert f"FAILED  {fault}" in output, output
