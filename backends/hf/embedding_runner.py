"""Run a sentence-transformers model on the texts that wait, padded into one batch."""

from collections.abc import Callable

from ...engine.errors import FailedError, describe
from ..local.sentence_model import SentenceModel
from .queued_runner import QueuedRunner
from .sequence import Sequence

_MAX_BATCH_TOKENS = 8192
"""The size of a batch, with its padding."""


class EmbeddingRunner(QueuedRunner):
    def __init__(self, model: SentenceModel) -> None:
        super().__init__()
        self._model = model

    def step(self, check_stop: Callable[[], None]) -> None:
        """Embed one batch. `check_stop` raises if the model is being closed."""
        batch = self._take_batch()
        if self._try_to_embed(batch):
            return
        for sequence in batch:  # One by one, a fault costs only its own text.
            check_stop()
            self._try_to_embed([sequence])

    def _take_batch(self) -> list[Sequence]:
        batch = [self._waiting.popleft()]
        padded_length = batch[0].length
        while self._waiting:
            padded_length = max(padded_length, self._waiting[0].length)
            if (len(batch) + 1) * padded_length > _MAX_BATCH_TOKENS:
                break
            batch.append(self._waiting.popleft())
        return batch

    def _try_to_embed(self, batch: list[Sequence]) -> bool:
        """Return whether the batch has ended, either with its vectors or, if it is one text, with its error."""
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
