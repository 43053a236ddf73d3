"""From a table to items: each row is a prompt, a list of messages, cells for a template, or a line of a batch file."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import UsageError
from ...items.draws import separate_draws
from ...items.table import ItemTable
from ...request import Message, Request
from ...study import ONE_REPLY, Item
from ...tables import open_table
from ...tables.carrying import Ids, carried_columns
from ...tables.cells import is_blank
from ...tables.records import MissingColumnError, Table, listed
from ...tables.template import Template
from . import batch_input
from .row import READERS, SharedPart, read_messages, read_text, row_settings

log = logging.getLogger(__name__)

_SAMPLING_TEMPERATURE = 1.0


@dataclass
class PromptTable:
    path: Path
    settings: Mapping[str, Any] = field(default_factory=dict)
    """A request's, and `samples`. A row's own replace them, unless there is a template."""
    shared: SharedPart = field(default_factory=SharedPart)
    template: Template | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    encoding: str | None = None
    is_batch_file: bool = field(default=False, init=False, repr=False)
    needs_extra_body: set[str] = field(default_factory=set, init=False, repr=False)
    """The fields of its lines that only `extra_body` sets. These two are known once it is read."""

    def read(self) -> ItemTable:
        """Every row is checked before any is asked."""
        try:
            table = self._table
            items = ItemTable.build(lambda: separate_draws(self._items(table)), search=True)
        except MissingColumnError as error:
            remedy = "mend --template" if self.template else "name it prompt, or give a --template like '{text}'"
            raise UsageError(f"{error}; {remedy}.") from None
        for note in self._notes(table):
            log.info(note)
        used = batch_input.COLUMNS if self.is_batch_file else ["id"]
        columns = carried_columns(table, ONE_REPLY, used, bulky=["prompt", "messages"])
        return items.carrying(columns.take(np.repeat(np.arange(len(self._samples)), self._samples)))

    def cells(self) -> Iterator[Mapping[str, Any]]:
        """Each row's cells, in a pass of their own."""
        return (record.cells for record in self._table.records())

    @property
    def is_open(self) -> bool:
        return "_table" in vars(self)

    @cached_property
    def _table(self) -> Table:
        """It is opened once, since a pipe cannot be opened again."""
        shapes = [self.template.names] if self.template else [["prompt"], ["messages"], ["custom_id", "body"]]
        return open_table(self.path, *shapes, encoding=self.encoding)

    def _items(self, table: Table) -> Iterator[Item]:
        ids = Ids(table)
        self._samples: list[int] = []
        self._temperatures: set[float | None] = set()
        """The temperatures of the rows that are drawn several times."""
        self._models: set[str] = set()
        for record in table.records():
            with table.at(record.number):
                cells = record.cells
                batched = not self.template and "body" in cells and not cells.keys() & {"prompt", "messages"}
                name = ids.of(record, "custom_id" if batched else "id")
                if batched:
                    self.is_batch_file, cells = True, batch_input.batch_cells(cells, self.extra_body)
                    self._models.add(str(cells["model"]))
                    self.needs_extra_body.update(cells["extra_body"])
                requests = self._requests(cells, batch_input.DEFAULT_SETTINGS if batched else {})
            self._samples.append(len(requests))
            yield from (Item(name, request, {"sample": sample}) for sample, request in enumerate(requests))

    def _requests(self, cells: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[Request]:
        settings = {**defaults, **self.settings, **({} if self.template else row_settings(cells))}
        messages = self.shared.before(self._messages(cells), settings.pop("system", None))
        if (samples := settings.pop("samples", 1)) > 1:
            self._temperatures.add(settings.get("temperature"))
            settings.setdefault("temperature", _SAMPLING_TEMPERATURE)
        return [Request(messages, **settings, sample=sample) for sample in range(samples)]

    def _messages(self, cells: Mapping[str, Any]) -> list[Message]:
        if self.template:
            return [Message("user", self.template.fill(cells))]
        prompt, messages = cells.get("prompt"), cells.get("messages")
        if is_blank(prompt) == is_blank(messages):
            raise ValueError(
                "its prompt is empty; fill it in, or remove the row"
                if is_blank(prompt)
                else 'it has both "prompt" and "messages"; keep one'
            )
        return read_messages(messages) if is_blank(prompt) else [Message("user", read_text(prompt, '"prompt"'))]

    def _notes(self, table: Table) -> Iterator[str]:
        """What was taken for granted."""
        own = [name for name in READERS if name in table.spellings]
        if self.template:
            if unused := [table.spellings[name] for name in own if name not in self.template.keys]:
                yield f"With --template every column is data, so nothing is set by {listed(unused)}."
        elif own and not self.is_batch_file:
            yield f"Rows set their own {', '.join(own)}; if such a column is only data, rename it."
        if None in self._temperatures:
            yield f"Several samples are drawn at temperature {_SAMPLING_TEMPERATURE:g}, since none is given."
        if 0 in self._temperatures:
            yield "Several samples are drawn at temperature 0, so they will be alike."
        if len(self._models) > 1:
            yield f"The file names the models {listed(sorted(self._models))}, but --model answers every line."
