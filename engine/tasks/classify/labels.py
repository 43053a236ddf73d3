"""Class labels: which spellings are one class, and which class a reply names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

from ...report.groups import grouped

_DECORATION = " \t*_`\"'“”\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}.,;:!()[]"
_HEADING = re.compile(r"^\W*(?:label|answer|class|category)[\s*]*:", re.IGNORECASE)
_DENIAL = re.compile(
    r"(?:\b(?:not|non|no|never|neither|nor|rather than|instead of)|n't)(?: \w+){0,2}[\s*\"'-]*$", re.IGNORECASE
)
_ENDS_ITS_PHRASE = r"(?! (?!(?:or|because|since|rather|instead)\b)\w)"
"""It holds after the `other` of `other or billing`, but not after that of `other labels`."""
_JOINT = re.compile(r"(?<=[^\W\d_])[ _-](?=[^\W\d_])")
_WHOLE_NUMBER = re.compile(r"(-?\d+)(?:\.0)?")
_SHORT_WORDS = ("no", "ok")


def tidy(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label).split())


def label_key(label: str) -> str:
    """`1.0` has the key of `1`, since pandas writes whole numbers so in a column that has a blank."""
    key = tidy(label).casefold()
    number = _WHOLE_NUMBER.fullmatch(key)
    if number:
        return number[1]
    return key


def classes_by_spelling(labels: Iterable[str]) -> dict[str, str]:
    """`Positive` and `positive ` are one class, under the commonest spelling. A tie goes to lower case."""
    classes: dict[str, str] = {}
    for key, written in grouped(map(tidy, labels), label_key).items():
        counts = Counter(written)
        commonest = max(counts, key=lambda label: (counts[label], label))
        is_one = _WHOLE_NUMBER.fullmatch(key) or all(map(_is_a_word, counts))
        classes |= {spelling: commonest if is_one else spelling for spelling in counts}
    return classes


def _is_a_word(label: str) -> bool:
    """Whether its case is a typist's choice. In a symbol such as `Mb` or `mRNA`, case has a meaning."""
    is_long = sum(map(str.isalpha, label)) > 2 or label.lower() in _SHORT_WORDS
    words = re.findall(r"[^\W\d_]+", label)
    return is_long and all(word.isupper() or word[1:] == word[1:].lower() for word in words)


def class_of(spelling: str, labels: tuple[str, ...]) -> str | None:
    """Case counts only between labels that differ in nothing else."""
    alike = _by_key(labels).get(label_key(spelling), [])
    return next((label for label in alike if label == tidy(spelling) or not alike[1:]), None)


def closing_mark(labels: Sequence[str]) -> str:
    """A label that begins another is always the likelier, unless each is closed: `1.` does not begin `10.`."""
    if not any(longer.startswith(shorter) for shorter, longer in pairwise(sorted(labels))):
        return ""
    return next((mark for mark in ".;!|" if not any(mark in label for label in labels)), "\n")


def read_label(text: str, labels: Sequence[str], *, cut_off: bool = False) -> str | None:
    """The label that is the reply's first or last line, or else the only one that it mentions and does not deny.

    The rest of a reply that is `cut_off` might have taken a mention back, so only its first line counts.
    """
    labels, lines = tuple(labels), [tidy(line) for line in text.splitlines() if line.strip()]
    if cut_off and _may_go_on(text.lstrip(), labels):
        return None
    for line in lines[:1] if cut_off else lines[:1] + lines[-1:]:
        for bare in (line, _HEADING.sub("", line).strip()):
            for candidate in (bare, bare.rstrip(".;!|"), bare.strip(_DECORATION)):
                if label := class_of(candidate, labels) or _loosely(candidate, labels):
                    return label
    answer = "" if cut_off else " ".join(lines)
    mentions = (
        match for match in _mention(labels).finditer(answer) if not _DENIAL.search(answer[: match.start()][-40:])
    )
    named = {class_of(match[0], labels) or _loosely(match[0], labels) for match in mentions}
    return named.pop() if len(named) == 1 else None


def _loosely(spelling: str, labels: tuple[str, ...]) -> str | None:
    """`card arrival` is `card_arrival`, unless another label is so too."""
    alike = _by_words(labels).get(_words(spelling), [])
    return alike[0] if len(alike) == 1 else None


def _words(label: str) -> str:
    return _JOINT.sub(" ", label_key(label))


@lru_cache(maxsize=16)
def _by_words(labels: tuple[str, ...]) -> dict[str, list[str]]:
    return grouped(labels, _words)


def _may_go_on(text: str, labels: tuple[str, ...]) -> bool:
    """Whether it ends in its first line, with the beginning of a longer label."""
    begun = _words(_HEADING.sub("", text).lstrip(_DECORATION))
    return "\n" not in text and any(key != begun and key.startswith(begun) for key in _by_words(labels))


@lru_cache(maxsize=16)
def _by_key(labels: tuple[str, ...]) -> dict[str, list[str]]:
    return grouped(labels, label_key)


@lru_cache(maxsize=16)
def _mention(labels: tuple[str, ...]) -> re.Pattern[str]:
    """The longest label matches first. In prose, `a` is no mention, and nor is the `no` of `no idea`."""
    words = sorted((label for label in labels if not re.fullmatch("[A-Za-z]", label)), key=len, reverse=True)
    alternatives = "|".join(
        "[ _-]".join(map(re.escape, _JOINT.split(word)))
        + (_ENDS_ITS_PHRASE if word.lower() in ("no", "none", "other") else "")
        for word in words
    )
    return re.compile(rf"(?<![\w-])(?<!\d[.,])(?:{alternatives or '(?!)'})(?!-?\w|[.,]\d)", re.IGNORECASE)
