"""The flow that grades stored runs again."""

from contextlib import nullcontext
from pathlib import Path

from prefect import flow
from prefect.task_runners import ThreadPoolTaskRunner

from evalrail.flows.fan_out import THREADS, fan_out
from evalrail.schemas.summary import Summary
from evalrail.stages.corrections import Corrections
from evalrail.stages.prepare import rescoring_job
from evalrail.stages.work import work_of
from evalrail.store import Store
from evalrail.suite import Grading
from evalrail.tasks.reference import JobRef, referring_to
from evalrail.tasks.stages import aggregate, escalate, here, revalidate, score


@flow(task_runner=ThreadPoolTaskRunner(THREADS), persist_result=False)
def rescore(
    suite: JobRef | Path, runs: list[str], store: str | None = None, fresh: bool = False
) -> list[Summary]:
    """Grade runs by a suite's scorers, judge and gate. No model under test is called."""
    with (
        nullcontext(suite)
        if isinstance(suite, JobRef)
        else referring_to(rescoring_job(Grading.load(suite), Store(store), fresh))
    ) as job:
        corrections, summaries = Corrections(job.open()), []
        for run in map(job.open().store.runs.resolve, runs):
            corrected = here(revalidate, job, corrections, run.run_id)
            shards = fan_out(job, work_of(run, corrected.named), score, escalate)
            summary = here(aggregate, job, run.run_id, list(shards))
            summaries.append(summary.model_copy(update={"notes": summary.notes + corrected.notes}))
        return summaries
