"""What each clause of a reply does with the options that it names."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from string import ascii_uppercase
from typing import NamedTuple

from ..denials import NEGATION, REJECTION, REJECTION_OF_IT, RETRACTION
from . import phrases
from .clauses import LISTED, Clause
from .mentions import CLASH, LETTER, MENTION, letter_of

_LEAD_IN_CHARACTERS = 80


class Act(Enum):
    MARKS = auto()
    """`Answer: B`."""
    CONCLUDES = auto()
    """`The best option is B`."""
    LEANS = auto()
    """`B seems to be the best option`."""
    RANKS_LOWER = auto()
    """`My second choice is B`."""
    SWITCHES = auto()
    """`I will go with my second choice`."""
    SUPPOSES = auto()
    """`If it alternated, the answer would be B`."""
    PASSES_OVER = auto()
    """`At first glance the answer is B`, or B as one line of a list of all the options."""
    APPROVES = auto()
    """`B fits`."""
    HEADS = auto()
    """`B: it has two plurals`."""
    BACKS = auto()
    """`B is better`, or `which gives B`."""
    DESCRIBES = auto()
    """`B has two plurals`."""
    FAULTS = auto()
    """`B lacks a noun`."""
    DENIES = auto()
    """`B does not change the noun`, which may be a fault or a merit."""
    REJECTS = auto()
    """`B is wrong`."""
    OBJECTS = auto()
    """`but it is singular`."""
    QUALIFIES = auto()
    """`It is long, but it is singular`."""
    RETRACTS = auto()
    """`Scratch that`."""
    RECONSIDERS = auto()
    """`Wait`."""


class Stance(NamedTuple):
    act: Act
    letters: frozenset[str] = frozenset()
    """With none, a verdict says that nothing fits, and any other act is about the options that were named last."""


def stances_of(clause: Clause, *, opens_reply: bool) -> Iterator[Stance]:
    """Yield the clause's stances in the order in which it takes them."""
    if _is_switch(clause.text) and not clause.is_question:
        yield Stance(Act.SWITCHES)
    lesser = _last_match(phrases.LESSER_ANSWERS, clause.text)
    if not lesser:
        yield from _stances(clause, opens_reply=opens_reply)
        return
    lead_in = clause._replace(text=clause.text[: lesser.start()])
    yield from _stances(lead_in, opens_reply=opens_reply)
    yield Stance(Act.RANKS_LOWER, letters_in(lesser["pick"]))
    yield from _after_verdict(lesser)


def _is_switch(text: str) -> bool:
    switch = phrases.SWITCH.search(text)
    return switch is not None and not (_is_denied(switch) or phrases.SUPPOSING.search(text))


def _stances(clause: Clause, *, opens_reply: bool) -> Iterator[Stance]:
    text = clause.text
    names_options = re.search(MENTION, text) is not None
    is_turn = phrases.TURN.search(text) is not None
    if phrases.RECONSIDERING.search(text) or (is_turn and names_options and clause.opens_statement):
        yield Stance(Act.RECONSIDERS)
    if RETRACTION.search(text):
        yield Stance(Act.RETRACTS)

    marker = phrases.MARKER.search(text)
    if marker and not (clause.is_question or _is_provisional(marker) or phrases.TOO.search(text[: marker.end()])):
        yield Stance(Act.MARKS, letters_in(marker["pick"] or ""))
        yield from _after_verdict(marker)
    elif names_options:
        yield from _on_named_options(clause, opens_reply=opens_reply)
    elif phrases.NOTHING_FITS.search(text) and not (clause.is_question or phrases.SUPPOSING.search(text)):
        yield Stance(Act.CONCLUDES)
    else:
        yield from _on_last_named(clause, is_turn=is_turn)


def letters_in(text: str) -> frozenset[str]:
    """Return the letters of the options that the text names. A clash of letter and sentence stays a mark."""
    letters = set()
    for mark in re.findall(MENTION, text):
        if mark == CLASH:
            letters.add(CLASH)
        else:
            letters.add(letter_of(mark))
    return frozenset(letters)


