"""A Hugging Face dataset, from the hub or a folder."""

from functools import partial
from pathlib import PurePath
from typing import Any

from evalrail.cases.dataset import Dataset
from evalrail.cases.sources import Part
from evalrail.errors import InputError, NotFoundError, suggest
from evalrail.files.arrow_rows import BATCH, arrow_rows
from evalrail.files.extras import require
from evalrail.files.source import Rows


def hub_part(dataset: Dataset, name: str) -> Part:
    try:
        library = require("datasets", "huggingface")
    except InputError as error:
        raise InputError(f"dataset.huggingface: {error}") from None
    # Left on, every load is reported to Hugging Face, even that of a local folder.
    library.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    library.disable_progress_bars()
    library.logging.set_verbosity(library.logging.CRITICAL)
    try:
        loaded = library.load_dataset(
            name, dataset.config, split=dataset.split, revision=dataset.revision
        )
    except Exception as error:
        # The library, the hub's client and each format's reader all raise their own kinds.
        kind = NotFoundError if isinstance(error, FileNotFoundError) else InputError
        said = " ".join(f"{error} {error.__cause__ or ''}".split())
        mend = "Check the name, `config`, `split` and `revision`; a private one needs HF_TOKEN."
        raise kind(f"dataset.huggingface: {name} could not be loaded ({said}). {mend}") from None
    if isinstance(loaded, dict):
        if len(loaded) > 1:
            hint = suggest("", loaded)
            raise InputError(f"dataset.split: {name} has several splits, so name one. {hint}")
        [loaded] = loaded.values()
    labels = {
        column: feature.names
        for column, feature in loaded.features.items()
        if isinstance(feature, library.ClassLabel)
    }
    shown = PurePath(name).name if PurePath(name).is_absolute() else name
    return Part(shown, partial(_rows, loaded, labels, shown))


def _rows(loaded: Any, labels: dict[str, list[str]], name: str) -> Rows:
    """Yield rows with each class label by its name. An unlabelled row's is stored as -1."""
    for line, row in arrow_rows(loaded.with_format("arrow").iter(BATCH), name):
        for column, names in labels.items():
            row[column] = None if row[column] in (None, -1) else names[row[column]]
        yield line, row
