"""Texts are embedded beside others of about their length, and none waits for ever."""

from random import Random
from types import SimpleNamespace

import torch
from models import call_of

from fanshot.backends.hf.embedding_runner import EmbeddingRunner
from fanshot.backends.hf.sequence import Sequence


def test_batches_need_little_padding_and_begin_with_the_oldest_text():
    batches = []

    def embed(texts):
        batches.append([len(tokens) for tokens in texts])
        return [[float(len(tokens))] for tokens in texts]

    runner = EmbeddingRunner(SimpleNamespace(embed=embed, transformer=torch.empty(0)))
    random = Random(0)
    sequences = [Sequence(call_of([5] * int(random.lognormvariate(3.5, 0.8) + 1))) for _ in range(256)]
    for sequence in sequences:
        runner.add(sequence)
    while runner.busy:
        oldest = next(sequence for sequence in sequences if not sequence.embedding)
        runner.step(lambda: None)
        assert oldest.embedding

    assert [sequence.embedding for sequence in sequences] == [[sequence.length] for sequence in sequences]
    padded_tokens = sum(len(batch) * max(batch) for batch in batches)
    assert padded_tokens < 1.4 * sum(map(sum, batches))
