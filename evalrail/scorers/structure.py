"""Scorers of structured replies: JSON and XML."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import polars as pl
from pydantic import Field, field_validator

from evalrail.errors import InputError
from evalrail.files.text import read_text
from evalrail.files.yaml import parse_yaml
from evalrail.schemas.json_schema import breach, validator
from evalrail.schemas.keys import to_json
from evalrail.schemas.settings import Share, Texts, locate
from evalrail.scorers.rowwise import Mark, RowScorer

_FENCE = r"```[\w+-]*(.*?)```"
_ABSENT = object()


def _no_constant(word: str) -> None:
    raise ValueError(f"{word} is not JSON")


class Structured(RowScorer):
    """Reads a reply, which may be in a code fence: `alone`, `anywhere` in it, or `never`."""

    fence: Literal["alone", "anywhere", "never"] = "alone"
    """Where a code fence may hold the document. `alone`: it is the whole reply."""
    final: bool = True

    def answers(self) -> pl.Expr | None:
        return None

    def parse(self, text: str) -> Any:
        return json.loads(text, parse_constant=_no_constant)

    def check(self, document: Any, given: Any) -> Mark:
        return 1.0, None

    def mark(self, answer: str, given: Any) -> Mark:
        texts = [answer.strip()]
        if self.fence != "never" and (whole := re.fullmatch(_FENCE, texts[0], re.DOTALL)):
            texts.append(whole[1])
        if self.fence == "anywhere":
            texts += re.findall(_FENCE, answer, re.DOTALL)[-1:]
        for text in texts:
            try:
                document = self.parse(text.strip())
            except (ValueError, SyntaxError, RecursionError) as error:
                problem = str(error)
            else:
                return self.check(document, given)
        return 0.0, f"it does not parse: {problem}"


class Json(Structured):
    """Passes a reply that is one JSON value. NaN and Infinity are not JSON."""

    type: Literal["json"] = "json"


class Xml(Structured):
    """Passes a reply that is one well-formed XML document. No external entity is fetched."""

    type: Literal["xml"] = "xml"

    def parse(self, text: str) -> Any:
        from xml.etree.ElementTree import fromstring

        return fromstring(text)


class JsonSchema(Structured):
    """Passes JSON that is valid under `schema`: a mapping, or a JSON or YAML file."""

    type: Literal["json_schema"] = "json_schema"
    schema_: dict[str, Any] = Field(alias="schema")
    """A JSON Schema, or its file. A remote `$ref` is not fetched."""

    @field_validator("schema_", mode="before", json_schema_input_type=dict[str, Any] | str)
    @classmethod
    def _from_file(cls, given: Any) -> Any:
        if not isinstance(given, str | Path):
            return given
        path = locate(given)
        try:
            return parse_yaml(read_text(path), path.name)
        except InputError as error:
            raise ValueError(str(error)) from None

    @classmethod
    def reaches_out(cls, settings: dict[str, Any]) -> str | None:
        return "a file" if isinstance(settings.get("schema"), str) else None

    @cached_property
    def _text(self) -> str:
        return to_json(self.schema_)

    def prepare(self) -> None:
        try:
            validator(self._text)
        except ValueError as error:
            raise InputError(str(error)) from None

    def check(self, document: Any, given: Any) -> Mark:
        problem = breach(self._text, document)
        return float(problem is None), problem


class JsonFields(Structured):
    """Scores the share of the expected JSON's fields that the reply has with the same value.

    Other fields in the reply do not count. A list is one field. 1 equals 1.0, but not "1" or true.
    """

    type: Literal["json_fields"] = "json_fields"
    fields: Texts | None = None
    """The fields to compare. Default: all that `expected` has."""
    case_sensitive: bool = False
    """Letter case counts."""
    fence: Literal["alone", "anywhere", "never"] = "anywhere"
    threshold: Share = 1.0

    wants: ClassVar[str] = "a JSON object with the fields to compare"

    def answers(self) -> pl.Expr:
        return pl.col("expected")

    def parse(self, text: str) -> Any:
        return json.loads(text, parse_float=Decimal, parse_constant=_no_constant)

    def read_expected(self, texts: pl.Series) -> pl.Series:
        def usable(text: str) -> bool:
            try:
                return bool(self._wanted(text))
            except (ValueError, RecursionError):
                return False

        return pl.Series([text if usable(text) else None for text in texts], dtype=pl.String)

    def check(self, document: Any, given: list[str]) -> Mark:
        marks = []
        for wanted in map(self._wanted, given):
            wrong = [
                ".".join(path)
                for path, value in wanted.items()
                if not same(_at(document, path), value, self.case_sensitive)
            ]
            marks.append((1 - len(wrong) / len(wanted), ", ".join(wrong)))
        score, names = max(marks)
        return score, f"wrong or missing: {names}" if names else None

    def _wanted(self, expected: str) -> dict[tuple[str, ...], Any]:
        def chosen(path: tuple[str, ...]) -> bool:
            dotted = ".".join(path) + "."
            return not self.fields or dotted.startswith(tuple(f"{name}." for name in self.fields))

        return {path: v for path, v in _leaves(self.parse(expected)) if path and chosen(path)}


def same(got: Any, wanted: Any, case_sensitive: bool = True) -> bool:
    """Compare two JSON values. Unlike in Python, true is not 1."""
    if isinstance(got, dict) and isinstance(wanted, dict):
        alike = got.keys() == wanted.keys()
        return alike and all(same(got[key], wanted[key], case_sensitive) for key in got)
    if isinstance(got, list) and isinstance(wanted, list):
        alike = len(got) == len(wanted)
        return alike and all(same(a, b, case_sensitive) for a, b in zip(got, wanted, strict=True))
    if isinstance(got, str) and isinstance(wanted, str) and not case_sensitive:
        return got.casefold() == wanted.casefold()
    return isinstance(got, bool) == isinstance(wanted, bool) and bool(got == wanted)


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _leaves(inner, (*path, key))
    else:
        yield path, value


def _at(document: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        document = document.get(key, _ABSENT) if isinstance(document, dict) else _ABSENT
    return document
