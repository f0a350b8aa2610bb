"""How fast the service answers webhooks while a run is going: `python -m benchmarks.webhooks`.

Every event is a new release, so each answer waits for Prefect to have stored a flow run.
"""

import argparse
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import harness
from tests import servers
from tests.service.site import SECRET, SOURCES, TOKEN, Served, event

TARGET = 0.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=400)
    events = parser.parse_args().events
    with harness.scratch() as folder, harness.provider("--latency", 0.2) as url:
        harness.write_cases(folder, harness.sums(100_000))
        harness.write_suite(folder, url)
        model = {"model": "openai/{{ version }}", "api_base": url}
        common = {"secret_env": "HOOK_SECRET", "suites": ["sums"], "model": model}
        triggers = [{"name": source, "source": source} | common for source in SOURCES]
        # The one place is taken by the run, so the releases wait in the queue.
        limits = {"max_running": 1, "max_queued": events + 10}
        config = {"suites": ["suite.yaml"], "triggers": triggers} | limits
        (folder / "service.yaml").write_text(json.dumps(config))
        env = harness.OFFLINE | {"HOOK_SECRET": SECRET, "EVALRAIL_API_TOKEN": TOKEN}
        with Served(folder, env).running() as served:
            run_id = served.http.post("/api/runs", json={"suite": "sums"}).json()["run_id"]
            servers.wait_until(lambda: time.sleep(0.5) or harness.seen_by(url)["requests"])
            measure(served, events, url)
            assert served.http.get(f"/api/runs/{run_id}").json()["state"] == "running"


def measure(served: Served, events: int, url: str) -> None:
    def answered(sent: dict, statuses: tuple[int, ...] = (202,)) -> float:
        started = time.perf_counter()
        answer = served.http.post(**sent)
        assert answer.status_code in statuses, answer.text
        return time.perf_counter() - started

    started = time.monotonic()
    times = [answered(event(SOURCES[n % 4], version=f"v{n}")) for n in range(events)]
    rate = harness.seen_by(url)["requests"] / (time.monotonic() - started)
    p50, p99 = statistics.median(times), statistics.quantiles(times, n=100, method="inclusive")[98]
    harness.report(
        f"{events} new releases in turn, beside a run of {rate:,.0f} requests a second",
        f"p50 {p50 * 1000:.0f} ms, p99 {p99 * 1000:.0f} ms",
        f"p99 under {TARGET * 1000:.0f} ms",
        p99 < TARGET,
    )
    with ThreadPoolExecutor(50) as threads:
        copies = [event("github", version="copied")] * 50
        slowest = max(threads.map(lambda sent: answered(sent, (200, 202)), copies))
    harness.report("50 copies of one release at once", f"the last after {slowest * 1000:.0f} ms")


if __name__ == "__main__":
    main()
