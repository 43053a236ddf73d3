"""Decide whether an engine is started with shared attention, and learn whether it then runs."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from ....engine.backend import Call
from ....engine.errors import UsageError
from ....engine.items.prefixes import SharingEstimate

log = logging.getLogger(__name__)

OLDEST_VERSION = (0, 32)
NEWEST_VERSION = (0, 36)
"""The plug-in subclasses vLLM's internals, so it runs only on the releases whose source it was written for."""
WORKERS = {"cuda": f"{__package__}.cuda.CudaWorker", "cpu": f"{__package__}.cpu.CpuWorker"}
"""The worker class for each of vLLM's platforms that the plug-in supports."""
MIN_SHARED_TOKENS = 1024
"""Reading a shorter prefix for each sequence costs little more than the second pass does."""
UNQUANTIZED_CACHES = ("auto", "float16", "bfloat16")
_SUPPORTED_VALUES = {
    "kv_cache_dtype": UNQUANTIZED_CACHES,
    "speculative_config": (None,),
    "spec_method": (None,),
    "spec_model": (None,),
    "decode_context_parallel_size": (1,),
    "prefill_context_parallel_size": (1,),
}
"""Other values of these engine arguments rule the plug-in out. The worker finds what a checkpoint sets by itself."""
_MIN_GAINING_SHARE = 0.1
_BLACKWELL_BLOCK_TOKENS = 128
"""With smaller blocks, FlashAttention 4 uses neither its decoding kernel nor its fast loads."""


def would_gain(calls: Sequence[Call]) -> bool:
    """Return whether enough of these calls share a long prefix with the one before, and go on past one token."""
    sharing = SharingEstimate()
    gaining_calls = 0
    for call in calls:
        shared_tokens = sharing.shared_tokens(call.tokens)
        if shared_tokens >= MIN_SHARED_TOKENS and call.max_tokens > 1:
            gaining_calls += 1
    return gaining_calls > _MIN_GAINING_SHARE * len(calls)


class SharedAttentionSwitch:
    """Whether one model's engine has shared attention, or will have it at its next start."""

    def __init__(self, option: bool | None, engine_args: Mapping[str, Any], text_config: Any = None) -> None:
        """Set up the switch.

        Args:
            option: The user's choice, or None to let the calls decide.
            engine_args: The user's arguments for vLLM.
            text_config: transformers' configuration of the model.
        """
        self._text_config = text_config
        self._option = option
        self._engine_args = engine_args
        self._is_wanted = bool(option)
        self._is_running = False
        self._refusal: str | None = None
        """Why the running engine does not have the plug-in that it was started with."""
        self._given_reason: str | None = None
        """The reason in the latest warning."""

    @property
    def is_on(self) -> bool:
        return self._is_wanted and self._refusal is None and self._unsupported_engine is None

    def preview(self, calls: Sequence[Call]) -> None:
        """Let a sample of the coming calls decide, unless the user has or the engine is already running."""
        if self._option is None:
            self._decide_by(calls)
        self._warn_if_off()

    def _decide_by(self, calls: Sequence[Call]) -> None:
        if not self._is_running:
            self._is_wanted = would_gain(calls)
        elif not self._is_wanted and would_gain(calls):
            log.warning(
                "Shared attention would speed up this job, but vLLM was started for one that had no use for it. "
                "Give --shared-attention, or `shared_attention=True`, to have it from the start."
            )

    def engine_arguments(self) -> dict[str, Any]:
        """Return the arguments that start vLLM with the plug-in, if it is on."""
        if not self.is_on:
            return {}
        arguments: dict[str, Any] = {"worker_cls": WORKERS[_platform_name()]}
        if is_blackwell() and "block_size" not in self._engine_args:
            arguments["block_size"] = _BLACKWELL_BLOCK_TOKENS
        return arguments

    async def start_engine(self, start: Callable[[], Awaitable[Any]]) -> None:
        """Start vLLM, and ask its workers whether they have turned the plug-in on.

        Args:
            start: Starts vLLM with `engine_arguments`, and returns its `AsyncLLM`.
        """
        self._is_running = True
        try:
            llm = await start()
        except UsageError:
            if not self.is_on:
                raise
            # A kernel that fails on a GPU takes its process with it, so the worker's own check cannot report that.
            log.info("vLLM did not start, so it is tried once more without shared attention.")
            self._refusal = "vLLM did not start with it"
            await start()
        else:
            if self.is_on:
                self._refusal = await _refusal_of_workers(llm)

        self._warn_if_off()

    def _warn_if_off(self) -> None:
        """Say once why shared attention is off, if it is wanted."""
        if not self._is_wanted:
            return
        reason = self._refusal or self._unsupported_engine
        if reason and reason != self._given_reason:
            log.warning("vLLM runs its own attention in place of shared attention, because %s.", reason)
            self._given_reason = reason

    def engine_closed(self) -> None:
        self._is_running = False
        self._refusal = None

    @cached_property
    def _unsupported_engine(self) -> str | None:
        """Return the reason, if it is clear before the start that the plug-in cannot run."""
        from vllm import envs, version

        if not self._engine_args.get("enable_prefix_caching", True):
            return "prefix caching is off"
        if self._engine_args.get("worker_cls", "auto") != "auto":
            return "the engine argument worker_cls names another worker"
        if envs.VLLM_BATCH_INVARIANT:
            return "it does not support VLLM_BATCH_INVARIANT"
        for name, supported_values in _SUPPORTED_VALUES.items():
            if name in self._engine_args and self._engine_args[name] not in supported_values:
                return f"it does not support the engine argument {name}"
        if _platform_name() == "cpu" and self._engine_args.get("kv_transfer_config"):
            return "on a CPU it does not support the engine argument kv_transfer_config"
        if _has_only_windows(self._text_config) and not self._engine_args.get("disable_sliding_window"):
            return "every layer of this model has a sliding window"

        release = tuple(version.__version_tuple__[:2])
        if not OLDEST_VERSION <= release <= NEWEST_VERSION:
            oldest = ".".join(map(str, OLDEST_VERSION))
            newest = ".".join(map(str, NEWEST_VERSION))
            return f"it is written for vLLM {oldest} to {newest}, and this is {version.__version__}"
        if _platform_name() not in WORKERS:
            return f"it does not support the platform {_platform_name()}"
        return None


def _has_only_windows(text_config: Any) -> bool:
    layer_types = getattr(text_config, "layer_types", None) or ["sliding_attention"]
    return bool(getattr(text_config, "sliding_window", None)) and set(layer_types) == {"sliding_attention"}


def is_blackwell() -> bool:
    """Return whether the GPUs are Blackwells for data centers, on which vLLM by itself would use FlashInfer."""
    from vllm.platforms import current_platform

    return bool(current_platform.is_device_capability_family(100))


def _platform_name() -> str:
    from vllm.platforms import current_platform

    return str(current_platform.device_name)


async def _refusal_of_workers(llm: Any) -> str | None:
    """Return the reason of the first data-parallel rank none of whose workers shares, or None if there is none.

    A stage of a pipeline may have no layer that can share, so one worker of a rank is enough.
    """
    # `collective_rpc` would return the answers of the first rank alone.
    ranks = await llm.engine_core.call_utility_all_async("collective_rpc", "shared_attention_refusal", None, (), None)
    for refusals in ranks:
        if all(refusals):
            return str(refusals[0])
    return None
