"""The table of prompts that `fanshot run` reads: its needed columns, its items, and the columns that it carries."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import UsageError
from ...items.draws import separate_draws
from ...items.table import ItemTable
from ...openai_format.batch_input import BATCH_COLUMNS
from ...streaming.tables import StreamedTable
from ...study import ONE_REPLY, Study
from ...tables import Source
from ...tables.carrying import carried_columns
from ...tables.records import InputTable, MissingColumnError, normalize_name, quote_names
from ...tables.run_results import fill_template
from ..sources import open_source
from .row import PROMPT_COLUMNS
from .row_reader import SETTING_COLUMNS, RowOptions, RowReader
from .system_prompt import names_in

log = logging.getLogger(__name__)


@dataclass
class PromptTable(RowOptions):
    """The input of `fanshot run`, with the options that say how its rows are asked."""

    source: Source
    encoding: str | None = None
    limit: int | None = None
    include_hidden: bool = False
    study: Study = field(default=ONE_REPLY, repr=False)
    """The study whose columns the results will have."""

    is_batch_file: bool = field(default=False, init=False, repr=False)
    """Whether the table is an OpenAI batch file. `read` sets it."""
    needs_extra_body: set[str] = field(default_factory=set, init=False, repr=False)
    """The fields of a batch file's lines that only `extra_body` sends. `read` sets it."""

    def prepare(self) -> None:
        """Open the table and read a benchmark's examples, so that most mistakes show before a model is opened."""
        with self._explaining_missing_columns():
            if self.benchmark:
                self.benchmark.prepare(self._table)

    def read(self, *, is_chat: bool = True) -> ItemTable:
        """Check every row, and return the items. A row that cannot be asked becomes an item that fails.

        Args:
            is_chat: Whether the model takes a conversation. For one that does not, a benchmark's prompt is one text.

        Raises:
            UsageError: The table cannot be read, lacks a needed column, or has no row that can be asked.
        """
        with self._explaining_missing_columns():
            reader = RowReader(self, self._table, is_chat=is_chat)
            items = ItemTable.build(lambda: separate_draws(reader.read_items()), search=True)
        reader.unaskable.check(len(reader.items_per_row))

        self.is_batch_file = reader.has_batch_lines
        self.needs_extra_body = reader.extra_body_fields
        for note in [*self._notes_on_columns(), *reader.notes()]:
            log.info(note)
        for name in names_in(self.shared.system):
            if name.isidentifier() and normalize_name(name) not in self._table.spellings:
                log.warning("There is no column %r, so the {%s} in --system is sent as it is.", name, name)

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
                yield self.template.cells_of(record.cells)

    @property
    def is_open(self) -> bool:
        """Whether the table has been opened. A repeated run whose input is unchanged never opens it."""
        return "_table" in vars(self)

    @cached_property
    def _table(self) -> InputTable:
        """The open table. It is opened only once, because a pipe cannot be opened again."""
        needs = self._needed_columns()
        table = open_source(self.source, *needs, encoding=self.encoding, include_hidden=self.include_hidden)
        table.limit = self.limit
        if not self.templates:
            table.json_columns = table.json_columns.union(PROMPT_COLUMNS)
        return table

    def _needed_columns(self) -> list[list[str]]:
        """Return the sets of columns, any one of which the table must have."""
        if self.benchmark:
            return self.benchmark.needed_columns()

        if self.template:
            alternatives = [self.template.needed_columns]
            if self.template.names != self.template.needed_columns:  # A column's own name may end in [0].
                alternatives.append(self.template.names)
        else:
            alternatives = [[name] for name in PROMPT_COLUMNS]
            alternatives.append(["custom_id", "body"])
        if self.scoring and self.scoring.gold:
            alternatives = [[*names, self.scoring.gold] for names in alternatives]
        return alternatives

    @contextmanager
    def _explaining_missing_columns(self) -> Iterator[None]:
        try:
            yield
        except MissingColumnError as error:
            raise UsageError(f"{error}; {self._remedy_for(error)}.") from None

    def _remedy_for(self, error: MissingColumnError) -> str:
        named_columns = {}
        if self.benchmark:
            named_columns = self.benchmark.named_columns
        elif self.scoring and self.scoring.gold:
            named_columns = {self.scoring.gold: "--gold"}
        for column, flag in named_columns.items():
            if f"no column {column!r}" in str(error):
                return f"mend {flag}"
        if self.templates:
            return "mend --template"
        return "name it prompt, or give a --template like '{text}'"

    def _carried_columns(self) -> StreamedTable:
        """Return the input's columns that the results repeat, with a row for each row of the input."""
        leave_out = ["id"]
        if self.is_batch_file:
            leave_out = list(BATCH_COLUMNS)
        return carried_columns(self._table, self.study, leave_out, bulky=PROMPT_COLUMNS)

    def _notes_on_columns(self) -> Iterator[str]:
        """Yield what the user should know of how the columns were understood."""
        table = self._table
        setting_keys = [key for key in SETTING_COLUMNS if key in table.spellings]
        hidden_keys = [key for key in setting_keys if key in table.hidden_columns]
        visible_keys = [key for key in setting_keys if key not in table.hidden_columns]

        if self.templates:
            unused_names = [table.spellings[key] for key in visible_keys if not self.templates[0].shows(key)]
            if unused_names:
                yield f"With --template every column is data, so nothing is set by {quote_names(unused_names)}."
            return

        if hidden_keys:
            yield f"Hidden columns set nothing without --include-hidden: {quote_names(hidden_keys)}."
        if visible_keys and not self.is_batch_file:
            yield f"Rows set their own {', '.join(visible_keys)}; if such a column is only data, rename it."
        if "conversations" in table.spellings:
            yield "Where a conversation ends with the model's turn, that turn is asked for and not shown."
