"""95% confidence intervals."""

from math import sqrt

from evalrail.schemas.summary import Interval

Z = 1.96


def wilson(rate: float, size: float) -> Interval:
    """Wilson's interval. It is written out because importing SciPy's would take a second."""
    spread = Z**2 / size
    centre = (rate + spread / 2) / (1 + spread)
    half = Z * sqrt(rate * (1 - rate) / size + spread / (4 * size)) / (1 + spread)
    return (0.0 if rate == 0 else centre - half), (1.0 if rate == 1 else centre + half)
