"""The client's calls for users, tokens, departments, the audit record and conditional changes."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Unpack

from ...schemas.access import DEFAULT_DEPARTMENT, AuditEntry, Department, Named, Role, Token, User
from ..options import AuditOptions
from ..transport import Transport


class AccessCalls(Transport):
    async def users(self) -> list[User]:
        """Returns every user."""
        return await self._all(User, "users")

    async def user(self, name: str) -> User:
        """Returns one user. Raises `NotFoundError` if there is none."""
        return await self._ask(User, "GET", "users", name)

    async def put_user(self, name: str, *, role: Role, departments: Sequence[str] = (DEFAULT_DEPARTMENT,)) -> User:
        """Creates a user, or replaces their role and departments. Raises `NotFoundError` for an unknown department."""
        return await self._ask(User, "PUT", "users", name, body={"role": role, "departments": departments})

    async def set_password(self, user: str, password: str) -> None:
        """Sets a user's password for the console. Raises `NotFoundError` if there is no such user."""
        await self._call("PUT", "users", user, "password", body={"password": password})

    async def delete_user(self, name: str) -> None:
        """Deletes a user, whose tokens stop working at once. Raises `NotFoundError` if there is none."""
        await self._call("DELETE", "users", name)

    async def tokens(self) -> list[Token]:
        """Returns the record of every token, without the token itself."""
        return await self._all(Token, "tokens")

    async def create_token(self, user: str, *, note: str | None = None, valid_for: float | None = None) -> Token:
        """Creates a token, which expires after `valid_for` seconds if that is given.

        Only this reply holds the token itself, so the call is never repeated. Raises `NotFoundError` if there is no
        such user.
        """
        return await self._ask(Token, "POST", "tokens", body={"user": user, "note": note, "valid_for": valid_for})

    async def revoke_token(self, token_id: str) -> None:
        """Makes a token stop working. Raises `NotFoundError` if there is none with that id."""
        await self._call("DELETE", "tokens", token_id)

    async def departments(self) -> list[Department]:
        """Returns the departments that the caller can see."""
        return await self._all(Department, "departments")

    async def put_department(self, name: str) -> Department:
        """Creates a department, unless it exists."""
        return await self._ask(Department, "PUT", "departments", name)

    def audit(self, **query: Unpack[AuditOptions]) -> AsyncIterator[AuditEntry]:
        """Yields the changes, refused attempts and sign-ins that match, the newest first."""
        return self._each(AuditEntry, "audit", **query)

    async def etag(self, kind: Named, name: str) -> str:
        """Returns the ETag of a thing's present settings, for `put_if`. Raises `NotFoundError` if there is none.

        Ask for it before you read the settings that you mean to change.
        """
        response, _ = await self._request("GET", kind, name)
        return response.headers["ETag"] if response else ""

    async def put_if(self, kind: Named, name: str, settings: Mapping[str, Any], *, etag: str | None) -> None:
        """Replaces a thing's settings only if it still has that ETag or, with None, only creates it.

        Otherwise it raises `PreconditionFailedError`, and changes nothing.
        """
        condition = {"If-None-Match": "*"} if etag is None else {"If-Match": etag}
        await self._call("PUT", kind, name, body=settings, headers=condition)
