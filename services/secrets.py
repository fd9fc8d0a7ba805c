"""Secrets: a file each in the folder ANABRANCH_SECRETS, read when they are used and never stored or shown."""

from ..schemas.errors import SetupError
from ..schemas.limits import check_name
from ..schemas.settings import Settings


def read_secret(settings: Settings, name: str) -> str:
    check_name("secret", name)
    if settings.secrets is None:
        raise SetupError(f"the secret {name!r} is needed, and ANABRANCH_SECRETS is not set")
    try:
        return (settings.secrets / name).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise SetupError(f"cannot read the secret {name!r} in ANABRANCH_SECRETS: {cause}") from None
