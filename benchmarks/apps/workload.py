"""The shape of the work that every contender does."""

from pydantic import BaseModel

SOURCES, MESSAGES = 10, 100
RECEIVERS = "first", "second", "third"
SUBJOBS_PER_TREE = SOURCES * MESSAGES * len(RECEIVERS)


class Payload(BaseModel):
    id: int
    name: str
    amount: float


def payload(number: int) -> dict[str, object]:
    """About 200 bytes of JSON, different each time."""
    return {"id": number, "name": f"{hash((number, 1)) % 2**64:016x}" * 10, "amount": 1.5}
