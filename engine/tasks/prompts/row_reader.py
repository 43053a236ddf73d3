"""Makes the items of a table's rows.

A row is a prompt, a list of messages, the cells for a template, or a line of an OpenAI batch file.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...message import Message
from ...openai_format.batch_input import read_batch_line
from ...request import Request
from ...study import Item
from ...tables.cells import json_of
from ...tables.ids import RowIds
from ...tables.records import InputRecord, InputTable, normalize_name, quote_names
from ...tables.run_results import fill_template
from ...tables.template import Template
from ...tables.unaskable import UnaskableRows
from .benchmark.design import Benchmark
from .row import PROMPT_COLUMNS, SETTING_READERS, SharedPart, parse_if_text, row_messages, row_settings
from .scoring import Scoring
from .system_prompt import fill_system, names_in

_SAMPLING_TEMPERATURE = 1.0
"""The temperature at which several samples of a row are drawn if none is given."""
SETTING_COLUMNS = [name for name in SETTING_READERS if name != "dimensions"]
"""The columns that set something for an ordinary row. `dimensions` is left out, as it is a common name for data."""
_Ask = tuple[list[Request], dict[str, Any]]
"""One way in which a row is asked: a request for each sample, and the data that all their items share."""


@dataclass(kw_only=True)
class RowOptions:
    """The options that say how a table's rows are asked."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of `Request`, and `samples`. A row's own settings replace them, unless there is a template."""
    shared: SharedPart = field(default_factory=SharedPart)
    template: Template | None = None
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    scoring: Scoring | None = None
    benchmark: Benchmark | None = None
    """If it is set, it has the templates, and `template` is None."""

    @property
    def templates(self) -> Sequence[Template]:
        if self.benchmark:
            return self.benchmark.templates
        if self.template:
            return [self.template]
        return []


class RowReader:
    """Makes the items of a table's rows, and notes what it learns about the table on the way."""

    def __init__(self, prompts: RowOptions, table: InputTable, *, is_chat: bool) -> None:
        self._prompts = prompts
        self._table = table
        self._is_chat = is_chat
        self._system_has_columns = any(names_in(prompts.shared.system))
        self._visible_setting_keys = set(SETTING_COLUMNS) - set(table.hidden_columns)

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
                asks = self._read_row(record.cells, is_batch_line=is_batch_line)
            except Exception as error:  # A cell may hold anything, and whatever that breaks must cost only its row.
                asks = self._placeholders_for(record, error)

            self.items_per_row.append(sum(len(requests) for requests, _ in asks))
            for requests, data in asks:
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
        if self._prompts.template or self._prompts.benchmark or cells.keys() & PROMPT_COLUMNS:
            return False
        return "body" in cells or "custom_id" in cells

    def _read_row(self, cells: Mapping[str, Any], *, is_batch_line: bool) -> list[_Ask]:
        data = {}
        if self._prompts.scoring:
            data = self._prompts.scoring.data(cells)
        if is_batch_line:
            requests, line_data = self._read_batch_line(cells)
            return [(requests, line_data | data)]

        own_settings = self._own_settings(cells)
        if self._prompts.benchmark:
            return self._read_benchmark_row(self._prompts.benchmark, cells, own_settings, data)
        if self._prompts.template:
            messages = [Message("user", fill_template(self._prompts.template, cells))]
        else:
            messages = row_messages(cells)
        return [(self._make_requests(*self._with_shared_part(messages, own_settings)), data)]

    def _own_settings(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings that a row's cells give. With a template, that is at most the system prompt."""
        settings = {}
        if not self._prompts.templates:
            settings = row_settings({key: cells[key] for key in cells if key in self._visible_setting_keys})
        system = self._prompts.shared.system
        if system and self._system_has_columns and "system" not in settings:
            settings["system"] = fill_system(system, cells, self._table.spellings)
        return settings

    def _read_benchmark_row(
        self, benchmark: Benchmark, cells: Mapping[str, Any], own_settings: Mapping[str, Any], data: Mapping[str, Any]
    ) -> list[_Ask]:
        data = {**data, **benchmark.data(cells)}
        asks = []
        for setup in benchmark.setups:
            messages, settings = self._with_shared_part(benchmark.conversation(cells, setup), own_settings)
            messages, settings = benchmark.finished(messages, settings, cells, is_chat=self._is_chat)
            asks.append((self._make_requests(messages, settings), data | benchmark.labels(cells, setup)))
        return asks

    def _read_batch_line(self, cells: Mapping[str, Any]) -> _Ask:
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
            messages, settings = self._with_shared_part(row_messages(row), row_settings(row))
            requests.extend(self._make_requests(messages, {**line.defaults, **settings}))
        return requests, line.item_data

    def _with_shared_part(
        self, messages: list[Message], own_settings: Mapping[str, Any]
    ) -> tuple[list[Message], dict[str, Any]]:
        """Return a row's messages after the command's shared text, and its settings over the command's."""
        settings = {**self._prompts.settings, **own_settings}
        own_system = settings.pop("system", None)
        return self._prompts.shared.before(messages, own_system), settings

    def _make_requests(self, messages: list[Message], settings: dict[str, Any]) -> list[Request]:
        """Return a request for each sample."""
        sample_count = settings.pop("samples", 1)
        if sample_count > 1:
            self._temperatures_of_samples.add(settings.get("temperature"))
            settings.setdefault("temperature", _SAMPLING_TEMPERATURE)
        return [Request(messages, **settings, sample=sample) for sample in range(sample_count)]

    def _placeholders_for(self, record: InputRecord, error: Exception) -> list[_Ask]:
        """Return the requests of a row that cannot be asked. They are never sent, but have the command's settings."""
        data: dict[str, Any] = self.unaskable.data(record, error)
        scoring = self._prompts.scoring
        if scoring:
            try:
                data |= scoring.data(record.cells)
            except ValueError:
                data |= scoring.data({})

        with self._table.at(record.number):
            messages, settings = self._with_shared_part([Message("user", "")], {})
            if settings.get("endpoint"):  # It takes one text, into which a benchmark would have put the system prompt.
                messages = messages[-1:]
            requests = self._make_requests(messages, settings)

        benchmark = self._prompts.benchmark
        if benchmark is None:
            return [(requests, data)]
        return [(requests, data | benchmark.labels(record.cells, setup)) for setup in benchmark.setups]
