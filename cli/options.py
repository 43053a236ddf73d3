"""The options that commands are put together from, and the sorting of their values by who takes them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from ..engine import sampling
from ..engine.errors import UsageError
from ..engine.loading.registry import model_options
from ..engine.options import Flag, HelpGroup, Option, Options, RunOptions
from ..engine.request import Request
from ..engine.store.paths import local_path
from ..engine.tables.files import InputFile
from ..engine.tasks.options import SAMPLING_OPTIONS
from ..engine.tasks.task import Task

Folder = Annotated[Path, Flag("The run folder.", "DIR", positional=True)]
Json = Annotated[bool, Flag("Print the summary or the plan as JSON.", group=HelpGroup.RUN, name="--json")]


class StudyCommandOptions(Options):
    """The flags of a study's command that only the command line has."""

    model: Annotated[
        list[str] | None,
        Flag(
            "hf:NAME or vllm:NAME, with a hub name or a folder; or a provider's model, such as openai:NAME, "
            "anthropic:NAME or gemini:NAME. Repeat for several.",
            "NAME",
            HelpGroup.MODEL,
        ),
    ] = None
    out: Annotated[Path | None, Flag("The run folder. Repeating a command resumes it.", "DIR", HelpGroup.RUN)] = None
    as_json: Json = False


RUN_OPTIONS = RunOptions.declared()
MODEL_OPTIONS = {name: option for name, option in model_options().items() if not option.flag.hidden}
"""The keywords of `load` that have a flag."""


def pick(values: Mapping[str, Any], options: Mapping[str, Option]) -> dict[str, Any]:
    """Return those of the values that belong to these options."""
    return {name: value for name, value in values.items() if name in options}


def sampling_options(task: Task) -> dict[str, Option]:
    return {name: SAMPLING_OPTIONS[name] for name in task.settings}


def sampling_settings(task: Task, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the sampling settings among the values, checked. One that is JSON may name a file that holds it."""
    settings = {name: values[name] for name in task.settings if name in values}
    for name, value in settings.items():
        if sampling.SETTINGS[name].kind is sampling.Json and value.lower().endswith(".json"):
            settings[name] = InputFile(local_path(value)).text()

    try:
        Request("", **settings, endpoint=values.get("endpoint"))
    except ValueError as error:  # Its message begins with the setting's name.
        name, _, problem = str(error).partition(" ")
        raise UsageError(f"--{name.replace('_', '-')} {problem}.") from None
    return settings
