"""The engine as one call that returns a table, from a script or from a notebook."""

import asyncio
import json
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

import pyarrow as pa

from .assignment import Assignment
from .backend import Backend, require_backend
from .errors import UsageError
from .events import Event, ItemDone, JobEnded, JobStarted, Listener, ignore
from .items.table import ItemTable
from .jobs import Job
from .request import Message, Request
from .run import run_assignments
from .setups import continuing, setup_of
from .store.folder import RunFolder
from .store.manifest import OWN_STUDY
from .store.results import schema_of
from .study import ONE_REPLY, Item, Study, typed_columns
from .tasks.prompts.draws import drawn_by, separate_draws
from .threads import in_background

Prompt = str | Iterable[Message | Mapping[str, Any]] | Request


class Settings(TypedDict, total=False):
    max_tokens: int
    temperature: float
    top_p: float
    stop: str | Iterable[str]
    seed: int
    choices: Iterable[str]
    json_schema: str | Mapping[str, Any]


def run_prompts(
    model: Backend | Sequence[Backend],
    prompts: Iterable[Prompt],
    *,
    out: str | Path,
    budget_usd: float | None = None,
    progress: bool = True,
    **settings: Unpack[Settings],
) -> pa.Table:
    """Answer each prompt, and return a row for each, in order. A `Request` keeps its own settings.

    The folder `out` keeps the replies, so calling this again asks only what is new.
    """
    if isinstance(prompts, str | Request | Mapping):
        raise UsageError("`prompts` takes several; put a single prompt in a list.")
    if hasattr(type(prompts), "columns"):
        raise UsageError("`prompts` takes one column of a data frame, such as frame['prompt'], and not all of it.")
    try:
        shared = Request("", **settings).settings
    except (TypeError, ValueError) as error:
        raise UsageError(f"A setting is wrong: {error}.") from None
    items = []
    for number, prompt in enumerate(prompts, start=1):
        try:
            request = prompt if isinstance(prompt, Request) else Request(prompt, **shared)
        except (TypeError, ValueError) as error:
            raise UsageError(f"Prompt {number} is not text or a list of messages ({error}).") from None
        items.append(Item(str(number), request, {"sample": request.sample or 0}))
    return _run(model, ONE_REPLY, list(separate_draws(items)), RunFolder(out), budget_usd, progress=progress)


def run_study(
    model: Backend | Sequence[Backend],
    study: Study,
    items: Iterable[Item],
    *,
    out: str | Path,
    budget_usd: float | None = None,
    progress: bool = True,
) -> pa.Table:
    """Solve each item with each model, and return the rows. Calling it again resumes."""
    names = schema_of(study).names
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"The results already have a column {twice[0]!r}; give the study's another name.")
    if odd := [field for field in study.columns if not _is_json(field.type)]:
        raise UsageError(
            f"The column {odd[0].name!r} is {odd[0].type}; use text, numbers, truth values or lists of those."
        )
    own, checked = replace(study, name=OWN_STUDY + study.name), [_checked(item, study) for item in items]
    return _run(model, own, checked, RunFolder(out), budget_usd, progress=progress)


def _is_json(kind: pa.DataType) -> bool:
    """Rows are stored as JSON."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_struct(kind):
        return all(_is_json(kind.field(number).type) for number in range(kind.num_fields))
    return kind in (pa.bool_(), pa.string(), pa.large_string(), pa.float32(), pa.float64()) or pa.types.is_integer(kind)


def _checked(item: Item, study: Study) -> Item:
    """Unchecked, a wrong value would come to light only when the results are written."""
    if not (isinstance(item, Item) and isinstance(item.id, str) and isinstance(item.request, Request)):
        raise UsageError(f"An item is Item(id, Request(...), data) with text for its id, not {item!r:.100}.")
    try:
        data = json.loads(json.dumps(item.data))
        typed_columns(study, {field.name: data.get(field.name) for field in study.columns})
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(
            f"The data of item {item.id!r} must be JSON that fits the study's columns ({error})."
        ) from None
    return replace(item, data=data)


def _run(
    model: Backend | Sequence[Backend],
    study: Study,
    items: Sequence[Item],
    folder: RunFolder,
    budget_usd: float | None,
    *,
    progress: bool,
) -> pa.Table:
    given = map(require_backend, model if isinstance(model, list | tuple) else [model])
    backends = [continuing(folder, backend) for backend in given]
    setups = list(map(setup_of, backends))
    if not setups or len({setup.label for setup in setups}) < len(setups):
        raise UsageError("Name one or more models, each once; give one model's other set-up a folder of its own.")
    table = ItemTable.build(lambda: items)
    jobs = [
        Job(setup, backend, drawn_by(backend, table) if study is ONE_REPLY else table)
        for setup, backend in zip(setups, backends, strict=True)
    ]
    assignment = Assignment(folder, study, jobs, budget_usd=budget_usd)
    _to_the_end(run_assignments([assignment], audience=lambda _: _bar() if progress else ignore))
    return pa.Table.from_batches(folder.read_results())


def _to_the_end(work: Coroutine[Any, Any, object]) -> None:
    """On a thread and a loop of its own, since a notebook's loop is running. An interrupt waits for the clean-up."""
    running: Future[asyncio.Task[object]] = Future()

    async def main() -> None:
        running.set_result(task := asyncio.create_task(work))
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    outcome = in_background(lambda: asyncio.run(main()))
    try:
        while not outcome.done():
            wait([outcome], timeout=0.1)  # Only between waits does every platform deliver an interrupt.
    except KeyboardInterrupt:
        with suppress(RuntimeError):  # It has just ended.
            running.result().get_loop().call_soon_threadsafe(running.result().cancel)
        wait([outcome])
        raise
    outcome.result()


def _bar() -> Listener:
    from tqdm import tqdm

    bars = []

    def listen(event: Event) -> None:
        match event:
            case JobStarted(model, total_items):
                bars.append(tqdm(desc=model, total=total_items, unit="item", smoothing=0))
            case ItemDone():
                bars[-1].update()
            case JobEnded():
                bars[-1].close()

    return listen
