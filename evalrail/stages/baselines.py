"""Getting a gate's baseline graded just as the run under test is."""

from dataclasses import replace

import polars as pl

from evalrail.analysis.baselines import Choice, baseline_of
from evalrail.analysis.evidence import Baseline, Baselines
from evalrail.analysis.gate import Gate
from evalrail.analysis.sides import Side
from evalrail.errors import DamagedError, NotFoundError
from evalrail.schemas.case import ASKED
from evalrail.schemas.keys import digest
from evalrail.schemas.run import Manifest
from evalrail.schemas.tables import CASES
from evalrail.stages.corrections import merge
from evalrail.stages.escalate import escalate, judge_key
from evalrail.stages.job import Job
from evalrail.stages.score import score
from evalrail.stages.work import Work, work_of
from evalrail.store.cases import describe


def grading_key(job: Job) -> str:
    return digest(job.suite.rules_key(), job.suite.allow_truncated, judge_key(job))


def gate_of(job: Job, run: Manifest) -> Gate:
    """A baseline that the service gave a run stays, unless `--set` gives another."""
    changed = job.suite.file.overrides if job.suite.file else ()
    given_then = run.origin in ("schedule", "trigger") and "gate.baseline" in run.overrides
    if not given_then or any(override.startswith("gate.baseline") for override in changed):
        return job.suite.gate
    given = run.settings.get("gate", {}).get("baseline")
    return job.suite.gate.model_copy(update={"baseline": given})


def baselines_for(job: Job, sides: dict[str, Side], model: str) -> Baselines:
    """Return what the gate compares one of a run's models with."""
    if not (name := gate_of(job, sides[model].run).against):
        return Baselines()
    pinned = _find(job, sides, model, "pinned") if name == "previous" else None
    found = _find(job, sides, model, name)
    return Baselines(found, pinned if isinstance(pinned, Baseline) else None)


def _find(job: Job, sides: dict[str, Side], model: str, name: str) -> Baseline | str:
    side = sides[model]
    try:
        choice = baseline_of(job.store, name, side.run, model)
        if choice.run.run_id == side.run.run_id:
            return Baseline(sides[choice.model_for(model)], regraded=False)
        return _graded_alike(job, side, choice, choice.model_for(model))
    except (NotFoundError, DamagedError) as error:
        return str(error)


def _graded_alike(job: Job, side: Side, choice: Choice, model: str) -> Baseline:
    run, scoring = choice.run, choice.scoring
    stored = Side.stored(job.store, run, model, scoring) if scoring else None
    same_rules = scoring is not None and scoring.grading == grading_key(job)
    if stored and same_rules and stored.graded.cases == side.graded.cases:
        return _readable(stored, regraded=False)
    cases = stored.cases if stored else job.store.cases.read(run.cases)
    corrected = merge(cases, side.cases, run)[0]
    if stored and same_rules and corrected.equals(cases):
        return _readable(stored, regraded=False)
    shared = corrected.join(side.cases, ["id", *ASKED], "semi", nulls_equal=True)["id"]
    # The other cases cannot be paired, and may not suit these scorers.
    unpaired = ~pl.col("id").is_in(shared.implode())
    scorers = pl.when(unpaired).then(pl.lit("[]")).otherwise("scorers")
    corrected = CASES.conform(corrected.with_columns(scorers=scorers))
    job.store.cases.write(named := describe(corrected), corrected)
    files = {}
    for work in (work for work in work_of(run, named) if work.shard.model == model):
        work = score(job, work)
        if job.judge and len(shared) < corrected.height:
            work = _only(job, work, shared)
        files[work.shard.name] = str(escalate(job, work).scores)
    return _readable(Side.of(job.store, run, model, named, files), regraded=True)


def _only(job: Job, work: Work, cases: pl.Series) -> Work:
    """Keep the judge from being paid for replies that no pair will use."""
    scorings, key = job.store.scorings, digest(work.scores, cases.to_list())
    if not (file := scorings.cached_scores(work.shard, key)):
        unpaired = ~pl.col("case_id").is_in(cases.implode())
        scores = scorings.scores([str(work.scores)]).with_columns(final=pl.col("final") | unpaired)
        file = scorings.write_scores(work.shard, key, scores)
    return replace(work, scores=file)


def _readable(side: Side, regraded: bool) -> Baseline:
    """Read the scores now, so that damage to a baseline cannot take the run down with it."""
    _ = side.scores
    return Baseline(side, regraded)
