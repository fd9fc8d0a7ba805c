"""Time triggers in the store, on a moved clock: missed moments, overlaps, backfills, calendars and flow versions."""

import asyncio
from datetime import date

import pytest
from pydantic import ValidationError
from support.triggers import Bench

from anabranch.schemas.access import PLATFORM
from anabranch.schemas.errors import ConflictError, FlowNotFoundError, InvalidError
from anabranch.schemas.pipelines.models import PipelineChange, PipelineSpec, StepSpec
from anabranch.schemas.triggers.models import TRIGGER_SPEC
from anabranch.store.calendars import calendars
from anabranch.store.pipelines import pipelines
from anabranch.store.registry import flows
from anabranch.store.triggers import firings, parameter_migration, trigger_reads

EACH_MINUTE = "* * * * *"


@pytest.fixture
async def bench(database):
    return await Bench.create(database)


async def test_jobs_get_the_triggers_settings_and_their_scheduled_time(bench):
    limits = {"robot": "robot", "priority": 8, "max_run_time": 90, "valid_for": 30, "record_screen": True}
    saved = await bench.put(at="10:00", timezone="Europe/Berlin", jobs=2, params={"text": "a\x00'b"}, **limits)
    assert (saved.health, saved.next_firing.isoformat()) == ("ok", "2026-01-05T10:00:00+01:00")
    await bench.run("08:59:59.999")
    assert await bench.firings() == []
    await bench.run("09:00:00.400")
    [claim] = await bench.take(1)
    given = claim.assignment()
    assert (given.params, given.priority, given.max_run_time, given.record_screen) == ({"text": "a\x00'b"}, 8, 90, True)
    [firing] = await bench.firings()
    assert firing.scheduled_at == given.scheduled_at == saved.next_firing
    assert [(job.flow, job.robot, job.status) for job in firing.jobs] == [
        ("work", "robot", "running"),
        ("work", None, "new"),
    ]
    assert (firing.timezone, (await bench.job(given.job_id)).launch) == ("Europe/Berlin", "schedule")
    await bench.set_clock("09:00:31")
    assert await bench.take() == [], "the second job is no longer valid"


async def test_copies_that_take_turns_at_once_fire_each_moment_once(bench):
    for number in range(20):
        await bench.put(f"t{number}", cron=EACH_MINUTE, overlap="allow")
    await bench.set_clock("09:02")
    await asyncio.gather(*(bench.run() for _ in range(4)))
    assert sorted(await bench.work()) == ["09:00"] * 20 + ["09:01"] * 20 + ["09:02"] * 20


@pytest.mark.parametrize(
    ("missed", "results", "order"),
    [
        ("latest", ["missed", "missed", "started"], ["09:02"]),
        ("skip", ["missed", "missed", "missed"], []),
        ("all", ["started", "waiting", "waiting"], ["09:00", "09:01", "09:02"]),
    ],
)
async def test_moments_missed_while_no_service_ran(bench, missed, results, order):
    await bench.put(cron=EACH_MINUTE, missed=missed, overlap="skip")
    await bench.run()
    await bench.run("09:02:30", after_outage=True)
    assert await bench.results() == dict(zip(["09:00", "09:01", "09:02"], results, strict=True))
    for moment in order:
        assert await bench.work() == [moment]
        await bench.run()
    await bench.run("09:03")
    assert await bench.work() == ["09:03"]


async def test_a_long_outage_records_every_moment_and_starts_the_latest(bench):
    await bench.put(cron=EACH_MINUTE)
    await bench.run("17:19:30", after_outage=True)
    assert list((await bench.results()).values()) == ["missed"] * 499 + ["started"]


async def test_time_spent_disabled_is_not_caught_up(bench):
    await bench.put(cron=EACH_MINUTE, missed="all")
    await bench.run("09:00")
    await bench.run("09:01")
    assert (await bench.switch(False)).next_firing is None
    await bench.run("09:10:30")
    await bench.switch(True)
    await bench.work()
    await bench.run("09:11")
    assert await bench.results() == {"09:00": "started", "09:01": "skipped", "09:11": "started"}


