"""Reading stored runs. Nothing here loads Prefect or writes."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import polars as pl

from evalrail.errors import DamagedError, NotFoundError, suggest
from evalrail.schemas.run import Manifest, Scoring, Shard
from evalrail.schemas.summary import Summary
from evalrail.schemas.tables import CASES, PLANNED, REPLIES, SCORES
from evalrail.store import Store
from evalrail.store.codec import side_by_side
from evalrail.store.replies import replies_log

_SHOWN_OF_A_CASE = ["id", "input", "expected", "reference", "metadata"]
_SHOWN_OF_A_REPLY = [*PLANNED, "text", "reasoning", "refusal", "tool_calls", "finish_reason"]


class Run:
    """A stored run under one scoring. Its tables are Polars frames, read when asked for."""

    def __init__(self, store: Store, manifest: Manifest, scoring: Scoring | None) -> None:
        self.store, self.manifest, self.scoring = store, manifest, scoring
        self.summary = scoring.summary if scoring else manifest.ungraded()
        self._cases = scoring.cases if scoring else manifest.cases

    def __repr__(self) -> str:
        return f"<Run {self.summary.run_id} of {self.summary.suite}>"

    def cases(self) -> pl.DataFrame:
        """The frozen cases, with this scoring's corrected answers."""
        return self.store.cases.read(self._cases)

    def replies(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """One row for each planned reply that was asked for, in no set order."""
        logs = map(replies_log, self.manifest.shards())
        return pl.concat(side_by_side(lambda log: self.store.replies.read(log, columns), logs))

    def scores(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """One row for each planned reply. Empty if the run was never graded."""
        files = list(self.scoring.scores.values()) if self.scoring else []
        return self.store.scorings.scores(files, columns)

    def results(self) -> pl.DataFrame:
        """Each planned reply with its case and its score."""
        return pl.concat(side_by_side(self._results_of, self.manifest.shards()))

    def failures(self, limit: int = 5) -> pl.DataFrame:
        """The first `results` of each model that were graded and did not pass."""
        found = {model.name: self._results_of(None) for model in self.manifest.models}
        wanted = {
            m.name: min(limit, m.total - m.passed - m.outcomes.unscored)
            for m in self.summary.models
        }
        for shard in self.manifest.shards() if self.scoring else []:
            if (room := wanted[shard.model] - found[shard.model].height) > 0:
                failed = ~pl.col("outcome").is_in(["pass", "unscored"])
                rows = self._results_of(shard, failed).head(room)
                found[shard.model] = pl.concat([found[shard.model], rows])
        return pl.concat(found.values())

    def case(self, case_id: str) -> pl.DataFrame:
        """The `results` of one case."""
        ids = self.store.cases.read(self._cases, columns=["id"])["id"]
        if (position := ids.index_of(case_id)) is None:
            hint = suggest(case_id, ids.head(20))
            raise NotFoundError(f'Run {self.summary.run_id} has no case "{case_id}". {hint}')
        shards = [s for s in self.manifest.shards() if s.start <= position < s.stop]
        return pl.concat(self._results_of(s, pl.col("case_id") == case_id) for s in shards)

    def scorings(self) -> list[Scoring]:
        """Every grading of this run, oldest first."""
        return self.store.scorings.all(self.summary.run_id)

    def with_common_tokens(self) -> Summary:
        """The summary with tokens also counted by one tokenizer, for comparing models fairly."""
        from evalrail.models.tokens import count_request_tokens, count_tokens

        counts = {model.name: [0, 0] for model in self.manifest.models}
        for shard in self.manifest.shards():
            replies = self.store.replies.read(replies_log(shard)).filter(pl.col("error").is_null())
            counts[shard.model][0] += count_request_tokens(replies["request"])
            counts[shard.model][1] += sum(
                count_tokens(replies[name]) for name in ("text", "reasoning", "tool_calls")
            )
        models = []
        for model in self.summary.models:
            common = dict(zip(("common_input", "common_output"), counts[model.name], strict=True))
            models.append(
                model.model_copy(update={"tokens": model.tokens.model_copy(update=common)})
            )
        return self.summary.model_copy(update={"models": models})

    def _results_of(self, shard: Shard | None, where: pl.Expr | None = None) -> pl.DataFrame:
        files = [self.scoring.scores[shard.name]] if self.scoring and shard else []
        rows = self.store.scorings.scores(files)
        replies, cases = REPLIES.empty(_SHOWN_OF_A_REPLY), CASES.empty(_SHOWN_OF_A_CASE)
        if shard and not self.scoring:
            rows = SCORES.conform(self.store.replies.read(replies_log(shard)))
        rows = rows if where is None else rows.filter(where)
        if shard and rows.height:
            replies = self.store.replies.read(replies_log(shard), _SHOWN_OF_A_REPLY)
            cases = self.store.cases.read(self._cases, shard.start, shard.stop, _SHOWN_OF_A_CASE)
        rows = rows.join(cases.rename({"id": "case_id"}), "case_id", "left", maintain_order="left")
        rows = rows.join(replies, PLANNED, "left", maintain_order="left")
        first = [*PLANNED, "outcome", "input", "expected", "text"]
        return rows.select(*first, pl.exclude(first))


def load_run(run: str = "latest", *, store: str | Path | None = None) -> Run:
    """Open a run: an id, a unique prefix, `latest`, `latest~1`, `SUITE/latest` or `RUN@SCORING`."""
    opened = Store(store)
    return Run(opened, *opened.find(run))


def list_runs(
    suite: str | None = None, *, limit: int | None = 20, store: str | Path | None = None
) -> list[Summary]:
    """Return the summaries of the newest runs, of one suite or of all."""
    opened = Store(store)

    def summary(run_id: str) -> Summary | None:
        try:
            scoring = opened.scorings.current(run_id)
        except DamagedError:
            scoring = None
        if scoring:
            return scoring.summary
        return run.ungraded() if (run := opened.runs.find(run_id)) else None

    ids = islice(opened.runs.ids(suite, min(limit or 1000, 1000)), limit)
    return list(filter(None, side_by_side(summary, ids)))
