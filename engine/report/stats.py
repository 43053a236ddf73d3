"""The statistics of summaries and reports: intervals, chance levels, tests, and scores of probabilities.

SciPy and scikit-learn take a second or two to import, so each is imported inside the function that needs it. What
`fanshot status` needs (`wilson`, `bootstrap` and the paired test) uses NumPy alone.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

SIGNIFICANCE = 0.05
"""The level below which a p-value counts as a finding."""
UNREADABLE_VERDICT = "may be from unreadable replies"
"""The verdict on an effect that is not clear once the pairs with an unreadable reply are left out."""

_Z_95 = 1.959963984540054
_BOOTSTRAP_RESAMPLES = 10_000


# Intervals


def wilson(share: float, trials: float) -> tuple[float, float]:
    """Return the 95% Wilson interval of a proportion.

    `trials` may be a fractional, effective sample size, which SciPy's version does not accept.
    """
    weight = _Z_95**2 / trials
    centre = (share + weight / 2) / (1 + weight)
    half_width = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)

    # Rounding must not push the share out of its own interval.
    low = min(share, centre - half_width)
    high = max(share, centre + half_width)
    return max(0.0, low), min(1.0, high)


def bootstrap(values: Sequence[float]) -> tuple[float, float]:
    """Return the 95% percentile interval of the mean of independent values.

    The seed is fixed, so the same values give the same interval, in any order.
    """
    distinct_values, counts = np.unique(values, return_counts=True)
    rng = np.random.default_rng(0)
    resampled_counts = rng.multinomial(len(values), counts / len(values), _BOOTSTRAP_RESAMPLES)
    means = resampled_counts @ distinct_values / len(values)
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)


def ratio_interval(totals: NDArray[Any], sizes: NDArray[Any]) -> tuple[float, float]:
    """Return the 95% interval of `sum(totals) / sum(sizes)` over two or more independent units, by the delta method.

    Where every size is 1, it is Student's interval of the mean.
    """
    from scipy.special import stdtrit

    ratio = totals.sum() / sizes.sum()
    residuals = totals - ratio * sizes
    standard_error = residuals.std(ddof=1) / math.sqrt(len(totals)) / sizes.mean()
    half_width = stdtrit(len(totals) - 1, 0.975) * standard_error
    return float(ratio - half_width), float(ratio + half_width)


# The paired test


class PairedTest(NamedTuple):
    """The result of a paired test: a difference in accuracy, its 95% interval, and the two-sided p-value."""

    difference: float
    interval: tuple[float, float]
    p_value: float

    def verdict(self, adjusted_p: float, readable_gains: Sequence[int]) -> str:
        """Say whether the change helps, hurts or has no clear effect.

        An unreadable reply counts as wrong, so a change of format alone can look like an effect. The effect must
        therefore also be clear in `readable_gains`, which come from the pairs in which both replies could be read.
        """
        if adjusted_p >= SIGNIFICANCE:
            return "no clear effect"

        has_same_sign = sum(readable_gains) * self.difference > 0
        if not has_same_sign or sign_flip(readable_gains) >= SIGNIFICANCE:
            return UNREADABLE_VERDICT
        if self.difference > 0:
            return "helps"
        return "hurts"


class PairCounts:
    """Collects pairs of answers to the same question, for a paired test of two models or two settings.

    Pairs are grouped into units. Units must be independent of each other, but the pairs of one unit need not be: a
    unit may be a test string that is asked under several seeds.
    """

    def __init__(self) -> None:
        self._gains = Counter[Hashable]()
        self._readable_gains = Counter[Hashable]()
        self._pairs = Counter[Hashable]()

    def add(self, unit: Hashable, gain: int, *, pairs: int = 1, is_readable: bool = True) -> None:
        """Count one pair, or several, toward a unit.

        Args:
            unit: The independent unit that the pairs belong to.
            gain: The pairs won less the pairs lost. For one pair it is 1, 0 or -1.
            pairs: The number of pairs.
            is_readable: Whether the replies on both sides could be read.
        """
        self._gains[unit] += gain
        self._pairs[unit] += pairs
        if is_readable:
            self._readable_gains[unit] += gain

    @property
    def units(self) -> int:
        return len(self._pairs)

    @property
    def pairs(self) -> int:
        return self._pairs.total()

    @property
    def readable_gains(self) -> list[int]:
        """Each unit's gain over its readable pairs, for the test's `verdict`."""
        return list(self._readable_gains.values())

    def test(self) -> PairedTest:
        """Run the paired test. At least one pair must have been added."""
        return paired_test(list(self._gains.values()), list(self._pairs.values()))


def paired_test(gains: Sequence[int], pairs: Sequence[int]) -> PairedTest:
    """Compare two conditions over independent units.

    The p-value comes from flipping the sign of each unit's whole gain, so asking a unit again adds no false evidence.
    With one pair for each unit, this is McNemar's exact test. The interval is the normal one, with standard errors
    clustered by unit.

    Args:
        gains: For each unit, the pairs won less the pairs lost.
        pairs: For each unit, the number of pairs.
    """
    units = len(gains)
    difference = sum(gains) / sum(pairs)
    residuals = np.asarray(gains) - difference * np.asarray(pairs)

    if units > 1 and residuals.any():
        half_width = _Z_95 * math.sqrt(units / (units - 1) * np.sum(residuals**2)) / sum(pairs)
    else:
        # Units that all agree show no spread. The rule of three bounds what they may hide.
        half_width = 3 / units

    low = max(-1.0, difference - half_width)
    high = min(1.0, difference + half_width)
    return PairedTest(difference, (low, high), sign_flip(gains))


def sign_flip(gains: Sequence[int]) -> float:
    """Return the exact two-sided p-value for the hypothesis that each gain was as likely to be a loss.

    SciPy's permutation test is exact only for a few units, because it tries every choice of signs. This one convolves
    binomial distributions, and stays exact for thousands.
    """
    divisor = math.gcd(*gains) or 1
    reduced_gains = [gain // divisor for gain in gains if gain]

    # masses[n] is the probability that the gains which come out positive add up to n.
    masses = np.ones(1)
    for size, count in Counter(map(abs, reduced_gains)).items():
        masses_of_size = np.zeros(size * count + 1)
        masses_of_size[::size] = _fair_coin_masses(count)
        masses = np.convolve(masses, masses_of_size)

    total_won = sum(gain for gain in reduced_gains if gain > 0)
    total_lost = -sum(gain for gain in reduced_gains if gain < 0)
    one_tail = float(masses[: min(total_won, total_lost) + 1].sum())
    return min(1.0, 2 * one_tail)


# Several tests at once


@dataclass(frozen=True, kw_only=True)
class PairedComparison:
    """The base of a comparison that belongs to a family of paired tests. Holm's correction sets `adjusted_p`."""

    test: PairedTest
    adjusted_p: float = 1.0


