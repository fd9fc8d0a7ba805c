"""No change by accident: double clicks, Back, stale tabs, two users and a dropped connection."""

import itertools
import re

from playwright.async_api import expect
from support.browser import button, console, token_of
from support.queues import counts, new_queue
from support.system import until
from support.targets import unique


async def lose_the_answer(route):
    await route.fetch()
    await route.abort()


async def test_one_job_starts_through_a_dropped_connection_and_a_double_click(system, client, page):
    names = "id", "dataset", "elements", "querySelector"
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
    await client.put_flow(flow := unique("odd"), parameters=schema)

    await page.goto("/jobs/new?flow=publish")
    for chosen in flow, "gated":
        await page.get_by_label("Flow").select_option(chosen)
        await expect(page.locator(f"#parameters-{chosen}")).to_be_visible()
    await page.go_back()
    await expect(page.locator(f"#parameters-{flow}")).to_be_visible()
    await expect(page.get_by_label("Flow")).to_have_value(flow)
    for name in names:
        await page.locator(f"[data-name={name}]").fill(f" {name} ")
    await page.route("**/api/v1/jobs", lose_the_answer, times=1)
    await button(page, "Start").click()
    await expect(page.locator("output")).to_contain_text("may or may not have been done")
    await button(page, "Start").dblclick()
    await expect(page.locator(".notice")).to_contain_text("no live robot has the flow")
    [job] = await system.jobs(flow=flow)
    assert (await client.abort(job.id)).params == {name: name for name in names}


async def test_one_replay_is_made_through_a_dropped_connection_and_a_double_click(system, page):
    job, dialog = await system.run("publish", messages=[{}]), page.locator("dialog[open]")
    earlier = {each.id for each in await system.jobs(flow="replay-crm", kind="main")}
    await page.goto("/receivers")
    await button(page.locator("#receiver-crm"), "Replay").click()
    await dialog.get_by_label("Or those of the job").fill(job.id)
    await page.route("**/api/v1/receivers/crm/replay", lose_the_answer, times=1)
    await button(dialog, "Replay").dblclick()
    await expect(dialog.locator("output")).to_contain_text("may or may not have been done")
    await button(dialog, "Replay").dblclick()
    await expect(page.locator("#status")).to_have_text("done")
    assert {each.id for each in await system.jobs(flow="replay-crm", kind="main")} - earlier == {
        page.url.rpartition("/")[2]
    }


async def test_a_form_whose_answer_was_lost_is_refused_once_for_another_action(client, page):
    queue, bar = await new_queue(client, 2), page.locator("#bulk")
    await page.goto(f"/queues/{queue}?all=true")
    await page.route("**/api/v1/queues/*/resources/bulk", lose_the_answer, times=1)
    for action, answer, status in (
        ("Mark processed", "may or may not have been done", "processed"),
        ("Requeue", "An earlier try reached the server", "processed"),
        ("Requeue", "2 changed", "new"),
    ):
        await button(bar, action).click()
        await expect(page.locator("#toast")).to_contain_text(answer)
        assert await counts(client, queue) == {status: 2}


async def test_a_stale_form_does_not_undo_a_colleagues_change(browser, system, client, page):
    await client.put_flow(name := unique("shared"))
    await client.put_trigger(
        name, type="time", flow=name, every="3 days", start="2080-01-01T09:00+02:00", max_run_time=5400
    )
    token, before = await token_of(system, name, "operator", "sales"), await client.trigger(name)
    await client.share("triggers", name, name, "manager")

    async def save():
        for step in "Next", "Next", "Save":
            await button(outsider, step).click()

    async with console(browser, system, token) as outsider:
        await outsider.goto(f"/trigger-form?edit={name}")
        await outsider.get_by_label("Description").fill("by the manager")
        await save()
        await expect(outsider.locator("h1 .status")).to_be_visible()
        await expect(outsider.locator(".facts")).to_contain_text("by the manager")
        after = await client.trigger(name)
        assert (after.next_firing, after.max_run_time) == (before.next_firing, 5400)

        await outsider.goto(f"/trigger-form?edit={name}")
        await page.goto(f"/triggers/{name}")
        await button(page, "Disable").click()
        await expect(page.locator("h1 .status")).to_have_text("disabled")
        await save()
        await expect(outsider.locator("output")).to_contain_text("has changed since")
        assert not (await client.trigger(name)).enabled

        await outsider.goto(f"/triggers/{name}")
        await button(outsider, "Share").click()
        await outsider.get_by_role("textbox", name="User").fill(name)
        await outsider.keyboard.press("Enter")
        await expect(button(outsider, "Delete")).to_have_count(0)
        assert "Give up your own rights?" in outsider.questions[-1]
    await client.delete_trigger(name)


