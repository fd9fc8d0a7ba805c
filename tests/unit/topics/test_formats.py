"""Keys and payloads in a channel's format, with a stand-in for the schema registry."""

import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pytest
from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from support.schema_registry import StandInRegistry, record

from anabranch.schemas.errors import InvalidError, UnreachableError
from anabranch.schemas.settings import Settings
from anabranch.streams.payloads.formats import Formats, as_json

MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}
ADDRESS = record("Address", city="string")
FIELDS = {"total": MONEY, "at": ["null", {"type": "long", "logicalType": "timestamp-millis"}], "scan": "bytes"}
ORDER = {
    "total": Decimal("12345678901234567890.10"),
    "at": datetime(2026, 1, 31, tzinfo=UTC),
    "scan": b"\xff\xfe",
    "to": {"city": "Köln"},
}
COMMON = 'syntax: "proto3" message_type {name: "Money" field {name: "cents" number: 1 type: TYPE_INT64}}'
ORDERS = """
    syntax: "proto3" package: "shop" dependency: "common.proto" dependency: "google/protobuf/timestamp.proto"
    message_type {name: "Order"
        field {name: "order_id" number: 1 type: TYPE_STRING}
        field {name: "total" number: 2 type: TYPE_MESSAGE type_name: ".Money"}
        field {name: "at" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp"}}
    message_type {name: "Refund" field {name: "count" number: 1 type: TYPE_INT32}}
"""


@pytest.fixture
def registry():
    with StandInRegistry() as registry:
        yield registry


@pytest.fixture
def formats(registry):
    return Formats(Settings(schema_registry=registry.url))


async def test_avro_is_read_exactly_and_can_be_mended_as_json(registry, formats):
    registry.add("address", "AVRO", ADDRESS)
    prefix = registry.add(
        "t-value", "AVRO", record("Order", **FIELDS, to=["null", "Address"]), [("Address", "address")]
    )
    fastavro.schemaless_writer(body := io.BytesIO(), record("Order", **FIELDS, to=["null", ADDRESS]), ORDER)
    raw = prefix + body.getvalue()
    assert await formats.read("registry", raw) == ORDER

    write = await formats.writer("t", "registry", "text")
    registry.down = True
    assert write(ORDER, 7) == (b"7", raw)
    assert write(None, "gone") == (b"gone", None)
    with pytest.raises(InvalidError, match="no field 'cty'"):
        write(ORDER | {"to": {"city": "Bonn", "cty": "Bonn"}}, None)

    registry.down = False
    registry.add("t-value", "AVRO", record("Order", other="int"))
    assert await formats.mend("registry", "t", raw, as_json(ORDER)) == raw


@pytest.mark.parametrize("unit", ["millis", "micros"])
@pytest.mark.parametrize("optional", [False, True])
async def test_an_avro_timestamp_needs_its_offset(registry, formats, unit, optional):
    at, local = ({"type": "long", "logicalType": f"{zone}timestamp-{unit}"} for zone in ("", "local-"))
    prefix = registry.add("t-value", "AVRO", record("Visit", at=["null", at] if optional else at, local=local))
    visit = {"at": "2026-01-31T09:00:00+09:00", "local": "2026-01-31T09:00:00"}
    _, raw = (await formats.writer("t", "registry", "text"))(visit, None)
    assert raw.startswith(prefix)
    read = await formats.read("registry", raw)
    assert (read["at"], read["local"].isoformat()) == (datetime(2026, 1, 31, tzinfo=UTC), visit["local"])
    for vague in "2026-01-31T09:00:00", "2026-01-31":
        with pytest.raises(InvalidError, match=f"{vague}.* needs an offset"):
            await formats.mend("registry", "t", raw, as_json(visit | {"at": vague}))
        with pytest.raises(InvalidError, match=f"{vague}.* needs an offset"):
            (await formats.writer("t", "registry", "text"))(visit | {"at": datetime.fromisoformat(vague)}, None)


async def test_protobuf_needs_no_generated_code(registry, formats):
    registry.add("common", "PROTOBUF", text_format.Parse(COMMON, FileDescriptorProto()))
    file = text_format.Parse(ORDERS, FileDescriptorProto())
    prefix = registry.add("t-value", "PROTOBUF", file, [("common.proto", "common")])
    order, refund = prefix + b"\x00" + b"\x0a\x01a\x12\x02\x08\x05", prefix + b"\x02\x02" + b"\x08\x03"
    assert await formats.read("registry", order) == {"order_id": "a", "total": {"cents": 5}}
    assert await formats.read("registry", refund) == {"count": 3}
    assert await formats.read("registry", prefix + b"\x02\x02") == {"count": 0}
    write = await formats.writer("t", "registry", "text")
    assert write({"order_id": "a", "total": {"cents": 5}}, None) == (None, order)
    assert await formats.mend("registry", "t", prefix + b"\x02\x02", b'{"count": 3}') == refund


async def test_json_schema_is_checked_both_ways(registry, formats):
    prefix = registry.add("t-value", "JSON", {"type": "object", "properties": {"rate": {"type": "number"}}})
    raw = prefix + b'{"rate":1.123456789012345678}'
    assert await formats.read("registry", raw) == {"rate": Decimal("1.123456789012345678")}
    assert await formats.mend("registry", "t", raw, raw[5:]) == raw
    write = await formats.writer("t", "registry", "text")
    assert json.loads(write({"rate": 2}, None)[1].removeprefix(prefix)) == {"rate": 2}
    with pytest.raises(InvalidError, match="does not fit"):
        write({"rate": "high"}, None)
    with pytest.raises(InvalidError, match="does not fit"):
        await formats.read("registry", prefix + b'{"rate": "high"}')


async def test_a_registry_that_cannot_be_asked_says_nothing_against_a_record(registry, formats):
    raw = registry.add("t-value", "AVRO", "string") + b"\x02a"
    for elsewhere in f"{registry.url}/wrong-path", "":
        with pytest.raises(UnreachableError):
            await Formats(Settings(schema_registry=elsewhere)).read("registry", raw)
    registry.down = True
    with pytest.raises(UnreachableError):
        await formats.read_key("registry", raw)
    registry.down = False
    assert await formats.read_key("registry", raw) == b"a"
    for bad, words in (b"{}", "wire format"), (b"\0\0\0\0\x09", "no schema 9"), (raw[:-1], "does not fit"):
        with pytest.raises(InvalidError, match=words):
            await formats.read("registry", bad)


@pytest.mark.parametrize(
    ("written", "raw", "shown"),
    [("json", b'"a"', b"a"), ("json", b'{"id": 1}', b'{"id":1}'), ("json", b"{", b"{"), ("bytes", b"\0\xff", b"00ff")],
)
async def test_a_key_is_shown_as_text(written, raw, shown):
    assert await Formats(Settings()).read_key(written, raw) == shown
