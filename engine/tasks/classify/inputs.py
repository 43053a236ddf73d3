"""Reading the examples and the inputs, and deciding how each model is asked about them."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ...backend import Backend, Tokenizer
from ...calls import require_schema, takes_turns
from ...errors import FanshotError, UsageError, unknown
from ...hosted.account import charges
from ...items.table import ItemTable
from ...store.formats import migrations
from ...store.manifest import JobRecord
from ...study import DEFAULT_LIMIT
from ...tables import Source
from ...tables.carrying import carried_columns
from ...tables.records import InputTable, MissingColumnError
from ...tables.template import Template
from ..sources import open_source
from ..task import JobInputs
from .examples import Example, draw, read_examples, without_outsized
from .items import ItemMaker, Recipe
from .prompter import CONSTRAINED, GENERATION, METHODS, PROBABILITY, Prompter, label_schema
from .rows import InputRows
from .study import STUDY

log = logging.getLogger(__name__)

DEFAULT_NEAREST = 8
_MAX_CONSTRAINED_LABELS = 250
"""With more values than this in an enum, OpenAI limits their length."""
_MAX_LISTED_CLASSES = 12


@dataclass(frozen=True)
class Design:
    """The options of a classification, apart from its two tables.

    Attributes:
        template: Makes a row's text from its cells.
        label_column: The name of the labels' column in both tables.
        instruction: What the labels mean.
        shots: The number of examples in the prefix. None takes the default.
        method: One of `METHODS`, or "auto".
        settings: The user's sampling settings.
        nearest: The number of examples like each text that follow the prefix. None takes the default.
        calibrate: Whether the model's labels are blended with the examples' evidence. None takes the default.
        encoding: The tables' text encoding.
        limit: The number of inputs to read.
        include_hidden: Whether a spreadsheet's hidden rows are read.
        has_hosted_model: Whether the command names a hosted model. Every model then gets the prompts that suit a
            hosted one, so that they can be compared.
    """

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


class Inputs:
    """The two tables, read and checked, from which `items_for` makes any model's items.

    Attributes:
        held_out_count: The number of examples that each model is also asked about, to fit the blend.
    """

    def __init__(self, examples: Source, inputs: Source, design: Design, recorded: Sequence[JobRecord] = ()) -> None:
        """Read both tables, and draw the prefix.

        Args:
            examples: The labelled table.
            inputs: The table to label, which may be the same file.
            design: The options.
            recorded: The jobs that the run folder already has. Their models keep the defaults with which their prompts
                were made, and so keep their replies.

        Raises:
            UsageError: An option is invalid, or a table cannot be used.
        """
        _check_design(design)
        self._design = design
        self._seed = design.settings.get("seed", 0)
        self._recorded = recorded
        self._skips_outsized = all(job.draws.get("skips_outsized") for job in recorded)

        text_columns = design.template.needed_columns
        labelled_columns = [*text_columns, design.label_column]
        with _naming_options():
            table = self._open(examples, labelled_columns)
            self._examples = read_examples(table, design.template, design.label_column)
            self._labels = _sorted_labels(self._examples)

            is_same_file = isinstance(inputs, Path) and inputs == examples
            if not is_same_file:
                table = self._open(inputs, text_columns, labelled_columns)
            table.limit = design.limit
            self._shown = draw(self._candidates_for_prefix(), design.shots, self._seed)
            self._rows = InputRows(table, design.template, design.label_column, self._labels)
        self._carried = carried_columns(table, STUDY, ["id"])
        self._log_prefix()

        self._maker = ItemMaker(self._examples, self._shown, self._labels, self._seed)
        self._item_tables: dict[tuple[object, ...], ItemTable] = {}
        self._is_blended = self._wants_a_blend() and self._maker.needs_a_model(self._rows)
        self.held_out_count = 0
        if self._is_blended:
            self.held_out_count = len(self._maker.held_out)

    def items_for(self, backend: Backend) -> JobInputs:
        """Return one model's items, and the record of how they were made."""
        is_plain = False
        is_beside_hosted = self._design.has_hosted_model
        earlier_draws = self._earlier_draws(backend)
        if earlier_draws is not None:
            is_plain = _is_plain(earlier_draws)
            is_beside_hosted = earlier_draws.get("beside_hosted", False)

        prompter = self._prompter(backend, may_constrain=not is_plain)
        nearest = self._nearest(is_on_by_default=not (is_plain or is_beside_hosted or charges(backend)))
        items = self._item_table(prompter, nearest)

        draws = {
            "method": prompter.method,
            "seed": self._seed,
            "shots": self._shots_by_label(),
            "plain": is_plain,
            "beside_hosted": is_beside_hosted,
            "skips_outsized": self._skips_outsized,
            "examples": len(self._examples),
            "nearest": nearest,
        }
        if self._is_blended:
            draws["blend"] = self._maker.evidence.record() | {"held_out": self.held_out_count}
        return JobInputs(items, draws)

    def _open(self, source: Source, *alternatives: Sequence[str]) -> InputTable:
        design = self._design
        return open_source(source, *alternatives, encoding=design.encoding, include_hidden=design.include_hidden)

    def _earlier_draws(self, backend: Backend) -> Mapping[str, Any] | None:
        """Return what the folder recorded about this model's prompts, or None if the model is new to it."""
        for job in self._recorded:
            if migrations().backend_for_record(backend, job.identity) is backend:
                return job.draws
        return None

    def _prompter(self, backend: Backend, *, may_constrain: bool) -> Prompter:
        scorer = Prompter(
            instruction=self._design.instruction,
            labels=self._labels,
            examples=self._shown,
            method=PROBABILITY,
            is_chat=takes_turns(backend),
            settings=self._design.settings,
            is_reasoning=backend.reasons,
        )
        return replace(scorer, method=self._method(backend, scorer, may_constrain=may_constrain))

    def _method(self, backend: Backend, scorer: Prompter, *, may_constrain: bool) -> str:
        """Return the method that the user named, or else the best one that this model allows."""
        settings = self._design.settings
        must_generate = scorer.is_reasoning or bool(settings.keys() - {"seed"})
        if self._design.method == PROBABILITY and must_generate:
            raise UsageError(
                "--method probability generates nothing; leave out --thinking and the decoding options, "
                "and use a model that can answer at once."
            )
        if self._design.method == PROBABILITY and backend.native_tokenizer:
            _require_separate_labels(backend.native_tokenizer, scorer)
        if self._design.method != "auto":
            return self._design.method

        if not must_generate and _can_score(backend, scorer):
            return PROBABILITY
        may_be_cut = "max_tokens" in settings or "stop" in settings
        if may_constrain and scorer.is_chat and not may_be_cut and _can_constrain(backend, self._labels):
            return CONSTRAINED
        return GENERATION

    def _nearest(self, *, is_on_by_default: bool) -> int:
        """Return how many nearest examples follow the prefix. By default none do if the prefix has every example."""
        if self._design.nearest is not None:
            return self._design.nearest
        has_spare_examples = len(self._candidates_for_prefix()) > len(self._shown)
        if is_on_by_default and has_spare_examples:
            return DEFAULT_NEAREST
        return 0

    def _item_table(self, prompter: Prompter, nearest: int) -> ItemTable:
        """Return the items for this way of asking. Models that are asked in the same way share one table."""
        way = (prompter.method, prompter.is_chat, prompter.is_reasoning, nearest)
        if way in self._item_tables:
            return self._item_tables[way]

        shared_data = {}
        if prompter.method == GENERATION and "max_tokens" not in self._design.settings:
            shared_data[DEFAULT_LIMIT] = True
        may_show_fewer = self._design.nearest is None
        recipe = Recipe(prompter, nearest, may_show_fewer, self._is_blended, shared_data)
        items = ItemTable.build(lambda: self._maker.items(self._rows, recipe))

        # Every item needs a row of carried columns. The held-out examples borrow the first, and never show it.
        carried_rows = np.arange(-self.held_out_count, self._rows.count).clip(min=0)
        self._item_tables[way] = items.carrying(self._carried.take(carried_rows))
        return self._item_tables[way]

    def _candidates_for_prefix(self) -> list[Example]:
        if self._skips_outsized:
            return without_outsized(self._examples)
        return self._examples

    def _wants_a_blend(self) -> bool:
        if self._design.calibrate is not None:
            return self._design.calibrate
        if not self._recorded:
            return True
        return not all(_is_plain(job.draws) for job in self._recorded)

    def _shots_by_label(self) -> dict[str, int]:
        counts = Counter(example.label for example in self._shown)
        return {label: counts[label] for label in self._labels}

    def _log_prefix(self) -> None:
        """Tell the user how many examples of each class the prefix has, and warn if the shares are unequal."""
        shots = self._shots_by_label()
        min_shots = min(shots.values())
        max_shots = max(shots.values())
        if len(shots) <= _MAX_LISTED_CLASSES:
            shares = ", ".join(f"{count:,} {label}" for label, count in shots.items())
        elif min_shots == max_shots:
            shares = f"{min_shots} of each of {len(shots):,} classes"
        else:
            shares = f"{min_shots} to {max_shots} of each of {len(shots):,} classes"
        log.info("The prefix has %d of the %s examples: %s.", len(self._shown), f"{len(self._examples):,}", shares)

        if max_shots > min_shots + 1:
            balanced_shots = min_shots * len(shots)
            log.warning("Some classes have too few examples for their share; --shots %d is balanced.", balanced_shots)


