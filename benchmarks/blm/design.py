"""The items of a run: puzzles by hints by contexts by prompts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import product
from random import Random
from typing import Any

from ...engine import Message, Request, UsageError
from ...engine.study import DEFAULT_LIMIT, Item
from .prompts import HINTS, INSTRUCTIONS, LETTER, PROBABILITY, REASONING, dialogue_hints, layout, preamble
from .puzzle import Option, Puzzle
from .selection import Names, Selection, chosen
from .shortcuts import shortcut_accuracy

SETTINGS = {"max_tokens": 1500, "temperature": 0.0, "seed": 42}
FULL, NO_CONTEXT, SHUFFLED = "full", "no-context", "shuffled"
_LETTER_TOKENS = 16


class Design:
    """Making one checks every name and reads the file, so that a mistake shows before any model loads."""

    def __init__(
        self,
        selection: Selection,
        *,
        prompts: Names = None,
        hints: Names = None,
        controls: Names = None,
        dialogue: bool = False,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.prompts = chosen("prompt", prompts, INSTRUCTIONS, [REASONING])
        self.hints = chosen("hint", hints, HINTS, ["grammar"])
        self.controls = chosen("control", controls, (NO_CONTEXT, SHUFFLED), [])
        if dialogue and self.prompts == [PROBABILITY]:
            raise UsageError("--dialogue needs written replies; add reasoning or letter to --prompts.")
        self.selection, self.dialogue, self.settings = selection, dialogue, {**SETTINGS, **(settings or {})}
        self._has_own_limit = "max_tokens" in (settings or {})
        self.sets = selection.puzzles(self.settings["seed"])

    @property
    def config(self) -> dict[str, Any]:
        data = self.selection.data
        return {
            "puzzles": {group.kind.name: len(group.tests) for group in self.sets},
            "data": data and str(data.resolve()),
            "shots": self.selection.shots,
            **{name: getattr(self, name) for name in ("prompts", "hints", "controls", "dialogue")},
            **self.settings,
        }

    @property
    def draws(self) -> dict[str, Any]:
        return {"shortcuts": {group.kind.name: shortcut_accuracy(group.tests) for group in self.sets}}

    def items(self, *, thinking: bool = False) -> Iterator[Item]:
        """A letter gets `max_tokens` if the model is `thinking`, or if that is given and could mean nothing else."""
        uncapped = thinking or (self._has_own_limit and REASONING not in self.prompts)
        for (kind, tests, examples), hint in product(self.sets, self.hints):
            shared = preamble(hint, examples)
            for (number, puzzle), context, prompt in product(enumerate(tests, 1), [FULL, *self.controls], self.prompts):
                name = f"{kind.name}/{number}"
                question = f"{layout(puzzle, self._shown(puzzle, context, name))}\n{INSTRUCTIONS[prompt]}"
                talks = self.dialogue and context == FULL and prompt != PROBABILITY
                message = Message("user", (shared, question, "") if talks else (shared, question))
                data = {
                    **kind._asdict(),
                    "puzzle": name,
                    "prompt": prompt,
                    "hint": hint,
                    "context": context,
                    "gold": puzzle.gold,
                    "offered": [option.kind for option in puzzle.options],
                    "content": asdict(puzzle),
                    "follow_ups": dialogue_hints(puzzle) if talks else [],
                }
                capped = prompt == LETTER and not uncapped
                if prompt == PROBABILITY:
                    request = Request([message], choices=list(puzzle.letters))
                else:
                    request = Request([message], **self.settings)
                    request = request.with_max_tokens(_LETTER_TOKENS) if capped else request
                    data[DEFAULT_LIMIT] = capped or not self._has_own_limit
                yield Item(f"{kind.name}/{prompt}/{hint}/{context}/{number}", request, data)

    def _shown(self, puzzle: Puzzle, context: str, name: str) -> Sequence[str]:
        if context != SHUFFLED:
            return puzzle.context if context == FULL else ()
        rng, order = Random(f"{self.settings['seed']}/{name}"), list(range(len(puzzle.context)))
        while len(order) > 1 and any(row == place for place, row in enumerate(order)):
            rng.shuffle(order)
        return [puzzle.context[row] for row in order]


def puzzle_in(data: Mapping[str, Any]) -> Puzzle:
    """From an item's data."""
    content = data["content"]
    options = tuple(Option(option["text"], option["kind"], tuple(option["breaks"])) for option in content["options"])
    return Puzzle(**content | {"context": tuple(content["context"]), "options": options})
