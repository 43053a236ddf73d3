"""Reading which option a reply chose, in English or Italian.

The reply is followed from its first clause to its last, to see which options it is still committed to. It has an
answer only if exactly one is left. A verdict settles all that came before it, and what comes after can unsettle it.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..denials import NEGATION
from . import phrases
from .clauses import Clause, clauses_of
from .mentions import CLASH, LETTER, MENTION, SENTENCE, letter_of, mark_mentions, quoted_letter
from .stances import Act, Stance, letters_in, stances_of

SEVERAL = "several answers"
NONE_FITS = "none fits"
CLASHING = "letter and sentence differ"
WITHDRAWN = "withdrawn"
CUT_OFF = "cut off"
REFUSED = "refused"
EMPTY = "empty"
NO_ANSWER = "no answer"

_FIRMNESS = {Act.LEANS: 1, Act.CONCLUDES: 2, Act.MARKS: 3}
"""The acts that give a verdict."""
_OPTIONS_IN_A_REVIEW = 3
"""A reply that names this many other options after its verdict is explaining why they lose."""
_UNFINISHED = {"length": CUT_OFF, "content_filter": REFUSED}


class Reading(NamedTuple):
    letter: str | None
    reason: str | None = None
    """Why there is no letter."""


class Commitments:
    """The options that a reply is committed to, after the stances that it has taken so far."""

    def __init__(self) -> None:
        self.verdict: Act | None = None
        """How the verdict that stands was given, if there is one."""
        self.chosen: set[str] = set()
        """The options of that verdict. Without one, those that were approved."""
        self.rivals: set[str] = set()
        """Options that were put forward beside the chosen ones, and not dismissed since."""
        self.dismissed: set[str] = set()
        self.named_after: set[str] = set()
        """The other options that the reply has named since its verdict."""
        self.described_after: set[str] = set()
        """Those among them that it has not spoken against."""
        self.runners_up: set[str] = set()
        """The options that it has called a lesser answer. They become rivals if it questions the verdict."""
        self.is_in_doubt = False
        """The reply has begun to question its choice. Any option that it then names is a rival."""
        self.was_withdrawn = False
        self._last_named: frozenset[str] = frozenset()

    def take(self, stance: Stance) -> None:
        act = stance.act
        self._last_named = stance.letters or self._last_named
        letters = self._last_named
        if act is Act.SWITCHES:
            if self.verdict is None:
                return
            act = Act.RETRACTS
        if act is Act.DENIES:
            act = self._meaning_of_denial()
        if act is Act.RANKS_LOWER:
            act = self._meaning_of_second_choice()
            self.runners_up |= letters
        if self.verdict is not None:
            self.named_after |= letters - self.chosen
        if act in _FIRMNESS:
            self._decide(act, stance.letters)
        elif act in (Act.APPROVES, Act.SUPPOSES, Act.HEADS):
            self._approve(act, letters)
        elif act is Act.RECONSIDERS:
            self.is_in_doubt = bool(self.chosen)
            self.rivals |= self.runners_up
        elif act is Act.RETRACTS:
            self._dismiss(frozenset(self.chosen))
        elif act is Act.REJECTS:
            self._dismiss(letters)
        elif act in (Act.OBJECTS, Act.QUALIFIES):
            self._object(act, letters)
        elif act is Act.BACKS or self.is_in_doubt:
            self._raise(act, letters)
        elif act is Act.FAULTS:
            self._dismiss(letters - self.chosen)
        elif self.verdict is None:
            self._raise(act, letters)
        elif act is Act.DESCRIBES:
            self.described_after |= letters - self.chosen

    def open_options(self) -> set[str]:
        """Return the options that the reply has chosen, and those that it has left standing beside them.

        A change of mind can be worded in any way, but it has to name the new option. So an option that is singled
        out after the verdict stays open, whatever is said of it, unless the reply speaks against it.
        """
        letters = self.chosen | self.rivals
        if len(self.named_after) < _OPTIONS_IN_A_REVIEW:
            letters |= self.described_after
        return letters

    def _meaning_of_denial(self) -> Act:
        """A bare `not` is enough to drop an option on the way to a verdict, but not to show that a verdict stands."""
        if self.verdict is None or self.is_in_doubt:
            return Act.FAULTS
        return Act.DESCRIBES

    def _meaning_of_second_choice(self) -> Act:
        """It loses to a verdict that stands. Without one, as after `That is not the one`, it is what is on offer."""
        if self.verdict is None or self.is_in_doubt:
            return Act.APPROVES
        return Act.FAULTS

    def _decide(self, act: Act, letters: frozenset[str]) -> None:
        """A verdict replaces an earlier one, unless it is the weaker of the two and nothing led up to the change."""
        is_weaker = self.verdict is not None and _FIRMNESS[act] < _FIRMNESS[self.verdict]
        confirms = bool(letters) and letters <= self.chosen
        if is_weaker and not (confirms or self.is_in_doubt):
            self.rivals |= letters
            return
        if not (is_weaker and confirms):
            self.verdict = act
        self.chosen = set(letters)
        self.rivals = set()
        self.named_after = set()
        self.described_after = set()
        self.runners_up = set()
        self.is_in_doubt = False

    def _approve(self, act: Act, letters: frozenset[str]) -> None:
        if self.verdict is None:
            self.chosen |= letters
        elif act is Act.APPROVES or self.is_in_doubt:
            self._raise(Act.BACKS, letters)
        elif act is Act.HEADS:
            self.described_after |= letters - self.chosen

    def _raise(self, act: Act, letters: frozenset[str]) -> None:
        if act is Act.FAULTS and letters & self.chosen:
            self._dismiss(letters)
        elif self.chosen or act is Act.BACKS:
            self.rivals |= letters

    def _object(self, act: Act, letters: frozenset[str]) -> None:
        """An objection dismisses what was merely put forward, and casts doubt on a firm verdict."""
        if self.verdict in (Act.MARKS, Act.CONCLUDES) and letters & self.chosen:
            self.is_in_doubt |= act is Act.OBJECTS
        else:
            self._dismiss(letters)

    def _dismiss(self, letters: frozenset[str]) -> None:
        self.dismissed |= letters
        self.rivals -= letters
        self.described_after -= letters
        if not letters & self.chosen:
            return
        self.chosen -= letters
        if not self.chosen:
            self.was_withdrawn = self.verdict is not None
            self.verdict = None
            self.is_in_doubt = False


def read_answer(reply: str, options: Sequence[str], context: Sequence[str] = (), finish: str = "stop") -> Reading:
    """Return the one option that the reply is committed to when it ends, or the reason why there is none."""
    is_whole = finish not in _UNFINISHED
    letter = quoted_letter(reply, options)
    if is_whole and letter:
        return Reading(letter)

    clauses = list(clauses_of(reply, options, context))
    commitments = Commitments()
    for number, clause in enumerate(clauses):
        for stance in stances_of(clause, opens_reply=number == 0):
            commitments.take(stance)

    # What is said of an option before a cut may be the start of a walk through all of them.
    if not is_whole and (commitments.verdict is None or commitments.is_in_doubt):
        return Reading(None, _UNFINISHED[finish])
    if commitments.verdict or commitments.chosen:
        return _settled(commitments)
    if not clauses:
        return Reading(None, EMPTY)

    letter = _only_quoted(clauses, options, context) or _last_word(clauses, commitments.dismissed)
    if letter and letter not in commitments.dismissed:
        return Reading(letter)
    if commitments.was_withdrawn:
        return Reading(None, WITHDRAWN)
    return Reading(None, NO_ANSWER)


def _settled(commitments: Commitments) -> Reading:
    if not commitments.chosen:
        return Reading(None, NONE_FITS)
    letters = commitments.open_options()
    if len(letters) > 1:
        return Reading(None, SEVERAL)
    if CLASH in letters:
        return Reading(None, CLASHING)
    return Reading(letters.pop())


def _last_word(clauses: Sequence[Clause], dismissed: set[str]) -> str | None:
    """Return the option that ends the reply, however it is introduced, if every other that was named is dismissed."""
    last = clauses[-1]
    reservations = (NEGATION, phrases.SUPPOSING, phrases.PROVISIONAL, phrases.RECONSIDERING)
    if last.is_question or any(pattern.search(last.text) for pattern in reservations):
        return None
    ending = re.search(rf"{LETTER}[.!]?$", last.text)
    if not ending:
        return None
    letter = letter_of(ending[0][0])
    named = letters_in("".join(clause.text for clause in clauses))
    if named - dismissed != {letter}:
        return None
    return letter


def _only_quoted(clauses: Sequence[Clause], options: Sequence[str], context: Sequence[str]) -> str | None:
    """An option may repeat a sentence of the context, and then quoting it says nothing unless that is all there is."""
    marks = set(re.findall(MENTION, "".join(clause.text for clause in clauses)))
    if len(clauses) > 1:
        for sentence in context:
            marks -= set(mark_mentions(sentence, options, ()))
    if len(marks) != 1:
        return None
    mark = marks.pop()
    if not re.match(SENTENCE, mark):
        return None
    return letter_of(mark)
