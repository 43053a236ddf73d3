"""The kinds of answer that a reply can state: a number, an option's letter, or one of a few words.

A kind knows what its answers look like, and whether a phrase is one such answer and nothing else.
"""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

NUMBER = re.compile(
    r"""(?<![A-Za-z\d_.]) (?<![a-z]\^)                      # Not the 2 of H2O or of cm^2.
        (?: (?<![\w)]) - )? \$?
        (?: \d{1,3} (?:,\d{3})+ (?!\d) | \d+ | (?=\.\d) )
        (?: \.\d+ )? (?: [eE][-+]?\d+ )?""",
    re.VERBOSE,
)
NUMBER_WORD = re.compile(
    r"""\b(?: zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]{3,5}teen
            | (?:twen|thir|for|fif|six|seven|eigh|nine)ty | (?:hundred|thousand|[a-z]{1,4}illion|dozen)s?
            | half|squared|cubed|pi )\b""",
    re.IGNORECASE | re.VERBOSE,
)
"""A word that is a number, or that changes the value of the number before it."""

LETTER = re.compile(
    r"""(?<![\w'\u2019°]) (?! [AI][ ] (?!(?:is|or|and|because|since|as|but)\b) [a-z] )  # Not "A cat" or "I think".
        (?: [A-Z] | \A[a-z] ) (?! [\w'\u2019] | -[a-z] )""",
    re.VERBOSE,
)
YES_OR_NO = re.compile(r"\b(?:yes|true|false|no(?! (?!because|since)[a-z]))\b", re.IGNORECASE)

REASON = r",? (?:because|since|rather than|instead of)\b|, (?:not|as|which|the|an?) "
"""The start of a remark that explains an answer without changing it."""

SECOND_OPTION = re.compile(r"(?: \([^()]{1,200}\))?,? (?:and|or) \(?[A-J](?![\w'\u2019]| [a-z])")
"""What follows the C of "C (Egypt) and D (Chad)"."""

_BEFORE_CIRCUMSTANCE = re.compile(
    r"(?:\b(?:in|for|from|per|on|of|at|after|over|with|every|each|all)(?: the| an?| his| her| their)? |\()\Z", re.I
)
_MAX_LEAD_CHARACTERS = 12
_BEFORE_ANSWER = re.compile(r"(?:(?:option|choice|letter) )?[(\['€£¥₹]?", re.IGNORECASE)
_END_OF_ANSWER = re.compile(rf"\Z|[.!](?: |\Z)|{REASON}|: | [-\u2013\u2014] |\u2014| \(")
_END_OF_CLAUSE = re.compile(rf"[.!](?: |\Z)|{REASON}")
_UNIT = re.compile(
    r"(?: ?[%°][CF]?)?(?: (?!(?:because|since|rather|instead|or|if|not|[b-z])\b)[^\W\d_]+(?:/\w+|\^\d)?| [gms]\b){0,3}"
)
_CLASS_NOUN = re.compile(r"(?: (?:issue|problem|question|request|review|sentiment|category|intent))?(?:,? overall)?")
_OPTION_LABEL = re.compile(r"(?<!\S)\(?[A-J][.)] ")
_COMMA_AFTER_LETTER = re.compile(r"(?<=\A[A-J]), (?!(?:but|or|and|though|if|unless|maybe)\b)(?=[A-Za-z][a-z])")
_CALLED_WRONG = re.compile(r"[-.:)] incorrect|\b(?:is|are) (?:wrong|incorrect)\W*\Z", re.IGNORECASE)
_VARIABLE = re.compile(r"\A[A-Za-z] ?= ?")
_DENIAL_OR_CHOICE = re.compile(r"\b(?:not|or)\b")
_LETTER_AFTER_TEXT = re.compile(r"[^()]+ \((?:[Oo]ption )?([A-J])\)\.?")


@dataclass(frozen=True)
class Mention:
    """An answer, and where it stands in a text."""

    answer: str
    start: int
    end: int


