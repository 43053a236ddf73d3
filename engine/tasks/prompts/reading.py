"""Reading the answer of a reply for `--gold` and `--extract`, with the user's pattern or without one.

`parsing/statements.py` has the forms in which an answer counts. This module decides what kind of answer to look for.
The right answer only says what that kind is. Its value is never sought in the reply, since a reply that names many
answers would then always be right.
"""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence

from ...parsing.answer_kinds import LETTER, NUMBER, NUMBER_WORD, REASON, SECOND_OPTION, YES_OR_NO, AnswerKind, Mention
from ...parsing.markup import BOLD, MAX_SENTENCE_CHARACTERS, Line, json_answer, json_fields, lines_of, sentences_of
from ...parsing.refusals import declines, is_non_answer
from ...parsing.statements import has_announcement, is_doubted, stated_answer
from ...patterns import Match, bounded_pattern
from .comparing import comparable, undecorated, with_plain_numbers

_NOTHING = re.compile("(?!)")
_ONE_SYMBOL = re.compile(r"[^\w\s]?(?:\d[\d,.]*|[A-Za-z])[^\w\s%°]{0,2}")
"""A number or a letter with a sign beside it, such as €5 or A*."""
_CURRENCY_SIGNS = ("€", "£", "¥", "₹")

_ANCHOR = re.compile(r"(?<![\\\[])[$^]|\\[AZ]|\(\?<?=")
_REPEAT_OR_DIGIT = re.compile(r"(?<!\\s)[+*{]|\\d|\[\d")
_DENIED_CLAUSE = re.compile(r"(?:\b(?:not|never|if|whether)\b|n['\u2019]t)[^.,;:!?\n]*\Z", re.IGNORECASE)
_ALTERNATIVE = re.compile(r"(?: \w+)?,? or |/\w|, \w(?:,|\.?\Z)")
_NUMBER_GOES_ON = re.compile(r"[.,]\d|[kKM]\b|[¼-¾]")
_CLAUSE_END = re.compile(r"[.,;!?]\W|[\n(]| (?:because|since) ")
_OPTION_LETTER = re.compile("[A-E]")
_MIN_STEM_LETTERS = 3

_NOT_ONE_ANSWER = re.compile(r"\b(?:or|not|never|cannot)\b|n['\u2019]t|[?:]\Z", re.IGNORECASE)
_NAME = r"[A-Z]\S*(?: [A-Z]\S*)*"
_SOMETHING_IS_X = re.compile(rf"(?:The|It|This|That)\b[^,]*?(?: is| are| was| were|'s) (?P<answer>\S+|{_NAME})")
_X_IS_THE_SOMETHING = re.compile(rf"(?!(?:The|It|This|That)\b)(?P<answer>{_NAME}) (?:is|are|was|were) the [^,]+")
_LABEL = re.compile(r"\A(?!wrong|incorrect|note)[^\W\d_]{2,}(?:: |\uff1a)", re.IGNORECASE)
"""A word and a colon before the answer, in any language."""
_PLEASANTRY = re.compile(r"(?:Sure|Certainly|Of course|Okay)\b|.*!\Z")
_GREETING_BEFORE_NAME = re.compile(
    r"\A(?:Sure|Certainly|Of course|Great question)[!.]\s+(?=The [^\n.,]{1,200} is \*{0,2}[A-Z][^\n.]{0,200}\.\Z)"
)
"""The first word of "Sure! The capital is Paris.", where the rest of the reply is that one sentence."""
_CALLED_THE_ANSWER = re.compile(r"answer\**:|(?:final|correct) answer|\\boxed|####|<answer>", re.IGNORECASE)
_DEGREE_WORD = re.compile(r"(?:clear|most|large|general|definite|strong|slight|overwhelming|like|probab)ly ", re.I)
_GLOSS = re.compile(r"\w \([A-Za-z ]{4,}\)\Z")
"""The end of "Au (gold)", where either part may be the answer."""
_CONTRAST = re.compile(r"\b(?:however|but|though|overall)\b", re.IGNORECASE)
_AROUND_A_NAME = re.compile(r"\A(?:By|In|At) (?=[A-Z])|(?<=[a-z]{4}) \([^()]*\)\Z")
"""The first word of "By Homer", and the remark of "Paris (on the Seine)"."""
_TWO_WORDS_WITH_SLASH = re.compile(r"[A-Za-z]{4,} ?/ ?[A-Za-z]{4,}")
_NOT_THE_ANSWER = re.compile(r"confiden|certain|probab|step|(?:\b|_)id\b", re.IGNORECASE)
"""The name of a JSON field that only says something about the answer."""
_MAX_EXTRA_WORDS = 2
_MIN_SENTENCE_WORDS = 3


