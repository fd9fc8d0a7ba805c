"""The client's calls for users, tokens, departments and the audit record."""

from collections.abc import AsyncIterator, Sequence

from ..schemas.access import DEFAULT_DEPARTMENT, AuditEntry, Department, Role, Token, User
from .transport import Transport


class AccessCalls(Transport):
    async def users(self) -> list[User]:
        return await self._all(User, "users")

    async def put_user(self, name: str, *, role: Role, departments: Sequence[str] = (DEFAULT_DEPARTMENT,)) -> User:
        return await self._ask(User, "PUT", "users", name, body={"role": role, "departments": departments})

    async def set_password(self, user: str, password: str) -> None:
        await self._call("PUT", "users", user, "password", body={"password": password})

    async def delete_user(self, name: str) -> None:
        await self._call("DELETE", "users", name)

    async def tokens(self) -> list[Token]:
        return await self._all(Token, "tokens")

    async def create_token(self, user: str, *, note: str | None = None, valid_for: float | None = None) -> Token:
        return await self._ask(Token, "POST", "tokens", body={"user": user, "note": note, "valid_for": valid_for})

    async def revoke_token(self, token_id: str) -> None:
        await self._call("DELETE", "tokens", token_id)

    async def departments(self) -> list[Department]:
        return await self._all(Department, "departments")

    async def put_department(self, name: str) -> Department:
        return await self._ask(Department, "PUT", "departments", name)

    def audit(self) -> AsyncIterator[AuditEntry]:
        """The newest first."""
        return self._each(AuditEntry, "audit")
