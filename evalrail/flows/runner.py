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
from uuid import UUID

from filelock import FileLock
from prefect.client.orchestration import get_client
from prefect.runner import Runner

from evalrail.flows.deployments import delete_others, deployments
from evalrail.flows.recovery import Recovery
from evalrail.suite.service import Service, ServiceRef

# Seconds between looks at the queue, and that flows get to save their replies at a shutdown.
POLL = 1
GRACE = 6

_log = logging.getLogger("evalrail")


def run(service: Service, lock: str) -> None:
    runner = Runner(
        limit=service.max_running, query_seconds=POLL, prefetch_seconds=0, pause_on_shutdown=False
    )
    # The lock is free only once the last runner and its flows are gone.
    with FileLock(lock), get_client(sync_client=True) as client:
        ids: list[UUID] = []
        for deployment in deployments(service):
            ids.append(asyncio.run(runner.aadd_deployment(deployment)))
            if deployment.flow_name == "watch":
                # The names that exist now must be on record before a new one can be told.
                client.create_flow_run_from_deployment(ids[-1])
        delete_others(client, service, ids)
        recovery = Recovery(client, service, ids)
        if service.work_pool:
            recovery.watch_heartbeats()
        else:
            recovery.mark_dead()
            threading.Thread(target=_poll, args=[runner], daemon=True).start()
        print("ready", flush=True)
        # Flows share this output, and nobody reads the pipe from here on.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        while not stopping.wait(2 * POLL):
            try:
                recovery.resume_crashed()
            except Exception as error:
                _log.warning("Prefect could not be asked for crashed runs (%r).", type(error))
        runner.stopping = True
        _end_flows()
        if not service.work_pool:
            recovery.requeue_interrupted()


def _poll(runner: Runner) -> None:
    """Prefect's runner gives up after minutes without its server. `serve` then starts another."""
    try:
        asyncio.run(runner.start())
    finally:
        os.killpg(0, signal.SIGKILL)


def _end_flows() -> None:
    os.killpg(0, signal.SIGTERM)
    deadline = time.monotonic() + GRACE
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            os.waitpid(-1, os.WNOHANG)
            time.sleep(0.05)


def _watch_parent() -> None:
    os.read(parent, 1)
    stopping.set()
    # This holds even if the main thread is stuck waiting for a Prefect server that has gone.
    time.sleep(GRACE + 3)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    # Webhooks must be answered at once, however busy the flows keep the machine.
    os.nice(10)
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
