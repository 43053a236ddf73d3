"""Says what each clause of a reply does with the options that it names: choose them, reject them, and so on.

A clause is judged by itself. `commitments.py` decides what its stances mean after those that came before.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from string import ascii_uppercase
from typing import NamedTuple

from ...denials import NEGATION, REJECTION, REJECTION_OF_IT, RETRACTION
from . import phrases
from .clauses import LISTED, Clause
from .mentions import LETTER, MENTION, letters_in

# How far back from a phrase the reader looks. The limits keep reading linear in the reply's length.
_LEAD_IN_CHARACTERS = 80
_DENIAL_CHARACTERS = 24


class Act(Enum):
    """What a clause can do. Each act has an example."""

    # Verdicts, from the firmest to the weakest.
    MARKS = auto()  # Answer: B
    CONCLUDES = auto()  # The best option is B.
    LEANS = auto()  # B seems to be the best option.

    # Acts that speak for an option without settling on it.
    APPROVES = auto()  # B fits.
    SUPPOSES = auto()  # If it alternated, the answer would be B.
    HEADS = auto()  # B: it has two plurals.
    BACKS = auto()  # B is better.
    RANKS_LOWER = auto()  # My second choice is B.

    # Acts that take no side.
    DESCRIBES = auto()  # B has two plurals.
    PASSES_OVER = auto()  # At first glance the answer is B. (Or B is one line in a list of all the options.)
    DENIES = auto()  # B does not change the noun. (That may be a fault or a merit.)

    # Acts that speak against an option.
    FAULTS = auto()  # B lacks a noun.
    REJECTS = auto()  # B is wrong.
    OBJECTS = auto()  # ... but it is singular.
    QUALIFIES = auto()  # It is long, but it is singular.

    # Changes of mind.
    RECONSIDERS = auto()  # Wait.
    RETRACTS = auto()  # Scratch that.
    SWITCHES = auto()  # I will go with my second choice.


class Stance(NamedTuple):
    """An act, and the options that it is about."""

    act: Act
    letters: frozenset[str] = frozenset()
    """If this is empty, a verdict says that nothing fits, and any other act is about the options named last."""


def stances_of(clause: Clause, *, opens_reply: bool) -> Iterator[Stance]:
    """Yield the clause's stances in the order in which it takes them."""
    if _is_switch(clause.text) and not clause.is_question:
        yield Stance(Act.SWITCHES)

    # A lesser answer is worded like a verdict, so it is cut off before verdicts are looked for.
    lesser_answer = _last_match(phrases.LESSER_ANSWERS, clause.text)
    if lesser_answer:
        clause = replace(clause, text=clause.text[: lesser_answer.start()])
    yield from _main_stances(clause, opens_reply=opens_reply)
    if lesser_answer:
        yield Stance(Act.RANKS_LOWER, letters_in(lesser_answer["pick"]))
        yield from _stances_after(lesser_answer)


def _main_stances(clause: Clause, *, opens_reply: bool) -> Iterator[Stance]:
    text = clause.text
    names_option = re.search(MENTION, text) is not None
    is_turn = phrases.TURN.search(text) is not None
    if phrases.RECONSIDERING.search(text) or (is_turn and names_option and clause.opens_sentence):
        yield Stance(Act.RECONSIDERS)
    if RETRACTION.search(text):
        yield Stance(Act.RETRACTS)

    marker = _find_marker(clause)
    if marker:
        yield Stance(Act.MARKS, letters_in(marker["pick"] or ""))
        yield from _stances_after(marker)
    elif names_option:
        yield from _stances_on_named_options(clause, opens_reply=opens_reply)
    elif phrases.NOTHING_FITS.search(text) and not clause.is_question and not phrases.SUPPOSING.search(text):
        yield Stance(Act.CONCLUDES)
    else:
        yield from _stances_on_last_named(clause, is_turn=is_turn)


def _stances_on_named_options(clause: Clause, *, opens_reply: bool) -> Iterator[Stance]:
    """Yield the stances of a clause that names an option and has no marker such as `Answer:`."""
    text = clause.text
    if clause.is_question or phrases.ADDS_AN_OPTION.search(text):
        yield from _remarks(text)
        return

    # After `therefore`, mere approval is a verdict too.
    is_conclusion = phrases.CONCLUDING.match(text) is not None
    verdict = _last_match(phrases.VERDICTS, text)
    if not verdict and is_conclusion and clause.ends_sentence:
        verdict = _last_match(phrases.APPROVALS, text)
    if verdict:
        if is_conclusion:
            # A conclusion may overrule even a firmer verdict.
            yield Stance(Act.RECONSIDERS)
        act = _verdict_act(verdict, clause, is_conclusion=is_conclusion)
        yield Stance(act, _options_of_verdict(verdict) | _options_of_earlier_verdict(verdict))
        yield from _stances_after(verdict)
        return

    has_only_options = phrases.ONLY_OPTIONS.fullmatch(text)
    heading = phrases.HEADING.match(text)
    if opens_reply and has_only_options:
        yield Stance(Act.CONCLUDES, letters_in(text))
    elif heading and not has_only_options and not NEGATION.search(text):
        yield Stance(Act.HEADS, letters_in(heading[0]))
        yield from _remarks(text)
    elif phrases.NOTHING_FITS.search(text) and "except" not in text:
        yield Stance(Act.CONCLUDES)
    else:
        yield from _remarks(text)


