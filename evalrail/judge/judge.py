"""The judge's settings, the question that it is asked, and what its answer means."""

from typing import Any, Literal, Self

import polars as pl
from pydantic import Field, model_validator

from evalrail.judge import question
from evalrail.judge.criteria import READY, Criteria, Rubric
from evalrail.judge.verdict import Reasoned, find_verdict
from evalrail.models.prompt import Prompt
from evalrail.models.spec import Endpoint
from evalrail.models.template import fill, template
from evalrail.schemas.case import each_case
from evalrail.schemas.keys import digest
from evalrail.schemas.tables import CASES

# Raise this when a change to the question or to reading verdicts could change a verdict.
VERSION = 3

ROLE = "You grade one reply from an AI system by the criteria that you are given."

_HAS_ANSWER = pl.any_horizontal(pl.col("expected", "reference").is_not_null())


class Verdict(Reasoned):
    """With a rubric, `passed` follows from the scores and `score` is their weighted mean."""

    passed: bool
    score: float | None = None
    scores: dict[str, float] | None = None


class _Plain(Reasoned):
    passed: bool


class _Scored(Reasoned):
    scores: dict[str, Any]


class Judge(Endpoint):
    """Takes a model's keys. A case's own `criteria` replace the suite's, and add to a rubric."""

    criteria: Criteria = Field(default_factory=list)
    """Templates or ready criteria's names, which must all hold. Default: `correctness`."""
    rubric: Rubric | None = None
    """Weighted criteria on a scale, in place of `criteria`."""
    prompt: Prompt = Field(default_factory=Prompt)
    """Your own templates. `user` must hold `{{ reply }}`."""
    when: Literal["failed", "always"] = "failed"
    """`always` sends rule passes too, and the judge can fail them."""
    audit: float = Field(default=0, ge=0, le=1)
    """The share of rule passes that the judge checks, with no change to their outcome."""
    seed: int = 0
    """Chooses which are audited."""

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if self.criteria and self.rubric:
            raise ValueError("give criteria or a rubric, not both.")
        if self.audit and self.when == "always":
            raise ValueError("with `when: always` the judge sees every rule pass. Remove audit.")
        if self.prompt.user:
            names = template(self.prompt.user).names
            if "reply" not in names:
                raise ValueError(
                    "prompt: the judge would never see the reply. Put {{ reply }} in it, or "
                    "give instructions alone as `prompt: {system: ...}`."
                )
            if (self.criteria or self.rubric) and "criteria" not in names:
                raise ValueError(
                    "prompt: the judge would never see its criteria. Put {{ criteria }} in it."
                )
        return self

    def grading_key(self) -> str:
        """Hash the settings that can change a verdict, apart from those of the model itself."""
        return digest(
            VERSION, self.criteria, self.rubric, self.prompt, self.when, self.audit, self.seed
        )

    def can_grade(self) -> pl.Expr:
        """Select the cases that give the judge something to go by."""
        texts = [c.description for c in self.rubric.criteria] if self.rubric else self.criteria
        instructed = bool(self.prompt.system or self.prompt.user)
        enough = READY["correctness"] not in texts if texts else instructed
        own = pl.col("criteria").str.strip_chars().str.to_lowercase()
        own_is_enough = pl.coalesce(own != "correctness", pl.col("expect_refusal") | enough)
        return _HAS_ANSWER | own_is_enough

    def needed(self, has_rule: pl.Expr) -> pl.Expr:
        """Select the cases that cannot be graded as the suite asks unless the judge can."""
        return ~has_rule | (self.when == "always")

    def rehearse(self, cases: pl.DataFrame) -> None:
        """Raise InputError now if a template could not be filled for one of these cases."""
        if self.prompt.names:
            self.prompts(unanswered(cases.filter(self.can_grade())))
        elif template(self._template).names:
            self.criteria_for(cases)

    def criteria_for(self, cases: pl.DataFrame, default: str = READY["correctness"]) -> pl.Series:
        """Return each case's criteria. Raises InputError if a template cannot be filled."""
        cases = cases.select(CASES.polars.names())
        name = pl.col("criteria").str.strip_chars().str.to_lowercase()
        written = name.replace_strict(READY, default=pl.col("criteria"), return_dtype=pl.String)
        refuses = pl.when("expect_refusal").then(pl.lit(READY["refusal"]))
        own = cases.select(pl.coalesce(written, refuses)).to_series()
        if self.rubric:
            parts = fill(self._template, cases), "Bear in mind for this case: " + pl.lit(own)
            return cases.select(pl.concat_str(parts, separator="\n", ignore_nulls=True))[:, 0]
        if not self.criteria or not own.has_nulls():
            return own.fill_null(default)
        rest = own.is_null().arg_true()
        filled = cases[rest].with_columns(filled=fill(self._template, cases[rest]))["filled"]
        return own.scatter(rest, filled)

    def prompts(self, replies: pl.DataFrame) -> pl.Series:
        """Return the JSON messages that ask about each reply, which is joined to its case."""
        if replies.is_empty():
            return pl.Series("prompt", [], pl.String)
        cases = replies.select(CASES.polars.names())
        produced = replies.select(question.PRODUCED).to_series()
        shown = {
            "criteria": pl.lit(self.criteria_for(cases)),
            "retrieved": question.fenced(question.RETRIEVED, produced),
            "reply": question.fenced(question.SAID, produced),
        }
        if self.prompt.user:
            user = pl.lit(_filled(self.prompt.user, cases, replies.select(**shown)))
        else:
            titles = "Criteria", "Context that the system retrieved", "Reply"
            user = question.sections(question.CASE | dict(zip(titles, shown.values(), strict=True)))
        form = self.rubric.form() if self.rubric else '"passed", true or false'
        rules = pl.lit(f"\n{question.FENCES}\n{question.answer_in(form)}")
        system = fill(self.prompt.system, cases).fill_null(ROLE) + rules
        return replies.select(question.messages(system, user)).to_series()

    def read(self, text: str | None, finish_reason: str | None, graded: str) -> Verdict:
        """Return the verdict in the judge's answer. Raises ValueError if there is not one."""
        key = "scores" if self.rubric else "passed"
        return find_verdict(self._verdict, key, text, finish_reason, graded)

    def _verdict(self, found: Any) -> Verdict:
        if not self.rubric:
            plain = _Plain.model_validate(found)
            return Verdict(reason=plain.reason, passed=plain.passed)
        given = _Scored.model_validate(found)
        scores = self.rubric.scores_in(given.scores)
        mean = self.rubric.mean(scores)
        passed = mean >= self.rubric.threshold
        return Verdict(reason=given.reason, passed=passed, score=mean, scores=scores)

    @property
    def _template(self) -> str:
        """All the criteria as one, since each template costs a pass over the cases."""
        lines = self.rubric.lines() if self.rubric else self.criteria
        return "\n".join(line.removesuffix("\n") for line in lines)


def unanswered(cases: pl.DataFrame) -> pl.DataFrame:
    """Give each case an empty reply, so that its question can be built before any is paid for."""
    return cases.with_columns(
        text=pl.lit(""),
        tool_calls=pl.lit(None, pl.String),
        retrieved=pl.lit(None, pl.List(pl.String)),
    )


def _filled(text: str, cases: pl.DataFrame, shown: pl.DataFrame) -> pl.Series:
    rows = zip(each_case(cases), shown.fill_null("").iter_rows(named=True), strict=True)
    return pl.Series([template(text).render(case, **more) for case, more in rows], dtype=pl.String)
