"""Runs a sentence-transformers model: the texts that wait, padded into one batch."""

from collections.abc import Callable

from ...engine.errors import FailedError, describe
from ..local.sentence_model import SentenceModel
from .queued_runner import QueuedRunner
from .sequence import Sequence

_STEP_TOKENS = 8192


class EmbeddingRunner(QueuedRunner):
    def __init__(self, model: SentenceModel) -> None:
        super().__init__()
        self._model = model

    def step(self, check_stop: Callable[[], None]) -> None:
        batch = [self._waiting.popleft()]
        longest = batch[0].length
        while self._waiting and (len(batch) + 1) * (longest := max(longest, self._waiting[0].length)) <= _STEP_TOKENS:
            batch.append(self._waiting.popleft())
        if not self._embed(batch):
            for sequence in batch:  # One by one, the fault is put down to its own text.
                check_stop()
                self._embed([sequence])

    def _embed(self, batch: list[Sequence]) -> bool:
        """Whether the batch has ended: with its vectors or, if it is one text, with its error."""
        try:
            vectors = self._model.embed([sequence.call.tokens for sequence in batch])
        except Exception as error:
            if len(batch) > 1:
                return False
            batch[0].end(FailedError(f"The model failed on this text ({describe(error)})."))
            return True
        for sequence, vector in zip(batch, vectors, strict=True):
            sequence.embedding = vector
            sequence.end()
        return True
