"""Runs of other shapes, and through other interfaces: `python -m benchmarks.shapes [WORKLOAD...]`.

Each shape is run at a size and at ten times that size, warm, in a folder and on S3.
"""

import json
import sys
import time
from pathlib import Path

from benchmarks import peers
from benchmarks.harness import (
    EVALRAIL,
    OFFLINE,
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
from benchmarks.running import beside_fastest, run, validate
from tests import servers
from tests.service.site import TOKEN, Served

# Ten times the size may take this many times as long.
GROWTH = 11
CHINESE = "先把个位相加，满十就向十位进一，再依次处理十位和百位，最后检查一遍结果。" * 190


def stores(env: dict) -> dict[str, dict]:
    bucket = s3_store()
    return {"folder": env} | ({"MinIO": env | {"EVALRAIL_STORE": bucket}} if bucket else {})


def tenfold(shape: str, folder: Path, env: dict, url: str, lay_out) -> Timing:
    """`lay_out(scale)` writes the suite. Return the larger run's timing in a folder."""
    larger = []
    for place, settings in stores(env).items():
        timings = []
        for scale in (1, 10):
            lay_out(scale)
            validate(folder, settings)
            timings.append(run(folder, settings, url))
        small, large = timings
        growth = large.seconds / small.seconds
        measured = f"{large.seconds:.1f} s, {large.megabytes:.0f} MB; {growth:.1f}x a tenth of it"
        report(f"{shape}, {place}", measured, "linear", growth <= GROWTH)
        larger.append(large)
    return larger[0]


def long(folder: Path, env: dict) -> None:
    with provider("--working", CHINESE) as url:

        def lay_out(scale: int) -> None:
            write_cases(folder, sums(1000 * scale))
            write_suite(folder, url)

        shape = "10,000 replies of 20 kB in Chinese"
        ours = tenfold(shape, folder, env, url, lay_out)
        theirs = {peer: peers.measure(peer, url, 10_000).seconds for peer in peers.FASTEST}
    beside_fastest(f"{shape}, beside the peers", ours, theirs, 2)


def models(folder: Path, env: dict) -> None:
    with provider() as url:

        def lay_out(scale: int) -> None:
            write_cases(folder, sums(500))
            entries = [{"model": f"openai/sum-{n}", "api_base": url} for n in range(5 * scale)]
            write_suite(folder, url, models=entries)

        tenfold("50 models on 500 cases", folder, env, url, lay_out)


def repeats(folder: Path, env: dict) -> None:
    with provider() as url:

        def lay_out(scale: int) -> None:
            write_cases(folder, sums(250))
            write_suite(folder, url, repeats=10 * scale)

        tenfold("100 repeats of 250 cases", folder, env, url, lay_out)


def judged(folder: Path, env: dict) -> None:
    with provider() as url:

        def lay_out(scale: int) -> None:
            # Other cases each time, since verdicts are always reused.
            write_cases(folder, sums(2000 * scale, seed=time.time_ns()))
            judge = {"model": "openai/judge", "api_base": url, "concurrency": 64}
            write_suite(folder, url, {"model": "openai/sum-50"}, judge=judge)

        tenfold("20,000 cases, half of them judged", folder, env, url, lay_out)


def interfaces(folder: Path, env: dict) -> None:
    program = "import evalrail; assert evalrail.run('suite.yaml').status == 'complete'"
    commands = {
        "the command": [*EVALRAIL, "run", "suite.yaml"],
        "a Python program": [sys.executable, "-c", program],
    }
    with provider() as url:
        write_cases(folder, sums(5000))
        write_suite(folder, url)
        places = stores(env)
        for settings in places.values():
            validate(folder, settings)
        for name, command in commands.items():
            took = {p: median(timed(command, folder, e) for _ in "abc") for p, e in places.items()}
            measured = ", ".join(f"{timing.seconds:.1f} s ({p})" for p, timing in took.items())
            report(f"5,000 cases from {name}", measured)
        measured = ", ".join(f"{over_rest(folder, e):.1f} s ({p})" for p, e in places.items())
        report("5,000 cases over REST, from the request to the verdict", measured)


def over_rest(folder: Path, env: dict) -> float:
    config = {"suites": ["suite.yaml"], "store": env.get("EVALRAIL_STORE", ".evalrail")}
    (folder / "service.yaml").write_text(json.dumps(config))
    with Served(folder, OFFLINE | env | {"EVALRAIL_API_TOKEN": TOKEN}).running() as served:

        def once() -> float:
            started = time.monotonic()
            run_id = served.http.post("/api/runs", json={"suite": "sums"}).json()["run_id"]
            state = lambda: served.http.get(f"/api/runs/{run_id}").json()["state"]  # noqa: E731
            servers.wait_until(lambda: time.sleep(0.2) or state() == "passed")
            return time.monotonic() - started

        return sorted(once() for _ in "abc")[1]


WORKLOADS = {w.__name__: w for w in (long, models, repeats, judged, interfaces)}

if __name__ == "__main__":
    with warm() as warm_env:
        for workload in sys.argv[1:] or WORKLOADS:
            with scratch() as scratch_folder:
                WORKLOADS[workload](scratch_folder, warm_env)