def _stances_on_last_named(clause: Clause, *, is_turn: bool) -> Iterator[Stance]:
    """Yield the stance of a clause that names no option, if it takes one on the option that was named last."""
    text = clause.text
    if phrases.ABOUT_OTHERS.search(text) or phrases.UNCERTAINTY.search(text):
        return

    words = _without_double_negations(text)
    has_doubts = is_turn or phrases.RECONSIDERING.search(text)
    by_position = phrases.OPTION_BY_POSITION.search(text)
    if has_doubts and by_position and phrases.PRAISE.search(words) and not NEGATION.search(words):
        letter = ascii_uppercase[phrases.ORDINALS.index(by_position[1])]
        yield Stance(Act.BACKS, frozenset(letter))
    elif REJECTION_OF_IT.search(words):
        yield Stance(Act.REJECTS)
    elif is_turn and not clause.sentence_names_option and not clause.opens_sentence:
        yield Stance(Act.QUALIFIES)
    elif (has_doubts and REJECTION.search(words)) or phrases.FAULT_OF_IT.search(words):
        yield Stance(Act.REJECTS)
    elif is_turn:
        yield Stance(Act.OBJECTS)
    elif phrases.PRAISE_OF_IT.search(words):
        yield Stance(Act.BACKS)


# Verdicts


def _find_marker(clause: Clause) -> re.Match[str] | None:
    """Return the clause's marker, such as `Answer: B`, unless it is a question, provisional, or one answer more."""
    marker = phrases.MARKER.search(clause.text)
    if not marker or clause.is_question or _is_provisional(marker):
        return None
    if phrases.ADDS_AN_OPTION.search(clause.text[: marker.end()]):
        return None
    return marker


def _verdict_act(verdict: re.Match[str], clause: Clause, *, is_conclusion: bool) -> Act:
    """Return how firmly words that read like a verdict are meant."""
    text = clause.text
    if phrases.CONCEDING.match(text) or _is_provisional(verdict):
        return Act.PASSES_OVER
    if phrases.SUPPOSING.search(text):
        if phrases.UNREAL.search(text):
            return Act.SUPPOSES
        return Act.APPROVES
    if is_conclusion:
        return Act.CONCLUDES

    # In `the one that could come next is B`, the hedge is not the verdict's own.
    own_words = verdict[0].removeprefix(verdict.groupdict().get("about", ""))
    if phrases.MERELY_POSSIBLE.search(own_words):
        return Act.APPROVES
    is_side_remark = not clause.opens_sentence and not phrases.TURN.search(text)
    if is_side_remark or phrases.HEDGE.search(own_words):
        return Act.LEANS
    return Act.CONCLUDES


def _is_provisional(verdict: re.Match[str]) -> bool:
    """Return whether a verdict is only a first impression, as in `the answer is D at first glance`."""
    text = verdict.string
    joint = phrases.JOINT.search(text, verdict.end())
    if joint:
        text = text[: joint.start()]
    return phrases.PROVISIONAL.search(text) is not None


def _options_of_verdict(verdict: re.Match[str]) -> frozenset[str]:
    """Return a verdict's options, with any that are listed just before them, as in `B, C, D is the answer`."""
    picked = letters_in(verdict["pick"])
    start = verdict.start("pick")
    lead_in = verdict.string[max(0, start - _LEAD_IN_CHARACTERS) : start]
    option_list = phrases.LIST_BEFORE.search(lead_in)
    if not option_list or picked <= letters_in(option_list[0]):
        return picked

    # In `unlike A, B is the answer`, the list does not share the verdict.
    before_list = lead_in[: option_list.start()]
    if phrases.CONTRAST.search(before_list) or REJECTION.search(before_list) or phrases.POINTING.search(before_list):
        return picked
    return picked | letters_in(option_list[0])


def _options_of_earlier_verdict(verdict: re.Match[str]) -> frozenset[str]:
    """Return the options of an earlier verdict in the same clause, unless the reply changes its mind in between."""
    start = verdict.start("pick")
    earlier = _last_match(phrases.VERDICTS, verdict.string[:start])
    if not earlier:
        return frozenset()
    between = verdict.string[earlier.end() : start]
    if phrases.RECONSIDERING.search(between) or NEGATION.search(between):
        return frozenset()
    return letters_in(earlier["pick"])


def _stances_after(verdict: re.Match[str]) -> Iterator[Stance]:
    """Yield the stances of the words that follow a verdict in its clause."""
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


