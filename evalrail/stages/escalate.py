"""The fourth stage: ask the judge about what the rules failed."""

from dataclasses import replace
from math import ceil

import polars as pl

from evalrail.judge import Judge
from evalrail.judge.judge import Verdict
from evalrail.judge.question import PRODUCED
from evalrail.judge.transcript import with_transcripts
from evalrail.models.source import Source
from evalrail.schemas.keys import digest, digests
from evalrail.schemas.tables import SCORES
from evalrail.stages.job import Job
from evalrail.stages.requests import requests_for
from evalrail.stages.score import replies_with_cases
from evalrail.stages.verdicts import Hearing
from evalrail.stages.work import Work
from evalrail.store.objects import unique_name

_FOR_THE_JUDGE = pl.col("outcome").is_in(["fail", "unscored"]) & ~pl.col("final").fill_null(False)
# A provider's refusal that the case expected is a pass with nothing in it to judge.
_WRITTEN = pl.col("refusal").is_null() & pl.col("finish_reason").ne_missing("content_filter")


def judge_key(job: Job) -> str | None:
    """Hash all that can change a verdict, apart from the case and the reply."""
    judge = job.suite.judge
    return digest(job.judge.key, judge.grading_key()) if judge and job.judge else None


def escalate(job: Job, work: Work) -> Work:
    source, shard = job.judge, work.shard
    if not (source and work.scores):
        return work
    key = digest(judge_key(job), work.scores)
    if file := job.store.scorings.cached_scores(shard, key):
        return replace(work, scores=file, cached=True)
    rows = replies_with_cases(job, work)[1]
    scores = judged(job, work, rows, job.store.scorings.scores([work.scores]))
    if scores.select((pl.col("audited") & pl.col("judge_passed").is_null()).any()).item():
        # An audit with no verdict leaves no outcome unresolved, yet it is to be asked again.
        key = digest(key, unique_name())
    file = job.store.scorings.write_scores(shard, key, scores)
    return replace(work, scores=file, cached=False).noting(job.stopped(source))


def judged(job: Job, work: Work, rows: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    """Return the rules' scores of these replies of a shard, as the judge leaves them."""
    judge, source = job.suite.judge, job.judge
    if not (judge and source):
        return scores
    questions = questions_for(judge, source, rows, scores)
    scores = scores.with_columns(graded=scores["graded"] | rows.select(judge.can_grade())[:, 0])
    if questions.is_empty():
        return scores
    fresh = job.fresh or job.run(work.shard.run_id).fresh
    judging = digest(judge_key(job), work.cases.hash, fresh)
    verdicts = Hearing(job, source, work.shard, judging, judge.read).verdicts(
        questions,
        SCORES,
        judge_passed=lambda verdict: verdict.passed,
        judge_reason=lambda verdict: verdict.reason,
        judge_score=lambda verdict: verdict.score,
        judge_scores=_listed,
    )
    positions = questions["position"]
    passed, audited = pl.col("judge_passed"), pl.col("audited")
    verdicts = verdicts.with_columns(positions, audited=scores["outcome"][positions] == "pass")
    # The rules' pass stands whatever an audit finds.
    decides = ~audited | (judge.when == "always")
    outcome = passed.replace_strict({True: "pass", False: "fail"}, default="grading_error")
    verdicts = verdicts.with_columns(
        outcome=pl.when(decides).then(outcome), error=pl.when(decides).then("error")
    )
    scores = scores.with_row_index("position").update(verdicts, "position").drop("position")
    return scores.with_columns(
        passed_by=pl.when(pl.col("outcome") == "pass").then(
            pl.col("passed_by").fill_null(pl.lit("judge"))
        )
    )


def questions_for(
    judge: Judge, source: Source, rows: pl.DataFrame, scores: pl.DataFrame
) -> pl.DataFrame:
    """Return a request for each reply that the judge should see, with `position` and `graded`."""
    rows = rows.with_row_index("position").with_columns(
        scores.select(escalated=_FOR_THE_JUDGE, rule_pass=pl.col("outcome") == "pass")
    )
    rows = rows.filter(judge.can_grade())
    checked = _checked(judge, rows.filter("rule_pass", _WRITTEN))
    rows = rows.filter(pl.col("escalated") | pl.col("position").is_in(checked.implode()))
    rows = with_transcripts(rows)
    requests = requests_for(source, rows.with_columns(judge.prompts(rows)), pl.lit(""))
    return requests.with_columns(rows.select("position", graded=PRODUCED))


def _checked(judge: Judge, passes: pl.DataFrame) -> pl.Series:
    """Return the positions of the rule passes that the judge sees too.

    An audit goes by a hash of the case, so that another run audits much the same cases.
    """
    if judge.when == "always" or not judge.audit:
        return passes["position"].head(passes.height if judge.when == "always" else 0)
    names = passes.select(pl.format("{} {} {}", pl.lit(judge.seed), "repeat", "case_id"))
    order = pl.Series(digests(names.to_series()), dtype=pl.String).arg_sort()
    return passes["position"][order].head(ceil(round(judge.audit * passes.height, 9)))


def _listed(verdict: Verdict) -> list[dict[str, object]] | None:
    return [{"name": name, "score": n} for name, n in (verdict.scores or {}).items()] or None
