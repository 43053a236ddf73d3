"""Training the transformer as FLaRe's training code does. No test string is seen here."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from random import Random

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from ..languages.language import String
from .network import Dropout, Recognizer, dropout
from .training_set import LabelledString, TrainingSet

MAX_EPOCHS = 1000
EXAMPLES_PER_CHECK = 10_000
"""How many training examples are seen between two checks of the validation loss."""

_VALIDATION_SHARE = 0.1
_MAX_GRADIENT_NORM = 5
# After this many checks without a lower loss, the learning rate is halved, and then the training stops.
_CHECKS_BEFORE_HALVING = 5
_CHECKS_BEFORE_STOPPING = 10


def train(training_set: TrainingSet, check_stop: Callable[[], None]) -> Recognizer:
    """Train a network, and return it as it was at its lowest validation loss.

    Args:
        training_set: The examples and the seeds. Every training seed holds out the same examples.
        check_stop: Called before each epoch. It raises to abandon the training.
    """
    split_seed = training_set.split_seed
    training, validation = hold_out(training_set.examples, Random(f"scratch split/{split_seed}"))

    # The examples are in the seed, so that each language draws its own learning rate and batch size.
    rng = Random(f"scratch run/{split_seed}/{training_set.training_seed}/{training_set.examples}")
    network = _new_network(training_set.alphabet, seed=rng.getrandbits(63))
    optimizer = torch.optim.Adam(network.parameters(), lr=10 ** rng.uniform(-4, -2), fused=True)
    drop = dropout(seed=rng.getrandbits(63))
    max_batch_tokens = rng.randint(128, 4096)

    best_network = network
    best_loss = math.inf
    checks_since_best = 0
    unchecked_examples = 0
    for epoch in range(1, MAX_EPOCHS + 1):
        check_stop()
        for batch in _shuffled_batches(training, max_batch_tokens, rng):
            optimizer.zero_grad()
            mean_loss(network, batch, drop).backward()
            nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
            optimizer.step()

        unchecked_examples += len(training)
        if unchecked_examples < EXAMPLES_PER_CHECK and epoch < MAX_EPOCHS:
            continue
        unchecked_examples %= EXAMPLES_PER_CHECK

        with torch.no_grad():
            loss = float(mean_loss(network, validation))
        if loss < best_loss:
            best_network = deepcopy(network)
            best_loss = loss
            checks_since_best = 0
        else:
            checks_since_best += 1

        if checks_since_best == _CHECKS_BEFORE_HALVING:
            optimizer.param_groups[0]["lr"] /= 2
        elif checks_since_best == _CHECKS_BEFORE_STOPPING:
            break
    return best_network


def hold_out(examples: Sequence[LabelledString], rng: Random) -> tuple[list[LabelledString], list[LabelledString]]:
    """Return the training and the validation examples. A tenth of each label is held out, and at least one."""
    training: list[LabelledString] = []
    validation: list[LabelledString] = []
    for wanted_label in (0, 1):
        with_label = [(label, string) for label, string in examples if label == wanted_label]
        rng.shuffle(with_label)
        held_count = max(1, round(_VALIDATION_SHARE * len(with_label)))
        validation += with_label[:held_count]
        training += with_label[held_count:]
    return training, validation


def mean_loss(network: Recognizer, examples: Sequence[LabelledString], drop: Dropout | None = None) -> Tensor:
    """Return the network's mean cross-entropy on some examples."""
    labels = torch.tensor([float(label) for label, _ in examples])
    strings = [string for _, string in examples]
    return binary_cross_entropy_with_logits(network(strings, drop), labels)


def _new_network(alphabet: String, seed: int) -> Recognizer:
    """Return a network whose weights are uniform in ±0.1, except in the norms and the output layer."""
    network = Recognizer(alphabet)
    generator = torch.Generator().manual_seed(seed)

    nn.init.uniform_(network.embedding.weight, -0.1, 0.1, generator)
    for module in network.modules():
        if isinstance(module, nn.Linear):
            for parameter in module.parameters():
                nn.init.uniform_(parameter, -0.1, 0.1, generator)

    nn.init.xavier_uniform_(network.output.weight, generator=generator)
    nn.init.zeros_(network.output.bias)
    return network


def _shuffled_batches(examples: Sequence[LabelledString], max_tokens: int, rng: Random) -> list[list[LabelledString]]:
    """Batch strings of similar length. Tokens are counted as if each string were as long as its batch's longest."""
    shuffled = rng.sample(examples, len(examples))
    shortest_first = sorted(shuffled, key=lambda example: len(example[1]))

    batches: list[list[LabelledString]] = [[]]
    for label, string in shortest_first:
        tokens_if_added = (len(batches[-1]) + 1) * len(string)
        if batches[-1] and tokens_if_added > max_tokens:
            batches.append([])
        batches[-1].append((label, string))
    return rng.sample(batches, len(batches))
