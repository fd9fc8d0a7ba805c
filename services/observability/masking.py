"""Keeps the settings' secrets out of logs, and out of what is stored of a handler's lines and failures."""

from ...schemas.settings import Settings

_secrets: list[str] = []
"""The longest first, since one may contain another."""


def learn_secrets(settings: Settings) -> None:
    _secrets[:] = sorted({*_secrets, *settings.secret_values()}, key=len, reverse=True)


def hide_secrets(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, "[secret]")
    return text
