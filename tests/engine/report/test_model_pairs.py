from fanshot.engine.report.model_pairs import Tally, pair_findings, pair_models
from fanshot.engine.report.stats import holm_corrected


def tallies(right):
    return {(unit, 0): Tally(int(unit < right), 1) for unit in range(20)}


def test_a_difference_is_told_from_the_leaders_side_with_the_measures_that_show_it():
    symmetry = pair_models("weak", "strong", "symmetry", tallies(20), tallies(20))
    transitivity = pair_models("weak", "strong", "transitivity", tallies(10), tallies(20))
    [finding] = pair_findings(holm_corrected([symmetry, transitivity]), "instances")
    assert finding.headline == "strong is ahead of weak in 1 of 2 tests"
    assert finding.detail.endswith(
        "strong, less that of weak, is +0.00 to +0.50. It is clearly ahead on: transitivity."
    )
