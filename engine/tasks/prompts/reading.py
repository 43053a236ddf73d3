"""Reading the one answer that a reply commits to, with the user's pattern or without one.

The right answer only says what kind of thing to look for. Its value is never sought in the reply, since a reply that
names many answers would then always be right.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from ...patterns import Match, bounded_pattern
from .comparing import comparable, undecorated
from .conclusions import NUMBERS, is_declined, last_answer, only_answer, opens_the_reply, without_background
from .mentions import (
    ARTICLE,
    LETTER,
    Mention,
    affirmed,
    is_hedged,
    sentence_end,
    unless_hedged,
    without_step_numbers,
)
from .notation import with_plain_numbers
from .verdicts import (
    EXPLANATION,
    VERDICT,
    after_verdicts,
    boxes_an_expression,
    last_verdict,
    only_heads_working,
    stated_phrases,
    stated_result,
)

_OPEN_ENDED = re.compile(r"(?<!\\s)[+*{]")
_LETTERS = re.compile(LETTER)
_ARTICLE = re.compile(ARTICLE)
_YES_OR_NO = re.compile(r"\b(?:yes|true|false|no(?! [a-z]))\b", re.IGNORECASE)
_COPULA = re.compile(r"(?P<subject>.{1,200}?) (?:is|are|was|were) (?:about )?(?P<complement>.{1,200})")
_OR = re.compile(r"\bor\b", re.IGNORECASE)
_ONE_SYMBOL = re.compile(r"[^\w\s]?(?:\d[\d,.]*|[A-Za-z])[^\w\s%°]{0,2}")
"""A number or a letter with a sign beside it, such as €5 or A*."""
_CURRENCY_SIGNS = ("€", "£", "¥", "₹")
_LABEL = re.compile(r"(?i)\A(?:(?!not?\b|wrong|incorrect)[^\W\d_]{2,}(?:: |\uff1a)|it['\u2019]s )(?=\S)")
"""A word and a colon before the answer, in any language; or "It's"."""
_PREAMBLE = re.compile(r"(?:Sure|Certainly|Of course|\w+ question)[.!]")
_CLOSING_EMOJI = re.compile(r"(?<=[\w.!*]) [\u2705\U0001f300-\U0001faff]{1,3}\Z")
_ONE_BOLD_PHRASE = re.compile(r"(?P<before>[^*]*)\*\*(?P<phrase>[^*:]+)\*\*(?P<after>[^*]*)\.")
_NAME_OR_DENIAL = re.compile(r" \W?[A-Z]|n['\u2019]t\b|\b(?i:not?|never|unlike)\b")
_SHORT_SENTENCE = re.compile(r"[A-Z]\S*(?: \S+)? [a-z]{4,}(?: \S+){1,2}\.")
"""Such as "Shakespeare wrote it.", in which nothing shows where the answer ends."""
_MAX_EXTRA_WORDS = 2
_MIN_STEM_LETTERS = 3


def answer_by_pattern(text: str, pattern: str) -> str | None:
    """Return the last match that the reply neither rules out nor hedges, or the first group of that match.

    A pattern that only lists the options, such as `yes|no`, must find just one, unless the reply states its verdict.

    Raises:
        PatternTimeoutError: The pattern takes too long on this text.
    """
    text = with_plain_numbers(text)
    matches = bounded_pattern(pattern).matches(text)
    mentions = affirmed(text, _whole_words_first(text, [_mention(text, match) for match in matches]))
    if not mentions:
        return None
    has_own_cue = any(re.search(r"\w", match[0].replace(matched_answer(match), "", 1)) for match in matches)
    if has_own_cue:
        return unless_hedged(text, mentions[-1])
    mentions = [each for each in mentions if len(each.answer) > 1 or not _ARTICLE.match(text, each.start)]
    mentions = without_step_numbers(text, mentions)
    stated = after_verdicts(text, mentions)
    if stated:
        return unless_hedged(text, stated[-1])
    if not mentions or not _OPEN_ENDED.search(pattern):
        return only_answer(text, mentions)
    return last_answer(text, without_background(text, mentions))


def matched_answer(match: Match) -> str:
    """The first group that took part, or else the whole match."""
    return str(match[_answer_group(match)]).strip()


def answer_without_pattern(text: str, accepted: Sequence[str], *, is_cut_off: bool) -> str | None:
    """Return the bare reply, or the answer that it states, or else the only one that it gives."""
    text = text.strip()
    if comparable(text) in map(comparable, accepted):
        return text
    is_amount = text.startswith(_CURRENCY_SIGNS) and all(answer[0].isdigit() for answer in accepted)
    if _ONE_SYMBOL.fullmatch(undecorated(text)) and not is_amount:
        return text
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        field = json.loads(text, parse_float=str, parse_int=str)["answer"]
        if isinstance(field, str) and _kind_of(accepted):
            return answer_without_pattern(field, accepted, is_cut_off=False)
        return str(field)
    text = with_plain_numbers(text)
    kind = _kind_of(accepted)
    max_words = max(len(answer.split()) for answer in accepted) + _MAX_EXTRA_WORDS
    if kind is None:
        phrase = _free_text(text, accepted, max_words)
        if phrase and _OR.search(phrase) and not any(map(_OR.search, accepted)):
            return None
        return phrase
    if kind is NUMBERS and boxes_an_expression(text):
        return None
    found = [Mention(match[0], *match.span()) for match in kind.finditer(text)]
    mentions = without_background(text, affirmed(text, without_step_numbers(text, found)))
    stated = after_verdicts(text, mentions)
    if not stated:
        stated = [result for result in stated_result(text, mentions) if not is_declined(text, result)]
    if kind is _LETTERS and not stated:  # The letter may be a small one.
        stated = [phrase for phrase in stated_phrases(text) if len(undecorated(phrase.answer)) == 1]
    if stated:
        return last_verdict(text, stated)
    is_unfinished_working = is_cut_off and kind is NUMBERS and len(text.split()) > max_words
    has_unread_verdict = VERDICT.search(text) and not (kind is NUMBERS and only_heads_working(text, mentions))
    if is_unfinished_working or has_unread_verdict:
        return None
    return only_answer(text, mentions)


def _kind_of(accepted: Sequence[str]) -> re.Pattern[str] | None:
    """The pattern for answers like these, or None if they are free text."""
    for kind in (NUMBERS, _LETTERS, _YES_OR_NO):
        if all(kind.fullmatch(undecorated(with_plain_numbers(answer)).upper()) for answer in accepted):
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
    """The start of a word, like the "posit" of "positive", counts if no word does. The "no" of "know" never does."""
    beginnings = [mention for mention in mentions if mention.answer and not _splits_word(text, mention.start)]
    whole = [mention for mention in beginnings if not _splits_word(text, mention.end)]
    return whole or [mention for mention in beginnings if len(mention.answer) >= _MIN_STEM_LETTERS]


def _splits_word(text: str, position: int) -> bool:
    pair = text[max(0, position - 1) : position + 1]
    return position > 0 and len(pair) == 2 and pair.isascii() and pair.isalpha()


def _free_text(text: str, accepted: Sequence[str], max_words: int) -> str | None:
    """The answer that is no number, letter, yes or no: the reply's verdict, or else what its few words say."""
    stated = affirmed(text, list(stated_phrases(text)))
    if not stated:
        return _phrase(_CLOSING_EMOJI.sub("", text), max_words)
    verdict = last_verdict(text, stated)
    if verdict is None:
        return None
    rest = text[stated[-1].start :]
    if comparable(verdict) != comparable(rest) and comparable(rest) in map(comparable, accepted):
        return rest  # What looked like an explanation is part of the answer.
    if len(verdict.split()) > max_words:
        return _phrase(verdict, max_words) or verdict
    return verdict


