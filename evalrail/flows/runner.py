"""The process that applies a service's deployments and runs them.

`python -m evalrail.flows.runner REF LOCK` prints "ready", and ends when its standard input closes,
taking its flows with it: however `serve` dies, nothing goes on spending. It never loads a suite,
so the environment that the flows inherit holds no suite's keys.
"""

import asyncio
import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress

from filelock import FileLock
from prefect.client.orchestration import get_client
from prefect.runner import Runner

from evalrail.flows.deployments import deploy
from evalrail.flows.queue import UNANSWERED
from evalrail.flows.recovery import Recovery
from evalrail.suite.service import Service, ServiceRef

# Seconds between looks at the queue, and that flows get to save their replies at a shutdown.
POLL = 1
GRACE = 6

_log = logging.getLogger("evalrail")


def run(service: Service, lock: str) -> None:
    runner = Runner(limit=service.max_running, prefetch_seconds=0, pause_on_shutdown=False)
    # The lock is free only once the last runner and its flows are gone.
    with FileLock(lock), get_client(sync_client=True) as client:
        ids = asyncio.run(deploy(service, runner))
        recovery = Recovery(client, service, ids)
        if service.work_pool:
            recovery.watch_heartbeats()
        else:
            recovery.mark_dead()
        polling = threading.Thread(target=asyncio.run, args=[_poll(runner)], daemon=True)
        polling.start()
        print("ready", flush=True)
        # Flows share this output, and nobody reads the pipe from here on.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        while polling.is_alive() and not stopping.wait(2 * POLL):
            with suppress(*UNANSWERED):
                recovery.resume_crashed()
        os.killpg(0, signal.SIGTERM)
        polling.join(GRACE)
        if not service.work_pool:
            with suppress(*UNANSWERED):
                recovery.requeue_interrupted()


async def _poll(runner: Runner) -> None:
    """`Runner.start` would kill every flow after three polls that Prefect does not answer."""
    async with runner:
        while not stopping.is_set():
            try:
                if runner.has_slots_available():
                    await runner._get_and_submit_flow_runs()  # type: ignore[no-untyped-call]
            except UNANSWERED as error:
                _log.warning("Prefect's server did not answer (%s).", type(error).__name__)
                await asyncio.sleep(5 * POLL)
            await asyncio.sleep(POLL)


def _watch_parent() -> None:
    os.read(parent, 1)
    stopping.set()
    # This holds even if the main thread is stuck waiting for a Prefect server that has gone.
    time.sleep(GRACE + 3)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    # It would say every second that it is at capacity.
    logging.getLogger("prefect.runner").setLevel(logging.WARNING)
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    parent = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_watch_parent, daemon=True).start()
    try:
        run(ServiceRef.model_validate_json(sys.argv[1]).load(), sys.argv[2])
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os.killpg(0, signal.SIGKILL)
