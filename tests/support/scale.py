"""Measures the figures of docs/scale.md, through the real commands.

`make scale` measures them all, and `make scale PARTS="run long"` measures some parts.
"""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pyarrow.csv
import pyarrow.parquet
from aiohttp import web
from commands import SUPPORT, start
from isolated import is_isolated

from fanshot.backends import load
from fanshot.engine import Engine, Message, Request

SIZES = [int(size) for size in os.environ.get("SIZES", "100000 1000000").split()]
LONG_SIZES = [int(size) for size in os.environ.get("LONG_SIZES", "200000").split()]
LONG_CHARS = int(os.environ.get("LONG_CHARS", 4000))
WORDS = ["cat", "dog", "sun", "map", "tree", "late", "order", "blue"]
PORT = 8123  # A fixed port is safe, since nothing else runs in this network namespace.
HOSTED = ["--model", "openai:m", "--base-url", f"http://127.0.0.1:{PORT}", "--price", "1,0.1,2"]
BATCH = [*HOSTED, "--route", "batch", "--budget", 100_000, "--poll-seconds", 0.1]


def text(words, seed):
    return " ".join(Random(seed).choices(WORDS, k=words))


def measure(name, count, out, *arguments, code=0):
    """Run a command, and print a table row with its time, its peak memory and the size of the folder `out`."""
    with (out.parent / "output").open("w+") as output:
        began = time.perf_counter()
        process = start(*arguments, stdout=output, stderr=subprocess.STDOUT)
        peak_bytes = watch_memory(process)
        seconds = time.perf_counter() - began
        output.seek(0)
        assert process.returncode == code, output.read()

    disk_bytes = sum(path.stat().st_size for path in out.rglob("*"))
    row = f"| {name} | {count:,} | {seconds:.0f} s | {peak_bytes / 1e9:.2f} GB | {disk_bytes / 1e6:.0f} MB |"
    print(row, flush=True)


def watch_memory(process):
    """Wait for a process to end, and return its peak resident memory in bytes.

    This polls, because the count that the kernel gives at the end would include the peak of the parent.
    """
    peak_bytes = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        match = re.search(r"VmHWM:\s*(\d+)", status)
        if match:
            peak_bytes = max(peak_bytes, 1024 * int(match[1]))
        time.sleep(0.05)
    return peak_bytes


def write_prompts(scratch, count):
    """Write rows of ten words and a prefix of 10,000, and return the start of the command that runs them."""
    (scratch / "prefix.txt").write_text(text(10_000, "prefix") + "\n")
    with (scratch / "in.jsonl").open("w") as file:
        for number in range(count):
            row = {"id": f"p{number}", "prompt": f"{text(9, number)} {number}"}
            file.write(json.dumps(row) + "\n")
    return ["run", scratch / "in.jsonl", "--prefix-file", scratch / "prefix.txt", "--out", scratch / "run"]


def write_examples(scratch):
    """Write 100 labelled examples of 100 words, and return the path."""
    path = scratch / "examples.csv"
    rows = [f"{text(100, number)},{WORDS[number % 4]}\n" for number in range(100)]
    path.write_text("text,label\n" + "".join(rows))
    return path


