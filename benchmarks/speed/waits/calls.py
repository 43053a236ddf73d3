"""fanshot's side of the Python calls. Each reads the scratch folder's inputs, and times one call."""

import asyncio
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from ....backends import load
from ....engine import (
    Completer,
    Engine,
    Item,
    Message,
    Request,
    Row,
    Study,
    classify,
    open_run,
    run_prompts,
    run_prompts_async,
    run_study,
    stream_prompts,
)
from ..bench.instant import InstantBackend
from .stopwatch import stopwatch
from .yardsticks import EMBEDDER, read_csv

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_VERDICT = {
    "type": "object",
    "properties": {"topic": {"enum": ["billing", "delivery", "other"]}, "is_urgent": {"type": "boolean"}},
    "required": ["topic", "is_urgent"],
    "additionalProperties": False,
}
_TOOL = {"type": "function", "function": {"name": "file_ticket", "parameters": _VERDICT}}
_SETTINGS_BY_JOB: dict[str, dict[str, Any]] = {
    "scoring": {"choices": ["billing", "delivery", "something else"]},
    "schema": {"json_schema": _VERDICT, "max_tokens": 48},
    "tools": {"tools": [_TOOL], "tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 64},
}


def time_run_prompts() -> None:
    requests = _requests(max_tokens=1)
    with stopwatch():
        table = run_prompts(InstantBackend(), requests, out="out", progress=False)
    _require_answers(table["status"].to_pylist())


def time_run_prompts_async() -> None:
    requests = _requests(max_tokens=1)
    with stopwatch():
        table = asyncio.run(run_prompts_async(InstantBackend(), requests, out="out", progress=False))
    _require_answers(table["status"].to_pylist())


def time_stream_prompts() -> None:
    requests = _requests(max_tokens=1)
    with stopwatch():
        statuses = [row["status"] for row in stream_prompts(InstantBackend(), requests, out="out", progress=False)]
    _require_answers(statuses)


def time_run_study() -> None:
    async def solve(item: Item, model: Completer) -> list[Row]:
        reply = await model.complete(item.request)
        return [Row(reply, {"correct": reply.answer == item.data["gold"]})]

    study = Study("yes", solve, [pa.field("correct", pa.bool_())])
    items = [Item(str(number), request, {"gold": "Yes"}) for number, request in enumerate(_requests(max_tokens=1))]
    with stopwatch():
        table = run_study(InstantBackend(), study, items, out="out", progress=False)
    _require_answers(table["status"].to_pylist())


def time_complete() -> None:
    async def ask_all(requests: list[Request]) -> None:
        async with Engine("out") as engine:
            model = engine.model(InstantBackend())
            await asyncio.gather(*map(model.complete, requests))

    requests = _requests(max_tokens=1)
    with stopwatch():
        asyncio.run(ask_all(requests))


def time_classify() -> None:
    import sklearn.svm  # noqa: F401  # The yardstick's time leaves this import out too.

    with stopwatch():
        table = classify(InstantBackend("class_0"), "examples.csv", "inputs.csv", out="out", progress=False)
    _require_answers(table["status"].to_pylist())


def time_run_method(method: str) -> None:
    """Open the finished run, and call one of its methods that take no argument."""
    with stopwatch():
        getattr(open_run("done"), method)()


def time_live_calls(client: str) -> None:
    """Send the prompts to the loopback server, through "fanshot" or through a bare loop of "aiohttp"."""
    from ..bench.host import call_with_aiohttp, loopback_model, loopback_server

    items = [Item(str(number), request) for number, request in enumerate(_requests(max_tokens=1))]
    requests = [item.request for item in items]

    async def send_all() -> None:
        async with loopback_server() as base_url:
            model = loopback_model(base_url)
            if client == "aiohttp":
                with stopwatch():
                    await call_with_aiohttp(base_url, items)
                return
            with stopwatch():
                table = await run_prompts_async(model, requests, out="out", progress=False)
            _require_answers(table["status"].to_pylist())

    asyncio.run(send_all())


def time_embeddings() -> None:
    requests = [Request(row["prompt"], endpoint="embeddings") for row in read_csv("prompts.csv")]
    _time_warm_model(f"hf:{EMBEDDER}", requests)


def time_local_job(backend: str, job: str) -> None:
    """Do one of `_SETTINGS_BY_JOB` for each prompt, on "hf" or on "vllm"."""
    _time_warm_model(f"{backend}:{SMALL_MODEL}", _requests(**_SETTINGS_BY_JOB[job]))


def _time_warm_model(name: str, requests: list[Request]) -> None:
    """Time the requests once the model has answered another with the same settings, and so is loaded and warm."""
    with load(name) as model:
        warm_up = Request("Warm up.", **requests[0].settings)
        run_prompts(model, [warm_up], out="out/warm", progress=False)
        with stopwatch():
            table = run_prompts(model, requests, out="out/timed", progress=False)
    _require_answers(table["status"].to_pylist())


def _requests(**settings: Any) -> list[Request]:
    prefix = Path("prefix.txt").read_text()
    return [Request([Message("user", (prefix, row["prompt"]))], **settings) for row in read_csv("prompts.csv")]


def _require_answers(statuses: Iterable[str]) -> None:
    """Fail unless every row has a reply, since the time would otherwise mean nothing."""
    unanswered = set(statuses) - {"ok", "unusable"}
    if unanswered:
        raise SystemExit(f"Some rows were not answered: {', '.join(sorted(unanswered))}.")
