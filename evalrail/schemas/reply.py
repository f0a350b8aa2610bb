"""What a model returns."""

import json
import math
import reprlib
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from evalrail.schemas.keys import to_json
from evalrail.schemas.settings import Texts, as_list, as_text

# Arguments that nest deeper than this are malformed.
DEEPEST = 64
# The error of a planned reply that was not asked for.
NEVER_SENT = "the request was never sent"

TokenCount = Annotated[int, Field(ge=0, lt=2**31)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class ToolCall(BaseModel):
    """A call that a model asked for. `arguments` stays text if it was not valid JSON."""

    name: str
    arguments: Any = None
    id: str | None = None


def read_tool_call(call: Any) -> ToolCall:
    """Read OpenAI's form of a call or the plain `{name, arguments}`."""
    if isinstance(call, ToolCall):
        call = dict(call)
    function = call.get("function") or call
    given = arguments = function.get("arguments")
    try:
        if given is None or isinstance(given, str):
            arguments = json.loads((given or "").strip() or "{}")
        _check_storable(arguments, DEEPEST)
    except (ValueError, RecursionError):
        arguments = given if isinstance(given, str) else reprlib.repr(given)
    return ToolCall(name=function["name"], arguments=arguments, id=as_text(call.get("id")))


def _check_storable(value: Any, depth: int) -> None:
    if not depth or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            _check_storable(inner, depth - 1)


def read_tool_calls(calls: Any) -> list[ToolCall] | None:
    """Read a list of calls, one call, or either as JSON."""
    try:
        calls = json.loads(calls) if calls and isinstance(calls, str) else calls
        return list(map(read_tool_call, as_list(calls))) if calls else None
    except (AttributeError, LookupError, ValueError, RecursionError):
        raise ValueError("each call should have a name and arguments.") from None


def as_passage(value: Any) -> Any:
    return to_json(value) if isinstance(value, dict | list) else as_text(value)


class Step(BaseModel):
    """One entry of a trajectory: a model's answer, a tool's result or a scripted user turn.

    A tool's step has the tool's `name`, the `call_id` that it answers, and its result as `text`.
    It is `failed` if the tool gave an error. `fault` says what the model did at this step that
    fails its case, and `invalid` how the arguments of one of its calls break their tool's schema.
    """

    role: Literal["assistant", "tool", "user"]
    text: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCall] | None = None
    name: str | None = None
    call_id: str | None = None
    failed: bool = False
    fault: str | None = None
    invalid: str | None = None
    input_tokens: TokenCount | None = None
    output_tokens: TokenCount | None = None
    cost_usd: Amount | None = None
    latency: Amount | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_chat_message(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        said = given.get("text", given.get("content"))
        if said and isinstance(said, list) and all(map(_is_text_part, said)):
            said = "".join(part["text"] for part in said)
        return given | {
            "text": as_passage(said),
            "call_id": as_text(given.get("call_id", given.get("tool_call_id"))),
            "tool_calls": read_tool_calls(given.get("tool_calls")),
        }


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and "text" in part


def read_trajectory(stored: str | None) -> list[Step]:
    """Return the steps in a stored reply's `trajectory`. A reply of one request has none."""
    return [Step.model_validate(step) for step in json.loads(stored or "[]")]


class Reply(BaseModel):
    """What one model returned for one case. A Python model may return one in place of text."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    text: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None
    trajectory: list[Step] | None = None
    context: Texts | None = None
    finish_reason: str | None = None
    provider_model: str | None = None
    input_tokens: TokenCount | None = None
    output_tokens: TokenCount | None = None
    cached_tokens: TokenCount | None = None
    reasoning_tokens: TokenCount | None = None
    cost_usd: Amount | None = None
    latency: Amount | None = None

    @field_validator("tool_calls", mode="before")
    @classmethod
    def _calls(cls, given: Any) -> Any:
        return read_tool_calls(given)

    @field_validator("trajectory", mode="before")
    @classmethod
    def _steps(cls, given: Any) -> Any:
        """Take steps or chat messages, or either as JSON. Instructions are no steps."""
        given = json.loads(given) if isinstance(given, str) else given
        if not isinstance(given, list):
            return given
        told = ("system", "developer")
        return [step for step in given if not (isinstance(step, dict) and step.get("role") in told)]