def answer_by_pattern(text: str, pattern: str, *, question: str = "", is_cut_off: bool = False) -> str | None:
    """Return the answer that the user's pattern finds in a reply, or None.

    A pattern that says where the answer stands, such as `Answer: (.)` or `.$`, gives its last match. Any other, such
    as `yes|no`, only says what an answer looks like, and the reply must then state one plainly.

    Raises:
        PatternTimeoutError: The pattern takes too long on this text.
    """
    text = with_plain_numbers(text)
    matches = bounded_pattern(pattern).matches(text)
    if not matches:
        return None

    last = matches[-1]
    if last[0].strip() == text.strip() and not _has_cue(last):
        return matched_answer(last) or None
    if _ANCHOR.search(pattern) or any(map(_has_cue, matches)):
        if _is_only_a_beginning(text, last, is_cut_off=is_cut_off):
            return None
        return _unless_doubted(text, last)
    return stated_answer(text, _PatternKind(pattern), question=question, is_cut_off=is_cut_off)


def answer_without_pattern(text: str, accepted: Sequence[str], *, question: str = "", is_cut_off: bool) -> str | None:
    """Return the bare reply, or its JSON field `answer`, or the answer that it states, or None.

    Args:
        text: The reply.
        accepted: The right answers, which show what kind of answer to look for.
        question: The text that was asked.
        is_cut_off: Whether the reply reached the token limit.
    """
    text = text.strip()
    if comparable(text) in map(comparable, accepted) or _is_one_symbol(text, accepted):
        return text

    kind = _kind_of(accepted)
    field = json_answer(text)
    if field is not None:
        if kind is None:
            return field
        return answer_without_pattern(field, accepted, is_cut_off=False)

    fields = json_fields(text)
    if kind and fields:
        return _only_field_of_kind(fields, accepted)

    text = with_plain_numbers(text)
    if kind is None:
        return _free_text(text, accepted, is_cut_off=is_cut_off)
    return stated_answer(text, kind, question=question, is_cut_off=is_cut_off)


def matched_answer(match: Match) -> str:
    """Return the first group that took part in the match, or else the whole match."""
    return str(match[_answer_group(match)]).strip()


class _GoldKind(AnswerKind):
    """Answers that are compared in the same way as a prediction and a right answer are."""

    def key(self, answer: str) -> Hashable:
        return comparable(answer)


class _PatternKind(_GoldKind):
    """The answers that a user's pattern matches."""

    def __init__(self, pattern: str) -> None:
        self._bounded = bounded_pattern(pattern)
        self._is_open_ended = _REPEAT_OR_DIGIT.search(pattern) is not None

    def mentions(self, text: str) -> Iterator[Mention]:
        """Yield the matches that begin a word. The "posit" of "positive" counts, but the "no" of "not" does not."""
        for match in self._bounded.matches(text):
            answer = matched_answer(match)
            start = match.start()
            end = match.end()
            if not answer or _splits_word(text, start):
                continue
            if _splits_word(text, end) and len(answer) < _MIN_STEM_LETTERS:
                continue
            while _splits_word(text, end):
                end += 1
            if text.endswith("$", 0, start) and answer[0].isdigit():
                start -= 1
            yield Mention(answer, start, end)

    def may_end_in_prose(self, answer: str) -> bool:
        return self._is_open_ended or super().may_end_in_prose(answer)


