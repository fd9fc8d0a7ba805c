"""Each role's whole task, on a deployment that starts empty and gets its people through the console.

The tests share it and its people, and each makes whatever else it needs.
"""

import contextlib
import csv
import io
import json

import pytest
from playwright.async_api import expect
from support.browser import button, console, upload
from support.system import TOKEN, System

PEOPLE = {
    "boss": ("admin", "default"),
    "on-call": ("operator", "default"),
    "clerk": ("operator", "finance"),
    "auditor": ("viewer", "finance"),
    "bus": ("integration", "finance"),
}


def dialog(page):
    return page.locator("dialog[open]")


async def save(page):
    await button(dialog(page), "Save").click()
    await expect(dialog(page)).to_have_count(0)


async def rows(site, query, *arguments):
    return [tuple(row) for row in await site.database.fetch(query, *arguments)]


async def resources(site, queue):
    query = """
        select reference, status, value from anabranch.resource_states join anabranch.resource_values using (queue, id)
        where queue = (select id from anabranch.queues where name = $1) order by id
    """
    return [(reference, status, json.loads(value)) for reference, status, value in await rows(site, query, queue)]


@pytest.fixture(scope="module")
async def site(servers, tmp_path_factory, browser):
    """The first admin has added a department, and `PEOPLE` with a token each."""
    async with System.create(servers, tmp_path_factory.mktemp("roles"), "roles") as site:
        site.variables["ANABRANCH_LEASE_SECONDS"] = "2"
        await site.start("api")
        async with console(browser, site, None) as page:
            await page.goto(f"/sign-in#token={TOKEN}")
            await expect(page.locator("main")).to_contain_text("No job has run yet")
            await page.get_by_role("link", name="Users and tokens").click()
            await button(page, "Add a department").click()
            await dialog(page).get_by_label("Name").fill("finance")
            await save(page)
            await expect(page.get_by_role("link", name="finance")).to_be_visible()
            for name, (role, department) in PEOPLE.items():
                await button(page, "Add a user").click()
                await dialog(page).get_by_label("Name").fill(name)
                await dialog(page).get_by_label("Role").select_option(role)
                for each in "default", "finance":
                    await dialog(page).get_by_role("checkbox", name=each).set_checked(each == department)
                await save(page)
                await expect(page.locator(f"#user-{name}")).to_be_visible()
            await button(page, "Create a token").click()
            await dialog(page).get_by_label("User").select_option("boss")
            await button(dialog(page), "Create").dblclick()
            site.tokens = {"boss": await dialog(page).locator("pre").text_content()}
            await expect(button(dialog(page), "Create")).to_be_hidden()
        for name in PEOPLE.keys() - {"boss"}:
            site.tokens[name] = (await site.client.create_token(name)).token
        yield site


@contextlib.asynccontextmanager
async def clerk_with_queue(browser, site, queue):
    async with console(browser, site, site.tokens["clerk"]) as page:
        await page.goto("/queues")
        await button(page, "Add a queue").press("Enter")
        await page.keyboard.type(f"{queue}\n")
        await expect(page.locator("h1")).to_contain_text(queue)
        yield page


async def test_an_admin_cannot_replace_a_user_by_accident_and_reads_who_did_what(browser, site):
    async with console(browser, site, site.tokens["boss"]) as page:
        await page.goto("/users")
        await button(page, "Add a user").click()
        for typed, refusal in ("a/b", "no slash"), ("  boss ", "exists already"):
            await dialog(page).get_by_label("Name").fill(typed)
            await page.keyboard.press("Enter")
            await expect(dialog(page)).to_contain_text(refusal)
        await page.keyboard.press("Escape")
        await button(page.locator("#user-boss"), "Edit").click()
        await dialog(page).get_by_label("Role").select_option("viewer")
        await button(dialog(page), "Close").click()
        await button(page.locator("#user-boss"), "Edit").click()
        await save(page)
        await page.goto("/audit?user=boss")
        await expect(page.locator("tr", has_text="PUT /users/boss")).to_have_count(2)
    users = await rows(site, "select name, role, departments from anabranch.users")
    assert {name: (role, *within) for name, role, within in users} == PEOPLE
    assert sorted(await rows(site, "select owner from anabranch.tokens")) == sorted((name,) for name in PEOPLE)


