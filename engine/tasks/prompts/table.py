"""From a table to items: each row is a prompt, a list of messages, cells for a template, or a line of a batch file."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import UsageError
from ...items.draws import separate_draws
from ...items.table import ItemTable
from ...message import Message
from ...request import Request
from ...study import ONE_REPLY, Item
from ...tables import Source
from ...tables.carrying import Ids, Unaskable, carried_columns, filled
from ...tables.cells import is_blank
from ...tables.records import MissingColumnError, Record, Table, listed
from ...tables.template import Template
from ..sources import open_source
from . import batch_input
from .row import READERS, SharedPart, read_messages, read_sharegpt, read_text, row_settings
from .scoring import SCORED, Scoring

log = logging.getLogger(__name__)

_SAMPLING_TEMPERATURE = 1.0
_PROMPT_COLUMNS = ("prompt", "messages", "conversations")


@dataclass
class PromptTable:
    source: Source
    settings: Mapping[str, Any] = field(default_factory=dict)
    """A request's, and `samples`. A row's own replace them, unless there is a template."""
    shared: SharedPart = field(default_factory=SharedPart)
    template: Template | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    encoding: str | None = None
    limit: int | None = None
    scoring: Scoring | None = None
    include_hidden: bool = False
    is_batch_file: bool = field(default=False, init=False, repr=False)
    needs_extra_body: set[str] = field(default_factory=set, init=False, repr=False)
    """The fields of its lines that only `extra_body` sets. These two are known once it is read."""

    def read(self) -> ItemTable:
        """Every row is checked before any is asked. One that cannot be asked becomes an item that fails."""
        try:
            table = self._table
            items = ItemTable.build(lambda: separate_draws(self._items(table)), search=True)
        except MissingColumnError as error:
            remedy = "mend --template" if self.template else "name it prompt, or give a --template like '{text}'"
            if self.scoring and f"no column {self.scoring.gold!r}" in str(error):
                remedy = "mend --gold"
            raise UsageError(f"{error}; {remedy}.") from None
        self._unaskable.check(len(self._samples))
        for note in self._notes(table):
            log.info(note)
        used = batch_input.COLUMNS if self.is_batch_file else ["id"]
        columns = carried_columns(table, SCORED if self.scoring else ONE_REPLY, used, bulky=_PROMPT_COLUMNS)
        return items.carrying(columns.take(np.repeat(np.arange(len(self._samples)), self._samples)))

    def cells(self) -> Iterator[Mapping[str, Any]]:
        """Each row's cells for the template, in a pass of their own. Those of a row that cannot be asked are empty."""
        assert self.template
        for record in self._table.all_records():
            try:
                record.check()
                filled(self.template, record.cells)
            except ValueError:
                yield dict.fromkeys(self.template.keys)
            else:
                yield record.cells

    @property
    def is_open(self) -> bool:
        return "_table" in vars(self)

    @cached_property
    def _table(self) -> Table:
        """It is opened once, since a pipe cannot be opened again."""
        shapes = (
            [self.template.names] if self.template else [*([name] for name in _PROMPT_COLUMNS), ["custom_id", "body"]]
        )
        gold = [self.scoring.gold] if self.scoring and self.scoring.gold else []
        alternatives = [[*shape, *gold] for shape in shapes]
        table = open_source(self.source, *alternatives, encoding=self.encoding, include_hidden=self.include_hidden)
        table.limit = self.limit
        if not self.template:
            table.documents = table.documents.union(_PROMPT_COLUMNS)
        return table

    def _items(self, table: Table) -> Iterator[Item]:
        ids = Ids(table)
        self._unaskable = Unaskable(table)
        self._samples: list[int] = []
        self._temperatures: set[float | None] = set()
        """The temperatures of the rows that are drawn several times."""
        self._models: set[str] = set()
        for record in table.all_records():
            is_line = self._is_batch_line(record.cells)
            self.is_batch_file |= is_line and "custom_id" in record.cells and "body" in record.cells
            name = ids.of(record, "custom_id" if is_line else "id")
            try:
                ids.check(record)
                requests, data = self._read_row(record.cells, is_line=is_line)
            except Exception as error:  # A cell may hold anything, and whatever that breaks costs only its row.
                requests, data = self._stand_ins(record, error)
            self._samples.append(len(requests))
            yield from (Item(name, request, {"sample": sample, **data}) for sample, request in enumerate(requests))

    def _is_batch_line(self, cells: Mapping[str, Any]) -> bool:
        if self.template or cells.keys() & _PROMPT_COLUMNS:
            return False
        return "body" in cells or "custom_id" in cells

    def _read_row(self, cells: Mapping[str, Any], *, is_line: bool) -> tuple[list[Request], dict[str, Any]]:
        """The row's requests, and the data of their items."""
        data = self.scoring.data(cells) if self.scoring else {}
        if is_line:
            requests, own_data = self._of_line(cells)
            return requests, own_data | data
        if self.template:
            return self._requests([Message("user", filled(self.template, cells))], {}), data
        hidden = self._table.hidden_columns
        own = row_settings({name: cell for name, cell in cells.items() if name != "dimensions" and name not in hidden})
        return self._requests(_messages(cells), own), data

    def _of_line(self, cells: Mapping[str, Any]) -> tuple[list[Request], dict[str, Any]]:
        if "body" not in cells:
            raise ValueError('it has no "body"')
        line = batch_input.read_line(cells, self.extra_body)
        self._models.add(line.model)
        self.needs_extra_body.update(line.extra_fields)
        return [
            r for row in line.rows for r in self._requests(_messages(row), row_settings(row), line.defaults)
        ], line.data

    def _requests(
        self, messages: list[Message], own: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
    ) -> list[Request]:
        settings = {**(defaults or {}), **self.settings, **own}
        messages = self.shared.before(messages, settings.pop("system", None))
        if (samples := settings.pop("samples", 1)) > 1:
            self._temperatures.add(settings.get("temperature"))
            settings.setdefault("temperature", _SAMPLING_TEMPERATURE)
        return [Request(messages, **settings, sample=sample) for sample in range(samples)]

    def _stand_ins(self, record: Record, error: Exception) -> tuple[list[Request], dict[str, Any]]:
        """For a row that cannot be asked. They are never sent, and have the command's settings like the others."""
        data: dict[str, Any] = self._unaskable.data(record, error)
        if self.scoring:
            try:
                data |= self.scoring.data(record.cells)
            except ValueError:
                data |= self.scoring.data({})
        with self._table.at(record.number):
            return self._requests([Message("user", "")], {}), data

    def _notes(self, table: Table) -> Iterator[str]:
        """What was taken for granted."""
        own = [name for name in READERS if name in table.spellings and name != "dimensions"]
        hidden = [name for name in own if name in table.hidden_columns]
        own = [name for name in own if name not in hidden]
        if hidden and not self.template:
            yield f"Hidden columns set nothing without --include-hidden: {listed(hidden)}."
        if self.template:
            if unused := [table.spellings[name] for name in own if name not in self.template.keys]:
                yield f"With --template every column is data, so nothing is set by {listed(unused)}."
        elif own and not self.is_batch_file:
            yield f"Rows set their own {', '.join(own)}; if such a column is only data, rename it."
        if "conversations" in table.spellings and not self.template:
            yield "Where a conversation ends with the model's turn, that turn is asked for and not shown."
        if None in self._temperatures:
            yield f"Several samples are drawn at temperature {_SAMPLING_TEMPERATURE:g}, since none is given."
        if 0 in self._temperatures:
            yield "Several samples are drawn at temperature 0, so they will be alike."
        if len(self._models) > 1:
            yield f"The file names the models {listed(sorted(self._models))}, but --model answers every line."


def _messages(cells: Mapping[str, Any]) -> list[Message]:
    prompt, messages = cells.get("prompt"), cells.get("messages")
    if not (is_blank(prompt) or is_blank(messages)):
        raise ValueError('it has both "prompt" and "messages"; keep one')
    if isinstance(prompt, list) and any(isinstance(turn, dict) for turn in prompt):  # As TRL's data sets have it.
        return read_messages(prompt)
    if not is_blank(prompt):
        return [Message("user", read_text(prompt, '"prompt"'))]
    if not is_blank(messages):
        return read_messages(messages)
    if not is_blank(cells.get("conversations")):
        return read_sharegpt(cells["conversations"])
    if not cells.keys() & _PROMPT_COLUMNS:
        raise ValueError('it has no "prompt" or "messages"')
    raise ValueError("its prompt is empty; fill it in, or remove the row")
