"""One request's state while the model works on it, with its place in a JSON Schema, which llguidance tracks."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...engine import RequestError, UsageError
from ...engine.backend import Call
from ..local.choice_tree import ChoiceTree
from ..local.grammar import first_line, guidance_schema, unenforceable

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer


class Ending(Future[None]):
    """A sequence's end."""

    is_done = False
    """What `done` returns, at most a moment later. Loops over a batch read this, because `done` takes a lock."""

    def __init__(self) -> None:
        super().__init__()
        self.add_done_callback(lambda ending: setattr(ending, "is_done", True))


@dataclass(eq=False)
class Sequence:
    """A call and what the model has made of it so far."""

    call: Call
    tree: ChoiceTree | None = None
    """The trie of its choices, if it is scored and not sampled."""
    grammar: "Grammar | None" = None
    output: list[int] = field(default_factory=list)
    """The tokens sampled so far. The last of them is not yet in the KV cache."""
    cached_tokens: int = 0
    """How many of the prompt's tokens came from the KV cache."""
    logprobs: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    """For each step, two tensors with ids and log-probabilities: the sampled token's, and then the likeliest ones'."""
    embedding: list[float] | None = None
    ended: Ending = field(default_factory=Ending)
    """It is done once the sequence has finished, failed, or been cancelled by its caller."""

    @property
    def length(self) -> int:
        """The fewest tokens after which it still needs logits."""
        if self.tree:
            return len(self.call.tokens) + min(map(len, self.tree.unscored), default=0)
        return len(self.call.tokens) + len(self.output)

    def end(self, error: BaseException | None = None) -> None:
        """Wake the caller, with this error if there is one. It does nothing if the sequence has already ended."""
        if self.ended.done() or not self.ended.set_running_or_notify_cancel():
            return
        if error is None:
            self.ended.set_result(None)
        else:
            self.ended.set_exception(error)


class Grammar:
    """The state of one sequence's output within its schema."""

    def __init__(self, matcher: "LLMatcher") -> None:
        self._matcher = matcher

    def forbidden(self, size: int) -> NDArray[np.bool_]:
        """Return, for each of the first `size` tokens, whether the schema forbids it next."""
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        return ~np.unpackbits(bits, count=size, bitorder="little").view(np.bool_)

    def advance(self, token: int) -> RequestError | None:
        """Move past a sampled token. Return an error if the schema does not allow it."""
        if self._matcher.consume_token(token):
            return None
        return RequestError(f"The JSON Schema could not be followed ({first_line(self._matcher.get_error())}).")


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
        return Grammar(matcher)

    def _compile(self, schema: str) -> "LLMatcher":
        from llguidance import LLMatcher

        grammar = LLMatcher.grammar_from_json_schema(guidance_schema(schema))
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise unenforceable(matcher.get_error())
        return matcher

    @cached_property
    def _tokenizer(self) -> "LLTokenizer":
        from llguidance.hf import from_tokenizer

        size = max(self._vocabulary_size, len(self._native_tokenizer))
        try:
            return from_tokenizer(self._native_tokenizer, size, sorted(self._eos_ids))
        except ValueError as error:
            raise UsageError(f"hf: cannot enforce a JSON Schema with this tokenizer ({error}); try vllm:.") from None
