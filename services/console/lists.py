"""Whole lists, for the pages that must not stop at the end of the API's first page."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from ...schemas.limits import PAGE_ITEMS
from ...schemas.paging import Page, Paging

Item = TypeVar("Item")


async def whole(route: Callable[..., Awaitable[Page[Item]]], *arguments: object) -> list[Item]:
    """Calls a route with the arguments and then a `Paging`, page after page."""
    pages = [await route(*arguments, Paging(limit=PAGE_ITEMS))]
    while cursor := pages[-1].next:
        pages.append(await route(*arguments, Paging(limit=PAGE_ITEMS, cursor=cursor)))
    return [item for page in pages for item in page.items]
