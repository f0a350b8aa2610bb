"""The base of everything that a user writes in a suite."""

import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from evalrail.errors import suggest


class Sourced(str):
    """Text from a suite file, which knows its folder and the variables that filled it."""

    folder: Path = Path()
    variables: tuple[str, ...] = ()


class Written(float):
    """A decimal number that prints as its author wrote it: 1.10 is not the text "1.1"."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number

    def __str__(self) -> str:
        return self.text


def as_text(value: Any) -> Any:
    """Return a number or a truth value as it was written, and anything else unchanged."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, int | float) else value


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def repeated(names: list[str]) -> str | None:
    """Return the first name that is given twice."""
    return next((name for name, times in Counter(names).items() if times > 1), None)


def locate(value: Any) -> Any:
    """Return a path taken from the folder of the file that holds it."""
    if not isinstance(value, str | Path):
        return value
    if "\0" in str(value):
        raise ValueError("a path cannot hold a NUL character. Put backslashes in single quotes.")
    # Path.expanduser raises for a name such as ~draft.csv.
    expanded = os.path.expanduser(value)  # noqa: PTH111
    return (getattr(value, "folder", Path()) / expanded).absolute()


Text = Annotated[str, BeforeValidator(as_text)]
Texts = Annotated[list[Text], BeforeValidator(as_list)]
Share = Annotated[float, Field(ge=0, le=1)]
LocalPath = Annotated[Path, BeforeValidator(locate)]


class Settings(BaseModel):
    """A frozen part of a suite. Unknown keys are refused, with a suggestion."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        hide_input_in_errors=True,
    )

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        given = cls.expand(given)
        if isinstance(given, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if key not in known:
                    raise ValueError(f'there is no key "{key}". {suggest(str(key), known)}')
        try:
            return validate(given)
        except (RecursionError, OverflowError, SyntaxError):
            # How `re` and Jinja say that something is past their own limits.
            raise ValueError("a pattern or template is too complex. Simplify it.") from None
        except OSError as error:
            raise ValueError(f"a path cannot be used: {error.strerror}.") from None

    @classmethod
    def expand(cls, given: Any) -> Any:
        """Turn a short form, such as a bare name, into the mapping that it stands for."""
        return given


_PLAINLY = {
    "missing": "this key is required. Add it.",
    "model_type": "this should be a mapping of keys to values.",
    "dict_type": "this should be a mapping of keys to values.",
    "path_type": "this should be a file's path.",
    "string_type": "this should be text.",
}


def explain(error: ValidationError) -> list[str]:
    """Return one line for each problem, led by its place: `scorers[1].extract: ...`."""
    lines = []
    for problem in error.errors():
        place = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in problem["loc"])
        if problem["type"] == "value_error":
            message = problem["msg"].removeprefix("Value error, ")
        else:
            usual = re.sub(r"^\w+ should", "this should", problem["msg"]) + "."
            message = _PLAINLY.get(problem["type"], usual).replace(" after validation", "")
        lines.append(f"{place.lstrip('.')}: {message}" if place else message)
    return lines
