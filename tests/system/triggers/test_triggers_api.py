"""Triggers through the API and the command line: collaborators, `preview` and `apply`."""

import json

import pytest
from support.system import until

from anabranch.schemas.apply_file import read_manifest
from anabranch.schemas.errors import InvalidError

RARELY = {"type": "time", "cron": "0 0 29 2 *", "enabled": False}


async def token_of(client, user, role, department):
    await client.put_department(department)
    await client.put_user(user, role=role, departments=[department])
    return (await client.create_token(user)).token


@pytest.mark.parametrize("kind", ["triggers", "queues"])
@pytest.mark.parametrize(
    ("role", "department", "shared", "sees", "changes"),
    [
        ("operator", "elsewhere", None, 404, 404),
        ("operator", "elsewhere", "user", 200, 403),
        ("operator", "elsewhere", "manager", 200, 200),
        ("operator", "default", None, 200, 200),
        ("operator", "default", "user", 200, 200),
        ("viewer", "elsewhere", "manager", 200, 403),
    ],
)
async def test_a_manager_edits_shares_and_deletes_and_a_user_only_sees(
    system, client, kind, role, department, shared, sees, changes
):
    name = f"{role}-{department}-{shared}"
    path, token = f"{kind}/{name}", await token_of(client, name, role, department)
    await client.put_flow("shared")
    await client.put_user("friend", role="viewer")
    settings = RARELY | {"flow": "shared"} if kind == "triggers" else {}
    await system.call("PUT", path, json=settings)
    if shared:
        await client.share(kind, name, name, shared)
    assert (await system.call("GET", path, token))[0] == sees
    listed = (await system.call("GET", f"{kind}?limit=1000", token))[1]["items"]
    assert (name in [each["name"] for each in listed]) == (sees == 200)
    if kind == "queues":
        assert (await system.call("POST", f"{path}/resources", token, json=[]))[0] == changes
    assert (await system.call("PUT", path, token, json=settings | {"description": "new"}))[0] == changes
    assert (await system.call("PUT", f"{path}/collaborators/friend", token, json={"role": "user"}))[0] == changes
    assert (await system.call("DELETE", path, token))[0] == (204 if changes == 200 else changes)


async def test_a_trigger_names_only_what_its_author_may_see(system, client):
    token = await token_of(client, "author", "operator", "authors")
    await client.put_flow("own-flow", department="authors")
    await client.put_flow("foreign")
    await client.put_queue("foreign")
    await client.put_calendar("foreign", start="2026-01-01", end="2026-12-31")

    async def save(**settings):
        _, reply = await system.call("PUT", "triggers/authored", token, json={"flow": "own-flow"} | settings)
        return reply.get("code") or reply["department"]

    assert await save(**RARELY, flow="foreign") == "flow_not_found"
    assert await save(**RARELY, calendar="foreign") == "calendar_not_found"
    assert await save(**RARELY, department="default") == "forbidden"
    assert await save(type="event", topic=f"{system.prefix}.events") == "forbidden"
    assert await save(type="database", secret="shop", table="orders") == "forbidden"
    assert await save(type="queue", queue="foreign") == "queue_not_found"
    await client.share("queues", "foreign", "author", "user")
    assert await save(type="queue", queue="foreign") == "authors"


async def test_a_trigger_from_the_command_line_runs_on_a_robot(system, client):
    settings = "type=time", "flow=publish", "every=1h", 'params:={"messages": []}', "description=\x1b[2J"
    status, output, _ = await system.command("triggers", "set", "typed", *settings)
    assert (status, "rule: Every hour (UTC)" in output, "\x1b" in output) == (0, True, False)
    assert (await system.command("triggers", "set", "typed", "at=00:00", "days=1", "end=2026-12-31"))[0] == 0
    _, output, _ = await system.command("triggers", "backfill", "typed", "2026-01-01", "2026-03-01", "--json")
    assert json.loads(output) == {"queued": 3, "already": 0}

    async def all_done():
        return [job.status async for firing in client.firings("typed") for job in firing.jobs] == ["done"] * 3

    await until(all_done)
    _, output, _ = await system.command("triggers", "firings", "typed", "--limit", "2", "--json")
    assert [each["scheduled_at"][:10] for each in json.loads(output)["items"]] == ["2026-03-01", "2026-02-01"]
    _, page = await system.call("GET", "triggers/typed/firings?limit=2")
    _, page = await system.call("GET", f"triggers/typed/firings?cursor={page['next']}")
    assert [each["scheduled_at"][:10] for each in page["items"]] == ["2026-01-01"]


