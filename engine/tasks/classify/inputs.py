"""Two tables, checked and ready to become any model's items."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ...backend import Backend, native_tokenizer, reasons
from ...errors import FanshotError, RequestError, UsageError, unknown
from ...items.table import ItemTable
from ...request import Message
from ...streaming.scratch import ScratchList
from ...streaming.tables import chunked
from ...study import DEFAULT_LIMIT, Item
from ...tables import open_table
from ...tables.carrying import Ids, carried_columns
from ...tables.records import MissingColumnError, folded, listed
from ...tables.template import Template
from ..task import JobInputs
from .examples import GENERATION, METHODS, PROBABILITY, Prompter, draw, label_in, read_examples
from .labels import class_of, label_key, tidy
from .study import STUDY

log = logging.getLogger(__name__)

_LISTED_CLASSES = 12


@dataclass(frozen=True)
class Design:
    template: Template
    label_column: str
    instruction: str
    shots: int | None
    method: str
    settings: Mapping[str, Any]
    encoding: str | None = None


class Inputs:
    def __init__(self, examples: Path, inputs: Path, design: Design) -> None:
        if design.method not in ("auto", *METHODS):
            raise unknown("method", design.method, ["auto", *METHODS])
        if folded(design.label_column) in design.template.keys:
            raise UsageError(f"The text would show each row its own label; leave {design.label_column!r} out of it.")
        self._design, self._seed = design, design.settings.get("seed", 0)
        with _naming_options():
            labelled = open_table(examples, [*design.template.names, design.label_column], encoding=design.encoding)
            pool = read_examples(labelled, design.template, design.label_column)
            self._inputs = (
                labelled if inputs == examples else open_table(inputs, design.template.names, encoding=design.encoding)
            )
            self._shown = draw(pool, design.shots, self._seed)
            self._labels = tuple(sorted({e.label for e in pool}, key=lambda label: (label_key(label), label)))
            self._respelt: set[str] = set()
            self._rows = ScratchList(chunked(self._read_inputs(), lambda row: len(row[1])))
        if self._respelt:
            log.warning(
                "%s has labels in another case than the examples: %s.",
                self._inputs.name,
                ", ".join(sorted(self._respelt)),
            )
        self._carried = carried_columns(self._inputs, STUDY, ["id"])
        self._tables: dict[tuple[str, bool, bool], ItemTable] = {}
        self._tell_of_prefix(len(pool))

    def items_for(self, backend: Backend) -> JobInputs:
        design, labels = self._design, list(self._labels)
        chat, thinking = _takes_turns(backend), reasons(backend)
        scorer = Prompter(design.instruction, labels, self._shown, PROBABILITY, chat, design.settings, thinking)
        prompter = replace(scorer, method=self._method(backend, scorer))
        if (kind := (prompter.method, chat, thinking)) not in self._tables:
            shown = {example.text for example in self._shown}
            limit = (
                {DEFAULT_LIMIT: True} if prompter.method == GENERATION and "max_tokens" not in design.settings else {}
            )
            items = (
                Item(
                    name, prompter.request(text), {"labels": labels, "gold": gold, "in_prefix": text in shown, **limit}
                )
                for chunk in self._rows
                for name, text, gold in chunk
            )
            self._tables[kind] = ItemTable.build(lambda: items).carrying(self._carried)
        counts = Counter(example.label for example in self._shown)
        draws = {"method": prompter.method, "seed": self._seed, "shots": {label: counts[label] for label in labels}}
        return JobInputs(self._tables[kind], draws)

    def _method(self, backend: Backend, scorer: Prompter) -> str:
        """An API may turn log-probabilities down only once it is called, so it is not asked for them unbidden."""
        generating = scorer.thinking or self._design.settings.keys() - {"seed"}
        if self._design.method == PROBABILITY and generating:
            raise UsageError(
                "--method probability generates nothing; leave out --thinking and the decoding options, "
                "and use a model that can answer at once."
            )
        if self._design.method != "auto":
            return self._design.method
        if generating or (tokenizer := native_tokenizer(backend)) is None:
            return GENERATION
        request = replace(scorer, examples=self._shown[:1]).request("a")
        try:
            tokenizer.choice_tokens(request.messages, request.choices or ())
        except FanshotError as error:
            log.info("The labels are generated, since they cannot be scored. %s", error)
            return GENERATION
        return PROBABILITY

    def _read_inputs(self) -> Iterator[tuple[str, str, str | None]]:
        """Each one's id, text and gold label."""
        ids, design = Ids(self._inputs), self._design
        for record in self._inputs.records():
            with self._inputs.at(record.number):
                label = label_in(record.cells, design.label_column)
                row = ids.of(record), design.template.fill(record.cells).strip(), label and self._class_of(label)
            yield row

    def _class_of(self, label: str) -> str:
        if (found := class_of(label, self._labels)) is None:
            by_key = {label_key(known): known for known in self._labels}
            near = get_close_matches(label_key(label), by_key, n=1)
            known = f"the nearest is {by_key[near[0]]!r}" if near else f"they have {listed(self._labels)}"
            raise ValueError(
                f"no example has the label {label!r} ({known}); mend it, add an example, or empty the cell"
            )
        if found != tidy(label):
            self._respelt.add(f"{tidy(label)!r} counts as {found!r}")
        return found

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
