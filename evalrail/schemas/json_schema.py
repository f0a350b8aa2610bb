"""Checking values against a user's JSON Schema."""

import json
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=4096)
def validator(schema: str) -> Any:
    """Raise ValueError, led by the place in the schema, if it is not a valid one."""
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    read = json.loads(schema)
    if isinstance(read, dict) and not isinstance(read.get("$schema", ""), str):
        raise ValueError("schema.$schema: this should be a draft's address. Mend the schema.")
    kind = validator_for(read)
    try:
        kind.check_schema(read)
    except SchemaError as error:
        place = error.json_path.replace("$", "schema", 1)
        raise ValueError(f"{place}: {error.message}. Mend the schema.") from None
    # With an empty registry, a `$ref` to an address is an error and not a download.
    return kind(read, registry=Registry(), format_checker=kind.FORMAT_CHECKER)


def breach(schema: str, value: Any) -> str | None:
    """Say where and how a value first breaks a schema, if it does."""
    problem = next(validator(schema).iter_errors(value), None)
    return f"{problem.json_path}: {problem.message}" if problem else None
