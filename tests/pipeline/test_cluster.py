"""Shards on a real Dask scheduler with two worker processes, and a store in S3."""

import asyncio
import sys
from collections import Counter
from contextlib import ExitStack

import pytest

import evalrail
from evalrail.stages.progress import Progress
from tests.servers import free_port, running

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(project, s3_bucket, monkeypatch):
    """Yields the workers' processes."""
    monkeypatch.setenv("EVALRAIL_STORE", s3_bucket)
    monkeypatch.setenv("EVALRAIL_DASK", address := f"tcp://127.0.0.1:{(port := free_port())}")
    dask = [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", address, *local, "--no-nanny", "--nthreads", 4]
    with ExitStack() as stack:
        stack.enter_context(running(*dask, "scheduler", "--port", port, *local))
        workers = [stack.enter_context(running(*worker)) for _ in range(2)]
        with distributed.Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield workers


def test_workers_share_the_limits_and_the_budget_and_a_killed_one_loses_nothing(
    provider, suite, cluster
):
    provider.on("m", lambda _: asyncio.sleep(0.05))
    keys = {"models": [provider.model(concurrency=6)], "judge": provider.endpoint()}
    arrived, watcher = Counter(), Progress()
    watcher.advance = lambda label, replies, cost_usd=None: arrived.update({label: replies})
    path = suite(right=150, rescued=10, budget={"requests": 40}, **keys)
    capped = evalrail.run(path, progress=watcher)

    assert arrived["m"] == len(provider.asked("m"))
    assert 20 <= len(provider.requests) <= 40
    assert provider.peak <= 6
    assert "budget of 40 requests" in capped.stopped[0]

    async def killing_a_worker(_):
        if len(provider.requests) == 80:
            cluster[0].kill()
        await asyncio.sleep(0.05)

    provider.on("m", killing_a_worker)
    summary = evalrail.resume("latest", overrides={"budget": None})

    [model] = summary.models
    assert cluster[0].poll() is not None
    assert (summary.status, model.passed_by_rules, model.passed_by_judge) == ("complete", 150, 10)
    assert evalrail.load_run().replies().height == 160
    assert max(Counter(request.text for request in provider.asked("m")).values()) <= 2
