"""Text with places for a row's cells. Only the template's own braces mean anything: a cell's are text."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import UsageError
from .cells import is_blank, text_of
from .files import File
from .records import folded

log = logging.getLogger(__name__)

_BRACES = re.compile(r'(\{\{|\}\}|\{[^{}"\n]*\}|[{}])')


@dataclass(frozen=True)
class Template:
    _pieces: list[str]
    """One before each name, and one after the last."""
    names: list[str]

    @cached_property
    def keys(self) -> list[str]:
        return list(map(folded, self.names))

    @classmethod
    def of_column(cls, name: str) -> "Template":
        return cls(["", ""], [name])

    @classmethod
    def read(cls, given: str) -> "Template":
        """Parse a template. Text with no brace cannot be one, and so names a file that holds it."""
        if "{" in given:
            if "\\n" in given and "\n" not in given:
                log.warning("--template has a backslash and an n; for a line break, write $'...\\n...' or use a file.")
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

    def fill(self, cells: Mapping[str, Any]) -> str:
        values = [cells[key] for key in self.keys]
        if all(map(is_blank, values)):
            raise ValueError(
                f"{' and '.join(map(repr, dict.fromkeys(self.names)))} is empty; fill it in, or remove the row"
            )
        return self._pieces[0] + "".join(
            text_of(value) + piece for value, piece in zip(values, self._pieces[1:], strict=True)
        )
