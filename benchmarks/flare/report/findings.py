"""The headlines of the page. Each claims only what its tests show, and none has a figure from a partial cell."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from ....engine.report.blocks import Finding
from ....engine.report.groups import grouped
from ....engine.report.model_pairs import PARTIAL_QUALIFIER, ModelPair, pair_findings
from ....engine.report.stats import SIGNIFICANCE, UNREADABLE_VERDICT, holm
from ....engine.wording import counted
from .cells import Score
from .comparisons import Axis, Comparison
from .grid import Best, Grid, p_against_chance
from .paper import published_leader
from .rivals import Rivals
from .strings import scores_by_kind


def findings(grid: Grid, comparisons: Sequence[Comparison], rivals: Rivals) -> list[Finding]:
    """Return the findings, most of which are about the leading model. An LLM leads if any has a complete cell."""
    effects = [*_effect("encoding", "More input tokens", comparisons), *_effect("prompt", "Reasoning", comparisons)]
    model_pairs = [*pair_findings(rivals.llms, "strings"), *pair_findings(rivals.scratch, "strings")]

    candidates = [model for model in grid.llm_cells if _complete_bests(grid, model)]
    if not candidates:
        candidates = [model for model in grid.model_bests if _complete_bests(grid, model)]
    if not candidates:
        return [_nothing_complete(grid), *effects, *model_pairs]

    leader = max(candidates, key=lambda model: _rank(grid, model))
    return [
        _against_chance(grid, leader, len(candidates)),
        *_against_baselines(leader, rivals.baselines),
        *model_pairs,
        _recognized(grid),
        *effects,
        *_by_kind(grid, leader),
    ]


def _complete_bests(grid: Grid, model: str) -> list[Best]:
    """Return a model's best cell of each language in which it has a fully answered one."""
    return [best for best in grid.model_bests[model].values() if best.score.is_complete]


def _rank(grid: Grid, model: str) -> tuple[int, float]:
    """Rank by coverage before accuracy, since means over different languages do not compare."""
    bests = _complete_bests(grid, model)
    return len(bests), Score.mean(best.score for best in bests).accuracy_or_zero


def _nothing_complete(grid: Grid) -> Finding:
    answered = sum(cell.score.answered for cell in grid.main_cells)
    asked = sum(cell.score.asked for cell in grid.main_cells)
    if not answered:
        return Finding("No test string has an answer", "The baselines need no model, and are shown below.")
    return Finding(
        "No setting is fully answered",
        f"{answered:,} of {counted(asked, 'prompt')} have an answer. Those that fit a context are the short ones, so a "
        "part is no fair sample. “Every cell” has the partial scores.",
    )


def _against_chance(grid: Grid, leader: str, candidate_count: int) -> Finding:
    """Test the leader against coins. It was picked from the candidates, so p-values are multiplied by their number."""
    bests = _complete_bests(grid, leader)
    languages = list(grid.model_bests[leader])
    detail = _describe_mean(leader, bests, candidate_count)
    verdict = "not clearly above chance"
    if p_against_chance(bests) * candidate_count < SIGNIFICANCE:
        verdict = "clearly above chance"

    if len(bests) < len(languages):
        return Finding(f"Only {len(bests)} of {len(languages)} languages are fully answered; there, {verdict}", detail)

    published = published_leader(languages)
    if published and grid.is_like_the_paper:
        name, accuracy = published
        detail += f" The paper's best LLM on these languages, {name}, averages {accuracy:.2f} at the best of 12."

    headline = f"Accuracy {Score.mean(best.score for best in bests).value().text}"
    if leader in grid.models_on_generated_data:
        headline += " on generated strings"
    return Finding(f"{headline}, {verdict}", detail)


def _describe_mean(leader: str, bests: Sequence[Best], candidate_count: int) -> str:
    """Say what the leader averages, what coins would, and in how many single languages it beats them."""
    text = leader
    if candidate_count > 1:
        text += f", the leader of {candidate_count} models,"

    mean = Score.mean(best.score for best in bests).value()
    text += f" averages {mean.text} {mean.interval_text} over {counted(len(bests), 'language')}"
    max_tries = max(best.tries for best in bests)
    if max_tries > 1:
        text += f", each at the best of up to {max_tries} settings"
    text += f". Coins given as many tries would average {fmean(best.chance for best in bests):.2f}."

    if len(bests) > 1:
        p_values = holm([p_against_chance([best]) for best in bests])
        clear = [p for p in p_values if p * candidate_count < SIGNIFICANCE]
        text += f" Languages that clearly beat the coins on their own: {len(clear) or 'none'}."
    return text


