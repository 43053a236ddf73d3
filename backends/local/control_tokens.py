"""Keep a user's text from becoming a control token, such as `<|im_end|>`.

A control token that a message spells is replaced by an escape before the chat template sees it. `LiteralEncoder` then
tokenizes the prompt so that the escapes become plain text, while the template's own control tokens stay what they are.
"""

import json
import re
import secrets
from collections.abc import Collection, Iterable
from typing import Any

from tokenizers import Tokenizer

from ...engine.parsing.reasoning import MARKERS

NONCE = secrets.token_hex(8)
"""A random text that no user can have written. It begins every escape and placeholder that goes through a template."""
_ESCAPE = re.compile(f"{NONCE}([0-9a-f]+)x")
"""Matches an escape. The group has the control token's bytes in hexadecimal."""
_BAR_DELIMITED = re.compile("<[|\N{FULLWIDTH VERTICAL LINE}].*>")
_MATCHES_NOTHING = "(?!)"


class ControlTokens:
    """Finds and escapes text that a tokenizer or a template would read as a control token."""

    def __init__(self, tokens: Iterable[str]) -> None:
        longest_first = sorted(tokens, key=len, reverse=True)
        alternatives = "|".join(re.escape(token) for token in longest_first)
        self.pattern = re.compile(alternatives or _MATCHES_NOTHING)
        self._first_characters = {token[0] for token in longest_first}

    def is_in(self, text: str) -> bool:
        """Return whether the text spells one of the tokens."""
        if not any(character in text for character in self._first_characters):  # This is far quicker than the pattern.
            return False
        return self.pattern.search(text) is not None

    def escape(self, text: str) -> str:
        """Return the text with an escape in place of each token."""
        if not self.is_in(text):
            return text
        return self.pattern.sub(_escape_match, text)


def _escape_match(match: re.Match[str]) -> str:
    return f"{NONCE}{match[0].encode().hex()}x"


def has_escapes(text: str) -> bool:
    return _ESCAPE.search(text) is not None


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: bytes.fromhex(match[1]).decode(), text)


def find_control_tokens(tokenizer: Any, template_source: str) -> set[str]:
    """Return the tokenizer's added tokens that give a prompt its structure.

    Many of them are not flagged as special, such as DeepSeek's roles. Added words, spaces and HTML tags are no control
    tokens.
    """
    control_tokens = set()
    for token in tokenizer.added_tokens_decoder.values():
        if not token.content.strip():
            continue
        if token.special or _is_markup(token.content, template_source):
            control_tokens.add(token.content)
    return control_tokens


def _is_markup(text: str, template_source: str) -> bool:
    if text in MARKERS or _BAR_DELIMITED.fullmatch(text):
        return True
    looks_like_a_tag = text.startswith(("<", "[")) and len(text) > 1
    return looks_like_a_tag and text in template_source


class LiteralEncoder:
    """Tokenizes a prompt that has escapes, so that the control tokens which they stand for are read as plain text.

    It uses a copy of the tokenizer in which each control token has a random alias for its name. The control tokens that
    the template wrote are replaced by their aliases, and those in a message are not, so the copy does not know them.
    The whole prompt is still tokenized in one piece, by every rule of the model's tokenizer.
    """

    def __init__(self, tokenizer: Tokenizer, control_tokens: Collection[str]) -> None:
        definition = json.loads(tokenizer.to_str())
        added_ids = {token["content"]: token["id"] for token in definition["added_tokens"]}
        nonce = secrets.token_hex(8)
        self._control = ControlTokens(control_tokens)
        self._aliases = {text: f"<{nonce}{added_ids[text]}>" for text in control_tokens}

        for token in definition["added_tokens"]:
            token["content"] = self._aliases.get(token["content"], token["content"])
        self._copy = Tokenizer.from_str(json.dumps(definition))

        self._original_ids: dict[int | None, int] = {}
        """Each added token's id in the model's tokenizer, by its id in the copy."""
        for text, original_id in added_ids.items():
            id_in_copy = self._copy.token_to_id(self._aliases.get(text, text))
            self._original_ids[id_in_copy] = original_id

        self._in_plain_vocabulary: dict[int, str] = {}
        """The control tokens that are in the plain vocabulary too, where a unigram model would still find them."""
        for text in control_tokens:
            if self._copy.token_to_id(text) == added_ids[text]:
                self._in_plain_vocabulary[added_ids[text]] = text

    def encode(self, prompt: str) -> list[int]:
        aliased = self._control.pattern.sub(lambda match: self._aliases[match[0]], prompt)
        text = _unescape(aliased)
        encoding = self._copy.encode(text, add_special_tokens=False)

        ids = []
        for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            spelling = text[start:end].strip()
            if spelling == self._in_plain_vocabulary.get(token):
                ids += self._encode_letter_by_letter(spelling)
            else:
                ids.append(self._original_ids.get(token, token))
        return ids

    def _encode_letter_by_letter(self, text: str) -> list[int]:
        ids = []
        for letter in text:
            ids += [piece.id for piece in self._copy.model.tokenize(letter)]
        return ids