ComparedT = TypeVar("ComparedT", bound=PairedComparison)


def holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values adjusted by Holm's method, in the order given.

    If the adjusted values are held to a level, the chance of any false finding among them is at most that level.
    """
    adjusted = [0.0] * len(p_values)
    smallest_first = sorted(range(len(p_values)), key=lambda index: p_values[index])
    running_max = 0.0
    for rank, index in enumerate(smallest_first):
        scaled = (len(p_values) - rank) * p_values[index]
        running_max = max(running_max, min(1.0, scaled))
        adjusted[index] = running_max
    return adjusted


def holm_corrected(family: Iterable[ComparedT | None]) -> list[ComparedT]:
    """Return the comparisons with their p-values adjusted by Holm's method, leaving out each None."""
    comparisons = [comparison for comparison in family if comparison is not None]
    adjusted = holm([comparison.test.p_value for comparison in comparisons])
    return [replace(comparison, adjusted_p=p) for comparison, p in zip(comparisons, adjusted, strict=True)]


# Tests against chance, and between independent groups


def fisher(table: Sequence[Sequence[int]]) -> float:
    """Return Fisher's exact two-sided p-value for two groups, each given as (successes, failures)."""
    from scipy.stats import fisher_exact

    return float(fisher_exact(table).pvalue)


