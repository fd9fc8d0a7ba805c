"""Routes for alerts."""

from fastapi import APIRouter

from ....schemas.alerts import Alert, AlertSpec
from ....schemas.errors import ConflictError, SetupError, UnreachableError
from ....schemas.limits import Name
from ....schemas.paging import Page
from ....store.alerts import alerts
from ....store.idempotency import once_outside
from ...alerts.destinations import send
from ..bodies import JsonRoute
from ..permissions import Admin, Once, Paged, Reader
from ..state import State

router = APIRouter(route_class=JsonRoute, tags=["alerts"])


@router.get("/alerts")
async def list_alerts(state: State, caller: Reader, paging: Paged) -> Page[Alert]:
    return paging.by_name(await alerts.all_alerts(state.database, caller), lambda alert: alert.name)


@router.get("/alerts/{name}")
async def read_alert(state: State, caller: Reader, name: Name) -> Alert:
    return await alerts.read(state.database, caller, name)


@router.put("/alerts/{name}")
async def put_alert(state: State, caller: Admin, name: Name, spec: AlertSpec) -> Alert:
    """Creates or replaces an alert. It tells of the trees that end from now on, and of what needs attention now."""
    return await alerts.put(state.database, caller, name, spec)


@router.delete("/alerts/{name}", status_code=204)
async def delete_alert(state: State, _: Admin, name: Name) -> None:
    """What it has yet to send is dropped."""
    await alerts.delete(state.database, name)


@router.post("/alerts/{name}/test", status_code=204)
async def test_alert(state: State, caller: Admin, key: Once, name: Name) -> None:
    """Sends a test message, and replies once the destination has taken it. 409 says why it did not."""
    alert, settings = await alerts.read(state.database, caller, name), state.platform.settings
    body = f"{caller.name} sent this test. The alert tells of: {', '.join(alert.on)}.\n{settings.url}"
    try:
        await once_outside(state.database, key, lambda: send(settings, alert.secret, f"Test of the alert {name}", body))
    except (SetupError, UnreachableError) as error:
        raise ConflictError(f"the test was not sent: {error}") from None