async def test_an_edit_neither_loses_a_due_moment_nor_repeats_one(bench):
    await bench.put(cron=EACH_MINUTE, overlap="allow")
    for time in "09:00", "09:01":
        await bench.set_clock(time)
        for description in "before", "after":
            await bench.put(cron=EACH_MINUTE, overlap="allow", description=description)
            await bench.run()
    assert await bench.work() == ["09:00", "09:01"]


@pytest.mark.parametrize(
    ("overlap", "results", "statuses", "afterwards"),
    [
        ("queue_one", ["started", "superseded", "waiting"], ["running"], ["09:02"]),
        ("skip", ["started", "skipped", "skipped"], ["running"], []),
        ("allow", ["started"] * 3, ["running", "new", "new"], ["09:01", "09:02"]),
        ("replace", ["started"] * 3, ["aborted", "aborted", "new"], ["09:02"]),
    ],
)
async def test_a_moment_whose_earlier_job_has_not_ended(bench, overlap, results, statuses, afterwards):
    await bench.put(cron=EACH_MINUTE, overlap=overlap)
    await bench.run("09:00")
    first = await bench.take()
    await bench.run("09:01")
    await bench.run("09:02")
    recorded = await bench.firings()
    assert [each.result for each in recorded] == results
    assert [job.status for each in recorded for job in each.jobs] == statuses
    if overlap != "replace":
        await bench.finish(first)
    await bench.run("09:02:10")
    assert await bench.work() == afterwards


async def test_a_job_that_has_not_started_overlaps_and_one_that_only_waits_for_its_tree_does_not(bench):
    await bench.put(cron=EACH_MINUTE, overlap="skip")
    await bench.run("09:00")
    await bench.run("09:01")
    await bench.finish(await bench.take(), sources=1)
    await bench.run("09:02")
    assert await bench.results() == {"09:00": "started", "09:01": "skipped", "09:02": "started"}
    assert (await bench.firings())[0].jobs[0].status == "running"


async def test_a_backfill_fires_each_moment_once_and_in_sequence(bench):
    await bench.put(cron="0 * * * *", overlap="allow")
    await bench.run("09:00:10")
    assert await bench.work() == ["09:00"]
    assert await bench.backfill("2026-01-05 07:00", "2026-01-05 23:00") == (2, 1)
    assert await bench.backfill("2026-01-05 06:00", "2026-01-05 08:00") == (1, 2)
    for moments in ["06:00"], ["07:00"], ["08:00"], []:
        await bench.run()
        await bench.run()
        assert await bench.work() == moments
    assert await bench.backfill("2026-01-05 06:00", "2026-01-05 09:00") == (0, 4)
    with pytest.raises(InvalidError, match="limit of 10,000 moments"):
        await bench.backfill("2020-01-01", "2026-01-01")

    await bench.set_clock("2026-03-01 00:00")
    assert await firings.forget_old(bench.database, 30) == 4
    with pytest.raises(ConflictError, match="no longer on record"):
        await bench.backfill("2026-01-05 06:00", "2026-01-05 09:00")
    assert await bench.backfill("2026-01-04 06:00", "2026-01-04 06:00") == (1, 0)


async def test_one_faulty_trigger_stops_no_other(bench):
    await bench.register("doomed")
    await bench.put("orphan", cron=EACH_MINUTE, flow="doomed")
    for name in "before", "damaged", "after":
        await bench.put(name, cron=EACH_MINUTE)
    await flows.remove(bench.database, PLATFORM, "doomed")
    spec = await bench.database.fetchval("select spec from anabranch.triggers where name = 'damaged'")
    await bench.database.fetch("update anabranch.triggers set spec = '{}' where name = 'damaged'")
    await bench.run("09:00")
    assert await bench.work() == ["09:00", "09:00"]
    [firing], orphan = await bench.firings("orphan"), await bench.trigger("orphan")
    assert (firing.result, "no flow 'doomed'" in firing.detail) == ("failed", True)
    assert (orphan.health, orphan.cause) == ("faulty", "there is no flow 'doomed' any more")

    await bench.database.fetch("update anabranch.triggers set spec = $1 where name = 'damaged'", spec)
    assert (await bench.trigger("damaged")).health == "faulty"
    await bench.run("09:01")
    assert (list(await bench.results("damaged")), (await bench.trigger("damaged")).health) == (["09:00", "09:01"], "ok")


