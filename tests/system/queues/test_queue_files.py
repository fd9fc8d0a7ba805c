"""Loading resources from files, exporting them, and the other commands of `anabranch queues`."""

import contextlib
import csv
import io
import json
import os

from support.forking import Fork
from support.queues import counts, new_queue
from support.system import until


async def test_add_reports_each_row_and_a_refused_file_adds_nothing(system, client, tmp_path):
    queue, file = await new_queue(client), tmp_path / "invoices.csv"
    rows = "reference;priority\n" + "".join(f"A-{n % 1500};1\n" for n in range(1501))
    file.write_text(rows + "A-x;-1\n")
    status, _, errors = await system.command("queues", "add", queue, str(file))
    assert (status, "row 1503: priority is negative" in errors, await counts(client, queue)) == (1, True, {})
    file.write_text(rows)
    for _ in range(2):
        _, output, _ = await system.command("queues", "add", queue, str(file), "--json", "--resume", "one-load")
        items = json.loads(output)["items"]
        assert [each["result"] for each in items] == ["added"] * 1500 + ["duplicate"]
    assert (items[-1]["row"], items[-1]["id"]) == (1502, items[0]["id"])
    assert await counts(client, queue) == {"new": 1500}


async def test_an_export_holds_no_formula_and_loads_again(system, client, tmp_path):
    first, second, file = await new_queue(client), await new_queue(client), tmp_path / "export.csv"
    texts = ["=1+1", "+7 900", "-x", "@SUM(A1)", " =1", "'quoted", "007", "12345678901234567890", 'a;=b,"c"', "Ли"]
    given = [{"value": text, "reference": text, "tags": [text], "priority": 2} for text in texts]
    await client.add_resources(first, [*given, {"value": -1.5}, {"value": {"a": "\n\x1b[2J"}}, {"value": None}])
    _, exported, _ = await system.command("queues", "export", first)
    rows = list(csv.DictReader(io.StringIO(exported.removeprefix("\ufeff"))))
    assert [row["reference"] for row in rows[:10]] == [f"'{text}" for text in texts[:8]] + texts[8:]
    assert not [cell for row in rows for cell in row.values() if cell.lstrip().startswith(tuple("=+-@"))]
    file.write_text(exported, newline="")
    assert (await system.command("queues", "add", second, str(file)))[0] == 0
    before, after = [
        [(each.value, each.reference, each.tags, each.priority) async for each in client.resources(queue)]
        for queue in (first, second)
    ]
    assert after == before


async def test_a_resources_life_from_the_terminal(system, client):
    async def run(command, *arguments):
        status, output, errors = await system.command("queues", command, "terminal", *arguments)
        assert status == 0, errors
        return json.loads(output) if "--json" in arguments else output

    await client.put_queue("terminal", max_attempts=3)
    assert (await run("set", "--lease-ms", "-1", "--json"))["max_attempts"] == 3
    one, two = await client.add_resources("terminal", [{"value": "\x9b2J", "tags": ["a"]}, {"value": 2}])
    await run("edit", two.id, "--value", '{"n": 1.10}', "--priority", "3")
    taken = await run("take", "--rule", "all", "--lock-write", "--created-from", "01.01.2020 00:00 +03:00", "--json")
    assert [each["value"] for each in taken["items"]] == [{"n": 1.1}, "\x9b2J"]
    assert await run("finish", taken["lease"], two.id, "--error", "--result", '"late"') == "Finished 1.\n"
    assert await run("give-back", taken["lease"]) == "Gave back 1.\n"
    assert (await run("resources", "--tag", "a")).split()[7:] == [one.id, "new", "0", "1", "a", r'"\x9b2J"']
    assert (await run("show", "--json"))["counts"] == {"new": 1, "in_progress": 0, "processed": 0, "error": 1}
    assert (await run("change", "processed", one.id, two.id, "--json"))["changed"] == 2
    assert "set to processed" in await run("history", two.id)
    assert "/queues/terminal/resources/bulk" in (await system.command("audit", "--text", "terminal"))[1]


async def test_a_preview_says_what_a_file_would_add_and_adds_nothing(system, client, tmp_path):
    queue, file = await new_queue(client), tmp_path / "invoices.csv"
    await client.add_resource(queue, 1, reference="a")
    file.write_text("April\n\nreference;Betrag\na;10,00\nb;20,00\nb;20,00\nc;1,00\nSumme;51,00\n")
    _, output, _ = await system.command("queues", "add", queue, str(file), "--dry-run", "--skip-totals")
    assert "Would add 2; 2 had" in output
    assert "Not used: row 8: 'Summe'" in output
    shown = await client.import_resources(queue, file.read_bytes(), skip_totals=True, dry_run=True)
    assert (shown.added, shown.duplicates, len(shown.unused), await counts(client, queue)) == (2, 2, 2, {"new": 1})
    assert await client.import_resources(queue, file.read_bytes(), skip_totals=True) == shown
    assert [each.value async for each in client.resources(queue)] == [1, {"Betrag": "20,00"}, {"Betrag": "1,00"}]


async def test_a_file_without_references_has_a_preview(system, client, tmp_path):
    (file := tmp_path / "invoices.csv").write_text("payee,amount\nAnna,10\nBen,25\n")
    _, output, errors = await system.command("queues", "add", await new_queue(client), str(file), "--dry-run")
    assert "Would add 2; 0 had" in output, errors


async def test_add_shows_a_terminal_a_progress_bar_and_a_summary_and_the_rows_on_request(system, client, tmp_path):
    queue, file, output = await new_queue(client), tmp_path / "invoices.csv", tmp_path / "output"
    file.write_text("reference\n" + "".join(f"A-{n}\n" for n in range(1500)))
    screen, terminal = os.openpty()
    process = Fork(["queues", "add", queue, file], system.variables | {"TERM": "xterm"}, output, os.ttyname(terminal))
    os.set_blocking(screen, False)
    shown = bytearray()

    def has_ended():
        status = process.poll()
        with contextlib.suppress(BlockingIOError):
            while True:
                shown.extend(os.read(screen, 65536))
        return status is not None

    try:
        await until(has_ended)
    finally:
        os.close(screen)
        os.close(terminal)
    assert (process.returncode, b"Adding" in shown, b"100%" in shown) == (0, True, True)
    assert output.read_text() == "Added 1,500; 0 had a reference that the queue already has.\n"
    _, rows, summary = await system.command("queues", "add", queue, str(file), "--rows")
    assert (rows.count("duplicate"), summary) == (1500, "Added 0; 1,500 had a reference that the queue already has.\n")