class _FreeText(_GoldKind):
    """Answers of any wording, such as names and formulas. Only a reply's layout shows where one ends."""

    def __init__(self, accepted: Sequence[str]) -> None:
        super().__init__(_NOTHING)
        self._accepted = {comparable(answer) for answer in accepted}
        self._has_brackets = any("(" in answer for answer in accepted)
        self._max_words = max(len(answer.split()) for answer in accepted) + _MAX_EXTRA_WORDS

    def read(self, phrase: str) -> str | None:
        if comparable(phrase) in self._accepted:  # What looks like a reason or a second sentence may belong to it.
            return phrase.removesuffix(".")
        sentence = sentences_of(phrase[:MAX_SENTENCE_CHARACTERS])[0]
        answer = re.split(REASON, sentence, maxsplit=1)[0].removesuffix(".")
        if _NOT_ONE_ANSWER.search(sentence.partition(", not ")[0]):
            return None

        short_answer = self._short_answer(self.without_remark(answer), has_full_stop=sentence.endswith("."))
        if not short_answer or is_non_answer(short_answer) or _TWO_WORDS_WITH_SLASH.fullmatch(short_answer):
            return None
        if self.has_extra_words(short_answer):
            return None
        return short_answer

    def has_extra_words(self, answer: str) -> bool:
        """Say whether some of a phrase may be no part of the answer, as in "clearly negative" and "Au (gold)"."""
        if comparable(answer) in self._accepted:
            return False
        has_gloss = not self._has_brackets and _GLOSS.search(answer) is not None
        return has_gloss or _DEGREE_WORD.match(answer) is not None

    def without_remark(self, answer: str) -> str:
        """Return the "Paris" of "In Paris" or "Paris (on the Seine)", unless a right answer has brackets too."""
        if self._has_brackets:
            return answer
        return _AROUND_A_NAME.sub("", answer)

    def _short_answer(self, answer: str, *, has_full_stop: bool) -> str | None:
        """Return what a clause says that something is, or the whole clause if it is no more than a name."""
        for form in (_SOMETHING_IS_X, _X_IS_THE_SOMETHING):
            match = form.fullmatch(answer)
            if match:
                return match["answer"]
        if len(answer.split()) > self._max_words:
            return None
        if has_full_stop and _is_short_sentence(answer, self._max_words):
            return None
        label, colon, _ = answer.partition(": ")
        if colon and comparable(label) in self._accepted:  # In "Positive: 0.9", the first word is no label.
            return None
        return _LABEL.sub("", answer)

    def read_box(self, content: str) -> str | None:
        return content


class _AnnouncedText(_FreeText):
    """Free text in a reply that announces its answer. A short line is then only a heading or a remark."""

    def read(self, phrase: str) -> str | None:
        return None

    def read_announced(self, phrase: str) -> str | None:
        return super().read(phrase)


def _free_text(text: str, accepted: Sequence[str], *, is_cut_off: bool) -> str | None:
    """Return the announced answer, or else the first line's, or else the bold phrase of a single sentence."""
    text = _GREETING_BEFORE_NAME.sub("", text)
    lines = lines_of(text)
    kind = _FreeText(accepted)
    if has_announcement(text):
        answer = stated_answer(text, _AnnouncedText(accepted), is_cut_off=is_cut_off)
        if answer is None or _CALLED_THE_ANSWER.search(text) or not _opens_with_another(lines[0], answer, kind):
            return answer
        return None

    if json_fields(text):  # Nothing says which field holds the answer.
        return None
    if not lines or declines(text) or _opens_with_a_preamble(lines, kind):
        return None
    if is_cut_off:
        return stated_answer(text, kind, is_cut_off=True)

    first = lines[0]
    answer = kind.read(first.text)
    if answer is None and len(sentences_of(first.text)) == 1:
        answer = _stressed_phrase(first.written, kind)
    if answer is None or is_doubted("\n".join(line.text for line in lines), answer, kind):
        return None
    return answer


def _opens_with_another(first: Line, answer: str, kind: _FreeText) -> bool:
    """Say whether the reply begins with another bare answer, as in "Negative. The verdict is harsh."."""
    opening = sentences_of(first.text)[0]
    if first.written.startswith("#") or _PLEASANTRY.match(opening):
        return False
    bare_answer = kind.read(opening)
    if bare_answer is None or kind.key(bare_answer) != kind.key(opening):
        return False
    return kind.key(bare_answer) != kind.key(answer)


def _opens_with_a_preamble(lines: Sequence[Line], kind: _FreeText) -> bool:
    """Say whether the reply begins with a greeting, a heading, a list, or a sentence that the next ones qualify."""
    first = lines[0]
    opening, *later_sentences = sentences_of(first.text)
    if _CONTRAST.search(" ".join(later_sentences)):
        return True
    if _PLEASANTRY.match(opening) and (later_sentences or len(lines) > 1):
        return True
    if len(lines) == 1:
        return False

    if first.written.startswith("#") or first.text.endswith(":"):
        return True
    if _LABEL.match(first.text) and _LABEL.match(lines[1].text):
        return True
    second_answer = kind.read(lines[1].text)
    if second_answer is None or not BOLD.fullmatch(first.written):
        return False
    return kind.key(second_answer) != kind.key(first.text)


def _stressed_phrase(sentence: str, kind: _FreeText) -> str | None:
    """Return a sentence's one phrase in bold, unless the rest of the sentence names or denies anything."""
    phrases: list[str] = BOLD.findall(sentence)
    rest = BOLD.sub("", sentence)
    if len(phrases) != 1 or not rest.endswith(".") or ":" in phrases[0]:
        return None
    if re.search(r" \W?[A-Z]", rest) or _NOT_ONE_ANSWER.search(sentence):
        return None

    answer = kind.without_remark(phrases[0])
    if kind.has_extra_words(answer):
        return None
    return answer


