"""Avro, Protobuf and JSON Schema in Confluent's wire format, with confluent-kafka's serializers.

It never registers a schema. The registry is asked in threads, and once a schema is known, nothing blocks.
"""

# The serializers' constructors take their arguments in a way that hides them from the type checker.
# pyright: basic, reportCallIssue=false

import asyncio
import io
import logging
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any

import msgspec
from confluent_kafka.schema_registry import RegisteredSchema, SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.common.serde import SchemaId
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from ...schemas.errors import AnabranchError, InvalidError, UnreachableError
from ...schemas.settings import Settings
from ...schemas.values.encoding import clip, format_error
from ...schemas.values.exact import decode_exactly, encode_exactly
from . import avro, protobuf

Decoder = Callable[[bytes], Any]
Encoder = Callable[[Any], bytes]

_PREFIX_BYTES = 5
"""A zero, and the schema's id."""
_NO_SUBJECT, _NO_VERSION, _NO_SCHEMA = 40401, 40402, 40403
_LATEST_SECONDS = 60
_ANY_TOPIC = SerializationContext("", MessageField.VALUE)
"""A record names its schema by id, so reading it needs no subject."""
_READING = {"subject.name.strategy": topic_subject_name_strategy}
_WRITING = _READING | {"auto.register.schemas": False, "use.latest.version": True}

# Its HTTP client would log each request, with the URL.
logging.getLogger("httpx2").setLevel(logging.WARNING)


class Registry:
    def __init__(self, settings: Settings) -> None:
        config: dict[str, Any] = {"url": settings.schema_registry, "timeout": 10, "max.retries": 0}
        config |= {"ssl.ca.location": str(settings.http_ca_file)} if settings.http_ca_file else {}
        # A client caches a schema in whichever form it first got it, and only Protobuf's has a `serialized` one.
        self._client: Any = SchemaRegistryClient(config)
        self._serialized: Any = SchemaRegistryClient(config)
        self._decoders: dict[bytes, Decoder] = {}
        self._encoders: dict[tuple[int, tuple[int, ...], str, str], Encoder] = {}
        self._latest: dict[str, tuple[float, int]] = {}
        self._loading = asyncio.Lock()

    def check(self) -> None:
        """Raises UnreachableError unless it answers as a registry. It blocks."""
        with suppress(InvalidError), _asking("schema 0"):
            self._client.get_schema(0)

    async def read(self, raw: bytes) -> Any:
        decode = self._decoders.get(raw[:_PREFIX_BYTES]) or await self._load(raw[:_PREFIX_BYTES])
        try:
            return decode(raw)
        except Exception as error:
            raise InvalidError(f"it does not fit schema {_schema_id(raw)}: {_brief(error)}") from None

    async def fetch_schemas(self, records: Iterable[bytes | None]) -> None:
        """So that `read` need not ask for any that exists."""
        for prefix in {raw[:_PREFIX_BYTES] for raw in records if raw} - self._decoders.keys():
            with suppress(InvalidError):
                await self._load(prefix)

    def encoder(self, topic: str, field: str, like: bytes | None = None) -> Encoder:
        """For the schema of the record `like` or, failing that, the latest of the topic's subject. It blocks."""
        if like is not None:
            with suppress(InvalidError):
                return self._encoder(_schema_id(like), topic, field, like)
        subject = f"{topic}-{field}"
        asked, schema_id = self._latest.get(subject, (-float("inf"), 0))
        if time.monotonic() > asked + _LATEST_SECONDS:
            with _asking(f"subject {subject!r}"):
                self._client.clear_latest_caches()
                schema_id = self._client.get_latest_version(subject).schema_id
            self._latest[subject] = time.monotonic(), schema_id
        return self._encoder(schema_id, topic, field, None)

    async def _load(self, prefix: bytes) -> Decoder:
        async with self._loading:
            if prefix not in self._decoders:
                self._decoders[prefix] = await asyncio.to_thread(self._decoder, _schema_id(prefix))
        return self._decoders[prefix]

    def _decoder(self, schema_id: int) -> Decoder:
        with _asking(f"schema {schema_id}"):
            schema = self._client.get_schema(schema_id)
            if schema.schema_type == "PROTOBUF":
                return self._protobuf_decoder(schema_id)
            client = _Pinned(self._client, schema_id, schema)
            if schema.schema_type == "JSON":
                deserializer: Any = JSONDeserializer(
                    None, schema_registry_client=client, conf=_READING, json_decode=decode_exactly
                )
            else:
                deserializer = AvroDeserializer(client, conf=_READING)
        return lambda raw: deserializer(raw, _ANY_TOPIC)

    def _protobuf_decoder(self, schema_id: int) -> Decoder:
        file = protobuf.load(self._serialized, self._serialized.get_schema(schema_id, fmt="serialized"))
        deserializers: dict[tuple[int, ...], Any] = {}

        def decode(raw: bytes) -> Any:
            if (indexes := _message_indexes(raw)) not in deserializers:
                deserializers[indexes] = ProtobufDeserializer(protobuf.message_class(file, indexes), _READING)
            return protobuf.to_dict(deserializers[indexes](raw, None))

        return decode

    def _encoder(self, schema_id: int, topic: str, field: str, like: bytes | None) -> Encoder:
        with _asking(f"schema {schema_id}"):
            schema, indexes = self._client.get_schema(schema_id), (0,)
            if schema.schema_type == "PROTOBUF" and like:
                with suppress(Exception):
                    indexes = _message_indexes(like)
            if known := self._encoders.get((schema_id, indexes, topic, field)):
                return known
            convert, serializer = self._serializer(schema_id, schema, indexes)
        context = SerializationContext(topic, MessageField(field))

        def encode(value: Any) -> bytes:
            try:
                return serializer(convert(value), context)
            except Exception as error:
                raise InvalidError(f"its {field} does not fit schema {schema_id}: {_brief(error)}") from None

        self._encoders[schema_id, indexes, topic, field] = encode
        return encode

    def _serializer(self, schema_id: int, schema: Any, indexes: tuple[int, ...]) -> tuple[Callable[[Any], Any], Any]:
        """What makes a user's value into the serializer's, and the serializer."""
        if schema.schema_type == "PROTOBUF":
            schema = self._serialized.get_schema(schema_id, fmt="serialized")
            kind: Any = protobuf.message_class(protobuf.load(self._serialized, schema), indexes)
            client: Any = _Pinned(self._serialized, schema_id, schema, "serialized")
            return lambda value: protobuf.from_value(value, kind), ProtobufSerializer(kind, client, _WRITING)
        client = _Pinned(self._client, schema_id, schema)
        if schema.schema_type == "JSON":
            serializer = JSONSerializer(None, client, conf=_WRITING, json_encode=_exact_json)
            return _as_json_value, serializer
        return avro.converter(client, schema), AvroSerializer(client, conf=_WRITING)


