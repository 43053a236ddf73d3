"""What the models say. Every model gives the same reply, which depends on the conversation alone."""

import hashlib
from dataclasses import dataclass

from .tokens import TOKEN_BYTES, canonical, count, decode, encode

WORDS = ("the", "rule", "string", "fits", "each", "case", "so", "we", "count", "and", "check", "it", "then", "label")
REASONING_TOKENS = 30
UNLIMITED_TOKENS = 1 << 30


@dataclass
class Output:
    """What a model generated for one request."""

    text: str | None  # None when the output limit left no token for it.
    text_tokens: int
    reasoning_tokens: int
    capped: bool  # Whether it reached the output limit.
    stop: str | None = None  # The stop string that ended it.

    @property
    def tokens(self):
        return self.text_tokens + self.reasoning_tokens


def answer(turns, max_tokens=None):
    """Return the text of the reply to `turns`, a list of (role, text), with reasoning off and no stop strings."""
    return generate(canonical(turns), max_tokens).text


def generate(turns, max_tokens, *, reasons=False, stops=(), override=None):
    """Return the `Output` for a conversation.

    Args:
        turns: A list of (role, text), with canonical roles.
        max_tokens: The limit on reasoning and text together, or None.
        reasons: Whether reasoning uses up tokens before the text starts.
        stops: The strings at which the text ends.
        override: A function from the turns to the text to use. That text is still cut at the limit.
    """
    if max_tokens is None:
        max_tokens = UNLIMITED_TOKENS
    reasoning_tokens = 0
    if reasons:
        reasoning_tokens = min(max_tokens, REASONING_TOKENS)
    text_limit = max_tokens - reasoning_tokens
    if text_limit == 0:
        return Output(None, 0, reasoning_tokens, capped=True)

    if override:
        text = override(turns)
    else:
        text = compose(digest(turns), text_limit)

    ids = encode(text)
    if len(ids) > TOKEN_BYTES * text_limit:
        ids = ids[: TOKEN_BYTES * text_limit]
        text = decode(ids)

    found_stops = [(text.index(stop), stop) for stop in stops if stop and stop in text]
    if found_stops:
        position, stop = min(found_stops)
        text = text[:position]
        return Output(text, count(text), reasoning_tokens, capped=False, stop=stop)

    text_tokens = len(ids) // TOKEN_BYTES
    return Output(text, text_tokens, reasoning_tokens, capped=text_tokens == text_limit)


def digest(turns):
    """Return a 64-byte hash of a conversation."""
    hasher = hashlib.sha512()
    for role, text in turns:
        hasher.update(f"{role}:{len(text)}:{text}".encode())
    return hasher.digest()


def compose(seed, text_limit):
    """Return filler words with a label of 0 or 1 at each end, or the label alone if only one token fits."""
    label = str(seed[0] % 2)
    if text_limit == 1:
        return label

    words = [WORDS[byte % len(WORDS)] for byte in seed[2:39]]
    return " ".join([label, *words, label])
