"""What a model returns."""

from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt

from evalrail.schemas.settings import Texts


class ToolCall(BaseModel):
    """A call that a model asked for. `arguments` stays text if it was not valid JSON."""

    name: str
    arguments: Any = None
    id: str | None = None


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
