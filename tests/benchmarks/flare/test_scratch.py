from random import Random

import pytest
import torch
from scripted import essence, items_of, run_study
from torch import nn

from fanshot.backends import load
from fanshot.benchmarks.flare.scratch import backend, training
from fanshot.benchmarks.flare.scratch.network import Recognizer, dropout
from fanshot.benchmarks.flare.scratch.training_set import TrainingSet
from fanshot.benchmarks.flare.study import STUDY, Sweep
from fanshot.engine import UsageError
from fanshot.engine.errors import FatalError
from fanshot.engine.study import ONE_REPLY

EASY = TrainingSet(("0", "1"), 0, [(n % 2, (str(n % 2),) * (n // 2 + 1)) for n in range(20)], 1)


def test_the_network_is_torchs_transformer_of_the_papers_size():
    network = Recognizer(("0", "1"))
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(64_000, rel=0.01)
    layers = [nn.TransformerEncoderLayer(32, 8, 128, 0, norm_first=True) for _ in range(5)]
    for ours, theirs in zip(network.layers, layers, strict=True):
        theirs.norm1, theirs.norm2, theirs.linear1 = ours.project[0], ours.widen[0], ours.widen[1]
        theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = ours.project[1].parameters()
        theirs.self_attn.out_proj, theirs.linear2 = ours.mix, ours.narrow

    def reference(string):
        ids = torch.tensor([0, *(int(symbol) + 1 for symbol in string)])
        angles = torch.arange(len(ids))[:, None] * 10_000 ** (-(torch.arange(32) // 2) / 16)
        hidden = network.embedding(ids) * 32**0.5 + torch.where(torch.arange(32) % 2 == 0, angles.sin(), angles.cos())
        for layer in layers:
            hidden = layer(hidden, nn.Transformer.generate_square_subsequent_mask(len(ids)))
        return network.output(network.norm(hidden[-1]))

    strings = [tuple(Random(length).choices("01", k=length)) for length in range(0, 30, 2)]
    assert torch.allclose(network(strings), torch.cat(list(map(reference, strings))), atol=1e-5)


def test_dropout_drops_a_tenth_and_keeps_the_mean():
    dropped = dropout(0)(torch.ones(333, 301))
    assert (float((dropped == 0).float().mean()), float(dropped.mean())) == pytest.approx((0.1, 1), abs=0.005)


def test_a_tenth_of_each_label_is_held_out():
    examples = [(n % 2, (str(n),)) for n in range(100)]
    train, validation = training.hold_out(examples, Random(0))
    assert sorted([*train, *validation]) == sorted(examples)
    assert [label for label, _ in validation] == [0] * 5 + [1] * 5


def test_validation_goes_by_examples_seen_and_the_best_check_is_kept(monkeypatch):
    checks, mean_loss = [], training.mean_loss

    def noting(network, examples, drop=None):
        loss = mean_loss(network, examples, drop)
        checks.extend([] if drop else [float(loss)])
        return loss

    monkeypatch.setattr(training, "mean_loss", noting)
    monkeypatch.setattr(training, "MAX_EPOCHS", 10)
    monkeypatch.setattr(training, "EXAMPLES_PER_CHECK", 50)
    trained = training.train(EASY, lambda: None)
    assert len(checks) == 4  # After 54, 108 and 162 examples, and at the end.
    _, validation = training.hold_out(EASY.examples, Random("scratch split/0"))
    assert mean_loss(trained, validation).item() == pytest.approx(min(checks))


def test_it_learns_an_easy_language(monkeypatch):
    monkeypatch.setattr(training, "MAX_EPOCHS", 60)
    network = training.train(EASY, lambda: None)
    assert (network([("0",) * 12, ("1",) * 12]) > 0).tolist() == [False, True]


async def test_each_seed_has_rows_and_a_resume_trains_none_again(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "MAX_EPOCHS", 2)
    items = list(Sweep(languages=["majority"], shots=10, tests=4).training_items([1, 2]))
    whole = await run_study(tmp_path / "whole", STUDY, items, load("scratch:transformer-2"))
    assert all((row["probability"] > 0.5) == row["predicted"] for row in whole)
    assert [row["training_seed"] for row in whole] == [1] * 4 + [2] * 4
    assert len({row["probability"] for row in whole}) == 8

    trained = []

    def dying_at_the_second(task, *arguments):
        trained.append(task)
        if len(trained) == 2:
            raise FatalError("Killed.")
        return training.train(task, *arguments)

    monkeypatch.setattr(backend, "train", dying_at_the_second)
    with pytest.raises(FatalError):
        await run_study(tmp_path / "broken", STUDY, items, load("scratch:transformer-2"))
    assert essence(await run_study(tmp_path / "broken", STUDY, items, load("scratch:transformer-3"))) == essence(whole)
    assert len(trained) == 3


async def test_it_refuses_other_prompts(tmp_path):
    with pytest.raises(UsageError, match="read no prompts"):
        await run_study(tmp_path, ONE_REPLY, items_of(["Hello"]), load("scratch:transformer"))
