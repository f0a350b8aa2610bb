"""Frozen cases and the record that they passed validation, both shared between runs.

cases/HASH.parquet
validations/KEY.json
"""

from collections.abc import Sequence

import polars as pl

from evalrail.schemas.keys import digest, digest_bytes
from evalrail.schemas.run import CaseSet, Validation
from evalrail.schemas.tables import CASES
from evalrail.store.codec import encode_table, read_record, read_tables, side_by_side, write_record
from evalrail.store.objects import Objects

PART_SIZE = 5000


def content_hash(cases: pl.DataFrame) -> str:
    """Hash cases. Empty columns are left out, so that a new column changes no old hash."""
    filled = [name for name in CASES.polars if cases[name].null_count() < cases.height]
    return digest_bytes(cases.select(filled).write_ndjson().encode())


def describe(cases: pl.DataFrame) -> CaseSet:
    """Name the files that would hold these cases, and write nothing."""
    parts = [content_hash(part) for part in cases.iter_slices(PART_SIZE)]
    return CaseSet(hash=digest(parts), count=cases.height, parts=parts, part_size=PART_SIZE)


class CaseFiles:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def write(self, named: CaseSet, cases: pl.DataFrame) -> None:
        """Write whichever parts the store lacks."""

        def write_part(number: int) -> None:
            key = _part(named.parts[number])
            if not any(self._objects.list(key)):
                part = cases.slice(number * named.part_size, named.part_size)
                self._objects.put(key, encode_table(CASES, part))

        side_by_side(write_part, range(len(named.parts)))

    def read(
        self,
        named: CaseSet,
        start: int = 0,
        stop: int | None = None,
        columns: Sequence[str] | None = None,
    ) -> pl.DataFrame:
        stop = named.count if stop is None else stop
        files = list(map(_part, named.covering(start, stop)))
        cases = read_tables(self._objects, files, CASES, columns)
        return cases.slice(start % named.part_size, stop - start)

    def validation(self, key: str) -> Validation | None:
        return read_record(self._objects, f"validations/{key}.json", Validation)

    def write_validation(self, key: str, validation: Validation) -> None:
        write_record(self._objects, f"validations/{key}.json", validation)


def _part(name: str) -> str:
    return f"cases/{name}.parquet"