async def test_what_destroys_or_repeats_work_is_confirmed_by_name_and_count(system, client, page):
    queue = await new_queue(client, 2, retention_seconds=None)
    taken = await client.take_resources(queue, count=2)
    await page.goto(f"/queues/{queue}")
    await page.get_by_label("Tick every row").check()
    await system.call("POST", f"queues/{queue}/finish", json={"lease": taken.lease, "ids": [taken.items[0].id]})
    await expect(page.locator("tbody .status").first).to_have_text("processed")
    await button(page.locator("#bulk"), "Requeue").click()
    await expect(page.locator("#toast")).to_have_text("1 changed. 1 left out: changed in the meantime.")
    assert f"Hand out 2 resources of {queue}" in page.questions[-1]
    assert await counts(client, queue) == {"new": 1, "processed": 1}

    await button(page, "Settings").click()
    await page.get_by_label("Keep finished ones for").first.fill("30")
    await button(page, "Save").click()
    await expect(page.locator("#toast")).to_have_text("Saved.")
    assert "for a shorter time? This deletes 0 finished resources" in page.questions[-1]
    kept = await client.queue(queue)
    assert (kept.retention_seconds, kept.lease_ms) == (30 * 86400, 3_600_000)
    await button(page, "Delete").first.click()
    await expect(page).to_have_url(re.compile("/queues$"))
    assert page.questions[-1].endswith("its 2 resources for good? 1 of them are not finished.")

    await client.put_flow(queue)
    await client.start(queue)
    await page.goto(f"/flows/{queue}")
    await button(page, "Remove").click()
    await expect(page).to_have_url(re.compile("/flows$"))
    assert page.questions[-1].endswith("are aborted: 1 job not begun.")

    job = await system.run("publish", messages=[{}, {}])
    await page.goto(f"/jobs?root_id={job.id}&receiver=crm&all=true")
    await button(page.locator("#bulk"), "Retry").click()
    await until(lambda: "Retry 2 jobs (crm)? 2 of them succeeded" in page.questions[-1])


async def test_a_stale_page_does_not_retry_what_a_colleague_has_mended(system, client, page):
    job = await system.run("publish", messages=[{"crm": {"refuse": "no", "until": (gate := unique("stale"))}}])
    [failed] = await system.jobs(root_id=job.id, kind="receiver", status="error")
    await page.goto(f"/jobs/{job.id}/failures?like={failed.id}")
    await (other := await page.context.new_page()).goto(f"/jobs/{failed.id}?tab=request")
    system.open_gate(gate)
    await client.retry(failed.id)
    await system.job_when(job.id, lambda job: job.status == "done")
    mended = await client.job(failed.id)

    await button(other, "Mend and retry").click()
    await button(other.locator("dialog[open]"), "Retry").click()
    await expect(other.locator("dialog[open] output")).to_contain_text("not failed any more")
    await button(page, "Retry these").click()
    await expect(page.locator("#toast")).to_have_text("Nothing changed. 1 left out: changed in the meantime.")
    assert await client.job(failed.id) == mended


async def test_a_stale_page_does_not_remove_activate_or_disable_what_has_changed(system, client, page, steps_worker):
    async def refused(label, change):
        await change()
        async with page.expect_response("**/api/v1/**") as answered:
            await button(page, label).first.click()
        assert (await answered.value).status == 412

    def without_updates(route):
        is_update = (route.request.resource_type, route.request.method) == ("fetch", "GET")
        return route.abort() if is_update else route.continue_()

    await page.route(re.compile("/(flows?|pipelines)/"), without_updates)
    name, attempts = unique("moving"), itertools.count(1)
    for _ in range(2):
        await client.put_flow(name, max_attempts=next(attempts))
    for address, label in (f"/flows/{name}", "Remove"), (f"/versions/flow/{name}", "Make it active"):
        await page.goto(address)
        await refused(label, lambda: client.put_flow(name, max_attempts=next(attempts)))
    await page.reload()
    await button(page, "Make it active").first.click()
    await expect(page.locator("#toast")).to_have_text("Saved.")
    assert (await client.flow(name)).version == 3

    await page.goto("/pipelines/plain")
    await refused("Disable", lambda: system.call("PATCH", "pipelines/plain", json={"fetch_size": 77}))
    _, pipeline = await system.call("PATCH", "pipelines/plain", json={"fetch_size": None})
    assert (pipeline["enabled"], pipeline["fetch_size"]) == (True, 10_000)


async def test_a_ticked_row_stays_when_newer_ones_push_it_off_the_page(system, client, page):
    first = await client.start(flow := unique("ticked"), external=True)
    await page.goto(f"/jobs?flow={flow}&limit=1")
    await page.get_by_label("Select").check()
    second = await client.start(flow, external=True)
    await expect(page.locator(f"#job-{second.id}")).to_be_visible()
    await button(page.locator("#bulk"), "Abort").click()
    await system.job_when(first.id, lambda job: job.status == "aborted")
    assert (await client.job(second.id)).status == "running"
    await client.abort(second.id)
