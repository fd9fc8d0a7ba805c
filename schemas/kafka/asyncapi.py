"""The Kafka contract as JSON Schema and AsyncAPI."""

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import TaggedUnionSchema

from ..jobs.models import StatusChange
from ..triggers.models import FiringEvent
from .events import Event
from .records import PRIORITY, ROOT, RUN, SEQ, SOURCE

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_ORIGIN = {
    ROOT: "The value that the scenario was handed.",
    SOURCE: "The source's name, unique in its tree.",
    SEQ: "0, 1, 2 and so on within the source.",
}
_RETRY = {
    RUN: "The least `run` to report under, and the value to report as `asked`.",
    PRIORITY: "From 0 to 9; the higher goes first.",
}
_PARTITIONER = (
    "Producers must partition by the key's murmur2 hash, as Java's does by default. librdkafka's need "
    "`partitioner=murmur2_random`. Otherwise one key lands on two partitions, and loses its order."
)
_REJECTED = {f"anabranch-{name}": f"The record's {name}." for name in ("topic", "partition", "offset")}


class _PlainSchema(GenerateJsonSchema):
    """Leaves out OpenAPI's `discriminator`, which JSON Schema lacks and AsyncAPI defines otherwise."""

    def tagged_union_schema(self, schema: TaggedUnionSchema) -> JsonSchemaValue:
        return {name: value for name, value in super().tagged_union_schema(schema).items() if name != "discriminator"}


def json_schemas() -> dict[str, dict[str, Any]]:
    """By file name."""
    return {
        "events.schema.json": _DIALECT
        | TypeAdapter[object](Event | list[Event]).json_schema(schema_generator=_PlainSchema),
        "status.schema.json": _DIALECT | StatusChange.model_json_schema(schema_generator=_PlainSchema),
        "triggers.schema.json": _DIALECT | FiringEvent.model_json_schema(schema_generator=_PlainSchema),
    }


def asyncapi() -> dict[str, Any]:
    topics = {
        "data.{channel}": (f"A user's payload, untouched, under its ordering key. {_PARTITIONER}", _headers(_ORIGIN)),
        "retry.{receiver}": ("An operator's retries for one receiver.", _headers(_ORIGIN | _RETRY)),
        "events": ("One event or an array of them, keyed by the root's id.", _payload("events")),
        "status": ("One change of status, keyed by the root's id.", _payload("status")),
        "triggers": ("One firing, or a new result of one, keyed by the trigger's name.", _payload("triggers")),
        "rejected": (
            "A record that could not be understood, with its bytes unchanged.",
            _headers(_REJECTED | {"anabranch-reason": "Why it was rejected."}),
        ),
    }
    channels: dict[str, Any] = {}
    for address, (about, message) in topics.items():
        name, _, parameter = address.rstrip("}").partition(".{")
        channels[name] = {"address": f"anabranch.{address}", "description": about, "messages": {"record": message}}
        if parameter:
            channels[name]["parameters"] = {parameter: {"description": f"The {parameter}'s name."}}
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Anabranch", "version": "1"},
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": {
            name: {
                "action": "receive" if name in ("data", "events") else "send",
                "channel": {"$ref": f"#/channels/{name}"},
            }
            for name in channels
        },
    }


def _headers(headers: dict[str, str]) -> dict[str, Any]:
    properties = {name: {"type": "string", "description": about} for name, about in headers.items()}
    return {"headers": {"type": "object", "properties": properties, "required": list(headers)}}


def _payload(name: str) -> dict[str, Any]:
    return {"payload": {"$ref": f"./{name}.schema.json"}}
