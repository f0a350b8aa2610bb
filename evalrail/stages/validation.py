"""Validating cases once: the store remembers which have passed."""

import polars as pl

from evalrail.cases import Cases
from evalrail.cases.checker import preload
from evalrail.cases.validation import validate, validation_key
from evalrail.schemas.run import Manifest, Validation
from evalrail.stages.job import Job
from evalrail.store.cases import describe

_UNGRADEABLE = 'the judge has nothing to go by. Give it "expected" or "criteria".'


class Validator:
    """The dataset's own `expectations` are about its file, so a rescoring goes without them."""

    def __init__(
        self, job: Job, cases: Cases, expectations: bool = True, passed: Validation | None = None
    ) -> None:
        """`passed` is given for cases whose ids and inputs are known to have passed."""
        self._job, self._cases = job, cases
        self._dataset = job.suite.dataset if expectations else None
        suite, frame = job.suite, cases.frame
        suite.prepare(frame)
        self.named = describe(frame)
        self._key = validation_key(self.named.hash, self._dataset)
        self._lacking = suite.lacking(frame)
        if suite.judge:
            stranded = pl.when(suite.judge.needed(suite.has_rule()) & ~suite.judge.can_grade())
            reasons = pl.coalesce(self._lacking, stranded.then(pl.lit(_UNGRADEABLE)))
            self._lacking = frame.select(reasons).to_series()
        # What the scorers need is no part of the key, so that changing one validates nothing anew.
        skippable = not (job.fresh or self._lacking.count())
        self.stored = (passed or job.store.cases.validation(self._key)) if skippable else None
        if not self.stored:
            preload()

    def validate(self, remember: bool = True) -> Validation:
        """Raise InputError with every problem of the cases, or of the judge's criteria for them."""
        suite = self._job.suite
        passed = self.stored or validate(self._cases, self._dataset, self._lacking)
        if suite.judge:
            suite.judge.rehearse(self._cases.frame)
        if remember and not self.stored:
            self._job.store.cases.write_validation(self._key, passed)
        warnings = list(dict.fromkeys([*self._cases.warnings, *passed.warnings]))
        return passed.model_copy(update={"warnings": warnings})


def frozen_cases(job: Job, run: Manifest) -> Cases:
    name, frame = f"run {run.run_id}", job.store.cases.read(run.cases)
    return Cases(name, frame.with_columns(source=pl.lit(name), line=pl.lit(None, pl.Int64)))
