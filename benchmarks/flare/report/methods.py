"""The methods section: the procedure and the statistics in words, and the references."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow.compute as pc

from ....engine.report.blocks import Section
from ....engine.report.methods import describe_decoding, methods_section
from ....engine.report.runs import ModelRun, RunData, statuses
from ....engine.wording import counted, listed
from ..encodings import TOKENS_PER_SYMBOL
from ..prompts import TEMPLATES
from ..release import cache_folder
from .grid import has_the_papers_examples

_ANSWER_SOURCES = {
    "immediate": "a single token (of a model that reasons, the first word of its answer)",
    "reasoning": "the last 0 or 1 in up to {max_tokens:,} tokens of reasoning, wherever it stands, as in the paper",
    "probability": "the two labels' probabilities, which the paper does not use",
}
_STATISTICS = (
    "An unintelligible answer counts as wrong. A best setting is chosen on the test strings, among fully answered "
    "ones, and is tested against the best of as many fair coins. Settings, models and baselines are compared on the "
    "same strings by exact two-sided sign-flip tests with the string as the unit, with Holm's correction at a level of "
    "0.05. Intervals are Wilson's, at 95%."
)
_PAPERS_CONTEXT = (
    "The paper caps its open models at 8,192 tokens, and does not say what became of the prompts that are longer."
)
_BIBTEX = """
@unpublished{anonymous-formal-languages,
  author = {Anonymous},
  title = {Which Formal Languages Can Large Language Models Learn In Context?},
  note = {Under double-blind review}
}

@inproceedings{butoi2025recognizers,
  author = {Butoi, Alexandra and Khalighinejad, Ghazal and Svete, Anej and
            Valvoda, Josef and Cotterell, Ryan and DuSell, Brian},
  title = {Training Neural Networks as Recognizers of Formal Languages},
  booktitle = {International Conference on Learning Representations},
  year = {2025}
}
"""


def methods(runs: Sequence[RunData]) -> Section:
    """Return the section whose text a user can copy into a paper."""
    return methods_section(runs, _describe_run, _STATISTICS, _BIBTEX)


def describe_data(run: RunData) -> str:
    """Return a phrase that says where a run's strings came from."""
    config = run.manifest.config
    folder = config.get("data")
    if folder is None:
        phrase = "generated data, not FLaRe's published strings"
    elif Path(folder).name == cache_folder().name or has_the_papers_examples(run):
        phrase = "FLaRe's published data"
    else:
        phrase = f"the data in “{Path(folder).name}”"

    own = config.get("own_language")
    if own:
        noun = "language"
        if folder and own["generated"]:
            noun = "generated language"
        phrase += f", with the {noun} {own['name']} ({own['definition']}, over {' '.join(own['alphabet'])})"
    if config.get("negatives") == "near-miss":
        phrase += ", with near-miss negatives only"
    return phrase


def _describe_run(run: RunData) -> str:
    config = run.manifest.config
    shot_counts = listed([str(shots) for shots in config["shots"]])
    sentences = [
        "We followed the study of formal-language recognition in context by Anonymous (under review), which builds on "
        f"FLaRe (Butoi et al., 2025), on {counted(len(config['languages']), 'language')}.",
        f"We used {describe_data(run)}.",
        f"A model saw {shot_counts} labelled examples of a language and labelled "
        f"{counted(config['tests'], 'test string')}, each split as evenly as can be between members and non-members.",
    ]
    if config["seeds"]:
        sentences.append(f"Each of {counted(len(config['seeds']), 'seed')} drew afresh the {listed(config['vary'])}.")

    trained = [model for model in run.models if model.job.identity.get("backend") == "scratch"]
    if len(trained) < len(run.models):
        sentences.append(_describe_prompts(run))
    sentences += _describe_unverified_words(run)

    with_context_limit = [model for model in run.models if model.job.context_limit]
    if with_context_limit:
        sentences.append(_PAPERS_CONTEXT)
        sentences += [_describe_context(model) for model in with_context_limit]
    sentences += [_describe_training(model) for model in trained]
    return " ".join(sentences)


def _describe_prompts(run: RunData) -> str:
    config = run.manifest.config
    sources = "; and ".join(f"from {_ANSWER_SOURCES[prompt].format(**config)}" for prompt in config["prompts"])
    return (
        f"Strings were encoded as {listed(config['encodings'])}, in prompts with the paper's layout. "
        f"{TEMPLATES.described(list(config['templates']))} Answers were read {sources}. "
        f"Decoding used {describe_decoding(run)}."
    )


def _describe_unverified_words(run: RunData) -> list[str]:
    """Name the models whose tokens per symbol are only assumed, because they had no tokenizer to count with."""
    if all(TOKENS_PER_SYMBOL[encoding] is None for encoding in run.manifest.config["encodings"]):
        return []

    labels = []
    for model in run.models:
        symbol_maps = model.job.draws["symbol_maps"].values()
        if not all(symbol_map["verified"] for symbol_map in symbol_maps):
            labels.append(model.job.model.label)
    if not labels:
        return []
    return [
        f"We had no tokenizer for {listed(labels)}, so symbols were written as common short words that were not "
        "checked to be one token each."
    ]


def _describe_context(model: ModelRun) -> str:
    """Say which context a model had, and what did not fit in it."""
    limit = f"{model.job.context_limit:,} tokens"
    if model.job.model.arguments.get("max_model_len"):
        context = f"We capped the context of {model.job.model.label} at {limit}"
    else:
        context = f"We gave {model.job.model.label} its full context of {limit}"

    overflow_count = statuses(model.rows)["context_overflow"]
    if not overflow_count:
        return f"{context}, and no prompt overflowed."
    overflows = model.rows.filter(pc.field("status") == "context_overflow")
    encodings = overflows["encoding"].unique().to_pylist()
    return (
        f"{context}. Of {counted(len(model.rows), 'prompt')}, {overflow_count:,} did not fit with room for the reply "
        f"(in {listed(encodings)}). None was shortened or counted as wrong, and a setting that has one gets no mean."
    )


def _describe_training(model: ModelRun) -> str:
    """Say how a transformer was trained. A job that followed another recipe has it in its record."""
    seed_count = len(model.rows["training_seed"].drop_null().unique())
    usual = f"as in FLaRe's training code, and we report the mean over {counted(seed_count, 'training seed')}"
    recipe = model.job.draws.get("training_recipe", usual)
    return f"A five-layer transformer was trained from scratch on 90% of the examples, {recipe}."
