"""From rows of cells to typed columns. A column's type is known only at its last row, so the cells wait on disk."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ..streaming.scratch import ScratchList
from ..streaming.tables import StreamedTable, chunked
from .cells import CELL_TYPES, TEXT, column_of, fitting_types

_BULKY_CHARACTERS = 100_000_000


class Selection:
    """The columns to keep: all but `leave_out`, and a `bulky` one only while it has not held too much text."""

    def __init__(self, leave_out: Collection[str], bulky: Collection[str]) -> None:
        self.left_out, self._room = set(leave_out), dict.fromkeys(bulky, _BULKY_CHARACTERS)

    def count(self, cells: Mapping[str, Any]) -> None:
        for name in self._room.keys() & cells.keys():
            self._room[name] -= len(str(cells[name]))
            if self._room[name] < 0:
                del self._room[name]
                self.left_out.add(name)

    def kept(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        self.count(cells)
        return {name: value for name, value in cells.items() if name not in self.left_out}


def collect_columns(rows: Iterable[Mapping[str, Any]], selection: Selection) -> StreamedTable:
    """Truth values or numbers where the rows have only those and none loses a digit, and else text."""
    chunks = ScratchList[tuple[int, dict[str, list[Any]]]]()
    fitting: dict[str, Sequence[pa.DataType]] = {}
    filled: set[str] = set()
    for chunk in chunked(map(selection.kept, rows), _characters):
        names = dict.fromkeys(name for row in chunk for name in row)
        columns = {name: [row.get(name) for row in chunk] for name in names}
        for name, values in columns.items():
            fitting[name] = fitting_types(values, fitting.get(name, CELL_TYPES))
            if any(value is not None for value in values):
                filled.add(name)
        chunks.append((len(chunk), columns))
    schema = pa.schema(
        (name, kinds[0] if kinds and name in filled else TEXT)
        for name, kinds in fitting.items()
        if name not in selection.left_out
    )

    def batches() -> Iterator[pa.RecordBatch]:
        for count, columns in chunks:
            arrays = [column_of(columns.get(field.name, [None] * count), field.type) for field in schema]
            yield pa.record_batch(arrays, schema=schema)

    return StreamedTable(schema, batches)


def _characters(cells: Mapping[str, Any]) -> int:
    return sum(map(len, map(str, cells.values())))
