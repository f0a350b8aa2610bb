"""The calls that a case expects, and whether arguments fit a pattern of allowed values."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from evalrail.schemas.settings import Settings, Text

_CHOICE = {"one_of", "optional"}


def _is_choice(wanted: Any) -> bool:
    return isinstance(wanted, dict) and bool(wanted) and wanted.keys() <= _CHOICE


def _checked(wanted: Any) -> Any:
    if _is_choice(wanted):
        if not isinstance(wanted.get("one_of", []), list):
            raise ValueError("`one_of` should be a list of the allowed values.")
        if not isinstance(wanted.get("optional", True), bool):
            raise ValueError("`optional` should be true or false.")
    if isinstance(wanted, dict | list):
        for inner in wanted.values() if isinstance(wanted, dict) else wanted:
            _checked(inner)
    return wanted


# At any depth a value stands for itself, unless it is `{one_of: [...], optional: true}`.
Arguments = dict[Text, Annotated[Any, AfterValidator(_checked)]]


class ExpectedCall(Settings):
    """A bare name, or one without `arguments`, allows any."""

    name: Annotated[Text, Field(min_length=1)]
    arguments: Arguments | None = None

    @classmethod
    def expand(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


def misfits(
    got: dict[str, Any], wanted: dict[str, Any], others: bool = False, fold: bool = False
) -> list[str]:
    """Name the arguments that do not fit. `others` allows unlisted ones; `fold` ignores case."""
    wrong = [
        name
        for name, allowed in wanted.items()
        if not (_fits(got[name], allowed, fold) if name in got else _is_optional(allowed))
    ]
    return wrong if others else wrong + [name for name in got if name not in wanted]


def _is_optional(wanted: Any) -> bool:
    return _is_choice(wanted) and bool(wanted.get("optional"))


def _fits(got: Any, wanted: Any, fold: bool) -> bool:
    """1 is 1.0, but neither "1" nor true."""
    if _is_choice(wanted):
        return "one_of" not in wanted or any(_fits(got, one, fold) for one in wanted["one_of"])
    if isinstance(got, dict) and isinstance(wanted, dict):
        return not misfits(got, wanted, fold=fold)
    if isinstance(got, list) and isinstance(wanted, list):
        pairs = zip(got, wanted, strict=False)
        return len(got) == len(wanted) and all(_fits(*pair, fold) for pair in pairs)
    if fold and isinstance(got, str) and isinstance(wanted, str):
        return got.casefold() == wanted.casefold()
    return isinstance(got, bool) == isinstance(wanted, bool) and bool(got == wanted)
