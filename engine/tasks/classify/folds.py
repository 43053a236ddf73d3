"""Which texts count as the same, and how the examples are divided so that each can be held out."""

import unicodedata
from collections.abc import Mapping, Sequence
from itertools import zip_longest

from ...report.groups import grouped
from .examples import Example, shuffle_key

FOLDS = 5
MAX_HELD_OUT = 100
"""The number of examples that a model is asked about, to find how far it can be trusted."""

_QUOTES = {0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"'}
_INVISIBLE = dict.fromkeys([0x00AD, 0x200B, 0x200C, 0x200D, 0x200E, 0x200F, 0x2060, 0xFEFF])
_PLAIN_CHARACTERS = _QUOTES | _INVISIBLE


def text_key(text: str) -> str:
    """Return a key that is equal for texts that count as the same.

    They may differ in Unicode form, case, spacing, quotation marks and final punctuation.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(_PLAIN_CHARACTERS))
    spaced = " ".join(text.casefold().split())
    return spaced.rstrip(".!?\N{IDEOGRAPHIC FULL STOP} ") or spaced


def labels_by_key(examples: Sequence[Example]) -> dict[str, set[str]]:
    """Return the labels that the examples give to each text, by the text's key."""
    labels: dict[str, set[str]] = {}
    for example in examples:
        labels.setdefault(text_key(example.text), set()).add(example.label)
    return labels


def assign_folds(examples: Sequence[Example], seed: int, *, may_empty_a_class: bool = False) -> dict[str, int]:
    """Give each text's key a fold, so that every class is spread evenly over the folds.

    A text with several labels gets no fold. Nor does the only text of a class, unless `may_empty_a_class`.
    """
    folds: dict[str, int] = {}
    lone_keys = []
    for members in _distinct_by_class(examples, seed):
        keys = [text_key(example.text) for example in members]
        if len(keys) == 1:
            lone_keys += keys
            continue
        for rank, key in enumerate(keys):
            folds[key] = rank % FOLDS
    if may_empty_a_class:
        for rank, key in enumerate(lone_keys):
            folds[key] = rank % FOLDS
    return folds


def without_fold(examples: Sequence[Example], folds: Mapping[str, int], fold: int) -> list[Example]:
    """Return the examples that are not in this fold."""
    return [example for example in examples if folds.get(text_key(example.text)) != fold]


def choose_held_out(examples: Sequence[Example], shown: Sequence[Example], seed: int) -> list[Example]:
    """Choose the examples to ask a model about, with an equal share for each class.

    Examples outside the prefix are preferred, because their prompts can share that prefix with the inputs. Next, the
    first folds are preferred, because each fold that is used needs a classifier of its own.
    """
    shown_keys = {text_key(example.text) for example in shown}
    folds = assign_folds(examples, seed)

    def preference(example: Example) -> tuple[bool, int]:
        key = text_key(example.text)
        return key in shown_keys, folds.get(key, 0)

    queues = [sorted(members, key=preference) for members in _distinct_by_class(examples, seed)]
    chosen = []
    for one_of_each_class in zip_longest(*queues):
        chosen += [example for example in one_of_each_class if example is not None]
    return chosen[:MAX_HELD_OUT]


def _distinct_by_class(examples: Sequence[Example], seed: int) -> list[list[Example]]:
    """Return each class's examples in a seeded order, one for each key. A text with several labels is left out."""
    shuffled = sorted(examples, key=lambda example: shuffle_key("fold", seed, example.text))
    distinct = []
    for alike in grouped(shuffled, lambda example: text_key(example.text)).values():
        if len({example.label for example in alike}) == 1:
            distinct.append(alike[0])
    return list(grouped(distinct, lambda example: example.label).values())
