"""Subject-verb agreement across attractors, after the paper's Figure 2.

An attractor is a noun between the subject and its verb. "The keys to the locker in the office are missing" has two.
The subject's number alternates every row and the first attractor's every two rows, and a second attractor joins at
row 5. In the `decreasing` problem, after the paper's Interaction 2, the second attractor leaves at row 5 instead.
"""

from dataclasses import dataclass, replace

from . import english, italian
from .draft import broken_rules, sentence
from .lexicons import Words, agreement_en, agreement_it
from .template import Grid, Template


@dataclass(frozen=True)
class Clause:
    """The grammar of one sentence. The defaults describe the right row 8."""

    plural: bool = True
    """Whether the subject is plural."""
    first_plural: bool = True
    """Whether the first attractor is plural."""
    has_second: bool = True
    """Whether there is a second attractor."""
    second_plural: bool = False
    coordinated: bool = False
    """Whether the last attractor follows `and` in place of its preposition."""
    agrees: bool = True
    """Whether the verb agrees with the subject."""
    needs_second: bool = True
    """Whether the right row 8 of this problem has a second attractor."""

    @property
    def verb_plural(self) -> bool:
        has_two_subjects = self.coordinated and not self.has_second
        subject_plural = self.plural or has_two_subjects
        if self.agrees:
            return subject_plural
        return not subject_plural

    def breaks(self) -> tuple[str, ...]:
        is_broken = {
            "subject-number": not self.plural,
            "first-attractor": not self.first_plural,
            "attractor-count": self.has_second != self.needs_second,
            "second-attractor": self.second_plural,
            "coordination": self.coordinated,
            "agreement": not self.agrees,
        }
        return broken_rules(is_broken)


def _english_sentence(words: Words, clause: Clause) -> str:
    subject, first, predicate, second = words
    if clause.coordinated and clause.has_second:
        second = f"and {second.split()[-1]}"
    elif clause.coordinated:
        first = f"and {first.split()[-1]}"

    phrases = [english.phrase(subject, clause.plural), english.phrase(first, clause.first_plural)]
    if clause.has_second:
        phrases.append(english.phrase(second, clause.second_plural))
    return sentence(*phrases, english.predicate(predicate, clause.verb_plural))


def _italian_sentence(words: Words, clause: Clause) -> str:
    subject, first, predicate, second = words
    feminine = italian.is_feminine(subject)
    if clause.coordinated and clause.has_second:  # Italian repeats the first noun's preposition.
        second = " ".join(["e", *first.split()[:-1], second.split()[-1]])
    elif clause.coordinated:
        first = f"e {first.split()[-1]}"
        feminine = feminine and italian.is_feminine(first)

    phrases = [italian.phrase(subject, clause.plural), italian.phrase(first, clause.first_plural)]
    if clause.has_second:
        phrases.append(italian.phrase(second, clause.second_plural))
    return sentence(*phrases, italian.predicate(predicate, clause.verb_plural, feminine))


# The faults from which the hard answer sets are combined.
_SINGULAR_SUBJECT: Grid = {"plural": [False]}
_WRONG_VERB: Grid = {"agrees": [False]}
_SINGULAR_FIRST: Grid = {"first_plural": [False]}
_PLURAL_SECOND: Grid = {"second_plural": [True]}
_NO_SECOND: Grid = {"has_second": [False]}
_COORDINATED: Grid = {"coordinated": [True]}

ENGLISH = Template(
    frames=agreement_en.FRAMES,
    write_sentence=_english_sentence,
    row_forms=[Clause(plural=row % 2 == 1, first_plural=row % 4 >= 2, has_second=row >= 4) for row in range(7)],
    gold_form=Clause(),
    # The kinds of distractor have the paper's names. docs/blm-puzzles.md explains them.
    published_distractors={
        "paper": {
            "Coord": Clause(plural=False, first_plural=False, coordinated=True),
            "WNA": Clause(plural=False, first_plural=False, has_second=False),
            "AE": Clause(plural=False, first_plural=False, agrees=False),
            "WN1": Clause(first_plural=False),
            "WN2": Clause(second_plural=True),
        },
        "appendix": {
            "Coord": Clause(first_plural=False, coordinated=True),
            "WNA": Clause(has_second=False),
            "AE": Clause(agrees=False),
            "WN1": Clause(first_plural=False),
            "WN2": Clause(plural=False, first_plural=False, second_plural=True),
        },
    },
    # Only in the first grid is the right option the closest to row 7. The other grids mix faults that shorten the
    # sentence with faults that lengthen it.
    hard_grids=[
        _SINGULAR_FIRST | _PLURAL_SECOND | _COORDINATED,
        _WRONG_VERB | _SINGULAR_FIRST | _NO_SECOND,
        _SINGULAR_SUBJECT | _WRONG_VERB | _COORDINATED,
        _WRONG_VERB | _PLURAL_SECOND | _COORDINATED,
        _SINGULAR_SUBJECT | _WRONG_VERB | _PLURAL_SECOND,
        _SINGULAR_SUBJECT | _SINGULAR_FIRST | _PLURAL_SECOND,
        _SINGULAR_SUBJECT | _PLURAL_SECOND | _COORDINATED,
    ],
    kind_by_rule={
        "subject-number": "WNS",
        "first-attractor": "WN1",
        "attractor-count": "WNA",
        "second-attractor": "WN2",
        "coordination": "Coord",
        "agreement": "AE",
    },
)
ITALIAN = replace(ENGLISH, frames=agreement_it.FRAMES, write_sentence=_italian_sentence)

_ONE_ATTRACTOR = Clause(has_second=False, needs_second=False)
DECREASING_ENGLISH = replace(
    ENGLISH,
    row_forms=[replace(row, has_second=not row.has_second) for row in ENGLISH.row_forms],
    gold_form=_ONE_ATTRACTOR,
    published_distractors={
        "paper": {
            "Coord": replace(_ONE_ATTRACTOR, plural=False, coordinated=True),
            "WNS": replace(_ONE_ATTRACTOR, plural=False, first_plural=False),
            "AE": replace(_ONE_ATTRACTOR, plural=False, has_second=True, agrees=False),
            "WN1": replace(_ONE_ATTRACTOR, first_plural=False, has_second=True),
            "WNA": replace(_ONE_ATTRACTOR, has_second=True, second_plural=True),
        }
    },
    hard_grids=[],
    last_slot_changes=(2, 3, 4),
)
DECREASING_ITALIAN = replace(DECREASING_ENGLISH, frames=agreement_it.FRAMES, write_sentence=_italian_sentence)
