"""The suite file: loading, inheritance and variables."""

from evalrail.suite.suite import Grading, Suite

__all__ = ["Grading", "Suite"]