def _on_named_options(clause: Clause, *, opens_reply: bool) -> Iterator[Stance]:
    text = clause.text
    concludes = phrases.CONCLUDING.match(text) is not None
    verdict = _last_match(phrases.VERDICTS, text)
    if concludes and clause.ends_statement and not verdict:
        verdict = _last_match([phrases.APPROVAL, phrases.SHORTLIST], text)
    heading = phrases.HEADING.match(text)

    if clause.is_question or phrases.TOO.search(text):
        yield from _remarks(text)
    elif verdict:
        if concludes:
            yield Stance(Act.RECONSIDERS)
        yield Stance(_strength(verdict, clause, concludes=concludes), _picked(verdict) | _picked_before(verdict))
        yield from _after_verdict(verdict)
    elif opens_reply and phrases.ONLY_OPTIONS.fullmatch(text):
        yield Stance(Act.CONCLUDES, letters_in(text))
    elif heading and not (NEGATION.search(text) or phrases.ONLY_OPTIONS.fullmatch(text)):
        yield Stance(Act.HEADS, letters_in(heading[0]))
        yield from _remarks(text)
    elif phrases.NOTHING_FITS.search(text) and "except" not in text:
        yield Stance(Act.CONCLUDES)
    else:
        yield from _remarks(text)


def _strength(verdict: re.Match[str], clause: Clause, *, concludes: bool) -> Act:
    text = clause.text
    # In `the one that could come next is B`, the hedge is not the verdict's own.
    own_words = verdict[0].removeprefix(verdict.groupdict().get("about", ""))
    if phrases.CONCEDING.match(text) or _is_provisional(verdict):
        return Act.PASSES_OVER
    if phrases.SUPPOSING.search(text) and phrases.UNREAL.search(text):
        return Act.SUPPOSES
    if phrases.SUPPOSING.search(text):
        return Act.APPROVES
    if concludes:
        return Act.CONCLUDES
    if phrases.MERELY_POSSIBLE.search(own_words):
        return Act.APPROVES
    if phrases.HEDGE.search(own_words) or not (clause.opens_statement or phrases.TURN.search(text)):
        return Act.LEANS
    return Act.CONCLUDES


def _is_provisional(verdict: re.Match[str]) -> bool:
    """Such as `at first glance the answer is D`, or `the answer is D at first glance`."""
    text = verdict.string
    joint = phrases.JOINT.search(text, verdict.end())
    if joint:
        text = text[: joint.start()]
    return phrases.PROVISIONAL.search(text) is not None


def _picked_before(verdict: re.Match[str]) -> frozenset[str]:
    """Two verdicts in one clause stand side by side, unless the reply changes its mind between them."""
    earlier = _last_match(phrases.VERDICTS, verdict.string[: verdict.start("pick")])
    if not earlier:
        return frozenset()
    between = verdict.string[earlier.end() : verdict.start("pick")]
    if phrases.RECONSIDERING.search(between) or NEGATION.search(between):
        return frozenset()
    return letters_in(earlier["pick"])


def _picked(verdict: re.Match[str]) -> frozenset[str]:
    """The options that stand in a list with the verdict's own share it, as in `B, C, D is the answer`."""
    picked = letters_in(verdict["pick"])
    start = verdict.start("pick")
    lead_in = verdict.string[max(0, start - _LEAD_IN_CHARACTERS) : start]
    listed = phrases.LIST_BEFORE.search(lead_in)
    if not listed or picked <= letters_in(listed[0]):
        return picked
    before_list = lead_in[: listed.start()]
    if phrases.CONTRAST.search(before_list) or REJECTION.search(before_list) or phrases.PLACE.search(before_list):
        return picked
    return picked | letters_in(listed[0])


def _after_verdict(verdict: re.Match[str]) -> Iterator[Stance]:
    rest = verdict.string[verdict.end() :]
    if RETRACTION.search(rest):
        yield Stance(Act.RETRACTS)
    if _is_switch(rest):
        yield Stance(Act.SWITCHES)
    if re.search(MENTION, rest):
        if phrases.RECONSIDERING.search(rest) or phrases.SUPPOSING.search(rest):
            yield Stance(Act.RECONSIDERS)
        yield from _remarks(rest)
    elif REJECTION_OF_IT.search(rest):
        yield Stance(Act.REJECTS)


def _remarks(text: str) -> Iterator[Stance]:
    """Yield a stance for each option, or list of options, from the words that stand nearest to it."""
    groups = list(phrases.OPTION_LIST.finditer(text))
    start = 0
    for number, group in enumerate(groups):
        end = len(text)
        if number + 1 < len(groups):
            end = _boundary(text, group.end(), groups[number + 1].start())
        act = _act(text[start : group.start()], group[0], text[group.end() : end])
        yield Stance(act, letters_in(group[0]))
        start = end


