"""The main tasks, from start to end, with nothing but keys."""

from playwright.async_api import expect
from support.queues import counts
from support.targets import unique

_FOCUSED = """() => {
    const element = document.activeElement, box = element.getBoundingClientRect();
    const label = element.labels?.[0]?.querySelector("span")?.textContent ?? element.ariaLabel ?? element.innerText;
    return box.width && getComputedStyle(element).outlineStyle !== "none" ? label.trim() : null;
}"""


async def tab_to(page, name):
    """Goes on until the focus is on the control with this name, and can be seen there."""
    for _ in range(120):
        if (focused := await page.evaluate(_FOCUSED)) == name:
            return
        if focused == "Skip to the content" and name != "Find a record":
            await page.keyboard.press("Enter")
        await page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {name!r} on {page.url}")


async def press(page, name):
    await tab_to(page, name)
    await page.keyboard.press("Enter")


async def follow(page, name):
    """Presses what leads to another page."""
    await tab_to(page, name)
    async with page.expect_event("load"):
        await page.keyboard.press("Enter")


async def fill(page, name, text):
    await tab_to(page, name)
    await page.keyboard.press("Control+a")
    await page.keyboard.insert_text(text)


async def test_a_job_is_started_and_its_failures_are_retried_mended_and_resolved(system, client, page):
    key, gate = unique("typed"), unique("typed-gate")
    await page.goto("/jobs/new?flow=publish")
    refusals = f'"refuse": "closed", "until": "{gate}"', '"refuse": "typo"', '"refuse": "nobody"'
    messages = ", ".join(f'{{"key": "{key}-{n}", "crm": {{{each}}}}}' for n, each in enumerate(refusals))
    await fill(page, "messages", f"[{messages}]")
    await follow(page, "Start")
    await expect(page.locator("#status")).to_have_text("error")
    job_id = page.url.rpartition("/")[2]

    system.open_gate(gate)
    await follow(page, "closed")
    await press(page, "Retry")
    await expect(page.locator("#status")).to_have_text("done")

    await follow(page, "Find a record")
    await page.keyboard.press("/")
    async with page.expect_event("load"):
        await page.keyboard.type(f"{key}-1\n")
    await follow(page, "crm")
    await follow(page, "Request data")
    await press(page, "Mend and retry")
    await fill(page, "The payload for crm", "{}")
    await press(page, "Retry")
    await expect(page.locator("#toast")).to_have_text("1 will run again.")
    await system.job_when(job_id, lambda job: job.receivers["crm"].counts == {"done": 2, "error": 1})

    await follow(page, "publish")
    await press(page, "Resolve")
    await fill(page, "Why they no longer count", "not a customer")
    await press(page, "Resolve")
    assert (await system.job_when(job_id, lambda job: job.status == "done")).resolved == 1


async def test_a_queue_is_added_and_a_file_is_uploaded(client, page):
    page.on("filechooser", lambda _: None)  # Playwright needs a moment to begin catching them, which a key can beat.
    await page.goto("/queues")
    await press(page, "Add a queue")
    await fill(page, "Name", name := unique("typed"))
    await follow(page, "Save")
    await press(page, "Upload a spreadsheet")
    await tab_to(page, "File")
    async with page.expect_file_chooser() as opened:
        await page.keyboard.press("Space")
    file = {"name": "a.csv", "mimeType": "text/csv", "buffer": b"payee,amount\nAnna,10\nBen,25\n"}
    await (await opened.value).set_files(file)
    await press(page, "Preview")
    await expect(page.locator("[data-ready]")).to_be_visible()
    await page.keyboard.press("Enter")
    await expect(page.locator("#toast")).to_contain_text("2 added.")
    assert await counts(client, name) == {"new": 2}


async def test_a_trigger_is_added_and_run_now(system, client, page):
    await client.put_flow(above := f"{unique('typed')}-a")
    await client.put_flow(name := f"{above}a")
    await page.goto(f"/trigger-form?flow={above}")
    await fill(page, "Name", name)
    await tab_to(page, "Flow")
    await page.keyboard.press("ArrowDown")
    await expect(page.locator(f"#parameters-{name}")).to_be_visible()
    await press(page, "Next")
    await fill(page, "Cron", "0 0 0 1 1 * 2080")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Its next firings:")).to_be_visible()
    await follow(page, "Save")
    await press(page, "Run now")
    await expect(page.locator("#toast")).to_have_text("1 started.")
    [job] = await system.jobs(flow=name)
    await client.abort(job.id)
    await client.delete_trigger(name)
