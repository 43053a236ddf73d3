"""Italian conditionals of the form "Se PREMISE, INCIDENTAL PHRASE, allora CONSEQUENT".

In the `mixed` problem, after the paper's Figure 3, number alternates every row and gender every two rows, the pair of
tenses moves on, and an incidental phrase joins at row 5. The `tenses` problem has the same rows without that phrase,
and its distractors differ only in tense.
"""

from dataclasses import dataclass, replace
from enum import Enum

from . import italian
from .draft import broken_rules, sentence
from .lexicons import Words, conditionals_it
from .template import Grid, Template


class Tense(Enum):
    """The tenses of `essere`, written as entries for `italian.predicate`."""

    PRESENT = "è"
    FUTURE = "sarà/saranno"
    FUTURE_PERFECT = "sarà/saranno stato*"
    IMPERFECT_SUBJUNCTIVE = "fosse/fossero"
    PLUPERFECT_SUBJUNCTIVE = "fosse/fossero stato*"
    CONDITIONAL = "sarebbe/sarebbero"
    PAST_CONDITIONAL = "sarebbe/sarebbero stato*"


@dataclass(frozen=True)
class Conditional:
    """The grammar of one conditional. The defaults describe the right row 8."""

    premise: Tense = Tense.FUTURE_PERFECT
    consequent: Tense = Tense.FUTURE
    plural: bool = True
    feminine: bool = True
    has_incidental: bool = True
    number_agrees: bool = True
    """Whether the consequent has the subject's number."""
    gender_agrees: bool = True
    """Whether the consequent has the subject's gender."""

    def breaks(self) -> tuple[str, ...]:
        is_broken = {
            "premise-tense": self.premise != Tense.FUTURE_PERFECT,
            "consequent-tense": self.consequent != Tense.FUTURE,
            "number": not self.plural,
            "gender": not self.feminine,
            "incidental": not self.has_incidental,
            "agreement": not (self.number_agrees and self.gender_agrees),
        }
        return broken_rules(is_broken)


def _write_sentence(words: Words, form: Conditional) -> str:
    """Write a conditional. If the words include no incidental phrase, it has none, whatever the form says."""
    people, conduct, outcome, *incidental = words
    masculine_noun, feminine_noun = people.split()
    noun = feminine_noun if form.feminine else masculine_noun
    subject = italian.phrase(noun, form.plural)
    premise = italian.predicate(f"{form.premise.value} {conduct}*", form.plural, form.feminine)

    consequent_plural = form.plural
    if not form.number_agrees:
        consequent_plural = not form.plural
    consequent_feminine = form.feminine
    if not form.gender_agrees:
        consequent_feminine = not form.feminine
    consequent = italian.predicate(f"{form.consequent.value} {outcome}*", consequent_plural, consequent_feminine)

    parts = [f"se {subject} {premise}"]
    if form.has_incidental:
        parts += incidental
    parts.append(f"allora {consequent}")
    return sentence(", ".join(parts))


# Pairs of tenses, for the premise and the consequent.
_POSSIBLE = (Tense.IMPERFECT_SUBJUNCTIVE, Tense.CONDITIONAL)
_COUNTERFACTUAL = (Tense.PLUPERFECT_SUBJUNCTIVE, Tense.PAST_CONDITIONAL)
_FUTURE = (Tense.FUTURE, Tense.FUTURE)
_FUTURE_PERFECT = (Tense.FUTURE_PERFECT, Tense.FUTURE)
_TENSES_BY_ROW = (_POSSIBLE, _POSSIBLE, _COUNTERFACTUAL, _COUNTERFACTUAL, _FUTURE, _FUTURE_PERFECT, _FUTURE)

# The faults from which the hard answer sets are combined.
_SINGULAR: Grid = {"plural": [False]}
_MASCULINE: Grid = {"feminine": [False]}
_NO_INCIDENTAL: Grid = {"has_incidental": [False]}
_WRONG_GENDER: Grid = {"gender_agrees": [False]}


def _premise(*tenses: Tense) -> Grid:
    return {"premise": tenses}


def _consequent(*tenses: Tense) -> Grid:
    return {"consequent": tenses}


