"""A model that takes a second look at what the rules failed."""

from evalrail.judge.judge import Judge

__all__ = ["Judge"]
