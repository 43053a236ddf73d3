"""Tokenizing many texts that begin alike, without tokenizing their beginning again.

A text that shares most of itself with an earlier one, its base, is cut at a seam: before a space, and well before the
two part. Only its tail is tokenized. The base's ids serve for the rest if the base's own tail tokenizes alone as it did
in the whole, and the two tails begin with the same tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tokenizers import Tokenizer

from ..engine.items.prefixes import common_length

_OVERLAP_CHARS, _OVERLAP_TOKENS = 128, 8
"""How far before the texts part the seam lies, and how many tokens after it must agree."""
_SEAM_SPACING_CHARS = 128
"""Each seam costs a tail of the base, so texts that part at nearly the same place share one."""


@dataclass(eq=False)
class _Base:
    text: str
    ids: dict[int, list[int]] = field(default_factory=dict)
    """Of its text from each seam on, and from 0."""

    def seam_for(self, text: str) -> int | None:
        """None if too little is gained, so that this text makes a better base."""
        latest = (common_length(self.text, text) - _OVERLAP_CHARS) // _SEAM_SPACING_CHARS * _SEAM_SPACING_CHARS
        for space in " \n" if latest > 0 else ():
            seam = len(text[: max(0, text.rfind(space, 0, latest))].rstrip())
            if seam and 2 * seam >= len(text):
                return seam
        return None

    def joined(self, seam: int, tail: list[int]) -> list[int] | None:
        whole, own = self.ids[0], self.ids[seam]
        if len(own) > _OVERLAP_TOKENS and whole[-len(own) :] == own and tail[:_OVERLAP_TOKENS] == own[:_OVERLAP_TOKENS]:
            ids = whole[: -len(own)]
            ids += tail
            return ids
        return None


class SeamEncoder:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._base = tokenizer, _Base("")

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each whole text. All that has to be tokenized goes as one batch, on every core."""
        cuts = list(map(self._cut, texts))
        pieces = list({(base, at): None for base, seam in cuts for at in (0, seam) if at not in base.ids})
        tails = [text[seam:] for text, (_, seam) in zip(texts, cuts, strict=True) if seam]
        ids = iter(self._batch([*(base.text[at:] for base, at in pieces), *tails]))
        for base, at in pieces:
            base.ids[at] = next(ids)
        joined = [base.joined(seam, next(ids)) if seam else list(base.ids[0]) for base, seam in cuts]
        wholes = iter(self._batch([text for text, tokens in zip(texts, joined, strict=True) if tokens is None]))
        return [next(wholes) if tokens is None else tokens for tokens in joined]

    def _cut(self, text: str) -> tuple[_Base, int]:
        if (seam := self._base.seam_for(text)) is None:
            self._base = _Base(text)
        return self._base, seam or 0

    def _batch(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
