"""What a run paid, for all that its budget covers."""

from collections.abc import Sequence

import polars as pl

from evalrail.analysis.sides import Side
from evalrail.analysis.summary import REPLIED, REUSED, cost_of, judge_use
from evalrail.schemas.run import Manifest
from evalrail.schemas.summary import Purpose
from evalrail.stages.collect import ANSWERED
from evalrail.stages.embed import embedding_keys
from evalrail.stages.job import Job
from evalrail.store.replies import embeddings_log, paraphrases_log, superseded_log


def costs_of(job: Job, run: Manifest, sides: Sequence[Side]) -> dict[Purpose, float | None]:
    """Return the dollars for each purpose that the run and this grading of it had."""
    costs: dict[Purpose, float | None] = {}
    asked = {model.name for model in run.models if model.kind != "recorded"}
    if replies := [side.scores for side in sides if side.graded.model in asked]:
        costs["replies"] = cost_of(pl.concat(replies), REPLIED, REUSED)
    if job.judge and job.judge.paid and (use := judge_use(pl.concat(s.scores for s in sides))):
        costs["judge"] = use.cost_usd
    logs: dict[Purpose, list[str]] = {
        "embeddings": [embeddings_log(run.run_id, key) for key in embedding_keys(job, run)],
        "paraphrases": [paraphrases_log(run.run_id)] if run.perturb else [],
    }
    columns = ["cost_usd", "error", "reused_from"]
    for purpose, own in logs.items():
        if own and (rows := pl.concat(job.store.replies.paid(g, columns) for g in own)).height:
            costs[purpose] = cost_of(rows, ANSWERED, REUSED)
    if other := job.store.replies.paid(superseded_log(run.run_id), columns)["cost_usd"].sum():
        costs["other"] = round(float(other), 10)
    return costs
