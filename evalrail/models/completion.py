"""Reading a chat completion, whichever client fetched it."""

from typing import Any

from evalrail.models.failure import Failure, Kind, gist
from evalrail.schemas.reply import Reply, as_passage

# Finish reasons of a reply that broke off. LiteLLM reports each of them as "stop".
_BROKEN = {"error", "network_error", "abort", "insufficient_system_resource", "malformed_response"}
# Other providers' words for the two finish reasons that change an outcome.
_FINISH = {
    **{word: word for word in ("length", "content_filter")},
    **dict.fromkeys(("max_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("refusal", "sensitive", "safety", "content_filtered"), "content_filter"),
}
_PLAIN = {"role", "content"}
_NOTHING: dict[str, Any] = {}


def read_completion(response: Any, raw: str, latency: float | None) -> Reply:
    """Raises Failure for a response that has status 200 and yet holds no whole reply."""
    try:
        if not response.get("choices"):
            raise Failure(Kind.TRANSIENT, f"the response has no choices ({gist(raw)})", raw)
        choice = response["choices"][0]
        message, usage = choice["message"], response.get("usage") or _NOTHING
        finish = choice.get("finish_reason")
        native = choice.get("provider_specific_fields", _NOTHING) or _NOTHING
        native = (native.get("native_finish_reason") or finish or "").lower()
        fields = {
            "text": _text(message.get("content")),
            "finish_reason": native if native in _BROKEN else _FINISH.get(native, finish),
            "provider_model": response.get("model"),
            "latency": latency,
        }
        if not message.keys() <= _PLAIN:
            fields |= _extras(message)
        # Every request has input, so zeros are LiteLLM's filling for a count that was not given.
        if usage.get("prompt_tokens") or usage.get("completion_tokens"):
            fields |= _usage(usage)
        reply = Reply(**fields)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise Failure(Kind.TRANSIENT, "the response is not a chat completion", raw) from None
    if native in _BROKEN:
        raise Failure(Kind.TRANSIENT, f'the reply broke off with "{native}"', raw, reply=reply)
    return reply


def _text(content: Any) -> Any:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content


def _extras(message: dict[str, Any]) -> dict[str, Any]:
    aside = message.get("provider_specific_fields") or _NOTHING
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    return {
        "reasoning": as_passage(reasoning or None),
        "refusal": message.get("refusal") or aside.get("refusal") or None,
        "tool_calls": message.get("tool_calls"),
    }


def _usage(usage: dict[str, Any]) -> dict[str, Any]:
    sent = usage.get("prompt_tokens_details") or _NOTHING
    made = usage.get("completion_tokens_details") or _NOTHING
    given, written = _count(usage.get("prompt_tokens")), _count(usage.get("completion_tokens"))
    cached = _count(sent.get("cached_tokens"))
    if given is not None:
        # Some leave cached tokens out of the input's count, and some reasoning out of the output's.
        given += cached if cached and cached > given else 0
        if (rest := (_count(usage.get("total_tokens")) or 0) - given) > (written or 0):
            written = rest
    return {
        "input_tokens": given,
        "output_tokens": written,
        "cached_tokens": cached,
        "cost_usd": usage.get("litellm_cost_usd"),
        "reasoning_tokens": _count(made.get("reasoning_tokens")),
    }


def _count(tokens: Any) -> int | None:
    """A count such as -1 is unknown, and no reason to pay for the reply again."""
    return int(tokens) if tokens is not None and 0 <= float(tokens) < 2**31 else None
