from random import Random

import pytest
import torch
from scripted import essence, items_of, run_study

from fanshot.backends import load
from fanshot.benchmarks.flare.scratch import backend, training
from fanshot.benchmarks.flare.scratch.task import Task
from fanshot.benchmarks.flare.scratch.training import Recognizer
from fanshot.benchmarks.flare.study import STUDY, Sweep
from fanshot.engine import UsageError
from fanshot.engine.errors import FatalError
from fanshot.engine.study import ONE_REPLY

TASK = Task(("0", "1"), 0, [(n % 2, (str(n % 2),) * (n // 2 + 1)) for n in range(20)])


def test_the_network_has_the_papers_size_and_ignores_padding():
    network = Recognizer(("0", "1")).eval()
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(64_000, rel=0.01)
    strings = [(), ("1", "0"), ("0", "1"), ("1",) * 30]
    alone = torch.cat([network([string]) for string in strings])
    assert torch.allclose(network(strings), alone, atol=1e-5)
    assert len(set(alone.tolist())) == 4


def test_a_tenth_of_each_label_is_held_out():
    examples = [(n % 2, (str(n),)) for n in range(100)]
    train, validation = training.split(examples, Random(0))
    assert sorted([*train, *validation]) == sorted(examples)
    assert [label for label, _ in validation] == [0] * 5 + [1] * 5


def test_the_run_with_the_least_validation_loss_is_kept(monkeypatch):
    monkeypatch.setattr(training, "_MOST_EPOCHS", 2)
    runs, train = [], training._train
    monkeypatch.setattr(training, "_train", lambda *arguments: runs.append(train(*arguments)) or runs[-1])
    best = training.best_of(TASK, 4, lambda: None)
    assert len({run.validation_loss for run in runs}) == 4
    _, validation = training.split(TASK.examples, Random("scratch split/0"))
    assert min(run.validation_loss for run in runs) == pytest.approx(training._loss(best.network, validation).item())


def test_it_learns_an_easy_language(monkeypatch):
    monkeypatch.setattr(training, "_MOST_EPOCHS", 30)
    network = training.best_of(TASK, 2, lambda: None).network
    assert (network([("0",) * 12, ("1",) * 12]).sigmoid() - torch.tensor([0, 1])).abs().max() < 0.2


async def test_it_resumes_without_training_a_language_again(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_MOST_EPOCHS", 2)
    items = list(Sweep(languages=["majority", "first"], shots=10, tests=4).training_items())
    whole = await run_study(tmp_path / "whole", STUDY, items, load("scratch:transformer-2"))
    assert all((row["probability"] > 0.5) == row["predicted"] for row in whole)

    trained = []

    def dying_at_the_second(task, *arguments):
        trained.append(task)
        if len(trained) == 2:
            raise FatalError("Killed.")
        return training.best_of(task, *arguments)

    monkeypatch.setattr(backend, "best_of", dying_at_the_second)
    with pytest.raises(FatalError):
        await run_study(tmp_path / "broken", STUDY, items, load("scratch:transformer-2"))
    assert essence(await run_study(tmp_path / "broken", STUDY, items, load("scratch:transformer-2"))) == essence(whole)
    assert len(trained) == 3


async def test_it_refuses_other_prompts(tmp_path):
    with pytest.raises(UsageError, match="read no prompts"):
        await run_study(tmp_path, ONE_REPLY, items_of(["Hello"]), load("scratch:transformer"))
