"""How large a user's file may be. docs/datasets.md states these."""

from typing import Any

FILE_BYTES = 2_000_000_000
CELL_BYTES = 50_000_000
DEPTH = 100
# The values that a YAML file's aliases may stand for, all told.
ALIASED_VALUES = 10_000_000

TOO_BIG = f"this holds more than {FILE_BYTES // 10**9} GB. Split it, and name the parts by a glob."
TOO_LONG = f"a value is longer than {CELL_BYTES // 10**6} MB. Shorten it."
TOO_DEEP = f"values are nested more than {DEPTH} deep. Flatten them."


def too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(DEPTH + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return False
        level = [v for item in nested for v in (item.values() if isinstance(item, dict) else item)]
    return True
