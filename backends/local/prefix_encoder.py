"""Tokenize many texts that begin alike, without tokenizing their shared prefix again.

The encoder remembers one reference text with its ids. A text that shares most of itself with the reference is split
before a space, well before the two diverge, and only its tail is tokenized. The reference's ids serve for the rest if
two things hold: the reference's own tail tokenizes alone as it did in the whole, and the two tails begin with the same
tokens. Otherwise the whole text is tokenized after all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tokenizers import Tokenizer

from ...engine.items.prefixes import common_length

_OVERLAP_CHARS = 128
"""The split lies at least this far before the two texts diverge."""
_OVERLAP_TOKENS = 8
"""This many tokens after the split must agree."""
_SPLIT_SPACING_CHARS = 128
"""Each split costs tokenizing a tail of the reference, so texts that diverge this close together share one."""
_NO_SPLIT = 0


@dataclass(eq=False)
class _Reference:
    """A text whose ids are reused for the texts that begin like it."""

    text: str
    ids_from: dict[int, list[int]] = field(default_factory=dict)
    """The ids of the text from each split on, by the split's position. Those of the whole text are at 0."""

    def find_split(self, text: str) -> int:
        """Return the position at which to split `text`, or `_NO_SPLIT` if less than half of it could be reused."""
        latest = common_length(self.text, text) - _OVERLAP_CHARS
        latest -= latest % _SPLIT_SPACING_CHARS
        if latest <= 0:
            return _NO_SPLIT

        for space in (" ", "\n"):
            last_space = max(0, text.rfind(space, 0, latest))
            split = len(text[:last_space].rstrip())
            if 2 * split >= len(text):
                return split
        return _NO_SPLIT

    def join(self, split: int, tail_ids: list[int]) -> list[int] | None:
        """Return the reference's ids up to the split and then the tail's, or None if the whole text might differ."""
        whole_ids = self.ids_from[0]
        own_tail_ids = self.ids_from[split]
        if len(own_tail_ids) <= _OVERLAP_TOKENS:
            return None
        if whole_ids[-len(own_tail_ids) :] != own_tail_ids:
            return None
        if tail_ids[:_OVERLAP_TOKENS] != own_tail_ids[:_OVERLAP_TOKENS]:
            return None

        ids = whole_ids[: -len(own_tail_ids)]
        ids += tail_ids
        return ids


@dataclass(slots=True)
class _SplitText:
    """A text to tokenize. If it has no split, it is its own reference."""

    text: str
    reference: _Reference
    split: int


class PrefixEncoder:
    """Gives the same ids as the tokenizer, and is faster where texts share a prefix."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._reference = _Reference("")

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the ids of each whole text."""
        split_texts = [self._split(text) for text in texts]
        joined = self._encode_and_join(split_texts)

        unjoined_texts = [text for text, ids in zip(texts, joined, strict=True) if ids is None]
        whole_ids = iter(self._batch(unjoined_texts))
        encoded = []
        for ids in joined:
            if ids is None:
                ids = next(whole_ids)
            encoded.append(ids)
        return encoded

    def _split(self, text: str) -> _SplitText:
        """Split the text against the reference. A text that shares too little becomes the next reference."""
        split = self._reference.find_split(text)
        if split == _NO_SPLIT:
            self._reference = _Reference(text)
        return _SplitText(text, self._reference, split)

    def _encode_and_join(self, split_texts: list[_SplitText]) -> list[list[int] | None]:
        """Return each text's ids, or None where its tail cannot be joined to its reference.

        The references and the tails are tokenized as one batch, which runs on every core.
        """
        missing = _missing_reference_tails(split_texts)
        pieces = [reference.text[split:] for reference, split in missing]
        pieces += [each.text[each.split :] for each in split_texts if each.split != _NO_SPLIT]
        piece_ids = iter(self._batch(pieces))

        for reference, split in missing:
            reference.ids_from[split] = next(piece_ids)

        joined: list[list[int] | None] = []
        for each in split_texts:
            if each.split == _NO_SPLIT:
                joined.append(list(each.reference.ids_from[0]))
            else:
                joined.append(each.reference.join(each.split, next(piece_ids)))
        return joined

    def _batch(self, texts: list[str]) -> list[list[int]]:
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]


def _missing_reference_tails(split_texts: list[_SplitText]) -> list[tuple[_Reference, int]]:
    """Return each reference and position whose ids these texts need and that is not yet tokenized, once."""
    missing = []
    for each in split_texts:
        for split in (0, each.split):
            if split not in each.reference.ids_from:
                missing.append((each.reference, split))
    return list(dict.fromkeys(missing))
