"""When two answers are the same. Only what cannot change an answer's meaning is ignored."""

import re
import unicodedata
from decimal import Decimal

from .notation import with_plain_formulas

_NUMBER = re.compile(
    r"[-+]?(?:(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
)
_DOLLARS = re.compile(r"\A([-+]?)\\?\$ ?|(?<=\d) ?\$\Z")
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
_TRUTH_VALUES = {"true": "yes", "false": "no"}


def comparable(answer: str) -> str | Decimal:
    """Return a value that is equal for answers that mean the same. 1,000 is 1000.0, but 007 is not 7."""
    bare = undecorated(with_plain_formulas(answer))
    amount = _DOLLARS.sub(r"\1", bare)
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


def _unwrapped(text: str) -> str | None:
    for opening, closing in _WRAPPERS:
        if text.startswith(opening) and text.endswith(closing):
            return text[len(opening) : -len(closing)].strip()
    return None


def _without_case(text: str) -> str:
    """`casefold` would make Maße the same as Masse."""
    pattern = _CASE_IN_TEXT
    if _FORMULA.search(text):
        pattern = _CASE_IN_FORMULA
    parts = pattern.split(text)
    parts[::2] = [part.lower() for part in parts[::2]]
    return "".join(parts)
