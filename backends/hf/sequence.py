"""One request's state while the model works on it."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property

from ...engine.backend import Call
from ..local.choice_tree import ChoiceTree
from .grammar import Grammar
from .sampling_state import SamplingState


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
    grammar: Grammar | None = None
    output: list[int] = field(default_factory=list)
    """The tokens sampled so far. The last of them is not yet in the KV cache."""
    cached_tokens: int = 0
    """How many of the prompt's tokens came from the KV cache."""
    embedding: list[float] | None = None
    ended: Ending = field(default_factory=Ending)
    """It is done once the sequence has finished, failed, or been cancelled by its caller."""

    @cached_property
    def sampling(self) -> SamplingState:
        return SamplingState(self.call)

    @property
    def length(self) -> int:
        """The fewest tokens after which it still needs logits."""
        if self.tree:
            return len(self.call.tokens) + min((node.depth for node in self.tree.unscored), default=0)
        return len(self.call.tokens) + len(self.output)

    def end(self, error: BaseException | None = None) -> None:
        """Wake the caller, with this error if there is one. It does nothing if the sequence has already ended."""
        if self.ended.done() or not self.ended.set_running_or_notify_cancel():
            return
        if error is None:
            self.ended.set_result(None)
        else:
            self.ended.set_exception(error)
