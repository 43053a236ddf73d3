"""The transformer of the paper's Appendix D.1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ..languages.language import String

WIDTH = 32
LAYERS = 5
HEADS = 8
DROPOUT_RATE = 0.1

_START_ID = 0
_PADDING_ID = 0
_STRINGS_PER_GROUP = 12

Dropout = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class _Group:
    """Some consecutive strings of a batch, each padded to the longest of them."""

    string_count: int
    padded_length: int


@dataclass(frozen=True)
class _PackedBatch:
    """Strings laid end to end. Each group is padded on its own, so sorting by length saves most of the padding."""

    token_ids: Tensor
    positional_encodings: Tensor
    """The sinusoidal encodings, of shape (tokens, width)."""
    groups: list[_Group]
    last_indices: Tensor
    """The index of each string's last token."""


class Recognizer(nn.Module):
    """A causal pre-norm transformer of five layers and about 64,000 parameters, with one logit at the last position."""

    def __init__(self, alphabet: String) -> None:
        super().__init__()
        self._symbol_ids = {symbol: number for number, symbol in enumerate(alphabet, start=_START_ID + 1)}
        self.embedding = nn.Embedding(len(alphabet) + 1, WIDTH)
        self.layers = nn.ModuleList(_Layer() for _ in range(LAYERS))
        self.norm = nn.LayerNorm(WIDTH)
        self.output = nn.Linear(WIDTH, 1)

    def forward(self, strings: Sequence[String], drop: Dropout | None = None) -> Tensor:
        """Return each string's log-odds of being a member. `drop` is the dropout to apply during training."""
        if drop is None:
            drop = nn.Identity()
        batch = self._pack(strings)

        hidden = drop(self.embedding(batch.token_ids) * math.sqrt(WIDTH) + batch.positional_encodings)
        for number, layer in enumerate(self.layers, start=1):
            hidden = layer(hidden, batch, drop, last_only=number == LAYERS)
        logits: Tensor = self.output(self.norm(hidden))
        return logits[:, 0]

    def _pack(self, strings: Sequence[String]) -> _PackedBatch:
        """Lay out a batch. Padding comes after a string, where causal attention never sees it."""
        token_ids: list[int] = []
        positions: list[int] = []
        groups = []
        last_indices = []
        for start in range(0, len(strings), _STRINGS_PER_GROUP):
            group_strings = strings[start : start + _STRINGS_PER_GROUP]
            longest = max(map(len, group_strings))
            groups.append(_Group(len(group_strings), padded_length=1 + longest))
            for string in group_strings:
                token_ids.append(_START_ID)
                token_ids += [self._symbol_ids[symbol] for symbol in string]
                last_indices.append(len(token_ids) - 1)
                token_ids += [_PADDING_ID] * (longest - len(string))
                positions += range(1 + longest)
        return _PackedBatch(torch.tensor(token_ids), _sinusoids(positions), groups, torch.tensor(last_indices))


def _sinusoids(positions: list[int]) -> Tensor:
    angles = torch.tensor(positions)[:, None] / 10_000 ** (torch.arange(0, WIDTH, 2) / WIDTH)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


class _Layer(nn.Module):
    """Self-attention (`project`, then `mix`) and a feed-forward block (`widen`, then `narrow`)."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.widen = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.ReLU())
        self.narrow = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, hidden: Tensor, batch: _PackedBatch, drop: Dropout, *, last_only: bool) -> Tensor:
        """Return the next hidden states: of every token, or with `last_only` of each string's last token."""
        group_sizes = [group.string_count * group.padded_length for group in batch.groups]
        projections = self.project(hidden).split(group_sizes)
        by_group = [_attend(projected, group, drop) for projected, group in zip(projections, batch.groups, strict=True)]
        attended = torch.cat(by_group)
        if last_only:
            hidden = hidden[batch.last_indices]
            attended = attended[batch.last_indices]

        hidden = hidden + drop(self.mix(attended))
        widened = drop(self.widen(hidden))
        output: Tensor = hidden + drop(self.narrow(widened))
        return output


def _attend(projected: Tensor, group: _Group, drop: Dropout) -> Tensor:
    """Apply causal attention within each string of a group. (tokens, 3 × width) becomes (tokens, width)."""
    length = group.padded_length
    by_head = projected.view(group.string_count, length, 3, HEADS, -1)
    # Each is (strings × heads, head size, positions). A head is so narrow that products are faster along the positions.
    query, key, value = by_head.permute(2, 0, 3, 4, 1).flatten(1, 2)

    causal_mask = torch.full((length, length), -math.inf).triu(1)
    scores = torch.baddbmm(causal_mask, query.mT, key, alpha=(WIDTH // HEADS) ** -0.5)
    weights = drop(scores.softmax(-1))
    attended = torch.bmm(value, weights.mT)
    return attended.view(group.string_count, WIDTH, length).mT.flatten(0, 1)


def dropout(seed: int) -> Dropout:
    """Return a seeded dropout that draws 16 bits for each value.

    torch's own generator would take a third of the training time.
    """
    generator = np.random.SFC64(seed)
    threshold = round(DROPOUT_RATE * 2**16)

    def drop(values: Tensor) -> Tensor:
        word_count = math.ceil(values.numel() / 4)  # A 64-bit word holds four draws.
        draws = generator.random_raw(word_count).view(np.uint16)[: values.numel()]
        scale = np.multiply(draws >= threshold, np.float32(1 / (1 - DROPOUT_RATE)))
        return values * torch.from_numpy(scale).view(values.shape)

    return drop