class _Pinned:
    """A client that has fetched one schema and all that it refers to, so that a serializer never has to wait."""

    def __init__(self, client: Any, schema_id: int, schema: Any, form: str | None = None) -> None:
        self._client, self._latest = client, RegisteredSchema(None, None, schema_id, None, schema)
        self._versions: dict[tuple[str, int], Any] = {}
        waiting = list(schema.references or ())
        while waiting:
            reference = waiting.pop()
            if (version := (reference.subject, reference.version)) not in self._versions:
                self._versions[version] = found = client.get_version(*version, True, form)
                waiting += found.schema.references or ()

    def get_schema(self, *_: object, **__: object) -> Any:
        return self._latest.schema

    def get_latest_version(self, *_: object, **__: object) -> Any:
        return self._latest

    def get_version(self, subject: str, version: int, *_: object, **__: object) -> Any:
        return self._versions[subject, version]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)


@contextmanager
def _asking(what: str) -> Generator[None]:
    """Only the registry's own word that it has no such thing is held against a record."""
    try:
        yield
    except AnabranchError:
        raise
    except SchemaRegistryError as error:
        if error.error_code in (_NO_SUBJECT, _NO_VERSION, _NO_SCHEMA):
            raise InvalidError(f"the schema registry has no {what}") from None
        raise UnreachableError(f"the schema registry answered {error.http_status_code} for {what}") from None
    except Exception as error:
        raise UnreachableError(f"the schema registry did not give {what}: {_brief(error)}") from None


def _schema_id(raw: bytes) -> int:
    if len(raw) < _PREFIX_BYTES or raw[0]:
        raise InvalidError("it does not begin with a zero and a schema's id, as Confluent's wire format does")
    return int.from_bytes(raw[1:_PREFIX_BYTES])


def _message_indexes(raw: bytes) -> tuple[int, ...]:
    """Which of its schema's messages a Protobuf record is."""
    schema_id = SchemaId("PROTOBUF")
    schema_id.from_bytes(io.BytesIO(raw))
    return tuple(schema_id.message_indexes or (0,))


def _brief(error: Exception) -> str:
    return clip(format_error(error), 500)


def _exact_json(value: Any) -> str:
    """A decimal that a float would round stays the number that the schema has been checked against."""
    return msgspec.json.Encoder(decimal_format="number").encode(value).decode()


def _as_json_value(value: Any) -> Any:
    """A model writes its own JSON. In plain data, a decimal is a number."""
    return msgspec.to_builtins(
        value, builtin_types=[Decimal], enc_hook=lambda each: decode_exactly(encode_exactly(each))
    )
