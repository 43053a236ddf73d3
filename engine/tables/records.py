"""What every form of table has in common: rows of cells under names that match in any case and spacing."""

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
from .columns import Selection, collect_columns

log = logging.getLogger(__name__)

_TOTAL = re.compile(r"\s*((grand |sub-?)?total[es]?|sum(me)?|gesamt(summe|ergebnis)?|totaal)\s*:?\s*", re.IGNORECASE)


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """`Max tokens ` and `max_tokens` are one column."""
    words = unicodedata.normalize("NFKC", name).casefold().replace("-", " ").replace("_", " ").split()
    return ("_" if name.startswith("_") else "") + "_".join(words) if words else name.strip()


@dataclass(frozen=True)
class Needs:
    """The columns that a reader wants: all those of any one alternative."""

    alternatives: Sequence[Sequence[str]]

    def keys_among(self, names: Iterable[str]) -> list[str]:
        """The folded names of the first alternative that these columns meet, if any."""
        present = set(map(folded, names))
        for wanted in self.alternatives:
            keys = list(map(folded, wanted))
            if present.issuperset(keys):
                return keys
        return []

    def met_by(self, names: Iterable[str]) -> bool:
        return self.fewest_missing(names) == 0

    def fewest_missing(self, names: Iterable[str]) -> int:
        present = set(map(folded, names))
        return min(len(set(map(folded, wanted)) - present) for wanted in self.alternatives)

    def lacking(self, names: Sequence[str]) -> str:
        """Why a header with these names will not do."""
        present = {folded(name): name.strip() for name in names if name.strip()}
        missing = min(([n for n in wanted if folded(n) not in present] for wanted in self.alternatives), key=len)[0]
        wanted = {folded(name) for names in self.alternatives for name in names}
        near = get_close_matches(folded(missing), list(present.keys() - wanted), n=1)
        among = f"{present[near[0]]!r} is the nearest" if near else f"it has {listed(present.values())}"
        return f"there is no column {missing!r} ({among})"

    def __str__(self) -> str:
        return " or ".join(
            ("the columns " if names[1:] else "the column ") + listed(names) for names in self.alternatives
        )


def listed(names: Iterable[str]) -> str:
    return shorten(", ".join(repr(name[:40]) for name in names), 200, placeholder=" ...") or "none"


class MissingColumnError(UsageError):
    """Its message has no full stop, so that a command can add the option that would mend it."""


@dataclass(frozen=True, slots=True)
class Record:
    number: int
    """The line or row at which it begins, as an editor or a spreadsheet counts."""
    cells: dict[str, Any]
    """By folded name: None, text, a Number, a truth value, an Unreadable, or a list or dict of those."""
    fault: str | None = None
    """Why the row is damaged, if it is. Its cells are then those that could be made out, and must not be sent."""

    def check(self) -> None:
        if self.fault:
            raise ValueError(self.fault)

    @property
    def is_blank(self) -> bool:
        return not self.fault and all(map(is_blank, self.cells.values()))


class Table(ABC):
    unit = "line"
    keeps_blank_rows = True
    """A record of nulls is a row like any other. Only in a grid is a blank row mere layout."""
    limit: int | None = None
    """Only so many records are read."""
    documents: frozenset[str] = frozenset(
        {"body", "chat_template_kwargs", "json_schema", "logit_bias", "tool_choice", "tools"}
    )
    """The columns that are sent as JSON, which must not gain the null fields with which Arrow pads a struct."""
    hidden_rows: Sequence[int] = ()
    """The ascending numbers of the rows that are left out because a sheet hides them."""
    hidden_columns: Collection[str] = ()
    """The folded names of the columns that a sheet hides."""
    solved_columns: Collection[str] = ()
    """In a run's results, the folded names of the columns that its study made of the replies."""

    def __init__(self, name: str, needs: Needs) -> None:
        self.name = name
        self.needs = needs
        self.spellings: dict[str, str] = {}
        """Each column as the file names it, by folded name. In JSON, reading adds to it."""
        self._warn = WarnOnce(log)

    @abstractmethod
    def _records(self) -> Iterator[Record]: ...

    def records(self) -> Iterator[Record]:
        """The records, for a reader that needs every one. A damaged one refuses the file."""
        for record in self.all_records():
            with self.at(record.number):
                record.check()
                for part in unreadable_parts(record.cells):
                    if not part.is_object:
                        raise ValueError(part.reason)
            self._require_columns(record)
            yield record

    def all_records(self) -> Iterator[Record]:
        """The records, damaged ones included. Each call starts from the top."""
        filled = (each for each in self._records() if self.keeps_blank_rows or not each.is_blank)
        record = None
        for record in islice(filled, self.limit):
            yield record
        if record is None:
            raise UsageError(f"{self.name} has no rows; put one on each line below the header.")
        if total := next((c for c in record.cells.values() if isinstance(c, str) and _TOTAL.fullmatch(c)), None):
            self._warn(
                f"{self.place(record.number)} says {total.strip()!r}, and counts as a row; "
                "remove it if it only sums the others."
            )

    def columns(self, leave_out: Collection[str], bulky: Collection[str] = ()) -> StreamedTable:
        """The other columns, by folded name. A `bulky` one is left out too if it holds too much text."""
        return collect_columns((record.cells for record in self.all_records()), Selection(leave_out, bulky))

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    @contextmanager
    def at(self, number: int) -> Iterator[None]:
        """A ValueError in the block is the end of a sentence that begins with the file and line."""
        try:
            yield
        except ValueError as error:
            raise UsageError(f"{self.place(number)}: {error}.") from None

    def _require_columns(self, record: Record) -> None:  # noqa: B027
        """For a form in which each row names its own columns."""

    def _name_columns(self, names: Iterable[str]) -> list[str]:
        """Their folded names. One that is blank stays so."""
        seen: dict[str, str] = {}
        keys = []
        for name in names:
            keys.append(key := folded(name))
            if key and key in seen:
                raise ValueError(f"the column {seen[key]!r} appears twice; rename or remove one")
            seen[key] = self.spellings.setdefault(key, " ".join(name.split()))
        return keys

    def _unnamed(self, position: int, keys: Collection[str]) -> str:
        """A name for a column that has none, such as the index that pandas writes."""
        name = f"column_{position + 1}"
        while name in keys:
            name += "_"
        return self.spellings.setdefault(name, name)
