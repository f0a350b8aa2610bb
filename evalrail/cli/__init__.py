"""The `evalrail` command: parse the input, call the API, present the result."""

import gc
import io
import os
import platform
import signal
import sys

from evalrail.errors import EvalrailError


def main() -> None:
    # Importing our libraries makes millions of objects and no garbage. Collecting as often as
    # Python does by default would take a quarter of a short run.
    gc.set_threshold(200_000, 20, 100)
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        # Arrow's default allocator keeps a heap for each thread: 70 MB more in a large run.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        invoke()
    finally:
        gc.freeze()


def invoke() -> None:
    """Run the command in `sys.argv`. This is where evalrail's errors become exit code 2."""
    from evalrail.cli.app import app
    from evalrail.cli.console import complain

    try:
        app(prog_name="evalrail")
    except EvalrailError as error:
        complain(error)
        sys.exit(2)
