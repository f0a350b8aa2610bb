"""The terminal. Results go to standard output; progress, notes and errors to standard error."""

import json
import re
import sys
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@cache
def console(stderr: bool = False) -> "Console":
    """Markup is off, so that no text from a case or a reply is ever taken for it."""
    from rich.console import Console

    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = 200
    return made


def plain(text: object, longest: int | None = None) -> str:
    """Make text harmless to a terminal. With `longest`, fit it on a line, keeping both ends."""
    shown = str(text)
    if longest and len(shown := " ".join(shown.split())) > longest:
        shown = f"{shown[: longest // 2 - 2]} … {shown[1 - longest // 2 :]}"
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], shown.replace("\r\n", "\n"))


def say(text: object = "", style: str | None = None, stderr: bool = False) -> None:
    console(stderr).print(plain(text), style=style, soft_wrap=True)


def table(*headers: str, left: int = 1) -> "Table":
    """Return a table without lines, whose first `left` columns are text and the rest figures."""
    from rich.table import Table

    made = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
    for number, header in enumerate(headers):
        made.add_column(
            plain(header), justify="left" if number < left else "right", overflow="fold"
        )
    return made


def show_table(grid: "Table") -> None:
    """Print a table without the spaces that pad its lines to the right edge."""
    with console().capture() as captured:
        console().print(grid)
    print(re.sub(r"(?m) +$", "", captured.get()), end="")


def print_json(result: Any) -> None:
    """Print records, or a list or mapping of them."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(result, inf_nan_mode="null"), indent=2))


def complain(error: Exception) -> None:
    say(error, "red", stderr=True)
    if "--json" in sys.argv:
        print_json({"error": str(error)})
