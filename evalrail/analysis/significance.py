"""Tests of a paired change, and corrections for making many."""

from collections.abc import Sequence
from math import sqrt

import numpy as np
from numpy.typing import NDArray

DRAWS = 20_000
# With this many different sizes of change, their signed sum is as good as normal.
MANY_SIZES = 200


def sign_flip(changes: NDArray[np.float64]) -> tuple[float, float]:
    """Return the one-sided p-values of a drop and of a rise, given each unit's change.

    Where all changes are of one size this is McNemar's exact test. Otherwise it is seeded.
    """
    # scipy.stats would take a second to import.
    from scipy.special import bdtr, ndtr

    changes = changes[np.abs(changes) > 1e-9]
    sizes, counts = np.unique(np.abs(changes).round(9), return_counts=True)
    if len(sizes) < 2:
        flips, rises = len(changes), int((changes > 0).sum())
        return float(bdtr(rises, flips, 0.5)), float(bdtr(flips - rises, flips, 0.5))
    total = changes.sum()
    if len(sizes) > MANY_SIZES:
        z = total / sqrt((changes**2).sum())
        return float(ndtr(z)), float(ndtr(-z))
    signs = 2 * np.random.default_rng(0).binomial(counts, 0.5, (DRAWS, len(sizes))) - counts
    gaps = ((signs * sizes).sum(axis=1) - total).round(5)
    return float((gaps <= 0).sum() + 1) / (DRAWS + 1), float((gaps >= 0).sum() + 1) / (DRAWS + 1)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that a level bounds the chance of any false alarm among them."""
    order = np.argsort(p_values)
    steps = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [min(1.0, float(p)) for p in steps[order.argsort()]]


def benjamini_hochberg(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that a level bounds the expected share of false alarms."""
    order = np.argsort(p_values)[::-1]
    scaled = np.take(p_values, order) * len(order) / np.arange(len(order), 0, -1)
    return [float(p) for p in np.minimum.accumulate(scaled)[order.argsort()]]
