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
LETTER = rf"(?<![\w'\u2019])(?!{ARTICLE})(?-i:[A-Z])(?![\w'\u2019])"
_WORD = r"[^\W\d_]+"
MARKS = r"""[ *_`"'“”$\\()\[\]{}]{0,8}"""
"""Spaces, quotes, emphasis and brackets around an answer."""
_NEARBY_CHARACTERS = 80

_NEGATION = re.compile(
    rf"""(?: \b(?:not|never|no|neither|nor|cannot|unlike|except|rather[ ]than|instead[ ]of|nothing[ ]to[ ]do)
           | n['\u2019]t ) \b
         (?: [ ] (?-i: about|an?|the|be|really|related?|equal|to|with|for|of|regarding|think|know|sure|whether|if
                     | it's|it|is|option|choice|question|issue|problem|matter|case ) \b){{0,5}}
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
_SECOND_THOUGHT = re.compile(r"\b(?:however|wait|actually|on second thought|I mean|sorry|no[,.])(?!\w)", re.IGNORECASE)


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


def is_hedged(text: str, mention: Mention) -> bool:
    """Whether the text offers another answer beside this one, as in "2 or 3" and "B. It could also be C."."""
    before = text[max(0, mention.start - _NEARBY_CHARACTERS) : mention.start]
    after = text[mention.end :]
    bare = undecorated(mention.answer)
    if re.fullmatch(NUMBER, bare):
        patterns_before, patterns_after = _NUMBER_HEDGES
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
