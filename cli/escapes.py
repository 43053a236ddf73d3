r"""Escapes such as \n in text that was typed in a shell, or between single quotes in a sweep file."""

import re
from typing import Any

from ..engine.errors import UsageError
from ..engine.options import Option
from ..engine.tasks.prompts.row import SETTING_READERS

_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}
_ESCAPE = re.compile(r"(\\\\?)([nrt])")
_LATEX = re.compile(
    r"""\\(?: (?:ne|neq|neg|ni|nu|not|to|top|tt|tau|tag|tan|tanh|tiny) (?![A-Za-z])
            | r[a-z] | rVert | t[a-z]+\{
            | nabla | notin | newline | newcommand | newpage | nmid | nleq | ngeq | nexists | nparallel | nsubset
            | noindent | nonumber | text | times | theta | tilde | tfrac | tbinom | triangle | therefore )""",
    re.VERBOSE,
)
r"""LaTeX commands that begin like an escape. A carriage return before a word is of no use, so any \rword counts."""
_UNCLEAR = re.compile(
    r"""  (["'`]) (?:\\[nrt])+ \1                          # An escape in quotes may be talked about.
        | \b[A-Z]: \\ (?![nrt]+\b|[nrt][A-Z]) \w           # C:\new
        | (?<!\S) (?:\.\.?|~|%\w+%|\\\\\w+) \\ [a-z]{2}    # .\tests and \\server\new
        | \\[nt][a-z][\w-]* \. [a-z]{2,4} \b               # data\train.csv
        | \\[dDsSwW](?![A-Za-z]) | \[\^?(?:\\[nrt])+\]     # A regular expression.
    """,
    re.VERBOSE,
)
"""Text in which a backslash may well be meant as it is."""
_EATEN_BACKSLASH = re.compile(r"[\b]|[\f\r][a-z]|\t(?:imes\b|heta\b|ext[a-z]*\{)|[ $]\n(?:eq|abla)\b")
r"""What TOML makes of \boxed, \frac, \rho, \times and \neq between double quotes."""


def check_backslashes(key: str, value: Any) -> None:
    """Raise UsageError for a sweep file's text in which TOML has read a command or a pattern as an escape."""
    if isinstance(value, list) and key == "template":
        for template in value:
            check_backslashes(key, template)
    if isinstance(value, str) and _EATEN_BACKSLASH.search(value):
        raise UsageError(f"between double quotes, TOML reads a backslash in {key} as an escape; use single quotes.")


def with_escapes_read(option: Option, value: Any) -> Any:
    """Return an option's value with its escapes turned into characters. Only options shown as TEXT have any."""
    if option.flag.metavar != "TEXT" or value is None:
        return value

    if option.name == "stop":
        stops = []
        for typed in value:
            stops += _read_stops(typed)
        return stops
    if isinstance(value, list):
        return [_read_prose(text, option.flag_name) for text in value]
    return _read_prose(value, option.flag_name)


def _read_stops(typed: str) -> list[str]:
    """Return the stop strings in one --stop. A JSON list stands for its texts, as it does in a `stop` column."""
    try:
        stops = SETTING_READERS["stop"](typed, "each stop")
    except ValueError as error:
        raise UsageError(f"--stop: {error}.") from None

    if stops != [typed]:
        return list(stops)
    return [_ESCAPE.sub(_replacement, typed)]


def _read_prose(text: str, flag: str) -> str:
    """Return a text with its escapes read, or raise UsageError if a backslash in it may mean something else."""
    if "\n" in text:  # Whoever could type a real line break has no need of escapes.
        return text

    unescaped = _ESCAPE.sub(_replacement, text)
    has_new_characters = any(unescaped.count(each) > text.count(each) for each in _CHARACTERS.values())
    if has_new_characters and (_UNCLEAR.search(text) or _has_unknown_command(text)):
        raise UsageError(
            rf"It is unclear whether {flag} means a backslash or an escape such as \n. Put the text in a file and "
            "name that: a file's text is sent as it is."
        )
    return unescaped


def _has_unknown_command(text: str) -> bool:
    r"""Return whether a text with LaTeX has a word such as \node, which may also be a line break and "ode"."""
    words = re.finditer(r"(?<=[ $])\\[nt][a-z]{2}", text)
    has_latex = _LATEX.search(text) or re.search(r"\\(?![nrt])[A-Za-z]{2}", text)
    return bool(has_latex) and not all(_LATEX.match(text, word.start()) for word in words)


def _replacement(escape: re.Match[str]) -> str:
    """Return what an escape stands for. A LaTeX command stays, and a doubled backslash becomes a single one."""
    backslashes, letter = escape.groups()
    if _LATEX.match(escape.string, escape.end() - 2):
        return escape[0]
    if len(backslashes) == 2:
        return "\\" + letter
    return _CHARACTERS[letter]
