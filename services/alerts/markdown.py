"""Writes a message for the chats that read Markdown, so that its text stays text and its links can be followed.

Apprise leaves the text as it is for Mattermost and Discord, and the title for Teams. Where it escapes, it escapes the
links too.
"""

import re
from typing import Any

_TEAMS = "NotifyWorkflows"
_CHATS = _TEAMS, "NotifyMattermost", "NotifyRocketChat", "NotifyDiscord"
_LINK = re.compile(r"(?<!\S)(https?://[\w.:/?=%-]+)$", re.ASCII | re.MULTILINE)


def written_for(service: Any, title: str, body: str) -> tuple[str, str] | None:
    """The title and the body as that Apprise service must send them, or None if Apprise can be given the plain text."""
    if (name := type(service).__name__) not in _CHATS:
        return None
    parts = _LINK.split(body)
    parts[::2] = map(_escaped, parts[::2])
    if name != _TEAMS:
        return _escaped(title), "".join(parts)
    # A card makes no link of a bare address, and no line of a single newline.
    parts[1::2] = [f"[{_escaped(link)}]({link})" for link in parts[1::2]]
    return _escaped(title), re.sub(r"\n+", "\n\n", "".join(parts))


def _escaped(text: str) -> str:
    from apprise import NotifyFormat
    from apprise.conversion import convert_between  # pyright: ignore[reportUnknownVariableType]

    return str(convert_between(NotifyFormat.TEXT, NotifyFormat.MARKDOWN, text))  # pyright: ignore[reportUnknownArgumentType]
