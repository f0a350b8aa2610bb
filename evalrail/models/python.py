"""A Python function as a model: `answer(messages, case)`, plain or async."""

import asyncio
import inspect
import json
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import polars as pl

from evalrail.files.functions import Function
from evalrail.models.failure import Failure, Kind
from evalrail.models.own import reply_from, visible_cases
from evalrail.models.source import Exchange, Source
from evalrail.models.spec import Endpoint
from evalrail.schemas.case import Case
from evalrail.schemas.keys import to_json
from evalrail.schemas.reply import Reply


class PythonModel(Source):
    def __init__(self, endpoint: Endpoint, label: str, function: Function) -> None:
        super().__init__(endpoint, label)
        self._function = function

    def identity(self) -> Any:
        return self._function.source

    def reads(self) -> None:
        return None

    def connect(self) -> None:
        _ = self._function.call

    def bodies(self, planned: pl.DataFrame) -> pl.Series:
        requests = [{"messages": sent, "case": case} for sent, case in visible_cases(planned)]
        return pl.Series(list(map(to_json, requests)), dtype=pl.String)

    async def send(self, body: str) -> Exchange:
        request, answer = json.loads(body), self._function.call
        arguments = request["messages"], Case(request["case"])
        try:
            if inspect.iscoroutinefunction(answer):
                result = await answer(*arguments)
            elif inspect.isawaitable(result := await _in_a_thread(lambda: answer(*arguments))):
                result = await result
        except (Exception, SystemExit) as error:
            passing = isinstance(error, ConnectionError | TimeoutError)
            message = f"{self._function} raised {type(error).__name__}: {error}"
            raise Failure(Kind.TRANSIENT if passing else Kind.REJECTED, message) from None
        if result is None:
            raise Failure(Kind.REJECTED, f"{self._function} returned None, not text or a Reply")
        reply = result.model_copy() if isinstance(result, Reply) else reply_from({"text": result})
        return Exchange(reply, to_json(reply.model_dump(exclude_none=True)))


def _in_a_thread(call: Callable[[], Any]) -> "asyncio.Future[Any]":
    """A thread to each call, so that one that hangs blocks neither a pool nor the exit."""
    result: Future[Any] = Future()
    result.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result.set_result(call())
        except (StopIteration, SystemExit) as error:
            # Either would be taken by the event loop as meant for itself.
            result.set_exception(RuntimeError(repr(error)))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return asyncio.wrap_future(result)
