"""The option that a reply to a multiple-choice question settles on."""

from typing import ClassVar, Literal

import polars as pl

from evalrail.scorers.text import Comparison
from evalrail.scorers.words import narrow

_DECOR = r"""[*_`$"'()\[\]{}（）【】「」]"""
_FILLER = rf"(?:\s|{_DECOR}|[:：=]|-\s|\\text(?:bf)?|(?i-u:option|choice|letter)s? |选项|選項)"
_LABEL = (
    rf"(?:(?i-u:answer|(?:correct|right|best) (?:option|choice|one)|my choice)s?{_DECOR}*"
    r"(?i-u:(?: is| are| (?:would|should|must|will) be)(?:,? (?:therefore|clearly|actually),?)?)?"
    r"|(?-u:\b)(?:I|I'd|I'll|I will|I would|[Ww]e) (?:pick|choose|select|go with)"
    rf"|\\boxed){_FILLER}+|<answer>"
    r"|(?:(?:答案|正[确確]的?[选選][项項]|正解|答え|解答|回答)(?:[应應][该該]?)?[是为為选選は]?、?"
    rf"|(?:^|故|[应應]|我|所以|因此)[选選][择擇]?){_FILLER}*"
)
# A line that begins "Answer:" replaces earlier answers, even if it names no option.
_HEADING = rf"(?m:^){_DECOR}*(?:(?i-u:(?:final )?answer)|答案){_DECOR}*[:：]{_FILLER}*"

_OR = r"(?:[ ,()*]or[ (*](?:maybe |perhaps |possibly )?| OR |/|或者?|または|か)"
_AND = r"(?:[ ,)*]and[ (*]|[,，、&和与及と])"
_GAP = rf"(?:{_DECOR}|[ ,，])*"
# "(B) Paris or (C) Rome" hedges as "B or C" does.
_JOIN = rf"(?:{_GAP}(?:{_OR}|{_AND}){_GAP}|[.)] [^\n.,]{{1,40}} or \()"
_END = r"(?:$|[^A-Za-z0-9'+#-]|'(?:$|[^a-z])|-(?:$|\s))"
# A, I and small letters are also words. They are options only where no word could stand.
_NO_WORD = (
    r"(?:$|[^A-Za-z0-9'+#. -]|['.](?:$|[^a-z])"
    r"| +(?:$|[^A-Za-z0-9 ]|(?:because|since|as|is|based)(?-u:\b)))"
)
_OPTIONS = rf"(?:[A-Za-z]{_JOIN})*(?:[B-HJ-Z]{_END}|(?:[A-Za-z]|[A-H]{{2,8}}){_NO_WORD})"

# These look like statements of a choice, and say the opposite.
_DISOWNED = (
    r"(?i-u:(?:wrong|incorrect) (?:answer|option|choice|one)"
    r"|answer [a-z] is (?:wrong|incorrect|not))"
    r"|[错錯][误誤]的?答案|不正[确確]"
)
_STATEMENT = f"{_HEADING}(?:{_OPTIONS})?|(?:{_LABEL}){_OPTIONS}"
_LEAD = f"^(?:{_HEADING}|{_LABEL})"
# With no label, the options must open the reply and be set off from whatever follows them.
_OPENING = (
    rf"^{_FILLER}*(?:[A-Za-z]{_JOIN})*(?:[A-Za-z]|[A-H]{{2,8}})"
    rf"(?:{_DECOR}*(?:\s*$|\n|[。：、]|[.:](?:$|\s)"
    r"| is (?:the )?(?:correct|right|best)|です)|[)）*])"
)
_ANOTHER = rf"\n(?:{_DECOR}|[ -])*[A-Z][.):）：、]"
_LETTERS = r"(?-u:\b)(?:[A-Za-z]|[A-H]{2,8})(?-u:\b)"


class Choice(Comparison):
    """Passes a reply whose last stated choice is exactly the expected option or options.

    A choice is stated after a label such as "Answer:", or opens the reply. A capital letter
    anywhere else is never taken for one, and "B or C" is no choice.
    """

    type: Literal["choice"] = "choice"

    wants: ClassVar[str] = 'an option\'s letter, or several as in "B,D"'

    def pick(self, texts: pl.Series) -> pl.Series:
        text, stated = pl.col("text"), pl.col("stated")
        frame = narrow(texts).str.replace_all(_DISOWNED, "…").to_frame("text")
        frame = frame.with_columns(stated=text.str.extract_all(_STATEMENT).list.last())
        # A reply that lists the options one by one has not chosen the first.
        opening = pl.when(~text.str.contains(_ANOTHER)).then(text.str.extract(_OPENING, 0))
        said = frame.select(pl.coalesce(stated.str.replace(_LEAD, ""), opening)).to_series()
        return _options(said.set(said.str.contains(f"{_OR}{_GAP}[A-Za-z]").fill_null(False), None))

    def read_expected(self, texts: pl.Series) -> pl.Series:
        plain = rf"^{_GAP}(?:[A-Za-z](?:{_GAP}{_AND}?{_GAP}(?-u:\b)[A-Za-z])*|[A-H]+){_GAP}\.?\s*$"
        return _options(narrow(texts).str.extract(plain, 0))

    def score(self, answer: pl.Expr, expected: pl.Expr) -> pl.Expr:
        return answer == expected


def _options(said: pl.Series) -> pl.Series:
    """Return the letters that stand by themselves in a text, in order: "B,D"."""
    distinct = said.drop_nulls().unique()
    letters = distinct.str.replace_all("_", " ").str.extract_all(_LETTERS).list.join("")
    ordered = letters.str.to_uppercase().str.extract_all(".").list.sort().list.join(",")
    return said.replace(distinct, ordered).replace("", None)
