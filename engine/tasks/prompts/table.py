"""Turns a table of prompts into items.

A row is a prompt, a list of messages, the cells for a template, or a line of an OpenAI batch file.
"""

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
from ...openai_format.batch_input import BATCH_COLUMNS, read_batch_line
from ...request import Request
from ...streaming.tables import StreamedTable
from ...study import ONE_REPLY, Item
from ...tables import Source
from ...tables.carrying import carried_columns
from ...tables.cells import json_of
from ...tables.ids import RowIds
from ...tables.records import InputRecord, InputTable, MissingColumnError, normalize_name, quote_names
from ...tables.run_results import fill_template
from ...tables.template import Template
from ...tables.unaskable import UnaskableRows
from ..sources import open_source
from .row import PROMPT_COLUMNS, SETTING_READERS, SharedPart, parse_if_text, row_messages, row_settings
from .scoring import SCORED, Scoring

log = logging.getLogger(__name__)

_SAMPLING_TEMPERATURE = 1.0
"""The temperature at which several samples of a row are drawn if none is given."""
_SETTING_COLUMNS = [name for name in SETTING_READERS if name != "dimensions"]
"""The columns that set something for an ordinary row. `dimensions` is left out, as it is a common name for data."""
_RowRequests = tuple[list[Request], dict[str, Any]]
"""A row's requests, and the data that all their items share."""


@dataclass
class PromptTable:
    """The input of `fanshot run`, with the options that say how its rows are asked."""

    source: Source
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of `Request`, and `samples`. A row's own settings replace them, unless there is a template."""
    shared: SharedPart = field(default_factory=SharedPart)
    template: Template | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    encoding: str | None = None
    limit: int | None = None
    scoring: Scoring | None = None
    include_hidden: bool = False

    is_batch_file: bool = field(default=False, init=False, repr=False)
    """Whether the table is an OpenAI batch file. `read` sets it."""
    needs_extra_body: set[str] = field(default_factory=set, init=False, repr=False)
    """The fields of a batch file's lines that only `extra_body` sends. `read` sets it."""

    def read(self) -> ItemTable:
        """Check every row, and return the items. A row that cannot be asked becomes an item that fails.

        Raises:
            UsageError: The table cannot be read, lacks a needed column, or has no row that can be asked.
        """
        try:
            reader = _RowReader(self, self._table)
            items = ItemTable.build(lambda: separate_draws(reader.read_items()), search=True)
        except MissingColumnError as error:
            raise UsageError(f"{error}; {self._remedy_for(error)}.") from None
        reader.unaskable.check(len(reader.items_per_row))

        self.is_batch_file = reader.has_batch_lines
        self.needs_extra_body = reader.extra_body_fields
        for note in [*self._notes_on_columns(), *reader.notes()]:
            log.info(note)

        row_numbers = np.arange(len(reader.items_per_row))
        row_of_each_item = np.repeat(row_numbers, reader.items_per_row)
        return items.carrying(self._carried_columns().take(row_of_each_item))

    def cells(self) -> Iterator[Mapping[str, Any]]:
        """Read the table again, and yield each row's cells for the template. They are None if it cannot be asked."""
        assert self.template
        for record in self._table.all_records():
            try:
                record.check()
                fill_template(self.template, record.cells)
            except ValueError:
                yield dict.fromkeys(self.template.keys)
            else:
                yield record.cells

    @property
    def is_open(self) -> bool:
        """Whether the table has been opened. A repeated run whose input is unchanged never opens it."""
        return "_table" in vars(self)

    @cached_property
    def _table(self) -> InputTable:
        """The open table. It is opened only once, because a pipe cannot be opened again."""
        if self.template:
            alternatives = [self.template.names]
        else:
            alternatives = [[name] for name in PROMPT_COLUMNS]
            alternatives.append(["custom_id", "body"])
        if self.scoring and self.scoring.gold:
            alternatives = [[*names, self.scoring.gold] for names in alternatives]

        table = open_source(self.source, *alternatives, encoding=self.encoding, include_hidden=self.include_hidden)
        table.limit = self.limit
        if not self.template:
            table.json_columns = table.json_columns.union(PROMPT_COLUMNS)
        return table

    def _remedy_for(self, error: MissingColumnError) -> str:
        if self.scoring and f"no column {self.scoring.gold!r}" in str(error):
            return "mend --gold"
        if self.template:
            return "mend --template"
        return "name it prompt, or give a --template like '{text}'"

    def _carried_columns(self) -> StreamedTable:
        """Return the input's columns that the results repeat, with a row for each row of the input."""
        study = ONE_REPLY
        if self.scoring:
            study = SCORED
        leave_out = ["id"]
        if self.is_batch_file:
            leave_out = list(BATCH_COLUMNS)
        return carried_columns(self._table, study, leave_out, bulky=PROMPT_COLUMNS)

    def _notes_on_columns(self) -> Iterator[str]:
        """Yield what the user should know of how the columns were understood."""
        table = self._table
        setting_keys = [key for key in _SETTING_COLUMNS if key in table.spellings]
        hidden_keys = [key for key in setting_keys if key in table.hidden_columns]
        visible_keys = [key for key in setting_keys if key not in table.hidden_columns]

        if self.template:
            unused_names = [table.spellings[key] for key in visible_keys if key not in self.template.keys]
            if unused_names:
                yield f"With --template every column is data, so nothing is set by {quote_names(unused_names)}."
            return

        if hidden_keys:
            yield f"Hidden columns set nothing without --include-hidden: {quote_names(hidden_keys)}."
        if visible_keys and not self.is_batch_file:
            yield f"Rows set their own {', '.join(visible_keys)}; if such a column is only data, rename it."
        if "conversations" in table.spellings:
            yield "Where a conversation ends with the model's turn, that turn is asked for and not shown."


