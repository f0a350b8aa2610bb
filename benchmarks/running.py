"""Whole runs beside the peers: `python -m benchmarks.running [WORKLOAD...]`.

"Warm" is a running Prefect server and cases that were validated before, as on any night. "Cold"
is an empty store and the temporary server. Every run is checked to have answered every case.
"""

import json
import shutil
import sys
from pathlib import Path

from benchmarks import peers
from benchmarks.harness import (
    EVALRAIL,
    Timing,
    median,
    provider,
    report,
    scratch,
    seen_by,
    sums,
    timed,
    warm,
    write_cases,
    write_suite,
)

BARE = [sys.executable, Path(__file__).with_name("bare.py")]


def run(folder: Path, env: dict, url: str, cold: bool = False) -> Timing:
    if cold:
        shutil.rmtree(folder / ".evalrail", ignore_errors=True)
    seen_by(url)
    timing = timed([*EVALRAIL, "run", "suite.yaml", "--json"], folder, env)
    for model in json.loads(timing.out)["models"]:
        assert model["outcomes"]["pass"] + model["outcomes"]["fail"] == model["total"], model
    return timing


def lay_out(folder: Path, url: str, count: int, **model: object) -> None:
    write_cases(folder, sums(count))
    write_suite(folder, url, model)


def validate(folder: Path, env: dict) -> None:
    timed([*EVALRAIL, "run", "suite.yaml", "--limit", "1"], folder, env)


def temporary_server(folder: Path) -> dict:
    """Return the environment of a user who has run Prefect once, so that its database exists."""
    env = {"PREFECT_HOME": str(folder / "prefect")}
    timed([*BARE, "flow"], folder, env)
    return env


def busy_seconds(url: str) -> float:
    seen = seen_by(url)
    return seen["last_reply_at"] - seen["first_request_at"]


def beside_fastest(workload: str, ours: Timing, theirs: dict[str, float], target: float) -> None:
    ratio = min(theirs.values()) / ours.seconds
    others = ", ".join(f"{peer} {seconds:.1f} s" for peer, seconds in theirs.items())
    measured = f"{ours.seconds:.1f} s, {ratio:.1f}x ({others})"
    report(workload, measured, f"{target:g}x the fastest peer", ratio >= target)


def small(folder: Path) -> None:
    with provider() as url:
        lay_out(folder, url, 20)
        env = temporary_server(folder)
        pairs = [(run(folder, env, url, True), timed([*BARE, "flow"], folder, env)) for _ in "abc"]
    ours, empty = (median(timings).seconds for timings in zip(*pairs, strict=True))
    measured = f"{ours:.1f} s, {ours / empty:.2f}x an empty flow ({empty:.1f} s)"
    report("20 cases, cold", measured, "at most 1.2x", ours / empty <= 1.2)


def medium(folder: Path) -> None:
    with provider() as url:
        lay_out(folder, url, 5000)
        theirs = {peer: peers.measure(peer, url, 5000).seconds for peer in peers.FASTEST}
        with warm() as env:
            validate(folder, env)
            beside_fastest(
                "5,000 cases, warm", median(run(folder, env, url) for _ in "abc"), theirs, 2
            )


def large(folder: Path) -> None:
    with provider() as url:
        lay_out(folder, url, 50_000)
        # At this size pydantic-evals takes more than twice as long.
        theirs = {"lm-eval": peers.measure("lm-eval", url, 50_000).seconds}
        env = temporary_server(folder)
        cold = [run(folder, env, url, cold=True) for _ in "abc"]
        with warm() as env:
            warmed = [run(folder, env, url) for _ in "abc"]
    beside_fastest("50,000 cases, warm", median(warmed), theirs, 4)
    beside_fastest("50,000 cases, cold", median(cold), theirs, 2.5)
    peaks = [max(timing.megabytes for timing in timings) for timings in (warmed, cold)]
    measured = "{:.0f} MB warm, {:.0f} MB cold".format(*peaks)
    report("50,000 cases, peak memory", measured, "under 400 MB", max(peaks) < 400)


def latency(folder: Path) -> None:
    # Each side gets a new provider, and so the same seeded sequence of slow replies.
    options = "--latency", 0.5, "--slow", 0.02
    with provider(*options) as url, warm() as env:
        lay_out(folder, url, 5000, concurrency=256)
        run(folder, env, url)
        ours = busy_seconds(url)
    with provider(*options) as url:
        timed([*BARE, "aiohttp", url, 256], folder)
        bare = busy_seconds(url)
    measured = f"{ours:.1f} s, {ours / bare - 1:+.1%} on bare aiohttp ({bare:.1f} s)"
    report(
        "5,000 slow replies, first request to last reply",
        measured,
        "within 5%",
        ours <= 1.05 * bare,
    )


def faulty(folder: Path) -> None:
    with provider("--latency", 0.2, "--capacity", 40, "--fail", 0.05) as url:
        lay_out(folder, url, 1000, concurrency=128)
        inspect = peers.measure("inspect", url, 1000, 128).seconds
        with warm() as env:
            validate(folder, env)
            ours = run(folder, env, url).seconds
        seen = seen_by(url)
    refused = seen["statuses"].get("429", 0) / seen["requests"]
    measured = f"all answered in {ours:.1f} s (Inspect {inspect:.1f} s), {refused:.0%} refused"
    met = ours <= inspect / 2 and refused < 0.2
    report(
        "1,000 cases, faulty provider, warm",
        measured,
        "half Inspect's time, under 20% refused",
        met,
    )


def litellm(folder: Path) -> None:
    with provider() as url, warm() as env:
        lay_out(folder, url, 3000, client="litellm")
        rates = []
        for _ in "abc":
            run(folder, env, url)
            ours = 3000 / busy_seconds(url)
            timed([*BARE, "litellm", url, 64], folder)
            rates.append((ours, 3000 / busy_seconds(url)))
    ours, bare = (sorted(side)[1] for side in zip(*rates, strict=True))
    measured = f"{ours:.0f} requests a second, {ours / bare:.0%} of a bare loop ({bare:.0f})"
    report("3,000 cases through LiteLLM", measured, "at least 90%", ours >= 0.9 * bare)


def million(folder: Path) -> None:
    with provider() as url, warm() as env:
        timings = []
        for count in (100_000, 1_000_000):
            lay_out(folder, url, count)
            timings.append(run(folder, env, url, cold=True))
    tenth, whole = timings
    growth = whole.seconds / tenth.seconds
    measured = f"{whole.seconds:.0f} s, {growth:.1f}x the time of 100,000; {whole.megabytes:.0f} MB"
    report(
        "A million cases", measured, "linear, under 1.5 GB", growth <= 11 and whole.megabytes < 1500
    )


WORKLOADS = {w.__name__: w for w in (small, medium, large, latency, faulty, litellm, million)}

if __name__ == "__main__":
    for name in sys.argv[1:] or WORKLOADS:
        with scratch() as scratch_folder:
            WORKLOADS[name](scratch_folder)
