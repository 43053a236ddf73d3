"""The plugin that vLLM calls in each of its processes. It acts only in those that fanshot has started."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from functools import wraps
from importlib.util import find_spec
from typing import Any

from .block_hashes import reuse_block_hashes
from .processes import OWNER_VARIABLE


def register() -> None:
    """Prepare one of vLLM's processes. vLLM finds this function by its entry point."""
    parent = multiprocessing.parent_process()
    owner_pid = os.environ.get(OWNER_VARIABLE)
    if parent is None or owner_pid is None or owner_pid == str(os.getpid()):
        return

    _exit_with(parent)
    _mend_seeded_sampling_on_cpus()
    reuse_block_hashes()


def _exit_with(parent: multiprocessing.process.BaseProcess) -> None:
    """End this process when its parent ends, so that a fanshot which is killed outright leaves none on the GPU."""

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, name="fanshot-watch", daemon=True).start()


def _mend_seeded_sampling_on_cpus() -> None:
    """Keep vLLM's CPU runner from dying on a sampled request whose prompt takes more than one step.

    That runner draws a token after each chunk of a prompt, throws it away and rewinds the request's generator,
    which only a GPU's generator can do. Every request of ours has a generator.
    """
    from vllm.platforms import current_platform

    if not current_platform.is_cpu() or find_spec("vllm.v1.worker.cpu_model_runner") is None:
        return
    from vllm.v1.worker.cpu_model_runner import CPUModelRunner

    CPUModelRunner.sample_tokens = _skipping_unfinished_prompts(CPUModelRunner.sample_tokens)


def _skipping_unfinished_prompts(sample_tokens: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `sample_tokens` so that it neither draws from nor rewinds the generator of a request still in its prompt."""

    @wraps(sample_tokens)
    def sample(runner: Any, *arguments: Any, **options: Any) -> Any:
        generators = runner.input_batch.generators
        is_in_prompt = runner.discard_request_mask.np
        hidden = {}
        for row in list(generators):
            if is_in_prompt[row]:
                hidden[row] = generators.pop(row)

        try:
            return sample_tokens(runner, *arguments, **options)
        finally:
            generators.update(hidden)

    return sample
