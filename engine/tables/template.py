"""A prompt template: text with places for a row's cells. Braces inside a cell are plain text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..wording import counted, listed
from .cells import is_blank, text_of
from .files import InputFile
from .lists import list_in
from .records import field_at, normalize_name

_BRACES = re.compile(r'(\{\{|\}\}|\{[^{}"\n]*\}|[{}])')
"""Matches a doubled brace, a name in braces, or a stray brace."""
_LIST_ENTRY = re.compile(r"(?P<column>.+?)\s*\[\s*(?P<index>-?[0-9]{1,9})\s*\](?:\.(?P<field>[^\[\]]+))?")
"""Matches a name that reaches into a list, such as `choices[0]` or `turns[-1].text`."""
_MAX_FILE_NAME_CHARS = 255
_COLONS = (":", "\uff1a")
_SENTENCE_END = r"""(?:[.!?]["'”)]*(?:\s|\Z)|[\u3002\uff01\uff1f])"""
_CLOSING = re.compile(
    rf"""(?: (?!\S*[ ]+[A-Z]) .{{0,80}}? (?:{_SENTENCE_END}|\n)  # The rest of a short sentence or line,
           | [^\w\s]{{1,4}} (?=\s|\Z) )?                         # or else punctuation,
         (?: [ \t]* (?:</[^<>\n]+>|```|"{{3}}) (?=\s|\Z) \n? )*  # and closing tags or fences.
         \s*""",
    re.VERBOSE,
)
"""The text that follows a cell and belongs to it. It may be empty."""
_LABEL = re.compile(
    r"""(?: ^[ \t]* (?:.{0,60}[:\uff1a] | \#+[ ].{0,60} | <[^/<>\n][^<>\n]*> | ```\w* | "{3}) [ \t]*\n\s* )*
        ^.{0,80}?\Z""",
    re.MULTILINE | re.VERBOSE,
)
"""The text that introduces a cell: labels, headings, tags or fences just above it, and the short start of its line."""
_UP_TO_LAST_SENTENCE_END = re.compile(rf".*{_SENTENCE_END}\s*", re.DOTALL)
_MAX_LABEL_CHARS = 200
_ABSENT = object()


@dataclass(frozen=True)
class Template:
    """Fixed texts that alternate with the names of columns. `Q: {question}?` has the texts `Q: ` and `?`."""

    _texts: list[str]
    """One text before each name, and one after the last."""
    names: list[str]

    @classmethod
    def read(cls, given: str) -> "Template":
        """Parse the value of --template. Text with no brace cannot be a template, so it names a file that holds one.

        Raises:
            UsageError: There is no such file, or the template has a stray brace or names no column.
        """
        if "{" in given:
            return cls._parse(given, "--template")
        if len(given) > _MAX_FILE_NAME_CHARS or not Path(given).exists():
            raise UsageError("--template is neither a file nor text with a column in it, like 'Sum up: {text}'.")
        return cls._parse(InputFile(Path(given)).text().rstrip("\n"), given)

    @classmethod
    def of_column(cls, name: str) -> "Template":
        """Return the template that is just this column."""
        return cls(["", ""], [name])

    @classmethod
    def _parse(cls, source: str, origin: str) -> "Template":
        """Parse a template's source. `origin` is the option or the file that errors name."""
        texts = [""]
        names = []
        line = 1
        for index, token in enumerate(_BRACES.split(source)):
            name = token[1:-1].strip()
            if index % 2 == 0:  # `split` gives the text between the matches at the even indexes.
                texts[-1] += token
            elif token in ("{{", "}}"):
                texts[-1] += token[0]
            elif name:
                names.append(name)
                texts.append("")
            else:
                raise UsageError(f"{origin}, line {line}: {token} encloses no column's name; for a brace, write two.")
            line += token.count("\n")

        if not names:
            raise UsageError(f"{origin} names no column, so every row would ask the same; add one, like {{text}}.")
        return cls(texts, names)

    @cached_property
    def keys(self) -> list[str]:
        """The key of each name, under which a row holds that cell."""
        return [normalize_name(name) for name in self.names]

    @cached_property
    def columns(self) -> list[str]:
        """The key of the column from which each name takes, such as `parsed` for `{parsed.product}`."""
        return [normalize_name(name).partition(".")[0] for name in self.needed_columns]

    @cached_property
    def needed_columns(self) -> list[str]:
        """The name of the column or the field that each name needs, such as `choices` for `{choices[0]}`."""
        return list(map(_without_index, self.names))

    @property
    def opening(self) -> str:
        """The fixed text with which every prompt begins."""
        return self._texts[0]

    def shows(self, column: str) -> bool:
        """Return whether the prompt shows this column, or an entry of its list."""
        return normalize_name(column) in map(normalize_name, self.needed_columns)

    def cells_of(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """Return a row's value for each of the `keys`. Raise ValueError if it lacks one."""
        values = {}
        for name, key in zip(self.names, self.keys, strict=True):
            if key in cells:
                values[key] = cells[key]
            else:
                values[key] = _list_entry(name, cells)
        return values

    @property
    def source(self) -> str:
        """The text that `read` parses into this template."""
        escaped_texts = [text.replace("{", "{{").replace("}", "}}") for text in self._texts]
        source = escaped_texts[0]
        for name, text in zip(self.names, escaped_texts[1:], strict=True):
            source += "{" + name + "}" + text
        return source

    @property
    def own_chars(self) -> int:
        """The length of its fixed text."""
        return sum(map(len, self._texts))

    def fill(self, cells: Mapping[str, Any]) -> str:
        """Return the prompt for a row.

        Raises:
            ValueError: The row lacks one of the columns, all its cells in them are empty, or one is unreadable.
        """
        own_cells = self.cells_of(cells)
        values = [own_cells[key] for key in self.keys]
        if values and all(map(is_blank, values)):
            raise self._empty_row_error()

        pieces = [self._texts[0]]
        for value, text in zip(values, self._texts[1:], strict=True):
            pieces.append(text_of(value))
            pieces.append(text)
        return "".join(pieces)

    def _empty_row_error(self) -> ValueError:
        quoted_names = [repr(name) for name in dict.fromkeys(self.names)]
        if len(quoted_names) == 1:
            return ValueError(f"{quoted_names[0]} is empty; fill it in, or remove the row")
        return ValueError(f"{listed(quoted_names)} are empty; fill them in, or remove the row")

    def parts(self) -> list["Template"]:
        """Cut the template into the parts that could be put in another order.

        A part is a column with the label that introduces it, or the text between two such parts, or a final cue such
        as `Answer:`.
        """
        parts = []
        rest = self._texts[0]
        for name, text_after in zip(self.names, self._texts[1:], strict=True):
            label = _label_at_end(rest)
            closing = _closing_at_start(text_after)
            parts.append(Template([rest.removesuffix(label)], []))
            parts.append(Template([label, closing], [name]))
            rest = text_after.removeprefix(closing)

        cue = ""
        if rest.rstrip().endswith(_COLONS):
            cue = _label_at_end(rest)
        parts.append(Template([rest.removesuffix(cue)], []))
        parts.append(Template([cue], []))
        return [part for part in parts if part.names or part.own_chars]

    @classmethod
    def joined(cls, parts: Sequence["Template"], order: Sequence[int]) -> "Template":
        """Join the parts in this order of their indexes, with a blank line between two that were not neighbours."""
        texts = [""]
        names: list[str] = []
        end = len(parts)
        for index, next_index in pairwise([*order, end]):
            part = parts[index]
            texts[-1] += part._texts[0]
            texts.extend(part._texts[1:])
            names.extend(part.names)

            if next_index != index + 1:
                texts[-1] = texts[-1].rstrip()
                if next_index != end:
                    texts[-1] += "\n\n"
        return cls(texts, names)


def _without_index(name: str) -> str:
    entry = _LIST_ENTRY.fullmatch(name)
    if entry is None:
        return name
    return _without_index(entry["column"])


def _list_entry(name: str, cells: Mapping[str, Any]) -> Any:
    """Return the value that a name such as `choices[0]` stands for, or raise ValueError if the row has none."""
    if normalize_name(name) in cells:
        return cells[normalize_name(name)]
    entry = _LIST_ENTRY.fullmatch(name)
    if entry is None:
        return _field_of(cells, name, name)

    entries = list_in(_list_entry(entry["column"], cells), entry["column"])
    index = int(entry["index"])
    if not -len(entries) <= index < len(entries):
        raise ValueError(f"it has no {name!r}, since the list has {counted(len(entries), 'entry', 'entries')}")
    if entry["field"] is None:
        return entries[index]
    return _field_of(entries[index], entry["field"], name)


def _field_of(cell: Any, path: str, name: str) -> Any:
    value = field_at(cell, path.split("."), default=_ABSENT)
    if value is _ABSENT:
        raise ValueError(f"it has no {name!r}")
    return value


def _closing_at_start(text: str) -> str:
    """Return the start of this text that belongs to the cell before it."""
    closing = _CLOSING.match(text)
    assert closing is not None
    return closing[0]


def _label_at_end(text: str) -> str:
    """Return the end of this text that belongs to the cell after it."""
    ending = text[-_MAX_LABEL_CHARS:]
    whole_sentences = _UP_TO_LAST_SENTENCE_END.match(ending)
    if whole_sentences:
        ending = ending[whole_sentences.end() :]
    elif ending != text:  # Its first line is cut off, and so cannot be a label.
        ending = ending.partition("\n")[2]

    label = _LABEL.search(ending)
    if label is None:
        return ""
    return label[0]
