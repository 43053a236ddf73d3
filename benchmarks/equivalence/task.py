"""The command `fanshot equivalence`, and its options."""

from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ...engine.errors import UsageError
from ...engine.items.table import ItemTable
from ...engine.options import Flag, Options
from ...engine.tasks.options import split_lists
from ...engine.tasks.task import Command, Dataset, JobInputs, Task
from .conversation import STUDY
from .design import Design
from .embedding import costs_money, embed
from .experiment import Experiment
from .report.page import equivalence_page
from .summary import summary, summary_lines
from .vectors import WordVectors

DEFAULT_EMBEDDINGS = "sentence-transformers/all-MiniLM-L6-v2"


class StimulusOptions(Options):
    """The options that say which instances are run, and on which words."""

    conditions: Annotated[
        list[str] | None, Flag("random, collocations, miscollocations, categories, distance. [default: all]", "A,B")
    ] = None
    instances: Annotated[int, Field(ge=1), Flag("Conversations in a condition. [default: 100]", "N")] = 100
    controls: Annotated[
        list[str] | None, Flag("Also run no-training or shuffled-feedback on the same words.", "A,B")
    ] = None
    words: Annotated[Path | None, Flag("Your own lists: three lines like `Animals: cat, dog, horse`.", "FILE")] = None
    embeddings: Annotated[
        str | None,
        Flag(
            "A sentence-transformers model, openai:NAME, gemini:NAME or a file of vectors. "
            f"[default: {DEFAULT_EMBEDDINGS}]",
            "NAME",
        ),
    ] = None


class DesignOptions(Options):
    """The options that are the fields of a `Design`."""

    classes: Annotated[int, Flag("Classes of three words, and so options in a trial. [default: 2]", "N")] = 2
    structure: Annotated[str, Flag("one-to-many, linear or many-to-one. [default: one-to-many]", "NAME")] = (
        "one-to-many"
    )
    non_matching: Annotated[bool, Flag("Ask for the word of the other class.")] = False
    trials: Annotated[int | None, Flag("Training trials. [default: 10 a class]", "N")] = None
    criterion: Annotated[str, Flag("probes, or last-attempt at each pair. [default: probes]", "NAME")] = "probes"
    forced_choice: Annotated[bool, Flag("Take the likelier option as the reply, for models that ramble.")] = False
    running_tests: Annotated[bool, Flag("Ask the probes in one conversation, not each after the training.")] = False
    test_non_learners: Annotated[bool, Flag("Test those who fail the criterion.")] = False


TemplateName = Annotated[str, Flag("The wording: default, goes-with, or a file. [default: default]", "NAME")]


def dataset(
    command: Command, stimuli: StimulusOptions, design: DesignOptions, template: TemplateName = "default"
) -> Dataset:
    """Teach a model word pairs by feedback, and test what it derives.

    Each instance is a conversation that trains A→B and A→C, and then probes identity, symmetry and transitivity.
    Replies are greedy and at most 32 tokens, or 4,096 from a model that reasons. The run folder is runs/equivalence
    unless --out names another.

    \b
    Example:
      fanshot equivalence --model hf:HuggingFaceTB/SmolLM2-135M-Instruct \\
        --conditions random --instances 5 --test-non-learners
    """
    experiment = Experiment(
        Design(**design.model_dump()),
        conditions=_split_names(stimuli.conditions),
        controls=_split_names(stimuli.controls),
        instances=stimuli.instances,
        words=stimuli.words,
        template=template,
        settings=command.settings,
    )
    if stimuli.embeddings and not experiment.words_to_embed:
        raise UsageError("--embeddings serves the categories and distance conditions; name one in --conditions.")
    source = stimuli.embeddings or DEFAULT_EMBEDDINGS

    # The words are embedded only once the models are open, and only once for all of them.
    @cache
    def word_vectors() -> WordVectors | None:
        if not experiment.words_to_embed:
            return None
        return embed(source, experiment.words_to_embed, command)

    @cache
    def inputs(*, thinking: bool) -> JobInputs:
        vectors = word_vectors()
        items = ItemTable.build(lambda: experiment.items(vectors, thinking=thinking))
        if vectors is None:
            return JobInputs(items, {})
        places, variance = vectors.principal_components()
        return JobInputs(items, {"embeddings": source, "places": places, "variance": variance})

    return Dataset(lambda backend: inputs(thinking=backend.reasons), experiment.config, costs_money=costs_money(source))


def _split_names(texts: list[str] | None) -> list[str] | None:
    if texts is None:
        return None
    return split_lists(texts)


# An item's first row is only a first guess, so the progress display shows no accuracy.
TASK = Task(STUDY, dataset, summary, summary_lines, equivalence_page, is_correct=lambda row: None)
