"""JSON Schemas for editors: a suite or a service's config as it may be written.

A file may be only a part of a whole that `extends` makes, so no key is required but those of a
scorer or a perturbation. Rules that tie keys together are left to `evalrail check`.
"""

import ast
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from evalrail.judge.criteria import Rubric
from evalrail.models import Prompt
from evalrail.models.tools import Tool
from evalrail.schemas.settings import Settings, as_text

_TEXT = {"type": "string"}
_NULL = {"type": "null"}
_VARIABLE = _TEXT | {"pattern": r"\$\{\w+", "patternErrorMessage": "This is not a valid value."}
EXTENDS = "A file to start from. Mappings merge, and lists replace."


def json_schema(kind: type[Settings]) -> JsonSchemaValue:
    """Return the schema of a file that holds a `Suite` or a `Service`."""
    schema = kind.model_json_schema(schema_generator=_AsWritten)
    keys = {"extends": _TEXT | {"description": EXTENDS}} | schema["properties"]
    # At the top, a key with no value counts as left out.
    schema["properties"] = {key: _or(keys[key], _NULL) for key in keys}
    return {"$schema": "http://json-schema.org/draft-07/schema#"} | schema


@cache
def descriptions(kind: type) -> dict[str, str]:
    """Return the docstrings of a class's fields. Pydantic would read them in every process."""
    found: dict[str, str] = {}
    for base in reversed(kind.__bases__):
        found |= descriptions(base) if issubclass(base, Settings) else {}
    [defined] = ast.parse(inspect.getsource(kind)).body
    for pair in pairwise(getattr(defined, "body", ())):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


class _AsWritten(GenerateJsonSchema):
    """Learns the short forms by trying them on the loader's own functions."""

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        made = super().generate_inner(schema)
        return _or(made, _VARIABLE) if any(map(_is_narrow, _forms(made))) else made

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        made = super().tuple_schema(schema)
        # Editors read draft 7, which has no `prefixItems`.
        return {"items" if key == "prefixItems" else key: value for key, value in made.items()}

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchemaValue:
        return dict(_TEXT)

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        # An editor writes the default when it completes a key, so it must be one to write.
        if isinstance(schema.get("default"), str | int | float):
            return super().default_schema(schema)
        return self.generate_inner(schema["schema"])

    def function_before_schema(
        self, schema: core_schema.BeforeValidatorFunctionSchema
    ) -> JsonSchemaValue:
        made, read = super().function_before_schema(schema), schema["function"]["function"]
        if read is as_text:
            return made | {"type": ["string", "number", "boolean"]}
        expanded = _tried(read, "text")
        if expanded == ["text"]:
            return _or(made, made["items"])
        return _or(made, _TEXT) if isinstance(expanded, dict) else made

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        made = super().model_schema(schema)
        kind: Any = schema["cls"]
        keys = made["properties"]
        for name, field in kind.model_fields.items():
            if text := descriptions(kind).get(name):
                keys[field.alias or name] |= {"description": text}
                if "Default:" in text:
                    keys[field.alias or name].pop("default", None)
        if "type" in keys:
            return made | {"required": sorted({"type", *made.get("required", ())})}
        made.pop("required", None)
        _add_other_forms(kind, keys)
        short = _tried(kind.expand, "text"), _tried(kind.expand, [])
        names = dict.fromkeys(name for form in short if isinstance(form, dict) for name in form)
        return _or(made, *(f for name in names for f in _forms(keys[name]) if f != _NULL))


def _add_other_forms(kind: type, keys: dict[str, JsonSchemaValue]) -> None:
    """Add what `expand` takes in a mapping, which trying could not find."""
    if kind is Prompt:
        for role in list(keys):
            keys[f"{role}_file"] = _or(
                _TEXT | {"description": f"A file that holds `{role}`."}, _NULL
            )
    elif kind is Tool:
        inner = {"type": "object", "properties": dict(keys), "additionalProperties": False}
        keys["type"] = {"const": "function", "description": "As OpenAI writes a tool."}
        keys["function"] = inner | {"description": "The tool's keys, as OpenAI nests them."}
    elif kind is Rubric:
        named = {"type": "object", "additionalProperties": _or(keys["criteria"]["items"], _NULL)}
        keys["criteria"] = _or(keys["criteria"], named)


def _is_narrow(form: JsonSchemaValue) -> bool:
    """Whether this is a single value that `${VAR}` may stand for, but would not fit."""
    limited = form.keys() & {"const", "enum", "pattern"}
    return bool(limited) or form.get("type") in ("integer", "number", "boolean")


def _tried(read: Callable[..., Any], sample: Any) -> Any:
    with suppress(Exception):
        return read(sample)
    return None


def _forms(schema: JsonSchemaValue) -> list[JsonSchemaValue]:
    bare = {key: schema[key] for key in schema if key not in ("description", "default")}
    return list(bare["anyOf"]) if bare.keys() == {"anyOf"} else [bare]


def _or(schema: JsonSchemaValue, *others: JsonSchemaValue) -> JsonSchemaValue:
    """Allow more forms, and keep the description where an editor looks for it."""
    forms = _forms(schema)
    if not (more := [form for other in others for form in _forms(other) if form not in forms]):
        return schema
    notes = {key: schema[key] for key in ("description", "default") if key in schema}
    return notes | {"anyOf": forms + more}
