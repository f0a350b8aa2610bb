"""Reports of large runs, and pages with 1,000 runs stored: python -m benchmarks.reports"""

import argparse
import os
import random
import statistics
import sys
import time
from pathlib import Path
from urllib.parse import urlencode

import httpx

from benchmarks import harness
from benchmarks.harness import EVALRAIL, median, report, timed
from evalrail.store import Store
from tests import servers
from tests.report.recording import questions, record, support
from tests.store.stored import copies

SECONDS, MEGABYTES, SHOW, PAGE = 5, 10, 1.5, 0.3
SUITES, TOKEN = 5, "a-token"
HAN = range(0x4E00, 0x5A00)


def large_run(folder: Path, replies: int, times: int) -> None:
    """Two models, a judge, two columns to slice by, and an earlier run to compare with."""
    os.environ["EVALRAIL_STORE"] = str(folder / "large")
    for night in (0, 1):
        support(folder, replies // 2, night, ("large", "small"), broken=bool(night))

    def seconds(*command: str, times: int = 1) -> float:
        return median(timed([*EVALRAIL, *command], folder) for _ in range(times)).seconds

    for file in ("report.html", "report.md", "report.xml"):
        took = seconds("report", "-o", file, times=times if file.endswith("html") else 1)
        size = (folder / file).stat().st_size / 1e6
        met = took <= SECONDS and size < MEGABYTES
        target = (f"{SECONDS} s, {MEGABYTES} MB", met) if file.endswith("html") else ()
        report(f"`report -o {file}`, {replies:,} replies", f"{took:.2f} s, {size:.2f} MB", *target)
    took, bare = seconds("show", times=times), seconds("show", "--no-diagnose")
    measured = f"{took:.2f} s ({bare:.2f} s with no diagnosis)"
    report(f"`show`, {replies:,} replies", measured, f"{SHOW} s", took <= SHOW)


def other_shapes(folder: Path) -> None:
    """Many models cost the most for each reply, and long replies the most memory."""
    draw = random.Random(1)
    for shape, cases, models, letters in (
        ("30 models on 1,000 cases", 1000, 30, 60),
        ("2,000 Chinese replies of 20 kB", 2000, 1, 6700),
    ):
        os.environ["EVALRAIL_STORE"] = str(folder / shape)
        texts = ["".join(map(chr, draw.choices(HAN, k=letters))) for _ in range(200)]
        for _ in range(2):
            said = {
                f"m{model}": [
                    f"{n} {draw.choice(texts)} {'yes' if draw.random() < 0.8 else 'no'}"
                    for n in range(cases)
                ]
                for model in range(models)
            }
            record(folder, questions(cases, topic=lambda n: f"t{n % 8}"), said)
        for command in ("report", "show"):
            timing = timed([*EVALRAIL, command], folder)
            report(f"`{command}`, {shape}", f"{timing.seconds:.2f} s")


def pages(folder: Path, runs: int, cases: int, times: int) -> None:
    os.environ["EVALRAIL_STORE"] = str(folder / "many")
    for suite in (f"suite-{number}" for number in range(SUITES)):
        old, new = (
            support(folder, cases, night, broken=bool(night), name=suite).summary.run_id
            for night in (0, 1)
        )
        copies(Store(), old, runs // SUITES - 2)
    paths = {
        "suites": "/",
        "runs": "/runs",
        "a suite's runs": f"/runs?suite={suite}",
        "a run": f"/runs/{new}",
        "a search in a run": f"/runs/{new}?q=kettle&outcome=fail",
        "two runs compared": f"/compare?baseline={old}&candidate={new}",
        "a case across time": f"/cases?{urlencode({'suite': suite, 'id': 'refunds-1'})}",
        "a run's scorings": f"/runs/{new}/scorings",
    }
    url = f"http://127.0.0.1:{(port := servers.free_port())}"
    command = [sys.executable, "-m", "evalrail", "serve", "--port", port]
    with (
        harness.warm() as env,
        servers.running(
            *command, ready=f"{url}/sign-in", env=env | {"EVALRAIL_API_TOKEN": TOKEN}, cwd=folder
        ),
        httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60
        ) as http,
    ):
        for name, path in paths.items():
            taken = []
            for _ in range(3 * times):
                started = time.monotonic()
                http.get(path).raise_for_status()
                taken.append(time.monotonic() - started)
            usual = statistics.median(taken)
            measured = f"{usual * 1000:.0f} ms ({taken[0] * 1000:.0f} ms the first time)"
            workload = f"The page of {name}, {runs:,} runs of {cases:,} cases"
            report(workload, measured, f"{PAGE * 1000:.0f} ms", usual < PAGE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replies", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--times", type=int, default=3)
    given = parser.parse_args()
    os.environ.update(harness.OFFLINE)
    with harness.scratch() as folder:
        large_run(folder, given.replies, given.times)
        other_shapes(folder)
        pages(folder, given.runs, given.cases, given.times)


if __name__ == "__main__":
    main()
