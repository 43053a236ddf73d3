"""Reading the one answer that a reply commits to, with the user's pattern or without one.

The right answer only says what kind of thing to look for. Its value is never sought in the reply, since a reply that
names many answers would then always be right.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...patterns import Match, bounded_pattern
from .comparing import comparable, undecorated
from .mentions import ARTICLE, LETTER, MARKS, NUMBER, Mention, affirmed, is_hedged

_VERDICT = re.compile(
    r"""(?: \b(?:answer|(?:correct|right|best)[ ](?:option|choice)) (?:[ ]to[ ][^\n.:]{1,60}?)? [*"]{0,2}
            (?: [ ](?:is|would[ ]be|must[ ]be|should[ ]be)\b (?:[ ](?:therefore|thus|actually))? :? | [ ]?[:=] )
            (?:\*\*(?=\s))?
          | ^\**(?:label|category|class|classification|sentiment|verdict)\**: (?:\*\*(?=\s))?
          | (?<!\#)\#{4}(?=[ ]*[-$\d]|[ ]*\S+\s*\Z) | \\boxed(?=\{) | <answer> ) \s{0,8}""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_LEAD_IN = re.compile(rf"{MARKS}(?:(?:option|choice|letter|boxed|text|textbf)\b{MARKS}){{0,2}}", re.IGNORECASE)
_CONCLUSION = re.compile(r"\b(?:so|therefore|thus|hence|in total|altogether|leaves)\b|=", re.IGNORECASE)
_CORRECTION = re.compile(r"\b(?:final|wait|actually|mistake|wrong|incorrect|correct(?:ed|ion)?|not right)\b", re.I)
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b[A-Z][a-z])[.!?](?=[*\"']{0,2}(?:\s|\Z))|\n|</answer>")
"""The full stop of an initial, or of a title such as St., ends no sentence."""
_OPEN_ENDED = re.compile(r"(?<!\\s)[+*{]")

_NUMBERS = re.compile(rf"(?<![A-Za-z\d_.]){NUMBER}(?:[eE][-+]?\d+)?")
_LONGER_EXPRESSION = re.compile(
    r"[A-Za-z\d\u0391-\u03c9\u00b2\u00b3\u00b9]|[/^:.,]\d|[\u00bc-\u00be\u2070-\u209f\u2150-\u215f]|!(?<=\d!)|\.\.\.|\\[a-z]|\}\{|\^"
    r"| ?[-+*/\u00d7\u00f7] ?[\d(]| x \d| \d| (?:hundred|thousand|million|billion|trillion|squared|cubed|pi)\b"
)
_EXPRESSION_BEFORE = re.compile(r"(?:[\d)] ?[-+*/^:\u00d7\u00f7] ?|\^\{?|\}\{|(?:sqrt|frac)[{(]|[√±<>≤≥] ?|than )\Z")
_LETTERS = re.compile(LETTER)
_ARTICLE = re.compile(ARTICLE)
_OPTION_LABEL = re.compile(r"(?<![^\s(*])[A-Z][.)](?=\**\s)")
_EXPLANATION = re.compile(r",? (?:because|since|which)\b|, (?:not|as|it|this)\b")
_YES_OR_NO = re.compile(r"\b(?:yes|true|false|no(?! [a-z]))\b", re.IGNORECASE)
_COPULA = re.compile(r"(?P<subject>.{1,200}?) (?:is|are|was|were) (?:about )?(?P<complement>.{1,200})")
_OR = re.compile(r"\bor\b", re.IGNORECASE)
_ONE_SYMBOL = re.compile(r"[^\w\s]?(?:\d[\d,.]*|[A-Za-z])[^\w\s%°]{0,2}")
"""A number or a letter with a sign beside it, such as €5 or A*."""
_MAX_EXTRA_WORDS = 2


def answer_by_pattern(text: str, pattern: str) -> str | None:
    """Return the last match that the reply neither rules out nor hedges, or the first group of that match.

    A pattern that only lists the options, such as `yes|no`, must find just one, unless the reply states its verdict.

    Raises:
        PatternTimeoutError: The pattern takes too long on this text.
    """
    matches = bounded_pattern(pattern).matches(text)
    mentions = affirmed(text, _whole_words_first(text, [_mention(text, match) for match in matches]))
    if not mentions:
        return None
    has_own_cue = any(re.search(r"\w", match[0].replace(matched_answer(match), "", 1)) for match in matches)
    if has_own_cue:
        return _unless_hedged(text, mentions[-1])
    mentions = [each for each in mentions if len(each.answer) > 1 or not _ARTICLE.match(text, each.start)]
    stated = _after_verdicts(text, mentions)
    if stated:
        return _unless_hedged(text, stated[-1])
    if _OPEN_ENDED.search(pattern):
        return _unless_hedged(text, mentions[-1])
    return _only_answer(text, mentions)


def matched_answer(match: Match) -> str:
    """The first group that took part, or else the whole match."""
    return str(match[_answer_group(match)]).strip()


def answer_without_pattern(text: str, accepted: Sequence[str], *, is_cut_off: bool) -> str | None:
    """Return the bare reply, or the answer that it states, or else the only one that it gives."""
    text = text.strip()
    if comparable(text) in map(comparable, accepted):
        return text
    if _ONE_SYMBOL.fullmatch(undecorated(text)):
        return text
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        return str(json.loads(text, parse_float=str, parse_int=str)["answer"])
    kind = _kind_of(accepted)
    max_words = max(len(answer.split()) for answer in accepted) + _MAX_EXTRA_WORDS
    if kind is None:
        phrase = _phrase(text, max_words)
        if phrase and _OR.search(phrase) and not any(map(_OR.search, accepted)):
            return None
        return phrase
    found = [Mention(match[0], *match.span()) for match in kind.finditer(text)]
    mentions = affirmed(text, found)
    stated = _after_verdicts(text, mentions) or list(_stated_results(text, mentions))
    if kind is _LETTERS and not stated:  # The letter may be a small one.
        stated = [phrase for phrase in _stated_phrases(text) if len(undecorated(phrase.answer)) == 1]
    if stated:
        return _last_verdict(text, stated)
    is_unfinished_working = is_cut_off and kind is _NUMBERS and len(text.split()) > max_words
    if is_unfinished_working or _VERDICT.search(text):
        return None
    return _only_answer(text, mentions)


def last_boxed(text: str) -> str | None:
    r"""What the last \boxed{...} holds."""
    start = text.rfind(r"\boxed{")
    if start < 0:
        return None
    opening = text.index("{", start)
    return text[opening + 1 : _closing_brace(text, opening)].strip() or None


def _kind_of(accepted: Sequence[str]) -> re.Pattern[str] | None:
    """The pattern for answers like these, or None if they are free text."""
    for kind in (_NUMBERS, _LETTERS, _YES_OR_NO):
        if all(kind.fullmatch(undecorated(answer).upper()) for answer in accepted):
            return kind
    return None


def _answer_group(match: Match) -> int:
    for number, group in enumerate(match.groups(), start=1):
        if group is not None:
            return number
    return 0


def _mention(text: str, match: Match) -> Mention:
    """Emphasis or a quote that is opened outside the match, or closed there, is no part of the answer."""
    answer = matched_answer(match)
    start = text.index(answer, match.start(_answer_group(match)))
    end = start + len(answer)
    for mark in ("**", '"', "`"):
        if answer.count(mark) == 1 and text.count(mark) % 2 == 0:
            answer = re.sub(rf"\A{re.escape(mark)}|{re.escape(mark)}(?=[.,;:]?\Z)", "", answer).strip()
    return Mention(answer, start, end)


def _whole_words_first(text: str, mentions: Sequence[Mention]) -> list[Mention]:
    """A match inside a word, like the "no" of "know", counts only if there is no other."""
    filled = [mention for mention in mentions if mention.answer]
    whole = [
        mention for mention in filled if not (_splits_word(text, mention.start) or _splits_word(text, mention.end))
    ]
    return whole or filled


def _splits_word(text: str, position: int) -> bool:
    pair = text[max(0, position - 1) : position + 1]
    return position > 0 and len(pair) == 2 and pair.isascii() and pair.isalpha()


def _after_verdicts(text: str, mentions: Sequence[Mention]) -> list[Mention]:
    """The mentions that directly follow words such as "the answer is". In "is 9 * 2 = 18", the 9 does not."""
    positions: set[int] = set()
    for verdict in _VERDICT.finditer(text):
        lead_in = _LEAD_IN.match(text, verdict.end())
        assert lead_in is not None
        positions.update(range(verdict.end(), lead_in.end() + 1))
    return [mention for mention in mentions if mention.start in positions and _stands_alone(text, mention)]


def _stated_results(text: str, mentions: Sequence[Mention]) -> Iterator[Mention]:
    """The answer in the sentence that the last verdict begins, as in "Answer: she makes 9 * 2 = $18."."""
    for verdict in list(_VERDICT.finditer(text))[-1:]:
        end = _sentence_end(text, verdict.end())
        start = max(verdict.end(), text.rfind("=", verdict.end(), end))
        inside = [mention for mention in mentions if start <= mention.start < end]
        if _agree(inside) and _stands_alone(text, inside[-1]):
            yield inside[-1]


def _stated_phrases(text: str) -> Iterator[Mention]:
    for verdict in _VERDICT.finditer(text):
        start = verdict.end()
        end = _sentence_end(text, start)
        if text.startswith("{", start) and verdict[0].startswith("\\"):
            end = _closing_brace(text, start)
            start += 1
        phrase = _EXPLANATION.split(text[start:end])[0].strip()
        phrase = _without_unpaired_emphasis(phrase)
        if phrase and not _VERDICT.search(phrase):
            yield Mention(phrase, start, start + len(phrase))


def _without_unpaired_emphasis(phrase: str) -> str:
    if phrase.count("**") == 1:
        return phrase.replace("**", "").strip()
    return phrase


def _sentence_end(text: str, start: int) -> int:
    limit = min(len(text), start + 400)
    ending = _SENTENCE_END.search(text, start, limit)
    if ending:
        return ending.start()
    return limit


def _closing_brace(text: str, opening: int) -> int:
    depth = 0
    for position in range(opening, min(len(text), opening + 400)):
        depth += (text[position] == "{") - (text[position] == "}")
        if depth == 0:
            return position
    return opening


def _last_verdict(text: str, stated: Sequence[Mention]) -> str | None:
    """A verdict that differs from an earlier one counts only if the reply says that it corrects itself."""
    last = stated[-1]
    others = [mention for mention in stated if comparable(mention.answer) != comparable(last.answer)]
    if others and not _CORRECTION.search(text, others[-1].end, last.start):
        return None
    return _unless_hedged(text, last)


def _only_answer(text: str, mentions: Sequence[Mention]) -> str | None:
    """The answer of a reply with no verdict: the only one in it, the one in its conclusion, or its opening."""
    if not mentions:
        return None
    if _agree(mentions):
        chosen = mentions[0]
    elif _agree(_in_conclusion(text, mentions)):
        chosen = mentions[-1]
    elif _opens_the_reply(text, mentions[0]):
        chosen = mentions[0]
    else:
        return None
    if not _stands_alone(text, chosen):
        return None
    return _unless_hedged(text, chosen)


def _opens_the_reply(text: str, mention: Mention) -> bool:
    """Whether it is a line of its own before an explanation, or the only label like "B.". A list has several."""
    if _CORRECTION.search(text):
        return False
    labels = [label.start() for label in _OPTION_LABEL.finditer(text)]
    if labels == [mention.start] and not re.search(r"\w", text[: mention.start]):
        return True
    lines = [line for line in text.splitlines() if line.strip()]
    return len(lines) > 1 and comparable(lines[0]) == comparable(mention.answer) and len(lines[1].split()) > 3


def _in_conclusion(text: str, mentions: Sequence[Mention]) -> list[Mention]:
    """The mentions after the last word such as "therefore", if that is in the sentence of the last mention."""
    cues = list(_CONCLUSION.finditer(text, 0, mentions[-1].start))
    if not cues or _sentence_end(text, cues[-1].end()) < mentions[-1].start:
        return []
    return [mention for mention in mentions if mention.start >= cues[-1].end()]


def _phrase(text: str, max_words: int) -> str | None:
    """The answer of free text: its verdict, that of a sentence like "The capital is Paris.", or a short line."""
    stated = list(_stated_phrases(text))
    if stated:
        return _last_verdict(text, stated)
    sentence = _COPULA.fullmatch(_EXPLANATION.split(text)[0])
    if sentence and _sentence_end(text, 0) >= len(text) - 1:
        if is_hedged(text, Mention(sentence["complement"], *sentence.span("complement"))):
            return None
        complement = undecorated(sentence["complement"])
        if len(complement.split()) == 1 or complement.istitle():
            return complement
        if complement.startswith("the ") and not re.match(r"(?:It|This|That|The|They)\b", text):
            return sentence["subject"]
    if len(text.split()) <= max_words:
        return text or None
    first_line = text.partition("\n")[0].strip()
    opening = Mention(first_line, 0, len(first_line))
    if len(first_line.split()) <= max_words and _opens_the_reply(text, opening):
        return _unless_hedged(text, opening)
    return None


def _stands_alone(text: str, mention: Mention) -> bool:
    """Whether it is not a piece of a longer expression, as the 1 of 1/2 and the 10 of 10⁵ are."""
    mark = text[mention.end : mention.end + 1]
    if mark in ("'", '"', "*", "+", "\u2032", "\u2033") and mark not in text[: mention.start]:
        return False
    if not re.fullmatch(NUMBER, mention.answer):
        return True
    is_continued = _LONGER_EXPRESSION.match(text, mention.end)
    is_continuation = _EXPRESSION_BEFORE.search(text[max(0, mention.start - 8) : mention.start])
    return not (is_continued or is_continuation)


def _agree(mentions: Sequence[Mention]) -> bool:
    """Whether there are some, and all give the same answer."""
    return len({comparable(answer) for answer in {mention.answer for mention in mentions}}) == 1


def _unless_hedged(text: str, mention: Mention) -> str | None:
    if is_hedged(text, mention):
        return None
    return mention.answer