async def test_parameters_are_typed_alike_for_a_job_and_for_a_trigger(system, client):
    schema = {"type": "object", "properties": {"id": {"type": "integer"}, "zip": {"type": "string"}}}
    await client.put_flow("typed-params", parameters=schema)
    await client.put_trigger("typed-params", flow="typed-params", **RARELY)
    for command in ("jobs", "start"), ("triggers", "run"):
        assert (await system.command(*command, "typed-params", "id=5", "zip=10115", 'note:="7"'))[0] == 0
    params = [(await client.job(job.id)).params async for job in client.jobs(flow="typed-params")]
    assert params == [{"id": 5, "zip": "10115", "note": "7"}] * 2
    await client.delete_trigger("typed-params")
    await client.remove_flow("typed-params")


async def test_preview_prints_the_rule_in_words_and_its_next_firings(system):
    options = "--timezone", "Europe/Berlin", "--after", "2026-10-25", "--count", "2"
    _, output, _ = await system.command("triggers", "preview", "0 30 2 * * *", *options, ANABRANCH_TOKEN="")
    assert output.splitlines() == [
        "At 02:30 every day (Europe/Berlin)",
        "Sun 2026-10-25 02:30:00+02:00",
        "Mon 2026-10-26 02:30:00+01:00",
    ]
    status, problem = await system.call("POST", "triggers/preview", json={"cron": "0 0 0 30 2 *"})
    assert (status, "no day 30 in February" in problem["detail"]) == (422, True)


MANIFEST = """\
triggers:
  evening: &usual
    type: time
    flow: export
    at: 17:30
    start: 2026-01-01
    calendar: norway
    enabled: false
    params: {zip: 0150, answer: no, limit: 10}
  morning: {<<: *usual, at: 07:00}
  backlog: {type: queue, flow: export, queue: exports, enabled: false}
calendars:
  norway: {country: NO, start: 2026-01-01, end: 2030-12-31}
queues:
  exports:
flows:
  export: {url: "URL/export"}
receivers:
  applied: {channel: applied}
"""


async def test_apply_shows_the_difference_and_then_makes_it(system, client, tmp_path):
    file = tmp_path / "anabranch.yaml"

    async def apply(text, *options):
        file.write_text(text.replace("URL", system.url))
        status, output, errors = await system.command("apply", str(file), "--yes", *options)
        return errors if status else output

    assert "line 11: trigger backlog: there is no queue 'x'" in await apply(MANIFEST.replace("e: exports", "e: x"))
    assert "+ trigger evening\n" in await apply(MANIFEST, "--dry-run")
    assert (await system.call("GET", "calendars/norway"))[0] == 404
    assert (await apply(MANIFEST)).endswith("7 to create, 0 to change, 0 unchanged.\nApplied.\n")
    morning = await client.trigger("morning")
    assert (morning.at, morning.params) == (["07:00:00"], {"zip": "0150", "answer": "no", "limit": 10})
    assert (await client.receiver("applied")).channel == "applied"

    await client.mark_days("norway", off=["2026-07-01"])
    assert await apply(MANIFEST.replace("17:30", "18:00")) == (
        '~ trigger evening\n    at: ["17:30:00"] -> ["18:00:00"]\n0 to create, 1 to change, 6 unchanged.\nApplied.\n'
    )
    assert (await client.trigger("evening")).at == ["18:00:00"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("calendar: n", "calender: n", "line 7: triggers.evening: unknown key 'calender': did you mean 'calendar'"),
        ("queues:", "qeues:", "line 14: unknown key 'qeues': did you mean 'queues'"),
        ("{url:", "{auth: {secrt: a}, url:", "line 17: flows.export: unknown key 'secrt': did you mean 'secret'"),
        ("  morning:", "  evening:", "line 10: 'evening' is given twice"),
        ("at: 17:30", "cron: 0 25 * * *", "line 5: triggers.evening: cron: the hour field"),
        ("at: 17:30", "cron: */5 * * * *", "line 5: .*put quotes around"),
        ("type: queue", "type: Queue", "line 11: triggers.backlog: `type` must be one of time, queue"),
        ('{url: "URL/export"}', "{}", "line 17: flows.export: url: Field required"),
        ("  applied:", "  app lied:", "line 19: bad receiver name"),
        ("    flow:", "\tflow:", "line 4: "),
        (MANIFEST, "", "must have one or more of the sections"),
    ],
    ids=range(11),
)
def test_a_fault_in_the_file_is_refused_with_its_line(old, new, message):
    with pytest.raises(InvalidError, match=message):
        read_manifest(MANIFEST.replace(old, new).replace("URL", "http://127.0.0.1"), "file.yaml")
