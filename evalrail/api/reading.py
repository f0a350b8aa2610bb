"""Reading stored runs. Nothing here loads Prefect."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import polars as pl

from evalrail.analysis.labelled import with_labels
from evalrail.errors import DamagedError, NotFoundError, suggest
from evalrail.schemas.run import Manifest, Scoring, Shard
from evalrail.schemas.summary import Summary
from evalrail.schemas.tables import CASES, PLANNED, REPLIES, SCORES
from evalrail.store import Store
from evalrail.store.codec import side_by_side
from evalrail.store.replies import replies_log

_OF_A_CASE = ["input", "expected", "context", "reference", "criteria", "metadata"]
_OF_A_REPLY = {
    **{name: name for name in ("text", "reasoning", "refusal", "tool_calls", "finish_reason")},
    "context": "retrieved",
}
_JOINED = {
    **SCORES.polars,
    **{name: CASES.polars[name] for name in _OF_A_CASE},
    **{shown: REPLIES.polars[name] for name, shown in _OF_A_REPLY.items()},
}
RESULTS = {n: _JOINED[n] for n in (*PLANNED, "outcome", "input", "expected", "text", *_JOINED)}


class Run:
    """A stored run under one scoring. Its tables are Polars frames, read when asked for."""

    def __init__(self, store: Store, manifest: Manifest, scoring: Scoring | None) -> None:
        self.store, self.manifest, self.scoring = store, manifest, scoring
        self.summary = with_labels(store, scoring) if scoring else manifest.ungraded()
        self.case_set = scoring.cases if scoring else manifest.cases

    def __repr__(self) -> str:
        return f"<Run {self.summary.run_id} of {self.summary.suite}>"

    def cases(self) -> pl.DataFrame:
        """The frozen cases, with this scoring's corrected answers."""
        return self.store.cases.read(self.case_set)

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
        return pl.concat(side_by_side(self.results_of, self.manifest.shards()))

    def failures(self, limit: int = 5) -> pl.DataFrame:
        """The first `results` of each model that were graded and did not pass."""
        found = {model.name: pl.DataFrame(schema=RESULTS) for model in self.manifest.models}
        wanted = {
            m.name: min(limit, m.total - m.passed - m.outcomes.unscored)
            for m in self.summary.models
        }
        for shard in self.manifest.shards() if self.scoring else []:
            if (room := wanted[shard.model] - found[shard.model].height) > 0:
                failed = ~pl.col("outcome").is_in(["pass", "unscored"])
                rows = self.results_of(shard, where=failed).head(room)
                found[shard.model] = pl.concat([found[shard.model], rows])
        return pl.concat(found.values())

    def case(self, case_id: str) -> pl.DataFrame:
        """The `results` of one case."""
        ids = self.store.cases.read(self.case_set, columns=["id"])["id"]
        if (position := ids.index_of(case_id)) is None:
            hint = suggest(case_id, ids.head(20))
            raise NotFoundError(f'Run {self.summary.run_id} has no case "{case_id}". {hint}')
        shards = [s for s in self.manifest.shards() if s.start <= position < s.stop]
        return pl.concat(self.results_of(s, where=pl.col("case_id") == case_id) for s in shards)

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

    def export(self, file: str | Path, view: str = "results") -> int:
        """Write a view of this run as .csv, .jsonl, .parquet or .xlsx, and count its rows."""
        from evalrail.api.exporting import export

        return export(self, file, view)

    def delete(self) -> None:
        """Remove this run from its store for good. A pinned run is refused."""
        from evalrail.api.deleting import delete

        delete(self.summary.run_id, store=self.store.location)

    def scores_of(self, shard: Shard, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """One shard's `scores`."""
        files = [self.scoring.scores[shard.name]] if self.scoring else []
        return self.store.scorings.scores(files, columns)

    def results_of(
        self, shard: Shard, columns: Sequence[str] | None = None, where: pl.Expr | None = None
    ) -> pl.DataFrame:
        """One shard's `results`. Its replies and cases are read only if `columns` needs them."""
        wanted, log = columns or list(RESULTS), replies_log(shard)
        if self.scoring:
            rows = self.scores_of(shard)
        else:
            known = [name for name in SCORES.polars if name in REPLIES.polars]
            rows = SCORES.conform(self.store.replies.read(log, known))
        if (rows := rows if where is None else rows.filter(where)).is_empty():
            return pl.DataFrame(schema=RESULTS).select(wanted)
        if names := [name for name in _OF_A_CASE if name in wanted]:
            cases = self.store.cases.read(self.case_set, shard.start, shard.stop, ["id", *names])
            cases = cases.rename({"id": "case_id"})
            rows = rows.join(cases, "case_id", "left", maintain_order="left")
        if names := [name for name, shown in _OF_A_REPLY.items() if shown in wanted]:
            replies = self.store.replies.read(log, [*PLANNED, *names])
            replies = replies.rename(_OF_A_REPLY, strict=False)
            rows = rows.join(replies, PLANNED, "left", maintain_order="left")
        return rows.select(wanted)


def load_run(run: str = "latest", *, store: str | Path | None = None) -> Run:
    """Open a run: an id, a unique prefix, `latest`, `latest~1`, `SUITE/latest` or `RUN@SCORING`."""
    opened = Store(store)
    return Run(opened, *opened.find(run))


def list_runs(
    suite: str | None = None, *, limit: int | None = 20, store: str | Path | None = None
) -> list[Summary]:
    """Return the summaries of the newest runs, of one suite or of all."""
    opened = Store(store)
    opened.check_readable()

    def summary(run_id: str) -> Summary | None:
        notes = []
        try:
            if scoring := opened.scorings.current(run_id):
                return with_labels(opened, scoring)
        except DamagedError as error:
            notes.append(str(error))
        run = opened.runs.find(run_id)
        return run.ungraded().model_copy(update={"notes": notes}) if run else None

    ids = islice(opened.runs.ids(suite, min(limit or 1000, 1000)), limit)
    return list(filter(None, side_by_side(summary, ids)))
