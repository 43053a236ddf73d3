"""Run a sentence-transformers model on the texts that wait, padded into one batch."""

from collections import deque
from collections.abc import Callable

import torch

from ...engine.errors import FailedError, describe
from ..local.sentence_model import SentenceModel
from ..local.sentence_tokenizer import SentenceTokenizer
from .models.plain import pack_linear_layers
from .queued_runner import QueuedRunner
from .sequence import Sequence

_GPU_BATCH_TOKENS = 8192
"""The size of a batch, with its padding."""
_CPU_BATCH_TOKENS = 1024
"""A CPU gains nothing by more, and a smaller batch needs less padding."""


def load_embedder(tokenizer: SentenceTokenizer, dtype: torch.dtype, device: torch.device) -> SentenceModel:
    """Load a model, with its linear layers packed for the fastest kernels unless that spoils its vectors."""
    model = SentenceModel(tokenizer, dtype, device)
    probe = [tokenizer.text_tokens("a")]
    with torch.inference_mode():
        pack_linear_layers(model.transformer, lambda: model.embed(probe))
    if torch.tensor(model.embed(probe)).isnan().any():  # A model that also reads a layer's weights finds NaN there.
        return SentenceModel(tokenizer, dtype, device)
    return model


class EmbeddingRunner(QueuedRunner):
    """Embeds the text that has waited longest, together with those that are nearest to it in length."""

    def __init__(self, model: SentenceModel) -> None:
        super().__init__()
        self._model = model
        self._max_batch_tokens = _GPU_BATCH_TOKENS
        if model.transformer.device.type == "cpu":
            self._max_batch_tokens = _CPU_BATCH_TOKENS

    def step(self, check_stop: Callable[[], None]) -> None:
        """Embed one batch. `check_stop` raises if the model is being closed."""
        batch = self._take_batch()
        if self._try_to_embed(batch):
            return
        for sequence in batch:  # One by one, a fault costs only its own text.
            check_stop()
            self._try_to_embed([sequence])

    def _take_batch(self) -> list[Sequence]:
        oldest = self._waiting.popleft()
        batch = [oldest]
        padded_length = oldest.length
        for sequence in sorted(self._waiting, key=lambda sequence: abs(sequence.length - oldest.length)):
            padded_length = max(padded_length, sequence.length)
            if (len(batch) + 1) * padded_length > self._max_batch_tokens:
                break
            batch.append(sequence)

        taken = set(batch)
        self._waiting = deque(sequence for sequence in self._waiting if sequence not in taken)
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
