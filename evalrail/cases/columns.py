"""Deciding which of a file's columns supplies each field of a case."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations

from evalrail.cases.dataset import Pick
from evalrail.cases.names import INNER, USUAL, spelling
from evalrail.errors import InputError, suggest
from evalrail.files.problems import listed
from evalrail.files.source import Row, loosely

_INPUTS = ["input", *USUAL["input"]]


@dataclass(frozen=True)
class Supply:
    """The columns that supply a field, of which a row has one at most, and the way into them."""

    columns: list[str]
    pick: Pick
    steps: list[str] = field(default_factory=list)

    @property
    def whole(self) -> bool:
        """Whether the field is all that the column holds."""
        return not self.steps and not self.pick.pattern


class Columns:
    """The column names of one file, gathered from all its rows."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.names: dict[str, None] = {}
        self._shapes: dict[tuple[str, ...], None] = {}
        self._truth_is_listed = False

    def survey(self, rows: list[Row]) -> bool:
        """Take in more rows, and say whether they showed anything new."""
        before = len(self._shapes), self._truth_is_listed
        shapes = dict.fromkeys(map(tuple, rows))
        self._shapes |= shapes
        self.names |= {name: None for shape in shapes for name in shape}
        for name in self._spelled("ground_truth"):
            self._truth_is_listed |= any(_is_list(row.get(name)) for row in rows)
        return before != (len(self._shapes), self._truth_is_listed)

    def find(self, name: str) -> str | None:
        return spelling(name, self.names) or spelling(INNER + name, self.names)

    def supplies(self, fields: dict[str, Pick | None]) -> dict[str, Supply]:
        """Return the supply of each field that has one: the suite's word, or the usual name."""
        chosen = {name: self._chosen(name, pick) for name, pick in fields.items() if pick}
        taken = {column for supply in chosen.values() if supply.whole for column in supply.columns}

        def free(names: Iterable[str]) -> list[str]:
            return [
                column for name in names for column in self._spelled(name) if column not in taken
            ]

        found = {name: free([name]) for name in USUAL if name not in fields}
        for name, own in found.items():
            # The field's own name beats the others, but a chat is never passed over in silence.
            own += [
                other
                for other in free(USUAL[name])
                if loosely(other) == "messages" or not any(self._meet(c, other) for c in own)
            ]
        truth, sentence = free(["ground_truth"]), free(["expected_output"])
        if self._truth_is_listed and sentence and found.get("expected") == sentence + truth:
            chosen["expected"] = Supply(truth, Pick(column=truth[0], parse="json"))
            found["expected"] = []
            if found.get("reference") == []:
                found["reference"] = sentence
        elif found.get("expected") == [] and found.get("reference"):
            found["expected"], found["reference"] = found["reference"], []
        for name, columns in found.items():
            self._refuse_rivals(name, columns)
        return {n: Supply(c, Pick(column=c[0])) for n, c in found.items() if c} | chosen

    def no_input(self) -> InputError:
        names = list(self.names)
        free = [name for name in names if loosely(name) not in (*USUAL, *USUAL["expected"], "#")]
        close = [name for name in free if suggest(loosely(name), _INPUTS).endswith("?")]
        example = [*close, *free, "COLUMN"][0]
        return InputError(
            f"{self.source}: no column is the input. The columns are {listed(names)}. "
            f"Name it in `dataset`, as in: {fields_line('input', example)}\n"
            "For a table with no header, add: columns: [input, expected]"
        )

    def _spelled(self, name: str) -> list[str]:
        return [column for column in self.names if loosely(column) == name]

    def _meet(self, one: str, other: str) -> bool:
        return any(one in shape and other in shape for shape in self._shapes)

    def _chosen(self, name: str, pick: Pick) -> Supply:
        steps = re.sub(r"\[(-?\d+)\]", r".\1", pick.column).split(".")
        for length in range(len(steps), 0, -1):
            if column := self.find(pick.column) or self.find(".".join(steps[:length])):
                return Supply([column], pick, steps[length:])
        hint = suggest(pick.column, self.names)
        raise InputError(
            f'dataset.fields.{name}: {self.source} has no column "{pick.column}". {hint}'
        )

    def _refuse_rivals(self, name: str, columns: list[str]) -> None:
        for pair in combinations(columns, 2):
            if self._meet(*pair):
                raise InputError(
                    f'{self.source}: more than one column could be "{name}": {listed(columns)}. '
                    f"Choose, by adding to `dataset`: {fields_line(name, pair[0])}"
                )


def _is_list(value: object) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and value.startswith('["'))


def fields_line(name: str, column: str) -> str:
    plain = re.fullmatch(r"\w[\w. -]*", column)
    return f"fields: {{{name}: {column if plain else json.dumps(column, ensure_ascii=False)}}}"
