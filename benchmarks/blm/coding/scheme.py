"""The codes that an explanation can be given, each with its definition.

They are the codes of the paper's Tables 2 to 4, which spell out its Figure 8. The definitions are ours. Each completes
the sentence "A code is true if the explanation ...", and is part of the judge's prompt.
"""

from collections.abc import Mapping

from ..prompts import default_wording
from ..puzzle import Puzzle

Coding = Mapping[str, bool]
"""The codes that one coder gave one explanation. A code that the coder left blank is absent."""

PATTERN = "pattern"
ELEMENTS = {
    "np1": "picks out the subject",
    "np2": "picks out the second noun phrase, or the second clause's subject",
    "np3": "picks out the third noun phrase",
    "incidental": "picks out the phrase between the two clauses",
    "verb": "picks out the verb as something that varies",
    "premise": "picks out the if-clause",
    "consequent": "picks out the then-clause",
    "subject_trans1": "picks out the subject of row 1",
    "object_trans1": "picks out the object of row 1",
    "subject_intr1": "picks out the subject of row 2",
    "subject_trans2": "picks out the subject of row 5",
    "object_trans2": "picks out the object of row 5",
    "subject_intr2": "picks out the subject of row 6",
}
ATTRIBUTES = {
    "singular": "rightly calls something singular",
    "plural": "rightly calls something plural",
    "match": "rightly says that two words agree",
    "mismatch": "rightly says that two words do not agree",
    "tense": "rightly names a tense or a mood",
    "person": "rightly names a grammatical person",
    "gender": "rightly names a gender",
    "tense_match": "rightly says that the two clauses' tenses go together",
    "tense_mismatch": "rightly says that the two clauses' tenses do not go together",
    "volition": "says that the first action is deliberate",
    "external_agent": "says whether an outside cause brings the change about",
    "initial_state": "says that a sentence gives the state before the change",
    "current_state": "says that a sentence gives the state after the change",
    "agent": "treats the transitive subject as the one who acts",
    "patient": "treats the object, or the intransitive subject, as what undergoes the change",
}
ORGANISATION = {
    "one_at_a_time": "takes up elements or attributes one at a time",
    "pairwise": "compares sentences or elements in pairs or groups",
    "rowwise": "goes through the sequence row by row, or follows one position down the rows",
    "unordered": "mentions things in no visible order",
}
METHODS = {
    "rule_based": "proposes a rule, right or wrong, and then looks for the candidate that obeys it",
    "elimination": "goes through candidates and rules some out",
}
MEANINGS = {
    PATTERN: "states a rule that truly runs across the sequence; one of several such rules is enough",
    **ELEMENTS,
    **ATTRIBUTES,
    **ORGANISATION,
    **METHODS,
}
GROUPS = {
    "pattern": [PATTERN],
    "elements": list(ELEMENTS),
    "attributes": list(ATTRIBUTES),
    "organisation": list(ORGANISATION),
    "finding answers": list(METHODS),
}
"""The groups of codes for which the report gives the agreement between coders."""

_NUMBER_CODES = {"singular", "plural", "match", "mismatch"}
_TENSE_CODES = {"premise", "consequent", "tense", "person", "gender", "tense_match", "tense_mismatch"}
_ELEMENTS_AND_ATTRIBUTES: dict[str | None, set[str]] = {
    "agreement": {"np1", "np2", "np3", "verb", *_NUMBER_CODES},
    "decreasing": {"np1", "np2", "np3", "verb", *_NUMBER_CODES},
    "causative": {
        *("subject_trans1", "object_trans1", "subject_intr1", "subject_trans2", "object_trans2", "subject_intr2"),
        *("volition", "external_agent", "initial_state", "current_state", "agent", "patient"),
    },
    "tenses": _TENSE_CODES,
    "mixed": {"np1", "np2", "incidental", "verb", *_NUMBER_CODES, *_TENSE_CODES},
}


def codes_for(problem: str | None) -> list[str]:
    """Return the codes that apply to a problem. An unknown problem has no codes for elements or attributes."""
    applicable = {PATTERN, *ORGANISATION, *METHODS}
    applicable.update(_ELEMENTS_AND_ATTRIBUTES.get(problem, ()))
    return [code for code in MEANINGS if code in applicable]


def solution(puzzle: Puzzle) -> str:
    """Return what a coder needs besides the explanation: the puzzle, its right answer and, if known, its rules."""
    wording = default_wording()
    text = f"{wording.layout(puzzle, puzzle.context)}\nThe right candidate is {puzzle.gold}."
    rules = wording.rules(puzzle)
    if rules:
        text += f"\nIts rules: {rules}"
    return text
