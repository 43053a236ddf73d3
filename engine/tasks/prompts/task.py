"""The task of `fanshot run`: its options, and the table of prompts that they describe."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ...backend import Backend
from ...errors import UsageError, unknown
from ...items.draws import drawn_by
from ...items.sample import Reordering
from ...items.table import ItemTable
from ...request import ENDPOINTS
from ...sampling import SETTINGS
from ...study import ONE_REPLY
from ...tables import recorded_name
from ...tables.files import File
from ...tables.records import folded
from ...tables.template import Template
from ..options import Encoding, IncludeHidden, Limit
from ..task import Command, Dataset, JobInputs, Task
from ..text_options import text_or_file
from ..unchanged import cached_dataset
from .accuracy import scored_page, summary, summary_lines
from .reordering import better_ending, better_template
from .row import SharedPart, read_schema
from .scoring import SCORED, Scoring
from .table import PromptTable

Input = Annotated[Path, Argument(metavar="FILE", help="A table, or - for standard input.", show_default=False)]


@dataclass(frozen=True)
class Asking:
    template: Annotated[
        str | None,
        Option(metavar="TEXT", help="The prompt, with {column} for each row's cells; or a file that holds it."),
    ] = None
    system: Annotated[
        str | None, Option(metavar="TEXT", help="A system message for every row; or a file that holds it.")
    ] = None
    prefix_file: Annotated[Path | None, Option(metavar="FILE", help="Text that begins every prompt.")] = None
    samples: Annotated[
        int, Option(min=1, max=100_000, metavar="N", help="Replies to each row, at temperature 1 unless one is given.")
    ] = 1
    json_schema: Annotated[
        str | None, Option(metavar="FILE", help="A JSON Schema that replies must follow: a file, or the JSON itself.")
    ] = None
    endpoint: Annotated[
        str | None, Option(metavar="NAME", help="embeddings, or completions for text with no chat template.")
    ] = None
    encoding: Encoding = None
    include_hidden: IncludeHidden = False
    limit: Limit = None
    gold: Annotated[str | None, Option(metavar="COLUMN", help="The right answers, to score the replies against.")] = (
        None
    )
    extract: Annotated[
        str | None, Option(metavar="REGEX", help="Finds the answer in a reply: the last match, or its group.")
    ] = None


def dataset(command: Command, file: Input, asking: Asking) -> Dataset:
    """Answer a file of prompts, computing what they share once.

    FILE is JSON Lines, JSON, CSV, TSV, Parquet or xlsx, packed or not; a folder of Parquet parts; another run's folder;
    or an OpenAI batch file. Each row has a `prompt`, or `messages`, or the columns that --template names, and may have
    an `id`. Its other columns are carried into the results. Replies are greedy and run to their end unless you say
    otherwise. The run folder is named after the file, under runs/.

    \b
    Examples:
      fanshot run reviews.jsonl --model hf:HuggingFaceTB/SmolLM2-135M-Instruct
      fanshot run tickets.csv --template 'Sum up: {text}' \\
        --model openai:gpt-6-luna --budget 5
    """
    asking = _with_files_read(asking)
    settings = {**command.settings, "samples": asking.samples}
    if asking.json_schema is not None:
        settings["json_schema"] = read_schema(asking.json_schema)
    if asking.endpoint is not None:
        settings["endpoint"] = _checked_endpoint(asking)
    scoring = Scoring(asking.gold, asking.extract) if asking.gold or asking.extract else None
    prefix = File(asking.prefix_file).text() if asking.prefix_file else ""
    if asking.prefix_file and not prefix:
        raise UsageError(f"{asking.prefix_file} is empty; put the shared text in it, or leave out --prefix-file.")
    template = None if asking.template is None else Template.read(asking.template)
    if template and asking.gold and folded(asking.gold) in template.keys:
        raise UsageError(f"The prompt would show each row its own answer; leave {asking.gold!r} out of --template.")
    shared, extra_body = SharedPart(asking.system, prefix), _extra_body(command)
    table = PromptTable(
        file,
        settings,
        shared,
        template,
        extra_body,
        asking.encoding,
        asking.limit,
        scoring,
        include_hidden=asking.include_hidden,
    )
    given = {name: str(value) for name, value in vars(asking).items() if value not in (None, False)}
    config = {"file": recorded_name(file), **given, **settings}

    def read() -> Dataset:
        items = table.read()

        def inputs(backend: Backend) -> JobInputs:
            if table.needs_extra_body and not backend.identity.get("extra_body"):
                raise UsageError(
                    f"{file} sets {min(table.needs_extra_body)!r}, which only an API can take by --extra-body; "
                    "remove it, or leave out the local models."
                )
            return JobInputs(drawn_by(backend, items), {})

        return Dataset(inputs, config | {"openai_batch": table.is_batch_file})

    def reordering(items: ItemTable) -> Reordering | None:
        if not (command.dry_run or table.is_open):  # A repeated run reads no table, and has had its advice.
            return None
        return better_template(table, template) if template else better_ending(items)

    return replace(cached_dataset(command, read, [file], (table, config)), reordering=reordering)


def _with_files_read(asking: Asking) -> Asking:
    if asking.system:
        asking = replace(asking, system=text_or_file(asking.system, "--system"))
    if asking.extract:
        asking = replace(asking, extract=text_or_file(asking.extract, "--extract"))
    return asking


def _checked_endpoint(asking: Asking) -> str:
    if asking.endpoint not in ENDPOINTS:
        raise unknown("endpoint", asking.endpoint or "", ENDPOINTS)
    if asking.system:
        raise UsageError(f"--endpoint {asking.endpoint} takes plain text; use --prefix-file in place of --system.")
    return asking.endpoint


def _extra_body(command: Command) -> dict[str, Any]:
    """The fields that all the models are given for every request."""
    bodies = [models.options.get("extra_body", {}) for models in command.models if models.names]
    bodies += [backend.identity.get("extra_body", {}) for models in command.models for backend in models.backends]
    return {name: value for name, value in bodies[0].items() if all(body.get(name) == value for body in bodies)}


def _variant(config: Mapping[str, Any]) -> Task | None:
    return _SCORED_TASK if config.get("gold") or config.get("extract") else None


_SCORED_TASK = Task(SCORED, dataset, summary, summary_lines, scored_page)
TASK = Task(ONE_REPLY, dataset, named_after="file", settings=tuple(SETTINGS), variant=_variant)