def _boundary(text: str, start: int, end: int) -> int:
    """Return where the words about one option end, and those about the next begin."""
    joints = list(phrases.JOINT.finditer(text, start, end))
    if joints:
        return joints[-1].start()
    return max(start, text.rfind(" ", start, end - 1))


def _act(before: str, options: str, after: str) -> Act:
    lead_in = phrases.JOINT.split(before)[-1]
    words = phrases.DOUBLE_NEGATION.sub("valid", lead_in + options + after)
    if REJECTION.search(words) or phrases.SET_ASIDE.search(lead_in):
        return Act.REJECTS

    praise = phrases.PRAISE.search(words)
    fault = NEGATION.search(words) or phrases.FAULT.search(words)
    # In `B fits, as it does not repeat a row`, the negation is a reason for the praise.
    explains_praise = praise and fault and max(praise.start(), len(lead_in)) < fault.start()
    if phrases.RUNNER_UP.search(words):
        return Act.FAULTS
    if fault and not explains_praise:
        return _objection(words)
    is_supposed = phrases.SUPPOSING.search(before + after)
    if phrases.RUNNER_UP.search(before) or (is_supposed and phrases.UNREAL.search(before + after)):
        return Act.PASSES_OVER
    if is_supposed or phrases.PROVISIONAL.search(before):
        return Act.DESCRIBES
    ends_clause = re.search(r"\w", after) is None
    is_named = ends_clause and phrases.NAMING.search(before[-_LEAD_IN_CHARACTERS:])
    if not after.endswith("?") and (is_named or _is_approval(before + options + after)):
        return Act.APPROVES
    if praise or (ends_clause and not phrases.PLACE.search(lead_in) and LISTED not in before):
        return Act.BACKS
    if LISTED in before:
        return Act.PASSES_OVER
    return Act.DESCRIBES


def _objection(words: str) -> Act:
    """Tell a word such as `lacks` from a bare `not`, which does not show which side the reply is on."""
    rest = phrases.BARE_NEGATION.sub("", words)
    if NEGATION.search(rest) or phrases.FAULT.search(rest) or phrases.PRAISE.search(rest):
        return Act.FAULTS
    return Act.DENIES


def _is_approval(words: str) -> bool:
    if phrases.ONLY_OPTIONS.fullmatch(words) and re.search(LETTER, words):
        return True
    approval = _last_match([phrases.APPROVAL, phrases.SHORTLIST], words)
    return approval is not None and not phrases.MERELY_POSSIBLE.search(approval[0])


def _on_last_named(clause: Clause, *, is_turn: bool) -> Iterator[Stance]:
    """Yield the stance of a clause that names no option."""
    text = clause.text
    if phrases.ABOUT_OTHERS.search(text) or phrases.UNCERTAINTY.search(text):
        return
    words = phrases.DOUBLE_NEGATION.sub("valid", text)
    has_doubts = is_turn or phrases.RECONSIDERING.search(text)
    by_place = phrases.OPTION_BY_PLACE.search(text)
    if has_doubts and by_place and phrases.PRAISE.search(words) and not NEGATION.search(words):
        letter = ascii_uppercase[phrases.ORDINALS.index(by_place[1])]
        yield Stance(Act.BACKS, frozenset(letter))
    elif REJECTION_OF_IT.search(words):
        yield Stance(Act.REJECTS)
    elif is_turn and clause.is_general and not clause.opens_statement:
        yield Stance(Act.QUALIFIES)
    elif (has_doubts and REJECTION.search(words)) or phrases.FAULT_OF_IT.search(words):
        yield Stance(Act.REJECTS)
    elif is_turn:
        yield Stance(Act.OBJECTS)
    elif phrases.PRAISE_OF_IT.search(words):
        yield Stance(Act.BACKS)


def _last_match(patterns: Sequence[re.Pattern[str]], text: str) -> re.Match[str] | None:
    matches = []
    for pattern in patterns:
        matches += [match for match in pattern.finditer(text) if not _is_denied(match)]
    return max(matches, key=lambda match: (match.end("pick"), -match.start("pick")), default=None)


def _is_denied(match: re.Match[str]) -> bool:
    """Such as `the wrong answer is`, `the option that does not fit is`, `I do not think that` and `if B is`."""
    lead_in = match.string[max(0, match.start() - 24) : match.start()]
    own_part = re.split(r"[,;:]| (?:so|but|and|ma|quindi) ", lead_in)[-1]
    if phrases.IN_A_CONDITION.search(own_part):
        return True
    return NEGATION.search(own_part + match.groupdict().get("about", "")) is not None
