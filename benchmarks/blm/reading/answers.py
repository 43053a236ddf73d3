"""Decides on a reply's answer, or on the reason why it has none."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...denials import NEGATION
from . import phrases
from .clauses import Clause, clauses_of
from .commitments import Commitments
from .mentions import CLASH, LETTER, MENTION, SENTENCE, letter_of, letters_in, mark_mentions, verbatim_option
from .stances import stances_of

# The reasons for abstaining, as the column `unreadable` gives them.
SEVERAL = "several answers"
NONE_FITS = "none fits"
CLASHING = "letter and sentence differ"
WITHDRAWN = "withdrawn"
CUT_OFF = "cut off"
REFUSED = "refused"
EMPTY = "empty"
NO_ANSWER = "no answer"

_REASON_BY_FINISH = {"length": CUT_OFF, "content_filter": REFUSED}
"""The finish reasons of a reply that did not come to its own end."""


class Reading(NamedTuple):
    """The letter that a reply chose or, if there is none, the reason why."""

    letter: str | None
    reason: str | None = None


def read_answer(reply: str, options: Sequence[str], context: Sequence[str] = (), finish: str = "stop") -> Reading:
    """Return the one option that the reply is committed to when it ends, or the reason why there is none.

    Args:
        reply: The reply's text, without the model's hidden reasoning.
        options: The options' sentences, in the order of their letters.
        context: The puzzle's seven sentences. Quoting one of them is not taken for choosing an option like it.
        finish: The reply's finish reason.
    """
    is_whole = finish not in _REASON_BY_FINISH
    letter = verbatim_option(reply, options)
    if is_whole and letter:
        return Reading(letter)

    clauses = list(clauses_of(reply, options, context))
    commitments = Commitments()
    for index, clause in enumerate(clauses):
        for stance in stances_of(clause, opens_reply=index == 0):
            commitments.take(stance)

    # What is said of an option before a cut may be the start of a walk through all of them.
    if not is_whole and not commitments.has_standing_verdict:
        return Reading(None, _REASON_BY_FINISH[finish])
    if commitments.verdict or commitments.chosen:
        return _read_commitments(commitments)
    if not clauses:
        return Reading(None, EMPTY)

    # The reply committed to nothing in words that we know, but it may still point to just one option.
    letter = _only_quoted_option(clauses, options, context) or _closing_option(clauses, commitments.dismissed)
    if letter and letter not in commitments.dismissed:
        return Reading(letter)
    if commitments.was_withdrawn:
        return Reading(None, WITHDRAWN)
    return Reading(None, NO_ANSWER)


def _read_commitments(commitments: Commitments) -> Reading:
    if not commitments.chosen:
        return Reading(None, NONE_FITS)
    letters = commitments.open_options()
    if len(letters) > 1:
        return Reading(None, SEVERAL)
    if CLASH in letters:
        return Reading(None, CLASHING)
    return Reading(letters.pop())


def _only_quoted_option(clauses: Sequence[Clause], options: Sequence[str], context: Sequence[str]) -> str | None:
    """Return the option whose sentence the reply quotes, if the reply mentions no other."""
    marks = set(re.findall(MENTION, _joined(clauses)))
    # An option may repeat a sentence of the context. Quoting it then says nothing, unless that is the whole reply.
    if len(clauses) > 1:
        for sentence in context:
            marks -= set(mark_mentions(sentence, options, ()))
    if len(marks) != 1:
        return None

    mark = marks.pop()
    if not re.match(SENTENCE, mark):
        return None
    return letter_of(mark)


def _closing_option(clauses: Sequence[Clause], dismissed: set[str]) -> str | None:
    """Return the letter that ends the reply, if it comes with no reservation and every other named is dismissed."""
    last = clauses[-1]
    reservations = (NEGATION, phrases.SUPPOSING, phrases.PROVISIONAL, phrases.RECONSIDERING)
    if last.is_question or any(pattern.search(last.text) for pattern in reservations):
        return None
    ending = re.search(rf"({LETTER})[.!]?$", last.text)
    if not ending:
        return None

    letter = letter_of(ending[1])
    if letters_in(_joined(clauses)) - dismissed != {letter}:
        return None
    return letter


def _joined(clauses: Sequence[Clause]) -> str:
    return "".join(clause.text for clause in clauses)
