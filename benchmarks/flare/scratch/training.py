"""The paper's transformer, and its training: several are trained and the best is kept. No test string is seen here."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, scaled_dot_product_attention

from ..languages.language import String
from .task import Task

WIDTH, LAYERS, HEADS, DROPOUT = 32, 5, 8, 0.1
_VALIDATION_SHARE = 0.1
_BATCH_STRINGS = 16
_CLIP_NORM = 5
_LEAST_GAIN = 1e-3
_HALVE_AFTER, _STOP_AFTER, _MOST_EPOCHS = 5, 10, 200


class Recognizer(nn.Module):
    """A causal pre-norm transformer of five layers and about 64,000 parameters, with one logit at the last position."""

    def __init__(self, alphabet: String) -> None:
        super().__init__()
        self._ids = {symbol: number for number, symbol in enumerate(alphabet, start=1)}  # 0 is the BOS.
        self.embedding = nn.Embedding(len(alphabet) + 1, WIDTH)
        self.layers = nn.Sequential(nn.Dropout(DROPOUT), *(_Layer() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, 1)
        # Once scaled, a symbol weighs as much as its position. Much less, and training stops before it is noticed.
        nn.init.normal_(self.embedding.weight, std=WIDTH**-0.5)
        for linear in self.modules():
            if isinstance(linear, nn.Linear):
                nn.init.xavier_uniform_(linear.weight)
                nn.init.uniform_(linear.bias, -0.1, 0.1)

    def forward(self, strings: Sequence[String]) -> Tensor:
        """Each string's log-odds of membership. Padding follows a string, where causal attention never sees it."""
        width = 1 + max(map(len, strings))
        ids = torch.tensor([[0, *map(self._ids.__getitem__, s), *[0] * (width - 1 - len(s))] for s in strings])
        hidden = self.layers(self.embedding(ids) * math.sqrt(WIDTH) + _positions(width))
        logits: Tensor = self.head(hidden[range(len(strings)), [len(string) for string in strings]])
        return logits[:, 0]


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.mix = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(DROPOUT))
        self.feed_forward = nn.Sequential(
            *(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.ReLU(), nn.Dropout(DROPOUT)),
            *(nn.Linear(4 * WIDTH, WIDTH), nn.Dropout(DROPOUT)),
        )

    def forward(self, hidden: Tensor) -> Tensor:
        # (3, strings, heads, positions, head size)
        query, key, value = self.project(hidden).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(query, key, value, dropout_p=DROPOUT * self.training, is_causal=True)
        hidden = hidden + self.mix(attended.transpose(1, 2).flatten(2))
        output: Tensor = hidden + self.feed_forward(hidden)
        return output


def _positions(length: int) -> Tensor:
    angles = torch.arange(length)[:, None] / 10_000 ** (torch.arange(0, WIDTH, 2) / WIDTH)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


Examples = Sequence[tuple[int, String]]


@dataclass(frozen=True)
class Trained:
    network: Recognizer
    validation_loss: float


def best_of(task: Task, runs: int, check_stop: Callable[[], None]) -> Trained:
    """Every run has the same validation set, so that their losses compare."""
    training, validation = split(task.examples, Random(f"scratch split/{task.seed}"))
    seeds = (Random(f"scratch run/{task.seed}/{run}") for run in range(runs))
    trained = (_train(task.alphabet, training, validation, rng, check_stop) for rng in seeds)
    return min(trained, key=lambda result: result.validation_loss)


def split(examples: Examples, rng: Random) -> tuple[Examples, Examples]:
    """90/10 within each label."""
    training: list[tuple[int, String]] = []
    validation: list[tuple[int, String]] = []
    for label in (0, 1):
        alike = [example for example in examples if example[0] == label]
        rng.shuffle(alike)
        held = max(1, round(_VALIDATION_SHARE * len(alike)))
        training, validation = training + alike[held:], validation + alike[:held]
    return training, validation


def _train(
    alphabet: String, training: Examples, validation: Examples, rng: Random, check_stop: Callable[[], None]
) -> Trained:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(rng.getrandbits(63))
        network = Recognizer(alphabet)
        optimizer = torch.optim.Adam(network.parameters(), lr=10 ** rng.uniform(-4, -2), fused=True)
        best, stale_epochs = Trained(network, math.inf), 0
        for _ in range(_MOST_EPOCHS):
            check_stop()
            _run_epoch(network, optimizer, training, rng)
            with torch.no_grad():
                loss = float(_loss(network.eval(), validation))
            stale_epochs = 0 if loss < best.validation_loss - _LEAST_GAIN else stale_epochs + 1
            if stale_epochs == 0:
                best = Trained(deepcopy(network), loss)
            elif stale_epochs == _HALVE_AFTER:
                optimizer.param_groups[0]["lr"] /= 2
            elif stale_epochs == _STOP_AFTER:
                break
    return best


def _run_epoch(network: Recognizer, optimizer: torch.optim.Optimizer, training: Examples, rng: Random) -> None:
    """A batch holds strings of like length, which saves half the work that padding would take."""
    ordered = sorted(rng.sample(training, len(training)), key=lambda example: len(example[1]))
    batches = [ordered[start : start + _BATCH_STRINGS] for start in range(0, len(ordered), _BATCH_STRINGS)]
    for batch in rng.sample(batches, len(batches)):
        optimizer.zero_grad()
        _loss(network.train(), batch).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), _CLIP_NORM)
        optimizer.step()


def _loss(network: Recognizer, examples: Examples) -> Tensor:
    labels = torch.tensor([float(label) for label, _ in examples])
    return binary_cross_entropy_with_logits(network([string for _, string in examples]), labels)