async def test_a_clerk_uploads_corrects_and_exports_invoices(browser, site):
    async with clerk_with_queue(browser, site, "payables") as page:
        await button(page, "Upload a spreadsheet").click()
        await upload(page, "Nr;Kunde;Betrag\nR-1;=Müller;10,00\u00a0€\nR-2;Meier;20,00\u00a0€\nSumme;;30,00\u00a0€\n")
        await expect(page.locator(".field-error")).to_contain_text("'Summe' looks like a total or a note: tick")
        await page.get_by_role("checkbox", name="Leave out totals and notes").first.check()
        await button(page, "Preview").click()
        await expect(page.locator("[data-ready]")).to_contain_text("row 4: 'Summe' is a total")
        await page.get_by_label("The column that identifies").select_option("Nr")
        await button(page, "Preview").click()
        await button(page, "Add them").dblclick()
        await page.get_by_role("link", name="R-2").click()
        await button(page, "Edit").click()
        await page.get_by_label("Betrag").fill("25,00")
        await save(page)
        await expect(page.locator("section", has_text="History")).to_contain_text("clerk")

        await page.get_by_role("link", name="payables").click()
        await page.get_by_label("Priority from").fill("high")
        await button(page, "Filter").click()
        await expect(page.locator("label", has_text="Priority from").locator(".field-error")).to_be_visible()
        await page.goto("/queues/payables?reference_contains=r-")
        async with page.expect_download() as download:
            await page.get_by_role("link", name="Export").click()
        text = (await (await download.value).path()).read_text("utf-8-sig")

        await page.goto("/queues")
        await button(page, "Add a queue").press("Enter")
        await page.keyboard.type("payables x\n")
        await expect(page.locator(".field-error")).to_contain_text("Use up to 100 ASCII letters")
    exported = [(row["value.Kunde"], row["value.Betrag"]) for row in csv.DictReader(io.StringIO(text))]
    assert exported == [("'=Müller", "10,00\u00a0€"), ("Meier", "25,00")]
    assert await resources(site, "payables") == [
        ("R-1", "new", {"Nr": "R-1", "Kunde": "=Müller", "Betrag": "10,00\u00a0€"}),
        ("R-2", "new", {"Nr": "R-2", "Kunde": "Meier", "Betrag": "25,00"}),
    ]
    assert await rows(site, "select department from anabranch.queues where name = 'payables'") == [("finance",)]


async def test_an_integration_drops_an_invoice_a_viewer_finds_it_and_a_clerk_settles_it(browser, site):
    async def as_bus(action, body):
        status, reply = await site.call("POST", f"queues/refunds/{action}", site.tokens["bus"], json=body)
        assert status == 200, reply
        return reply

    async with clerk_with_queue(browser, site, "refunds") as page:
        await as_bus("resources", [{"value": 1, "reference": "G-1"}, {"value": 2, "reference": "G-2"}])
        taken = await as_bus("take", {})
        await as_bus("give-back", {"lease": taken["lease"], "begun": [taken["items"][0]["id"]]})
        assert (await site.call("GET", "/queues/refunds", site.tokens["bus"]))[0] == 403

        async with console(browser, site, site.tokens["auditor"]) as viewer:
            await viewer.goto("/queues/refunds")
            await viewer.get_by_role("link", name="abandoned, to be checked").click()
            await expect(viewer.locator("tbody td.name a")).to_have_text(["G-1"])
            assert await viewer.locator("main [data-call]").count() == 0
            await viewer.get_by_role("link", name="G-1").click()
            await expect(viewer.locator(".facts")).to_contain_text("bus")
            assert await viewer.locator("main [data-call]").count() == 0
            await page.goto(viewer.url)
        await button(page, "Mark processed").click()
        await expect(page.locator("h1 .status")).to_have_text("processed")
    assert await resources(site, "refunds") == [("G-1", "processed", 1), ("G-2", "new", 2)]
    changes = "select actor, method from anabranch.audit where path like '%/queues/refunds%' order by id"
    assert await rows(site, changes) == [("clerk", "PUT"), ("bus", "POST"), ("clerk", "PATCH")]


async def test_on_call_sees_a_killed_robot_and_two_versions_and_aborts_the_job_that_waits(browser, site):
    await site.start(old="release_1")
    await site.start(new="release_2")
    async with console(browser, site, site.tokens["on-call"]) as page:
        await page.goto("/robots")
        for robot, version in ("old", "v1"), ("new", "v2"):
            await expect(page.locator("tr", has_text=robot).first).to_contain_text(version)
        site.kill("new")
        await expect(page.locator("tr", has_text="new").first).to_contain_text("silent")
        await page.goto("/jobs/new?flow=report")
        await button(page, "Start").dblclick()
        await expect(page.locator(".notice")).to_contain_text("no live robot has version 2 of the flow")
        await button(page, "Abort").click()
        await expect(page.locator("#status")).to_have_text("aborted")
        await site.stop("old")
        await page.goto("/map")
        await expect(page.locator("#receiver-archive")).to_contain_text("not running")
        await page.goto("/")
        await expect(page.locator("section", has_text="Needs attention")).to_contain_text("archive")
    assert await rows(site, "select flow, flow_version, status from anabranch.main_jobs") == [("report", 2, "aborted")]
