"""Deciding whether two answers are the same. Only what cannot change an answer's meaning is ignored."""

import re
import unicodedata
from decimal import Decimal

_Rules = list[tuple[re.Pattern[str], str]]

_SCRIPT_DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺₀₁₂₃₄₅₆₇₈₉", "0123456789-+0123456789")
_SUPERSCRIPT = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺]+")
_SUBSCRIPT = re.compile("[₀-₉]+")

_NUMBER_RULES: _Rules = [
    (re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u2009\u202f])(?=\d{3}(?!\d))"), ","),
    (re.compile(r"\u2212|(?<![^\s(*${=])\u2013(?=\$?\d)"), "-"),
]
_FORMULA_RULES: _Rules = [
    (re.compile(r"\\(?:left|right|displaystyle)(?![A-Za-z])|\\!"), ""),
    (re.compile(r"\\[,;: ]"), " "),
    (re.compile(r"\\(?:text|textbf|mathrm|mathbf|ce)\{([^{}]*)\}"), r"\1"),
    (re.compile(r"\\[dt]frac"), r"\\frac"),
    (re.compile(r"\\frac(\d)(\d)"), r"\\frac{\1}{\2}"),
    (re.compile(r"(\d) ?(?=\\frac\{\d+\}\{\d+\})"), r"\1 "),  # The whole part of a mixed number.
    (re.compile(r"\\frac\{(-?\d+)\}\{(\d+)\}(?![\w\\(^])"), r"\1/\2"),
    (re.compile(r"\^(?:\\circ|\{\\circ\})"), "°"),
    (re.compile(r"\\%|(?<=\d) per ?cent\b"), "%"),
    (re.compile(r"\\pi(?![A-Za-z])"), "π"),
    (re.compile(r"\\sqrt ?(\d)(?!\d)"), r"√\1"),
    (re.compile(r"\\sqrt\{(\d+)\}(?!\d)"), r"√\1"),
    (re.compile(r"\^\{([-+])\}|\^([-+])\Z"), r"\1\2"),  # The charge of an ion.
    (re.compile(r"([_^])\{(-?\d+|[A-Za-z](?=\}(?![A-Za-z])))\}(?!\d)"), r"\1\2"),
    (re.compile(r"(?:(?<=[A-Z)])|(?<=[A-Z][a-z]))_(?=\d)"), ""),  # H_2O is H2O.
]

_NUMBER = re.compile(
    r"[-+]?(?:(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
)
_DOLLAR_OR_PERCENT_SIGN = re.compile(r"\A([-+]?)\\?\$ ?|(?<=\d) ?[$%]\Z")
_WRAPPERS = (
    ("**", "**"), ("*", "*"), ("`", "`"), ('"', '"'), ("'", "'"), ("$", "$"), ("«", "»"),
    (r"\(", r"\)"), (r"\[", r"\]"), (r"\boxed{", "}"), (r"\text{", "}"), (r"\textbf{", "}"),
)  # fmt: skip
_MAX_WRAPPERS = 8
_CLOSING_PUNCTUATION = re.compile(r"(?:(?<=[^.])[.,;:\u3002]|(?<=[^\W\d_]{2})!)\Z")
"""An ellipsis and a factorial are part of the answer."""
_OPTION_IN_BRACKETS = re.compile(r"\(?([A-Za-z])\)|\[([A-Za-z])\]")

_SAME_CHARACTER = str.maketrans("\u2212\u2018\u2019\u2032“”\u2033\u00b5", "-'''\"\"\"\u03bc")
"""The minus sign, curly quotes, primes and the micro sign."""
_OTHER_WIDTH_OR_LIGATURE = re.compile("[\uff01-\uffee\ufb00-\ufb06]+")

