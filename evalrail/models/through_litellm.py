"""The client for every provider that LiteLLM knows."""

import asyncio
import json
import logging
import os
from time import perf_counter
from typing import Any

import httpx

from evalrail.errors import InputError
from evalrail.models.failure import Failure, Kind, from_status
from evalrail.models.prices import tariff_of
from evalrail.models.secrets import missing_key
from evalrail.models.spec import Endpoint
from evalrail.schemas.keys import to_json

# Without these, importing LiteLLM loads whichever .env it finds and downloads tables.
os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")

import litellm

litellm.suppress_debug_info = True
# It would fetch one to count the tokens of a reply that came with no usage.
litellm.disable_hf_tokenizer_download = True
# Its log lines can quote a request with its headers.
logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)


class ThroughLiteLLM:
    def __init__(
        self,
        endpoint: Endpoint,
        label: str,
        route: str,
        credentials: dict[str, Any],
        headers: dict[str, str],
    ) -> None:
        model = str(endpoint.model)
        try:
            provider = litellm.get_llm_provider(model, api_base=endpoint.api_base)[1]
        except Exception:
            mend = 'Put the provider first, as in "openai/gpt-4o-mini".'
            if endpoint.api_base:
                mend = f'If the server speaks OpenAI\'s protocol, write "hosted_vllm/{model}".'
            raise InputError(f'{label}: LiteLLM knows no provider for "{model}". {mend}') from None
        # LiteLLM's other demands, such as Azure's, can be met in ways that it does not check.
        needed = litellm.validate_environment(model)["missing_keys"]
        given = headers or any(credentials.values())
        if len(needed) == 1 and needed[0].endswith("_API_KEY") and not (given or endpoint.api_base):
            raise missing_key(label, needed[0])
        if provider == "hosted_vllm" and not (
            endpoint.api_base or os.getenv("HOSTED_VLLM_API_BASE")
        ):
            raise InputError(f"{label}: give the server's address as api_base.")
        fixed = credentials | {"api_base": endpoint.api_base, "extra_headers": headers}
        self._fixed = {name: value for name, value in fixed.items() if value} | {
            "model": model,
            # One retry loop is ours, and so is the timeout: LiteLLM's own comes later.
            "num_retries": 0,
            "max_retries": 0,
            "timeout": endpoint.timeout + 5,
            # A cache that other code in this process set up would answer repeats and new runs.
            "caching": False,
        }
        self._call = litellm.aembedding if route == "embeddings" else litellm.acompletion
        # For a model that its table lacks, LiteLLM may guess a price from the size in the name.
        self._is_listed = not endpoint.price and bool(tariff_of(endpoint).tiers)
        self._door = asyncio.Lock()

    async def complete(self, body: str) -> tuple[Any, str, float | None]:
        # LiteLLM computes for milliseconds on each request. Starting one for each turn of the
        # loop keeps most of that backlog out of the latency.
        async with self._door:
            await asyncio.sleep(0)
        started = perf_counter()
        try:
            answer = await self._call(**json.loads(body) | self._fixed)
        except Exception as error:
            raise _failure(error) from None
        latency = perf_counter() - started
        response = answer.model_dump(exclude_none=True, warnings=False)
        # Its figure has what ours lacks, such as writes to a cache.
        cost = answer._hidden_params.get("response_cost")
        if cost and "usage" in response and self._is_listed:
            response["usage"]["litellm_cost_usd"] = cost
        return response, to_json(response), latency

    async def close(self) -> None:
        """LiteLLM keeps its connections for the life of the process."""


def _failure(error: Exception) -> Failure:
    text = str(getattr(error, "message", error)).partition("\nTraceback")[0]
    if isinstance(error, litellm.exceptions.Timeout):
        return Failure(Kind.TIMEOUT, "the provider did not answer in time", text)
    # LiteLLM turns Anthropic's 529 into 500 and leaves out error codes, so go by what it caught.
    status, body = getattr(error, "status_code", None), ""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, httpx.HTTPStatusError):
            status = cause.response.status_code
        body, cause = body or getattr(cause, "body", None) or "", cause.__context__
    if not isinstance(status, int):
        return Failure(Kind.REJECTED, f"LiteLLM raised {type(error).__name__}: {text}", text)
    if status == 200:
        return Failure(Kind.TRANSIENT, f"the response cannot be read ({text})", text)
    lost = isinstance(error, litellm.exceptions.APIConnectionError) or "Connection error" in text
    if lost and status == 500:
        return Failure(Kind.TRANSIENT, f"the provider cannot be reached ({text})", text)
    response = getattr(error, "response", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", {})
    return from_status(status, f"{text} {body}", dict(headers))
