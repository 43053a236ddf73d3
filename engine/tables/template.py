"""Text with places for a row's cells. Only the template's own braces mean anything: a cell's are text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

from ..errors import UsageError
from ..wording import listed
from .cells import is_blank, text_of
from .files import File
from .records import folded

_BRACES = re.compile(r'(\{\{|\}\}|\{[^{}"\n]*\}|[{}])')
_COLONS = (":", "\uff1a")
_SENTENCE_END = r"""(?:[.!?]["'”)]*(?:\s|\Z)|[\u3002\uff01\uff1f])"""
_CLOSING = re.compile(
    rf"""(?: (?!\S*[ ]+[A-Z]) .{{0,80}}? (?:{_SENTENCE_END}|\n)  # The rest of a short sentence or line,
           | [^\w\s]{{1,4}} (?=\s|\Z) )?                         # or else punctuation,
         (?: [ \t]* (?:</[^<>\n]+>|```|"{{3}}) (?=\s|\Z) \n? )*  # and closing tags or fences.
         \s*""",
    re.VERBOSE,
)
"""What follows a cell and belongs to it."""
_LABEL = re.compile(
    r"""(?: ^[ \t]* (?:.{0,60}[:\uff1a] | \#+[ ].{0,60} | <[^/<>\n][^<>\n]*> | ```\w* | "{3}) [ \t]*\n\s* )*
        ^.{0,80}?\Z""",
    re.MULTILINE | re.VERBOSE,
)
"""What introduces a cell: any labels, headings, tags or fences just above it, and the short start of its line."""
_LAST_SENTENCE = re.compile(rf".*{_SENTENCE_END}\s*", re.DOTALL)
_LABEL_CHARS = 200


@dataclass(frozen=True)
class Template:
    _pieces: list[str]
    """One before each name, and one after the last."""
    names: list[str]

    @cached_property
    def keys(self) -> list[str]:
        return list(map(folded, self.names))

    @cached_property
    def columns(self) -> list[str]:
        """The columns from which it takes, such as `parsed` for `{parsed.product}`."""
        return [key.partition(".")[0] for key in self.keys]

    @classmethod
    def of_column(cls, name: str) -> "Template":
        return cls(["", ""], [name])

    @classmethod
    def read(cls, given: str) -> "Template":
        """Parse a template. Text with no brace cannot be one, and so names a file that holds it."""
        if "{" in given:
            return cls._parse(given, "--template")
        if len(given) > 255 or not Path(given).exists():
            raise UsageError("--template is neither a file nor text with a column in it, like 'Sum up: {text}'.")
        return cls._parse(File(Path(given)).text().rstrip("\n"), given)

    @classmethod
    def _parse(cls, text: str, source: str) -> "Template":
        pieces, names, line = [""], [], 1
        for number, part in enumerate(_BRACES.split(text)):
            if number % 2 == 0 or part in ("{{", "}}"):
                pieces[-1] += part[0] if number % 2 else part
            elif name := part[1:-1].strip():
                names.append(name)
                pieces.append("")
            else:
                raise UsageError(f"{source}, line {line}: {part} encloses no column's name; for a brace, write two.")
            line += part.count("\n")
        if not names:
            raise UsageError(f"{source} names no column, so every row would ask the same; add one, like {{text}}.")
        return cls(pieces, names)

    @property
    def source(self) -> str:
        """The text that `read` takes for it."""
        first, *rest = (piece.replace("{", "{{").replace("}", "}}") for piece in self._pieces)
        return first + "".join(f"{{{name}}}{piece}" for name, piece in zip(self.names, rest, strict=True))

    @property
    def own_chars(self) -> int:
        return sum(map(len, self._pieces))

    def parts(self) -> list["Template"]:
        """Cut into what can move: each column with its label, the text between, and a last cue such as `Answer:`."""
        parts, label = [], ""
        for number, piece in enumerate(self._pieces):
            is_last = number == len(self.names)
            if number:
                closing = cast(re.Match[str], _CLOSING.match(piece))[0]
                parts.append(Template([label, closing], [self.names[number - 1]]))
                piece = piece[len(closing) :]
            label = _label(piece) if not is_last or piece.rstrip().endswith(_COLONS) else ""
            texts = [piece.removesuffix(label), label if is_last else ""]
            parts += [Template([text], []) for text in texts if text]
        return parts

    @classmethod
    def joined(cls, parts: Sequence["Template"], order: Sequence[int]) -> "Template":
        """The parts in this order, with a blank line between two that were not neighbours."""
        pieces, names = [""], []
        for number, following in pairwise([*order, len(parts)]):
            first, *rest = parts[number]._pieces
            pieces[-1:] = [pieces[-1] + first, *rest]
            names += parts[number].names
            if following != number + 1:
                pieces[-1] = pieces[-1].rstrip() + ("\n\n" if following < len(parts) else "")
        return cls(pieces, names)

    def fill(self, cells: Mapping[str, Any]) -> str:
        """A ValueError says why these cells make no prompt."""
        try:
            values = [cells[key] for key in self.keys]
        except KeyError as error:
            raise ValueError(f"it has no {self.names[self.keys.index(error.args[0])]!r}") from None
        if values and all(map(is_blank, values)):
            names = [repr(name) for name in dict.fromkeys(self.names)]
            if len(names) == 1:
                raise ValueError(f"{names[0]} is empty; fill it in, or remove the row")
            raise ValueError(f"{listed(names)} are empty; fill them in, or remove the row")
        return self._pieces[0] + "".join(
            text_of(value) + piece for value, piece in zip(values, self._pieces[1:], strict=True)
        )


def _label(text: str) -> str:
    """The end of this text that belongs to the cell after it."""
    end = text[-_LABEL_CHARS:]
    if sentences := _LAST_SENTENCE.match(end):
        end = end[sentences.end() :]
    elif end != text:
        end = end.partition("\n")[2]
    return label[0] if (label := _LABEL.search(end)) else ""
