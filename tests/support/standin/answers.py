"""What every model says: a function of the conversation alone."""

import hashlib
from dataclasses import dataclass

from .tokens import canonical, count, decode, encode

WORDS = ("the", "rule", "string", "fits", "each", "case", "so", "we", "count", "and", "check", "it", "then", "label")
REASONING_TOKENS = 30


@dataclass
class Output:
    text: str | None  # None when nothing was left of the cap.
    text_tokens: int
    reasoning_tokens: int
    capped: bool
    stop: str | None = None

    @property
    def tokens(self):
        return self.text_tokens + self.reasoning_tokens


def digest(turns):
    hasher = hashlib.sha512()
    for role, text in turns:
        hasher.update(f"{role}:{len(text)}:{text}".encode())
    return hasher.digest()


def answer(turns, max_tokens=None):
    """The text of the reply to `turns`, a list of (role, text), with reasoning off and no stop strings."""
    return generate(canonical(turns), max_tokens).text


def generate(turns, max_tokens, *, reasons=False, stops=(), override=None):
    cap = 1 << 30 if max_tokens is None else max_tokens
    reasoning_tokens = min(cap, REASONING_TOKENS) if reasons else 0
    room = cap - reasoning_tokens
    if room == 0:
        return Output(None, 0, reasoning_tokens, capped=True)

    text = override(turns) if override else compose(digest(turns), room)
    ids = encode(text)
    if len(ids) > 2 * room:
        ids = ids[: 2 * room]
        text = decode(ids)
    if found := [(text.index(stop), stop) for stop in stops if stop and stop in text]:
        position, stop = min(found)
        return Output(text[:position], count(text[:position]), reasoning_tokens, capped=False, stop=stop)
    return Output(text, len(ids) // 2, reasoning_tokens, capped=len(ids) == 2 * room)


def compose(seed, room):
    label = str(seed[0] % 2)
    return label if room == 1 else " ".join([label, *(WORDS[byte % len(WORDS)] for byte in seed[2:39]), label])
