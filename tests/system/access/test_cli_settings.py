"""Commands that change some settings of a thing, and commands that must explain themselves."""

import asyncio

from support.targets import unique


async def test_set_keeps_a_users_departments_and_drops_an_alerts_unused_silence(system, client):
    await client.put_department(name := unique("kept"))
    await client.put_user(name, role="operator", departments=[name])
    await client.put_flow(name)
    await client.put_alert(name, on=["job_failed", "silence"], flow=name, silence=90_000, secret="chat")
    _, _, (_, _, refusal) = await asyncio.gather(
        system.command("users", "set", name, "--role", "viewer"),
        system.command("alerts", "set", name, "on=job_failed"),
        system.command("jobs", "list", "--status", "failed"),
    )
    user, alert = await client.user(name), await client.alert(name)
    await client.delete_alert(name)
    assert (user.role, user.departments, alert.on, alert.silence) == ("viewer", [name], ["job_failed"], None)
    assert refusal.startswith("anabranch: status: it should be")


async def test_a_wait_without_a_terminal_says_why_the_job_does_not_end(system, client):
    await client.put_flow(name := unique("unserved"))
    job = await client.start(name)
    waiting = await system.launch("jobs", "show", job.id, "--wait")
    told = await waiting.stderr.readline()
    await client.abort(job.id)
    await waiting.communicate()
    assert (told.decode(), waiting.returncode) == (f"Still waiting: no live robot has the flow {name!r}\n", 1)
