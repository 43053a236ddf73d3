"""The options that several commands share."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..engine import sampling
from ..engine.errors import UsageError
from ..engine.loading.setups import Models
from ..engine.request import Request
from ..engine.sampling import SETTINGS, Setting
from ..engine.store.paths import local_path
from ..engine.tables.files import File
from ..engine.tasks.options import Options, options_of
from ..engine.tasks.task import Task

Folder = Annotated[Path, Argument(metavar="DIR", help="The run folder.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print the summary or plan as JSON.")]
CudaGraphs = Annotated[
    bool | None,
    Option(
        "--cuda-graphs/--no-cuda-graphs",
        help="hf: replay decoding steps as CUDA graphs. [default: on]",
        show_default=False,
    ),
]
DryRun = Annotated[bool, Option("--dry-run", help="Show the plan; call no model and write nothing.")]
NoWait = Annotated[bool, Option("--no-wait", help="API: leave batches running, and exit.")]
PollSeconds = Annotated[float | None, Option(metavar="N", help="API: time between looks at a batch. [default: 30]")]
ShardOption = Annotated[
    str | None, Option(metavar="I/N", help="Do only part I of N, from 0. The others may run at the same time.")
]
Headers = Annotated[
    list[str] | None,
    Option(metavar="NAME:VALUE", help="API: a header for every call. It is never recorded. Repeat for several."),
]
ConfirmedUrl = Annotated[
    str | None, Option("--base-url", metavar="URL", help="API: the run's own server, to let your key go there.")
]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run folder. Repeating a command resumes it.")]
Output = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="Export the results to this file at the end.")
]


@dataclass(frozen=True)
class ModelOptions:
    """What is asked. These change answers."""

    model: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="hf:NAME or vllm:NAME (a hub name or a folder), or a provider's, such as openai:NAME, "
            "anthropic:NAME or gemini:NAME. Repeat for several.",
        ),
    ] = None
    adapter: Annotated[
        str | None, Option(metavar="NAME", help="hf, vllm: a LoRA adapter for the model, as a hub name or a folder.")
    ] = None
    revision: Annotated[str | None, Option(metavar="REF", help="A branch, tag or commit on the hub.")] = None
    dtype: Annotated[
        str | None, Option(metavar="TYPE", help="float32, bfloat16 or float16. [default: by the hardware]")
    ] = None
    tokenizer: Annotated[str | None, Option(metavar="NAME", help="A tokenizer other than the model's own.")] = None
    thinking: Annotated[bool, Option("--thinking", help="Let the model reason before it answers.")] = False
    raw: Annotated[
        bool, Option("--raw", help="hf, vllm: apply no chat template, and read control tokens in prompts as such.")
    ] = False
    base_url: Annotated[str | None, Option(metavar="URL", help="API: a proxy, or any OpenAI-compatible server.")] = None
    extra_body: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="API: a field for every request. Repeat for several.")
    ] = None


@dataclass(frozen=True)
class Execution:
    """How it is run. These may differ from one resume to the next."""

    route: Annotated[
        str | None, Option(metavar="NAME", help="API: auto, live, flex or batch. [default: auto, the cheapest]")
    ] = None
    budget: Annotated[
        float | None, Option(metavar="USD", help="API: a hard cap on the run and its resumes. inf lifts it.")
    ] = None
    price: Annotated[
        str | None, Option(metavar="IN,CACHED,OUT", help="API: USD a million tokens on the live route.")
    ] = None
    header: Headers = None
    drop_settings: Annotated[
        bool, Option("--drop-settings", help="API: leave out the settings that a model does not take.")
    ] = False
    no_wait: NoWait = False
    off_peak: Annotated[
        bool | None, Option("--off-peak/--any-hour", help="API: wait for cheaper hours.", show_default=False)
    ] = None
    rpm: Annotated[float | None, Option(metavar="N", help="API: the most requests a minute.")] = None
    tpm: Annotated[float | None, Option(metavar="N", help="API: the most tokens a minute.")] = None
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="API: how long one call may take.")] = None
    poll_seconds: PollSeconds = None
    queue_tokens: Annotated[
        int | None, Option(metavar="N", help="API: the most prompt tokens in open batches. [default: learned]")
    ] = None
    batch_hit_rate: Annotated[
        float | None, Option(metavar="SHARE", help="API: the cache hits to expect in a batch, from 0 to 1.")
    ] = None
    max_model_len: Annotated[
        int | None, Option(min=1, metavar="N", help="Context limit in tokens. [default: the model's]")
    ] = None
    concurrency: Annotated[int | None, Option(min=1, metavar="N", help="The most requests in flight.")] = None
    device: Annotated[
        str | None, Option(metavar="NAME", help="hf: cpu, cuda:1, or several with commas. [default: every GPU]")
    ] = None
    memory: Annotated[float | None, Option(metavar="GIB", help="hf: memory to use beyond the weights.")] = None
    cuda_graphs: CudaGraphs = None
    tensor_parallel_size: Annotated[
        int | None, Option(min=1, metavar="N", help="vllm: GPUs a replica. [default: the fewest that hold it]")
    ] = None
    data_parallel_size: Annotated[
        int | None, Option(min=1, metavar="N", help="vllm: replicas. [default: as many as the GPUs hold]")
    ] = None
    engine_arg: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="vllm: any engine argument. Repeat for several.")
    ] = None
    ray: Annotated[
        int | None, Option(min=0, metavar="N", help="Run N replicas of a local model on Ray. 0 resumes without.")
    ] = None
    ray_address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="A Ray cluster, or auto. [default: local, which starts one]")
    ] = None
    ray_gpus: Annotated[
        float | None, Option(min=0, metavar="N", help="GPUs a replica. [default: 1, or --tensor-parallel-size]")
    ] = None
    shard: ShardOption = None
    dry_run: DryRun = False
    json: Json = False


_OF_THE_RUN = ("model", "budget", "no_wait", "shard", "dry_run", "json")
MODEL_OPTIONS = options_of(ModelOptions, leave_out=_OF_THE_RUN) | options_of(Execution, leave_out=_OF_THE_RUN)
"""The options that each model of a sweep has for itself."""
_KEYWORDS = {"memory": "memory_gib", "engine_arg": "engine_args", "header": "headers"}


def load_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values of the options above that are given, as keywords of `load`."""
    readers: dict[str, Callable[[Any], Any]] = {
        "engine_arg": lambda texts: _each_once("--engine-arg", map(_engine_argument, texts)),
        "extra_body": _body_fields,
        "header": _headers,
        "price": _price,
    }
    return {
        _KEYWORDS.get(name, name): readers[name](value) if name in readers else value
        for name, option in MODEL_OPTIONS.items()
        if name != "concurrency" and (value := values.get(name, option.default)) is not option.default and value != []
    }


