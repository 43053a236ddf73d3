"""The task of `fanshot run`: its options, and the table of prompts that they describe."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypedDict

from pydantic import BeforeValidator, Field

from ...backend import Backend
from ...errors import UsageError, unknown
from ...items.draws import separate_default_draws
from ...items.sample import Reordering
from ...items.table import ItemTable
from ...options import Flag, Options
from ...request import ENDPOINTS
from ...sampling import SETTINGS
from ...schemas import canonical_schema
from ...study import ONE_REPLY
from ...tables import Source, recorded_name
from ...tables.files import InputFile
from ...tables.records import normalize_name
from ...tables.template import Template
from ..options import Encoding, IncludeHidden, Limit, json_as_text, takes_a_table
from ..task import Command, Dataset, JobInputs, Task
from ..text_options import text_or_file
from ..unchanged import cached_dataset
from .accuracy import scored_page, summary, summary_lines
from .reordering import better_ending, better_template
from .row import SharedPart, read_schema
from .scoring import SCORED, Scoring
from .table import PromptTable

_INLINE_REGEX_FLAGS = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}


def _schema_as_text(value: Any) -> Any:
    """Return a pydantic model or a dict as the JSON that --json-schema takes."""
    match value:
        case type() | {"schema": type()}:
            return canonical_schema(value)
        case dict():
            return json_as_text(value)
    return value


def _pattern_as_text(value: Any) -> Any:
    """Return a compiled pattern as the text that --extract takes, with its flags written into it."""
    if not isinstance(value, re.Pattern):
        return value
    letters = "".join(letter for letter, flag in _INLINE_REGEX_FLAGS.items() if value.flags & flag)
    if letters:
        return f"(?{letters}){value.pattern}"
    return value.pattern


class PromptOptions(Options):
    """How the rows of a table become requests, and how the replies are scored."""

    template: Annotated[
        str | None, Flag("The prompt, with {column} for each row's cells; or a file that holds it.", "TEXT")
    ] = None
    system: Annotated[str | None, Flag("A system message for every row; or a file that holds it.", "TEXT")] = None
    prefix_file: Annotated[Path | None, Flag("A file whose text begins every prompt.", "FILE")] = None
    samples: Annotated[
        int,
        Field(ge=1, le=100_000),
        Flag("The number of replies to each row. Several are drawn at temperature 1 unless you give one.", "N"),
    ] = 1
    json_schema: Annotated[
        str | None,
        BeforeValidator(_schema_as_text),
        Flag("A JSON Schema that replies must follow: a file, or the JSON itself.", "FILE"),
    ] = None
    endpoint: Annotated[str | None, Flag("embeddings, or completions for text with no chat template.", "NAME")] = None
    encoding: Encoding = None
    include_hidden: IncludeHidden = False
    limit: Limit = None
    gold: Annotated[str | None, Flag("The column of right answers, to score the replies against.", "COLUMN")] = None
    extract: Annotated[
        str | None,
        BeforeValidator(_pattern_as_text),
        Flag("A pattern that finds the answer in a reply. If it has a group, that is the answer.", "REGEX"),
    ] = None


class PromptKeywords(TypedDict, total=False):
    """`PromptOptions` as typed keywords."""

    template: str | os.PathLike[str] | None
    system: str | os.PathLike[str] | None
    prefix_file: str | os.PathLike[str] | None
    samples: int
    json_schema: str | os.PathLike[str] | Mapping[str, Any] | type | None
    endpoint: str | None
    encoding: str | None
    include_hidden: bool
    limit: int | None
    gold: str | None
    extract: str | os.PathLike[str] | re.Pattern[str] | None


Input = Annotated[Source, takes_a_table("file"), Flag("A table, or - for standard input.", "FILE", positional=True)]


def dataset(command: Command, file: Input, options: PromptOptions) -> Dataset:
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
    options = _with_files_read(options)
    settings = _request_settings(command, options)
    table = _prompt_table(command, file, options, settings)

    given = {name: str(value) for name, value in options if value not in (None, False)}
    config = {"file": recorded_name(file), **given, **settings}

    def read() -> Dataset:
        items = table.read()

        def inputs_for(backend: Backend) -> JobInputs:
            if table.needs_extra_body and not backend.identity.get("extra_body"):
                raise UsageError(
                    f"{file} sets {min(table.needs_extra_body)!r}, which only an API can take by --extra-body; "
                    "remove it, or leave out the local models."
                )
            return JobInputs(separate_default_draws(backend, items), {})

        return Dataset(inputs_for, config | {"openai_batch": table.is_batch_file})

    def reordering(items: ItemTable) -> Reordering | None:
        if not (command.dry_run or table.is_open):  # A repeated run reads no table, and has had its advice.
            return None
        if table.template:
            return better_template(table, table.template)
        return better_ending(items)

    cached = cached_dataset(command, read, [file], (table, config))
    return replace(cached, reordering=reordering)


def _with_files_read(options: PromptOptions) -> PromptOptions:
    """Return the options with the text of any file that --system or --extract names."""
    texts = {}
    if options.system:
        texts["system"] = text_or_file(options.system, "--system")
    if options.extract:
        texts["extract"] = text_or_file(options.extract, "--extract")
    return options.model_copy(update=texts)


def _request_settings(command: Command, options: PromptOptions) -> dict[str, Any]:
    """Return the settings that every row's request starts from, and the number of samples."""
    settings = {**command.settings, "samples": options.samples}
    if options.json_schema is not None:
        settings["json_schema"] = read_schema(options.json_schema)

    if options.endpoint is not None:
        if options.endpoint not in ENDPOINTS:
            raise unknown("endpoint", options.endpoint, ENDPOINTS)
        if options.system:
            raise UsageError(f"--endpoint {options.endpoint} takes plain text; use --prefix-file in place of --system.")
        settings["endpoint"] = options.endpoint
    return settings


