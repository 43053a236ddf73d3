"""Class labels: which spellings are one class, and which class a reply states."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from ...parsing.answer_kinds import AnswerKind, Mention
from ...parsing.markup import json_answer, without_markup
from ...parsing.statements import stated_answer
from ...report.groups import grouped

_DECORATION = " \t*_`\"'“”\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}.,;:!()[]"
_HEADING = re.compile(r"^\W*(?:label|answer|class|category)[\s*]*:", re.IGNORECASE)
_WORD_SEPARATOR = re.compile(r"(?<=[^\W\d_])[ _-](?=[^\W\d_])")
_WHOLE_NUMBER = re.compile(r"(-?\d+)(?:\.0)?")
_SHORT_WORDS = ("no", "ok")
_CLOSING_MARKS = ".;!|"

_COMMON_WORDS = ("a", "i", "no", "none", "other")
_ENDS_ITS_PHRASE = r"(?! (?!(?:or|because|since|rather|instead)\b)\w)"
"""This holds after the `other` of `other or billing`, but not after that of `other labels`."""


def tidy(label: str) -> str:
    """Return the label in Unicode's composed form, with single spaces between its words and none around it."""
    return " ".join(unicodedata.normalize("NFC", label).split())


def label_key(label: str) -> str:
    """Return a value that is equal for labels that differ only in case or spacing.

    `1.0` has the key of `1`, since pandas writes whole numbers that way in a column that has a blank.
    """
    key = tidy(label).casefold()
    number = _WHOLE_NUMBER.fullmatch(key)
    if number:
        return number[1]
    return key


def classes_by_spelling(labels: Iterable[str]) -> dict[str, str]:
    """Return the class of each spelling of a label.

    `Positive` and `positive ` are one class, which is named by the commonest spelling. A tie goes to lower case.
    """
    classes: dict[str, str] = {}
    for key, written in grouped(map(tidy, labels), label_key).items():
        counts = Counter(written)
        commonest = max(counts, key=lambda label: (counts[label], label))
        is_one_class = _WHOLE_NUMBER.fullmatch(key) or all(map(_is_a_word, counts))
        for spelling in counts:
            if is_one_class:
                classes[spelling] = commonest
            else:
                classes[spelling] = spelling
    return classes


def class_of(spelling: str, labels: tuple[str, ...]) -> str | None:
    """Return the label that has this spelling. Case counts only between labels that differ in nothing else."""
    alike = _labels_by_key(labels).get(label_key(spelling), [])
    if len(alike) == 1:
        return alike[0]
    if tidy(spelling) in alike:
        return tidy(spelling)
    return None


def closing_mark(labels: Sequence[str]) -> str:
    """Return the mark to put after each label when labels are scored, which is empty if none is needed.

    A label that begins another one is always the likelier of the two. With a mark, `1.` does not begin `10.`.
    """
    if not any(longer.startswith(shorter) for shorter, longer in pairwise(sorted(labels))):
        return ""
    for mark in _CLOSING_MARKS:
        if not any(mark in label for label in labels):
            return mark
    return "\n"


def read_label(text: str, labels: Sequence[str], *, cut_off: bool = False) -> str | None:
    """Return the label that a reply plainly states, or None. A label that is only mentioned does not count.

    Args:
        text: The reply.
        labels: The classes' names.
        cut_off: Whether the reply reached the token limit. The rest might have taken a statement back, so the first
            line must then be a whole label.
    """
    kind = _label_kind(tuple(labels))
    text = unicodedata.normalize("NFC", text).lstrip()
    field = json_answer(text, "label")
    if field is not None:
        return kind.whole_label(text) or kind.whole_label(field)
    if not cut_off:
        return kind.whole_label(text) or stated_answer(text, kind)

    first_line, line_break, _ = text.partition("\n")
    if not line_break and kind.begins_a_longer_label(first_line):
        return None
    if without_markup(first_line).endswith(":"):  # A heading, which those of other labels may follow.
        return None
    return kind.whole_label(first_line)


class _LabelKind(AnswerKind):
    """The labels of one task, as a kind of answer. `card arrival` is read as `card_arrival`."""

    def __init__(self, labels: tuple[str, ...]) -> None:
        super().__init__(_any_label(labels))
        self._labels = labels
        self._labels_by_words = grouped(labels, _words)

    def mentions(self, text: str) -> Iterator[Mention]:
        for mention in super().mentions(text):
            label = self._label_spelled(mention.answer)
            if label is not None:
                yield Mention(label, mention.start, mention.end)

    def read(self, phrase: str) -> str | None:
        return self.whole_label(phrase) or super().read(phrase)

    def whole_label(self, text: str) -> str | None:
        """Return the label that is all of the text, apart from markup and a heading such as "Label:"."""
        for bare in (text.strip(), _HEADING.sub("", text).strip()):
            for candidate in (bare, bare.rstrip(_CLOSING_MARKS), bare.strip(_DECORATION), without_markup(bare)):
                label = self._label_spelled(candidate)
                if label is not None:
                    return label
        return None

    def begins_a_longer_label(self, text: str) -> bool:
        begun = _words(_HEADING.sub("", text).lstrip(_DECORATION))
        return any(words != begun and words.startswith(begun) for words in self._labels_by_words)

    def _label_spelled(self, spelling: str) -> str | None:
        label = class_of(spelling, self._labels)
        if label is not None:
            return label
        alike = self._labels_by_words.get(_words(spelling), [])
        if len(alike) == 1:
            return alike[0]
        return None


@lru_cache(maxsize=16)
def _label_kind(labels: tuple[str, ...]) -> _LabelKind:
    return _LabelKind(labels)


@lru_cache(maxsize=16)
def _labels_by_key(labels: tuple[str, ...]) -> dict[str, list[str]]:
    return grouped(labels, label_key)


def _any_label(labels: Sequence[str]) -> re.Pattern[str]:
    """Return a pattern that finds labels in prose, the longest first. The `no` of `no idea` is not one."""
    alternatives = []
    for label in sorted(labels, key=len, reverse=True):
        words = _WORD_SEPARATOR.split(label)
        alternative = "[ _-]".join(map(re.escape, words))
        if label.lower() in _COMMON_WORDS:
            alternative += _ENDS_ITS_PHRASE
        alternatives.append(alternative)
    return re.compile(rf"(?<![\w-])(?<!\d[.,])(?:{'|'.join(alternatives)})(?!-?\w|[.,]\d)", re.IGNORECASE)


def _words(label: str) -> str:
    """Return the label's key, with a space for each hyphen or underscore between its words."""
    return _WORD_SEPARATOR.sub(" ", label_key(label))


def _is_a_word(label: str) -> bool:
    """Say whether the label's case is only the typist's choice. In a symbol such as `Mb` or `mRNA` it has a meaning."""
    letters = [character for character in label if character.isalpha()]
    is_long = len(letters) > 2 or label.lower() in _SHORT_WORDS
    words = re.findall(r"[^\W\d_]+", label)
    return is_long and all(word.isupper() or word[1:] == word[1:].lower() for word in words)
