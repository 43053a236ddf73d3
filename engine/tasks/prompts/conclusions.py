"""The answer of a reply that states no verdict: the only one in it, the one that it opens with, or its conclusion."""

import re
from collections.abc import Sequence

from .comparing import comparable
from .mentions import (
    NUMBER,
    Mention,
    agree,
    ends_expression,
    in_bold,
    sentence_end,
    sentence_start,
    stands_alone,
    unless_hedged,
)
from .verdicts import CORRECTION

NUMBERS = re.compile(rf"(?<![A-Za-z\d_.])(?<![a-z]\^){NUMBER}(?:[eE][-+]?\d+)?")
_CONCLUSION = re.compile(r"\b(?:so|therefore|thus|hence|in total|altogether|leaves)\b|=", re.IGNORECASE)
_DECLINING = re.compile(
    r"\b(?:cannot|can['\u2019]t|(?:unable|impossible|not possible) to) (?:be )?(?:answer|determine|say|tell|solve)",
    re.IGNORECASE,
)
_OPTION_LABEL = re.compile(r"(?<![^\s(*])[A-Z][.)](?=\**\s)")
_CHECK_HEADING = re.compile(
    r"^[#*( ]{0,8}(?:let's |let me |to )?(?:double-)?(?:check|verify|verification)\**[:,\n]", re.I | re.MULTILINE
)
_RESULT_LEAD_IN = re.compile(r"=[ *$\\]{0,4}(?:(?:mathbf|textbf)\{)?\Z")
_CLAUSE_BREAK = re.compile(r"[,;:] |\b(?:and|but|or|than|to|is|are)\b")
_ASIDE = re.compile(
    r"""\b(?:although|despite|while)\b [^,.\n]{1,120} ,
      | \( [^()\n]{1,80} [ ]or[ ] [^()\n]{1,80} \)
      | \A [^.\n]{1,200}? (?: \? | \bbut[ ]overall\b )""",
    re.IGNORECASE | re.VERBOSE,
)
"""A concession, or the question and its options said again."""
_ANSWER_LEAD_IN = re.compile(r"(?:\bis|[:?])[\s*(]{1,4}\Z")
_LEAD_IN_CHARACTERS = 16
_DURATION = rf"\b(?:in|after|over|during|for)[ ](?P<number>{NUMBER})[ ](?:second|minute|hour|day|week|month|year)s?\b"
_DURATIONS = re.compile(_DURATION, re.IGNORECASE)
_OPENING_DURATIONS = re.compile(rf"(?:^|[.,:*] |\*|\bso ){_DURATION},", re.IGNORECASE | re.MULTILINE)
_KNOWN_AMOUNTS = re.compile(rf"\b(?:the|(?<!\bin )all) (?P<number>{NUMBER}) (?!is\b|are\b|or\b)[a-z]", re.IGNORECASE)
"""Such as "the 3 friends", which refers to a number of the question."""
_STARTING_AMOUNTS = re.compile(rf"\bof the (?:original|initial) (?P<number>{NUMBER})", re.IGNORECASE)
_REASON = re.compile(r"\b(?:since|because|assuming)\b", re.IGNORECASE)
_NEW_CLAUSE = re.compile(r"[,;:)] |\b(?:and|but|or|then)\b")
_OFFER = re.compile(r"[\s*_(]{0,8}(?:let me know|would you like|feel free)\b", re.IGNORECASE)
_BREAKDOWN = re.compile(r"(?<=[a-z*] )\(\$?\d[^()=*\n]{0,60}(?:,| and| plus| [-+]) \$?\d[^()=*\n]{0,60}\)")
"""Such as "(2 blue and 1 white)", which gives the parts of the number before it."""


def opens_the_reply(text: str, mention: Mention) -> bool:
    """Whether it is a line of its own before an explanation, or the only label like "B.". A list has several."""
    rejection_of_another = rf"\b(?!{re.escape(mention.answer)})[A-Z]\)? (?:is|are) (?:wrong|incorrect)"
    if CORRECTION.search(re.sub(rejection_of_another, "", text)):
        return False
    labels = [label.start() for label in _OPTION_LABEL.finditer(text)]
    if labels == [mention.start] and not re.search(r"\w", text[: mention.start]):
        return True
    lines = [line for line in text.splitlines() if line.strip()]
    return len(lines) > 1 and comparable(lines[0]) == comparable(mention.answer) and len(lines[1].split()) > 3


