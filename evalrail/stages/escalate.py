"""The fourth stage: ask the judge about what the rules failed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import polars as pl

from evalrail.judge import Judge
from evalrail.judge import judge as judging
from evalrail.judge.verdict import read_verdict
from evalrail.models.source import Source
from evalrail.schemas.keys import digest
from evalrail.schemas.tables import SCORES
from evalrail.stages.collect import Collector
from evalrail.stages.job import Job
from evalrail.stages.requests import requests_for
from evalrail.stages.score import replies_with_cases
from evalrail.stages.work import Work
from evalrail.store.replies import verdicts_log

_FOR_THE_JUDGE = pl.col("outcome").is_in(["fail", "unscored"]) & ~pl.col("final").fill_null(False)
_VERDICT_COLUMNS = ["request_key", "text", "finish_reason", "error", "cost_usd", "reused_from"]


def judge_key(job: Job) -> str | None:
    """Hash all that can change a verdict, apart from the case and the reply."""
    judge = job.suite.judge
    return digest(judging.VERSION, job.judge.key, judge.criteria) if judge and job.judge else None


def escalate(job: Job, work: Work) -> Work:
    judge, source, shard = job.suite.judge, job.judge, work.shard
    if not (judge and source and work.scores):
        return work
    key = digest(judge_key(job), work.scores)
    if file := job.store.scorings.cached_scores(shard, key):
        return replace(work, scores=file, cached=True)
    rows = replies_with_cases(job, work)[1]
    scores = job.store.scorings.scores([work.scores])
    questions = questions_for(judge, source, rows, scores)
    scores = scores.with_columns(graded=scores["graded"] | rows.select(judge.can_grade())[:, 0])
    if questions.height:
        scores = _with_verdicts(scores, questions, _ask(job, source, work, questions))
    file = job.store.scorings.write_scores(shard, key, scores)
    return replace(work, scores=file, cached=False).noting(job.stopped(source))


def questions_for(
    judge: Judge, source: Source, rows: pl.DataFrame, scores: pl.DataFrame
) -> pl.DataFrame:
    """Return a request for each reply that the judge should see, with `position` and `graded`."""
    wanted = pl.lit(scores.select(_FOR_THE_JUDGE).to_series()) & judge.can_grade()
    rows = rows.with_row_index("position").filter(wanted)
    requests = requests_for(source, rows.with_columns(judge.prompts(rows)), pl.lit(""))
    return requests.with_columns(rows["position"], graded=rows["text"])


def _ask(job: Job, source: Source, work: Work, questions: pl.DataFrame) -> pl.DataFrame:
    """Return the judge's replies by `request_key`. Identical questions are asked once."""
    shard, fresh = work.shard, job.fresh or job.run(work.shard.run_id).fresh
    log = verdicts_log(shard, digest(judge_key(job), work.cases.hash, fresh)[:12])
    collector = Collector(job, source, shard.run_id, log, reuse=not job.fresh)

    def collect(some: pl.DataFrame) -> None:
        if some.height:
            collector.collect(
                some.drop("position", "graded"),
                lambda reply, row: read_verdict(
                    reply.text, reply.finish_reason, some["graded"][row]
                ),
            )

    distinct = questions.unique("request_key", keep="first", maintain_order=True)
    job.progress.expect(source.label, distinct.height)
    with _claimed(job, distinct["request_key"]) as mine:
        collect(distinct.filter(mine))
    collect(distinct.filter(~mine))
    replies = job.store.replies.read(log, _VERDICT_COLUMNS)
    return replies.sort(pl.col("error").is_not_null()).unique("request_key", keep="first")


@contextmanager
def _claimed(job: Job, keys: pl.Series) -> Iterator[pl.Series]:
    """Claim the questions that no other task is asking. On leaving, wait for those that are."""
    done = threading.Event()
    with job.lock:
        askers = [job.claims.setdefault(key, done) for key in keys]
    mine = pl.Series([asker is done for asker in askers], dtype=pl.Boolean)
    try:
        yield mine
    finally:
        with job.lock:
            for key in keys.filter(mine):
                del job.claims[key]
        done.set()
    for asker in set(askers):
        asker.wait()


def _with_verdicts(
    scores: pl.DataFrame, questions: pl.DataFrame, replies: pl.DataFrame
) -> pl.DataFrame:
    rows = questions.join(
        replies.with_columns(sent=True), "request_key", "left", maintain_order="left"
    )
    passed, reasons, errors = [], [], []
    for sent, error, *said in rows.select(
        "sent", "error", "text", "finish_reason", "graded"
    ).rows():
        verdict = None
        try:
            verdict = read_verdict(*said) if sent and not error else None
        except ValueError as unreadable:
            error = str(unreadable)
        passed.append(verdict and verdict.passed)
        reasons.append(verdict and verdict.reason)
        errors.append(None if verdict else f"judge: {error or 'it was never asked'}")
    read = SCORES.frame({"judge_passed": passed, "judge_reason": reasons, "error": errors})
    verdict_is = pl.col("judge_passed")
    verdicts = rows.select(
        "position",
        *read.select("judge_passed", "judge_reason", "error"),
        judge_cost_usd="cost_usd",
        judge_reused=pl.col("reused_from").is_not_null()
        | ~pl.col("request_key").is_first_distinct(),
    ).with_columns(
        outcome=verdict_is.replace_strict({True: "pass", False: "fail"}, default="grading_error"),
        passed_by=pl.when(verdict_is).then(pl.lit("judge")),
    )
    return scores.with_row_index("position").update(verdicts, "position").drop("position")