def binomial_tail(successes: int, trials: int, chance: float) -> float:
    """Return the probability of at least `successes` in `trials` independent trials."""
    from scipy.stats import binom

    return float(binom.sf(successes - 1, trials, chance))


def poisson_binomial_tail(successes: int, chances: Iterable[float]) -> float:
    """Return the probability of at least `successes` in independent trials that each have their own chance."""
    masses = np.ones(1)
    for chance in chances:
        masses = np.convolve(masses, [1 - chance, chance])
    return min(1.0, float(masses[successes:].sum()))


def chance_best_of(tries: int, trials: int) -> float:
    """Return the expected accuracy of the best of `tries` fair coins, each tossed `trials` times."""
    best_is_at_most = np.cumsum(_fair_coin_masses(trials)) ** tries
    expected_best = np.sum(1 - best_is_at_most[:-1])
    return float(expected_best / trials)


def best_of_p_value(correct: int, contests: Sequence[tuple[int, int]]) -> float:
    """Return the probability that guessing gets at least `correct` right in all, if only the best try counts.

    Each contest is (tries, trials): that many fair coins are tossed `trials` times each, and the best one counts.
    """
    total_masses = np.ones(1)
    for tries, trials in contests:
        best_is_at_most = np.cumsum(_fair_coin_masses(trials)) ** tries
        best_masses = np.diff(best_is_at_most, prepend=0)
        total_masses = np.convolve(total_masses, best_masses)
    return min(1.0, float(total_masses[correct:].sum()))


def _fair_coin_masses(tosses: int) -> NDArray[np.float64]:
    """Return the probability of each number of heads, from 0 to `tosses`."""
    log_factorials = np.array([math.lgamma(count + 1) for count in range(tosses + 1)])
    log_combinations = log_factorials[-1] - log_factorials - log_factorials[::-1]
    return np.asarray(np.exp(log_combinations - tosses * math.log(2)))


# Agreement, and scores of probabilities


def cohens_kappa(first: Sequence[Hashable], second: Sequence[Hashable]) -> float | None:
    """Return two coders' agreement beyond chance, or None if they used fewer than two codes between them."""
    from sklearn.metrics import cohen_kappa_score

    codes = list(dict.fromkeys([*first, *second]))
    if len(codes) < 2:
        return None

    # scikit-learn sorts the codes, which fails if their types differ, so it is given their numbers.
    first_numbers = [codes.index(code) for code in first]
    second_numbers = [codes.index(code) for code in second]
    return float(cohen_kappa_score(first_numbers, second_numbers))


def auc(probabilities: Sequence[float], labels: Sequence[int]) -> float | None:
    """Return the area under the ROC curve, or None unless the labels include both 0 and 1."""
    from sklearn.metrics import roc_auc_score

    if len(set(labels)) < 2:
        return None
    return float(roc_auc_score(labels, probabilities))


def brier(probabilities: Sequence[float], labels: Sequence[int]) -> float:
    """Return the Brier score: the mean squared error of the probabilities of label 1."""
    from sklearn.metrics import brier_score_loss

    return float(brier_score_loss(labels, probabilities, pos_label=1))


class ReliabilityBin(NamedTuple):
    """One point of a calibration curve."""

    mean_probability: float
    positive_share: float
    size: int


def reliability(probabilities: Sequence[float], labels: Sequence[int], bins: int = 10) -> list[ReliabilityBin]:
    """Return the calibration curve over bins of equal width, leaving out the empty ones."""
    scores = np.asarray(probabilities)
    gold = np.asarray(labels)
    bin_numbers = np.minimum((scores * bins).astype(int), bins - 1)

    curve = []
    for number in np.unique(bin_numbers):
        in_bin = bin_numbers == number
        curve.append(ReliabilityBin(float(scores[in_bin].mean()), float(gold[in_bin].mean()), int(in_bin.sum())))
    return curve
