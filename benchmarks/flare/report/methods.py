"""The procedure and the statistics in words, and the references."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow.compute as pc

from ....engine.report.blocks import Section
from ....engine.report.methods import decoding, methods_section
from ....engine.report.runs import ModelRun, RunData, statuses
from ....engine.wording import counted, listed
from ..encodings import TOKENS_PER_SYMBOL
from ..prompts import TEMPLATES
from ..release import cache_folder
from .grid import has_the_papers_examples

_PROMPTS = {
    "immediate": "a single token (of a model that reasons, the first word of its answer)",
    "reasoning": "the last 0 or 1 in up to {max_tokens:,} tokens of reasoning, wherever it stands, as in the paper",
    "probability": "the two labels' probabilities, which the paper does not use",
}
_TESTS = (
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
    return methods_section(runs, _methods, _TESTS, _BIBTEX)


def data_of(run: RunData) -> str:
    folder, own = run.manifest.config.get("data"), run.manifest.config.get("own_language")
    if folder is None:
        data = "generated data, not FLaRe's published strings"
    elif Path(folder).name == cache_folder().name or has_the_papers_examples(run):
        data = "FLaRe's published data"
    else:
        data = f"the data in “{Path(folder).name}”"
    if own:
        made = "generated " if folder and own["generated"] else ""
        data += f", with the {made}language {own['name']} ({own['definition']}, over {' '.join(own['alphabet'])})"
    return data + (", with near-miss negatives only" if run.manifest.config.get("negatives") == "near-miss" else "")


def _context(model: ModelRun) -> str:
    """Say which context a model had, and what did not fit it."""
    limit = f"{model.job.context_limit:,} tokens"
    if model.job.model.arguments.get("max_model_len"):
        context = f"We capped the context of {model.job.model.label} at {limit}"
    else:
        context = f"We gave {model.job.model.label} its full context of {limit}"
    overflowed = statuses(model.rows)["context_overflow"]
    if not overflowed:
        return f"{context}, and no prompt overflowed."
    rows = model.rows.filter(pc.field("status") == "context_overflow")
    encodings = rows["encoding"].unique().to_pylist()
    return (
        f"{context}. Of {counted(len(model.rows), 'prompt')}, {overflowed:,} did not fit with room for the reply (in "
        f"{listed(encodings)}). None was shortened or counted as wrong, and a setting that has one gets no mean."
    )


def _unverified_words(run: RunData) -> list[str]:
    """Name the models for which the tokens a symbol are assumed, because they had no tokenizer to count with."""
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


def _methods(run: RunData) -> str:
    config = run.manifest.config
    sentences = [
        "We followed the study of formal-language recognition in context by Anonymous (under review), which builds on "
        f"FLaRe (Butoi et al., 2025), on {counted(len(config['languages']), 'language')}. We used {data_of(run)}.",
        f"A model saw {listed(list(map(str, config['shots'])))} labelled examples of a language and labelled "
        f"{counted(config['tests'], 'test string')}, each split as evenly as can be between members and non-members.",
    ]
    if config["seeds"]:
        sentences.append(f"Each of {counted(len(config['seeds']), 'seed')} drew afresh the {listed(config['vary'])}.")
    trained = [model for model in run.models if model.job.identity.get("backend") == "scratch"]
    if len(trained) < len(run.models):
        asked = "; and ".join(f"from {_PROMPTS[prompt].format(**config)}" for prompt in config["prompts"])
        sentences.append(
            f"Strings were encoded as {listed(config['encodings'])}, in prompts with the paper's layout. "
            f"{TEMPLATES.described(list(config['templates']))} Answers were read {asked}. "
            f"Decoding used {decoding(run)}."
        )
    sentences += _unverified_words(run)
    limited = [model for model in run.models if model.job.context_limit]
    if limited:
        sentences.append(_PAPERS_CONTEXT)
        sentences += map(_context, limited)
    for model in trained:
        seeds = len(model.rows["training_seed"].drop_null().unique())
        recipe = (
            f"as in FLaRe's training code, and we report the mean over {counted(seeds, 'training seed')}"
            if seeds
            else f"for at most 200 epochs, and we kept the best of {model.job.identity['runs']} by validation loss"
        )
        sentences.append(f"A five-layer transformer was trained from scratch on 90% of the examples, {recipe}.")
    return " ".join(sentences)
