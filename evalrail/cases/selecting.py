"""Choosing some of a dataset's cases. Those chosen keep their order."""

import polars as pl

from evalrail.cases.dataset import Sample
from evalrail.cases.names import find_field
from evalrail.errors import InputError
from evalrail.files.problems import listed
from evalrail.schemas.case import field, matching
from evalrail.schemas.keys import digests


def filtered(frame: pl.DataFrame, where: dict[str, list[str]], setting: str) -> pl.DataFrame:
    """Keep the cases that match, or raise if none does. `setting` is what to blame."""
    names = {name: find_field(frame, name, setting) for name in where}
    for number, (name, values) in enumerate(where.items()):
        kept = frame.filter(matching({names[name]: values}))
        if kept.is_empty():
            present = frame.select(field(names[name]).drop_nulls().unique(maintain_order=True))
            among = " that the other conditions leave" if number else ""
            raise InputError(
                f'{setting}: no case{among} has {listed(values)} as its "{name}". '
                f"They have: {listed(present.to_series().head(100).to_list()) or 'none'}."
            )
        frame = kept
    return frame


def sampled(frame: pl.DataFrame, sample: Sample) -> pl.DataFrame:
    """Draw by a hash of the seed and the id, so that adding cases changes the draw little.

    Every stratum gets one case if the size allows, and the rest are shared in proportion.
    """
    strata = [
        field(find_field(frame, name, "dataset.sample.by")).alias(str(number))
        for number, name in enumerate(sample.by)
    ]
    rank, size = pl.col("draw").rank("ordinal").over("stratum"), pl.len().over("stratum")
    order = (
        frame.with_row_index()
        .select("index", stratum=pl.struct(strata) if strata else pl.lit(0))
        .with_columns(draw=pl.Series(digests(f"{sample.seed} {id_}" for id_ in frame["id"])))
        .sort(rank > 1, (rank - 0.5) / size, "draw")
    )
    return frame[order["index"].head(sample.size).sort()]
