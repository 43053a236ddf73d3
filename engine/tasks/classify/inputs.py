"""Two tables, checked and ready to become any model's items."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...backend import Backend, has_identity, native_tokenizer, reasons, require_schema
from ...errors import FanshotError, RequestError, UsageError, unknown
from ...hosted.account import charges
from ...items.table import ItemTable
from ...message import Message
from ...store.manifest import JobRecord
from ...study import DEFAULT_LIMIT
from ...tables import Source
from ...tables.carrying import carried_columns
from ...tables.records import MissingColumnError, Table, folded
from ...tables.template import Template
from ..sources import open_source
from ..task import JobInputs
from .examples import (
    CONSTRAINED,
    GENERATION,
    METHODS,
    PROBABILITY,
    Example,
    Prompter,
    draw,
    label_schema,
    read_examples,
    without_outsized,
)
from .items import ItemMaker, Recipe
from .rows import InputRows
from .study import STUDY

log = logging.getLogger(__name__)

DEFAULT_NEAREST = 8
_MOST_CONSTRAINED_LABELS = 250
"""Above this, OpenAI limits their length."""
_LISTED_CLASSES = 12


@dataclass(frozen=True)
class Design:
    template: Template
    label_column: str
    instruction: str
    shots: int | None
    method: str
    settings: Mapping[str, Any]
    nearest: int | None = None
    calibrate: bool | None = None
    encoding: str | None = None
    limit: int | None = None
    include_hidden: bool = False
    has_hosted_model: bool = False
    """Whether the command names one. Every model then gets the prompts that suit it, so that they can be compared."""


class Inputs:
    def __init__(self, examples: Source, inputs: Source, design: Design, recorded: Sequence[JobRecord] = ()) -> None:
        """A model that is `recorded` keeps the defaults of its prompts, and so keeps its replies."""
        if design.method not in ("auto", *METHODS):
            raise unknown("method", design.method, ["auto", *METHODS])
        if folded(design.label_column) in design.template.keys:
            raise UsageError(f"The text would show each row its own label; leave {design.label_column!r} out of it.")
        self._design = design
        self._seed = design.settings.get("seed", 0)
        self._recorded = recorded
        self._skips_outsized = all(job.draws.get("skips_outsized") for job in recorded)
        with _naming_options():
            table = self._open(examples, [*design.template.names, design.label_column])
            self._pool = read_examples(table, design.template, design.label_column)
            if not (isinstance(inputs, Path) and inputs == examples):
                table = self._open(inputs, design.template.names, [*design.template.names, design.label_column])
            table.limit = design.limit
            self._shown = draw(self._candidates_for_prefix(), design.shots, self._seed)
            labels = {example.label for example in self._pool}
            self._labels = tuple(sorted(labels, key=lambda label: (label.casefold(), label)))
            self._rows = InputRows(table, design.template, design.label_column, self._labels)
        self._carried = carried_columns(table, STUDY, ["id"])
        self._maker = ItemMaker(self._pool, self._shown, self._labels, self._seed)
        self._tables: dict[tuple[object, ...], ItemTable] = {}
        self._tell_of_prefix(len(self._pool))
        self._blends = self._calibrates() and self._maker.needs_a_model(self._rows)
        self.held_out_count = len(self._maker.held_out) if self._blends else 0

    def items_for(self, backend: Backend) -> JobInputs:
        design = self._design
        earlier = next((job.draws for job in self._recorded if has_identity(backend, job.identity)), None)
        is_plain = earlier is not None and _is_plain(earlier)
        beside_hosted = design.has_hosted_model
        if earlier is not None:
            beside_hosted = earlier.get("beside_hosted", False)

        chat = _takes_turns(backend)
        scorer = Prompter(
            design.instruction, self._labels, self._shown, PROBABILITY, chat, design.settings, reasons(backend)
        )
        prompter = replace(scorer, method=self._method(backend, scorer, may_constrain=not is_plain))
        nearest = design.nearest or 0
        has_spare_examples = len(self._candidates_for_prefix()) > len(self._shown)
        if design.nearest is None and has_spare_examples and not (is_plain or beside_hosted or charges(backend)):
            nearest = DEFAULT_NEAREST

        counts = Counter(example.label for example in self._shown)
        draws = {
            "method": prompter.method,
            "seed": self._seed,
            "shots": {label: counts[label] for label in self._labels},
            "plain": is_plain,
            "beside_hosted": beside_hosted,
            "skips_outsized": self._skips_outsized,
            "examples": len(self._pool),
            "nearest": nearest,
        }
        items = self._table(prompter, nearest)
        if self._blends:
            draws["blend"] = self._maker.evidence.record() | {"held_out": self.held_out_count}
        return JobInputs(items, draws)

    def _open(self, source: Source, *alternatives: Sequence[str]) -> Table:
        design = self._design
        return open_source(source, *alternatives, encoding=design.encoding, include_hidden=design.include_hidden)

    def _table(self, prompter: Prompter, nearest: int) -> ItemTable:
        """Models that are asked alike share one."""
        kind = (prompter.method, prompter.chat, prompter.thinking, nearest)
        if kind not in self._tables:
            shared_data = {}
            if prompter.method == GENERATION and "max_tokens" not in self._design.settings:
                shared_data[DEFAULT_LIMIT] = True
            recipe = Recipe(prompter, nearest, self._design.nearest is None, self._blends, shared_data)
            items = ItemTable.build(lambda: self._maker.items(self._rows, recipe))
            # Every item has a row of carried columns. The held-out examples never show theirs.
            carried_rows = np.arange(-self.held_out_count, self._rows.count).clip(min=0)
            self._tables[kind] = items.carrying(self._carried.take(carried_rows))
        return self._tables[kind]

    def _candidates_for_prefix(self) -> list[Example]:
        if self._skips_outsized:
            return without_outsized(self._pool)
        return self._pool

    def _calibrates(self) -> bool:
        if self._design.calibrate is not None:
            return self._design.calibrate
        return not (self._recorded and all(_is_plain(job.draws) for job in self._recorded))

    def _method(self, backend: Backend, scorer: Prompter, *, may_constrain: bool) -> str:
        """An API may turn log-probabilities down only once it is called, so it is not asked for them unbidden."""
        generating = scorer.thinking or self._design.settings.keys() - {"seed"}
        if self._design.method == PROBABILITY and generating:
            raise UsageError(
                "--method probability generates nothing; leave out --thinking and the decoding options, "
                "and use a model that can answer at once."
            )
        if self._design.method != "auto":
            return self._design.method
        if not generating and (tokenizer := native_tokenizer(backend)):
            request = replace(scorer, examples=self._shown[:1]).request("a")
            try:
                tokenizer.choice_tokens(request.messages, request.choices or ())
                return PROBABILITY
            except FanshotError as error:
                log.info("The labels are generated, since they cannot be scored. %s", error)
        may_be_cut = self._design.settings.keys() & {"max_tokens", "stop"}
        if may_constrain and scorer.chat and not may_be_cut and len(self._labels) <= _MOST_CONSTRAINED_LABELS:
            with suppress(UsageError):
                require_schema(backend, label_schema(self._labels))
                return CONSTRAINED
        return GENERATION

    def _tell_of_prefix(self, available: int) -> None:
        counts = Counter(example.label for example in self._shown)
        least, most = min(counts.values()), max(counts.values())
        shares = ", ".join(f"{counts[label]:,} {label}" for label in self._labels)
        if len(counts) > _LISTED_CLASSES:
            shares = f"{' to '.join(map(str, sorted({least, most})))} of each of {len(counts):,} classes"
        log.info("The prefix has %d of the %s examples: %s.", len(self._shown), f"{available:,}", shares)
        if most > least + 1:
            log.warning(
                "Some classes have too few examples for their share; --shots %d is balanced.", least * len(counts)
            )


def _is_plain(draws: Mapping[str, Any]) -> bool:
    """Whether the job began in folder format 1, which had no nearest examples, no schema and no calibration."""
    return bool(draws.get("plain", True))


def _takes_turns(backend: Backend) -> bool:
    try:
        if backend.tokenizer:
            backend.tokenizer.prompt_tokens([Message(role, "a") for role in ("user", "assistant", "user")])
    except RequestError:
        return False
    return True


@contextmanager
def _naming_options() -> Iterator[None]:
    try:
        yield
    except MissingColumnError as error:
        raise UsageError(f"{error}; rename one, or name it with --text-column, --template or --label-column.") from None
