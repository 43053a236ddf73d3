"""The task of `fanshot flare`: its options and presets, and the commands `download` and `audit`."""

import json
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ...engine.backend import Backend, reasons
from ...engine.errors import UsageError, unknown
from ...engine.items.table import ItemTable
from ...engine.report.terminal import Line
from ...engine.tasks.options import split_lists
from ...engine.tasks.task import Command, Dataset, JobInputs, Task
from ...engine.threads import run_to_end
from ...engine.wording import counted
from . import release
from .data import audit_folder
from .languages import LANGUAGES
from .languages.language import Language
from .languages.own import own_language
from .prompts import TEMPLATES
from .report.page import flare_page
from .study import STUDY, Sweep
from .summary import summary, summary_lines

log = logging.getLogger(__name__)

Data = Annotated[
    Path | None, Option(metavar="DIR", help="Data in FLaRe's layout, or `published`. [default: generate it]")
]
Preset = Annotated[str | None, Option(metavar="NAME", help="paper, or pilot for its six wordings, on published data.")]
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},  # The defaults are its grid.
    "pilot": {"languages": ["dyck-2-3,majority"], "prompts": ["immediate"], "templates": ["all"], "tests": 50},
}
PAPER_MODEL_OPTIONS = {"dtype": "float16"}
"""The paper ran its open models so. Its cap of 8,192 tokens is left out, since its own longer encodings exceed it."""
_LISTED_LINES = 5


@dataclass(frozen=True)
class Axes:
    languages: Annotated[
        list[str] | None, Option(metavar="A,B", help="Such as first,dyck-2-3, or folders in --data. [default: all 18]")
    ] = None
    encodings: Annotated[
        list[str] | None, Option(metavar="A,B", help="many-one, one-one, one-many-2 to one-many-5. [default: all]")
    ] = None
    prompts: Annotated[
        list[str] | None, Option(metavar="A,B", help="immediate, reasoning, probability. [default: the first two]")
    ] = None
    templates: Annotated[
        list[str] | None,
        Option("--templates", "--template", metavar="A,B", help="Wordings: built-in names, `all` six, or files."),
    ] = None
    shots: Annotated[list[str] | None, Option(metavar="N,N", help="Examples in a prompt. [default: 100]")] = None
    seeds: Annotated[list[str] | None, Option(metavar="N,N", help="Repeat each cell with these fresh draws.")] = None
    vary: Annotated[
        list[str] | None, Option(metavar="A,B", help="What --seeds draws: examples, order, symbols. [default: all]")
    ] = None
    tests: Annotated[int | None, Option(min=1, metavar="N", help="Test strings in a cell. [default: 100]")] = None
    negatives: Annotated[str | None, Option(metavar="KIND", help="all, or near-miss for edited members only.")] = None

    def arguments(self, preset: str | None) -> dict[str, Any]:
        """For a Sweep. What is given replaces what the preset says."""
        if preset is not None and preset not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        if self.vary and not self.seeds:
            raise UsageError("--vary says what --seeds draws afresh; give --seeds too, such as 1,2,3.")
        given = PRESETS.get(preset or "", {}) | {name: value for name, value in vars(self).items() if value}
        chosen = {  # A template may be a file, with spaces in its name.
            name: split_lists(value, at_spaces=name != "templates") if isinstance(value, list) else value
            for name, value in given.items()
        }
        if "templates" in chosen:
            chosen["templates"] = [
                n for name in chosen["templates"] for n in (TEMPLATES.built_in if name == "all" else [name])
            ]
        for name, least in {"shots": 1, "seeds": 0}.items():
            if wrong := [
                text for text in chosen.get(name, ()) if not (text.isdecimal() and least <= int(text) < 2**31)
            ]:
                raise UsageError(f"--{name} takes whole numbers from {least} up, not {wrong[0]!r}.")
        return chosen | {name: list(map(int, chosen[name])) for name in chosen.keys() & {"shots", "seeds"}}


@dataclass(frozen=True)
class OwnLanguage:
    regex: Annotated[str | None, Option(metavar="PATTERN", help="Your own language, as a regular expression.")] = None
    checker: Annotated[
        Path | None, Option(metavar="FILE.py", help="Your own language, as a function accepts(symbols).")
    ] = None
    alphabet: Annotated[str | None, Option(metavar="'A B'", help="The symbols of either.")] = None

    def language(self) -> Language | None:
        return own_language(self.regex, self.checker, self.alphabet)


def data_folder(data: Path) -> Path:
    if data == Path("published") and not data.exists():
        return release.downloaded()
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
    chosen = axes.arguments(preset)
    if preset:
        data = data or Path("published")
    sweep = Sweep(**chosen, data=data and data_folder(data), own=own.language(), settings=command.settings)

    def inputs(backend: Backend) -> JobInputs:
        if seeds := getattr(backend, "training_seeds", None):
            return JobInputs(ItemTable.build(lambda: sweep.training_items(seeds)), sweep.draws({}))
        maps = sweep.symbol_maps(backend.tokenizer)
        return JobInputs(ItemTable.build(lambda: sweep.items(maps, thinking=reasons(backend))), sweep.draws(maps))

    return Dataset(inputs, sweep.config, PAPER_MODEL_OPTIONS if preset else {})


def download(
    mirror: Annotated[str | None, Option(metavar="URL", help="A copy of the release. [default: GitHub]")] = None,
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
    data: Annotated[Path, Argument(metavar="DIR", help="Data in FLaRe's layout, or `published`.")],
    own: OwnLanguage,
    as_json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
) -> Iterator[Line]:
    """Check a data folder's labels against the exact checkers.

    It exits with 1 if any label is wrong.

    \b
    Example:
      fanshot audit published
    """
    folder, language = data_folder(data), own.language()
    checkers = {**LANGUAGES, **({language.name: language} if language else {})}
    findings = list(audit_folder(folder, checkers))
    if unchecked := [path.parent.name for path in folder.glob("*/main.tok") if path.parent.name not in checkers]:
        log.warning("There is no checker for %s; --checker NAME.py gives one.", ", ".join(sorted(unchecked)))
    wrong = sum(len(finding.wrong_positives + finding.wrong_negatives) for finding in findings)
    if as_json:
        yield from json.dumps({"wrong": wrong, "splits": list(map(asdict, findings))}, indent=2).splitlines()
    else:
        for finding in findings:
            for label, lines in ((1, finding.wrong_positives), (0, finding.wrong_negatives)):
                if lines:
                    first = ", ".join(map(str, lines[:_LISTED_LINES])) + (", ..." if lines[_LISTED_LINES:] else "")
                    split = f"{finding.language}, {finding.split}"
                    yield f"{split}: {len(lines):,} wrongly labelled {label} (lines {first})"
        strings = sum(finding.strings for finding in findings)
        yield f"{counted(wrong, 'wrong label')} among {strings:,}, in {counted(len(findings), 'split')}."
    if wrong:
        raise Exit(1)


TASK = Task(STUDY, dataset, summary, summary_lines, flare_page, commands=[download, audit])
