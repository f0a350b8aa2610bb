"""The last number in a reply, compared exactly."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import ClassVar, Literal

import polars as pl
from pydantic import NonNegativeFloat

from evalrail.scorers.patterns import last_match
from evalrail.scorers.text import Comparison
from evalrail.scorers.words import beyond_ascii, mend, narrow

# The zeros of the Arabic, Persian, Devanagari, Bengali, Telugu and Thai digits.
_ZEROS = (0x660, 0x6F0, 0x966, 0x9E6, 0xC66, 0xE50)
_DIGITS = {chr(zero + digit): str(digit) for zero in _ZEROS for digit in range(10)}
_SPELLINGS = (
    _DIGITS
    | dict.fromkeys(["{,}", ",\\!"], ",")
    | dict.fromkeys(["\\,", "\xa0", "\u2009", "\u202f", "\\approx", "\\text{", "\\mathbf{"], " ")
    | dict.fromkeys(["\\dfrac", "\\tfrac"], "\\frac")
    | {"\\times": "×", "\\cdot": "×", "\\$": "$", "\u2013": "-"}
    | {"½": " 1/2", "¼": " 1/4", "¾": " 3/4", "⅓": " 1/3", "⅔": " 2/3"}
    # These are kilograms and the like, not thousands.
    | {f"千{unit}": unit for unit in "克米瓦卡焦帕"}
)
_SCALES = (
    {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
    | {"k": 3, "bn": 9, "千": 3, "万": 4, "萬": 4, "百万": 6, "千万": 7}
    | {"亿": 8, "億": 8, "万亿": 12}
)
_SCALE = "|".join(
    (" ?" if len(name) > 2 or not name.isascii() else "") + name + r"(?-u:\b)" * name.isascii()
    for name in sorted(_SCALES, key=len, reverse=True)
)
# As in "$4M". These count only as capitals, since "4m" is a length.
_CAPITALS = {"m": 6, "b": 9}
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
    r"(?:\^[{(]?-?|\\sqrt\s*\{?|√\(?|(?-u:\B)\.|[0-9]+ [0-9]+/|[0-9]+ ?\\frac\{[0-9]+\}\{)?"
    rf"(?:{_CORE})"
    r"(?:(?:[.,:/]| ?× ?|[eE][-+]?|(?: ?[×x*] ?10)?\^[{(]?-?|[万萬亿億千])[0-9]+)*"
    rf"(?:(?: ?[×x*] ?10)?[⁻⁰¹²³⁴-⁹]+| ?π| ?\\pi|[MB](?-u:\b)|(?i:{_SCALE})+)?"
)
_TOKEN = rf"{_QUANTITY}|[A-Za-z](?:\}}?\^\{{?-?|_\{{?)?[0-9]+(?:\.[0-9]+)*"
_IN_A_WORD = "^[A-Za-z][}_^0-9]"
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
        power = int(parts["power"] or 0) + sum((_SCALES | _CAPITALS)[name] for name in names)
        size = (int(parts["whole"] or 0) + top / bottom) * Fraction(10) ** power
        # A number too long to print is too long to be an answer.
        str(size)
    except (ValueError, ZeroDivisionError, KeyError):
        return None
    return -size if parts["minus"] else size


def _tokens(texts: pl.Series) -> pl.Series:
    def respell(some: pl.Series) -> pl.Series:
        some = narrow(some).str.replace_many(_SPELLINGS, leftmost=True)
        return last_match(some, _BOXED).fill_null(some)

    special = beyond_ascii(texts) | texts.str.contains(r"[\\{]")
    return mend(texts, special, respell).str.extract_all(_TOKEN)


def _not_in_words(tokens: pl.Series) -> pl.Series:
    return tokens.list.filter(~pl.element().str.contains(_IN_A_WORD))


@lru_cache(maxsize=65536)
def _lowest_terms(written: str) -> str | None:
    exact = value(written)
    return None if exact is None else str(exact)


def _roughly(terms: pl.Series) -> pl.Series:
    parts = terms.str.splitn("/", 2).struct.unnest().cast(pl.Float64)
    return parts[:, 0] / parts[:, 1].fill_null(1)


class Numeric(Comparison):
    """Passes a reply whose last number, or last boxed one, equals the expected number.

    The comparison is exact unless a tolerance is set. "35%" is 35, and "4 million" is 4000000.
    """

    type: Literal["numeric"] = "numeric"
    tolerance: NonNegativeFloat = 0
    """The largest difference that passes."""
    relative_tolerance: NonNegativeFloat = 0
    """The largest difference that passes, as a share of the expected number."""

    wants: ClassVar[str] = "one number"

    def pick(self, texts: pl.Series) -> pl.Series:
        tokens = _tokens(texts)
        last = tokens.list.last()
        if (words := last.str.contains(_IN_A_WORD).arg_true()).len():
            last.scatter(words, _not_in_words(tokens.gather(words)).list.last())
        return last.str.replace(_LEAD, "")

    def normalise(self, texts: pl.Series) -> pl.Series:
        def lowest_terms(some: pl.Series) -> pl.Series:
            terms = {text: _lowest_terms(text) for text in some.unique().to_list()}
            return some.replace_strict(terms, return_dtype=pl.String)

        # Most answers are whole numbers, which are in lowest terms as they stand.
        return mend(texts, "[^0-9]|^0.", lowest_terms)

    def read_expected(self, texts: pl.Series) -> pl.Series:
        def only_number(some: pl.Series) -> pl.Series:
            found = _not_in_words(_tokens(some))
            return found.list.last().str.replace(_LEAD, "").set(found.list.len() != 1, None)

        return self.normalise(mend(texts, "[^0-9]|^$", only_number))

    def compare(self, pairs: pl.DataFrame) -> pl.Series:
        answers, expected = pairs["answer"], pairs["expected"]
        equal = (answers == expected).fill_null(False)
        if not (self.tolerance or self.relative_tolerance):
            return equal
        got, wanted = _roughly(answers), _roughly(expected)
        allowed = (wanted.abs() * self.relative_tolerance).clip(lower_bound=self.tolerance)
        excess = (got - wanted).abs() - allowed
        # Floats decide all but the answers at the very edge, where 1.1 - 1 would exceed 0.1.
        edge = ~excess.is_finite() | (excess.abs() <= 1e-9 * (got.abs() + wanted.abs()))
        rows = (edge & ~equal).arg_true()
        exactly = [self._near(Fraction(answers[row]), Fraction(expected[row])) for row in rows]
        near = ((excess < 0) | equal).fill_null(False)
        return near.scatter(rows, exactly) if exactly else near

    def _near(self, got: Fraction, wanted: Fraction) -> bool:
        fixed, share = Fraction(repr(self.tolerance)), Fraction(repr(self.relative_tolerance))
        return abs(got - wanted) <= max(fixed, share * abs(wanted))
