"""Whole lists, for the pages that must not stop at the end of the API's first page."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from ...schemas.access import Caller
from ...schemas.paging import Page, every_item
from ...store.access import users
from ..api.registry import robot_routes
from ..api.state import ApiState

Item = TypeVar("Item")


async def whole(route: Callable[..., Awaitable[Page[Item]]], *arguments: object) -> list[Item]:
    return [item async for item in every_item(route, *arguments)]


def as_page(items: list[Item]) -> Page[Item]:
    return Page(items=items, next=None)


async def departments(state: ApiState, caller: Caller) -> list[str]:
    return sorted(filter(caller.sees, await users.departments(state.database)))


async def robot_choices(state: ApiState, caller: Caller) -> dict[str, list[str]]:
    known = await whole(robot_routes.list_robots, state, caller)
    return {"robots": [each.name for each in known], "groups": sorted({g for each in known for g in each.groups})}
