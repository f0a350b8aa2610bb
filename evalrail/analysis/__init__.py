"""Statistics, summaries and gates over stored scores."""

from evalrail.analysis.gate import Gate

__all__ = ["Gate"]
