"""The types of the SDK's keyword options, and of the dicts that it takes.

Each is a `TypedDict` made from a request model, which has the fields, the defaults and the limits. Type checkers read
`options.pyi`, which `make reference` generates from these.
"""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from functools import reduce
from types import UnionType
from typing import Annotated, Any, Required, Union, get_args, get_origin

from pydantic import AwareDatetime, BaseModel
from typing_extensions import TypedDict

from ..schemas.access import AuditQuery
from ..schemas.alerts import AlertSpec
from ..schemas.calendars.models import CalendarSpec, ImportOptions
from ..schemas.jobs.models import ChangeQuery, JobFilter, JobQuery, JobRequest
from ..schemas.jobs.operator_models import BulkRequest, Replay
from ..schemas.kafka.records import Outgoing
from ..schemas.paging import Paging
from ..schemas.pipelines.models import (
    NewTask,
    PipelineChange,
    PipelineSpec,
    StepChange,
    StepSpec,
    TaskAction,
    TaskFilter,
    TaskQuery,
)
from ..schemas.queues.models import QueueSettings
from ..schemas.queues.requests import Edit, ImportRequest, NewResource, ResourceQuery, TakeRequest
from ..schemas.registry.models import Auth, ChannelSpec, FlowSpec, ReceiverChange, ReceiverSpec
from ..schemas.registry.robots import RobotReport
from ..schemas.triggers.models import DatabaseTrigger, EventTrigger, JobTrigger, QueueTrigger, TimeTrigger
from ..schemas.triggers.time_rule import OneOrMore, PreviewRequest

REQUEST_MODELS: dict[Any, type[BaseModel]] = {}
"""The model that the options of each type end up in."""


def _options(name: str, model: type[BaseModel], *set_by_the_method: str) -> Any:
    """A `TypedDict` of the model's fields. A model that it nests must have been given its own type first."""
    keys: dict[str, Any] = {}
    for key, field in model.model_fields.items():
        if key not in set_by_the_method:
            hint = _accepted(field.annotation)
            if OneOrMore in field.metadata:
                hint = get_args(hint)[0] | hint
            keys[key] = Required[hint] if field.is_required() else hint
    kind = TypedDict(name, keys, total=False)  # pyright: ignore[reportArgumentType]
    REQUEST_MODELS[kind] = model
    return kind


def _accepted(annotation: Any) -> Any:
    """The type of what a caller may pass for a field, which is anything that the client writes as the same JSON."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _accepted(arguments[0])
    if origin in (Union, UnionType):
        return reduce(lambda union, each: union | each, map(_accepted, arguments))
    if origin is dict:
        return Mapping[str, _accepted(arguments[1])]
    if origin is list:
        item = _accepted(arguments[0])
        # A string is itself a `Sequence[str]`, so that type would let `tags="urgent"` pass.
        return list[str] | tuple[str, ...] if item is str else Sequence[item]
    if annotation is AwareDatetime:
        return datetime | str
    if annotation in (datetime, date, time):
        return annotation | str
    return next((kind for kind, model in REQUEST_MODELS.items() if model is annotation), annotation)


PageOptions = _options("PageOptions", Paging)
StartOptions = _options("StartOptions", JobRequest, "flow", "params")
JobDict = _options("JobDict", JobRequest)
SubscribeOptions = _options("SubscribeOptions", ChangeQuery)
JobFilterOptions = _options("JobFilterOptions", JobFilter)
JobListOptions = _options("JobListOptions", JobQuery)
BulkOptions = _options("BulkOptions", BulkRequest, "action")
MessageDict = _options("MessageDict", Outgoing)
ReplayOptions = _options("ReplayOptions", Replay)
FinishOptions = _options("FinishOptions", RobotReport, "root", "status", "sources")
AuthDict = _options("AuthDict", Auth)
FlowOptions = _options("FlowOptions", FlowSpec)
ReceiverOptions = _options("ReceiverOptions", ReceiverSpec, "channel")
ReceiverChangeOptions = _options("ReceiverChangeOptions", ReceiverChange)
ChannelOptions = _options("ChannelOptions", ChannelSpec)
PipelineOptions = _options("PipelineOptions", PipelineSpec, "steps")
StepOptions = _options("StepOptions", StepSpec, "name")
StepChangeDict = _options("StepChangeDict", StepChange)
PipelineChangeOptions = _options("PipelineChangeOptions", PipelineChange)
TaskDict = _options("TaskDict", NewTask)
TaskFilterDict = _options("TaskFilterDict", TaskFilter)
TaskListOptions = _options("TaskListOptions", TaskQuery)
TaskActionOptions = _options("TaskActionOptions", TaskAction, "action")
QueueOptions = _options("QueueOptions", QueueSettings)
ResourceOptions = _options("ResourceOptions", NewResource, "value")
ResourceDict = _options("ResourceDict", NewResource)
EditOptions = _options("EditOptions", Edit)
ResourceListOptions = _options("ResourceListOptions", ResourceQuery)
ResourceFileOptions = _options("ResourceFileOptions", ImportRequest)
TakeOptions = _options("TakeOptions", TakeRequest, "timeout_ms")
JobTriggerOptions = _options("JobTriggerOptions", JobTrigger)
AuditOptions = _options("AuditOptions", AuditQuery)
AlertOptions = _options("AlertOptions", AlertSpec)
PreviewOptions = _options("PreviewOptions", PreviewRequest)
TimeTriggerOptions = _options("TimeTriggerOptions", TimeTrigger)
QueueTriggerOptions = _options("QueueTriggerOptions", QueueTrigger)
EventTriggerOptions = _options("EventTriggerOptions", EventTrigger)
DatabaseTriggerOptions = _options("DatabaseTriggerOptions", DatabaseTrigger)
CalendarOptions = _options("CalendarOptions", CalendarSpec, "start", "end")
CalendarFileOptions = _options("CalendarFileOptions", ImportOptions)