class AnswerKind:
    """Answers that a regular expression finds. A subclass may find them, and compare them, in its own way."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern

    def mentions(self, text: str) -> Iterator[Mention]:
        """Yield every answer of this kind that the text names, whatever the text says about it."""
        for match in self._pattern.finditer(text):
            yield Mention(match[0], match.start(), match.end())

    def key(self, answer: str) -> Hashable:
        """Return a value that is equal for two ways to write one answer."""
        return answer

    def may_end_in_prose(self, answer: str) -> bool:
        """Say whether this answer can be taken from a closing sentence of any wording, as a number can."""
        return NUMBER.fullmatch(answer) is not None

    def rivals(self, text: str, answer: str) -> list[Mention]:
        """Return the text's mentions of other answers than this one."""
        key = self.key(answer)
        return [mention for mention in self.mentions(text) if self.key(mention.answer) != key]

    def has_competing_number(self, later_text: str, answer: str) -> bool:
        """Say whether the text after a number has another that may be the result.

        The 64 of "16 glasses cost $64" may be. The 3 of "45 miles in 3 hours" is only a circumstance.
        """
        for rival in self.rivals(later_text, answer):
            lead_start = max(0, rival.start - _MAX_LEAD_CHARACTERS)
            if not _BEFORE_CIRCUMSTANCE.search(later_text, lead_start, rival.start):
                return True
        return False

    def read(self, phrase: str) -> str | None:
        """Return the answer that a phrase consists of, or None if the phrase is anything more or less than that.

        The answer may be followed by its unit, its option's text, a reason, or further sentences.
        """
        answer = self.read_symbol(phrase)
        if answer is not None and _CALLED_WRONG.search(phrase) and not self.rivals(phrase, answer):
            return None
        return answer

    def read_announced(self, phrase: str) -> str | None:
        """Read what follows words such as "the answer is". That may also be an option's text and then its letter."""
        answer = self.read(_COMMA_AFTER_LETTER.sub(": ", phrase))
        option = _LETTER_AFTER_TEXT.fullmatch(phrase)
        if answer is None and option and not _DENIAL_OR_CHOICE.search(phrase):
            return self.read_symbol(option[1])
        return answer

    def read_box(self, content: str) -> str | None:
        r"""Read what a \boxed{...} holds. That may also be an equation such as x = 45."""
        return self.read(_VARIABLE.sub("", content))

    def read_symbol(self, phrase: str) -> str | None:
        """Read a phrase that begins with one of this kind's mentions. Free text has none, so it gives None."""
        opening = _matched(_BEFORE_ANSWER, phrase)
        phrase = phrase.removeprefix(opening)
        mention = next(self.mentions(phrase), None)
        if mention is None or mention.start > 0:
            return None

        rest = phrase[mention.end :]
        if opening.endswith("'"):
            rest = rest.removeprefix("'")
        if _is_plain_ending(mention.answer, rest) and not self._has_rival_nearby(mention.answer, rest):
            return mention.answer
        return None

    def _has_rival_nearby(self, answer: str, rest: str) -> bool:
        if LETTER.fullmatch(answer):  # An option's own text may name letters, as "Both A and B" does.
            return bool(_OPTION_LABEL.search(rest) or SECOND_OPTION.match(rest))
        clause = _END_OF_CLAUSE.split(rest, maxsplit=1)[0]
        return bool(self.rivals(clause, answer))


def _is_plain_ending(answer: str, rest: str) -> bool:
    """Say whether the text that follows an answer leaves it whole, which "/2" and " million" after a 1 do not."""
    if rest.startswith((")", "]")):
        rest = rest[1:]
        if LETTER.fullmatch(answer) and re.match(r" (?!(?:or|and|is|are)\b)", rest):
            return True

    if YES_OR_NO.fullmatch(answer) and rest.startswith(", "):
        return True
    if NUMBER.fullmatch(answer):
        suffix = _matched(_UNIT, rest)
        if NUMBER_WORD.search(suffix):
            return False
    else:
        suffix = _matched(_CLASS_NOUN, rest)
    return _END_OF_ANSWER.match(rest, len(suffix)) is not None


def _matched(pattern: re.Pattern[str], text: str) -> str:
    """Return the start of the text that the pattern matches, which may be empty."""
    match = pattern.match(text)
    if match is None:
        return ""
    return match[0]
