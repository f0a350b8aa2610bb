"""A data file, wherever its bytes are, and what the caller knows of its shape."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any

Row = dict[str, Any]
Rows = Iterator[tuple[int, Row]]


@lru_cache(maxsize=4096)
def loosely(name: str) -> str:
    """Return a column's name less its letter case and its choice of space, dash or underscore."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return "_".join(plain.replace("-", " ").replace("_", " ").split())


@dataclass(frozen=True)
class Source:
    name: str
    open: Callable[[], IO[bytes]]
    # Column names that the file may hold. They tell its header from a title above it, and the
    # list that holds its rows from other lists.
    likely: Sequence[str] = ()
    encoding: str | None = None
    # The names of the columns, for a table that has no header.
    columns: Sequence[str] | None = None
    sheet: str | None = None
    under: str | None = None
    # Only a suite's dataset has a place for those settings, so only its messages offer them.
    settable: bool = False

    def choose(self, setting: str) -> str:
        return f"Choose, by adding to `dataset`: {setting}" if self.settable else "Keep one."

    def recognises(self, names: Iterable[Any]) -> int:
        """Count the likely names among these."""
        short = {loosely(name) for name in map(str, names) if len(name) < 200}
        return len(short.intersection(map(loosely, self.likely)))
