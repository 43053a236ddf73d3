"""The task of `fanshot run`: from its options to the table of prompts that they describe."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Annotated, Any

from ...backend import Backend
from ...calls import takes_turns
from ...errors import UsageError, unknown
from ...items.draws import separate_default_draws
from ...items.sample import Reordering
from ...items.table import ItemTable
from ...local import model_class
from ...options import Flag
from ...request import ENDPOINTS
from ...sampling import SETTINGS
from ...study import ONE_REPLY
from ...tables import Source, recorded_name
from ...tables.files import InputFile
from ...tables.records import normalize_name
from ...tables.template import Template
from ..options import takes_a_table
from ..task import Command, Dataset, JobInputs, Task
from ..text_options import text_or_file
from ..unchanged import cached_dataset
from .benchmark import measures
from .benchmark.choices import Choices
from .benchmark.design import Benchmark
from .benchmark.means import numeric_fields
from .options import PromptOptions
from .reordering import better_ending, better_template
from .row import SharedPart, read_schema
from .scoring import Scoring
from .system_prompt import column_of, names_in
from .table import PromptTable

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
      fanshot run test.jsonl --template 'Q: {question}\\nA:' --choices options \\
        --gold answer --examples dev.jsonl --shots 0,5 --model hf:NAME
    """
    options = _with_files_read(options)
    settings = _request_settings(command, options)
    config = {"file": recorded_name(file), **_recorded(options), **settings}
    table = _prompt_table(command, file, options, settings, config)
    read_items = cache(table.read)

    def read() -> Dataset:
        if table.benchmark:  # Its prompts depend on the kind of model, so they are made once that is known.
            table.prepare()
        else:
            read_items(is_chat=True)

        def inputs_for(backend: Backend) -> JobInputs:
            is_chat = True
            if table.benchmark:
                _require_able_to_score(backend, table.benchmark)
                is_chat = takes_turns(backend)
            items = read_items(is_chat=is_chat)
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
        if table.benchmark:
            return None
        if table.template:
            return better_template(table, table.template)
        return better_ending(items)

    sources = [file]
    if options.examples is not None:
        sources.append(options.examples)
    cached = cached_dataset(command, read, sources, repr((table, config)))  # Reading changes the table.
    return replace(cached, reordering=reordering)


def _recorded(options: PromptOptions) -> dict[str, Any]:
    """Return the options that were given, as run.json records them."""
    recorded: dict[str, Any] = {}
    for name, value in options:
        if isinstance(value, list):
            recorded[name] = value
        elif value not in (None, False):
            recorded[name] = str(value)
    if options.template and len(options.template) == 1:
        recorded["template"] = options.template[0]
    if options.examples is not None:
        recorded["examples"] = recorded_name(options.examples)
    return recorded


def _with_files_read(options: PromptOptions) -> PromptOptions:
    """Return the options with the text of any file that --system or --extract names, and with no repeats in a list."""
    texts: dict[str, Any] = {}
    if options.template:
        texts["template"] = list(dict.fromkeys(options.template))
    if options.shots:
        texts["shots"] = sorted(set(options.shots))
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
        if options.system and not options.is_benchmark:
            raise UsageError(f"--endpoint {options.endpoint} takes plain text; use --prefix-file in place of --system.")
        settings["endpoint"] = options.endpoint
    return settings


def _prompt_table(
    command: Command, file: Source, options: PromptOptions, settings: Mapping[str, Any], config: Mapping[str, Any]
) -> PromptTable:
    """Return the table that the options describe, without reading it."""
    options.check_combination()
    scoring = None
    if (options.gold or options.extract) and not options.choices:
        scoring = Scoring(options.gold, options.extract)

    prefix = ""
    if options.prefix_file:
        prefix = InputFile(options.prefix_file).text()
        if not prefix:
            raise UsageError(f"{options.prefix_file} is empty; put the shared text in it, or leave out --prefix-file.")

    templates = [Template.read(given) for given in options.template or ()]
    _check_answer_is_hidden(options, templates)
    benchmark = None
    template = None
    if options.is_benchmark:
        benchmark = _benchmark(options, templates, settings.get("json_schema"))
    elif templates:
        [template] = templates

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
        benchmark=benchmark,
        study=measures.study_for(config),
    )


def _benchmark(options: PromptOptions, templates: list[Template], json_schema: str | None) -> Benchmark:
    choices = None
    if options.choices:
        choices = Choices.read(options.choices)
    return Benchmark(
        templates=templates,
        choices=choices,
        scored_column=options.score,
        gold=options.gold,
        gold_form=options.gold_as,
        examples=options.examples,
        shots=options.shots or (),
        group_by=options.group_by,
        json_schema=json_schema,
        encoding=options.encoding,
    )


def _check_answer_is_hidden(options: PromptOptions, templates: list[Template]) -> None:
    answer = options.gold or options.score
    if not answer:
        return
    if any(template.shows(answer) for template in templates):
        raise UsageError(f"The prompt would show each row its own answer; leave {answer!r} out of --template.")
    if normalize_name(answer) in map(column_of, names_in(options.system)):
        raise UsageError(
            f"The prompt would show each row its own answer; in --system, write {{{{{answer}}}}} for the plain text."
        )


def _require_able_to_score(backend: Backend, benchmark: Benchmark) -> None:
    """Refuse to take an API's score of a first token for that of a whole text."""
    has_own_texts = benchmark.scored_column or (benchmark.choices and benchmark.choices.needed_columns)
    if has_own_texts and not model_class(backend).runs_here:
        raise UsageError(
            "An API scores only the first token of a reply; use a local model, or show the options in the prompt "
            "and give --choices A,B,C,D."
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
    """Return the task with the columns and the measures that a run's options call for, unless they call for none."""
    study = measures.study_for(config)
    if measures.measures_for(config):
        task = Task(study, dataset, measures.summary, measures.summary_lines, measures.page)
        return replace(task, summary_reads_text=bool(numeric_fields(config)))
    if study is not ONE_REPLY:
        return Task(study, dataset)
    return None


TASK = Task(ONE_REPLY, dataset, named_after="file", settings=tuple(SETTINGS), variant=_variant)
