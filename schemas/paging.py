"""What all requests and lists of the API have in common."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from .errors import InvalidError
from .limits import PAGE_ITEMS

Item = TypeVar("Item")


class Strict(BaseModel):
    """A request: a misspelt field is refused, not dropped."""

    model_config = ConfigDict(extra="forbid")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="The `cursor` of the next page, or null on the last.")


class Query(Strict):
    @model_validator(mode="before")
    @classmethod
    def _blank_means_any(cls, query: Any) -> Any:
        return {name: value for name, value in query.items() if value != ""} if hasattr(query, "items") else query


class Paging(Query):
    limit: int = Field(default=100, ge=1, le=PAGE_ITEMS)
    cursor: str | None = Field(default=None, pattern=r"^[^\x00]*$")

    def page(self, items: Sequence[Item], cursor_of: Callable[[Item], object]) -> Page[Item]:
        """Makes a page of what follows the cursor. Give it more than `limit` items if there are more."""
        more = len(items) > self.limit
        return Page(items=list(items[: self.limit]), next=str(cursor_of(items[self.limit - 1])) if more else None)

    def by_name(self, items: Sequence[Item], name_of: Callable[[Item], str]) -> Page[Item]:
        """Pages a list that is short enough to be read whole."""
        return self.page(sorted((item for item in items if name_of(item) > (self.cursor or "")), key=name_of), name_of)

    def number(self, default: int) -> int:
        """The cursor of a list that is ordered by a number."""
        if self.cursor is None:
            return default
        if not (self.cursor.isascii() and self.cursor.isdigit() and len(self.cursor) < 20 and int(self.cursor) < 2**63):
            raise InvalidError("the cursor is not one that this list gave")
        return int(self.cursor)


async def every_item(list_page: Callable[..., Awaitable[Page[Item]]], *arguments: object) -> AsyncIterator[Item]:
    """Calls a list's function with the arguments and then a `Paging`, for as many pages as are read."""
    cursor = None
    while True:
        page = await list_page(*arguments, Paging(limit=PAGE_ITEMS, cursor=cursor))
        for item in page.items:
            yield item
        if not (cursor := page.next):
            return
