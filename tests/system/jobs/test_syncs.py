"""`match`, replays, an ESB's checkpoints and turns, and the commands for them."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from support.system import PATIENCE, until
from support.targets import Target, unique
from typer.testing import CliRunner

from anabranch.sdk import InvalidError
from anabranch.services.cli.main import cli
from anabranch.store.maintenance.retention import Purge


async def publish(client, channel, *messages):
    job = await client.start("feeder", external=True)
    await client.publish(job.root, "s", channel, messages)
    closed = {"type": "source.closed", "source": "s", "channel": channel, "messages": len(messages), "status": "done"}
    finished = {"type": "job.finished", "status": "done", "sources": 1}
    await client.report([closed | {"root": job.root}, finished | {"root": job.root}])
    return await client.wait(job.id, PATIENCE)


def bodies(target):
    found = [json.loads(body) for _, body in target.calls]
    target.calls.clear()
    return found


async def command(system, *words, status=0):
    result = await asyncio.to_thread(CliRunner().invoke, cli, words, None, system.variables)
    assert result.exit_code == status, (words, result.output, result.exception)
    return result.output


async def test_match_skips_other_messages_without_a_call_and_fails_one_that_it_cannot_judge(system, client):
    name = unique("matching")
    async with Target(lambda *_: 200) as target:
        match = {"kind": "parcel", "to.region": ["DE", "FR"]}
        await client.put_receiver(name, channel=name, url=target.url, match=match, skip_if_missing=["kind"])
        messages = [{"data": {"kind": "parcel", "to": {"region": region}}} for region in ("DE", "US", None)]
        lacking = [{"data": {"kind": "parcel", "to": {"country": "DE"}}}] * 30
        job = await publish(client, name, *messages, {"data": 7}, {"text": "<to/>"}, *lacking)
        assert (job.status, job.receivers[name].counts) == ("error", {"done": 1, "skipped": 3, "error": 31})
        failed = await system.jobs(root_id=job.id, status="error", receiver=name)
        assert sum("`to` has `country`" in each.error for each in failed) == 30
        assert ({each.attempt for each in failed}, (await client.receiver(name)).breaker) == ({1}, None)
        assert bodies(target) == [messages[0]["data"]]
        assert {each.metadata["skipped"] for each in await system.jobs(root_id=job.id, status="skipped")} == {
            "`to.region` does not match",
            "it has no `kind`",
        }
    await client.retire_receiver(name)


async def test_a_replay_reaches_one_receiver_and_overwrites_nothing_newer_unless_forced(system, client):
    channel, since = unique("replayed"), datetime.now(UTC)
    old, new = f"{channel}-old", f"{channel}-new"

    async def replay(receiver, **what):
        return await client.wait((await client.replay(receiver, **what)).id, PATIENCE)

    async with Target(lambda _, body: 400 if body == b'"bad"' else 200) as first, Target(lambda *_: 200) as second:
        await client.put_receiver(old, channel=channel, url=first.url)
        past = await publish(client, channel, {"key": "a", "data": "a1"}, {"key": "b", "data": "b1"})
        await publish(client, channel, {"key": "a", "data": "a2"})
        await client.put_receiver(new, channel=channel, url=second.url)
        first.calls.clear()

        job = await replay(new, since=since)
        assert (job.status, job.receivers[new].counts, job.result) == ("done", {"done": 3}, {"messages": 3})
        assert ([each for each in bodies(second) if each != "b1"], first.calls) == (["a1", "a2"], [])
        [leaf] = await system.jobs(root_id=job.id, key="b")
        assert await client.request_data(leaf.id) == b'"b1"'

        for receiver, target in (old, first), (new, second):
            job = await replay(receiver, job_id=past.id)
            assert (job.receivers[receiver].counts, bodies(target)) == ({"done": 1, "skipped": 1}, ["b1"])

        # The replay of an older message must not pass for a newer one, and so clear this failure or block its retry.
        failed = await publish(client, channel, {"key": "a", "data": "bad"})
        first.calls.clear()
        await command(system, "receivers", "replay", old, "--job", past.id, "--force", "--wait")
        assert sorted(bodies(first)) == ["a1", "b1"]
        assert (await client.retry(failed.id)).retried == 1
        await client.wait(failed.id, PATIENCE)

        with pytest.raises(InvalidError, match="has published to the channel"):
            await client.replay(new, job_id=job.id)
        claims = await client.start("feeder", external=True)
        closed = {"type": "source.closed", "source": "s", "channel": channel, "messages": 2, "status": "done"}
        await client.report([closed | {"root": claims.root}])
        await system.job_when(claims.id, lambda job: job.receivers)
        assert "Kafka has only 0 of the job's 2 messages" in (await replay(new, job_id=claims.id)).error
        await client.abort(claims.id)
    for name in old, new:
        await client.retire_receiver(name)


@pytest.mark.parametrize(("deleted", "status"), [(False, "skipped"), (True, "error")])
async def test_a_replayed_message_that_is_overtaken_while_it_waits_is_not_sent(system, client, deleted, status):
    name = unique("overtaken")
    async with Target(lambda *_: 200) as target:
        await client.put_receiver(name, channel=name, url=target.url)
        past = await publish(client, name, {"key": "a", "data": "a1"})
        # It holds the replayed record back, as a relay that is behind would.
        async with system.database.connection() as connection, connection.transaction():
            lock = "select pg_advisory_xact_lock(hashtext('anabranch.outbox'), hashtext($1))"
            await connection.execute(lock, f"retry.{name}")
            replay = await client.replay(name, job_id=past.id)
            await system.job_when(replay.id, lambda job: job.counts["retry"])
            later = await publish(client, name, {"key": "a", "data": "a2"})
            if deleted:
                await client.delete(later.id)
                while await Purge(system.database).step():
                    pass
        assert (await client.wait(replay.id, PATIENCE)).receivers[name].counts == {status: 1}
        assert bodies(target) == ["a1", "a2"]
        if deleted:
            assert (await client.retry(replay.id, force=True)).retried == 1
            assert ((await client.wait(replay.id, PATIENCE)).status, bodies(target)) == ("done", ["a1"])
    await client.retire_receiver(name)


async def test_an_esb_is_handed_its_checkpoint_and_leaves_a_state(system, client):
    name, calls = unique("resuming-esb"), []

    async def scenario(_, body):
        calls.append(call := json.loads(body))
        if len(calls) > 1:
            return {"sources": 0, "state": {"since": call["first_started_at"]}}
        event = {"type": "source.checkpoint", "source": "s", "channel": name, "messages": 0, "cursor": {"page": 3}}
        await asyncio.to_thread(system.produce, "events", event | {"root": call["root"]}, key=call["job_id"])
        return 500

    async with Target(scenario) as esb:
        await command(system, "flows", "set", name, f"url={esb.url}", "max_attempts:=2", "concurrency:=1")
        await command(system, "flows", "set-state", name, "since=never")
        assert (await system.run(name)).status == "done"
    assert [(call["cursors"], call["state"]) for call in calls] == [
        ({}, {"since": "never"}),
        ({"s": {"page": 3}}, {"since": "never"}),
    ]
    assert calls[0]["first_started_at"] in await command(system, "flows", "state", name)
    assert any(entry.path.endswith(f"{name}/state") for entry in [entry async for entry in client.audit()])
    await command(system, "flows", "remove", name)


async def test_an_aborted_plain_flow_keeps_its_turn_until_its_thread_returns(system, client):
    await system.start(stubborn="turns")
    first = await client.start("stubborn", {"tenant": "a", "gate": "stubborn"})
    second = await client.start("stubborn", {"tenant": "a"})
    await system.job_when(first.id, lambda job: job.status == "running")
    await client.abort(first.id)
    await until((system.folder / "stopped-stubborn").exists)
    for _ in range(2):
        assert (await system.run("stubborn", tenant="b")).status == "done"
    assert first.id in (await client.job(second.id)).waiting_for[0]
    system.open_gate("stubborn")
    assert (await client.wait(second.id, PATIENCE)).status == "done"

    waiting = await client.start("stubborn", {"tenant": "a"}, robot="nobody")
    await system.stop("stubborn")
    assert (system.folder / "lifespan-ended").exists()
    await client.remove_flow("stubborn")
    assert "was removed" in (await client.wait(waiting.id, PATIENCE)).error


async def test_apply_sets_the_new_things_once_and_commands_change_them(system, client, tmp_path):
    name = unique("applied")
    (file := tmp_path / "all.yaml").write_text(f"""
        flows:
          {name}: {{url: "http://127.0.0.1:9/", concurrency: 1, concurrency_key: tenant}}
          {name}-next: {{url: "http://127.0.0.1:9/"}}
        channels: {{{name}: {{latest_wins: true}}}}
        receivers: {{{name}: {{channel: {name}, match: {{region: [DE, NO]}}}}}}
        triggers: {{{name}: {{type: job, after: {name}, statuses: [error], flow: {name}-next}}}}
        alerts: {{{name}: {{on: [job_failed], flow: {name}, secret: absent}}}}
    """)
    assert "6 to create" in await command(system, "apply", str(file))
    assert "6 unchanged" in await command(system, "apply", str(file))

    await command(system, "receivers", "pause", name)
    await command(system, "receivers", "limit", name, "5")
    await command(system, "receivers", "set", name, "max_attempts:=7")
    await command(system, "receivers", "limit", name)
    known = await client.receiver(name)
    assert (known.paused, known.rate_limit, known.max_attempts, known.match) == (
        True,
        None,
        7,
        {"region": ["DE", "NO"]},
    )
    await command(system, "alerts", "set", name, "on=job_failed,job_recovered")
    assert (await client.alert(name)).on == ["job_failed", "job_recovered"]
    await command(system, "alerts", "test", name, status=1)
    await command(system, "flows", "set-state", name, "since=1", status=1)  # It needs a key.
    for group in "flows", "receivers", "alerts":
        assert name in await command(system, group, "list")
        assert name in await command(system, group, "show", name)
    assert "worker" in await command(system, "robots")
    assert "flows: " in await command(system, "robots", "show", "worker")
    for words in ("alerts", "delete"), ("triggers", "delete"), ("receivers", "retire"), ("flows", "remove"):
        await command(system, *words, name)
    await client.remove_flow(f"{name}-next")


async def test_the_commands_for_rejected_records(system, client, tmp_path):
    async def find(text):
        return await until(lambda: matching(text))

    async def matching(text):
        return [record.id async for record in client.rejected() if record.value == text]

    broken, mended = unique("not json"), unique("still not json")
    system.produce("events", broken.encode())
    [record] = await find(broken)
    assert record in await command(system, "rejected", "list")
    assert broken in await command(system, "rejected", "show", record)
    (file := tmp_path / "value").write_text(mended)
    await command(system, "rejected", "replay", record, "--value", str(file))
    await command(system, "rejected", "discard", *await find(mended))
    assert await matching(mended) == await matching(broken) == []