def _is_switch(text: str) -> bool:
    """Return whether the text takes up an option that had lost, without naming it."""
    switch = phrases.SWITCH.search(text)
    if not switch:
        return False
    return not _is_denied(switch) and not phrases.SUPPOSING.search(text)


# Remarks, which are all that is said of an option short of a verdict


def _remarks(text: str) -> Iterator[Stance]:
    """Yield a stance for each option, or list of options, from the words that stand nearest to it."""
    mentions = list(phrases.OPTION_LIST.finditer(text))
    start = 0
    for index, mention in enumerate(mentions):
        end = len(text)
        if index + 1 < len(mentions):
            end = _boundary_between(text, mention.end(), mentions[index + 1].start())
        act = _remark_act(text[start : mention.start()], mention[0], text[mention.end() : end])
        yield Stance(act, letters_in(mention[0]))
        start = end


def _boundary_between(text: str, start: int, end: int) -> int:
    """Return where, between two mentions, the words about the first end and those about the second begin."""
    joints = list(phrases.JOINT.finditer(text, start, end))
    if joints:
        return joints[-1].start()
    # With no comma or conjunction, the second option gets only the word before it.
    return max(start, text.rfind(" ", start, end - 1))


def _remark_act(before: str, options: str, after: str) -> Act:
    """Return what a remark does with its options, given the words before and after them."""
    lead_in = phrases.JOINT.split(before)[-1]
    words = _without_double_negations(lead_in + options + after)
    act_against = _act_against(words, lead_in)
    if act_against:
        return act_against

    is_supposed = phrases.SUPPOSING.search(before + after)
    is_counterfactual = is_supposed and phrases.UNREAL.search(before + after)
    if is_counterfactual or phrases.RUNNER_UP.search(before):
        return Act.PASSES_OVER
    if is_supposed or phrases.PROVISIONAL.search(before):
        return Act.DESCRIBES

    ends_clause = re.search(r"\w", after) is None
    is_offered = ends_clause and phrases.OFFERING.search(before[-_LEAD_IN_CHARACTERS:])
    if not after.endswith("?") and (is_offered or _is_approval(before + options + after)):
        return Act.APPROVES

    # A clause that builds up to an option, as in `which gives B`, speaks for it.
    builds_up_to_it = ends_clause and not phrases.POINTING.search(lead_in) and LISTED not in before
    if builds_up_to_it or phrases.PRAISE.search(words):
        return Act.BACKS
    if LISTED in before:
        return Act.PASSES_OVER
    return Act.DESCRIBES


def _act_against(words: str, lead_in: str) -> Act | None:
    """Return the act of a remark that speaks against its options, or None. `words` begins with `lead_in`."""
    if REJECTION.search(words) or phrases.SET_ASIDE.search(lead_in):
        return Act.REJECTS
    if phrases.RUNNER_UP.search(words):
        return Act.FAULTS

    fault = NEGATION.search(words) or phrases.FAULT.search(words)
    if not fault:
        return None
    # In `B fits, as it does not repeat a row`, the negation is a reason for the praise.
    praise = phrases.PRAISE.search(words)
    if praise and fault.start() > max(praise.start(), len(lead_in)):
        return None

    # A word such as `lacks`, or denied praise, shows which side the reply is on. A bare `not` does not.
    rest = phrases.BARE_NEGATION.sub("", words)
    if NEGATION.search(rest) or phrases.FAULT.search(rest) or phrases.PRAISE.search(rest):
        return Act.FAULTS
    return Act.DENIES


def _is_approval(words: str) -> bool:
    """Return whether the words are a bare letter, or say that an option fits and not merely that it might."""
    if phrases.ONLY_OPTIONS.fullmatch(words) and re.search(LETTER, words):
        return True
    approval = _last_match(phrases.APPROVALS, words)
    return approval is not None and not phrases.MERELY_POSSIBLE.search(approval[0])


# Matching


def _without_double_negations(text: str) -> str:
    """Replace words such as `does not break`, which speak for an option, with a word of praise."""
    return phrases.DOUBLE_NEGATION.sub("valid", text)


def _last_match(patterns: Sequence[re.Pattern[str]], text: str) -> re.Match[str] | None:
    """Return the undenied match whose options come last. Of two that end together, the one with more options wins."""
    matches = []
    for pattern in patterns:
        matches += [match for match in pattern.finditer(text) if not _is_denied(match)]
    return max(matches, key=lambda match: (match.end("pick"), -match.start("pick")), default=None)


def _is_denied(match: re.Match[str]) -> bool:
    """Return whether a match is denied or only a condition, as after `I do not think that` or in `if B is right`."""
    lead_in = match.string[max(0, match.start() - _DENIAL_CHARACTERS) : match.start()]
    own_lead_in = re.split(r"[,;:]| (?:so|but|and|ma|quindi) ", lead_in)[-1]
    if phrases.IN_A_CONDITION.search(own_lead_in):
        return True
    return NEGATION.search(own_lead_in + match.groupdict().get("about", "")) is not None
