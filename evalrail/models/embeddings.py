"""A model that turns a text into a vector. The vector is its reply's text, in base64."""

from base64 import b64decode, b64encode
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np
import orjson
import polars as pl

from evalrail.models.chat import Chat
from evalrail.models.failure import Failure, Kind
from evalrail.models.source import Exchange
from evalrail.models.spec import Endpoint
from evalrail.schemas.keys import to_json
from evalrail.schemas.reply import Reply

_STORED_AS = "<f4"


def read_vector(text: str) -> Any:
    return np.frombuffer(b64decode(text), _STORED_AS)


class Embeddings(Chat):
    """It finds its key and address as a chat model does. Each request holds one text, so that
    each text is reused by itself."""

    def __init__(self, endpoint: Endpoint, label: str) -> None:
        super().__init__(endpoint.model_copy(update={"client": "litellm"}), label, False)

    @cached_property
    def most_output(self) -> int:
        return 0

    def identity(self) -> Any:
        return ["embeddings", super().identity()]

    def bodies(self, planned: pl.DataFrame) -> pl.Series:
        bodies = [to_json(self._params | {"input": [text]}) for text in planned["prompt"]]
        return pl.Series(bodies, dtype=pl.String)

    async def send(self, body: str) -> Exchange:
        from evalrail.models.through_litellm import ThroughLiteLLM, failure_from

        assert isinstance(self._client, ThroughLiteLLM)
        # Only now that the client has loaded LiteLLM with its downloads turned off.
        from litellm import aembedding

        started = perf_counter()
        try:
            answer = await aembedding(**orjson.loads(body) | self._client.fixed)
        except Exception as error:
            raise failure_from(error) from None
        try:
            given = answer.data[0]["embedding"]
            vector = read_vector(given) if isinstance(given, str) else np.array(given, _STORED_AS)
            if vector.ndim != 1 or not (np.isfinite(vector).all() and vector.any()):
                raise ValueError
        except (LookupError, TypeError, ValueError):
            raise Failure(Kind.TRANSIENT, "the response holds no usable embedding") from None
        reply = Reply(
            text=b64encode(vector.tobytes()).decode(),
            provider_model=answer.model,
            input_tokens=getattr(answer.usage, "prompt_tokens", None) or None,
            output_tokens=0,
            latency=perf_counter() - started,
        )
        return Exchange(reply)
