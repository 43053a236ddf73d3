"""The places where a reply names an answer, and whether it rules that answer out or hedges it.

The cues are English. Their repeats are bounded, so that a long reply takes linear time.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .comparing import comparable, undecorated

NUMBER = r"(?:(?<![\w)])[-\u2212])?(?:\\?\$)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?"
ARTICLE = r"(?-i:[AI] (?!(?:is|or|and|because|since|as|but)\b)[a-z])"
"""The A of "A cat" and the I of "I think", which name no option."""
LETTER = rf"(?<![\w'\u2019°])(?<![Vv]itamin )(?!{ARTICLE})(?-i:[A-Z])(?![\w'\u2019]|-[a-z])"
_WORD = r"[^\W\d_]+"
MARKS = r"""[ *_`"'“”$\\()\[\]{}]{0,8}"""
"""Spaces, quotes, emphasis and brackets around an answer."""
_NEARBY_CHARACTERS = 80

_NEGATION = re.compile(
    rf"""(?: \b(?:not|never|no|neither|nor|cannot|unlike|except|rather[ ]than|instead[ ]of|nothing[ ]to[ ]do)
           | n['\u2019]t ) \b
         (?: [ ] (?-i: about|an?|the|be|really|related?|equal|to|with|for|of|regarding|think|know|sure|whether|if
                     | it's|it|is|option|choice|question|issue|problem|matter|case|answer|believe|that ) \b){{0,6}}
         {MARKS}""",
    re.IGNORECASE | re.VERBOSE,
)
_REJECTION = re.compile(
    rf"{MARKS}(?:is|are|was|would be)(?:n['\u2019]t| not| wrong| incorrect| unrelated| irrelevant)\b"
    r"(?! wrong| incorrect)",
    re.IGNORECASE,
)
_LIST_SEPARATOR = re.compile(
    rf"(?: issues?| problems?| questions?)?{MARKS}(?:[,/]|,? ?(?:n?or|and))(?: about| an?| the)?{MARKS}", re.IGNORECASE
)
_MAYBE = r"(?:maybe|perhaps|possibly|alternatively|(?:could|might|may)(?: also| well| instead)? be)"
_FILLER = rf"(?:,? (?:{_MAYBE}|even|else|also|it|it's|is|the|answer|about|option|choice)\b:?){{0,5}},?"
_DOUBT = rf"\b(?:or|otherwise|{_MAYBE}){_FILLER}{MARKS}"
_UNIT = r"(?:second|minute|hour|day|week|month|year|dollar|cent|inch|foot|feet|yard|mile|\w{0,5}(?:met(?:er|re)|gram))"
_CONVERSION = re.compile(rf" (?P<unit>{_UNIT})e?s?[*, (]{{1,5}}or \**{NUMBER} (?P<other_unit>{_UNIT})e?s?\b")
"""What follows the 180 of "180 minutes, or 3 hours"."""
_SECOND_THOUGHT = re.compile(r"\b(?:however|wait|actually|on second thought|I mean|sorry|no[,.])(?!\w)", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<! v)(?<! vs)[.!?](?=[*\"']{0,2}(?:\s|\Z))|\n|</answer>")
"""The full stop of an initial, or of a title such as St., ends no sentence."""
MAX_SENTENCE_CHARACTERS = 400

_LONGER_EXPRESSION = re.compile(
    r"[A-Za-z\d\u0391-\u03c9\u00b2\u00b3\u00b9]|[/^:.,]\d|[\u00bc-\u00be\u2070-\u209f\u2150-\u215f]|!(?<=\d!)|\.\.\."
    r"|\\(?!text)[a-z]|\}\{|\^(?!\{?\\circ)| ?[-+*/\u00d7\u00f7] ?[\d(]| ?[-+] ?(?:[b-z](?![\w-])|\\[a-z])| x \d| \d"
    r"|, ?-?\d+[)\]]| out of \d"
    r"| (?:hours?|minutes?|feet|foot|years?|dollars?),? (?:and )?\d+ (?:min|sec|inch|month|cent)"
    r"| (?:hundred|thousand|million|billion|trillion|squared|cubed|pi)\b| ?\\(?:times|cdot|div|pi|sqrt|d?frac)"
)
_EXPRESSION_BEFORE = re.compile(
    r"(?:[\d)] ?[-+*/^:\u00d7\u00f7] ?|\b[a-z] ?[-+/] ?|\^\{?|\}\{|(?:sqrt|frac)[{(]|(?:[√±<≤≥]|(?<!answer)>) ?"
    r"|\b(?:than|negative|minus|(?<=is )at (?:least|most)) |\\(?:times|cdot|div|pm|sqrt|[gl]eq?) )\Z"
)
_LIST_ITEM = re.compile(r" *(?:[-*]|\d+[.)]) ")
_STEP_LABEL = re.compile(r"^[#* ]{0,8}(?:step (?P<step>\d+)|(?P<item>\d+)[.)]\** \S)", re.IGNORECASE | re.MULTILINE)


class Mention(NamedTuple):
    """An answer, and where in the reply it stands."""

    answer: str
    start: int
    end: int


def affirmed(text: str, mentions: Sequence[Mention]) -> list[Mention]:
    """Leave out the mentions that the text rules out, like both of those in "not delivery or login"."""
    negated_positions: set[int] = set()
    for negation in _NEGATION.finditer(text):
        negated_positions.update(range(negation.start() + 1, negation.end() + 1))
    kept = []
    negated_end = None
    for mention in mentions:
        continues_list = negated_end is not None and _LIST_SEPARATOR.fullmatch(text, negated_end, mention.start)
        if continues_list or (mention.start in negated_positions and not text[mention.start - 1].isalnum()):
            negated_end = mention.end
        elif not _REJECTION.match(text, mention.end):
            kept.append(mention)
    return kept


def without_step_numbers(text: str, mentions: Sequence[Mention]) -> list[Mention]:
    """Leave out the 1 of "Step 1", and the numbers of a list. A single line like "2. Paris" is no list."""
    labels = list(_STEP_LABEL.finditer(text))
    positions = {label.start("step") for label in labels}
    if {"1", "2"} <= {label["item"] for label in labels}:
        positions.update(label.start("item") for label in labels)
    return [mention for mention in mentions if mention.start not in positions]


def in_bold(text: str, mentions: Sequence[Mention]) -> Mention | None:
    """The only number in bold in the last sentence that has any, unless it is in a label or a list."""
    if not mentions:
        return None
    start = sentence_start(text, mentions[-1].start)
    line_start = text.rfind("\n", 0, start) + 1
    bold = []
    for mention in mentions:
        if mention.start >= start and text.count("**", line_start, mention.start) % 2:
            bold.append(mention)
    if not agree(bold) or not re.fullmatch(NUMBER, bold[-1].answer):
        return None
    is_a_label = re.search("[:=]", text[bold[-1].end : mentions[-1].start])
    if is_a_label or _LIST_ITEM.match(text, line_start) or not stands_alone(text, bold[-1]):
        return None
    return bold[-1]


def agree(mentions: Sequence[Mention]) -> bool:
    """Whether there are some, and all give the same answer."""
    answers = {mention.answer for mention in mentions}
    return len(set(map(comparable, answers))) == 1


def sentence_end(text: str, start: int) -> int:
    limit = min(len(text), start + MAX_SENTENCE_CHARACTERS)
    ending = _SENTENCE_END.search(text, start, limit)
    if ending:
        return ending.start()
    return limit


def sentence_start(text: str, position: int) -> int:
    start = max(0, position - MAX_SENTENCE_CHARACTERS)
    for ending in _SENTENCE_END.finditer(text, start, position + 1):
        start = ending.end()
    return min(start, position)


def stands_alone(text: str, mention: Mention) -> bool:
    """Whether it is not a piece of a longer expression, as the 1 of 1/2 and the 10 of 10⁵ are."""
    mark = text[mention.end : mention.end + 1]
    if mark in ("'", '"', "*", "+", "\u2032", "\u2033") and mark not in text[: mention.start]:
        return False
    if not re.fullmatch(NUMBER, mention.answer):
        return True
    return not (_LONGER_EXPRESSION.match(text, mention.end) or ends_expression(text, mention))


def ends_expression(text: str, mention: Mention) -> bool:
    """Whether it is a number that continues what stands before it, as the 2 of 1/2 does."""
    before = text[max(0, mention.start - 12) : mention.start]
    return bool(re.fullmatch(NUMBER, mention.answer) and _EXPRESSION_BEFORE.search(before))


def unless_hedged(text: str, mention: Mention) -> str | None:
    if is_hedged(text, mention):
        return None
    return mention.answer


def is_hedged(text: str, mention: Mention) -> bool:
    """Whether the text offers another answer beside this one, as in "2 or 3" and "B. It could also be C."."""
    before = text[max(0, mention.start - _NEARBY_CHARACTERS) : mention.start]
    after = text[mention.end :]
    bare = undecorated(mention.answer)
    if re.fullmatch(NUMBER, bare):
        patterns_before, patterns_after = _NUMBER_HEDGES
        conversion = _CONVERSION.match(after)
        if conversion and conversion["unit"] != conversion["other_unit"]:
            after = after[conversion.end() :]
        rivals = _after_second_thought(after, NUMBER)
    elif re.fullmatch(LETTER, bare):
        patterns_before, patterns_after = _LETTER_HEDGES
        rivals = _after_second_thought(after, LETTER)
    else:
        patterns_before, patterns_after = _WORD_HEDGES
        rivals = []
    rivals += [match["rival"] for pattern in patterns_after for match in pattern.finditer(after)]
    rivals += [match["rival"] for pattern in patterns_before for match in pattern.finditer(before)]
    return any(comparable(rival) != comparable(bare) for rival in rivals)


def _after_second_thought(text: str, symbol: str) -> list[str]:
    """The last answer that the text gives after a word such as "however", if it gives any."""
    second_thought = _SECOND_THOUGHT.search(text)
    if not second_thought:
        return []
    found = [Mention(match[0], *match.span()) for match in re.compile(symbol).finditer(text, second_thought.end())]
    return [mention.answer for mention in affirmed(text, found)[-1:]]


def _compiled(*patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.IGNORECASE) for pattern in patterns]


def _symbol_hedges(symbol: str, joiner: str) -> tuple[list[re.Pattern[str]], list[re.Pattern[str]]]:
    """The patterns for the text before a number or a letter, and those for the text after it."""
    rival = rf"(?<![\w.])(?P<rival>{symbol})"
    before = _compiled(
        rf"{rival}(?:%| {_WORD}){{0,2}}{MARKS}[,.;]?{MARKS}(?:but |though )?(?:it )?{_DOUBT}\Z",
        rf"{rival}{MARKS}{joiner}{MARKS}\Z",
        rf"\bbetween {MARKS}{rival}{MARKS} and {MARKS}\Z",
    )
    after = _compiled(
        rf"{_DOUBT}{rival}",
        rf"\A{MARKS}{joiner}{MARKS}{rival}{MARKS}(?:[,.;\n]|\Z|(?:are|and|both)\b)",
        rf"\A{MARKS} (?:and|to) {MARKS}{rival}{MARKS}(?:[,.;\n]|\Z)",
        rf"\A{MARKS} if [^.\n]{{1,80}}?(?:[,;]|\band) {MARKS}{rival}",
        rf"{rival}{MARKS} (?:is|would be|could be|might be) (?:also|equally) (?:possible|correct|right|valid)",
    )
    return before, after


_NUMBER_HEDGES = _symbol_hedges(NUMBER, r"(?:(?<=\d)[-\u2013](?=\d)|, (?=\d+(?:[,.]|\Z)|\Z))")
_LETTER_HEDGES = _symbol_hedges(LETTER, r"(?:[,/&]|,? ?and)")
_WORD_HEDGES = (
    _compiled(rf"\b(?P<rival>{_WORD}){MARKS}[,.]?{MARKS}\bor{_FILLER}{MARKS}\Z"),
    _compiled(
        rf"\A{MARKS}(?:[,.;]?{MARKS}\b(?:or|maybe|perhaps|possibly){_FILLER}|/){MARKS}(?P<rival>{_WORD})",
        rf"\A, [^.\n]{{1,80}}, or{_FILLER}{MARKS}(?P<rival>{_WORD})",
        rf"\b(?:could|might|may) (?:also|instead) be{_FILLER}{MARKS}(?P<rival>{_WORD})",
        rf"\b(?:wait|actually|on second thought),(?: no,)?{_FILLER}{MARKS}(?P<rival>{_WORD})",
    ),
)