def only_answer(text: str, mentions: Sequence[Mention]) -> str | None:
    """The answer of a reply with no verdict: the only one in it, the one in its conclusion, or its opening."""
    if not mentions:
        return None
    mentions = _without_check(text, mentions)
    first = mentions[0]
    conclusion = _conclusion(text, mentions)
    # An explanation of a number has numbers in its own conclusion, but a letter that follows "so" is a new choice.
    may_open = conclusion is None or NUMBERS.fullmatch(first.answer)
    if agree(mentions) or (may_open and opens_the_reply(text, first)):
        chosen = first
    elif conclusion and not _stresses_another_first(text, mentions, conclusion):
        chosen = conclusion
    else:
        return None
    if is_declined(text, chosen) or not stands_alone(text, chosen):
        return None
    return unless_hedged(text, chosen)


def last_answer(text: str, mentions: Sequence[Mention]) -> str | None:
    """The last mention, unless the reply concludes with another, or opens with its answer and only explains it."""
    mentions = _without_check(text, mentions)
    first = mentions[0]
    chosen = _conclusion(text, mentions)
    if chosen is None:
        chosen = mentions[-1]
        if NUMBERS.fullmatch(first.answer) and opens_the_reply(text, first):
            chosen = first
    if ends_expression(text, chosen):
        return None
    return unless_hedged(text, chosen)


def without_background(text: str, mentions: Sequence[Mention]) -> Sequence[Mention]:
    """Leave out the 3 of a last sentence like "The 3 friends pay 60.", unless 3 is the result of a calculation."""
    if not mentions:
        return mentions
    mentions = _without_offer(text, mentions)
    start = sentence_start(text, mentions[-1].start)
    background = _number_positions(text, _KNOWN_AMOUNTS, _STARTING_AMOUNTS, _OPENING_DURATIONS)
    results = {comparable(mention.answer) for mention in mentions if _follows(_RESULT_LEAD_IN, text, mention)}
    earlier = [mention for mention in mentions if mention.start < start]
    closing = []
    for mention in mentions[len(earlier) :]:
        if mention.start not in background or comparable(mention.answer) in results:
            closing.append(mention)
    closing = _without_breakdown(text, closing)
    if closing and comparable(closing[0].answer) in results:
        closing = _without_reason(text, closing)
    if not agree(closing):
        return mentions
    return earlier + closing


def is_declined(text: str, mention: Mention) -> bool:
    """Whether its sentence begins by saying that there is no answer to give."""
    return bool(_DECLINING.search(text, sentence_start(text, mention.start), mention.start))


def _stresses_another_first(text: str, mentions: Sequence[Mention], conclusion: Mention) -> bool:
    """Whether the first sentence has another number in bold that is not just the result of a step."""
    end = sentence_end(text, 0)
    stressed = in_bold(text, [mention for mention in mentions if mention.start < end])
    return stressed is not None and "=" not in text[:end] and not agree([stressed, conclusion])


def _conclusion(text: str, mentions: Sequence[Mention]) -> Mention | None:
    """The answer of the last sentence that has any.

    It is the one in bold, or the one after a word such as "therefore", or the last calculation's result said again.
    """
    singled_out = in_bold(text, mentions) or _closing_result(text, mentions) or _choice_after_asides(text, mentions)
    if singled_out:
        return singled_out
    last = mentions[-1]
    cues = list(_CONCLUSION.finditer(text, 0, last.start))
    if not NUMBERS.fullmatch(last.answer):
        cues = [cue for cue in cues if cue[0] != "="]
    if not cues:
        return None
    is_calculation = cues[-1][0] == "="
    if not is_calculation and sentence_end(text, cues[-1].end()) < last.start:
        return None
    if agree([mention for mention in mentions if mention.start >= cues[-1].end()]):
        return last
    return None


def _number_positions(text: str, *patterns: re.Pattern[str]) -> set[int]:
    positions: set[int] = set()
    for pattern in patterns:
        positions.update(match.start("number") for match in pattern.finditer(text))
    return positions


