"""Prompts as tokens. Ids are packed two bytes each, so that joining, hashing and comparing them is cheap."""

from array import array
from functools import cache, lru_cache

ROLES = {"developer": "system", "model": "assistant"}
TOKEN_BYTES = 2
ROLE_TOKENS = 3  # Each turn starts with this many tokens for its role.
# Each prompt ends with three tokens. They are zeros, so that a conversation sorts just before its continuations.
TRAILER = bytes(3 * TOKEN_BYTES)


@cache
def tokenizer():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    source = ("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    try:
        return Tokenizer.from_file(hf_hub_download(*source, local_files_only=True))
    except FileNotFoundError:
        return Tokenizer.from_file(hf_hub_download(*source))


@lru_cache(maxsize=1 << 16)
def encode_line(line):
    return array("H", tokenizer().encode(line, add_special_tokens=False).ids).tobytes()


def encode(text):
    """Return the packed ids of a text. Each line is encoded alone, so that a shared line is encoded only once."""
    return b"".join(map(encode_line, text.splitlines(keepends=True)))


def decode(ids):
    return tokenizer().decode(array("H", ids).tolist(), skip_special_tokens=False)


def count(text):
    return len(encode(text)) // TOKEN_BYTES


def common_tokens(left, right):
    """Return the number of tokens with which two sequences of packed ids both start."""
    size = min(len(left), len(right))
    # The highest bit that is set in the XOR lies in the first byte that differs.
    difference = int.from_bytes(left[:size]) ^ int.from_bytes(right[:size])
    remaining_bytes = (difference.bit_length() + 7) // 8
    return (size - remaining_bytes) // TOKEN_BYTES


def canonical(turns):
    """Return the turns with each provider's own name for a role replaced by the common one."""
    return [(ROLES.get(role, role), text) for role, text in turns]


class Prompt:
    """A conversation as tokens.

    It is made from messages of (role, parts). A part is (text, seconds), where `seconds` is the lifetime of the cache
    breakpoint at the part's end, or None.

    A place in a prompt is (tokens, key). Two prompts share a key exactly when they agree up to that place.

    Attributes:
        turns: The (role, text) of each message.
        ids: The packed token ids.
        tokens: The number of tokens that are billed.
        turn_ends: The place at the start, and then the place at the end of each turn.
        parts: For each part, the index of its turn and the character of that turn at which it ends.
        breakpoints: For each breakpoint, the index of its part and its lifetime in seconds.
    """

    def __init__(self, messages):
        self.turns = []
        self.parts = []
        self.breakpoints = []
        for role, parts in messages:
            self._add_turn(role, parts)

        self.turn_ends = [(0, 0)]
        encoded_turns = []
        for role, text in self.turns:
            role_id = role[:1].encode() + b"\xff"
            turn_ids = role_id * ROLE_TOKENS + encode(text)
            encoded_turns.append(turn_ids)
            tokens, key = self.turn_ends[-1]
            self.turn_ends.append((tokens + len(turn_ids) // TOKEN_BYTES, hash((key, role, text))))

        self.ids = b"".join(encoded_turns) + TRAILER
        self.tokens = len(self.ids) // TOKEN_BYTES
        self._block_ends = {}

    @classmethod
    def of(cls, turns):
        """Return the prompt for a list of (role, text), with no breakpoints."""
        return cls([(role, [(text, None)]) for role, text in turns])

    def mark_end(self, seconds):
        """Put a cache breakpoint with this lifetime after the last part."""
        self.breakpoints.append((len(self.parts) - 1, seconds))

    def part_end(self, index):
        """Return the place at which a part ends. A token that straddles the end is left out."""
        turn, characters = self.parts[index]
        role, text = self.turns[turn]
        if characters == len(text):
            return self.turn_ends[turn + 1]

        earlier_tokens, earlier_key = self.turn_ends[turn]
        head = text[:characters]
        head_tokens = common_tokens(encode(head), encode(text))
        return earlier_tokens + ROLE_TOKENS + head_tokens, hash((earlier_key, role, head))

    def block_ends(self, block_tokens):
        """Return the place at the end of each whole block. The last token is in none, since it must be computed."""
        if block_tokens not in self._block_ends:
            ends = []
            key = 0
            for tokens in range(block_tokens, self.tokens, block_tokens):
                block = self.ids[TOKEN_BYTES * (tokens - block_tokens) : TOKEN_BYTES * tokens]
                key = hash((key, block))
                ends.append((tokens, key))
            self._block_ends[block_tokens] = ends
        return self._block_ends[block_tokens]

    def _add_turn(self, role, parts):
        turn_text = ""
        for text, seconds in parts:
            turn_text += text
            if seconds:
                self.breakpoints.append((len(self.parts), seconds))
            self.parts.append((len(self.turns), len(turn_text)))
        self.turns.append((ROLES.get(role, role), turn_text))
