"""The Great Expectations suite that cases must pass before any request is sent."""

import polars as pl

from evalrail.cases.dataset import Cases, Dataset
from evalrail.errors import InputError
from evalrail.schemas.keys import digest
from evalrail.schemas.run import Validation

# Raise this when a change here could change a result: it is part of the cache key.
VERSION = 1


def validation_key(cases_hash: str, dataset: Dataset | None) -> str:
    return digest(VERSION, cases_hash, dataset.expectations if dataset else [])


def preload() -> None:
    """Import Great Expectations, which takes seconds, at a moment when time is free."""
    import great_expectations  # noqa: F401


def validate(cases: Cases, dataset: Dataset | None, lacking: pl.Series) -> Validation:
    """Raise InputError with every problem. `lacking` says why a case cannot be graded, if so."""
    import great_expectations as gx
    import great_expectations.expectations as expect

    narrow = cases.frame.select("id", input=pl.col("input").str.strip_chars().str.len_bytes())
    narrow = narrow.with_columns(pl.col("input").fill_null(0), lacking=lacking)
    checks = [
        expect.ExpectTableRowCountToBeBetween(min_value=1),
        expect.ExpectColumnValuesToBeUnique(column="id"),
        expect.ExpectColumnValuesToBeBetween(column="input", min_value=1),
        expect.ExpectColumnValuesToBeNull(column="lacking"),
    ]
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}  # type: ignore[assignment]
    asset = context.data_sources.add_pandas("cases").add_dataframe_asset("cases")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch(
        {"dataframe": narrow.to_pandas()}
    )
    result = batch.validate(gx.ExpectationSuite("cases", checks))
    if not result.success:
        raise InputError(f"{cases.name}: the cases are not valid.")
    return Validation(checks=[check.expectation_type for check in checks])
