"""The few sentences that open the page. Each claims only what its figures show."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from ....engine.report.blocks import Finding
from ....engine.report.stats import SIGNIFICANCE, holm
from ....engine.wording import counted
from .cells import Score
from .comparisons import Axis, Comparison
from .grid import Best, Grid, p_against_chance
from .paper import best_published_llm
from .strings import by_kind


def findings(grid: Grid, comparisons: Sequence[Comparison]) -> list[Finding]:
    answered = {model: _telling(list(bests.values())) for model, bests in grid.models.items()}
    candidates = [model for model in grid.prompted if answered[model]] or [m for m in answered if answered[m]]
    if not candidates:
        return [Finding("No test string has an answer", "The baselines need no model, and are shown below.")]
    # Means over different languages do not compare, so coverage comes first.
    leader = max(candidates, key=lambda model: (len(answered[model]), _mean(answered[model]).accuracy))
    found = [
        _against_chance(leader, answered[leader], len(candidates), len(grid.languages)),
        _against_baselines(grid, leader, answered[leader]),
        _recognized(grid),
        _effect("encoding", "More input tokens", comparisons),
        _effect("prompt", "Reasoning", comparisons),
        _near_misses(leader, answered[leader]),
    ]
    return [finding for finding in found if finding]


def _telling(bests: Sequence[Best]) -> list[Best]:
    """A language with a few answers would weigh as much in a mean as one with all."""
    return [best for best in bests if best.score.nearly_complete] or [best for best in bests if best.score.answered]


def _mean(bests: Sequence[Best]) -> Score:
    return Score.mean(best.score for best in bests)


def _against_chance(leader: str, bests: Sequence[Best], rivals: int, languages: int) -> Finding:
    """The leader was picked from its rivals, so each p-value is multiplied by their number."""
    mean = _mean(bests).value()
    who = f"{leader}, the leader of {rivals} models," if rivals > 1 else leader
    detail = (
        f"{who} averages {mean.text} {mean.interval_text} over {counted(len(bests), 'language')}, each at its best "
        f"setting. Coins given as many tries would average {fmean(best.chance for best in bests):.2f}."
    )
    if not any(best.score.nearly_complete for best in bests):
        verdict = "with no setting fully answered"
    elif p_against_chance(bests) * rivals >= SIGNIFICANCE:
        verdict = "not clearly above chance"
    else:
        verdict = "clearly above chance"
    if len(bests) < languages:
        detail += f" That leaves out {counted(languages - len(bests), 'language')} with too few answers."
    if len(bests) > 1:
        singly = sum(p * rivals < SIGNIFICANCE for p in holm([p_against_chance([best]) for best in bests]))
        detail += f" Languages that clearly beat the coins on their own: {singly or 'none'}."
    return Finding(f"Accuracy {mean.text}, {verdict}", detail)


def _against_baselines(grid: Grid, leader: str, bests: Sequence[Best]) -> Finding | None:
    baselines = {name: score.accuracy or 0 for name, score in grid.baselines_for(bests).items()}
    if not baselines:
        return None
    name = max(baselines, key=baselines.__getitem__)
    gap = round(round(_mean(bests).accuracy or 0, 2) - round(baselines[name], 2), 2)
    low, high = _mean(bests).interval or (0, 1)
    side = f"{abs(gap):.2f} {'above' if gap > 0 else 'below'}"
    standing = "About level with" if low <= baselines[name] <= high or not gap else side
    detail = f"With no LLM and the same examples, {name} averages {baselines[name]:.2f} on the same languages."
    if (tries := max(best.tries for best in bests)) > 1:
        detail += f" It has one try a language, where {leader} has the best of {tries}."
    paper = best_published_llm()
    if not grid.near_misses_only and all(best.cell.language in paper for best in bests):
        published = Score.mean(paper[best.cell.language] for best in bests)
        detail += f" The paper's best LLM for each averages {published.accuracy:.2f} (published data, best of 12)."
    if not _mean(bests).complete:
        detail += f" {leader} has answered only some of the strings."
    return Finding(f"{standing} the best cheap baseline", detail)


def _recognized(grid: Grid) -> Finding:
    found = [best for bests in grid.models.values() for best in bests.values() if best.recognized]
    languages = list(dict.fromkeys(best.cell.language for best in found))
    rule = "Recognized means that some model, in some setting, got every test string right"
    if not found:
        return Finding("No language is recognized", f"{rule}.")
    lucky = (
        " With so few strings, luck could do that."
        if any(p_against_chance([b]) * len(grid.languages) >= SIGNIFICANCE for b in found)
        else ""
    )
    headline = f"{len(languages)} of {counted(len(grid.languages), 'language')} recognized"
    return Finding(headline, f"{rule}: {', '.join(languages)}.{lucky}")


def _effect(axis: Axis, subject: str, comparisons: Sequence[Comparison]) -> Finding | None:
    relevant = [comparison for comparison in comparisons if comparison.axis == axis]
    if not relevant:
        return None
    verdicts = Counter(comparison.verdict for comparison in relevant)
    clear = " and ".join(
        f"{word} in {verdicts[v]}" for v, word in (("helps", "better"), ("hurts", "worse")) if verdicts[v]
    )
    tests = counted(len(relevant), "paired comparison")
    gains = sorted(comparison.test.difference for comparison in relevant)
    span = f"{gains[0]:+.3f}" if len(gains) == 1 else f"{gains[0]:+.3f} to {gains[-1]:+.3f}"
    return Finding(
        f"{subject}: {clear} of {tests}" if clear else f"{subject}: no clear effect",
        f"Accuracy changes by {span} on the same strings, in {tests}. Clear means p < {SIGNIFICANCE} after correction.",
    )


def _near_misses(leader: str, bests: Sequence[Best]) -> Finding | None:
    scores = {kind: score.accuracy for kind, score in by_kind(bests).items() if score.answered}
    if not scores.keys() >= {"positive", "near-miss", "random"}:
        return None
    return Finding(
        f"{scores['random']:.0%} of random strings rejected, {scores['near-miss']:.0%} of near-misses",
        f"{leader} accepts {scores['positive']:.0%} of members. Random strings are mostly easy to reject, so "
        "near-misses, which are members with a few edits, are the real test.",
    )
