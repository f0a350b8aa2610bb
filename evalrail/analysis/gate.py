"""The conditions that make a run pass or fail."""

from pydantic import Field

from evalrail.schemas.settings import Settings
from evalrail.schemas.summary import ModelSummary, Verdict

_WORST_FIRST: list[Verdict] = ["fail", "inconclusive", "pass"]


class Gate(Settings):
    """Every model must meet every condition."""

    min_pass_rate: float | None = Field(default=None, ge=0, le=1)

    def decide(self, models: list[ModelSummary]) -> tuple[Verdict, str] | tuple[None, None]:
        """Return the worst verdict, and one sentence of why."""
        if self.min_pass_rate is None:
            return None, None
        verdicts = [_floor(model, self.min_pass_rate) for model in models]
        return min(verdicts, key=lambda verdict: _WORST_FIRST.index(verdict[0]))


def _floor(model: ModelSummary, floor: float) -> tuple[Verdict, str]:
    low, high = model.pass_rate, model.pass_rate_upper
    if low is None or high is None:
        return "inconclusive", f"{model.name} has no pass rate: add a scorer or a judge."
    found = f"{model.name} passed {model.passed:,} of {model.graded:,} ({low:.1%})"
    if low >= floor:
        return "pass", f"{found}, which meets the minimum of {floor:.1%}."
    if high < floor:
        return "fail", f"{found}, below the minimum of {floor:.1%}."
    unresolved = f"{model.outcomes.unresolved:,} unresolved replies"
    return "inconclusive", f"{found}, and its {unresolved} could yet lift it to {floor:.1%}."
