"""Tokenizing a prompt in which some of the control text came from a message, and so must stay text."""

import json
import secrets
from collections.abc import Collection

from tokenizers import Tokenizer

from .chat_template import ControlText, revealed


class LiteralEncoder:
    """A copy of the tokenizer in which each control token has another spelling, which only the template's own get.

    So the whole prompt is still tokenized in one piece, by every rule of the model's tokenizer.
    """

    def __init__(self, tokenizer: Tokenizer, control_tokens: Collection[str]) -> None:
        layout, nonce = json.loads(tokenizer.to_str()), secrets.token_hex(8)
        added = {token["content"]: token["id"] for token in layout["added_tokens"]}
        self._aliases = {text: f"<{nonce}{added[text]}>" for text in control_tokens}
        for token in layout["added_tokens"]:
            token["content"] = self._aliases.get(token["content"], token["content"])
        self._copy, self._control = Tokenizer.from_str(json.dumps(layout)), ControlText(control_tokens)
        self._own_ids = {self._copy.token_to_id(self._aliases.get(text, text)): own for text, own in added.items()}
        self._reachable = {added[text]: text for text in control_tokens if self._copy.token_to_id(text) == added[text]}
        """Those that are in the plain vocabulary too, where a unigram model finds them."""

    def encode(self, prompt: str) -> list[int]:
        text = revealed(self._control.pattern.sub(lambda match: self._aliases[match[0]], prompt))
        encoding, ids = self._copy.encode(text, add_special_tokens=False), list[int]()
        for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if text[start:end].strip() == self._reachable.get(token):
                ids += [piece.id for letter in self._reachable[token] for piece in self._copy.model.tokenize(letter)]
            else:
                ids.append(self._own_ids.get(token, token))
        return ids
