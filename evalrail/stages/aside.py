"""Asking the judge outside a flow, for work that makes no run and no scoring."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

from evalrail.stages.job import Job

T = TypeVar("T")
U = TypeVar("U")


def over_shards(job: Job, work: Callable[[T], U], shards: Iterable[T]) -> list[U]:
    """Work on two shards at a time, then close the job. Ctrl-C keeps the verdicts that came."""
    if job.judge:
        job.check_budget(job.judge)
    job.store.check_writable()
    with closing(job), ThreadPoolExecutor(2) as threads:
        try:
            return list(threads.map(work, shards))
        except BaseException:
            job.interrupt()
            raise
