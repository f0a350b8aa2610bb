"""How much two lists of words have in common, row for row, as F1 and ROUGE measure it."""

from typing import Any

import polars as pl


def f_measure(shared: pl.Series, said: pl.Series, wanted: pl.Series) -> pl.Series:
    """Return the harmonic mean of the shares that `shared` words are of each side."""
    return 2 * shared / (said.list.len() + wanted.list.len()).clip(lower_bound=1)


def shared_words(said: pl.Series, wanted: pl.Series) -> pl.Series:
    """Count the words that both lists have, each as often as the list that has it less."""
    import numpy as np

    # A word's key is its row and then its hash, so one sort brings the equal words of every row
    # together. Grouping by the two takes three times as long.
    row_bits = len(said).bit_length()
    starts = np.arange(len(said), dtype=np.uint64) << (64 - row_bits)

    def keys(words: pl.Series) -> Any:
        hashes = words.explode(empty_as_null=False).hash().to_numpy() >> row_bits
        return np.repeat(starts, words.list.len().to_numpy()) | hashes

    given = np.sort(keys(said))
    distinct, times = np.unique(keys(wanted), return_counts=True)
    found = given.searchsorted(distinct, "right") - given.searchsorted(distinct)
    rows = (distinct >> (64 - row_bits)).astype(np.int64)
    return pl.Series(np.bincount(rows, np.minimum(found, times), len(said)))


def words_of(pairs: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
    answer, wanted = pairs["answer"].fill_null(""), pairs["expected"].str.split(" ")
    # A reply that lacks a one-word answer scores 0 at any length, so it need not be split.
    holds = answer.str.contains(pl.lit(pairs["expected"]), literal=True)
    return answer.set((wanted.list.len() == 1) & ~holds, "").str.split(" "), wanted
