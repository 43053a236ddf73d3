"""The commands `fanshot flare`, `fanshot download` and `fanshot audit`. Their docstrings are their help texts."""

import json
import logging
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Exit

from ...engine.backend import Backend
from ...engine.items.table import ItemTable
from ...engine.options import Flag
from ...engine.report.terminal import Line
from ...engine.tasks.task import Command, Dataset, JobInputs, Task
from ...engine.threads import run_to_end
from . import release
from .audit import audit_folder, audit_lines, count_wrong_labels
from .languages import LANGUAGES
from .options import Axes, OwnLanguage
from .report.page import flare_page
from .study import STUDY, Sweep
from .summary import summary, summary_lines

log = logging.getLogger(__name__)

PAPER_MODEL_OPTIONS = {"dtype": "float16"}
"""How the paper ran its open models. Its cap of 8,192 tokens is left out, since its own longer encodings exceed it."""
_PUBLISHED = Path("published")

Data = Annotated[Path | None, Flag("Data in FLaRe's layout, or `published`. [default: generate it]", "DIR")]
Preset = Annotated[str | None, Flag("paper, or pilot for its six wordings, on published data.", "NAME")]


def data_folder(data: Path) -> Path:
    """Return the folder that `--data` names. `published` means the download, unless a folder has that name."""
    if data == _PUBLISHED and not data.exists():
        return release.downloaded_folder()
    return data


def dataset(command: Command, *, preset: Preset = None, axes: Axes, data: Data = None, own: OwnLanguage) -> Dataset:
    """Test which formal languages a model learns from examples.

    Decoding follows the paper: temperature 0.2, seed 42, and 1,000 tokens of reasoning. An immediate answer is one
    token, whatever --max-tokens says; a model that reasons gets 4,096 to come to it. --model scratch:transformer trains
    the paper's small transformer on the same examples. The run folder is runs/flare unless --out names another.

    \b
    Example:
      fanshot flare --model hf:HuggingFaceTB/SmolLM2-135M-Instruct \\
        --languages first --encodings many-one --prompts immediate --tests 20
    """
    arguments = axes.arguments(preset)
    model_options = {}
    if preset:
        data = data or _PUBLISHED
        model_options = PAPER_MODEL_OPTIONS
    if data:
        data = data_folder(data)

    sweep = Sweep(**arguments, data=data, own=own.language(), settings=command.settings)
    return Dataset(partial(_inputs_for, sweep), sweep.config, model_options)


def _inputs_for(sweep: Sweep, backend: Backend) -> JobInputs:
    """Return one model's items, which depend on its tokenizer, or on its training seeds if it trains from scratch."""
    # An isinstance check would import torch, and would miss a `scratch:` model that runs under Ray.
    training_seeds = getattr(backend, "training_seeds", None)
    if training_seeds:
        items = ItemTable.build(lambda: sweep.training_items(training_seeds))
        return JobInputs(items, sweep.draws(symbol_maps={}))

    symbol_maps = sweep.symbol_maps(backend.tokenizer)
    items = ItemTable.build(lambda: sweep.items(symbol_maps, thinking=backend.reasons))
    return JobInputs(items, sweep.draws(symbol_maps))


def download(
    mirror: Annotated[str | None, Flag("A copy of the release. [default: GitHub]", "URL")] = None,
) -> Iterator[Line]:
    """Download the published FLaRe data into your cache, and print its folder.

    It takes the training and test splits of github.com/rycolab/flare at a pinned commit. Use them with
    `fanshot flare --data published`.

    \b
    Example:
      fanshot download
    """
    folder = run_to_end(release.download(mirror or release.URL, lambda name: log.info("Downloaded %s.", name)))
    log.info("FLaRe is by Butoi, Khalighinejad, Svete, Valvoda, Cotterell and DuSell (ICLR 2025), under CC BY 4.0.")
    yield str(folder)


def audit(
    data: Annotated[Path, Flag("Data in FLaRe's layout, or `published`.", "DIR", positional=True)],
    own: OwnLanguage,
    as_json: Annotated[bool, Flag("Print the findings as JSON.", name="--json")] = False,
) -> Iterator[Line]:
    """Check a data folder's labels against the exact checkers.

    It exits with 1 if any label is wrong.

    \b
    Example:
      fanshot audit published
    """
    folder = data_folder(data)
    languages = dict(LANGUAGES)
    own_language = own.language()
    if own_language:
        languages[own_language.name] = own_language
    audits = audit_folder(folder, languages)

    unchecked = {path.parent.name for path in folder.glob("*/main.tok")} - languages.keys()
    if unchecked:
        log.warning("There is no checker for %s; --checker NAME.py gives one.", ", ".join(sorted(unchecked)))

    wrong_count = count_wrong_labels(audits)
    if as_json:
        document = {"wrong": wrong_count, "splits": [asdict(split) for split in audits]}
        yield from json.dumps(document, indent=2).splitlines()
    else:
        yield from audit_lines(audits)
    if wrong_count:
        raise Exit(1)


TASK = Task(STUDY, dataset, summary, summary_lines, flare_page, commands=[download, audit])
