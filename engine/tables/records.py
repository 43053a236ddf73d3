"""Defines what every form of table has in common: rows of cells, under names that match in any case and spacing.

A column's key is its name in a normal form, such as `max_tokens` for `Max Tokens`. Cells are looked up by key.
"""

import logging
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice
from textwrap import shorten
from typing import Any

from ..errors import UsageError
from ..streaming.tables import StreamedTable
from ..wording import WarnOnce
from .cells import is_blank, unreadable_parts
from .columns import ColumnFilter, collect_columns

log = logging.getLogger(__name__)

_TOTAL = re.compile(r"\s*((grand |sub-?)?total[es]?|sum(me)?|gesamt(summe|ergebnis)?|totaal)\s*:?\s*", re.IGNORECASE)
"""The label of a spreadsheet's last row that only sums the others."""


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return the key of a column's name, so that `Max tokens ` and `max_tokens` are the same column."""
    lower_case = unicodedata.normalize("NFKC", name).casefold()
    words = lower_case.replace("-", " ").replace("_", " ").split()
    if not words:
        return name.strip()

    key = "_".join(words)
    if name.startswith("_"):
        return "_" + key
    return key


def quote_names(names: Iterable[str]) -> str:
    """Quote and join some names for a message, and shorten the list if it is long."""
    quoted = ", ".join(repr(name[:40]) for name in names)
    return shorten(quoted, 200, placeholder=" ...") or "none"


def field_at(value: Any, path: Sequence[str], default: Any = None) -> Any:
    """Return the field that these names lead to inside a cell, or `default`. Names match as those of columns do."""
    for name in path:
        if not isinstance(value, dict):
            return default
        if name in value:
            value = value[name]
            continue

        fields_by_key = {normalize_name(field_name): inner for field_name, inner in value.items()}
        if normalize_name(name) not in fields_by_key:
            return default
        value = fields_by_key[normalize_name(name)]
    return value


@dataclass(frozen=True)
class NeededColumns:
    """The columns that a command needs from a table: all those of any one alternative."""

    alternatives: Sequence[Sequence[str]]

    def met_by(self, names: Iterable[str]) -> bool:
        """Return whether a table with these columns will do."""
        return self.fewest_missing(names) == 0

    def fewest_missing(self, names: Iterable[str]) -> int:
        """Return how many columns these names lack of the alternative to which they come closest."""
        present_keys = set(map(normalize_name, names))
        return min(len(set(map(normalize_name, wanted)) - present_keys) for wanted in self.alternatives)

    def keys_among(self, names: Iterable[str]) -> list[str]:
        """Return the keys of the first alternative that these columns meet, or no keys if they meet none."""
        present_keys = set(map(normalize_name, names))
        for wanted in self.alternatives:
            keys = list(map(normalize_name, wanted))
            if present_keys.issuperset(keys):
                return keys
        return []

    def field_paths(self) -> list[list[str]]:
        """Return the parts of each needed name, such as `user.name`, that may lead to a field inside a cell."""
        return [name.split(".") for name in self._all_names() if "." in name]

    def describe_missing(self, names: Sequence[str]) -> str:
        """Say which column a header with these names lacks, and which of its names may be a slip for that one."""
        names_by_key = {normalize_name(name): name.strip() for name in names if name.strip()}
        missing_by_alternative = []
        for wanted in self.alternatives:
            missing_by_alternative.append([name for name in wanted if normalize_name(name) not in names_by_key])
        missing = min(missing_by_alternative, key=len)[0]

        unneeded_keys = names_by_key.keys() - set(map(normalize_name, self._all_names()))
        nearest = get_close_matches(normalize_name(missing), list(unneeded_keys), n=1)
        if nearest:
            return f"there is no column {missing!r} ({names_by_key[nearest[0]]!r} is the nearest)"
        return f"there is no column {missing!r} (it has {quote_names(names_by_key.values())})"

    def __str__(self) -> str:
        phrases = []
        for names in self.alternatives:
            if len(names) > 1:
                phrases.append(f"the columns {quote_names(names)}")
            else:
                phrases.append(f"the column {quote_names(names)}")
        return " or ".join(phrases)

    def _all_names(self) -> list[str]:
        """Return the names in all the alternatives, each once."""
        names: list[str] = []
        for wanted in self.alternatives:
            names.extend(wanted)
        return list(dict.fromkeys(names))


class MissingColumnError(UsageError):
    """A table lacks a needed column. The message has no full stop, so that a command can add how to mend it."""


@dataclass(frozen=True, slots=True)
class InputRecord:
    """One row of a user's table."""

    number: int
    """The line or row at which it begins, as an editor or a spreadsheet counts."""
    cells: dict[str, Any]
    """Its cells, by the keys of their columns. `cells.py` says what a cell can be."""
    fault: str | None = None
    """Why the row is damaged, if it is. Its cells are then those that could be made out, and must not be sent."""

    def check(self) -> None:
        """Raise ValueError if the row is damaged."""
        if self.fault:
            raise ValueError(self.fault)

    @property
    def is_blank(self) -> bool:
        return not self.fault and all(map(is_blank, self.cells.values()))


