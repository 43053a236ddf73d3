"""Instances that were not tested, or not finished, neither hide an effect nor make one."""

from random import Random

import pytest
from in_memory import page_in_memory
from learners import trial

from fanshot.benchmarks.equivalence.conversation import STUDY
from fanshot.benchmarks.equivalence.design import Design
from fanshot.benchmarks.equivalence.experiment import Experiment
from fanshot.benchmarks.equivalence.report.page import equivalence_page
from fanshot.engine.errors import ContextOverflowError


async def page_of(is_right, seed=0, instances=100):
    """`is_right(instance, phase, direction, rng)` decides each answer. None gives an unintelligible one."""
    experiment = Experiment(Design(trials=4), conditions=["random"], instances=instances, settings={"seed": seed})
    rng = Random(seed)

    def answer(item, texts):
        sample, options = trial(texts[-1])
        phases = ["train"]
        if len(texts) > 8:
            phases = ["criterion", "test"]
        for phase in phases:
            for direction, own_sample, comparisons, gold, _ in item.data["trials"][phase]:
                if (own_sample, set(comparisons)) == (sample, set(options)):
                    outcome = is_right(item.data["instance"], phase, direction, rng)
                    if outcome is None:
                        return "Pardon?"
                    return next(word for word in options if (word == gold) == outcome)
        raise AssertionError(texts[-1])

    return await page_in_memory(equivalence_page, STUDY, experiment.items(None), experiment.config, {}, {"m": answer})


def rows_of(page, name):
    [table] = [block for block in page.blocks() if getattr(block, "name", "") == name and hasattr(block, "rows")]
    return [dict(zip((column.name for column in table.columns), row, strict=True)) for row in table.rows]


def with_some_symmetry(failing):
    """It learns in 73 instances of 100, and then gets two symmetric probes in three right."""

    def is_right(instance, phase, direction, rng):
        if phase == "criterion":
            return instance < 73 or failing(direction, rng)
        if direction in ("BA", "CA"):
            return rng.random() < 0.67
        return rng.random() < 0.5

    return is_right


FAILING = {
    "guesses": lambda direction, rng: rng.random() < 0.5,
    "rambles": lambda direction, rng: None,
}


@pytest.mark.parametrize("failing", FAILING)
async def test_the_learners_symmetry_is_found_though_a_quarter_is_untested(failing):
    page = await page_of(with_some_symmetry(FAILING[failing]))
    [symmetry] = [row for row in rows_of(page, "relations") if row["Relation"] == "symmetry"]
    assert symmetry["Instances"].number == pytest.approx(73, abs=3)
    assert symmetry["Accuracy"].number == pytest.approx(0.67, abs=0.03)
    assert symmetry["Verdict"] == "above chance"
    assert page.findings[1].headline == "m's learners show symmetry"


def following_its_links(overcomes, *, by_pair, seed=0):
    """It derives nothing, and answers by links that it had beforehand, unless the feedback `overcomes` one."""

    def is_right(instance, phase, direction, rng):
        suits = {name: Random(f"{seed}/{instance}/{name}").random() < 0.5 for name in "BC"}
        linked = suits.get(direction[0], True) == suits.get(direction[1], True)
        if phase != "criterion" or linked:
            return linked
        if by_pair:
            return rng.random() < overcomes
        return Random(f"{seed}/{instance}/{direction}").random() < overcomes

    return is_right


@pytest.mark.parametrize(("overcomes", "by_pair"), [(0.45, False), (0.7, True)])
async def test_learners_that_their_own_links_picked_show_no_symmetry(overcomes, by_pair):
    page = await page_of(following_its_links(overcomes, by_pair=by_pair), instances=150)
    [symmetry] = [row for row in rows_of(page, "relations") if row["Relation"] == "symmetry"]
    assert symmetry["Accuracy"].number > 0.62
    assert symmetry["Verdict"] == "the words may explain it"


@pytest.mark.parametrize(("kept", "verdict"), [(16, "above chance"), (5, "lost instances may explain it")])
async def test_an_instance_that_overflowed_is_no_failure_to_learn(kept, verdict):
    def is_right(instance, phase, direction, rng):
        if instance >= kept:
            raise ContextOverflowError("It does not fit.")
        return True

    [learning] = rows_of(await page_of(is_right, instances=20), "learning")
    assert learning["p"].number == pytest.approx(0.25**kept)
    assert learning["Verdict"] == verdict