def _against_baselines(leader: str, baseline_pairs: Sequence[ModelPair]) -> list[Finding]:
    """Judge each fully answered setting on its own, since the best of many would beat an equal baseline by luck."""
    complete_pairs = [pair for pair in baseline_pairs if pair.first == leader and not pair.is_short]
    by_setting = grouped(complete_pairs, lambda pair: pair.measure)
    if not by_setting:
        return []

    settings_above = 0
    settings_below = 0
    against_strongest = []
    for pairs in by_setting.values():
        if all(pair.ahead == leader for pair in pairs):
            settings_above += 1
        if any(pair.ahead == pair.second for pair in pairs):
            settings_below += 1
        against_strongest.append(min(pairs, key=lambda pair: pair.test.difference))

    if settings_above and len(by_setting) > 1:
        headline = f"Above every cheap baseline in {settings_above} of {len(by_setting)} settings"
    elif settings_above:
        headline = "Above every cheap baseline"
    elif settings_below == len(by_setting):
        headline = "Below a cheap baseline"
    else:
        headline = "Not clearly above the cheap baselines"

    best = max(against_strongest, key=lambda pair: pair.test.difference)
    baseline_score = best.first_score - best.test.difference
    detail = (
        f"At its best ({best.measure}), {leader} has {best.first_score:.2f} on {best.units:,} distinct strings. "
        f"With no LLM and the same examples, {best.second} has {baseline_score:.2f}."
    )
    return [Finding(headline, detail)]


def _recognized(grid: Grid) -> Finding:
    perfect: list[Best] = []
    for bests in grid.model_bests.values():
        perfect += [best for best in bests.values() if best.is_perfect]
    recognized = dict.fromkeys(best.cell.language for best in perfect if grid.recognizes(best))
    maybe_lucky = dict.fromkeys(best.cell.language for best in perfect if best.cell.language not in recognized)
    tested = {cell.language for cell in grid.main_cells if cell.score.is_complete}
    untested_count = len(grid.languages) - len(tested)

    detail = (
        "Recognized means that a model (not a baseline) got every test string right in some setting, under every seed"
    )
    if recognized:
        headline = f"{len(recognized)} of {counted(len(grid.languages), 'language')} recognized"
        detail += f": {', '.join(recognized)}."
    else:
        headline = "No language is recognized"
        detail += "."

    if maybe_lucky:
        detail += f" With so few strings, luck could do that, and so these do not count: {', '.join(maybe_lucky)}."
    if untested_count:
        detail += f" No setting is fully answered for {counted(untested_count, 'language')}."
    return Finding(headline, detail)


def _effect(axis: Axis, subject: str, all_comparisons: Sequence[Comparison]) -> list[Finding]:
    """Sum up the paired tests along one axis, if there are any."""
    comparisons = [comparison for comparison in all_comparisons if comparison.axis == axis]
    if not comparisons:
        return []
    tests = counted(len(comparisons), "paired comparison")
    pairs = sum(comparison.pairs for comparison in comparisons)
    pairs_asked = sum(comparison.pairs_asked for comparison in comparisons)

    verdicts = Counter(comparison.verdict for comparison in comparisons)
    clear_effects = []
    if verdicts["helps"]:
        clear_effects.append(f"better in {verdicts['helps']}")
    if verdicts["hurts"]:
        clear_effects.append(f"worse in {verdicts['hurts']}")

    if clear_effects:
        outcome = f"{' and '.join(clear_effects)} of {tests}"
        if pairs < pairs_asked:
            outcome += PARTIAL_QUALIFIER
    elif verdicts[UNREADABLE_VERDICT]:
        outcome = f"a difference that {UNREADABLE_VERDICT}"
    else:
        outcome = "no clear effect"

    gains = [comparison.test.difference for comparison in comparisons]
    span = f"{min(gains):+.3f}"
    if len(gains) > 1:
        span += f" to {max(gains):+.3f}"
    detail = (
        f"Accuracy changes by {span} on the same strings, in {tests}. Clear means p < {SIGNIFICANCE} after correction."
    )
    if pairs < pairs_asked:
        detail += f" Only {pairs:,} of {pairs_asked:,} pairs have both answers."
    return [Finding(f"{subject}: {outcome}", detail)]


def _by_kind(grid: Grid, leader: str) -> list[Finding]:
    """Give the leader's accuracy on each kind of string, if all its languages are complete and every kind occurs."""
    bests = _complete_bests(grid, leader)
    if len(bests) < len(grid.model_bests[leader]):
        return []
    accuracies = {kind: score.accuracy for kind, score in scores_by_kind(bests).items() if score.answered}
    if not accuracies.keys() >= {"positive", "near-miss", "random"}:
        return []

    finding = Finding(
        f"Right on {accuracies['positive']:.0%} of members, {accuracies['near-miss']:.0%} of near-misses and "
        f"{accuracies['random']:.0%} of random strings",
        f"{leader}, at each language's best setting. Random strings are mostly easy to reject, so near-misses, which "
        "are members with a few edits, are the real test.",
    )
    return [finding]
