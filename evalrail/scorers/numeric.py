"""The last number in a reply, compared exactly."""

import re
from fractions import Fraction
from typing import ClassVar, Literal

import polars as pl
from pydantic import NonNegativeFloat

from evalrail.scorers.patterns import last_match
from evalrail.scorers.text import Comparison
from evalrail.scorers.words import mend, narrow

# The zeros of the Arabic, Persian, Devanagari, Bengali, Telugu and Thai digits.
_ZEROS = (0x660, 0x6F0, 0x966, 0x9E6, 0xC66, 0xE50)
_DIGITS = {chr(zero + digit): str(digit) for zero in _ZEROS for digit in range(10)}
_SPELLINGS = {
    **_DIGITS,
    **dict.fromkeys(["{,}", ",\\!"], ","),
    **dict.fromkeys(["\\,", "\xa0", "\u2009", "\u202f"], " "),
    **dict.fromkeys(["\\dfrac", "\\tfrac"], "\\frac"),
    **{command: " " for command in ("\\approx", "\\text{", "\\mathbf{")},
    **{"\\times": "×", "\\cdot": "×", "\\$": "$", "\u2013": "-"},
    **{"½": " 1/2", "¼": " 1/4", "¾": " 3/4", "⅓": " 1/3", "⅔": " 2/3"},
    # These are kilograms and the like, not thousands.
    **{f"千{unit}": unit for unit in "克米瓦卡焦帕"},
}
_SCALES = {
    **{"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12, "k": 3, "bn": 9},
    **{"千": 3, "万": 4, "萬": 4, "百万": 6, "千万": 7, "亿": 8, "億": 8, "万亿": 12},
}
_SCALE = "|".join(
    rf"{name}(?-u:\b)" if len(name) < 3 and name.isascii() else f" ?{name}"
    for name in sorted(_SCALES, key=len, reverse=True)
)
_BOXED = r"\\boxed\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"

# A stretch of text that is one quantity. It is wider than what `value` can read, so that a time,
# a date, a power or a root is no answer at all, and never its last few digits. It also takes in
# digits that are part of a word, as in m2 or CO2: those begin with a letter and are passed over.
_CORE = (
    r"\\frac\s*(?:\{(?:[^{}]|\{[^{}]*\})*\}\s*\{(?:[^{}]|\{[^{}]*\})*\}|[0-9]{2})"
    r"|[0-9]{1,3}(?: [0-9]{3})+(?-u:\b)|[0-9]+"
)
_QUANTITY = (
    r"(?:USD|EUR|GBP|RMB|Rs\.?|\.\.+|[%)]-|(?-u:\B)-[$€£¥]?)?"
    r"(?:\\sqrt\s*\{?|√\(?|(?-u:\B)\.|[0-9]+ [0-9]+/|[0-9]+ ?\\frac\{[0-9]+\}\{)?"
    rf"(?:{_CORE})"
    r"(?:(?:[.,:/]|[eE][-+]?|(?: ?[×x*] ?10)?\^[{(]?-?|[万萬亿億千])[0-9]+)*"
    rf"(?:(?: ?[×x*] ?10)?[⁻⁰¹²³⁴-⁹]+| ?π| ?\\pi|(?i:{_SCALE})+)?"
)
_TOKEN = rf"{_QUANTITY}|[A-Za-z](?:\}}?\^\{{?-?|_\{{?)?[0-9]+(?:\.[0-9]+)*"
_LEAD = r"^(?:USD|EUR|GBP|RMB|Rs\.?|\.\.+|[%)]-)"

_DECIMAL = r"(?:[0-9]{1,3}(?:(?:,[0-9]{2,3})*,[0-9]{3}|(?: [0-9]{3})+)|[0-9]*)(?:\.[0-9]+)?"
_READABLE = (
    rf"(?P<minus>-)?[$€£¥]?(?:(?P<whole>[0-9]+) (?=[0-9]+/))?(?P<top>{_DECIMAL})"
    rf"(?:/(?P<bottom>{_DECIMAL})|(?:e| ?[×x*] ?10\^[{{(]?)(?P<power>[-+]?[0-9]{{1,3}}))?"
    r"(?P<scale>[^0-9]*)"
)


def value(written: str) -> Fraction | None:
    """Return the exact value of a quantity, or None if it is not plainly one number."""
    written = re.sub(r"(?<=[0-9]) ?(?=\\frac)", " ", written.lower())
    written = re.sub(r"\\frac\s*(?:\{([^{}]+)\}\s*\{([^{}]+)\}?|(.)(.))", r"\1\3/\2\4", written)
    if not (parts := re.fullmatch(_READABLE, written)) or re.match("-?0[0-9]*,", written):
        return None
    try:
        top, bottom = (
            Fraction(re.sub("[, ]", "", n)) for n in (parts["top"], parts["bottom"] or "1")
        )
        names = [parts["scale"]] if parts["scale"] in _SCALES else parts["scale"].split()
        power = int(parts["power"] or 0) + sum(_SCALES[name] for name in names)
        size = (int(parts["whole"] or 0) + top / bottom) * Fraction(10) ** power
        # A number too long to print is too long to be an answer.
        str(size)
    except (ValueError, ZeroDivisionError, KeyError):
        return None
    return -size if parts["minus"] else size


def _quantities(texts: pl.Series) -> pl.Series:
    def respell(some: pl.Series) -> pl.Series:
        some = narrow(some).str.replace_many(_SPELLINGS, leftmost=True)
        return last_match(some, _BOXED).fill_null(some)

    tokens = mend(texts, r"[\\{[^\x00-\x7f]]", respell).str.extract_all(_TOKEN)
    return tokens.list.filter(~pl.element().str.contains("^[A-Za-z][}_^0-9]"))


class Numeric(Comparison):
    """Passes a reply whose last number, or last boxed one, equals the expected number.

    The comparison is exact unless a tolerance is set. "35%" is 35, and "4 million" is 4000000.
    """

    type: Literal["numeric"] = "numeric"
    tolerance: NonNegativeFloat = 0
    relative_tolerance: NonNegativeFloat = 0

    wants: ClassVar[str] = "one number"

    def pick(self, texts: pl.Series) -> pl.Series:
        return _quantities(texts).list.last().str.replace(_LEAD, "")

    def normalise(self, texts: pl.Series) -> pl.Series:
        def lowest_terms(some: pl.Series) -> pl.Series:
            exact = {text: value(text) for text in some.unique()}
            terms = {text: None if n is None else str(n) for text, n in exact.items()}
            return some.replace_strict(terms, return_dtype=pl.String)

        # Most answers are whole numbers, which are in lowest terms as they stand.
        return mend(texts, "[^0-9]|^0.", lowest_terms)

    def read_expected(self, texts: pl.Series) -> pl.Series:
        def only_number(some: pl.Series) -> pl.Series:
            found = _quantities(some)
            return found.list.last().str.replace(_LEAD, "").set(found.list.len() != 1, None)

        return self.normalise(mend(texts, "[^0-9]|^$", only_number))

    def compare(self, pairs: pl.DataFrame) -> pl.Series:
        if not (self.tolerance or self.relative_tolerance):
            return (pairs["answer"] == pairs["expected"]).fill_null(False)
        fixed, share = Fraction(repr(self.tolerance)), Fraction(repr(self.relative_tolerance))

        def near(answer: str, expected: Fraction) -> bool:
            return abs(Fraction(answer) - expected) <= max(fixed, share * abs(expected))

        distinct = pairs.select("answer", "expected").drop_nulls().unique()
        close = pl.Series([near(a, Fraction(e)) for a, e in distinct.rows()], dtype=pl.Boolean)
        distinct = distinct.with_columns(close=close)
        both = pairs.join(distinct, ["answer", "expected"], "left", maintain_order="left")
        return both["close"].fill_null(False)
