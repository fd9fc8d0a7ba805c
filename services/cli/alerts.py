"""`anabranch alerts`."""

from .remote import AsJson, Settings, api, group, if_found, parse_settings, print_fields, print_table

commands = group("Manage alerts.")


@commands.command("list")
async def list_alerts(as_json: AsJson = False) -> None:
    """List the alerts."""
    columns = ["name", "on", "flow", "department", "waiting", "sent_at", "fault"]
    print_table(await api().alerts(), columns, as_json=as_json)


@commands.command()
async def show(name: str, as_json: AsJson = False) -> None:
    """Show an alert's settings, and whether it can send."""
    print_fields(await api().alert(name), as_json=as_json)


@commands.command("set")
async def set_alert(name: str, settings: Settings, as_json: AsJson = False) -> None:
    """Create an alert, or change some of its settings: `set ops on=job_failed,job_recovered secret=ops-chat`."""
    from ...schemas.alerts import AlertSpec

    wanted = parse_settings(settings)
    if isinstance(kinds := wanted.get("on"), str):
        wanted["on"] = [kind.strip() for kind in kinds.split(",")]
    known = await if_found(api().alert(name))
    present = known.model_dump(mode="json", include=set(AlertSpec.model_fields)) if known else {}
    if wanted.get("flow") and wanted["flow"] != present.get("flow"):  # It takes the new flow's department.
        present.pop("department", None)
    if "silence" not in (wanted.get("on") or ["silence"]):
        present.pop("silence", None)
    print_fields(await api().put_alert(name, **present | wanted), as_json=as_json)


@commands.command()
async def test(name: str) -> None:
    """Send a test message, and exit 1 with the reason unless its destination takes it."""
    await api().test_alert(name)
    print("Sent.")


@commands.command()
async def delete(name: str) -> None:
    """Delete an alert, with what it has yet to send."""
    await api().delete_alert(name)
