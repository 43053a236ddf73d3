"""`fanshot lm-eval`: any task of lm-eval's, with fanshot as its model."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import typer

from ..engine.api.carrying_out import carry_out
from ..engine.errors import BudgetError, UsageError
from ..engine.loading.opening import BackendPool, ModelGroup, open_models
from ..engine.options import Flag, HelpGroup, Options
from ..engine.store.folder import RunFolder
from ..engine.tasks.commands import make_specs
from ..engine.tasks.task import Command
from .execute import execute, watched
from .options import MODEL_OPTIONS, RUN_OPTIONS, pick
from .terminal import say, stdout_reserved

_AGAIN = "repeat the command."


class _LmEvalOptions(Options):
    words: Annotated[list[str], Flag("lm-eval's own arguments.", "-- ARGUMENTS...", positional=True)]
    model: Annotated[
        str, Flag("hf:NAME or vllm:NAME; or for tasks that generate, a provider's model.", "NAME", HelpGroup.MODEL)
    ]
    out: Annotated[
        Path, Flag("The run folder. Repeating a command resumes it. [default: runs/lm-eval]", "DIR", HelpGroup.RUN)
    ] = Path("runs", "lm-eval")


_RUN_OPTIONS = {name: RUN_OPTIONS[name] for name in ("budget_usd", "wait", "concurrency", "dry_run")}
_MODEL_OPTIONS = {name: option for name, option in MODEL_OPTIONS.items() if name not in ("raw", "thinking")}
"""lm-eval's own arguments say whether a chat template is applied, and how."""
LM_EVAL_OPTIONS = {**_LmEvalOptions.declared(), **_MODEL_OPTIONS, **_RUN_OPTIONS}


def lm_eval(values: dict[str, Any]) -> None:
    """Run any of lm-eval's tasks, computing their shared examples once.

    All after -- goes to lm-eval, which builds the prompts, scores the replies and writes its usual files. Every reply
    is stored in the run folder, so a stopped evaluation resumes, and a new metric costs nothing.

    \b
    Example:
      fanshot lm-eval --model hf:HuggingFaceTB/SmolLM2-135M --out runs/mmlu \\
        -- --tasks mmlu --num_fewshot 5 --output_path results
    """
    if find_spec("lm_eval") is None:
        raise UsageError("lm-eval is not installed; install fanshot with its [lm-eval] extra.")
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")  # `datasets` would report each data set that it opens.

    own = _LmEvalOptions(**pick(values, _LmEvalOptions.declared()))
    models = ModelGroup({own.model: own.model}, pick(values, _MODEL_OPTIONS))
    with stdout_reserved():
        [(model_spec, backend)] = open_models(models, {}, RunFolder(own.out), BackendPool())

    from ..benchmarks.lm_eval import FanshotLM
    from ..benchmarks.lm_eval.command_line import run_lm_eval

    def make_model(model_args: Mapping[str, Any]) -> FanshotLM:
        return FanshotLM(backend, out=own.out, model_args=model_args, runner=_run, **pick(values, _RUN_OPTIONS))

    with backend:
        run_lm_eval(own.words, model_spec.arguments["name"], make_model)


def _run(command: Command) -> pa.Table:
    """Carry out one of the evaluation's runs under the live display, or show its plan and end."""
    if command.dry_run:
        [spec] = make_specs([command])
        execute(spec, as_json=False)
        say("lm-eval asks for log-likelihoods, perplexities and texts in turn. The plan covers only the first.")
        raise typer.Exit

    try:
        with watched([command.folder], _AGAIN) as progress:
            return carry_out(command, progress=progress)
    except BudgetError as error:
        raise BudgetError(f"{error} To carry on, repeat the command with a higher --budget.") from error
