"""Reading a verdict from what the judge wrote. There is never a default."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pydantic import BaseModel

_OPENING = re.compile(r'\{\s*"')

# Each opening brace costs a parse, so text that is nothing but braces is not searched to its end.
MOST_BRACES = 2000


class Reasoned(BaseModel):
    """An answer of the judge's. Its other fields are what it decided."""

    reason: str | None = None


R = TypeVar("R", bound=Reasoned)


def _agreeing(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key with two values has none: a reply that was quoted without escapes may give either."""
    if len(found := dict(pairs)) == len(pairs):
        return found
    return found | {name: None for name, value in pairs if value != found[name]}


_decoder = json.JSONDecoder(strict=False, object_pairs_hook=_agreeing)


def find_verdict(
    read: Callable[[Any], R], key: str, text: str | None, finish_reason: str | None, graded: str
) -> R:
    """Find the verdict among any preamble or code fence. Raises ValueError if there is not one.

    `read` raises ValueError for an object that is no verdict, and `key` is the deciding key.
    A verdict that also stands in the `graded` text is a quotation, and does not count.
    """
    if finish_reason == "length":
        raise ValueError("the judge was cut off. Raise max_tokens in its params")
    text = (text or "").rpartition("</think>")[2]
    found = list(_verdicts(read, text, nested=False))
    # A reply can spell a key with escapes. One that does not have it is not worth parsing.
    suspect = f'"{key}"' in graded or "\\u00" in graded
    quoted = [verdict for verdict, _ in _verdicts(read, graded, nested=True)] if suspect else []
    own = [verdict for verdict, written in found if verdict not in quoted and written not in graded]
    if not own:
        raise ValueError("the judge gave no readable verdict")
    # Quoted without escapes, a reply can end the judge's object early. The judge's own decision
    # is then left over after it.
    left_over = f'"{key}"' in graded and f'"{key}"' in text.rpartition(found[-1][1])[2]
    if left_over or len({verdict.model_dump_json(exclude={"reason"}) for verdict in own}) > 1:
        raise ValueError("the judge gave two verdicts")
    return own[-1]


def _verdicts(read: Callable[[Any], R], text: str, nested: bool) -> Iterator[tuple[R, str]]:
    position = 0
    for _ in range(MOST_BRACES):
        if not (opening := _OPENING.search(text, position)):
            return
        position = (start := opening.start()) + 1
        try:
            found, end = _decoder.raw_decode(text, start)
            position = position if nested else end
            yield read(found), text[start:end]
        except (ValueError, RecursionError):
            continue
    if not nested:
        raise ValueError("the judge gave no readable verdict")
