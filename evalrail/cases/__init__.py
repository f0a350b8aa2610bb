"""Reading and validating datasets."""

from evalrail.cases.dataset import Cases, Dataset
from evalrail.cases.reading import read_cases

__all__ = ["Cases", "Dataset", "read_cases"]
