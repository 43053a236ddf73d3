"""Resumable batch inference for prompts that share a long prefix.

Example:
    from fanshot import load, run_prompts
    model = load("hf:HuggingFaceTB/SmolLM2-135M-Instruct")
    table = run_prompts(model, ["What is the capital of Peru?"], out="runs/capitals", max_tokens=10)

Each name is imported when it is first used, so `import fanshot` takes no time. docs/python.md is the guide.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from .backends import load
    from .engine import (
        Backend,
        BudgetError,
        Call,
        Command,
        Completer,
        ContextOverflowError,
        Dataset,
        Engine,
        FanshotError,
        FatalError,
        Item,
        Message,
        Reply,
        Request,
        RequestError,
        Row,
        Run,
        Study,
        Task,
        UsageError,
        classify,
        open_run,
        run_prompts,
        run_prompts_async,
        run_study,
        stream_prompts,
    )
else:  # A type checker must not see this function, or it would accept any misspelt name.

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        package = ".backends" if name == "load" else ".engine"
        return getattr(import_module(package, __name__), name)

    def __dir__():
        return [*__all__, "__version__"]


__all__ = [
    "Backend",
    "BudgetError",
    "Call",
    "Command",
    "Completer",
    "ContextOverflowError",
    "Dataset",
    "Engine",
    "FanshotError",
    "FatalError",
    "Item",
    "Message",
    "Reply",
    "Request",
    "RequestError",
    "Row",
    "Run",
    "Study",
    "Task",
    "UsageError",
    "classify",
    "load",
    "open_run",
    "run_prompts",
    "run_prompts_async",
    "run_study",
    "stream_prompts",
]
