"""The one event loop on which a process sends all its requests.

Pacing, connection pools and LiteLLM's logging worker each want a single loop, whereas Prefect
would give every async task its own. Being on a thread of its own also makes it work in a notebook.
"""

import asyncio
import contextvars
import sys
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_starting = threading.Lock()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        loop = asyncio.new_event_loop()
    else:
        import uvloop

        loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="evalrail-requests", daemon=True).start()
    return loop


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    with _starting:
        loop = _loop()
    # An empty context keeps a user's function from seeming to run inside the calling task.
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, loop)