def _phrase(text: str, max_words: int) -> str | None:
    """The answer of a sentence like "The capital is Paris.", or a short line."""
    sentence = _COPULA.fullmatch(EXPLANATION.split(text)[0])
    is_one_sentence = sentence_end(text, 0) >= len(text) - 1
    if sentence and is_one_sentence:
        if is_hedged(text, Mention(sentence["complement"], *sentence.span("complement"))):
            return None
        if re.search(r"n['\u2019]t\b|\bnot\b", sentence["subject"]):
            return None
        complement = undecorated(sentence["complement"])
        if len(complement.split()) == 1 or complement.istitle():
            return complement
        if complement.startswith("the ") and not re.match(r"(?:It|This|That|The|They)\b", text):
            return sentence["subject"]
    emphasis = _ONE_BOLD_PHRASE.fullmatch(text)
    if emphasis and is_one_sentence and (emphasis["before"] or emphasis["after"]):
        return _bold_phrase(emphasis, max_words)
    if len(text.split()) <= max_words:
        line = _LABEL.sub("", text)
        if len(line.split()) == max_words and _SHORT_SENTENCE.fullmatch(line):
            return None
        return line or None
    first_line = text.partition("\n")[0].strip()
    opening = Mention(first_line, 0, len(first_line))
    if not _PREAMBLE.fullmatch(first_line) and len(first_line.split()) <= max_words and opens_the_reply(text, opening):
        return unless_hedged(text, opening)
    return None


def _bold_phrase(sentence: re.Match[str], max_words: int) -> str | None:
    """What a sentence stresses, unless it also names something else or denies anything."""
    phrase = Mention(sentence["phrase"], *sentence.span("phrase"))
    rest = sentence["before"] + " " + sentence["after"]
    if len(phrase.answer.split()) > max_words or _NAME_OR_DENIAL.search(rest):
        return None
    return unless_hedged(sentence.string, phrase)
