"""A pipeline as an app declares it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, overload

from ..schemas.errors import InvalidError
from ..schemas.pipelines import PipelineSpec, StepSpec
from .signatures import Handler, Parser, make_spec, read_step

Function = TypeVar("Function", bound=Handler)


class Task(NamedTuple):
    """What a step gets if it has an argument named `task`."""

    id: str
    key: str | None
    attempt: int


@dataclass(frozen=True)
class StepDefinition:
    handler: Handler
    parse: Parser
    arguments: list[int]
    """For each argument of the handler, its place among params, cache, is_last and task."""


class PipelineDefinition:
    def __init__(self, name: str, spec: PipelineSpec) -> None:
        self.name, self.spec = name, spec
        self.steps: dict[str, StepDefinition] = {}

    @overload
    def step(self, name: Function, /) -> Function: ...
    @overload
    def step(self, name: str | None = None, **options: Any) -> Callable[[Function], Function]: ...
    def step(self, name: Any = None, **options: Any) -> Any:
        """Declares the next step, named after its function unless a name is given.

        The handler gets `(params, cache, is_last)`, or as many of them as it takes. Its result is the next step's
        `params`. The options are `threads`, `batch_size`, `max_run_time`, `max_errors`, `backoff` and `channel`.
        """
        if callable(name):
            return self.step()(name)

        def declare(handler: Function) -> Function:
            spec = make_spec(StepSpec, self.name, name=name or getattr(handler, "__name__", ""), **options)
            if spec.name in self.steps:
                raise InvalidError(f"pipeline {self.name!r} already has a step named {spec.name!r}")
            self.steps[spec.name] = StepDefinition(handler, *read_step(spec.name, handler))
            self.spec = make_spec(
                PipelineSpec, self.name, **self.spec.model_dump() | {"steps": [*self.spec.steps, spec]}
            )
            return handler

        return declare
