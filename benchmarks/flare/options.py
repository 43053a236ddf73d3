"""The options and presets of `fanshot flare`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ...engine.errors import UsageError, unknown
from ...engine.options import Flag, Options
from ...engine.tasks.options import split_lists
from .languages.language import Language
from .languages.own import own_language
from .prompts import TEMPLATES

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},  # The defaults are already the paper's grid.
    "pilot": {"languages": ["dyck-2-3,majority"], "prompts": ["immediate"], "templates": ["all"], "tests": 50},
}
_NUMBER_LIMIT = 2**31

_List = list[str] | None


class Axes(Options):
    """The options that say which cells a sweep has. A list may be given by repeating its flag, or with commas."""

    languages: Annotated[_List, Flag("Such as first,dyck-2-3, or folders in --data. [default: all 18]", "A,B")] = None
    encodings: Annotated[_List, Flag("many-one, one-one, one-many-2 to one-many-5. [default: all]", "A,B")] = None
    prompts: Annotated[_List, Flag("immediate, reasoning, probability. [default: the first two]", "A,B")] = None
    templates: Annotated[
        _List, Flag("Wordings: built-in names, `all` six, or files.", "A,B", short_name="--template")
    ] = None
    shots: Annotated[_List, Flag("Examples in a prompt. [default: 100]", "N,N")] = None
    seeds: Annotated[_List, Flag("Repeat each cell with these fresh draws.", "N,N")] = None
    vary: Annotated[_List, Flag("What --seeds draws: examples, order, symbols. [default: all]", "A,B")] = None
    tests: Annotated[int | None, Field(ge=1), Flag("Test strings in a cell. [default: 100]", "N")] = None
    negatives: Annotated[str | None, Flag("all, or near-miss for edited members only.", "KIND")] = None

    def arguments(self, preset: str | None) -> dict[str, Any]:
        """Return the keywords for a `Sweep`. An option that is given replaces what the preset says."""
        if preset is not None and preset not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        if self.vary and not self.seeds:
            raise UsageError("--vary says what --seeds draws afresh; give --seeds too, such as 1,2,3.")

        given = {name: value for name, value in self.model_dump().items() if value}
        if preset is not None:
            given = PRESETS[preset] | given
        return {name: _parse_axis(name, value) for name, value in given.items()}


def _parse_axis(name: str, value: Any) -> Any:
    if name == "templates":
        return _parse_templates(value)
    if name == "shots":
        return _parse_numbers(value, "--shots", minimum=1)
    if name == "seeds":
        return _parse_numbers(value, "--seeds", minimum=0)
    if isinstance(value, list):
        return split_lists(value)
    return value


def _parse_templates(texts: list[str]) -> list[str]:
    names: list[str] = []
    for name in split_lists(texts, at_spaces=False):  # A template may be a file, with spaces in its name.
        if name == "all":
            names += TEMPLATES.built_in
        else:
            names.append(name)
    return names


def _parse_numbers(texts: list[str], flag: str, minimum: int) -> list[int]:
    numbers = []
    for text in split_lists(texts):
        if not (text.isdecimal() and minimum <= int(text) < _NUMBER_LIMIT):
            raise UsageError(f"{flag} takes whole numbers from {minimum} up, not {text!r}.")
        numbers.append(int(text))
    return numbers


class OwnLanguage(Options):
    """The options that define a language of the user's own."""

    regex: Annotated[str | None, Flag("Your own language, as a regular expression.", "PATTERN")] = None
    checker: Annotated[Path | None, Flag("Your own language, as a function accepts(symbols).", "FILE.py")] = None
    alphabet: Annotated[str | None, Flag("The symbols for --regex or --checker.", "'A B'")] = None

    def language(self) -> Language | None:
        """Return the language, or None if none of the options is given."""
        return own_language(self.regex, self.checker, self.alphabet)
