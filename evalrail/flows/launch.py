"""Starting a flow from a plain program: the API's way in."""

from collections.abc import Sequence
from contextlib import ExitStack

from evalrail.flows.server import connected
from evalrail.schemas.rescoring import Rescored
from evalrail.schemas.summary import Summary
from evalrail.stages.job import Job
from evalrail.stages.plan import RunOptions


def launch_run(job: Job, options: RunOptions, dask: str | None) -> Summary:
    """The imports come first, so that they take place while the temporary server starts."""
    from evalrail.flows.evaluation import evaluate
    from evalrail.tasks.reference import referring_to

    with referring_to(job) as ref, connected(), ExitStack() as stack:
        if dask:
            from evalrail.flows.cluster import on_cluster

            ref, runner = stack.enter_context(on_cluster(dask, ref))
            evaluate = evaluate.with_options(task_runner=runner)
        return evaluate(ref, job.store.location, options)


def launch_rescoring(job: Job, run_ids: Sequence[str]) -> list[Rescored]:
    from evalrail.flows.rescoring import rescore
    from evalrail.tasks.reference import referring_to

    with referring_to(job) as ref, connected():
        return rescore(ref, list(run_ids), job.store.location, bool(job.fresh))
