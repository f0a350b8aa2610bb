"""What a model returns."""

import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt

from evalrail.schemas.settings import Texts


class ToolCall(BaseModel):
    """A call that a model asked for. `arguments` stays text if it was not valid JSON."""

    name: str
    arguments: Any = None
    id: str | None = None


class Step(BaseModel):
    """One entry of a trajectory: a model's answer, a tool's result or a scripted user turn.

    A tool's step has the tool's `name`, the `call_id` that it answers, and its result as `text`.
    It is `failed` if the tool gave an error. `fault` says what the model did wrong at this step.
    """

    role: Literal["assistant", "tool", "user"]
    text: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCall] | None = None
    name: str | None = None
    call_id: str | None = None
    failed: bool = False
    fault: str | None = None
    input_tokens: NonNegativeInt | None = None
    output_tokens: NonNegativeInt | None = None
    cost_usd: NonNegativeFloat | None = None
    latency: NonNegativeFloat | None = None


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
    context: Texts | None = None
    finish_reason: str | None = None
    provider_model: str | None = None
    input_tokens: NonNegativeInt | None = None
    output_tokens: NonNegativeInt | None = None
    cached_tokens: NonNegativeInt | None = None
    reasoning_tokens: NonNegativeInt | None = None
    cost_usd: NonNegativeFloat | None = None
    latency: NonNegativeFloat | None = None
