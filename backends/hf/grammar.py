"""Hold a reply to a JSON Schema. llguidance tracks each sequence's place in it, and says which tokens may come next."""

from collections.abc import Mapping
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...engine import RequestError, UsageError
from ..local.grammar import first_line, guidance_schema, unenforceable
from .transfers import to_device

if TYPE_CHECKING:
    from llguidance import LLExecutor, LLMatcher, LLTokenizer


class Grammar:
    """The state of one sequence's output within its schema."""

    def __init__(self, matcher: "LLMatcher", compiler: "GrammarCompiler") -> None:
        self.matcher = matcher
        self.compiler = compiler

    def advance(self, token: int) -> RequestError | None:
        """Move past a sampled token. Return an error if the schema does not allow it."""
        if self.matcher.consume_token(token):
            return None
        return RequestError(f"The JSON Schema could not be followed ({first_line(self.matcher.get_error())}).")


class GrammarCompiler:
    """Compiles each schema once for one model's tokenizer."""

    def __init__(self, tokenizer: Any, vocabulary_size: int, eos_ids: frozenset[int]) -> None:
        self._native_tokenizer = tokenizer
        self._vocabulary_size = vocabulary_size
        self._eos_ids = eos_ids
        self._compiled = lru_cache(maxsize=64)(self._compile)

    def start(self, schema: str, begun: str = "") -> Grammar:
        """Return the state for a new sequence, after any JSON that its prompt has begun.

        Raises:
            UsageError: The schema cannot be enforced.
            RequestError: What was begun cannot be completed.
        """
        matcher = self._compiled(schema).deep_copy()
        if begun and not matcher.consume_tokens(self._tokenizer.tokenize_str(begun)):
            raise RequestError(
                "The last message begins JSON that does not fit the JSON Schema; "
                "write its properties in the schema's order, with values that the schema allows."
            )
        return Grammar(matcher, self)

    def allowed_bits(self, grammars: list[Grammar]) -> NDArray[np.uint8]:
        """Return a row for each grammar, with one bit for each token, lowest first. A set bit allows the token next."""
        from llguidance.numpy import fill_next_token_bitmask_par, get_bitmask_shape

        words = np.empty(get_bitmask_shape(len(grammars), self._tokenizer.vocab_size), np.int32)
        matcher_rows = [(grammar.matcher, row) for row, grammar in enumerate(grammars)]
        fill_next_token_bitmask_par(self._threads, matcher_rows, words)
        return words.view(np.uint8)

    def _compile(self, schema: str) -> "LLMatcher":
        from llguidance import LLMatcher

        grammar = LLMatcher.grammar_from_json_schema(guidance_schema(schema))
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise unenforceable(matcher.get_error())
        return matcher

    @cached_property
    def _threads(self) -> "LLExecutor":
        from llguidance import LLExecutor

        return LLExecutor(torch.get_num_threads())

    @cached_property
    def _tokenizer(self) -> "LLTokenizer":
        from llguidance.hf import from_tokenizer

        size = max(self._vocabulary_size, len(self._native_tokenizer))
        try:
            return from_tokenizer(self._native_tokenizer, size, sorted(self._eos_ids))
        except ValueError as error:
            raise UsageError(f"hf: cannot enforce a JSON Schema with this tokenizer ({error}); try vllm:.") from None


def mask_forbidden(logits: Tensor, grammar_of_row: Mapping[int, Grammar]) -> None:
    """Set the logits (rows, vocabulary) of the tokens that a row's grammar forbids to -inf, in place.

    Only a bit for each logit goes to the device, which unpacks them.
    """
    device = logits.device
    row_count, vocabulary_size = logits.shape
    grammars = list(grammar_of_row.values())
    bits = grammars[0].compiler.allowed_bits(grammars)

    missing_bytes = (vocabulary_size + 7) // 8 - bits.shape[1]
    if missing_bytes > 0:  # A model can have more logits than its configuration says. Those are no tokens.
        bits = np.pad(bits, [(0, 0), (0, missing_bytes)])

    unpacked = _forbidden_by_byte(device).index_select(0, to_device(bits, device).flatten().int())
    is_forbidden = unpacked.view(torch.bool).view(len(grammars), -1)[:, :vocabulary_size]
    if len(grammars) == row_count:
        logits.masked_fill_(is_forbidden, -torch.inf)
    else:
        rows = to_device(np.array(list(grammar_of_row)), device)
        logits[rows] = logits[rows].masked_fill_(is_forbidden, -torch.inf)


@cache
def _forbidden_by_byte(device: torch.device) -> Tensor:
    """Return, for each of the 256 bytes, eight booleans that say which of its bits are clear, packed in one int64."""
    every_byte = np.arange(256, dtype=np.uint8)
    is_clear = np.unpackbits(~every_byte, bitorder="little")
    return to_device(is_clear.view(np.int64), device)