def _without_breakdown(text: str, mentions: list[Mention]) -> list[Mention]:
    """Leave out the 2 and the 1 of "It takes 3 bolts (2 blue and 1 white)."."""
    if not mentions or not NUMBERS.fullmatch(mentions[0].answer):
        return mentions
    breakdown = _BREAKDOWN.search(text, mentions[0].end)
    if not breakdown:
        return mentions
    return [mention for mention in mentions if not breakdown.start() <= mention.start < breakdown.end()]


def _without_reason(text: str, mentions: list[Mention]) -> list[Mention]:
    """Leave out the 12 of "She needs 5 boxes, since each holds 12.", unless the sentence goes on to another result."""
    last = mentions[-1]
    reason = _REASON.search(text, mentions[0].end, last.start)
    if not reason or not NUMBERS.fullmatch(last.answer):
        return mentions
    clause = text[reason.end() : last.start]
    if _NEW_CLAUSE.search(clause) or _CONCLUSION.search(clause):
        return mentions
    return [mention for mention in mentions if mention.start < reason.start()]


def _without_offer(text: str, mentions: Sequence[Mention]) -> Sequence[Mention]:
    """Leave out the 2 of a closing "Would you like 2 more examples?", if an answer comes before it."""
    start = sentence_start(text, mentions[-1].start)
    if not _OFFER.match(text, start) or mentions[0].start >= start:
        return mentions
    return [mention for mention in mentions if mention.start < start]


def _follows(lead_in: re.Pattern[str], text: str, mention: Mention) -> bool:
    return bool(lead_in.search(text, max(0, mention.start - _LEAD_IN_CHARACTERS), mention.start))


def _without_check(text: str, mentions: Sequence[Mention]) -> Sequence[Mention]:
    """Leave out a closing calculation like "Check: 540 / 60 = 9", unless it finds a fault or goes on to a result."""
    heading = _CHECK_HEADING.search(text, mentions[0].end)
    last = mentions[-1]
    if not heading or last.start < heading.end() or not _follows(_RESULT_LEAD_IN, text, last):
        return mentions
    goes_on = any(cue != "=" for cue in _CONCLUSION.findall(text, heading.end()))
    if goes_on or CORRECTION.search(text, heading.end(), last.start):
        return mentions
    if "\n\n" in text[heading.end() : last.start].lstrip("* \n"):
        return mentions
    return [mention for mention in mentions if mention.start < heading.start()]


def _closing_result(text: str, mentions: Sequence[Mention]) -> Mention | None:
    """The 64 of "... = 64 for 16 glasses." and of "... = 64. He pays 64 for 16 glasses.".

    The rest of the clause may add only given numbers or a duration.
    """
    results = [index for index, mention in enumerate(mentions) if _follows(_RESULT_LEAD_IN, text, mention)]
    if not results:
        return None
    last = mentions[-1]
    start = sentence_start(text, last.start)
    index = results[-1]
    if mentions[index].start < start:
        is_restated = index + 1 < len(mentions) and agree(mentions[index : index + 2])
        index += 1
        if not is_restated or mentions[index].start < start:
            return None
    result = mentions[index]
    if result == last or not NUMBERS.fullmatch(result.answer):
        return None
    clause = text[result.end : last.start]
    if _CLAUSE_BREAK.search(clause) or _CONCLUSION.search(clause) or not stands_alone(text, result):
        return None
    given = {comparable(mention.answer) for mention in mentions[:index]}
    background = _number_positions(text, _KNOWN_AMOUNTS, _DURATIONS)
    if all(comparable(mention.answer) in given or mention.start in background for mention in mentions[index + 1 :]):
        return result
    return None


def _choice_after_asides(text: str, mentions: Sequence[Mention]) -> Mention | None:
    """The option that ends a reply like "Despite some positive words, it is negative."."""
    last = mentions[-1]
    ends_the_reply = not re.search(r"\w", text[last.end :])
    if NUMBERS.fullmatch(last.answer) or not ends_the_reply or not _follows(_ANSWER_LEAD_IN, text, last):
        return None
    aside = _ASIDE.search(text, 0, last.start)
    if aside and all(aside.start() <= mention.start < aside.end() for mention in mentions[:-1]):
        return last
    return None
