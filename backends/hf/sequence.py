"""A sequence: one request's state while the model works on it."""

from concurrent.futures import Future
from dataclasses import dataclass, field

from ...engine.backend import Call
from ..local.scoring import ChoiceTree
from .grammar import Grammar


@dataclass(eq=False)
class Sequence:
    call: Call
    tree: ChoiceTree | None = None
    """The trie of its choices, if it is scored and not sampled."""
    grammar: Grammar | None = None
    output: list[int] = field(default_factory=list)
    """The tokens sampled so far, or the trie node to score next. The last of them is not yet in the KV cache."""
    cached_tokens: int = 0
    ended: Future[None] = field(default_factory=Future)
    """Done once it is finished, failed, or cancelled by its caller."""

    def end(self, error: BaseException | None = None) -> None:
        if not self.ended.done() and self.ended.set_running_or_notify_cancel():
            if error is None:
                self.ended.set_result(None)
            else:
                self.ended.set_exception(error)