def write_long_rows(scratch, count):
    """Write rows of LONG_CHARS characters that share nothing, as JSON Lines, CSV, and Parquet with one row group."""
    with (scratch / "in.jsonl").open("w") as jsonl_file, (scratch / "in.csv").open("w") as csv_file:
        csv_file.write("text\n")
        for number in range(count):
            row = Random(number).randbytes(LONG_CHARS // 2).hex(" ", 3)[:LONG_CHARS]
            jsonl_file.write(json.dumps({"prompt": row}) + "\n")
            csv_file.write(row + "\n")

    table = pyarrow.csv.read_csv(scratch / "in.csv")
    pyarrow.parquet.write_table(table, scratch / "in.parquet", row_group_size=count)


def measure_run(scratch, count):
    out = scratch / "run"
    command = [*write_prompts(scratch, count), "--model", "sleeper:0"]
    measure("`run --dry-run`", count, out, *command, "--dry-run")
    measure("`run`", count, out, *command)
    measure("`resume`, finished", count, out, "resume", out)
    measure("`run` again, finished", count, out, *command)


def measure_classify(scratch, count):
    inputs = scratch / "in.csv"
    with inputs.open("w") as file:
        file.write("text,label\n")
        for number in range(count):
            file.write(f"{text(9, number)} {number},{WORDS[number % 4]}\n")

    out = scratch / "run"
    examples = write_examples(scratch)
    command = ["classify", "--examples", examples, "--inputs", inputs, "--model", "sleeper:0", "--out", out]
    measure("`classify`", count, out, *command)
    measure("`classify` again, finished", count, out, *command)


def measure_batch(scratch, count):
    out = scratch / "run"
    command = [*write_prompts(scratch, count), *BATCH]
    measure("`run --route batch --no-wait`", count, out, *command, "--no-wait", code=3)
    measure("`resume`, collecting those", count, out, "resume", out)


def measure_long(scratch, count):
    write_long_rows(scratch, count)
    examples = write_examples(scratch)
    lines = scratch / "in.jsonl"
    table = scratch / "in.csv"
    parquet = scratch / "in.parquet"
    out = scratch / "run"
    local = ["--model", "sleeper:0", "--out", out]
    template = ["--template", "Sum up: {text}"]

    def afresh(name, *arguments, code=0):
        shutil.rmtree(out, ignore_errors=True)
        measure(name, count, out, *arguments, code=code)

    afresh("`run --dry-run`", "run", lines, *local, "--dry-run")
    afresh("`run`, JSON Lines", "run", lines, *local)
    afresh("`run --template`, Parquet", "run", parquet, *template, *local)
    afresh("`run --template --shard 0/2`, CSV", "run", table, *template, *local, "--shard", "0/2")
    measure("`resume`, for the other half", count, out, "resume", out)
    measure("`status`", count, out, "status", out)
    measure("`report`", count, out, "report", out)
    measure("`export`, as JSON Lines", count, out, "export", out, "--out", scratch / "out.jsonl")
    afresh("`classify`", "classify", "--examples", examples, "--inputs", table, *local)
    afresh("`run --route live`", "run", lines, *HOSTED, "--route", "live", "--out", out)
    afresh("`run --route batch`", "run", lines, *BATCH, "--out", out)


def serve_provider():
    """Serve a minimal OpenAI API in a thread. Every batch is done when it is first checked.

    It keeps only the ids of the requests, where the tests' stand-in would keep all 45 GB of them.
    """
    files = []
    usage = {"prompt_tokens": 10_020, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 10_000}}
    body = json.dumps({"choices": [{"message": {"content": "Yes"}, "finish_reason": "stop"}], "usage": usage})

    async def complete(request):
        await request.read()
        return web.json_response(text=body)

    async def upload(request):
        lines = (await request.content.read()).split(b"\n")
        matches = [re.match(rb'{"custom_id":"([\w-]+)"', line) for line in lines]
        files.append([match[1] for match in matches if match])
        return web.json_response({"id": str(len(files) - 1)})

    async def create(request):
        return web.json_response({"id": (await request.json())["input_file_id"]})

    async def check(request):
        return web.json_response({"status": "completed", "output_file_id": request.match_info["id"]})

    async def download(request):
        line = b'{"custom_id":"%s","response":{"status_code":200,"body":' + body.encode() + b"}}\n"
        custom_ids = files[int(request.match_info["id"])]
        return web.Response(body=b"".join(line % custom_id for custom_id in custom_ids))

    async def anything(request):
        return web.json_response({"data": []})

    app = web.Application()
    app.add_routes([web.post("/files", upload), web.post("/batches", create), web.get("/batches/{id}", check)])
    app.add_routes([web.post("/chat/completions", complete)])
    app.add_routes([web.get("/files/{id}/content", download), web.route("*", "/{path:.*}", anything)])
    options = {"host": "127.0.0.1", "port": PORT, "handle_signals": False, "print": None, "access_log": None}
    threading.Thread(target=web.run_app, args=[app], kwargs=options, daemon=True).start()


async def ray_rate(scratch, replicas, seconds, capacity, count):
    """Return the requests answered each second, in groups of 100, once the replicas have started."""
    prefixes = [text(10_000, group) for group in range(count // 100)]
    requests = [Request([Message("user", (prefix, str(n)))]) for prefix in prefixes for n in range(100)]
    async with Engine(scratch / f"{replicas} {seconds}") as engine:
        model = engine.model(load(f"sleeper:{seconds}", capacity=capacity, ray=replicas))
        await model.complete(Request("Start."))
        began = time.perf_counter()
        await asyncio.gather(*map(model.complete, requests))
        return count / (time.perf_counter() - began)


def measure_ray(scratch):
    one = asyncio.run(ray_rate(scratch, replicas=1, seconds=0.25, capacity=8, count=1600))
    eight = asyncio.run(ray_rate(scratch, replicas=8, seconds=0.25, capacity=8, count=1600))
    print(f"Ray, calls that sleep: {one:.1f} a second on 1 replica, {eight:.1f} on 8, which is {eight / one:.2f}×.")

    instant = asyncio.run(ray_rate(scratch, replicas=1, seconds=0, capacity=256, count=5000))
    print(f"Ray, calls that take no time: {instant:.0f} a second.")


# The parts that take a number of rows, each with its function and those numbers.
SIZED_PARTS = {
    "run": (measure_run, SIZES),
    "classify": (measure_classify, SIZES),
    "batch": (measure_batch, SIZES),
    "long": (measure_long, LONG_SIZES),
}


def measure_part(part):
    if part == "ray":
        with TemporaryDirectory() as folder:
            measure_ray(Path(folder))
        return

    function, sizes = SIZED_PARTS[part]
    for size in sizes:
        with TemporaryDirectory() as folder:
            function(Path(folder), size)


def main(parts):
    assert is_isolated(), "Use `make scale`."
    os.environ["PYTHONPATH"] = SUPPORT
    serve_provider()
    for part in parts:
        measure_part(part)


if __name__ == "__main__":
    main(sys.argv[1:] or [*SIZED_PARTS, "ray"])
