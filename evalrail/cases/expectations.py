"""Running Great Expectations' checks, given by name, on a Polars frame."""

import logging
import re
import threading
import warnings
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from evalrail.cases.dataset import Dataset
from evalrail.cases.names import field_names, find_field
from evalrail.errors import InputError, suggest
from evalrail.files.problems import SHOWN, quoted
from evalrail.schemas import case
from evalrail.schemas.settings import as_list, as_text

Check = dict[str, Any]

# Great Expectations keeps one context for the whole process.
_lock = threading.RLock()

_COLUMN_KEYS = ("column", "column_A", "column_B", "column_list")
_ON_NUMBERS = re.compile(
    r"values_to_be_(between|increasing|decreasing|of_type|in_type_list)"
    r"|_(min|max|mean|median|sum|stdev|quantile_values|z_scores)_|greater_than"
)


@dataclass
class Finding:
    """The result of a user's check. Problems are (row, message), with row -1 for the whole."""

    problems: list[tuple[int, str]] = field(default_factory=list)
    total: int = 0
    warning: str | None = None


def preload() -> None:
    """Import Great Expectations, which takes seconds, at a moment when time is free."""
    with _lock:
        logging.getLogger("great_expectations").setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module="great_expectations")
        warnings.filterwarnings("ignore", message=".*GX Core")
        import great_expectations  # noqa: F401


def as_written(dataset: Dataset | None) -> list[Check]:
    return [_sets_as_text(check) for check in dataset.expectations] if dataset else []


def title(check: Check) -> str:
    columns = [str(name) for key in _COLUMN_KEYS for name in as_list(check.get(key) or [])]
    return f"{_snake(check['type'])}({', '.join(columns)})"


def passes(frame: pl.DataFrame, checks: list[Check]) -> list[bool]:
    results = _results(frame, checks, "BOOLEAN_ONLY")
    if reason := next(filter(None, map(_raised, results)), None):
        raise RuntimeError(f"Great Expectations could not check the cases: {reason}")
    return [bool(result.success) for result in results]


def run(cases: pl.DataFrame, check: Check, setting: str) -> Finding:
    """Run one of the user's checks on the fields that it names."""
    try:
        frame = _columns(cases, check, setting)
        if _ON_NUMBERS.search(_snake(check["type"])):
            frame, strays = _as_numbers(frame, title(check))
            if strays.total:
                return strays
        shape = {"result_format": "SUMMARY", "partial_unexpected_count": SHOWN}
        [result] = _results(frame, [_sets_as_text(check)], shape, f"{setting}: ")
    except InputError as error:
        return Finding([(-1, str(error))], 1)
    if result.success:
        return Finding()
    if reason := _raised(result):
        return Finding([(-1, f"{setting}: {title(check)} could not run: {reason}")], 1)
    return _failure(result.result, check, setting, frame)


def _raised(result: Any) -> str | None:
    """Return the error that a check met. It is given for the whole check or for each metric."""
    infos = [result.exception_info, *result.exception_info.values()]
    reasons = (info.get("exception_message") for info in infos if hasattr(info, "get"))
    return next(filter(None, reasons), None)


def _failure(result: dict[str, Any], check: Check, setting: str, frame: pl.DataFrame) -> Finding:
    rows = result.get("partial_unexpected_index_list") or []
    count = result.get("unexpected_count") or len(rows)
    seen = f"{count:,} of the cases fail it"
    if not rows:
        seen = f"it found {quoted(result.get('observed_value'))}"
    whole = f"{setting}: {title(check)} does not hold: {seen}."
    if str(check.get("severity")).lower() in ("warning", "info"):
        return Finding(warning=whole)
    if not rows:
        return Finding([(-1, whole)], 1)
    problems = []
    for row in rows:
        values = ", ".join("a blank" if v is None else quoted(v) for v in frame.row(row))
        problems.append((row, f"{values} fails {title(check)}. Mend it, or change {setting}."))
    return Finding(problems, count)


def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-zA-Z])(?=[A-Z])", "_", name).lower()


def _sets_as_text(check: Check) -> Check:
    """Fields are compared as text, so that a CSV file's 1 is the suite's 1."""

    def text(value: Any) -> Any:
        return list(map(text, value)) if isinstance(value, list) else as_text(value)

    return {key: text(value) if key.endswith("_set") else value for key, value in check.items()}


def _columns(cases: pl.DataFrame, check: Check, setting: str) -> pl.DataFrame:
    names = [str(name) for key in _COLUMN_KEYS for name in as_list(check.get(key) or [])]
    if not names or "row_condition" in check or "_table_" in _snake(check["type"]):
        names += field_names(cases)
    values = (case.field(find_field(cases, n, setting)).alias(n) for n in dict.fromkeys(names))
    return cases.select(values).select(pl.all().replace("", None))


def _as_numbers(frame: pl.DataFrame, name: str) -> tuple[pl.DataFrame, Finding]:
    """Make numbers of the columns that mostly hold them, and report their other values."""
    strays = Finding()
    for column in frame.get_columns():
        numbers = column.cast(pl.Float64, strict=False).fill_nan(None)
        if 2 * numbers.count() >= column.count():
            rows = (numbers.is_null() & column.is_not_null()).arg_true()
            strays.total += len(rows)
            strays.problems += [
                (row, f"{quoted(column[row])} is not a number, which {name} needs.")
                for row in rows.head(SHOWN)
            ]
            whole = column.cast(pl.Int64, strict=False)
            frame = frame.with_columns(whole if whole.count() == numbers.count() else numbers)
    return frame, strays


def _results(frame: pl.DataFrame, checks: list[Check], shape: Any, lead: str = "") -> list[Any]:
    with _lock:
        preload()
        import great_expectations as gx
        from great_expectations.data_context.types import base

        # The default settings would make a folder for a documentation site.
        config = base.DataContextConfig(
            store_backend_defaults=base.InMemoryStoreBackendDefaults(),
            progress_bars=base.ProgressBarsConfig(globally=False),
            analytics_enabled=False,
        )
        context = gx.get_context(config, mode="ephemeral")
        suite = gx.ExpectationSuite("cases", [_build(check, lead) for check in checks])
        asset = context.data_sources.add_pandas("cases").add_dataframe_asset("cases")
        whole = asset.add_batch_definition_whole_dataframe("all")
        batch = whole.get_batch({"dataframe": frame.to_pandas()})
        results = batch.validate(suite, result_format=shape).results
    # Results come back grouped by column, not in the order given.
    by_type = {r.expectation_config.type: r for r in results if r.expectation_config}
    return [by_type[expectation.expectation_type] for expectation in suite.expectations]


def _build(check: Check, lead: str) -> Any:
    from great_expectations.expectations import registry

    arguments = dict(check)
    name = _snake(arguments.pop("type"))
    known = registry.list_registered_expectation_implementations()
    if name not in known:
        raise InputError(f'{lead}there is no check "{name}". {suggest(name, known)}')
    try:
        return registry.get_expectation_impl(name)(**arguments)
    except (ValueError, TypeError) as error:
        wrong = error.errors() if hasattr(error, "errors") else []
        said = "; ".join(f"{problem['loc'][0]}: {problem['msg']}" for problem in wrong) or error
        raise InputError(f"{lead}{name} cannot take these arguments ({said}).") from None
