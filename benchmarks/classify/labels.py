"""Class labels: which spellings are one class, and which class a reply names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

from ..answers import after_reasoning
from ..groups import grouped

_DECORATION = " \t*_`\"'“”\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}.,;:!()[]"
_HEADING = re.compile(r"^\W*(?:label|answer|class|category)[\s*]*:")
_DENIAL = re.compile(r"(?:\b(?:not|non|no|never|neither|nor)|n't)(?: \w+){0,2}[\s*\"'-]*$")


def tidy(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label).split())


def label_key(label: str) -> str:
    """`Positive` and `positive ` are one class."""
    return tidy(label).casefold()


def spellings(labels: Iterable[str]) -> dict[str, str]:
    """Each class under its commonest spelling, by key and in the keys' order. A tie goes to lower case."""
    classes = {key: Counter(written) for key, written in grouped(map(tidy, labels), str.casefold).items()}
    return {key: max(counts, key=lambda label: (counts[label], label)) for key, counts in sorted(classes.items())}


def closing_mark(labels: Sequence[str]) -> str:
    """A label that begins another is always the likelier, unless each is closed: `1.` does not begin `10.`."""
    if not any(longer.startswith(shorter) for shorter, longer in pairwise(sorted(labels))):
        return ""
    return next((mark for mark in ".;!|" if not any(mark in label for label in labels)), "\n")


def read_label(text: str, labels: Sequence[str]) -> str | None:
    """The label that is the reply's first or last line, or else the only one that it mentions and does not deny."""
    by_key, mention = _patterns(tuple(labels))
    lines = [label_key(line) for line in after_reasoning(text).splitlines() if line.strip()]
    for line in lines[:1] + lines[-1:]:
        for bare in (line, _HEADING.sub("", line).strip()):
            for candidate in (bare, bare.rstrip(".;!|"), bare.strip(_DECORATION)):
                if candidate in by_key:
                    return by_key[candidate]
    answer = " ".join(lines)
    named = {match[0] for match in mention.finditer(answer) if not _DENIAL.search(answer[: match.start()][-40:])}
    return by_key[named.pop()] if len(named) == 1 else None


@lru_cache(maxsize=16)
def _patterns(labels: tuple[str, ...]) -> tuple[dict[str, str], re.Pattern[str]]:
    """The longest label matches first. In prose, `a` is no mention, and nor is the `no` of `no idea`."""
    by_key = {label_key(label): label for label in labels}
    words = sorted((key for key in by_key if not re.fullmatch("[a-z]", key)), key=len, reverse=True)
    alternatives = "|".join(re.escape(word) + r"(?! \w)" * (word in ("no", "none", "other")) for word in words)
    return by_key, re.compile(rf"(?<![\w-])(?<!\d[.,])(?:{alternatives or '(?!)'})(?!-?\w|[.,]\d)")
