"""Tools as a suite or a case declares them, with the mock results that stand in for their work."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from evalrail.errors import suggest
from evalrail.files.functions import Function
from evalrail.schemas.calls import Arguments
from evalrail.schemas.json_schema import validator
from evalrail.schemas.keys import digest, to_json
from evalrail.schemas.settings import Settings, Text, as_list, repeated

MAX_STEPS = 10
MaxSteps = Annotated[int, Field(ge=1, le=1000)]

_WAYS = {"returns", "fails", "python"}


class Mock(Settings):
    """What a call gets back: a value, an error, or the result of `python(**arguments)`."""

    returns: Any = None
    """A fixed result. Anything but text is sent as JSON."""
    fails: Text | None = None
    """A failure: the model gets `Error: ` and this text."""
    python: Function | None = None
    """`file.py:function`, plain or async, called with the arguments by name."""

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if sum(getattr(self, way) is not None for way in _WAYS) > 1:
            raise ValueError("give only one of returns, fails and python.")
        return self

    @property
    def given(self) -> bool:
        return "returns" in self.model_fields_set or bool(self.fails or self.python)


class Result(Mock):
    """A mock for calls whose arguments fit `when`, for the first `times` in a conversation."""

    when: Arguments = Field(default_factory=dict)
    """The arguments that a call must have."""
    times: PositiveInt | None = None
    """How many calls it answers in one conversation."""

    @model_validator(mode="after")
    def _answers(self) -> Self:
        if not self.given:
            raise ValueError("give one of returns, fails and python.")
        return self


class Tool(Mock):
    """The first of `results` that fits answers a call, and otherwise the tool's own mock."""

    name: Annotated[Text, Field(min_length=1)]
    """What the model calls it."""
    description: Text | None = None
    """What the model is told of it."""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})
    """A JSON Schema of its arguments."""
    strict: bool | None = None
    """Asks the provider to hold calls to that schema."""
    results: Annotated[list[Result], BeforeValidator(as_list)] = Field(default_factory=list)
    """Mocks for particular calls."""

    @classmethod
    def expand(cls, given: Any) -> Any:
        """Take a bare name, and OpenAI's `{type: function, function: {...}}`."""
        if not isinstance(given, dict):
            return {"name": given} if isinstance(given, str) else given
        inner = given.get("function")
        if given.get("type") != "function" and not isinstance(inner, dict):
            return given
        rest = {key: value for key, value in given.items() if key not in ("type", "function")}
        return rest | inner if isinstance(inner, dict) else rest

    @model_validator(mode="after")
    def _has_a_schema(self) -> Self:
        try:
            validator(self.schema_text)
        except ValueError as error:
            raise ValueError(str(error).replace("schema", "parameters", 1)) from None
        return self

    @cached_property
    def schema_text(self) -> str:
        return to_json(self.parameters)

    @property
    def mocks(self) -> list[Mock]:
        return [mock for mock in (*self.results, self) if mock.given]

    def offered(self) -> dict[str, Any]:
        """Return all that a model is told of this tool."""
        shown = ("name", "description", "parameters", "strict")
        function = {name: value for name in shown if (value := getattr(self, name)) is not None}
        return {"type": "function", "function": function}

    def identity(self) -> Any:
        sources = [mock.python.source for mock in self.mocks if mock.python]
        # As text, since a model sees the order of keys.
        return [to_json(self.model_dump(exclude_unset=True)), sources]

    def over(self, base: "Tool") -> "Tool":
        """Return the suite's tool with what a case says of it. Mocks are replaced as a whole."""
        kept = base.model_fields_set - ({*_WAYS, "results"} if self.mocks else set())
        return Tool(
            **{name: getattr(base, name) for name in kept}
            | {name: getattr(self, name) for name in self.model_fields_set}
        )


def _distinct(tools: list[Tool]) -> list[Tool]:
    if name := repeated([tool.name for tool in tools]):
        raise ValueError(f'two tools are named "{name}". Keep one.')
    return tools


Tools = Annotated[list[Tool], BeforeValidator(as_list), AfterValidator(_distinct)]


def read_case_tool(given: Any) -> Tool:
    """Read a tool from a dataset, which is not trusted to name code."""
    tool = Tool.model_validate(given)
    if any(mock.python for mock in tool.mocks):
        raise ValueError(
            "a dataset may not name a Python function. Define this tool in the suite, and give "
            "its name here."
        )
    return tool


@dataclass(frozen=True)
class Toolset:
    """The tools of one case. `offered` is the JSON that a model gets, or None if it is empty."""

    tools: dict[str, Tool]
    offered: str | None
    key: str


class Toolbox:
    """A model's tools, which a case's own list replaces."""

    def __init__(self, tools: Sequence[Tool], max_steps: int) -> None:
        self.tools, self.max_steps = {tool.name: tool for tool in tools}, max_steps
        self.of = lru_cache(maxsize=20_000)(self._of)

    def identity(self) -> list[Any]:
        """Return what can change a trajectory, apart from the case. Empty if nothing is set."""
        limit = [self.max_steps] if self.max_steps != MAX_STEPS else []
        return [*(tool.identity() for tool in self.tools.values()), *limit]

    def load(self) -> None:
        """Raise InputError now if a Python tool cannot be imported."""
        for mock in (mock for tool in self.tools.values() for mock in tool.mocks):
            _ = mock.python and mock.python.call

    def _of(self, own: str | None) -> Toolset:
        """Return the tools for a case's `tools` column. Raises ValueError."""
        tools = list(self.tools.values() if own is None else map(self._resolved, json.loads(own)))
        return Toolset(
            {tool.name: tool for tool in _distinct(tools)},
            to_json([tool.offered() for tool in tools]) if tools else None,
            digest(self.max_steps, [tool.identity() for tool in tools]),
        )

    def _resolved(self, given: Any) -> Tool:
        if isinstance(given, str):
            if given not in self.tools:
                raise ValueError(f'the suite has no tool "{given}". {suggest(given, self.tools)}')
            return self.tools[given]
        tool = read_case_tool(given)
        return tool.over(self.tools[tool.name]) if tool.name in self.tools else tool
