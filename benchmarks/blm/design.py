"""Builds a run's items: one for each combination of puzzle, template, hint, context and prompt."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import product
from random import Random
from typing import Any, NamedTuple

from ...engine import Message, Request, UsageError
from ...engine.study import DEFAULT_LIMIT, Item
from ..templates import DEFAULT
from .prompts import HINTS, LETTER, PROBABILITY, PROMPTS, REASONING, TEMPLATES, Wording
from .puzzle import Option, Puzzle
from .selection import Names, Selection, chosen
from .shortcuts import shortcut_accuracy

SETTINGS = {"max_tokens": 1500, "temperature": 0.0, "seed": 42}
"""The default sampling settings. The seed also draws the puzzles."""

# How a puzzle's seven sentences are shown. The last two are controls.
FULL = "full"
NO_CONTEXT = "no-context"
SHUFFLED = "shuffled"

_LETTER_TOKENS = 16


class Setting(NamedTuple):
    """One way to ask a puzzle."""

    prompt: str
    hint: str
    context: str
    template: str

    @property
    def label(self) -> str:
        """The setting in words, without its context, such as `reasoning, no hint`."""
        text = f"{self.prompt}, {self.hint} hint"
        if self.hint == "none":
            text = f"{self.prompt}, no hint"
        if self.template != DEFAULT:
            text += f", {self.template}"
        return text


class Design:
    """The puzzles of a run, and the ways in which each is asked.

    The constructor checks every name and reads any file, so that a mistake shows before a model loads.

    Args:
        selection: The puzzles.
        prompts: The ways to ask for an answer, from `PROMPTS`.
        hints: Whether to say that the rules are about grammar, from `HINTS`.
        controls: The controls under which each puzzle is asked again.
        templates: The names or files of the wordings.
        dialogue: Whether a miss is followed by hints.
        ask_rule: Whether the first reply is followed by a question about the rule.
        settings: The sampling settings that the user gave.

    Raises:
        UsageError: A name is unknown, or the options do not go together.
    """

    def __init__(
        self,
        selection: Selection,
        *,
        prompts: Names = None,
        hints: Names = None,
        controls: Names = None,
        templates: Names = None,
        dialogue: bool = False,
        ask_rule: bool = False,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.prompts = chosen("prompt", prompts, PROMPTS, default=[REASONING])
        self.hints = chosen("hint", hints, HINTS, default=["grammar"])
        self.controls = chosen("control", controls, (NO_CONTEXT, SHUFFLED), default=[])
        if (dialogue or ask_rule) and self.prompts == [PROBABILITY]:
            option = "--dialogue" if dialogue else "--ask-rule"
            raise UsageError(f"{option} needs written replies; add reasoning or letter to --prompts.")
        self.dialogue = dialogue
        self.ask_rule = ask_rule
        self.templates = TEMPLATES.load_all(templates or [DEFAULT])

        user_settings = settings or {}
        self.settings: dict[str, Any] = {**SETTINGS, **user_settings}
        self._user_set_max_tokens = "max_tokens" in user_settings

        self.selection = selection
        self.sets = selection.puzzles(self.settings["seed"])

    @property
    def config(self) -> dict[str, Any]:
        """The design as run.json records it."""
        data_file = None
        if self.selection.data:
            data_file = str(self.selection.data.resolve())
        return {
            "puzzles": {puzzle_set.kind.name: len(puzzle_set.tests) for puzzle_set in self.sets},
            "data": data_file,
            "shots": self.selection.shots,
            "prompts": self.prompts,
            "hints": self.hints,
            "controls": self.controls,
            "dialogue": self.dialogue,
            "ask_rule": self.ask_rule,
            "templates": {template.name: TEMPLATES.changes(template) for template in self.templates},
            **self.settings,
        }

    @property
    def draws(self) -> dict[str, Any]:
        """What run.json records about the puzzles that were drawn: each shortcut's accuracy on each kind."""
        return {"shortcuts": {puzzle_set.kind.name: shortcut_accuracy(puzzle_set.tests) for puzzle_set in self.sets}}

    def items(self, *, thinking: bool = False) -> Iterator[Item]:
        """Yield the run's items. `thinking` says that the model spends tokens on reasoning before any answer."""
        for puzzle_set, template, hint in product(self.sets, self.templates, self.hints):
            wording = Wording(template)
            preamble = wording.preamble(hint, puzzle_set.examples)
            for number, puzzle in enumerate(puzzle_set.tests, start=1):
                for context, prompt in product([FULL, *self.controls], self.prompts):
                    setting = Setting(prompt, hint, context, template.name)
                    yield self._item(puzzle, number, setting, wording, preamble, thinking=thinking)

    def _item(
        self, puzzle: Puzzle, number: int, setting: Setting, wording: Wording, preamble: str, *, thinking: bool
    ) -> Item:
        puzzle_name = f"{puzzle.kind.name}/{number}"
        sentences = self._shown_sentences(puzzle, puzzle_name, setting.context)
        question = f"{wording.layout(puzzle, sentences)}\n{wording.instruction(setting.prompt)}"
        later_turns = self._later_turns(puzzle, setting, wording)

        # Every part but the last is a shared prefix. Later turns repeat the question, so then it is one too.
        parts = [preamble, question]
        if later_turns:
            parts.append("")
        message = Message("user", tuple(parts))

        data = {
            **puzzle.kind._asdict(),
            "puzzle": puzzle_name,
            **setting._asdict(),
            "gold": puzzle.gold,
            "offered": [option.kind for option in puzzle.options],
            "content": asdict(puzzle),
            "follow_ups": [],
            **later_turns,
        }
        if setting.prompt == PROBABILITY:
            request = Request([message], choices=list(puzzle.letters))
        elif setting.prompt == LETTER and not self._letter_gets_max_tokens(thinking=thinking):
            request = Request([message], **self.settings).with_max_tokens(_LETTER_TOKENS)
            data[DEFAULT_LIMIT] = True
        else:
            request = Request([message], **self.settings)
            data[DEFAULT_LIMIT] = not self._user_set_max_tokens
        return Item(self._item_id(puzzle, number, setting), request, data)

    def _item_id(self, puzzle: Puzzle, number: int, setting: Setting) -> str:
        parts = [puzzle.kind.name, setting.prompt, setting.hint, setting.context]
        if len(self.templates) > 1:
            parts.append(setting.template)
        return "/".join([*parts, str(number)])

    def _letter_gets_max_tokens(self, *, thinking: bool) -> bool:
        """Return whether the letter prompt gets `max_tokens` in place of its own small limit.

        It does if the model thinks first, or if the user set a limit that could be meant for nothing else.
        """
        has_long_replies = REASONING in self.prompts or self.ask_rule
        return thinking or (self._user_set_max_tokens and not has_long_replies)

    def _later_turns(self, puzzle: Puzzle, setting: Setting, wording: Wording) -> dict[str, Any]:
        """Return the item's data for the turns after the first. Controls and the probability prompt have none."""
        data: dict[str, Any] = {}
        if setting.context != FULL or setting.prompt == PROBABILITY:
            return data
        if self.dialogue:
            data["follow_ups"] = wording.dialogue_hints(puzzle)
            data["around_hints"] = wording.around_hints(setting.prompt)
        if self.ask_rule:
            data["rule_question"] = wording["rule"]
            data["rule_tokens"] = self.settings["max_tokens"]
        return data

    def _shown_sentences(self, puzzle: Puzzle, puzzle_name: str, context: str) -> Sequence[str]:
        if context == FULL:
            return puzzle.context
        if context == NO_CONTEXT:
            return ()

        # Shuffle until no sentence is left in its own place.
        rng = Random(f"{self.settings['seed']}/{puzzle_name}")
        order = list(range(len(puzzle.context)))
        while len(order) > 1 and any(row == position for position, row in enumerate(order)):
            rng.shuffle(order)
        return [puzzle.context[row] for row in order]


def puzzle_in(data: Mapping[str, Any]) -> Puzzle:
    """Return the puzzle that an item's data holds."""
    fields = dict(data["content"])
    fields["context"] = tuple(fields["context"])
    options = [Option(option["text"], option["kind"], tuple(option["breaks"])) for option in fields["options"]]
    fields["options"] = tuple(options)
    return Puzzle(**fields)
