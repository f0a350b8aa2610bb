"""The base of everything that a user writes in a suite."""

from collections import Counter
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
    return (getattr(value, "folder", Path()) / Path(value).expanduser()).absolute()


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

    @model_validator(mode="before")
    @classmethod
    def _read(cls, given: Any) -> Any:
        given = cls.expand(given)
        if isinstance(given, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if key not in known:
                    raise ValueError(f'there is no key "{key}". {suggest(str(key), known)}')
        return given

    @classmethod
    def expand(cls, given: Any) -> Any:
        """Turn a short form, such as a bare name, into the mapping that it stands for."""
        return given


def explain(error: ValidationError) -> list[str]:
    """Return one line for each problem, led by its place: `scorers[1].extract: ...`."""
    lines = []
    for problem in error.errors():
        place = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            message = "this key is required. Add it."
        elif problem["type"] == "model_type":
            message = "this should be a mapping of keys to values."
        elif problem["type"] != "value_error":
            message = message.replace("Input should", "this should") + "."
        lines.append(f"{place.lstrip('.')}: {message}" if place else message)
    return lines
