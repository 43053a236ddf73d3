"""One way to write what replies and right answers write in several, such as LaTeX and plain text."""

import re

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