class InputTable(ABC):
    """A user's table, which can be read from the top any number of times. Each form of file has a subclass.

    Args:
        name: What messages call the table.
        needs: The columns that it must have.
    """

    unit = "line"
    """What a row's number counts: `line` or `row`."""
    keeps_blank_rows = True
    """Whether a row of nulls is a row like any other. In a CSV file or a sheet, a blank row is only layout."""
    limit: int | None = None
    """The most rows to read. A command may set it."""
    json_columns: frozenset[str] = frozenset(
        {"body", "chat_template_kwargs", "json_schema", "logit_bias", "tool_choice", "tools"}
    )
    """The keys of the columns that are sent as JSON. They must not gain the nulls with which Arrow pads a struct."""
    hidden_rows: Sequence[int] = ()
    """The numbers of the rows that are left out because a sheet hides them, in ascending order."""
    hidden_columns: Collection[str] = ()
    """The keys of the columns that a sheet hides."""
    solved_columns: Collection[str] = ()
    """If the table is a run's results, the keys of the columns that its study made of the replies."""

    def __init__(self, name: str, needs: NeededColumns) -> None:
        self.name = name
        self.needs = needs
        self.spellings: dict[str, str] = {}
        """Each column's name as the file spells it, by key. In JSON, more columns appear as the rows are read."""
        self._warn = WarnOnce(log)

    @abstractmethod
    def _read_rows(self) -> Iterator[InputRecord]:
        """Yield every row from the top, including damaged and blank ones."""

    def all_records(self) -> Iterator[InputRecord]:
        """Yield the rows from the top, including damaged ones.

        Raises:
            UsageError: The table has no rows.
        """
        records = self._read_rows()
        if not self.keeps_blank_rows:
            records = (record for record in records if not record.is_blank)

        last_record = None
        for record in islice(records, self.limit):
            last_record = record
            yield record

        if last_record is None:
            raise UsageError(f"{self.name} has no rows; put one on each line below the header.")
        self._warn_if_total(last_record)

    def records(self) -> Iterator[InputRecord]:
        """Yield the rows from the top, for a command that cannot do without any of them.

        Raises:
            UsageError: The table has no rows, or a row is damaged or lacks a needed column.
        """
        for record in self.all_records():
            with self.at(record.number):
                record.check()
                for part in unreadable_parts(record.cells):
                    if not part.is_object:
                        raise ValueError(part.reason)
            self._require_columns(record)
            yield record

    def columns(self, leave_out: Collection[str], bulky: Collection[str] = ()) -> StreamedTable:
        """Return the table as typed columns, each named by its key.

        Args:
            leave_out: The keys of the columns that are not wanted.
            bulky: The keys of the columns that are left out too if they hold too much text.
        """
        rows = (record.cells for record in self.all_records())
        return collect_columns(rows, ColumnFilter(leave_out, bulky))

    def place(self, number: int) -> str:
        """Return how a message names a row, such as `in.csv, line 7`."""
        return f"{self.name}, {self.unit} {number}"

    @contextmanager
    def at(self, number: int) -> Iterator[None]:
        """Turn a ValueError in the block into a UsageError that begins with the place of this row."""
        try:
            yield
        except ValueError as error:
            raise UsageError(f"{self.place(number)}: {error}.") from None

    def _require_columns(self, record: InputRecord) -> None:
        """Check that a row has the needed columns. Only a form in which each row names its own columns needs this."""

    def _register_columns(self, names: Iterable[str]) -> list[str]:
        """Note the spellings of these columns, and return their keys. A blank name has an empty key.

        Raises:
            ValueError: Two of the names have the same key.
        """
        keys = []
        spellings_seen: dict[str, str] = {}
        for name in names:
            key = normalize_name(name)
            if key and key in spellings_seen:
                raise ValueError(f"the column {spellings_seen[key]!r} appears twice; rename or remove one")
            spellings_seen[key] = self.spellings.setdefault(key, " ".join(name.split()))
            keys.append(key)
        return keys

    def _register_unnamed_column(self, position: int, keys: Collection[str]) -> str:
        """Name a column that has no name, such as the index that pandas writes, and avoid the other `keys`."""
        name = f"column_{position + 1}"
        while name in keys:
            name += "_"
        return self.spellings.setdefault(name, name)

    def _warn_if_total(self, last_record: InputRecord) -> None:
        for cell in last_record.cells.values():
            if isinstance(cell, str) and _TOTAL.fullmatch(cell):
                self._warn(
                    f"{self.place(last_record.number)} says {cell.strip()!r}, and counts as a row; "
                    "remove it if it only sums the others."
                )
                return
