from itertools import product

import numpy as np
import pytest
from scipy import stats as oracle

from fanshot.engine.report import stats


@pytest.mark.parametrize(("correct", "trials"), [(0, 10), (10, 10), (75, 100), (1, 1)])
def test_wilson_interval(correct, trials):
    expected = oracle.binomtest(correct, trials).proportion_ci(method="wilson")
    assert stats.wilson(correct / trials, trials) == pytest.approx(tuple(expected))


def test_best_of_n_equals_counting_every_outcome():
    bests = np.array(list(product((0, 1), repeat=12))).reshape(-1, 3, 4).sum(axis=2).max(axis=1)
    assert stats.chance_best_of(3, 4) == pytest.approx(bests.mean() / 4)
    assert [stats.best_of_p_value(k, [(3, 4)]) for k in range(5)] == pytest.approx(
        [(bests >= k).mean() for k in range(5)]
    )
    assert stats.best_of_p_value(4, [(3, 4), (1, 1)]) == pytest.approx((np.add.outer(bests, [0, 1]) >= 4).mean())
    assert stats.chance_best_of(12, 100) == pytest.approx(0.58, abs=0.005)


@pytest.mark.parametrize(("wins", "losses"), [(9, 2), (3, 3), (0, 7), (900, 1000)])
def test_one_pair_a_unit_is_mcnemars_test(wins, losses):
    gains = [1] * wins + [-1] * losses + [0] * 5
    test = stats.paired_test(gains, [1] * len(gains))
    assert test.p_value == pytest.approx(oracle.binomtest(wins, wins + losses).pvalue)
    assert test.interval == pytest.approx(oracle.norm.interval(0.95, np.mean(gains), oracle.sem(gains)))


def test_unequal_gains_equal_trying_every_sign():
    gains = [3, -1, 2, 2, 0, 1, -2, 4]
    totals = np.array(list(product((-1, 1), repeat=len(gains)))) @ gains
    assert stats.paired_test(gains, [4] * 8).p_value == pytest.approx((abs(totals) >= sum(gains)).mean())
    assert stats.paired_test([0, 0], [1, 1]).p_value == 1
    assert stats.paired_test([0] * 30, [1] * 30).interval == (-0.1, 0.1)


def test_holm_steps_down_and_keeps_the_order():
    assert stats.holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_scores_of_probabilities():
    probabilities, labels = [0.1, 0.5, 0.5, 1.0], [0, 0, 1, 1]
    assert stats.auc(probabilities, labels) == 3.5 / 4
    assert stats.auc(probabilities, [1] * 4) is None
    assert stats.brier(probabilities, labels) == pytest.approx(0.51 / 4)
    assert stats.reliability(probabilities, labels, bins=2) == [(0.1, 0, 1), pytest.approx((2 / 3, 2 / 3, 3))]


@pytest.mark.parametrize(
    "table", [[[46, 4], [34, 16]], [[0, 5], [5, 0]], [[3, 3], [3, 3]], [[73, 27], [0, 100]], [[0, 2], [0, 9]]]
)
def test_fishers_exact_test(table):
    assert stats.fisher(table) == pytest.approx(oracle.fisher_exact(table).pvalue)


@pytest.mark.parametrize(
    ("successes", "trials", "chance"), [(0, 10, 0.5), (11, 100, 1 / 16), (7, 7, 0.2), (1, 3, 0), (3, 3, 1)]
)
def test_binomial_tail(successes, trials, chance):
    assert stats.binomial_tail(successes, trials, chance) == pytest.approx(
        oracle.binom.sf(successes - 1, trials, chance)
    )


def test_the_bootstrap_interval_is_scipys_up_to_its_own_noise():
    shares = np.random.default_rng(1).binomial(8, 0.8, 60) / 8
    expected = oracle.bootstrap([shares], np.mean, method="percentile", rng=2).confidence_interval
    assert stats.bootstrap(shares) == pytest.approx(tuple(expected), abs=0.003)


def test_the_sign_flip_test_is_scipys():
    gains = [8, 4, -2, 0, 6, 6, -8, 2, 4]
    expected = oracle.permutation_test([gains], np.sum, permutation_type="samples", vectorized=True)
    assert stats.sign_flip(gains) == pytest.approx(expected.pvalue)


def test_kappa_on_a_worked_example():
    """They agree on 35 of 50, and chance gives (25 * 30 + 25 * 20) / 2500 = 0.5."""
    pairs = [(1, 1)] * 20 + [(1, 0)] * 5 + [(0, 1)] * 10 + [(0, 0)] * 15
    assert stats.cohens_kappa(*zip(*pairs, strict=True)) == pytest.approx((0.7 - 0.5) / (1 - 0.5))
    assert stats.cohens_kappa([1, 1], [1, 1]) is stats.cohens_kappa([], []) is None
