"""What a type checker makes of programs that use the SDK."""

import inspect
import json
import runpy
import shutil
import subprocess
import sys
from typing import get_type_hints

import pytest
from pydantic import TypeAdapter
from support.docs import PROJECT

from anabranch.sdk import Client, options
from anabranch.sdk.options import REQUEST_MODELS
from anabranch.services.docgen.option_types import OPTIONS_STUB, options_stub
from anabranch.services.docgen.sdk_reference import DOCUMENTED, STUB, blocking_stub, members

PROGRAM = """
from anabranch.sdk import App, BlockingClient, Client, Job, LeaseLostError, Message
from anabranch.sdk.testing import deliver

app = App()
orders = app.pipeline("orders", order="chain")
app.pipeline("other", on_error="ignore")  # slip
app.receiver("crm", chanel="people")  # slip
orders.step(thread=2)  # slip
orders.step(threads=2)
deliver(app, "crm", {}, attempts=2)  # slip

@app.flow("no-job")  # slip
def no_job(count: int) -> None: ...

@app.flow("plain")
def plain(job: Job, count: int) -> int:
    with job.source("registry", channel="people") as source:
        source.publish({}, key=1)
        source.publish({}, kye=1)  # slip
        source.send({})  # slip
        return source.messages

@app.receiver("crm", channel="people")
async def crm(message: Message[int]) -> None:
    message.data.upper()  # slip
    async with message.source("more", channel="people") as source:
        await source.publish({})
        source.publish({})  # slip

async def main(client: Client) -> None:
    await client.start("f", priority=3)
    await client.start("f", priorty=3)  # slip
    await client.start("f", priority="high")  # slip
    await client.start_many([{"flow": "f", "parms": {}}])  # slip
    client.jobs(status="failed")  # slip
    await client.put_trigger("t", type="time", flow="f", at="09:00", days=[1, "last"])
    await client.put_trigger("t", type="queue", flow="f", queue="q", cron="* * * * *")  # slip
    await client.add_resource("q", 1, tags="urgent")  # slip
    async with client.take("q", count=2, timeout_ms=-1) as take:
        print(take.items[0].valeu)  # slip
        await take.finish(take.items[:1], status="error")

with BlockingClient("http://localhost", "token") as blocking:
    print(blocking.wait(blocking.start("f", priority=3).id).status, [job.id for job in blocking.jobs(flow="f")])
    blocking.strat()  # slip
    blocking.start("f", priorty=3)  # slip
    print(blocking.job("1").staus)  # slip
    blocking.take("q", cuont=2)  # slip
    with blocking.take("q") as take:
        try:
            take.finish(take.items[0])
        except LeaseLostError:
            take.finish(status="done")  # slip
    with blocking.subscribe(flow="f") as changes:
        for change in changes:
            print(change.job_id)
            print(change.job)  # slip
"""
SET_BY_THE_METHOD = {
    options.StartOptions: {"flow", "params"},
    options.BulkOptions: {"action"},
    options.FinishOptions: {"root", "status", "sources"},
    options.ReceiverOptions: {"channel"},
    options.PipelineOptions: {"steps"},
    options.StepOptions: {"name"},
    options.TaskActionOptions: {"action"},
    options.ResourceOptions: {"value"},
    options.TakeOptions: {"timeout_ms"},
    options.CalendarOptions: {"start", "end"},
}


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    """Strict pyright's, on the program, the examples and the starter app."""
    folder = tmp_path_factory.mktemp("typed")
    for layer in "schemas", "sdk":
        shutil.copytree(PROJECT / layer, folder / "site" / "anabranch" / layer)
    programs = shutil.copytree(PROJECT / "examples", folder / "programs")
    (programs / "slips.py").write_text(PROGRAM)
    shutil.copy(next((PROJECT / "services").rglob("starter/app.py.txt")), programs / "starter.py")
    settings = {"typeCheckingMode": "strict", "include": ["programs"], "extraPaths": ["site"]}
    (folder / "pyrightconfig.json").write_text(json.dumps(settings))
    command = [sys.executable, "-m", "basedpyright", "--outputjson", "--pythonpath", sys.executable]
    report = json.loads(subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout)
    assert report["summary"]["filesAnalyzed"] == len(list(programs.rglob("*.py")))
    return report["generalDiagnostics"]


def test_each_slip_is_flagged_and_no_other_line(findings):
    lines = PROGRAM.split("\n")
    flagged = {lines[each["range"]["start"]["line"]] for each in findings if each["file"].endswith("slips.py")}
    assert flagged == {line for line in lines if line.endswith("# slip")}


def test_the_examples_and_the_starter_app_pass(findings):
    assert [(each["file"], each["message"]) for each in findings if not each["file"].endswith("slips.py")] == []


def test_the_blocking_stub_is_current():
    assert STUB.read_text() == blocking_stub(), "run `make reference`"
    imported = [line.split()[-1] for line in STUB.read_text().splitlines() if line.startswith("from ")]
    assert len(imported) == len(set(imported)), "two modules of the client use one name for different types"


def test_the_options_stub_is_current_and_has_the_types_of_run_time():
    assert OPTIONS_STUB.read_text() == options_stub(), "run `make reference`"
    declared = runpy.run_path(OPTIONS_STUB)
    for kind in REQUEST_MODELS:
        assert TypeAdapter(declared[kind.__name__]).json_schema() == TypeAdapter(kind).json_schema()


def test_every_public_method_has_a_docstring():
    classes = [each for each in DOCUMENTED if inspect.isclass(each)]
    methods = [member for each in classes for member in members(each) if hasattr(member.forms[0], "args")]
    assert {each.name for each in methods} >= {name for name in dir(Client) if not name.startswith("_")}
    assert [each.name for each in methods if not each.doc] == []


def test_every_type_of_options_has_a_model():
    public = {kind for name, kind in vars(options).items() if name.endswith(("Options", "Dict"))}
    assert public - {options.TypedDict, options.ImportOptions} == REQUEST_MODELS.keys()


def accepted(schema):
    """The JSON types and the fixed values that a schema allows."""
    if "anyOf" in schema:
        return set().union(*map(accepted, schema["anyOf"]))
    values = schema.get("enum") or ([schema["const"]] if "const" in schema else [])
    return {f"={value}" for value in values} or {schema.get("type", "object" if "$ref" in schema else "any")}


@pytest.mark.parametrize("kind", REQUEST_MODELS, ids=lambda kind: kind.__name__)
def test_options_mirror_their_request_model(kind):
    model, listener = REQUEST_MODELS[kind], get_type_hints(kind)
    assert listener.keys() == model.model_fields.keys() - SET_BY_THE_METHOD.get(kind, set())
    assert kind.__required_keys__ == {name for name in listener if model.model_fields[name].is_required()}
    for name, hint in listener.items():
        ours, theirs = (
            accepted(TypeAdapter(each).json_schema()) for each in (hint, model.model_fields[name].annotation)
        )
        # A lone value stands for a list of one.
        wider = name in ("at", "weekdays", "days")
        assert ours >= theirs if wider else ours == theirs, name