def _prompt_table(command: Command, file: Source, options: PromptOptions, settings: Mapping[str, Any]) -> PromptTable:
    """Return the table that the options describe, without reading it."""
    scoring = None
    if options.gold or options.extract:
        scoring = Scoring(options.gold, options.extract)

    prefix = ""
    if options.prefix_file:
        prefix = InputFile(options.prefix_file).text()
        if not prefix:
            raise UsageError(f"{options.prefix_file} is empty; put the shared text in it, or leave out --prefix-file.")

    template = None
    if options.template is not None:
        template = Template.read(options.template)
    if template and options.gold and normalize_name(options.gold) in template.keys:
        raise UsageError(f"The prompt would show each row its own answer; leave {options.gold!r} out of --template.")

    return PromptTable(
        source=file,
        settings=settings,
        shared=SharedPart(options.system, prefix),
        template=template,
        extra_body=_common_extra_body(command),
        encoding=options.encoding,
        limit=options.limit,
        scoring=scoring,
        include_hidden=options.include_hidden,
    )


def _common_extra_body(command: Command) -> dict[str, Any]:
    """Return the fields of `extra_body` that all the command's models have, with the same values."""
    bodies = []
    for models in command.models:
        if models.names:
            bodies.append(models.options.get("extra_body", {}))
        bodies += [backend.identity.get("extra_body", {}) for backend in models.backends]

    common = {}
    for name, value in bodies[0].items():
        if all(body.get(name) == value for body in bodies):
            common[name] = value
    return common


def _variant(config: Mapping[str, Any]) -> Task | None:
    """Return the task that scores replies, if the run has --gold or --extract."""
    if config.get("gold") or config.get("extract"):
        return _SCORED_TASK
    return None


_SCORED_TASK = Task(SCORED, dataset, summary, summary_lines, scored_page)
TASK = Task(ONE_REPLY, dataset, named_after="file", settings=tuple(SETTINGS), variant=_variant)
