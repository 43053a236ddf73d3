"""The Methods section: a paragraph for each run, and the references as BibTeX, to paste into a paper."""

from collections.abc import Callable, Sequence

from ..wording import listed
from .blocks import Passage, Section
from .runs import ModelRun, RunData, count_replied, dropped_settings, statuses

_REVISION_CHARACTERS = 12


def methods_section(runs: Sequence[RunData], procedure: Callable[[RunData], str], tests: str, bibtex: str) -> Section:
    """Return the Methods section of a study's report.

    Args:
        runs: The runs on the page.
        procedure: Describes the study as one run carried it out. A description of the run's models is added to it.
        tests: A paragraph on the page's statistics.
        bibtex: The references.
    """
    paragraphs = [f"{procedure(run)} {_describe_models(run)}" for run in runs]
    methods = Passage("methods.txt", "Methods, to paste", "\n\n".join([*paragraphs, tests]))
    references = Passage("references.bib", "References", bibtex.strip())
    return Section("Methods", [methods, references])


def describe_decoding(run: RunData) -> str:
    """Return a run's sampling settings in words, such as `temperature 0.2 and seed 42`."""
    config = run.manifest.config
    settings = [f"temperature {config.get('temperature') or 0:g}"]
    for name in ("top_p", "top_k", "min_p", "seed"):
        if config.get(name) is not None:
            settings.append(f"{name.replace('_', '-')} {config[name]}")
    return listed(settings)


def _describe_models(run: RunData) -> str:
    version = f"fanshot {run.manifest.versions.get('fanshot', '')}".strip()
    names = [_name_with_pins(model) for model in run.models]
    sentences = [f"We ran {listed(names)} with {version}."]
    for model in run.models:
        sentences += _describe_shortfalls(model)
    return " ".join(sentences)


def _name_with_pins(model: ModelRun) -> str:
    """Return a model's label, with its revision and precision where they are known."""
    pins = model.job.model.pins
    details = []
    if pins.get("revision"):
        details.append(f"revision {str(pins['revision'])[:_REVISION_CHARACTERS]}")
    if pins.get("dtype"):
        details.append(str(pins["dtype"]))

    if not details:
        return model.job.model.label
    return f"{model.job.model.label} ({', '.join(details)})"


def _describe_shortfalls(model: ModelRun) -> list[str]:
    """Return a sentence for each way in which a model's run fell short of the procedure."""
    label = model.job.model.label
    sentences = []

    missing = len(model.rows) - count_replied(statuses(model.rows))
    if missing:
        sentences.append(f"{missing:,} of the {len(model.rows):,} rows of {label} have no reply, and are left out.")

    dropped = dropped_settings(model.rows)
    if dropped:
        sentences.append(f"{label} does not take {listed(dropped)}, and ran without.")
    return sentences