async def test_what_cannot_be_saved(bench):
    await bench.register("strict", parameters={"type": "object", "required": ["day"]})
    await bench.put(cron=EACH_MINUTE, timezone="Asia/Tokyo")
    with pytest.raises(InvalidError, match="'Asia/Tokyo' and cannot be changed"):
        await bench.put(cron=EACH_MINUTE)
    with pytest.raises(FlowNotFoundError):
        await bench.put("new", cron=EACH_MINUTE, flow="wrok")
    with pytest.raises(InvalidError, match="'day' is a required"):
        await bench.put("new", cron=EACH_MINUTE, flow="strict")
    await bench.put_calendar(start="2026-01-03", end="2026-01-04")
    with pytest.raises(InvalidError, match="has no working day"):
        await bench.put("new", cron=EACH_MINUTE, calendar="office")
    assert await bench.database.fetchval("select count(*) from anabranch.triggers") == 1


@pytest.mark.parametrize(
    "setting",
    [
        {"params": {"a": 1}},
        {"robot": "robot"},
        {"group": "night"},
        {"valid_for": 30},
        {"record_screen": True},
        {"jobs": 2},
        {"overlap": "replace"},
        {"max_jobs": 2},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_setting_that_a_pipelines_run_would_ignore_is_refused(setting):
    rule = {"type": "queue", "queue": "orders"} if "max_jobs" in setting else {"type": "time", "cron": EACH_MINUTE}
    TRIGGER_SPEC.validate_python(rule | setting | {"flow": "work"})
    with pytest.raises(ValidationError, match=f"a pipeline's run .*`{next(iter(setting))}"):
        TRIGGER_SPEC.validate_python(rule | setting | {"pipeline": "work"})


async def test_a_pipeline_that_is_disabled_or_running_is_not_run_by_its_trigger(bench):
    await pipelines.declare(bench.database, "p", PipelineSpec(enabled=False, steps=[StepSpec(name="a")]))
    await bench.put(cron=EACH_MINUTE, flow=None, pipeline="p", overlap="allow", priority=8)
    await bench.run("09:00")
    await pipelines.change(bench.database, PLATFORM, "p", PipelineChange(enabled=True))
    await bench.run("09:01")
    await bench.run("09:02")
    assert await bench.results() == {"09:00": "skipped", "09:01": "started", "09:02": "skipped"}
    assert (await bench.job((await bench.firings())[1].job_ids[0])).priority == 8


async def test_a_trigger_follows_its_calendar_and_does_not_guess_past_its_end(bench):
    assert (await bench.put_calendar(start="2026-01-01", end="2026-02-05")).warnings == []
    [warning] = (await bench.put_calendar(start="2026-01-01", end="2026-02-04")).warnings
    assert warning in (await bench.put(at="09:00", calendar="office", overlap="allow")).warnings
    await bench.put_calendar(start="2026-01-01", end="2026-01-06")
    await calendars.mark(bench.database, PLATFORM, "office", {date(2026, 1, 5): False}, [])
    assert (await bench.trigger()).next_firing.day == 6
    await bench.run("2026-01-08 10:00")
    assert await bench.results(form="%d") == {"06": "started", "07": "no_calendar", "08": "no_calendar"}
    ended = await bench.trigger()
    assert (ended.health, "ended on 2026-01-06" in ended.cause, ended.next_firing) == ("faulty", True, None)

    await bench.put_calendar(start="2026-01-01", end="2026-12-31")
    extended = await bench.trigger()
    assert (extended.health, extended.next_firing.day) == ("ok", 9)
    assert await bench.backfill("2026-01-05", "2026-01-09") == (2, 1)
    with pytest.raises(ConflictError, match="use the calendar 'office': it"):
        await calendars.delete(bench.database, PLATFORM, "office")


def schema(**properties):
    required = [name for name, each in properties.items() if "default" not in each]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


NUMBER, TEXT = {"type": "integer", "default": 1}, {"type": "string", "default": "all"}


@pytest.mark.parametrize(
    ("new", "params", "changes", "healthy"),
    [
        pytest.param(schema(size=NUMBER, more=TEXT), {"size": 7}, [], True, id="unchanged"),
        pytest.param(schema(size=NUMBER | {"default": 2}), {"size": 7}, [], True, id="another default"),
        pytest.param(schema(size=TEXT), {"size": "all"}, [("size", "retyped", 7, "all")], True, id="another type"),
        pytest.param(schema(size=NUMBER | {"type": "number"}), {"size": 7}, [], True, id="a type that takes it"),
        pytest.param(schema(size=NUMBER | {"type": ["integer", "null"]}), {"size": 7}, [], True, id="a wider type"),
        pytest.param(schema(), {}, [("size", "removed", 7, None)], True, id="removed"),
        pytest.param(
            schema(count=NUMBER),
            {"count": 1},
            [("size", "removed", 7, None), ("count", "added", None, 1)],
            True,
            id="renamed",
        ),
        pytest.param(schema(size={"type": "string"}), {}, [("size", "retyped", 7, None)], False, id="no default"),
        pytest.param(schema(size=NUMBER, day={"type": "string"}), {"size": 7}, [], False, id="newly required"),
    ],
)
async def test_parameters_follow_the_flows_active_version(bench, new, params, changes, healthy):
    await bench.register(parameters=schema(size=NUMBER))
    await bench.put(cron=EACH_MINUTE, params={"size": 7})
    flow = await bench.register(parameters=new)
    trigger = await bench.trigger()
    assert (trigger.params, trigger.flow_version, trigger.health == "ok") == (params, flow.version, healthy)
    assert healthy or "is a required property" in trigger.cause
    recorded = await parameter_migration.changes_before(
        bench.database, await trigger_reads.find(bench.database, PLATFORM, "it"), 99, 9
    )
    assert [tuple(dict(each).values()) for change in recorded for each in change.changes] == changes
    await bench.run("09:00")
    assert await bench.results() == {"09:00": "started" if healthy else "failed"}
    assert [claim.assignment().params for claim in await bench.take()] == [params] * healthy


async def test_a_value_comes_back_though_the_default_in_its_place_would_fit_too(bench):
    first = await bench.register(parameters=schema(size={"type": ["integer", "null"], "default": None}))
    await bench.put(cron=EACH_MINUTE, params={"size": 7})
    await bench.register(parameters=schema(size={"type": ["string", "null"], "default": None}))
    assert (await bench.trigger()).params == {"size": None}
    await flows.activate(bench.database, PLATFORM, "work", first.version)
    assert (await bench.trigger()).params == {"size": 7}


@pytest.mark.parametrize(("value", "stays"), [("2024-01-01T00:00:00Z", True), ("20240101", False)])
async def test_text_stays_as_a_time_unless_it_would_be_read_as_seconds(bench, value, stays):
    await bench.register(parameters=schema(day=TEXT))
    await bench.put(cron=EACH_MINUTE, params={"day": value})
    await bench.register(parameters=schema(day={"type": "string", "format": "date-time"}))
    assert (await bench.trigger()).params == ({"day": value} if stays else {})


async def test_parameters_also_follow_a_rollback(bench):
    old = await bench.register(parameters=schema())
    await bench.register(parameters=schema(size=NUMBER))
    await bench.put(cron=EACH_MINUTE, params={"size": 7})
    await flows.activate(bench.database, PLATFORM, "work", old.version)
    assert (await bench.trigger()).params == {}