class _RowReader:
    """Makes the items of a table's rows, and notes what it learns about the table on the way."""

    def __init__(self, prompts: PromptTable, table: InputTable) -> None:
        self._prompts = prompts
        self._table = table
        self._visible_setting_keys = set(_SETTING_COLUMNS) - set(table.hidden_columns)

        self.unaskable = UnaskableRows(table)
        self.items_per_row: list[int] = []
        self.has_batch_lines = False
        self.extra_body_fields: set[str] = set()
        self._named_models: set[str] = set()
        self._temperatures_of_samples: set[float | None] = set()
        """The temperatures that were given for the rows with several samples."""

    def read_items(self) -> Iterator[Item]:
        """Yield the items of all rows. Each call reads the table from the top, and begins the counts again."""
        self.unaskable = UnaskableRows(self._table)
        self.items_per_row = []
        ids = RowIds(self._table)
        for record in self._table.all_records():
            is_batch_line = self._is_batch_line(record.cells)
            if is_batch_line:
                item_id = ids.of(record, "custom_id")
                if "custom_id" in record.cells and "body" in record.cells:
                    self.has_batch_lines = True
            else:
                item_id = ids.of(record, "id")

            try:
                ids.check(record)
                requests, data = self._read_row(record.cells, is_batch_line=is_batch_line)
            except Exception as error:  # A cell may hold anything, and whatever that breaks must cost only its row.
                requests, data = self._placeholders_for(record, error)

            self.items_per_row.append(len(requests))
            for sample, request in enumerate(requests):
                yield Item(item_id, request, {"sample": sample, **data})

    def notes(self) -> Iterator[str]:
        """Yield what the user should know of how the rows will be asked."""
        if None in self._temperatures_of_samples:
            yield f"Several samples are drawn at temperature {_SAMPLING_TEMPERATURE:g}, since none is given."
        if 0 in self._temperatures_of_samples:
            yield "Several samples are drawn at temperature 0, so they will be alike."
        if len(self._named_models) > 1:
            names = quote_names(sorted(self._named_models))
            yield f"The file names the models {names}, but --model answers every line."

    def _is_batch_line(self, cells: Mapping[str, Any]) -> bool:
        if self._prompts.template or cells.keys() & PROMPT_COLUMNS:
            return False
        return "body" in cells or "custom_id" in cells

    def _read_row(self, cells: Mapping[str, Any], *, is_batch_line: bool) -> _RowRequests:
        data = {}
        if self._prompts.scoring:
            data = self._prompts.scoring.data(cells)

        if is_batch_line:
            requests, line_data = self._read_batch_line(cells)
            return requests, line_data | data
        if self._prompts.template:
            prompt = fill_template(self._prompts.template, cells)
            return self._make_requests([Message("user", prompt)], {}), data

        setting_cells = {key: cells[key] for key in cells if key in self._visible_setting_keys}
        own_settings = row_settings(setting_cells)
        return self._make_requests(row_messages(cells), own_settings), data

    def _read_batch_line(self, cells: Mapping[str, Any]) -> _RowRequests:
        if "body" not in cells:
            raise ValueError('it has no "body"')
        body = parse_if_text(cells["body"])
        if isinstance(body, dict):  # Its fields match in any case and spacing, as columns do.
            body = {normalize_name(name): value for name, value in body.items()}

        line = read_batch_line({**cells, "body": body}, self._prompts.extra_body, json_of)
        self._named_models.add(line.model)
        self.extra_body_fields.update(line.extra_body_fields)

        requests = []
        for row in line.rows:
            requests.extend(self._make_requests(row_messages(row), row_settings(row), line.defaults))
        return requests, line.item_data

    def _make_requests(
        self, messages: list[Message], own_settings: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
    ) -> list[Request]:
        """Return a request for each sample. The row's own settings replace the command's, and those the defaults."""
        settings = {**(defaults or {}), **self._prompts.settings, **own_settings}
        own_system = settings.pop("system", None)
        messages = self._prompts.shared.before(messages, own_system)

        sample_count = settings.pop("samples", 1)
        if sample_count > 1:
            self._temperatures_of_samples.add(settings.get("temperature"))
            settings.setdefault("temperature", _SAMPLING_TEMPERATURE)
        return [Request(messages, **settings, sample=sample) for sample in range(sample_count)]

    def _placeholders_for(self, record: InputRecord, error: Exception) -> _RowRequests:
        """Return the requests of a row that cannot be asked. They are never sent, but have the command's settings."""
        data: dict[str, Any] = self.unaskable.data(record, error)
        scoring = self._prompts.scoring
        if scoring:
            try:
                data |= scoring.data(record.cells)
            except ValueError:
                data |= scoring.data({})

        with self._table.at(record.number):
            return self._make_requests([Message("user", "")], {}), data
