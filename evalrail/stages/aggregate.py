"""The fifth stage: summarise a run's scores, apply the gate, and record the scoring."""

from collections.abc import Sequence
from datetime import UTC, datetime

from evalrail.analysis.summary import summarise
from evalrail.schemas.keys import digest
from evalrail.schemas.run import Manifest, Scoring
from evalrail.schemas.summary import ModelSummary, Summary
from evalrail.stages.escalate import judge_key
from evalrail.stages.job import Job
from evalrail.stages.work import Work

# Raise this when a change here could change a summary: it is part of the cache key.
VERSION = 1


def aggregate(job: Job, run: Manifest, shards: Sequence[Work]) -> tuple[Summary, bool]:
    """Make this scoring the run's current one. Return its summary, and whether it was stored."""
    scorings = job.store.scorings
    files = {work.shard.name: str(work.scores) for work in shards}
    scoring_id = digest(VERSION, files, job.suite.gate)[:10]
    cached = (scoring := scorings.find(run.run_id, scoring_id)) is not None
    if scoring is None:
        scoring = Scoring(
            scoring_id=scoring_id,
            created_at=datetime.now(UTC),
            grading=digest(job.suite.rules_key(), job.suite.allow_truncated, judge_key(job)),
            settings=job.suite.record(),
            cases=shards[0].cases,
            scores=dict(sorted(files.items())),
            summary=_summary(job, run, shards, scoring_id),
        )
        scorings.write(scoring)
    scorings.make_current(run.run_id, scoring_id)
    return scoring.summary, cached


def _summary(job: Job, run: Manifest, shards: Sequence[Work], scoring_id: str) -> Summary:
    models = []
    for model in run.models:
        files = [str(work.scores) for work in shards if work.shard.model == model.name]
        models.append(summarise(model.name, job.store.scorings.scores(files), run.repeats))
    gate, reason = job.suite.gate.decide(models)
    complete = not any(model.outcomes.unresolved for model in models)
    stopped = [] if complete else [reason for work in shards for reason in work.stopped]
    return run.ungraded().model_copy(
        update={
            "status": "complete" if complete else "incomplete",
            "gate": gate,
            "gate_reason": reason,
            "scoring_id": scoring_id,
            "models": models,
            "stopped": list(dict.fromkeys(stopped)),
            "notes": [note for model in models for note in _advice(model)],
        }
    )


def _advice(model: ModelSummary) -> list[str]:
    notes = []
    if cut := model.outcomes.truncated:
        notes.append(
            f"{model.name}: the token limit cut off {cut:,} of its replies. Raise max_tokens, "
            "or set allow_truncated to grade them as they are."
        )
    notes += [
        f"{model.name} refused the default {p}, so none was sent." for p in model.dropped_params
    ]
    return notes
