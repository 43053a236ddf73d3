"""The value of `--choices`: a column that holds each row's options, or one list for all rows."""

import json
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

from ....errors import UsageError
from ....tables.cells import is_blank, text_of
from ....tables.lists import list_in
from ....tables.records import normalize_name
from ....tables.template import Template


@dataclass(frozen=True)
class Choices:
    """Where a row's options come from. Either `column` or `entries` is set."""

    column: str | None = None
    entries: Sequence[str | Template] = ()
    """Each option's text, or the template that makes it from the row."""
    has_bare_words: bool = False
    """Whether the entries were given with commas between them, as columns' names might be by mistake."""

    @classmethod
    def read(cls, given: str | Sequence[str]) -> Self:
        """Read a list, a list as JSON, texts with commas between them, or else a column's name."""
        if not isinstance(given, str):
            return cls(entries=_checked(given))
        if given.lstrip().startswith("["):
            try:
                return cls(entries=_checked([text_of(entry) for entry in list_in(given, "--choices")]))
            except ValueError as error:
                raise UsageError(f"{error}.") from None
        if "," not in given:
            return cls(column=given.strip())

        entries: list[str | Template] = []
        for entry in _checked([text.strip() for text in given.split(",")]):
            if "{" in entry:
                entries.append(Template.read(entry))
            else:
                entries.append(entry)
        return cls(entries=entries, has_bare_words=True)

    def refuse_column_names(self, column_keys: Container[str], templates: Sequence[Template]) -> None:
        """Refuse options that are all names of columns, unless they are letters under which the prompt shows those."""
        names = [entry for entry in self.entries if isinstance(entry, str) and normalize_name(entry) in column_keys]
        if not self.has_bare_words or len(names) < len(self.entries):
            return
        are_shown = all(template.shows(name) for template, name in product(templates, names))
        if are_shown and all(len(name) == 1 for name in names):
            return
        cells = ",".join(f"{{{name}}}" for name in names)
        raise UsageError(
            f"--choices lists the names of columns. To score their cells, give '{cells}'; "
            f"to score these very words, give '{json.dumps(names, ensure_ascii=False)}'."
        )

    @property
    def needed_columns(self) -> list[str]:
        if self.column:
            return [self.column]
        names = []
        for entry in self.entries:
            if isinstance(entry, Template):
                names += entry.needed_columns
        return names

    @property
    def fixed_options(self) -> list[str]:
        """The options if they are the same for every row, and otherwise none."""
        if self.needed_columns:
            return []
        return self.of_row({})

    def of_row(self, cells: Mapping[str, Any]) -> list[str]:
        """Return a row's options. Blank ones at the end are left out, as where a sheet has room for more.

        Raises:
            ValueError: The row has fewer than two options, or an empty one between others.
        """
        if self.column:
            options = _options_in(cells.get(normalize_name(self.column)), self.column)
        else:
            options = [_filled(entry, cells) for entry in self.entries]

        while options and is_blank(options[-1]):
            options.pop()
        if len(options) < 2:
            raise ValueError("it has fewer than two options")
        if any(map(is_blank, options)):
            raise ValueError("one of its options is empty")
        return options


def _checked(entries: Sequence[str]) -> list[str]:
    if len(entries) < 2 or any(map(is_blank, entries)):
        raise UsageError(f"--choices must list two or more texts, none of them empty, not {json.dumps(entries)[:80]}.")
    return list(entries)


def _options_in(cell: Any, column: str) -> list[str]:
    """Return the texts of a list, or of an object such as {"A": "ice", "B": "iron"}."""
    if isinstance(cell, dict):
        entries = list(cell.values())
    else:
        entries = list_in(cell, column)
    if any(isinstance(entry, dict | list) for entry in entries):
        raise ValueError(f"the options in {column!r} are not texts; name the field that has them, like {column}.text")
    return [text_of(entry) for entry in entries]


def _filled(entry: str | Template, cells: Mapping[str, Any]) -> str:
    if isinstance(entry, str):
        return entry
    if all(is_blank(cells.get(normalize_name(name))) for name in entry.needed_columns):
        return ""
    return entry.fill(cells)