def models_of(names: Mapping[str, str], values: Mapping[str, Any]) -> Models:
    return Models(names, load_options(values), values.get("concurrency"))


_KINDS: dict[Any, tuple[Any, str | None]] = {
    int: (int, "N"),
    float: (float, "X"),
    tuple: (list[str], "TEXT"),
    bool: (bool, None),
    str: (str, "WORD"),
    sampling.Json: (str, "JSON"),
}


def _sampling_option(setting: Setting) -> inspect.Parameter:
    kind, metavar = _KINDS[setting.kind]
    annotation = Annotated[kind | None, Option(metavar=metavar, help=setting.help)]  # type: ignore[valid-type]
    return inspect.Parameter(setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


SAMPLING_OPTIONS: Options = {name: _sampling_option(setting) for name, setting in SETTINGS.items()}


def sampling_options(task: Task) -> Options:
    return {name: SAMPLING_OPTIONS[name] for name in task.settings}


def sampling_settings(task: Task, values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are given, checked. One that is JSON may name a file that holds it."""
    settings = {name: values[name] for name in task.settings if values.get(name) is not None}
    for name, value in settings.items():
        if SETTINGS[name].kind is sampling.Json and value.lower().endswith(".json"):
            settings[name] = File(local_path(value)).text()
    try:
        Request("", **settings, endpoint=values.get("endpoint") if "endpoint" in task.options else None)
    except ValueError as error:
        name, _, problem = str(error).partition(" ")
        raise UsageError(f"--{name.replace('_', '-')} {problem}.") from None
    return settings


def _engine_argument(text: str) -> tuple[str, Any]:
    name, value = _assignment(text)
    return name.lstrip("-").replace("-", "_"), value


def _body_fields(texts: list[str]) -> dict[str, Any]:
    """Each is a JSON object, or NAME=VALUE where a dotted name reaches inside one."""
    from ..backends.api.documents import merged, nested, parse

    body: dict[str, Any] = {}
    leaves: list[tuple[str, Any]] = []
    for text in texts:
        field = nested(*_assignment(text)) if re.match(r"[\w.-]+=", text) else parse(text.encode())
        if not isinstance(field, dict):
            raise UsageError("--extra-body takes NAME=VALUE, such as top_k=5, or a JSON object.")
        body = merged(body, field)
        leaves += _leaves(field)
    _each_once("--extra-body", leaves)
    return body


def _leaves(fields: Mapping[str, Any], parent: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is not an object, under its dotted name."""
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{parent}{name}.")
        else:
            yield parent + name, value


def _each_once(flag: str, assignments: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The values by name. The message shows no value, since one may be a secret."""
    values: dict[str, Any] = {}
    for name, value in assignments:
        if values.setdefault(name, value) is not value and values[name] != value:
            raise UsageError(f"{flag} gives {name} more than once, with different values; keep one.")
    return values


def _assignment(text: str) -> tuple[str, Any]:
    """The value is read as JSON where it is JSON. A bare name is a switch."""
    name, equals, value = text.partition("=")
    if not equals:
        return name.strip(), True
    try:
        return name.strip(), json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        return name.strip(), value


def _headers(texts: list[str]) -> dict[str, str]:
    headers = [_header(text) for text in texts]
    _each_once("--header", [(name.lower(), value.strip()) for name, value in headers])
    return dict(headers)


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise UsageError("--header takes NAME:VALUE, with a colon.")
    return name.strip(), value


def _price(text: str) -> list[float]:
    try:
        return [float(figure.strip().lstrip("$")) for figure in text.split(",")]
    except ValueError:
        raise UsageError(f"--price takes three figures, such as 0.1,0.01,0.5, not {text!r}.") from None
