"""The page: findings first, each claiming only what its figures show, and then what supports them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from ....engine.report.blocks import Block, Finding, Page, Section
from ....engine.report.groups import grouped
from ....engine.report.replies import reply_browser
from ....engine.report.runs import RunData
from ....engine.report.stats import SIGNIFICANCE, holm
from ....engine.report.usage import notices, usage_section
from ....engine.wording import counted
from ..release import cache_folder
from .best import best_table, overview_figure, recognized_figure
from .cells import Score
from .comparisons import Axis, Comparison, compare, comparison_tables
from .draws import seed_tables, shots_blocks
from .grid import Best, Grid, p_against_chance, read_grid
from .invalid import invalid_tables, loss_notices
from .paper import best_published_llm, paper_blocks
from .probabilities import probability_blocks
from .settings import heat_maps, settings_table, template_tables
from .strings import by_kind, corrected_tables, kind_tables, length_blocks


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


def flare_page(runs: Sequence[RunData]) -> Page:
    grid = read_grid(runs)
    comparisons = compare(grid)
    settings: list[Block] = [settings_table(grid)] if grid.prompted else []
    browser = reply_browser(runs, _axes(runs), ["gold", "predicted", "probability", "kind", "length", "finish_reason"])
    sections = [
        Section("Accuracy", [_conventions(grid), overview_figure(grid), best_table(grid), recognized_figure(grid)]),
        Section("Encodings and prompts", [*settings, *comparison_tables(comparisons), *template_tables(grid)]),
        Section("Every cell", heat_maps(grid)),
        Section("Strings", [*kind_tables(grid), *corrected_tables(grid), *length_blocks(grid)]),
        Section("Probabilities", probability_blocks(grid)),
        Section("Shots and seeds", [*shots_blocks(grid), *seed_tables(grid)]),
        Section("Invalid answers", invalid_tables(grid)),
        Section("Published", paper_blocks(grid)),
        Section("Replies", [browser]),
        usage_section(runs),
    ]
    sizes = f"{counted(len(grid.models), 'model')} on {counted(len(grid.languages), 'language')}."
    sources = [
        f"{', '.join(f'“{run.name}”' for run in alike)}, run on {data}" for data, alike in grouped(runs, _data).items()
    ]
    subtitle = f"{sizes} From {'; '.join(sources)}."
    caveats = [*notices(runs), *loss_notices(grid), *_data_notices(runs)]
    return Page("Formal languages in context", subtitle, caveats, findings(grid, comparisons), sections)


def _data(run: RunData) -> str:
    folder = run.manifest.config.get("data")
    own = run.manifest.config.get("own_language")
    if folder is None:
        data = "generated data, not FLaRe's published strings"
    else:
        data = (
            "FLaRe's published data"
            if Path(folder).name == cache_folder().name
            else f"the data in “{Path(folder).name}”"
        )
    if own:
        made = "generated " if folder and own["generated"] else ""
        data += f", with the {made}language {own['name']} ({own['definition']}, over {' '.join(own['alphabet'])})"
    return data + (", with near-miss negatives only" if run.manifest.config.get("negatives") == "near-miss" else "")


def _data_notices(runs: Sequence[RunData]) -> list[str]:
    found = []
    if len({(run.manifest.config.get("data") is None, run.manifest.config.get("negatives")) for run in runs}) > 1:
        found.append("These folders were run on different data, so their models' scores do not compare.")
    shares = {name: share for run in runs for name, share in run.manifest.config.get("familiar_tests", {}).items()}
    if shares:
        listed = ", ".join(f"{name} ({share:.0%})" for name, share in shares.items())
        found.append(f"Many test strings repeat an example or each other, so intervals are too narrow for: {listed}.")
    return found


def _conventions(grid: Grid) -> str:
    shots = {cell.model: cell.shots for cell in grid.main if cell.shots}
    distinct = set(shots.values())
    examples = ", ".join(
        map(str, distinct) if len(distinct) == 1 else (f"{n} for {model}" for model, n in shots.items())
    )
    conventions = (
        "Accuracy is over the answered strings, and a note such as “90 of 100” marks one that leaves some out. "
        "Brackets hold a 95% Wilson interval, which counts a string once however often it was asked. Seeds are pooled."
    )
    return f"{conventions} Examples, unless a table says otherwise: {examples}." if shots else conventions


def _axes(runs: Sequence[RunData]) -> list[str]:
    """The optional axes appear only where they vary."""
    tables = [model.rows for run in runs for model in run.models]
    varied = [axis for axis in ("template", "shots", "seed") if any(len(rows[axis].unique()) > 1 for rows in tables)]
    return ["language", "encoding", "prompt", *varied]
