"""Mathematical answers that are equal however they are written."""

import logging
import re
import threading
from typing import Any, Literal

import polars as pl
from pydantic import PositiveInt

from evalrail.files.extras import require
from evalrail.scorers.rowwise import Job, Mark, Row, RowScorer, in_workers
from evalrail.scorers.text import Comparison
from evalrail.scorers.words import narrow

_SECONDS = 5
_DELIMITED = r"\$.+\$|\\\(|\\\[|\\boxed"
_LEAD = r"(?is)^.*(?:answer(?: is)?|答案[是为]?|答えは)\s*[:：]?"
_WORD = r"(?<![\\A-Za-z{])(?!sqrt|sin|cos|tan|log|exp)[A-Za-z]{3}|[\u3040-\u9fff]"


class Math(RowScorer, Comparison):
    """Passes a reply whose final answer, in LaTeX or plain, is equivalent to the expected one."""

    type: Literal["math"] = "math"
    decimals: PositiveInt = 12
    """The places to which decimals must agree."""

    needs = "math_verify", "math"

    def normalise(self, texts: pl.Series) -> pl.Series:
        return narrow(texts).str.strip_chars()

    def run(self, jobs: list[Job]) -> list[Row]:
        # The library's time limit is a signal, which only a process's main thread can receive.
        return in_workers(self.attempt, jobs)

    def mark(self, answer: str, given: list[str]) -> Mark:
        library = require("math_verify", "math")
        logging.getLogger("math_verify").setLevel(logging.ERROR)
        seconds = _SECONDS if threading.current_thread() is threading.main_thread() else None

        def read(text: str) -> list[Any]:
            return list(library.parse(text, parsing_timeout=seconds, raise_on_error=True))

        # Left bare, "2x+1" would be searched for a number, not read as a whole.
        ending = re.sub(_LEAD, "", answer).strip(" *\n.。").removesuffix("です")
        bare = not re.search(f"{_DELIMITED}|{_WORD}|\n", ending)
        try:
            found = read(f"${ending}$" if bare else answer)
            wanted = [read(one if re.search(_DELIMITED, one) else f"${one}$") for one in given]
            if not any(wanted):
                raise ValueError('"expected" cannot be read as mathematics.')
            limits = {"timeout_seconds": seconds, "raise_on_error": True}
            equal = any(library.verify(one, found, self.decimals, **limits) for one in wanted)
        except library.errors.TimeoutException:
            raise TimeoutError(f"comparing the answers took over {_SECONDS} seconds.") from None
        return float(equal), str(found[-1]) if found else "no answer found"