def _check_design(design: Design) -> None:
    if design.method not in ("auto", *METHODS):
        raise unknown("method", design.method, ["auto", *METHODS])
    if design.template.shows(design.label_column):
        raise UsageError(f"The text would show each row its own label; leave {design.label_column!r} out of it.")


def _sorted_labels(examples: Sequence[Example]) -> tuple[str, ...]:
    labels = {example.label for example in examples}
    return tuple(sorted(labels, key=lambda label: (label.casefold(), label)))


def _is_plain(draws: Mapping[str, Any]) -> bool:
    """Say whether a recorded job's defaults are no nearest examples, no schema and no blend."""
    return bool(draws.get("plain", True))


def _can_score(backend: Backend, scorer: Prompter) -> bool:
    """Say whether a local model can score these labels.

    An API may refuse log-probabilities only once it is called, so it is asked for them only if the user says so.
    """
    tokenizer = backend.native_tokenizer
    if not tokenizer:
        return False
    try:
        _require_separate_labels(tokenizer, scorer)
    except FanshotError as error:
        log.info("The labels are generated, since they cannot be scored. %s", error)
        return False
    return True


def _require_separate_labels(tokenizer: Tokenizer, scorer: Prompter) -> None:
    """Refuse a label that begins another. Its probability includes the other's, so the longer could never win."""
    request = replace(scorer, examples=scorer.examples[:1]).request("a")
    choices = request.choices or ()
    _, choice_ids = tokenizer.choice_tokens(request.messages, choices)
    in_token_order = sorted(zip(choice_ids, choices, strict=True))
    for (short_ids, short), (long_ids, long) in pairwise(in_token_order):
        if long_ids[: len(short_ids)] == short_ids:
            raise UsageError(
                f"The tokens of the choice {short!r} begin those of {long!r}, which could never be likelier; "
                "reword one, or end each choice with a mark such as a full stop."
            )


def _can_constrain(backend: Backend, labels: Sequence[str]) -> bool:
    """Say whether the model can be held to these labels by a JSON Schema."""
    if len(labels) > _MAX_CONSTRAINED_LABELS:
        return False
    try:
        require_schema(backend, label_schema(labels))
    except UsageError:
        return False
    return True


@contextmanager
def _naming_options() -> Iterator[None]:
    """Turn the error for a missing column into one that names the options that choose the columns."""
    try:
        yield
    except MissingColumnError as error:
        raise UsageError(f"{error}; rename one, or name it with --text-column, --template or --label-column.") from None
