"""How each row of a benchmark is asked: under which set-ups, after which examples, and with what to score."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, product
from typing import Any, NamedTuple

from ....errors import UsageError
from ....message import Message
from ....parsing.json_replies import check_json
from ....request import COMPLETIONS, unwrapped_schema
from ....study import SETUP
from ....tables import Source
from ....tables.cells import is_blank, text_of
from ....tables.records import InputRecord, InputTable, MissingColumnError, normalize_name
from ....tables.run_results import fill_template
from ....tables.template import Template
from ...sources import open_source
from ..row import PROMPT_COLUMNS, row_messages
from .choices import Choices
from .examples import Example, Examples, ShownQuestion
from .plain_text import BLANK_LINE, as_plain_text, space_between
from .right_options import Question, find_form, right_options
from .slices import GROUP, SHOTS, TEMPLATE

Cells = Mapping[str, Any]


class Setup(NamedTuple):
    """One cell of a run's grid."""

    template_index: int
    shots: int | None
    """The number of examples. None stands for all that there are."""


@dataclass
class Benchmark:
    """The options that make a table a benchmark. Call `prepare` before asking for a row's prompts."""

    templates: Sequence[Template] = ()
    choices: Choices | None = None
    scored_column: str | None = None
    gold: str | None = None
    gold_form: str | None = None
    """How `gold` names an option. Unless the user said so, `prepare` finds it out."""
    examples: Source | None = None
    shots: Sequence[int] = ()
    group_by: str | None = None
    encoding: str | None = None
    json_schema: str | None = None

    _examples_by_template: list[Examples] = field(default_factory=list, repr=False)

    @property
    def setups(self) -> list[Setup]:
        shots: Sequence[int | None] = self.shots or [None]
        return [Setup(*cell) for cell in product(range(len(self.templates) or 1), shots)]

    @property
    def is_scoring(self) -> bool:
        """Whether the model scores given texts, and writes none."""
        return bool(self.choices or self.scored_column)

    @property
    def named_columns(self) -> dict[str, str]:
        """The columns that options other than --template name, each with its option."""
        named = {self.group_by: "--group-by", self.scored_column: "--score", self.gold: "--gold"}
        if self.choices:
            named |= dict.fromkeys(self.choices.needed_columns, "--choices")
        return {column: flag for column, flag in named.items() if column}

    def needed_columns(self, *, with_group: bool = True) -> list[list[str]]:
        """Return the sets of columns, any one of which a table must have."""
        own = [name for name, flag in self.named_columns.items() if with_group or flag != "--group-by"]
        if self.templates:
            return [[*chain.from_iterable(template.needed_columns for template in self.templates), *own]]
        alternatives = [[name, *own] for name in PROMPT_COLUMNS]
        if self.scored_column:  # A text may be scored with no prompt before it.
            alternatives.append(own)
        return alternatives

    def prepare(self, table: InputTable) -> None:
        """Read the examples, and find out how the right answers name the options.

        Raises:
            UsageError: An example cannot be used, or the right answers are unclear.
        """
        if self.choices:
            first_record = next(table.all_records())
            self.choices.refuse_column_names(first_record.cells, self.templates)

        examples_table = self._open_examples()
        records = []
        if examples_table:
            records = list(examples_table.records())

        if self.choices and self.gold and not self.gold_form:
            limit = table.limit
            table.limit = None  # The first few rows may not show the form.
            questions = self._questions(chain(records, table.all_records()))
            self.gold_form = find_form(questions, self.gold, self.choices.fixed_options)
            table.limit = limit

        if examples_table:
            template_indexes = range(len(self.templates) or 1)
            self._examples_by_template = [self._examples_of(examples_table, records, each) for each in template_indexes]

    # One row under one set-up

    def conversation(self, cells: Cells, setup: Setup) -> list[Message]:
        """Return a row's messages, after its examples. Raise ValueError if the row cannot be asked."""
        messages = self._own_messages(cells, setup.template_index)
        if not self.examples:
            return messages
        examples = self._examples_by_template[setup.template_index]
        return examples.conversation(self._question_of(cells, messages), self._group_for_examples(cells), setup.shots)

    def finished(
        self, messages: list[Message], settings: Mapping[str, Any], cells: Cells, *, is_chat: bool
    ) -> tuple[list[Message], dict[str, Any]]:
        """Return a row's messages in the layout that the model takes, and its settings with the texts to score."""
        settings = dict(settings)
        if self.scored_column and len(messages) == 1 and not messages[0].text:  # A bare text is no reply in a chat.
            settings["endpoint"] = COMPLETIONS
        if settings.get("endpoint"):
            is_chat = False
        if not is_chat:
            messages = [as_plain_text(messages)]

        if self.is_scoring:
            texts = self._scored_texts(cells)
            if not is_chat:
                texts = [space_between(messages[0].text, text) + text for text in texts]
            settings |= {"choices": texts, "samples": 1}
        elif self.examples and not is_chat:
            settings.setdefault("stop", self._end_of_example())
        return messages, settings

    def data(self, cells: Cells) -> dict[str, Any]:
        """Return what a row's items need in order to be scored. Raise ValueError if the row cannot be."""
        if self.scored_column:
            [text] = self._scored_texts(cells)
            return {"scored_words": len(text.split()), "scored_bytes": len(text.encode())}
        if not self.choices:
            return {}

        options = self.choices.of_row(cells)
        right = self._right_options(cells, options)
        gold = " | ".join(options[index].strip() for index in right) or None
        return {"gold": gold, "right": right, "lengths": [len(option) for option in options]}

    def labels(self, cells: Cells, setup: Setup) -> dict[str, Any]:
        """Return the data that says where in the grid an item lies, and in which group."""
        labels: dict[str, Any] = {}
        if len(self.templates) > 1:
            labels[TEMPLATE] = setup.template_index + 1
        if self.shots:
            labels[SHOTS] = setup.shots
        if len(self.setups) > 1:
            labels[SETUP] = list(setup)
        if self.group_by:
            with suppress(ValueError):  # The row then fails for that cell when it is asked.
                labels[GROUP] = self._group_of(cells)
        return labels

    def _own_messages(self, cells: Cells, template_index: int) -> list[Message]:
        if self.templates:
            return [Message("user", fill_template(self.templates[template_index], cells))]
        if self.scored_column:
            cells = {key: cell for key, cell in cells.items() if key != normalize_name(self.scored_column)}
            if all(is_blank(cells.get(key)) for key in PROMPT_COLUMNS):
                return [Message("user", "")]
        return row_messages(cells)

    def _question_of(self, cells: Cells, messages: Sequence[Message]) -> ShownQuestion:
        if len(messages) > 1 or messages[0].role != "user" or messages[0].extras_json:
            raise ValueError("with --examples, a prompt must be one text and not a conversation")
        if self.choices:
            return ShownQuestion(messages[0].text, frozenset(self.choices.of_row(cells)))
        return ShownQuestion(messages[0].text)

    def _scored_texts(self, cells: Cells) -> list[str]:
        if self.choices:
            return self.choices.of_row(cells)
        assert self.scored_column
        return [fill_template(Template.of_column(self.scored_column), cells)]

    def _right_options(self, cells: Cells, options: Sequence[str]) -> list[int]:
        if not self.gold:
            return []
        assert self.gold_form
        return right_options(cells.get(normalize_name(self.gold)), options, self.gold_form)

    def _group_of(self, cells: Cells) -> str | None:
        if not self.group_by:
            return None
        return text_of(cells.get(normalize_name(self.group_by))).strip() or None

    def _group_for_examples(self, cells: Cells) -> str | None:
        """Return the row's group, unless that is its answer, which its group's examples would give away."""
        if self.gold and self.group_by and normalize_name(self.gold) == normalize_name(self.group_by):
            return None
        return self._group_of(cells)

    def _end_of_example(self) -> str:
        """Return the stop string at which a base model has finished its answer and begins another example."""
        if self._examples_by_template[0].has_blank_lines and len({each.opening for each in self.templates}) == 1:
            return BLANK_LINE + (self.templates[0].opening.rstrip() or BLANK_LINE)
        return BLANK_LINE

    # The examples

    def _open_examples(self) -> InputTable | None:
        if self.examples is None:
            return None
        try:
            return open_source(self.examples, *self.needed_columns(with_group=False), encoding=self.encoding)
        except MissingColumnError as error:
            raise UsageError(f"{error}; the examples need the columns of the prompt and of its answer.") from None

    def _questions(self, records: Iterable[InputRecord]) -> Iterator[Question]:
        assert self.choices
        assert self.gold
        for record in records:
            with suppress(ValueError):  # Such a row fails when it is asked.
                record.check()
                cell = record.cells.get(normalize_name(self.gold))
                text_of(cell)
                yield cell, self.choices.of_row(record.cells)

    def _examples_of(self, table: InputTable, records: Sequence[InputRecord], template_index: int) -> Examples:
        examples = Examples(table.name, self.shots)
        for record in records:
            with table.at(record.number):
                question = self._question_of(record.cells, self._own_messages(record.cells, template_index))
                examples.add(self._group_for_examples(record.cells), Example(question, self._answer_of(record.cells)))
        return examples

    def _answer_of(self, cells: Cells) -> str:
        """Return an example's answer: its right option, or its whole cell, such as a worked solution."""
        if self.scored_column:
            return self._scored_texts(cells)[0]

        assert self.gold
        answers = cells.get(normalize_name(self.gold))
        if self.choices:
            options = self.choices.of_row(cells)
            answers = [options[index] for index in self._right_options(cells, options)]
        if not isinstance(answers, list):
            answers = [answers]
        if not answers or is_blank(answers[0]):
            raise ValueError(f"the example has no answer in {self.gold!r}")
        if self.json_schema:
            return _as_json_reply(text_of(answers[0]), self.json_schema)
        return text_of(answers[0])


def _as_json_reply(answer: str, schema: str) -> str:
    """Return an example's answer in the form that the model's own reply must have, or raise ValueError."""
    bare_schema, _ = unwrapped_schema(schema)
    quoted = json.dumps(answer, ensure_ascii=False)
    for reply in (answer, quoted, f'{{"answer": {quoted}}}', f'{{"answer": {answer}}}'):
        if not check_json(bare_schema, reply).violation:
            return reply
    raise ValueError("the example's answer does not fit --json-schema, either as it is or as the field `answer`")
