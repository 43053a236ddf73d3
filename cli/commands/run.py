from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..grouping import grouped
from ..options import Decoding, Encoding, Execution, ModelOptions, Out, folder_for
from ..proposals import Proposal

Input = Annotated[Path, Argument(metavar="FILE", help="A table, or - for standard input.", show_default=False)]


@dataclass(frozen=True)
class Asking:
    template: Annotated[
        str | None,
        Option(metavar="TEXT", help="The prompt, with {column} for each row's cells; or a file that holds it."),
    ] = None
    system: Annotated[str | None, Option(metavar="TEXT", help="A system message for every row.")] = None
    prefix_file: Annotated[Path | None, Option(metavar="FILE", help="Text that begins every prompt.")] = None
    samples: Annotated[
        int, Option(min=1, max=100_000, metavar="N", help="Replies to each row, at temperature 1 unless one is given.")
    ] = 1
    json_schema: Annotated[
        str | None, Option(metavar="FILE", help="A JSON Schema that replies must follow: a file, or the JSON itself.")
    ] = None
    encoding: Encoding = None


@grouped
def run(
    *, file: Input, models: ModelOptions, out: Out = None, asking: Asking, decoding: Decoding, how: Execution
) -> Proposal:
    """Answer a file of prompts, computing what they share once.

    FILE is JSON Lines, JSON, CSV, TSV, Parquet or xlsx, gzipped or not, or an OpenAI batch file. Each row has a
    `prompt`, or `messages`, or the columns that --template names, and may have an `id`. Its other columns are carried
    into the results. Replies are greedy and run to their end unless you say otherwise. The run folder is named after
    the file, under runs/.

    \b
    Examples:
      fanshot run reviews.jsonl --model hf:HuggingFaceTB/SmolLM2-135M-Instruct
      fanshot run tickets.csv --template 'Sum up: {text}' \\
        --model openai:gpt-6-luna --budget 5
    """
    from ...engine import UsageError
    from ...engine.study import ONE_REPLY
    from ...engine.tables.files import File
    from ...engine.tables.template import Template
    from ...engine.tasks.prompts.draws import drawn_by
    from ...engine.tasks.prompts.messages import Opening
    from ...engine.tasks.prompts.settings import read_schema
    from ...engine.tasks.prompts.sheet import PromptSheet
    from ..unchanged import Reading, unless_unchanged

    settings = decoding.settings() | {"samples": asking.samples}
    if asking.json_schema is not None:
        settings["json_schema"] = read_schema(asking.json_schema)
    prefix = File(asking.prefix_file).text() if asking.prefix_file else ""
    if asking.prefix_file and not prefix:
        raise UsageError(f"{asking.prefix_file} is empty; put the shared text in it, or leave out --prefix-file.")
    template = None if asking.template is None else Template.read(asking.template)
    extra_body = models.arguments().get("extra_body", {})
    sheet = PromptSheet(file, settings, Opening(asking.system, prefix), template, extra_body, asking.encoding)
    given = {name: str(value) for name, value in vars(asking).items() if value is not None}
    config, out = {"file": str(file.absolute()), **given, **settings}, out or folder_for(file)

    def read() -> Reading:
        items = sheet.read()
        return Reading(lambda backend: (drawn_by(backend, items), {}), config | {"openai_batch": sheet.is_batch_file})

    return Proposal(ONE_REPLY, *unless_unchanged(read, [file], (sheet, config), ONE_REPLY, out), out, models, how)
