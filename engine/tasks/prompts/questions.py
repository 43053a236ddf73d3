"""Finding the rows of two runs that ask the same question. Ids cannot show that, since any file may count from 1."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import islice

from ...items.table import ItemTable
from ...message import SYSTEM_ROLES
from ...streaming.tables import python_values
from ...tables.cells import text_of
from ...tables.objects import cell_of
from ...tables.records import normalize_name

_INSPECTED_ROWS = 200


class Questions:
    """The content of one run's items: the prompts, and the cells from which they were made.

    Content is held as Python's hashes, which are compared only within one process.
    """

    def __init__(self, items: ItemTable) -> None:
        self._items = items
        self.columns = {normalize_name(name): name for name in items.carried.schema.names if name != "id"}

    @cached_property
    def prompts(self) -> list[int]:
        """For each item, a hash of its messages. A system message is an instruction, and no part of the question."""
        hashes = []
        for item in self._items.read(range(len(self._items))):
            turns = [(turn.text, turn.extras_json) for turn in item.request.messages if turn.role not in SYSTEM_ROLES]
            hashes.append(hash(tuple(turns)))
        return hashes

    @cached_property
    def shown_columns(self) -> set[str]:
        """The columns whose cells stand in the prompts, going by the first rows."""
        first_items = self._items.read(range(min(len(self._items), _INSPECTED_ROWS)))
        prompts = []
        for item in first_items:
            prompts.append("\n".join(turn.text for turn in item.request.messages))

        shown = set()
        for column in self.columns:
            cells = list(islice(self._texts(column), len(prompts)))
            asked = [(cell, prompt) for cell, prompt in zip(cells, prompts, strict=True) if cell and prompt]
            if asked and all(cell in prompt for cell, prompt in asked):
                shown.add(column)
        return shown

    def cells(self, columns: Collection[str], *, by_name: bool = True) -> list[int] | None:
        """Return a hash of each item's cells in these columns, or None if they do not tell the prompts apart.

        Unless `by_name`, it makes no difference which of the columns a cell is in.
        """
        if not columns:
            return None
        texts_by_column = [self._texts(column) for column in sorted(columns)]
        rows: Iterator[tuple[str, ...]] = zip(*texts_by_column, strict=True)
        if not by_name:
            rows = (tuple(sorted(row)) for row in rows)
        hashes = [hash(row) for row in rows]
        if len(set(hashes)) < len(set(self.prompts)):
            return None
        return hashes

    def _texts(self, column: str) -> Iterator[str]:
        for batch in self._items.carried.batches():
            for value in python_values(batch[self.columns[column]]):
                yield _text(value)


def ways_to_identify(first: Questions, second: Questions) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
    """Yield each way to identify both runs' questions, as a hash for each item of the first run and of the second.

    The first way is by the whole prompts. The others are by cells, and so also hold where the templates differ.
    """
    yield first.prompts, second.prompts

    shown_in_both = first.shown_columns & second.shown_columns
    ways = [(first.cells(shown_in_both), second.cells(shown_in_both))]

    common_columns = first.columns.keys() & second.columns.keys()
    shown_in_either = (first.shown_columns | second.shown_columns) & common_columns
    if shown_in_either != shown_in_both:
        ways.append((first.cells(shown_in_either), second.cells(shown_in_either)))

    if first.shown_columns != second.shown_columns:  # The tables may name the same columns differently.
        first_cells = first.cells(first.shown_columns, by_name=False)
        second_cells = second.cells(second.shown_columns, by_name=False)
        ways.append((first_cells, second_cells))

    for first_hashes, second_hashes in ways:
        if first_hashes and second_hashes:
            yield first_hashes, second_hashes


def numbered(keys: Sequence[Hashable]) -> list[Hashable]:
    """Make the keys distinct, so that a question's second occurrence in one run pairs with its second in the other."""
    seen: Counter[Hashable] = Counter()
    distinct: list[Hashable] = []
    for key in keys:
        distinct.append((key, seen[key]))
        seen[key] += 1
    return distinct


def _text(value: object) -> str:
    try:
        return text_of(cell_of(value)).strip()
    except ValueError:  # Such as bytes, which no prompt can show.
        return repr(value)
