"""The generator for problems whose rows are one sentence in changing forms: agreement, tenses and mixed.

A sentence is made from words, which come from a lexicon, and a form, which holds its grammar. A problem fixes the
form of each row and of each option, and the generator draws the words.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from ..puzzle import Option
from .draft import MULTIPLE, Dice, Draft
from .lexicons import Frame, Words


class Form(Protocol):
    """A dataclass that holds the grammar of a sentence, apart from its words."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def breaks(self) -> tuple[str, ...]:
        """Return the rules that a sentence of this form would break as row 8."""


FormT = TypeVar("FormT", bound=Form)

Grid = dict[str, Sequence[object]]
"""The recipe for a hard answer set: wrong values for some attributes of a form.

Every combination of right and wrong values becomes an option. A right value is then no more common than a wrong one,
so no vote among the options can find the right option.
"""


@dataclass(frozen=True)
class _Distractor(Generic[FormT]):
    """A wrong option, before it has words."""

    form: FormT
    kind: str
    breaks: tuple[str, ...]


@dataclass(frozen=True)
class Template(Generic[FormT]):
    """One problem in one language."""

    frames: Sequence[Frame]
    """The lexicon."""
    write_sentence: Callable[[Words, FormT], str]
    row_forms: Sequence[FormT]
    """The forms of rows 1 to 7."""
    gold_form: FormT
    """The form of row 8."""
    published_distractors: Mapping[str, Mapping[str, FormT]]
    """For each answer set except `hard`, the form of each kind of distractor."""
    hard_grids: Sequence[Grid]
    """Each puzzle with the hard answer set draws one of these grids."""
    kind_by_rule: Mapping[str, str]
    """The kind of a hard distractor that breaks only this rule. By default it is the rule's name."""
    last_slot_changes: Container[int] = (6, 7, 8)
    """The rows in which type II may change a frame's last slot: those that show it, as the row before does."""

    def drafts(self, lexical_type: str, answer_set: str, context_dice: Dice, answer_dice: Dice) -> Iterator[Draft]:
        """Yield one draft for each possible choice of the first row's words, in a random order."""
        distractor_sets = self._distractor_sets(answer_set)
        openings: list[tuple[Frame, Words]] = []
        for frame in self.frames:
            openings += [(frame, words) for words in product(*frame)]

        for frame, first_words in context_dice.shuffled(openings):
            rows = [first_words]
            while len(rows) < len(self.row_forms):
                rows += self._next_words(lexical_type, frame, rows, 1, context_dice)
            context = tuple(map(self.write_sentence, rows, self.row_forms))

            distractors = answer_dice.pick(distractor_sets)
            gold_words, *wrong_words = self._next_words(lexical_type, frame, rows, 1 + len(distractors), answer_dice)
            options = []
            for words, distractor in zip(wrong_words, distractors, strict=True):
                text = self.write_sentence(words, distractor.form)
                options.append(Option(text, distractor.kind, distractor.breaks))
            yield Draft(context, self.write_sentence(gold_words, self.gold_form), options)

    def _next_words(self, lexical_type: str, frame: Frame, rows: list[Words], count: int, dice: Dice) -> list[Words]:
        """Return `count` independent draws of the words for the row that follows `rows`."""
        if lexical_type == "I":
            return [rows[-1]] * count

        if lexical_type == "II":
            changeable_slots = frame
            if len(rows) + 1 not in self.last_slot_changes:
                changeable_slots = frame[:-1]
            return [_change_one_word(rows[-1], changeable_slots, dice) for _ in range(count)]

        used_words = set[str]().union(*rows)
        return [_draw_unused_words(self.frames, used_words, dice) for _ in range(count)]

    def _distractor_sets(self, answer_set: str) -> list[list[_Distractor[FormT]]]:
        """Return the sets of distractors from which each puzzle draws one."""
        if answer_set == "hard":
            return [self._distractors_of_grid(grid) for grid in self.hard_grids]
        forms = self.published_distractors[answer_set]
        return [[_Distractor(form, kind, form.breaks()) for kind, form in forms.items()]]

    def _distractors_of_grid(self, grid: Grid) -> list[_Distractor[FormT]]:
        choices = [(getattr(self.gold_form, name), *wrong_values) for name, wrong_values in grid.items()]
        # The first combination has every right value, so it is the right option.
        _, *wrong_combinations = product(*choices)

        distractors = []
        for values in wrong_combinations:
            form = replace(self.gold_form, **dict(zip(grid, values, strict=True)))
            breaks = form.breaks()
            kind = MULTIPLE
            if len(breaks) == 1:
                kind = self.kind_by_rule.get(breaks[0], breaks[0])
            distractors.append(_Distractor(form, kind, breaks))
        return distractors


def _change_one_word(words: Words, slots: Frame, dice: Dice) -> Words:
    position = dice.pick(range(len(slots)))
    new_word = dice.pick([word for word in slots[position] if word != words[position]])
    return (*words[:position], new_word, *words[position + 1 :])


def _draw_unused_words(frames: Sequence[Frame], used_words: set[str], dice: Dice) -> Words:
    """Draw a frame, and an unused word for each of its slots.

    The loop ends because every lexicon has more words for each slot than one context can use up.
    """
    while True:
        unused_by_slot = []
        for slot in dice.pick(frames):
            unused_by_slot.append([word for word in slot if word not in used_words])
        if all(unused_by_slot):
            return tuple(dice.pick(unused) for unused in unused_by_slot)