_CASE_MATTERS = r"""
      \\[A-Za-z]+                                                # \Delta and \delta
    | (?<!\w) [\u0391-\u03c9] (?![\u0370-\u03ff])                # a Greek letter as a symbol
    | (?: (?<=\d) | (?<=\d[ ]) ) [mM] (?=(?:Wh?|[VAJNgms\u03a9]|Pa|Hz|eV)\b)  # 5 mW and 5 MW
    | (?: (?<=\d[kKMGT]) | (?<=\d[ ][kKMGT]) ) [bB] (?=(?:ps)?\b)             # 5 Mb and 5 MB
    | \A (?:CO|CN|CS|HF|HO|HS|NH|PO) \Z                          # the molecule CO and the element Co
"""
_CASE_IN_TEXT = re.compile(f"({_CASE_MATTERS})", re.VERBOSE)
_CASE_IN_FORMULA = re.compile(rf"({_CASE_MATTERS} | (?<![A-Za-z]) [A-Za-z] (?![A-Za-z]))", re.VERBOSE)
_FORMULA = re.compile(r"[=^\\]|\w ?[+*] ?\w|\b[A-Za-z]'*\(")
_IDLE_SPACE = re.compile(r"(?<!\w) | (?!\w)|(?<=\d) (?=\D)")
"""A space between two words or two numbers keeps them apart, as in 1 1/2."""
_LEADING_THE = re.compile(r"\A[Tt]he (?=[^\W\d_]{2})")
_LATIN_ACCENTS = re.compile("(?<=[A-Za-z])[\u0300-\u036f]+")
_MIN_NAME_CHARACTERS = 5
_TRUTH_VALUES = {"true": "yes", "false": "no"}


def is_right(predicted: str, gold: str) -> bool:
    """Say whether a predicted answer is this right answer.

    A name may differ in its accents, as Sao Paulo does from São Paulo. In any other word an accent can change the
    meaning, as in `si` and `sí`. A right answer counts as a name if each of its words begins with a capital, and it
    has five characters or more.
    """
    if comparable(predicted) == comparable(gold):
        return True
    is_name = gold.istitle() and len(gold) >= _MIN_NAME_CHARACTERS
    return is_name and comparable(_without_accents(predicted)) == comparable(_without_accents(gold))


def comparable(answer: str) -> str | Decimal:
    """Return a value that is equal for answers that mean the same. 1,000 is 1000.0, but 007 is not 7."""
    bare = undecorated(with_plain_formulas(answer))
    amount = _DOLLAR_OR_PERCENT_SIGN.sub(r"\1", bare)
    if _NUMBER.fullmatch(amount):
        return Decimal(amount.replace(",", ""))
    text = _IDLE_SPACE.sub("", _without_case(_LEADING_THE.sub("", bare)))
    return _TRUTH_VALUES.get(text, text)


def undecorated(answer: str) -> str:
    """Return the answer without closing punctuation, or quotes and emphasis that enclose all of it."""
    text = _OTHER_WIDTH_OR_LIGATURE.sub(lambda run: unicodedata.normalize("NFKC", run[0]), answer)
    text = unicodedata.normalize("NFC", text).translate(_SAME_CHARACTER)
    text = " ".join(text.split())
    for _ in range(_MAX_WRAPPERS):
        text = _CLOSING_PUNCTUATION.sub("", text).rstrip()
        inner = _unwrapped(text)
        if not inner:
            break
        text = inner
    option = _OPTION_IN_BRACKETS.fullmatch(text)
    if option:
        return option[1] or option[2]
    return text


def with_plain_numbers(text: str) -> str:
    """Return the text with a comma between thousands and a hyphen for a minus sign, as patterns expect them."""
    return _rewritten(text, _NUMBER_RULES)


def with_plain_formulas(answer: str) -> str:
    r"""Return the answer without what only affects its typesetting: \dfrac{3}{4} becomes 3/4, and x² becomes x^2."""
    text = _SUPERSCRIPT.sub(lambda run: "^{" + run[0].translate(_SCRIPT_DIGITS) + "}", answer)
    text = _SUBSCRIPT.sub(lambda run: "_{" + run[0].translate(_SCRIPT_DIGITS) + "}", text)
    text = _rewritten(with_plain_numbers(text), _FORMULA_RULES)
    return " ".join(text.split())


def _rewritten(text: str, rules: _Rules) -> str:
    for pattern, replacement in rules:
        text = pattern.sub(replacement, text)
    return text


def _without_accents(text: str) -> str:
    return _LATIN_ACCENTS.sub("", unicodedata.normalize("NFD", text))


def _unwrapped(text: str) -> str | None:
    """Return what stands inside a pair of quotes or other marks that encloses the whole text, or None."""
    for opening, closing in _WRAPPERS:
        if text.startswith(opening) and text.endswith(closing):
            return text[len(opening) : -len(closing)].strip()
    return None


def _without_case(text: str) -> str:
    """Return the text in lower case, except where case has a meaning. `casefold` would turn Maße into Masse."""
    pattern = _CASE_IN_TEXT
    if _FORMULA.search(text):
        pattern = _CASE_IN_FORMULA
    parts = pattern.split(text)
    parts[::2] = [part.lower() for part in parts[::2]]
    return "".join(parts)
