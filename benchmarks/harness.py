"""What the benchmarks share: servers, generated cases, and timing a whole command."""

import compileall
import json
import os
import random
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests import servers

EVALRAIL = [sys.executable, "-m", "evalrail"]
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}

# An installed package has its bytecode, as the peers do. A checkout may not.
compileall.compile_dir(Path(__file__).parent.parent / "evalrail", quiet=1)


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    code: int
    out: str


def timed(command: Sequence, cwd: Path, env: dict | None = None, codes=(0,)) -> Timing:
    """Time a whole process. `megabytes` is the peak memory of the largest process in its tree."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.monotonic()
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=cwd,
            env=os.environ | OFFLINE | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, code = time.monotonic() - started, os.waitstatus_to_exitcode(status)
        process.returncode = code
        out.seek(0), err.seek(0)
        if codes and code not in codes:
            raise RuntimeError(f"{command} exited with {code}:\n{err.read()[-2000:]}")
        return Timing(seconds, usage.ru_maxrss / 1024, code, out.read())


def median(timings: Iterable[Timing]) -> Timing:
    timings = list(timings)
    middle = statistics.median_low(timing.seconds for timing in timings)
    return next(timing for timing in timings if timing.seconds == middle)


def report(workload: str, measured: str, target: str = "", met: bool | None = None) -> None:
    """Print one row of a Markdown table."""
    verdict = {True: "met", False: "**missed**", None: ""}[met]
    print(f"| {workload} | {measured} | {target} | {verdict} |", flush=True)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="evalrail-bench-") as folder:
        yield Path(folder)


@contextmanager
def provider(*options: object) -> Iterator[str]:
    """Run benchmarks/provider.py with these options, and yield its base URL."""
    command = [sys.executable, Path(__file__).with_name("provider.py"), *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def seen_by(url: str) -> dict:
    """Return what the provider has seen since the last call."""
    with urllib.request.urlopen(url.removesuffix("/v1") + "/stats?reset=1") as reply:
        return json.load(reply)


@contextmanager
def warm() -> Iterator[dict]:
    """Yield the environment of a command that uses a running Prefect server."""
    if url := os.environ.get("EVALRAIL_TEST_PREFECT"):
        yield {"PREFECT_API_URL": url}
        return
    with scratch() as home, servers.prefect_server(home) as url:
        yield {"PREFECT_API_URL": url, "PREFECT_HOME": str(home)}


def s3_store() -> str | None:
    """Make a bucket on the server at EVALRAIL_TEST_S3, if there is one, and set AWS_* for it."""
    if not (url := os.environ.get("EVALRAIL_TEST_S3")):
        return None
    import boto3

    os.environ.update(OFFLINE, AWS_ENDPOINT_URL=url, **servers.S3_KEY)
    name = f"bench-{secrets.token_hex(6)}"
    boto3.Session().client("s3").create_bucket(Bucket=name)
    return f"s3://{name}/evals"


def sums(count: int, seed: int = 1) -> Iterator[dict[str, str]]:
    """Yield cases that the provider's `sum-NN` models can answer."""
    numbers = random.Random(seed)
    for index in range(count):
        a, b = numbers.randrange(10**5, 10**6), numbers.randrange(10**5, 10**6)
        yield {"id": f"c{index}", "input": f"What is {a} + {b}?", "expected": str(a + b)}


def write_cases(folder: Path, cases: Iterable[dict]) -> None:
    with (folder / "cases.jsonl").open("w") as file:
        file.writelines(json.dumps(case) + "\n" for case in cases)


def write_suite(folder: Path, url: str, model: dict | None = None, **keys: object) -> Path:
    """Write a suite over the folder's cases.jsonl, for a model that gets 80% of sums right."""
    entry = {"name": "m", "model": "openai/sum-80", "api_base": url, "concurrency": 64}
    usual = {"name": "sums", "dataset": "cases.jsonl", "scorers": ["contains"]}
    (folder / "suite.yaml").write_text(
        json.dumps(usual | {"models": [entry | (model or {})]} | keys)
    )
    return folder / "suite.yaml"
