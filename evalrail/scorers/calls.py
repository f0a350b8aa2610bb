"""Scorers of what an agent did: its calls, its plan and how many steps it took."""

import json
from bisect import bisect_left
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import polars as pl
from pydantic import Field, NonNegativeInt

from evalrail.schemas.calls import misfits
from evalrail.schemas.keys import to_json
from evalrail.schemas.settings import Share, Texts
from evalrail.scorers.limits import Limit
from evalrail.scorers.rowwise import Job, Mark, RowScorer

Call = dict[str, Any]


class OnCalls(RowScorer):
    """Compares the calls of all of a reply's steps with the case's `expected_calls`."""

    arguments: Literal["all", "listed", "none"] = "all"
    """`all`: the expected arguments and no others. `listed`: others too. `none`: names alone."""
    case_sensitive: bool = True
    """Letter case counts in arguments."""
    threshold: Share = 1.0
    final: bool = True

    def answers(self) -> None:
        return None

    def lacking(self, cases: pl.DataFrame) -> pl.Series | None:
        why = (
            f'it has no "expected_calls", which the scorer "{self.title}" needs. Add them, or [] '
            "if no tool should be called."
        )
        return cases.select(pl.when(pl.col("expected_calls").is_null()).then(pl.lit(why)))[:, 0]

    def wrong(self, made: Call, wanted: Call) -> list[str] | None:
        """Name the arguments of a call that do not fit, or return None if it is to another tool."""
        if made["name"] != wanted["name"] or not isinstance(made["arguments"], dict):
            return None
        if self.arguments == "none" or wanted.get("arguments") is None:
            return []
        others, fold = self.arguments == "listed", not self.case_sensitive
        return misfits(made["arguments"], wanted["arguments"], others, fold)

    def fitting(self, made: list[Call], wanted: list[Call]) -> list[list[int]]:
        """Return, for each expected call, the places of the calls that would do for it."""
        return [[n for n, call in enumerate(made) if self.wrong(call, w) == []] for w in wanted]


class ToolCalls(OnCalls):
    """Passes a reply that made the expected calls and no forbidden one.

    `valid` holds arguments to their tools' schemas. With that or `forbidden`, a case may go
    without `expected_calls`.
    """

    type: Literal["tool_calls"] = "tool_calls"
    match: Literal["exact", "in_order", "any_order", "subset"] = "exact"
    """Order counts in `exact` and `in_order`. Other calls pass in `in_order` and `subset`."""
    forbidden: Texts = Field(default_factory=list)
    """Tools that fail the case if they are called."""
    valid: bool = False
    """Fails a call whose arguments break its tool's schema."""

    def lacking(self, cases: pl.DataFrame) -> pl.Series | None:
        return None if self.forbidden or self.valid else super().lacking(cases)

    def jobs(self, replies: pl.DataFrame) -> Iterable[Job]:
        invalid = pl.col("trajectory").str.json_path_match("$[*].invalid")
        rows = replies.select("tool_calls", invalid, "expected_calls").iter_rows()
        return (((calls, breach), expected) for calls, breach, expected in rows)

    def mark(self, answer: tuple[str | None, str | None], given: str | None) -> Mark:
        made, problem = _calls(answer[0]), None
        if name := next((c["name"] for c in made if c["name"] in self.forbidden), None):
            problem = f"it called {name}, which is forbidden"
        elif broken := next((c for c in made if not isinstance(c["arguments"], dict)), None):
            problem = f"its arguments for {broken['name']} are not a JSON object"
        elif self.valid and answer[1]:
            problem = f"its arguments break the schema of {answer[1]}"
        elif given is not None:
            problem = self._difference(made, _calls(given))
        return float(problem is None), problem

    def _difference(self, made: list[Call], wanted: list[Call]) -> str | None:
        fitting = self.fitting(made, wanted)
        serves = _matched(fitting)
        spare = [call for place, call in enumerate(made) if place not in serves]
        for number, call in enumerate(wanted):
            if number not in serves.values():
                return self._missed(call, spare)
        if spare and (self.match in ("exact", "any_order") or not wanted):
            return (
                f"it also called {_shown(spare[0])}" if wanted else f"it called {_shown(made[0])}"
            )
        if self.match in ("exact", "in_order") and _in_order(fitting) < len(wanted):
            return f"its calls are out of order: {', '.join(call['name'] for call in made)}"
        return None

    def _missed(self, wanted: Call, spare: list[Call]) -> str:
        near = [(wrong, call) for call in spare if (wrong := self.wrong(call, wanted))]
        if not near:
            return f"it did not call {_shown(wanted)}"
        wrong, call = min(near, key=lambda found: len(found[0]))
        return f"it called {_shown(call)}, where {', '.join(wrong)} should fit {_shown(wanted)}"


class Planning(OnCalls):
    """Scores the share of the expected calls that were made in order. Other calls cost nothing."""

    type: Literal["planning"] = "planning"

    def jobs(self, replies: pl.DataFrame) -> Iterable[Job]:
        return replies.select("tool_calls", "expected_calls").iter_rows()

    def mark(self, answer: str | None, given: str) -> Mark:
        made, wanted = _calls(answer), _calls(given)
        if not wanted:
            return float(not made), "no call was expected" if made else None
        taken = _in_order(self.fitting(made, wanted))
        return taken / len(wanted), f"{taken} of {len(wanted)} in order"


class Steps(Limit):
    """Passes a reply that took at most `max` answers from the model, or calls to tools."""

    type: Literal["steps"] = "steps"
    max: NonNegativeInt
    """The most steps."""
    unit: Literal["steps", "calls"] = "steps"
    """Counts the model's answers, or its calls to tools."""

    unknown: ClassVar[str] = "this reply's steps are not known."

    def measure(self) -> pl.Expr:
        if self.unit == "calls":
            calls = pl.col("tool_calls").str.json_decode(pl.List(pl.Struct({"name": pl.String})))
            return calls.list.len().fill_null(0)
        steps = pl.col("trajectory").str.json_decode(pl.List(pl.Struct({"role": pl.String})))
        answers = steps.list.eval(pl.element().struct["role"] == "assistant").list.sum()
        return answers.fill_null(1)


def _calls(stored: str | None) -> list[Call]:
    calls = json.loads(stored or "[]")
    return [{"name": call} if isinstance(call, str) else call for call in calls]


def _shown(call: Call) -> str:
    arguments = call.get("arguments")
    return call["name"] if arguments is None else f"{call['name']}({to_json(arguments)[:300]})"


def _matched(fitting: list[list[int]]) -> dict[int, int]:
    """Pair as many calls as can be, each with one expected call. Taking the first fit would not."""
    serves: dict[int, int] = {}

    def place(wanted: int, tried: set[int]) -> bool:
        for made in sorted(fitting[wanted], key=serves.__contains__):
            if made not in tried:
                tried.add(made)
                if made not in serves or place(serves[made], tried):
                    serves[made] = wanted
                    return True
        return False

    for wanted in range(len(fitting)):
        place(wanted, set())
    return serves


def _in_order(fitting: list[list[int]]) -> int:
    """Return the length of the longest run of expected calls that were made in their order."""
    ends: list[int] = []
    for places in fitting:
        for made in reversed(places):
            length = bisect_left(ends, made)
            ends[length : length + 1] = [made]
    return len(ends)
