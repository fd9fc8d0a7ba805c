"""Keeps the settings' secrets out of logs, and out of what is stored of a handler's lines and failures."""

from collections.abc import Iterable

_secrets: list[str] = []
"""The longest first, since one may contain another."""


def learn_secrets(secrets: Iterable[str]) -> None:
    _secrets[:] = sorted({*_secrets, *secrets}, key=len, reverse=True)


def hide_secrets(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, "[secret]")
    return text
