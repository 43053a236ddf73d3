r"""Escapes such as \n in text that was typed in a shell, or between single quotes in a sweep file."""

import inspect
import re
from typing import Any, get_args

from ..engine.errors import UsageError
from ..engine.tasks.prompts.row import READERS

_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}
_ESCAPE = re.compile(r"(\\\\?)([nrt])")
_LATEX = re.compile(
    r"""\\(?: (?:ne|neq|neg|ni|nu|not|rm|to|top|tt|tau|tag|tan|tanh|ref|rho|tiny) (?![A-Za-z])
            | nabla | notin | newline | newcommand | newpage | nmid | nleq | ngeq | nexists | nparallel | nsubset
            | noindent | nonumber | right | rangle | rceil | rfloor | rvert | rbrace | rbrack
            | text | times | theta | tilde | tfrac | tbinom | triangle | therefore )""",
    re.VERBOSE,
)
_UNCLEAR = re.compile(r"""(["'`])(?:\\[nrt])+\1|\b[A-Z]:\\(?![nrt]+\b|[nrt][A-Z])\w""")
"""An escape in quotes may be talked about, and one after a drive's letter may be part of a Windows path."""


def as_meant(option: inspect.Parameter, value: Any) -> Any:
    """Return an option's value with its escapes read. Only options whose help shows TEXT have any."""
    takes_text = any(getattr(note, "metavar", None) == "TEXT" for note in get_args(option.annotation))
    if not takes_text or value is None:
        return value
    flag = "--" + option.name.replace("_", "-")
    if option.name == "stop":
        return [stop for typed in value for stop in _stops(typed)]
    if isinstance(value, list):
        return [_prose(text, flag) for text in value]
    return _prose(value, flag)


def _stops(typed: str) -> list[str]:
    """A JSON list stands for its texts, as it does in a `stop` column."""
    try:
        stops = READERS["stop"](typed, "each stop")
    except ValueError as error:
        raise UsageError(f"--stop: {error}.") from None
    if stops != [typed]:
        return list(stops)
    return [_ESCAPE.sub(_character, typed)]


def _prose(text: str, flag: str) -> str:
    """Whoever wrote a real line break has no need of escapes, so such a text stays as it is."""
    if "\n" in text:
        return text
    unescaped = _ESCAPE.sub(_character, text)
    has_new_characters = any(unescaped.count(each) > text.count(each) for each in _CHARACTERS.values())
    if has_new_characters and _UNCLEAR.search(text):
        raise UsageError(
            rf"It is unclear whether {flag} means a backslash or an escape such as \n. Put the text in a file and "
            "name that, or write two backslashes for one."
        )
    return unescaped


def _character(escape: re.Match[str]) -> str:
    backslashes, letter = escape.groups()
    if _LATEX.match(escape.string, escape.end() - 2):
        return escape[0]
    if len(backslashes) == 2:
        return "\\" + letter
    return _CHARACTERS[letter]
