"""Handing checks to Great Expectations, which runs in a process of its own.

It takes seconds to import, holds 185 MB from then on, and keeps one context for the whole process.
Apart, it loads while we do other work, and its memory can be given back before a large run.
"""

import atexit
import json
import pickle
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

import polars as pl

from evalrail.schemas.keys import to_json

_lock = threading.RLock()
_process: "subprocess.Popen[bytes] | None" = None


def preload() -> "subprocess.Popen[bytes]":
    """Start the process if it is not running, and return without waiting for it."""
    global _process
    with _lock:
        if _process is None or _process.poll() is not None:
            _process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("checking.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        return _process


@atexit.register
def release() -> None:
    """End the process. The next check starts another."""
    global _process
    with _lock:
        if _process:
            _process.kill()
            _process.communicate()
        _process = None


def ask(frame: pl.DataFrame, checks: list[dict[str, Any]], shape: Any) -> list[dict[str, Any]]:
    """Return what `checking.check` does."""
    table = frame.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()
    with _lock:
        process = preload()
        assert process.stdin and process.stdout
        try:
            pickle.dump((table, json.loads(to_json(checks)), shape), process.stdin)
            process.stdin.flush()
            return list(pickle.load(process.stdout))
        except BaseException as error:
            # An answer that was never read would be taken for that of the next request.
            release()
            if isinstance(error, EOFError | BrokenPipeError):
                hint = f"Try `{sys.executable} -c 'import great_expectations'`."
                raise RuntimeError(f"Great Expectations ended without an answer. {hint}") from None
            raise
