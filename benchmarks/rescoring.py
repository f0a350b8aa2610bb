"""Rescoring stored runs: `python -m benchmarks.rescoring [RUNS]`.

It measures a folder, and a bucket too if EVALRAIL_TEST_S3 names a server. Each rescoring has a
scorer that the store has not seen, so nothing is cached, and it must reproduce the runs' passes.
"""

import json
import sys
from itertools import count
from pathlib import Path

from benchmarks import peers
from benchmarks.harness import (
    EVALRAIL,
    Timing,
    median,
    provider,
    report,
    s3_store,
    scratch,
    sums,
    timed,
    warm,
    write_cases,
    write_suite,
)
from evalrail.store import Store
from tests.store.stored import copies

_unseen = count()


def first_run(folder: Path, env: dict, name: str, cases: int) -> int:
    """Run a suite against the provider, and return how many cases passed."""
    with provider() as url:
        write_cases(folder, sums(cases))
        write_suite(folder, url, name=name)
        timing = timed([*EVALRAIL, "run", "suite.yaml", "--json"], folder, env)
    return json.loads(timing.out)["models"][0]["passed"]


def rescore(folder: Path, env: dict, name: str, passes: list[int], *options: str) -> Timing:
    scorers = json.dumps([{"type": "numeric", "name": f"number_{next(_unseen)}"}])
    arguments = ["--suite", name, "--with", "suite.yaml", "--set", f"scorers={scorers}", "--json"]
    timing = timed([*EVALRAIL, "rescore", *arguments, *options], folder, env)
    assert [result["models"][0]["passed"] for result in json.loads(timing.out)] == passes
    return timing


def within(workload: str, timing: Timing, limit: float) -> None:
    report(workload, f"{timing.seconds:.1f} s", f"at most {limit:.2g} s", timing.seconds <= limit)


def measure(folder: Path, env: dict, location: str, kind: str, runs: int, inspect: float) -> None:
    env = env | {"EVALRAIL_STORE": location}
    passes = [first_run(folder, env, "one", 5000)]
    for label, options, limit in (
        ("warm", [], inspect / 15),
        ("--dry-run", ["--dry-run"], inspect / 40),
    ):
        timing = median(rescore(folder, env, "one", passes, *options) for _ in range(3))
        within(f"Rescore 5,000, {label}, {kind}", timing, limit)

    passes = [first_run(folder, env, "many", 10_000)] * runs
    copies(Store(location), "latest", runs - 1)
    timing = rescore(folder, env, "many", passes)
    within(f"Rescore {runs} runs of 10,000, warm, {kind}", timing, inspect / 2 * runs / 100)


def main(runs: int = 100) -> None:
    with provider() as url:
        inspect = peers.measure("inspect-rescore", url, 5000).seconds
    report("Inspect rescores 5,000", f"{inspect:.1f} s")
    with scratch() as folder, warm() as env:
        measure(folder, env, str(folder / "store"), "folder", runs, inspect)
        if bucket := s3_store():
            measure(folder, env, bucket, "S3", runs, inspect)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