MIXED = Template(
    frames=conditionals_it.FRAMES,
    write_sentence=_write_sentence,
    row_forms=[
        Conditional(*tenses, plural=row % 2 == 1, feminine=row % 4 >= 2, has_incidental=row >= 4)
        for row, tenses in enumerate(_TENSES_BY_ROW)
    ],
    gold_form=Conditional(),
    published_distractors={
        "paper": {
            "number+tense": Conditional(*_FUTURE, plural=False, has_incidental=False),
            "number+gender+tense": Conditional(*_COUNTERFACTUAL, plural=False, feminine=False, has_incidental=False),
            "gender": Conditional(feminine=False, has_incidental=False),
            "agreement": Conditional(
                Tense.PLUPERFECT_SUBJUNCTIVE,
                Tense.PLUPERFECT_SUBJUNCTIVE,
                plural=False,
                number_agrees=False,
                gender_agrees=False,
            ),
            "incidental": Conditional(has_incidental=False),
        }
    },
    # Nearly every other fault shortens a sentence, so most grids need a consequent that lengthens it.
    hard_grids=[
        _SINGULAR | _MASCULINE | _WRONG_GENDER,
        _premise(Tense.FUTURE) | _NO_INCIDENTAL | _WRONG_GENDER,
        _consequent(Tense.FUTURE_PERFECT) | _SINGULAR | _MASCULINE,
        _consequent(Tense.FUTURE_PERFECT) | _MASCULINE | _NO_INCIDENTAL,
        _consequent(Tense.FUTURE_PERFECT) | _NO_INCIDENTAL | _WRONG_GENDER,
        _consequent(Tense.PAST_CONDITIONAL) | _premise(Tense.FUTURE) | _WRONG_GENDER,
        _consequent(Tense.PAST_CONDITIONAL) | _premise(Tense.PLUPERFECT_SUBJUNCTIVE) | _MASCULINE,
        _consequent(Tense.PAST_CONDITIONAL) | _SINGULAR | _NO_INCIDENTAL,
    ],
    kind_by_rule={},
)

TENSES = replace(
    MIXED,
    frames=[frame[:-1] for frame in conditionals_it.FRAMES],
    last_slot_changes=range(2, 9),
    published_distractors={
        "paper": {
            "future": Conditional(*_FUTURE),
            "possible": Conditional(*_POSSIBLE),
            "counterfactual": Conditional(*_COUNTERFACTUAL),
            "premise-tense": Conditional(premise=Tense.PLUPERFECT_SUBJUNCTIVE),
            "consequent-tense": Conditional(consequent=Tense.IMPERFECT_SUBJUNCTIVE),
        }
    },
    # Only in the first grid is the right option the longest.
    hard_grids=[
        _premise(Tense.PRESENT, Tense.FUTURE, Tense.IMPERFECT_SUBJUNCTIVE) | _consequent(Tense.PRESENT),
        _premise(Tense.FUTURE, Tense.IMPERFECT_SUBJUNCTIVE, Tense.PLUPERFECT_SUBJUNCTIVE)
        | _consequent(Tense.CONDITIONAL),
        _premise(Tense.FUTURE, Tense.IMPERFECT_SUBJUNCTIVE, Tense.PLUPERFECT_SUBJUNCTIVE)
        | _consequent(Tense.PAST_CONDITIONAL),
        _premise(Tense.PRESENT, Tense.FUTURE, Tense.IMPERFECT_SUBJUNCTIVE) | _consequent(Tense.CONDITIONAL),
        _premise(Tense.FUTURE) | _consequent(Tense.PRESENT, Tense.FUTURE_PERFECT, Tense.CONDITIONAL),
        _premise(Tense.PRESENT) | _consequent(Tense.PRESENT, Tense.FUTURE_PERFECT, Tense.CONDITIONAL),
        _premise(Tense.PRESENT) | _consequent(Tense.PRESENT, Tense.CONDITIONAL, Tense.PAST_CONDITIONAL),
        _premise(Tense.PLUPERFECT_SUBJUNCTIVE)
        | _consequent(Tense.FUTURE_PERFECT, Tense.CONDITIONAL, Tense.PAST_CONDITIONAL),
    ],
)
