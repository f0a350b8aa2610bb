"""The program that runs inside the sandbox. It is sent as text, and uses only the standard library.

It reads one job from standard input and writes two lines: that it has started, and how the job
ended. The second begins with the job's random token, so exiting early cannot look like finishing.
"""

import ast
import json
import linecache
import os
import resource
import signal
import site
import sys
import tempfile
import threading
import traceback
import types
from importlib import import_module
from typing import Any

MEGABYTE = 2**20
OUTPUT_LIMIT = 16 * MEGABYTE


def confine(job: dict[str, Any]) -> None:
    limits = {
        resource.RLIMIT_AS: job["memory_mb"] * MEGABYTE,
        resource.RLIMIT_FSIZE: 4 * OUTPUT_LIMIT,
        resource.RLIMIT_NOFILE: 64,
        resource.RLIMIT_NPROC: 64,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        ceiling = resource.getrlimit(kind)[1]
        limit = limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling)
        resource.setrlimit(kind, (limit, limit))
    signal.setitimer(signal.ITIMER_REAL, job["timeout"])


def parses(source: str) -> bool:
    try:
        ast.parse(source)
    except (SyntaxError, ValueError):
        return False
    return True


def execute(source: str, name: str, scope: dict[str, Any]) -> None:
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), scope)


def load(job: dict[str, Any], module: str) -> dict[str, Any]:
    sys.modules[module] = types.ModuleType(module)
    scope = vars(sys.modules[module])
    preamble, code = job["preamble"], job["code"]
    if preamble is None:
        # An input that is itself Python, and opens the function, is there to be continued.
        opens = f"def {job['entry_point']}(" in job["input"]
        is_code = parses(job["input"]) or parses(job["input"].rstrip() + "\n" + code)
        preamble = job["input"] if opens and is_code else ""
    if parses(preamble) and parses(code):
        execute(preamble, "preamble", scope)
        execute(code, "reply", scope)
    else:
        execute(preamble.rstrip() + "\n" + code if preamble else code, "reply", scope)
    return scope


def run_test(job: dict[str, Any]) -> None:
    scope = load(job, "solution")
    scope["__name__"] = "__main__"
    if "unittest" in job["test"]:
        # It would exit. Its cases are run below, whether or not the test calls it.
        vars(import_module("unittest"))["main"] = lambda *_, **__: None
    before = dict(scope)
    execute(job["test"], "test", scope)
    for name, value in list(scope.items()):
        if not isinstance(value, type) or value is before.get(name):
            continue
        if hasattr(value, "defaultTestResult"):
            import_module("unittest").defaultTestLoader.loadTestsFromTestCase(value).debug()
        elif name.startswith("Test"):
            for method in dir(value):
                if method.startswith("test"):
                    getattr(value(), method)()


def call(job: dict[str, Any]) -> str:
    function = eval(job["entry_point"], load(job, "solution"))
    return json.dumps(function(*job["arguments"]))


def run_program(job: dict[str, Any]) -> str:
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as printed:
        given.write(job["stdin"].encode())
        given.seek(0)
        os.dup2(given.fileno(), 0)
        os.dup2(printed.fileno(), 1)
        try:
            load(job, "__main__")
        except SystemExit as stop:
            # Such a program is judged by what it printed, and may well end this way.
            if stop.code:
                raise
        for thread in threading.enumerate():
            if thread is not threading.current_thread() and not thread.daemon:
                thread.join()
        if not sys.stdout.closed:
            sys.stdout.flush()
        printed.seek(0)
        return printed.read(OUTPUT_LIMIT).decode(errors="replace")


def explain(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return "the code exited before the test was over"
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if frame.filename in ("preamble", "reply", "test")]
    place = f" ({ours[-1].filename}, line {ours[-1].lineno}: {ours[-1].line})" if ours else ""
    return traceback.format_exception_only(type(error), error)[-1].strip()[:500] + place


def main() -> None:
    job = json.loads(sys.stdin.buffer.read())
    token, report = job.pop("token"), os.fdopen(os.dup(1), "w")
    site.setquit()
    confine(job)
    print("started", file=report, flush=True)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    work = run_test if "test" in job else call if "arguments" in job else run_program
    try:
        ending = {"result": work(job)}
    except BaseException as error:
        ending = {"failure": explain(error)}
    print("\n" + token + json.dumps(ending), file=report, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
