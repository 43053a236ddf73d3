r"""The answers that a reply states outright, after words such as "the answer is" or inside \boxed{...}."""

import re
from collections.abc import Iterator, Sequence

from .comparing import comparable, undecorated
from .mentions import (
    MARKS,
    MAX_SENTENCE_CHARACTERS,
    NUMBER,
    Mention,
    agree,
    in_bold,
    sentence_end,
    sentence_start,
    stands_alone,
    unless_hedged,
)
from .notation import with_plain_formulas

VERDICT = re.compile(
    r"""(?: \b(?:answer|(?:correct|right|best)[ ](?:option|choice)) (?:[ ]to[ ][^\n.:]{1,60}?)? [*"]{0,2}
            (?: [ ](?:is|would[ ]be|must[ ]be|should[ ]be)\b (?:[ ](?:therefore|thus|actually))? :? | [ ]?[:=] )
            (?:\*\*(?=\s))?
          | ^\**(?:label|category|class|classification|sentiment|verdict)\**: (?:\*\*(?=\s))?
          | ^[#*][#* ]{0,8} (?:final[ ])? answer \**(?=\n)
          | (?<!\#)\#{4}(?![ ]*\d+[.)][ ]\w)(?=[ ]*[-$\d]|[ ]*\S+\s*\Z) | \\boxed(?=\{) | <answer> ) \s{0,8}""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
CORRECTION = re.compile(r"\b(?:final|wait|actually|mistake|wrong|incorrect|correct(?:ed|ion)?|not right)\b", re.I)
EXPLANATION = re.compile(r",? (?:because|since|which)\b|, (?:not|as|it|this)\b|, (?:the|an?) (?=[a-z])")
_LEAD_IN = re.compile(rf"{MARKS}(?:(?:option|choice|letter|boxed|text|textbf)\b{MARKS}){{0,2}}", re.IGNORECASE)
_EXPLANATION_HEADING = re.compile(r"\b(?:explanation|reasoning|solution|check|verif|here's|here is|breakdown)", re.I)
_ONE_AMOUNT = re.compile(
    rf"""(?:.*=[ ]?)? [€£¥₹]? {NUMBER} (?:[eE][-+]?\d+)?
         (?! [ ]?(?:\w+illion|thousand) ) (?: [A-Za-z%°/. ] | \^\d )*""",
    re.VERBOSE,
)
"""A number with its unit, perhaps as the right side of an equation."""
_CONDITION = re.compile(r"\b(?:if|had|without)\b", re.IGNORECASE)
_MAX_UNIT_WORDS = 3


def after_verdicts(text: str, mentions: Sequence[Mention]) -> list[Mention]:
    """The mentions that directly follow words such as "the answer is". In "is 9 * 2 = 18", the 9 does not."""
    by_start = {mention.start: mention for mention in mentions}
    stated: list[Mention] = []
    for verdict in VERDICT.finditer(text):
        if stated and _is_hypothetical(text, verdict, stated[-1]):
            continue
        lead_in = _LEAD_IN.match(text, verdict.end())
        assert lead_in is not None
        for position in range(verdict.end(), lead_in.end() + 1):
            mention = by_start.get(position)
            if mention and stands_alone(text, mention) and not _begins_working(text, verdict, mention):
                stated.append(mention)
    return stated


def _is_hypothetical(text: str, verdict: re.Match[str], earlier: Mention) -> bool:
    """Whether it is a remark like "If it rained, the answer would be 10", which leaves the earlier answer standing."""
    if "would be" not in verdict[0] or CORRECTION.search(text, earlier.end, verdict.end()):
        return False
    return bool(_CONDITION.search(text, sentence_start(text, verdict.start()), sentence_end(text, verdict.end())))


def _begins_working(text: str, verdict: re.Match[str], mention: Mention) -> bool:
    """Whether it only opens a sentence, as the 16 of "Answer: 16 glasses make 8 pairs" does."""
    if not _is_heading(verdict) or not re.fullmatch(NUMBER, mention.answer):
        return False
    rest = text[mention.end : sentence_end(text, mention.end)]
    clause = re.split(r"[(;]| - ", EXPLANATION.split(rest)[0])[0]
    return len(clause.split()) > _MAX_UNIT_WORDS or bool(re.search(r"=| \$?\d", clause))


def _is_heading(verdict: re.Match[str]) -> bool:
    """Whether it is a label such as "Answer:" with no working before it, so that the working may follow."""
    before = verdict.string[max(0, verdict.start() - MAX_SENTENCE_CHARACTERS) : verdict.start()]
    has_working_before = re.search(r"\d", before)
    return ":" in verdict[0] and " is" not in verdict[0] and not has_working_before


def stated_result(text: str, mentions: Sequence[Mention]) -> list[Mention]:
    """The answer in the sentence that the last verdict begins, as in "Answer: she makes 9 * 2 = $18."; or none.

    If the reply goes on to end with another number, that sentence may be no more than the first step of its working.
    """
    verdicts = list(VERDICT.finditer(text))
    if not verdicts:
        return []
    start = verdicts[-1].end()
    end = sentence_end(text, start)
    start = max(start, text.rfind("=", start, end))
    inside = [mention for mention in mentions if start <= mention.start < end]
    bold = in_bold(text, inside)
    if bold:
        inside = [bold]
    if not agree(inside) or not stands_alone(text, inside[-1]):
        return []
    result = inside[-1]
    last = mentions[-1]
    goes_on = last.start >= end and re.fullmatch(NUMBER, result.answer) and not agree([result, last])
    if goes_on and not _EXPLANATION_HEADING.search(text, end, last.start):
        return []
    return [result]


def only_heads_working(text: str, mentions: Sequence[Mention]) -> bool:
    """Whether the only verdict is a heading such as "Answer:", under which a calculation begins."""
    verdicts = list(VERDICT.finditer(text))
    if len(verdicts) != 1 or not _is_heading(verdicts[0]) or not mentions:
        return False
    start = verdicts[0].end()
    if _EXPLANATION_HEADING.search(text, start):
        return False
    end = sentence_end(text, start)
    in_first_sentence = [mention for mention in mentions if mention.start < end]
    return len(in_first_sentence) != 1 and mentions[-1].start > end


def stated_phrases(text: str) -> Iterator[Mention]:
    """What follows each verdict, up to the end of its sentence or the start of an explanation."""
    for verdict in VERDICT.finditer(text):
        start = verdict.end()
        if verdict[0].startswith("\\"):
            phrase = text[start + 1 : _closing_brace(text, start)].strip()
            start += 1
        else:
            phrase = EXPLANATION.split(text[start : sentence_end(text, start)])[0].strip()
        if phrase.count("**") == 1:
            phrase = phrase.replace("**", "").strip()
        if phrase and not VERDICT.search(phrase):
            yield Mention(phrase, start, start + len(phrase))


def last_verdict(text: str, stated: Sequence[Mention]) -> str | None:
    """A verdict that differs from an earlier one counts only if the reply says that it corrects itself."""
    last = stated[-1]
    others = [mention for mention in stated if comparable(mention.answer) != comparable(last.answer)]
    if others and not CORRECTION.search(text, others[-1].end, last.start):
        return None
    return unless_hedged(text, last)


def boxes_an_expression(text: str) -> bool:
    r"""Whether the last \boxed{...} holds more than a number and its unit, as a pair or a root does."""
    boxed = last_boxed(text)
    return boxed is not None and not _ONE_AMOUNT.fullmatch(undecorated(with_plain_formulas(boxed)))


def last_boxed(text: str) -> str | None:
    r"""What the last \boxed{...} holds."""
    start = text.rfind(r"\boxed{")
    if start < 0:
        return None
    opening = text.index("{", start)
    return text[opening + 1 : _closing_brace(text, opening)].strip() or None


def _closing_brace(text: str, opening: int) -> int:
    depth = 0
    for position in range(opening, min(len(text), opening + MAX_SENTENCE_CHARACTERS)):
        depth += (text[position] == "{") - (text[position] == "}")
        if depth == 0:
            return position
    return opening
