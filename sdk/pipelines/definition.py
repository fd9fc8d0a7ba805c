"""A pipeline as an app declares it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, Unpack, overload

from ...schemas.errors import InvalidError
from ...schemas.pipelines.models import DECLARED_STEPS, PipelineSpec, StepSpec
from ..handlers.signatures import Declarations, Handler, Parser, Signature, make_spec, read_step
from ..options import StepOptions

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
    keywords: dict[str, int]
    """The same, for those that are passed by name."""

    def call(self, handler: Handler, *given: Any) -> Any:
        """Calls the handler with what it takes of params, cache, is_last and task."""
        named = {name: given[place] for name, place in self.keywords.items()}
        return handler(*[given[place] for place in self.arguments], **named)


class PipelineDefinition:
    """A pipeline, as `App.pipeline` returns it."""

    def __init__(self, name: str, spec: PipelineSpec) -> None:
        self.name, self.spec = name, spec
        self._steps: dict[str, StepDefinition] = {}
        self._declarations = Declarations()

    @property
    def steps(self) -> dict[str, StepDefinition]:
        self.check()
        return self._steps

    def check(self) -> None:
        """Raises InvalidError if a step's annotation names a type that its module never defined."""
        self._declarations.finish()

    @overload
    def step(self, name: Function, /) -> Function: ...
    @overload
    def step(self, name: str | None = None, **options: Unpack[StepOptions]) -> Callable[[Function], Function]: ...
    def step(self, name: Any = None, **options: Any) -> Any:
        """Declares the next step, which is named after its function unless a name is given.

        The handler gets `(params, cache, is_last)`, or as many of them as it takes. Its result is the next step's
        `params`. Raises `InvalidError` if the name is taken, an option is out of range, or there are 100 steps already.
        """
        if callable(name):
            return self.step()(name)

        def declare(handler: Function) -> Function:
            spec = make_spec(StepSpec, self.name, name=name or _name_of(handler), **options)
            if any(spec.name == each.name for each in self.spec.steps):
                raise InvalidError(f"pipeline {self.name!r} already has a step named {spec.name!r}")
            if len(self.spec.steps) >= DECLARED_STEPS:
                raise InvalidError(f"pipeline {self.name!r} already has {DECLARED_STEPS} steps, which is the limit")
            signature = Signature(f"step {spec.name!r}", handler, "the task's params")
            self._declarations.add(
                lambda: self._steps.update({spec.name: StepDefinition(handler, *read_step(signature))})
            )
            fields = self.spec.model_dump() | {"steps": [*self.spec.steps, spec]}
            self.spec = make_spec(PipelineSpec, self.name, **fields)
            return handler

        return declare


def _name_of(handler: Any) -> str:
    function = getattr(handler, "func", handler)  # That of a `partial`.
    return getattr(function, "__name__", type(function).__name__)
