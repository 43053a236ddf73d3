"""The page of the report: the findings first, and then the sections that support them."""

from collections.abc import Sequence

from ....engine.report.blocks import Block, Page, Section
from ....engine.report.groups import grouped
from ....engine.report.model_pairs import confound_notices
from ....engine.report.replies import reply_browser
from ....engine.report.runs import RunData
from ....engine.report.usage import notices, usage_section
from ....engine.wording import counted
from ..data import generated_note
from .best import best_table, overview_figure, recognized_figure
from .comparisons import compare_settings, comparison_tables
from .draws import seed_tables, shots_blocks, training_tables
from .findings import findings
from .grid import Grid, read_grid
from .invalid import invalid_tables, loss_notices
from .methods import describe_data, methods
from .paper import paper_blocks
from .probabilities import probability_blocks
from .rivals import compare_rivals, rival_tables
from .settings import heat_maps, settings_table, template_tables
from .strings import corrected_tables, kind_tables, length_blocks

_OPTIONAL_AXES = ("template", "shots", "seed", "training_seed")
_BROWSER_DETAILS = ["gold", "predicted", "probability", "kind", "length", "finish_reason"]


def flare_page(runs: Sequence[RunData]) -> Page:
    """Build the report of one or more runs of the study. A section with no blocks is left out when it is written."""
    grid = read_grid(runs)
    comparisons = compare_settings(grid)
    rivals = compare_rivals(grid)

    setting_blocks: list[Block] = []
    if grid.llm_cells:
        setting_blocks = [settings_table(grid), *comparison_tables(comparisons), *template_tables(grid)]

    sections = [
        Section("Accuracy", [_conventions(grid), overview_figure(grid), best_table(grid), recognized_figure(grid)]),
        Section("Models", [*rival_tables(rivals), *training_tables(grid)]),
        Section("Encodings and prompts", setting_blocks),
        Section("Every cell", heat_maps(grid)),
        Section("Strings", [*kind_tables(grid), *corrected_tables(grid), *length_blocks(grid)]),
        Section("Probabilities", probability_blocks(grid)),
        Section("Shots and seeds", [*shots_blocks(grid), *seed_tables(grid)]),
        Section("Invalid answers", invalid_tables(grid)),
        Section("Published", paper_blocks(grid)),
        methods(runs),
        Section("Replies", [reply_browser(runs, _browser_axes(runs), _BROWSER_DETAILS)]),
        usage_section(runs),
    ]
    return Page(
        title="Formal languages in context",
        subtitle=_subtitle(grid, runs),
        notices=[*notices(runs), *loss_notices(grid), *_data_notices(runs)],
        findings=findings(grid, comparisons, rivals),
        sections=sections,
    )


def _subtitle(grid: Grid, runs: Sequence[RunData]) -> str:
    sources = []
    for data, data_runs in grouped(runs, describe_data).items():
        names = ", ".join(f"“{run.name}”" for run in data_runs)
        sources.append(f"{names}, run on {data}")

    models = counted(len(grid.model_bests), "model")
    languages = counted(len(grid.languages), "language")
    return f"{models} on {languages}. From {'; '.join(sources)}."


def _data_notices(runs: Sequence[RunData]) -> list[str]:
    """Warn of generated strings, of runs that do not compare, and of test strings that memory alone could answer."""
    messages = []
    kinds_of_data = set()
    familiar_shares = {}
    for run in runs:
        config = run.manifest.config
        messages += [f"“{run.name}”: {note}" for note in generated_note(config)]
        is_generated = config.get("data") is None
        kinds_of_data.add((is_generated, config.get("negatives")))
        familiar_shares.update(config.get("familiar_tests", {}))

    if len(kinds_of_data) > 1:
        messages.append("These folders were run on different data, so their models' scores do not compare.")
    messages += confound_notices(runs, "max_tokens", "temperature")
    if familiar_shares:
        shares = ", ".join(f"{language} ({share:.0%})" for language, share in familiar_shares.items())
        messages.append(f"Many test strings repeat an example or each other, so memory alone can score in: {shares}.")
    return messages


def _conventions(grid: Grid) -> str:
    """Return the paragraph that says how to read the page's figures."""
    text = (
        "Accuracy is over the answered strings, and a note such as “90 of 100” marks one that leaves some out. "
        "Brackets hold a 95% Wilson interval, which counts a string once however often it occurs. Seeds are pooled."
    )
    shots_by_model = {cell.model: cell.shots for cell in grid.main_cells if cell.shots}
    if not shots_by_model:
        return text

    shot_counts = set(shots_by_model.values())
    if len(shot_counts) == 1:
        examples = str(shot_counts.pop())
    else:
        examples = ", ".join(f"{shots} for {model}" for model, shots in shots_by_model.items())
    return f"{text} Examples, unless a table says otherwise: {examples}."


def _browser_axes(runs: Sequence[RunData]) -> list[str]:
    """Return the columns by which replies can be browsed. An optional axis appears only if it varies for a model."""
    tables = []
    for run in runs:
        tables += [model.rows for model in run.models]

    axes = ["language", "encoding", "prompt"]
    for axis in _OPTIONAL_AXES:
        if any(len(rows[axis].unique()) > 1 for rows in tables):
            axes.append(axis)
    return axes
