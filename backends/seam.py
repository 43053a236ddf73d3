"""Tokenizing many texts that begin alike, without tokenizing their beginning again."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from tokenizers import Tokenizer

from ..engine.prefixes import common_length

_OVERLAP_WORDS = 32
"""How far before the texts part the seam lies: more than any special token or look-ahead spans."""


@dataclass(frozen=True)
class _Encoded:
    text: str
    ids: list[int]
    word_tokens: list[int]
    """Where each of the pre-tokenizer's words begins, in tokens. No token spans two words."""
    word_chars: list[int]


class SeamEncoder:
    """Gives the ids of the whole text. It reuses an earlier text's ids up to a seam, if they prove right past it."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._base = _Encoded("", [], [], [])

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The texts' own ends are tokenized as one batch, on every core."""
        bases, seams = [], []
        for text in texts:
            if (seam := self._seam(text)) is None:
                self._base = self._whole(text)
            bases.append(self._base)
            seams.append(seam)
        ends = [text[base.word_chars[seam] :] for text, base, seam in zip(texts, bases, seams, strict=True) if seam]
        tails = (encoding.ids for encoding in self._tokenizer.encode_batch_fast(ends, add_special_tokens=False))
        return [
            (self._spliced(base, seam, next(tails)) or self._whole(text).ids) if seam else list(base.ids)
            for text, base, seam in zip(texts, bases, seams, strict=True)
        ]

    def _seam(self, text: str) -> int | None:
        """The word of the base at which to join. None if too little is gained, so that this text is a better base."""
        base = self._base
        seam = bisect_right(base.word_chars, common_length(base.text, text)) - _OVERLAP_WORDS
        return None if seam < 1 or base.word_chars[seam] < len(text) // 2 else seam

    def _spliced(self, base: _Encoded, seam: int, tail: list[int]) -> list[int] | None:
        start, checked = base.word_tokens[seam], base.word_tokens[seam + _OVERLAP_WORDS // 2]
        return base.ids[:start] + tail if tail[: checked - start] == base.ids[start:checked] else None

    def _whole(self, text: str) -> _Encoded:
        [encoding] = self._tokenizer.encode_batch([text], add_special_tokens=False)  # A batch frees the GIL.
        words, offsets = encoding.word_ids, encoding.offsets
        starts = [token for token in range(1, len(words)) if words[token] != words[token - 1]]
        # A word begins where the token before it ends: its own offset may have been trimmed of the leading space.
        return _Encoded(text, encoding.ids, starts, [offsets[token - 1][1] for token in starts])
