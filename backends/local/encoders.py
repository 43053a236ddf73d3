"""Tokenizing beyond transformers: reusing a shared prefix's ids, and reading escaped control tokens as plain text."""

import json
import re
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from tokenizers import Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

from ...engine.items.prefixes import common_length
from .chat_template import ControlTokens, unescape

_OVERLAP_CHARS, _OVERLAP_TOKENS = 128, 8
"""How far before two texts diverge the split lies, and how many tokens after the split must agree."""
_SPLIT_SPACING_CHARS = 128
"""Each split point costs tokenizing a tail of the cached text, so texts that diverge close together share one."""
_BYTE_OF_LETTER = {letter: byte for byte, letter in bytes_to_unicode().items()}


def tokens_around(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The tokens that the tokenizer puts before and after a text, such as `[CLS]` and `[SEP]`."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    own = [position for position, is_added in enumerate(encoded["special_tokens_mask"]) if not is_added]
    return encoded["input_ids"][: own[0]], encoded["input_ids"][own[-1] + 1 :]


def token_bytes(spelling: str) -> list[int]:
    """A token's bytes, from its spelling in a vocabulary: SentencePiece's `<0xE8>`, or byte-level BPE's letters."""
    if byte := re.fullmatch("<0x([0-9A-F]{2})>", spelling):
        return [int(byte[1], 16)]
    if all(letter in _BYTE_OF_LETTER for letter in spelling):
        return [_BYTE_OF_LETTER[letter] for letter in spelling]
    return list(spelling.encode())


@dataclass(eq=False)
class _CachedText:
    text: str
    ids: dict[int, list[int]] = field(default_factory=dict)
    """The ids of the text from each split point on. Those of the whole text are at 0."""

    def split_point(self, text: str) -> int | None:
        """Where to split `text`. None if it shares too little, and is better cached in place of this one."""
        latest = (common_length(self.text, text) - _OVERLAP_CHARS) // _SPLIT_SPACING_CHARS * _SPLIT_SPACING_CHARS
        if latest <= 0:
            return None
        for space in " \n":
            split = len(text[: max(0, text.rfind(space, 0, latest))].rstrip())
            if split and 2 * split >= len(text):
                return split
        return None

    def joined(self, split: int, tail: list[int]) -> list[int] | None:
        """The cached ids up to the split, then `tail`. None if tokenizing the whole text might give other ids."""
        whole, own = self.ids[0], self.ids[split]
        if len(own) > _OVERLAP_TOKENS and whole[-len(own) :] == own and tail[:_OVERLAP_TOKENS] == own[:_OVERLAP_TOKENS]:
            ids = whole[: -len(own)]
            ids += tail
            return ids
        return None


class PrefixEncoder:
    """Tokenizes many texts that begin alike, without tokenizing their prefix again.

    A text that shares most of itself with the cached one is split before a space, well before the two diverge, and only
    its tail is tokenized. The cached ids serve for the rest if the cached text's own tail tokenizes alone as it did in
    the whole, and the two tails begin with the same tokens.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._cached = tokenizer, _CachedText("")

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each whole text. All that has to be tokenized goes as one batch, on every core."""
        splits = list(map(self._split, texts))
        pieces = list({(cached, at): None for cached, split in splits for at in (0, split) if at not in cached.ids})
        tails = [text[split:] for text, (_, split) in zip(texts, splits, strict=True) if split]
        ids = iter(self._batch([*(cached.text[at:] for cached, at in pieces), *tails]))
        for cached, at in pieces:
            cached.ids[at] = next(ids)
        joined = [cached.joined(split, next(ids)) if split else list(cached.ids[0]) for cached, split in splits]
        wholes = iter(self._batch([text for text, tokens in zip(texts, joined, strict=True) if tokens is None]))
        return [next(wholes) if tokens is None else tokens for tokens in joined]

    def _split(self, text: str) -> tuple[_CachedText, int]:
        if (split := self._cached.split_point(text)) is None:
            self._cached = _CachedText(text)
        return self._cached, split or 0

    def _batch(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]


class LiteralEncoder:
    """Tokenizes a prompt in which a message spells a control token, which must stay text.

    It uses a copy of the tokenizer in which each control token is renamed, and renames only those that the template
    wrote. So the whole prompt is still tokenized in one piece, by every rule of the model's tokenizer.
    """

    def __init__(self, tokenizer: Tokenizer, control_tokens: Collection[str]) -> None:
        layout, nonce = json.loads(tokenizer.to_str()), secrets.token_hex(8)
        added = {token["content"]: token["id"] for token in layout["added_tokens"]}
        self._aliases = {text: f"<{nonce}{added[text]}>" for text in control_tokens}
        for token in layout["added_tokens"]:
            token["content"] = self._aliases.get(token["content"], token["content"])
        self._copy, self._control = Tokenizer.from_str(json.dumps(layout)), ControlTokens(control_tokens)
        self._own_ids = {self._copy.token_to_id(self._aliases.get(text, text)): own for text, own in added.items()}
        self._reachable = {added[text]: text for text in control_tokens if self._copy.token_to_id(text) == added[text]}
        """Control tokens that are in the plain vocabulary too, where a unigram model would still find them."""

    def encode(self, prompt: str) -> list[int]:
        text = unescape(self._control.pattern.sub(lambda match: self._aliases[match[0]], prompt))
        encoding, ids = self._copy.encode(text, add_special_tokens=False), list[int]()
        for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if text[start:end].strip() == self._reachable.get(token):
                ids += [piece.id for letter in self._reachable[token] for piece in self._copy.model.tokenize(letter)]
            else:
                ids.append(self._own_ids.get(token, token))
        return ids
