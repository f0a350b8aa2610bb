"""A suite, and the part of one that grades."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    model_validator,
)

from evalrail.analysis import Gate
from evalrail.cases import Dataset
from evalrail.cases.perturbations import Perturbations
from evalrail.errors import InputError, suggest
from evalrail.judge import Judge
from evalrail.models import Budget, Model, Prompt
from evalrail.models.secrets import redact
from evalrail.models.spec import Params
from evalrail.models.tools import MAX_STEPS, MaxSteps, Tools
from evalrail.schemas.keys import to_json
from evalrail.schemas.reporting import Reporting
from evalrail.schemas.settings import Text, as_list, explain, repeated
from evalrail.scorers import Rules
from evalrail.suite.document import Document, read_document
from evalrail.suite.variables import expand, use_dotenv


@dataclass(frozen=True)
class SuiteFile:
    """Where a suite came from, which is all that another process needs to load it too."""

    path: Path
    overrides: tuple[str, ...] = ()
    models: tuple[str, ...] = ()


class Grading(Rules):
    """The keys of a suite that a rescoring uses. Loading them needs no model and no model's key."""

    name: Annotated[Text, Field(min_length=1, max_length=80)] = "suite"
    dataset: Dataset | None = None
    judge: Judge | None = None
    allow_truncated: bool = False
    gate: Gate = Field(default_factory=Gate)
    report: Reporting = Field(default_factory=Reporting)
    budget: Budget | None = None

    _file: SuiteFile | None = PrivateAttr(None)
    _written: Document | None = PrivateAttr(None)

    @classmethod
    def load(
        cls,
        path: str | Path,
        overrides: Mapping[str, Any] | Sequence[str] = (),
        models: Sequence[str] = (),
    ) -> Self:
        """Read a suite file, or the suite.yaml in a folder. Raises InputError.

        `overrides` map dotted keys to values, or are `KEY=VALUE` texts. `models` picks the
        suite's models by name; any other name is a LiteLLM model to run in their place.
        """
        path = suite_file(Path(path).expanduser())
        if isinstance(overrides, Mapping):
            overrides = [f"{key}={to_json(value)}" for key, value in overrides.items()]
        overrides, models = as_list(overrides), as_list(models)
        written = read_document(path, overrides)
        use_dotenv(path.absolute().parent)
        written.setdefault("name", default_name(path))
        if models:
            written["models"] = _pick(as_list(written.get("models") or []), models)
        unused = Suite.model_fields.keys() - cls.model_fields.keys()
        written = {k: v for k, v in written.items() if k not in unused and v is not None}
        try:
            suite = cls.model_validate(expand(written))
        except ValueError as error:
            problems = explain(error) if isinstance(error, ValidationError) else [str(error)]
            raise InputError("\n".join(f"{path.name}: {line}" for line in problems)) from None
        suite._file = SuiteFile(path.absolute(), tuple(overrides), tuple(models))
        suite._written = written
        return suite

    @property
    def file(self) -> SuiteFile | None:
        return self._file

    def record(self) -> dict[str, Any]:
        """Return the copy to store: variables unexpanded, secrets redacted, no inline cases."""
        written = dict(self._written or self.model_dump(mode="json", exclude_defaults=True))
        dataset = written.get("dataset")
        if isinstance(dataset, list) or (isinstance(dataset, dict) and "cases" in dataset):
            written["dataset"] = "inline"
        return dict(json.loads(to_json(redact(written))))

    def model_copy(self, **options: Any) -> Self:
        """A changed copy is no longer what its file says."""
        changed = super().model_copy(**options)
        changed._file = changed._written = None
        return changed


class Suite(Grading):
    """What to ask, whom to ask, and how to grade it. `Suite.load` reads one from YAML."""

    dataset: Dataset
    models: Annotated[list[Model], BeforeValidator(as_list), Field(min_length=1)]
    prompt: Prompt = Field(default_factory=Prompt)
    params: Params = Field(default_factory=dict)
    tools: Tools = Field(default_factory=list)
    max_steps: MaxSteps = MAX_STEPS
    perturb: Perturbations = Field(default_factory=list)
    repeats: int = Field(default=1, ge=1, le=10_000)
    shard_size: PositiveInt = 5000

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if name := repeated([model.label for model in self.models]):
            raise ValueError(f'models: two are called "{name}". Give each a `name` of its own.')
        return self

    @model_validator(mode="after")
    def _has_the_variants_it_needs(self) -> Self:
        kinds, limits = [kind.title for kind in self.perturb], self.gate.robustness
        scored = any(scorer.title == "robustness" for scorer in self.scorers)
        if not kinds and (limits or (self.weights.get("robustness") and not scored)):
            place = "gate" if limits else "weights"
            raise ValueError(f"{place}.robustness: there are no variants. Add `perturb: [typos]`.")
        for kind in (kind for kind in (limits.kinds if limits else ()) if kind not in kinds):
            raise ValueError(f'gate.robustness: perturb has no "{kind}". {suggest(kind, kinds)}')
        return self

    def with_models(self, names: Sequence[str]) -> Self:
        """Pick models as `load` does."""
        picked = [Model.model_validate(entry) for entry in _pick(self.models, as_list(names))]
        return self if picked == self.models else self.model_copy(update={"models": picked})

    def resolved_models(self) -> dict[str, Model]:
        """Return the models by name, each with the suite's settings under its own."""
        return {
            model.label: model.model_copy(
                update={
                    "params": self.params | model.params,
                    "prompt": model.prompt.over(self.prompt),
                    "tools": self.tools if model.tools is None else model.tools,
                    "max_steps": model.max_steps or self.max_steps,
                }
            )
            for model in self.models
        }


def suite_file(path: Path) -> Path:
    return path / "suite.yaml" if path.is_dir() else path


def default_name(file: Path) -> str:
    return file.absolute().parent.resolve().name if file.stem == "suite" else file.stem


def _pick(entries: list[Any], names: Sequence[str]) -> list[Any]:
    def name_of(entry: Any) -> str:
        try:
            return Model.model_validate(expand(entry)).label
        except ValueError:
            # It may lack a variable. That matters only if it is picked.
            return str(
                entry.get("name") or entry.get("model") if isinstance(entry, dict) else entry
            )

    known = {name_of(entry): entry for entry in entries}
    return [known.get(name, name) for name in dict.fromkeys(names)]
