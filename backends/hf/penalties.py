"""Apply `logit_bias` and the three penalties to all the rows of a step at once.

Each sequence keeps the tokens that they concern, so a step neither reads a prompt again nor launches anything by row.
"""

from array import array
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...engine.backend import Call
from .transfers import to_device

PENALTY_SETTINGS = ("logit_bias", "repetition_penalty", "frequency_penalty", "presence_penalty")
_MAX_FACTOR = 1e30
"""A repetition penalty is held between this and its inverse, so that float32 can express it."""


class Penalties:
    """One sequence's biases and penalties, and the tokens that they apply to."""

    def __init__(self, call: Call) -> None:
        request = call.request
        bias_of_token = request.json_setting("logit_bias") or {}
        self.biased_tokens = array("q", map(int, bias_of_token))
        self.biases = array("f", bias_of_token.values())

        self.factor = min(max(request.repetition_penalty or 1, 1 / _MAX_FACTOR), _MAX_FACTOR)
        self.frequency = request.frequency_penalty or 0
        self.presence = request.presence_penalty or 0

        self.written_tokens = array("q")
        """The distinct tokens of the output."""
        self.written_counts = array("f")
        self._index_of_written: dict[int, int] = {}
        self._counted_tokens = 0
        self._prompt = call.tokens
        self._prompt_tokens: Tensor | None = None

    def count_new_tokens(self, output: list[int]) -> None:
        """Bring `written_tokens` and `written_counts` up to date with the output."""
        for token in output[self._counted_tokens :]:
            index = self._index_of_written.get(token)
            if index is None:
                self._index_of_written[token] = len(self.written_tokens)
                self.written_tokens.append(token)
                self.written_counts.append(1)
            else:
                self.written_counts[index] += 1
        self._counted_tokens = len(output)

    def prompt_tokens(self, device: torch.device) -> Tensor:
        """Return the distinct tokens of the prompt. They go to the device once, and stay there."""
        if self._prompt_tokens is None:
            distinct_tokens = np.fromiter(set(self._prompt), np.int64)
            self._prompt_tokens = to_device(distinct_tokens, device)
        return self._prompt_tokens


class _Places(NamedTuple):
    """Places in a step's logits. Both fields have one entry for each place."""

    rows: Tensor
    tokens: Tensor


def with_penalties(logits: Tensor, penalties_of_row: Mapping[int, Penalties]) -> Tensor:
    """Return a float32 copy of the logits (rows, vocabulary), with the biases and the penalties of these rows."""
    penalized = logits.to(torch.float32, copy=True)
    entries = penalties_of_row.items()
    _add_biases(penalized, {row: each for row, each in entries if each.biases})
    _penalize_repetition(penalized, {row: each for row, each in entries if each.factor != 1})
    _penalize_counts(penalized, {row: each for row, each in entries if each.frequency or each.presence})
    return penalized


def _add_biases(logits: Tensor, penalties_of_row: Mapping[int, Penalties]) -> None:
    if not penalties_of_row:
        return
    places = _places({row: each.biased_tokens for row, each in penalties_of_row.items()}, logits.device)
    biases = _joined([each.biases for each in penalties_of_row.values()], np.float32)
    logits[places.rows, places.tokens] += to_device(biases, logits.device)


def _penalize_repetition(logits: Tensor, penalties_of_row: Mapping[int, Penalties]) -> None:
    """Make each token of the prompt or the output less likely by the row's factor."""
    if not penalties_of_row:
        return
    device = logits.device
    prompts = [each.prompt_tokens(device) for each in penalties_of_row.values()]
    lengths = [prompt.numel() for prompt in prompts]
    row_numbers, repeats = to_device(np.array([list(penalties_of_row), lengths]), device)
    prompt_rows = row_numbers.repeat_interleave(repeats, output_size=sum(lengths))  # Without the size, it would wait.

    # A token that is in both is listed twice, which writes the same value twice.
    written = _places({row: each.written_tokens for row, each in penalties_of_row.items()}, device)
    rows = torch.cat([prompt_rows, written.rows])
    tokens = torch.cat([*prompts, written.tokens])

    factor_of_row = np.ones(len(logits), np.float32)
    factor_of_row[list(penalties_of_row)] = [each.factor for each in penalties_of_row.values()]
    factors = to_device(factor_of_row, device)[rows]
    seen = logits[rows, tokens]
    logits[rows, tokens] = torch.where(seen > 0, seen / factors, seen * factors)


def _penalize_counts(logits: Tensor, penalties_of_row: Mapping[int, Penalties]) -> None:
    """Subtract the frequency penalty and the presence penalty from the tokens of the output."""
    if not penalties_of_row:
        return
    penalties = penalties_of_row.values()
    lengths = [len(each.written_tokens) for each in penalties]
    frequencies = np.array([each.frequency for each in penalties], np.float32).repeat(lengths)
    presences = np.array([each.presence for each in penalties], np.float32).repeat(lengths)
    counts = _joined([each.written_counts for each in penalties], np.float32)

    places = _places({row: each.written_tokens for row, each in penalties_of_row.items()}, logits.device)
    logits[places.rows, places.tokens] -= to_device(counts * frequencies + presences, logits.device)


def _places(tokens_of_row: Mapping[int, "array[int]"], device: torch.device) -> _Places:
    lengths = list(map(len, tokens_of_row.values()))
    rows = np.repeat(list(tokens_of_row), lengths)
    tokens = _joined(list(tokens_of_row.values()), np.int64)
    return _Places(*to_device(np.stack([rows, tokens]), device))


def _joined(arrays: "list[array[Any]]", dtype: type) -> NDArray[Any]:
    """Return the arrays end to end. Joining their bytes is many times faster than `np.concatenate`."""
    return np.frombuffer(bytearray().join(arrays), dtype)
