"""The table of what is timed. `instant:TEXT` is a model that replies with that text at once."""

from dataclasses import replace

from . import calls, inputs, yardsticks
from .measuring import Case, Side, Workload, call, command

_RUN = "run prompts.csv --prefix-file prefix.txt --model instant:Yes"
_CLASSIFY = "classify --examples examples.csv --inputs inputs.csv --model instant:class_0 --out out"
_FLARE = "flare --languages first,parity --encodings one-one --prompts immediate --tests {size}"
_EQUIVALENCE = "equivalence --conditions random --instances {size}"
_BLM = "blm --problems agreement --languages en --types I --items {size}"
_STUDY = "--model instant:Yes --out out"

_NO_INPUT = Workload(inputs.nothing, "", 1, 1)
_PROMPTS = Workload(inputs.prompts, "rows", 100, 50_000)
_LIVE_PROMPTS = Workload(inputs.prompts, "rows", 100, 10_000)
_MODEL_PROMPTS = Workload(inputs.prompts, "rows", 4, 200)
_ONE_PROMPT = Workload(inputs.prompts, "row", 1, 1)
_COLUMNS = Workload(inputs.wide_prompts, "columns", 500, 5000)
_ROWS_TO_LABEL = Workload(inputs.rows_to_label, "rows", 100, 20_000)
_LABELS = Workload(inputs.many_labels, "labels", 100, 1000)
_TESTS = Workload(inputs.nothing, "tests", 10, 1000)
_INSTANCES = Workload(inputs.nothing, "instances", 2, 100)
_PUZZLES = Workload(inputs.nothing, "puzzles", 10, 1000)
_FINISHED = replace(_PROMPTS, first=command(f"{_RUN} --out done"))
_FINISHED_COLUMNS = replace(_COLUMNS, first=command(f"{_RUN} --out done"))

_STORE = call("hash, log and write Parquet", yardsticks.store_replies)
_READ = call("read results.parquet", yardsticks.read_results)
_SVM = call("scikit-learn, one SVM", yardsticks.classify)
_AIOHTTP = call("bare aiohttp loop", calls.time_live_calls, "aiohttp")


def _importing(module: str) -> Side:
    return call(f"import {module}", yardsticks.import_only, module)


def _export(name: str, workload: Workload, suffix: str) -> Case:
    pandas = call(f"pandas to {suffix}", yardsticks.convert_results, suffix)
    return Case(name, workload, command(f"export done --out out/results.{suffix}"), pandas)


def _local_job(job: str) -> Case:
    on_hf = call(f"{job} on hf:", calls.time_local_job, "hf", job)
    on_vllm = call("the same job on vllm:", calls.time_local_job, "vllm", job, needs_vllm=True)
    return Case(f"hf-{job}", _MODEL_PROMPTS, on_hf, on_vllm)


CASES = [
    # Commands
    Case("help", _NO_INPUT, command("--help"), _importing("typer")),
    Case("help-of-run", _NO_INPUT, command("run --help"), _importing("typer")),
    Case("run", _PROMPTS, command(f"{_RUN} --out out"), _STORE),
    Case("run-dry", _PROMPTS, command(f"{_RUN} --out out --dry-run"), _STORE),
    Case("run-again", _FINISHED, command(f"{_RUN} --out done"), _READ),
    Case("sweep", _PROMPTS, command("sweep sweep.toml --out out"), _STORE),
    Case("resume", _FINISHED, command("resume done"), _READ),
    Case("status", _FINISHED, command("status done"), _READ),
    Case("cancel", _FINISHED, command("cancel done"), _READ),
    Case("report", _FINISHED, command("report done --out out"), _READ),
    _export("export-csv", _FINISHED, "csv"),
    _export("export-jsonl", _FINISHED, "jsonl"),
    _export("export-xlsx", _FINISHED, "xlsx"),
    _export("export-parquet", _FINISHED, "parquet"),
    Case("columns-run", _COLUMNS, command(f"{_RUN} --out out"), _STORE),
    _export("columns-export", _FINISHED_COLUMNS, "csv"),
    Case("classify", _ROWS_TO_LABEL, command(_CLASSIFY), _SVM),
    Case("classify-labels", _LABELS, command(_CLASSIFY), _SVM, product="out/report/index.html"),
    Case("flare", _TESTS, command(f"{_FLARE} {_STUDY}"), _importing("matplotlib.pyplot")),
    Case("equivalence", _INSTANCES, command(f"{_EQUIVALENCE} {_STUDY}"), _importing("matplotlib.pyplot")),
    Case("blm", _PUZZLES, command(f"{_BLM} {_STUDY}"), _importing("matplotlib.pyplot")),
    # Python calls
    Case("py-run-prompts", _PROMPTS, call("run_prompts", calls.time_run_prompts), _STORE),
    Case("py-run-prompts-async", _PROMPTS, call("run_prompts_async", calls.time_run_prompts_async), _STORE),
    Case("py-stream-prompts", _PROMPTS, call("stream_prompts", calls.time_stream_prompts), _STORE),
    Case("py-run-study", _PROMPTS, call("run_study", calls.time_run_study), _STORE),
    Case("py-complete", _PROMPTS, call("Model.complete", calls.time_complete), _STORE),
    Case("py-classify", _ROWS_TO_LABEL, call("classify", calls.time_classify), _SVM),
    Case("py-status", _FINISHED, call("Run.status", calls.time_run_method, "status"), _READ),
    Case("py-results", _FINISHED, call("Run.results", calls.time_run_method, "results"), _READ),
    Case("py-resume", _FINISHED, call("Run.resume", calls.time_run_method, "resume"), _READ),
    Case("py-live", _LIVE_PROMPTS, call("live calls", calls.time_live_calls, "fanshot"), _AIOHTTP),
    # Real models, from the hub
    Case(
        "hf-one-prompt",
        _ONE_PROMPT,
        command(f"run prompts.csv --model hf:{calls.SMALL_MODEL} --max-tokens 8 --out out"),
        _importing("torch"),
    ),
    Case(
        "hf-embeddings",
        replace(_MODEL_PROMPTS, small=32, large=5000),
        call("embeddings on hf:", calls.time_embeddings),
        call("sentence-transformers", yardsticks.embed),
    ),
    _local_job("scoring"),
    _local_job("schema"),
    _local_job("tools"),
]