def _is_short_sentence(clause: str, max_words: int) -> bool:
    """Say whether it is like "Shakespeare wrote Hamlet", in which nothing shows where the answer ends."""
    words = clause.split()
    if len(words) < max(_MIN_SENTENCE_WORDS, max_words - 1):
        return False
    return clause[0].isupper() and any(word.isalpha() and word.islower() for word in words)


def _kind_of(accepted: Sequence[str]) -> AnswerKind | None:
    """Return the kind that all the right answers are of, or None if they are free text."""
    bare_answers = [undecorated(with_plain_numbers(answer)).upper().removesuffix("%") for answer in accepted]
    for pattern in (NUMBER, LETTER, YES_OR_NO):
        if all(map(pattern.fullmatch, bare_answers)):
            return _GoldKind(pattern)
    return None


def _only_field_of_kind(fields: Mapping[str, object], accepted: Sequence[str]) -> str | None:
    """Return the one field of a JSON reply that is wholly of the right answers' kind. Prose beside it is not read."""
    values = [value for name, value in fields.items() if not _NOT_THE_ANSWER.search(name)]
    texts = [value for value in values if isinstance(value, str)]  # Its numbers are text too.
    candidates = [text for text in texts if _kind_of([text, *accepted])]
    if len(candidates) != 1:
        return None
    return candidates[0]


def _is_one_symbol(text: str, accepted: Sequence[str]) -> bool:
    """Say whether the reply is one number or letter whose sign must be kept. An amount's currency need not be."""
    is_amount = text.startswith(_CURRENCY_SIGNS) and all(answer[0].isdigit() for answer in accepted)
    return _ONE_SYMBOL.fullmatch(undecorated(text)) is not None and not is_amount


def _answer_group(match: Match) -> int:
    for number, group in enumerate(match.groups(), start=1):
        if group is not None:
            return number
    return 0


def _has_cue(match: Match) -> bool:
    """Say whether the match holds words or brackets besides its answer."""
    cue = match[0].replace(matched_answer(match), "", 1)
    return re.search(r"[^\s$%.,]", cue) is not None


def _is_only_a_beginning(text: str, match: Match, *, is_cut_off: bool) -> bool:
    """Say whether the match ends inside the reply's answer, as at the 9 of "9 * 2 = 18" or the A of "A cat"."""
    answer = matched_answer(match)
    if not answer or not match[0].rstrip().endswith(answer):  # The pattern itself says where the answer ends.
        return False
    start = text.index(answer, match.start(_answer_group(match)))
    end = start + len(answer)
    rest = text[end : end + MAX_SENTENCE_CHARACTERS]

    if is_cut_off and re.fullmatch(r"\w*", rest):
        return True
    if _OPTION_LETTER.fullmatch(answer):
        is_in_prose = rest.isascii() and not LETTER.match(answer + rest)
        return is_in_prose or SECOND_OPTION.match(rest) is not None
    if not NUMBER.fullmatch(answer):
        return False
    if is_cut_off and rest in (".", ","):
        return True
    if _NUMBER_GOES_ON.match(rest) or NUMBER_WORD.match(rest.removeprefix(" and a").lstrip(" ")):
        return True
    clause = _CLAUSE_END.split(rest, maxsplit=1)[0]
    return _GoldKind(NUMBER).has_competing_number(clause, answer)


def _unless_doubted(text: str, match: Match) -> str | None:
    """Return the match's answer, unless its clause denies it, or the reply offers another or takes it back."""
    answer = matched_answer(match)
    start = text.index(answer, match.start(_answer_group(match)))
    if _DENIED_CLAUSE.search(text, max(0, match.start() - MAX_SENTENCE_CHARACTERS), match.start()):
        return None
    if _ALTERNATIVE.match(text, start + len(answer)):
        return None
    kind = _kind_of([answer]) or _FreeText([answer])
    if is_doubted(text[start:], answer, kind):
        return None

    # Emphasis or a quote that is opened outside the match, or closed there, is no part of the answer.
    for mark in ("**", '"', "`"):
        if answer.count(mark) == 1 and text.count(mark) % 2 == 0:
            answer = re.sub(rf"\A{re.escape(mark)}|{re.escape(mark)}(?=[.,;:]?\Z)", "", answer).strip()
    return answer or None


def _splits_word(text: str, position: int) -> bool:
    pair = text[max(0, position - 1) : position + 1]
    return position > 0 and len(pair) == 2 and pair.isascii() and pair.isalpha()
