"""Calling a user's function, plain or async, from the loop that sends requests."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from evalrail.models.secrets import redact


async def called(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **named)
    result = await _in_a_thread(lambda: function(*arguments, **named))
    return await result if inspect.isawaitable(result) else result


def described(error: BaseException) -> str:
    """HTTP and database libraries quote the URL that failed, with its password or key."""
    return str(redact(f"{type(error).__name__}: {error}".removesuffix(": ")))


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
