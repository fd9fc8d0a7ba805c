"""A topic of Avro records, through everything that reads or writes a payload. The registry is a stand-in."""

import json

from support.schema_registry import StandInRegistry, record
from support.system import until
from support.targets import Target
from support.topics import Outsiders, outcomes

MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}


async def test_avro_reaches_handlers_triggers_and_endpoints_and_outlasts_an_outage(bare):
    client, outsiders, topic = bare.client, Outsiders(bare), f"shop-{bare.prefix}"
    with StandInRegistry() as registry:
        key, value = (
            registry.add(f"{topic}-key", "AVRO", "string"),
            registry.add(f"{topic}-value", "AVRO", record("Order", total=MONEY)),
        )
        bare.variables["ANABRANCH_SCHEMA_REGISTRY"] = registry.url
        await outsiders.create(topic)
        await bare.start("api", "rollup", "dispatcher", "triggers")
        await client.put_channel("orders", topic=topic, format="registry", key_format="registry", window_seconds=0.2)
        await bare.start(worker="avro_orders")
        await client.put_trigger("noticing", type="event", topic=topic, flow="notice", match={"total": "1.00"})
        async with Target(lambda *_: 200) as endpoint, Target(lambda *_: 200) as picky:
            await client.put_receiver("hook", channel="orders", url=endpoint.url)
            await client.put_receiver("picky", channel="orders", url=picky.url, match={"total": "1.00"})
            headers = [("origin", b"erp, \xff"), ("origin", b"2"), ("bad\r\nname", None), ("huge", b"x" * 9000)]
            outsiders.produce(topic, key + b"\x02a", value=value + b"\x02\x64", headers=headers)
            outsiders.produce(topic, key + b"\x02b", value=value + b"\x02\x00")
            outsiders.produce(topic, key + b"\x02c", value=None)
            typed = await outcomes(bare, "orders", "typed", 3)
            assert {key: (job.status, job.result) for key, job in typed.items()} == {
                "a": ("done", "Decimal('1.00')"),
                "b": ("error", None),
                "c": ("done", "None"),
            }
            assert (await outcomes(bare, "orders", "raw", 3))["c"].result == "NoneType"
            assert [job.status for _, job in sorted((await outcomes(bare, "orders", "picky", 3)).items())] == [
                "done",
                "skipped",
                "error",  # The tombstone may delete a record that had matched.
            ]
            posts = {given["Anabranch-Key"]: (given, body) for given, body in endpoint.calls}
            assert json.loads(posts["a"][1]) == {"total": "1.00"}
            assert posts["a"][0]["Anabranch-Header-origin"] == "erp%2C%20%FF,2"
            assert posts["a"][0]["Anabranch-Headers-Omitted"] == "1"
            assert (posts["c"][0]["Anabranch-Tombstone"], posts["c"][1]) == ("true", b"")
            [noticed] = await until(lambda: bare.jobs(flow="notice", status="done"))
            assert noticed.result == "1.00"

            failed = typed["b"].id
            assert json.loads(await client.request_data(failed, decoded=True)) == {"total": "0.00"}
            assert (await bare.call("POST", f"jobs/{failed}/retry", json={"data": {"totl": 2}}))[0] == 422
            await client.retry(failed, data={"total": "2.50"})
            assert (await bare.job_when(failed, lambda job: job.status == "done")).result == "Decimal('2.50')"

            ours = await bare.run("place")
            assert ours.status == "done"
            assert [job.result for job in await bare.jobs(kind="receiver", receiver="typed", key="ours")] == [
                "Decimal('9.90')"
            ]
            outside = await client.start("outside", external=True)
            await client.publish(
                outside.id, "s", "orders", [{"key": "http", "data": {"total": 3}, "headers": {"a": "b"}}]
            )
            await until(lambda: [given for given, _ in endpoint.calls if given.get("Anabranch-Header-a") == "b"])

            later = registry.add(f"{topic}-value", "AVRO", record("Order", total=MONEY, note="null"))
            registry.down = True
            outsiders.produce(topic, key + b"\x02d", value=later + b"\x02\x01")

            async def waits():
                return "schema registry" in ((await client.receiver("typed")).breaker or "")

            await until(waits)
            registry.down = False
            [late] = await until(lambda: bare.jobs(kind="receiver", receiver="typed", key="d", status="done"))
            assert (late.status, late.attempt) == ("done", 1)
