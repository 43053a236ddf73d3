"""The `vllm:` backend: streams requests into vLLM's in-process engine, with prefix caching on."""

import asyncio
import dataclasses
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch

from ...engine import Reply, RequestError, UsageError
from ...engine.backend import Call, Permission
from ...engine.errors import FatalError, describe, unknown
from ...engine.threads import in_daemon_thread
from ..local.backend import LocalBackend
from .processes import ChildProcesses, prepare_environment
from .scoring import asked_nodes, score

_SAMPLING_FIELDS = {"temperature": "temperature", "top_p": "top_p"}
"""The sampling settings that vLLM takes as they are, each with its field in vLLM's `SamplingParams`."""
_APPLIED_SETTINGS = {*_SAMPLING_FIELDS, "max_tokens", "stop", "seed"}
_RESERVED_ARGUMENTS = {
    "model": "--model",
    "revision": "--revision",
    "dtype": "--dtype",
    "max_model_len": "--max-model-len",
    "tokenizer": "--tokenizer",
    "tokenizer_revision": "--tokenizer",
    "hf_token": "the HF_TOKEN variable, which is never stored",
    "logprobs_mode": "the default, on which the scores of choices rest",
}
_ADAPTER_ARGUMENTS = {"enable_lora", "lora_modules", "default_mm_loras"}
# Any other engine argument may change an answer, so it becomes part of the model's identity.
_SCHEDULING_ARGUMENTS = {
    "async_scheduling", "block_size", "compilation_config", "cpu_offload_gb", "data_parallel_size",
    "disable_custom_all_reduce", "disable_log_stats", "distributed_executor_backend", "download_dir",
    "enable_chunked_prefill", "enable_expert_parallel", "enable_prefix_caching", "enforce_eager",
    "gpu_memory_utilization", "kv_cache_memory_bytes", "long_prefill_token_threshold", "max_num_batched_tokens",
    "max_num_seqs", "num_gpu_blocks_override", "pipeline_parallel_size", "tensor_parallel_size",
}  # fmt: skip


class VllmBackend(LocalBackend):
    def __init__(
        self,
        name: str,
        *,
        revision: str | None = None,
        tokenizer: str | None = None,
        tokenizer_revision: str | None = None,
        dtype: str = "auto",
        max_model_len: int | None = None,
        thinking: bool = False,
        raw: bool = False,
        tensor_parallel_size: int = 1,
        engine_args: Mapping[str, Any] | None = None,
    ) -> None:
        if find_spec("vllm") is None:
            raise UsageError("vLLM is not installed; install fanshot with its [vllm] extra, or use hf: instead.")
        engine_args = dict(engine_args or {})
        prepare_environment()
        _check_engine_args(engine_args)
        on_gpu = torch.cuda.is_available()
        super().__init__("vllm", name, revision, tokenizer, tokenizer_revision, dtype, thinking, raw, on_gpu)
        if in_identity := {name: value for name, value in engine_args.items() if name not in _SCHEDULING_ARGUMENTS}:
            self.identity["engine_args"] = in_identity
        may_extend_context = max_model_len and "hf_overrides" in engine_args
        self.context_limit = max_model_len if may_extend_context else self._context_limit(max_model_len)
        sequences = engine_args.get("max_num_seqs") or 0
        if not isinstance(sequences, int):
            raise UsageError(f"The engine argument max_num_seqs must be a whole number, not {sequences!r}.")
        self.capacity = max(1024, sequences)
        self._arguments = {
            "model": self.checkpoint.location,
            "revision": self.checkpoint.commit,
            "tokenizer": self.pins.get("tokenizer"),
            "tokenizer_revision": self.pins.get("tokenizer_revision", self.checkpoint.commit),
            "dtype": self.dtype,
            "max_model_len": self._engine_length(),
            "tensor_parallel_size": tensor_parallel_size,
            "enable_prefix_caching": True,
            "generation_config": "vllm",  # A request's settings are all that shapes its answer.
            "disable_log_stats": True,
            **engine_args,
        }
        self._engine: Any = None
        self._children = ChildProcesses()

    def _engine_length(self) -> int | None:
        """vLLM picks LongRoPE's factors for all prompts by this length, so a lower limit must not change them."""
        config = self.config.get_text_config()
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") != "longrope" or not self.context_limit:
            return self.context_limit
        short = rope.get("original_max_position_embeddings") or config.original_max_position_embeddings
        return int(max(self.context_limit, min(short + 1, config.max_position_embeddings)))

    def permissions(self, arguments: Mapping[str, Any]) -> list[Permission]:
        if not (arguments.get("engine_args") or {}).get("trust_remote_code"):
            return []
        effect = "execute code that comes with its model"
        return [Permission("--engine-arg trust_remote_code", effect, self.pins["name"])]

    async def start(self) -> None:
        self._scoring_slots: dict[int, asyncio.Semaphore] = {}
        self._children = ChildProcesses()
        try:
            self._engine = await in_daemon_thread(self._start_engine)
        except Exception as error:
            raise UsageError(
                f"vLLM did not start ({describe(error)}); if its log above blames memory, "
                "lower --max-model-len or raise --tensor-parallel-size."
            ) from error
        finally:
            self._children.record()

    def _start_engine(self) -> Any:
        from vllm.engine.arg_utils import AsyncEngineArgs
        from vllm.usage.usage_lib import UsageContext
        from vllm.v1.engine.async_llm import AsyncLLM

        # The context picks the batch limits. The default one allows 2,048 tokens a step, less than one long prompt;
        # this one gives the offline limits for the hardware, such as 16,384 tokens and 1,024 sequences on an H100.
        return AsyncLLM.from_engine_args(AsyncEngineArgs(**self._arguments), usage_context=UsageContext.LLM_CLASS)

    async def complete(self, call: Call) -> Reply:
        request = call.request
        self._require_settings(request, _APPLIED_SETTINGS)
        if request.choices:
            return await self._score(call)
        sampling = {"temperature": 0.0}  # vLLM's own default is not greedy.
        for name, field in _SAMPLING_FIELDS.items():
            if (value := getattr(request, name)) is not None:
                sampling[field] = value
        result = await self._generate(
            call.tokens,
            partial(self._output.has_stopped, call) if request.stop else None,
            max_tokens=call.max_tokens,
            seed=call.seed,
            stop_token_ids=sorted(self.eos_ids),
            ignore_eos=not self.eos_ids,
            structured_outputs=_structured_outputs(request.json_schema) if request.json_schema else None,
            **sampling,
        )
        return self._output.reply(call, result.outputs[0].token_ids, result.num_cached_tokens)

    def scoring_tokens(self, call: Call) -> int:
        block_tokens = self._arguments.get("block_size") or (16 if torch.cuda.is_available() else 128)
        return sum(len(call.tokens) % int(block_tokens) + len(node) for node in asked_nodes(call))

    async def _score(self, call: Call) -> Reply:
        """Only as many prompts at once as fill the engine, so that they finish in turn while they are still cached."""
        at_once = max(2, self.capacity // (1 + len(asked_nodes(call))))
        async with self._scoring_slots.setdefault(at_once, asyncio.Semaphore(at_once)):
            return await score(call, self._generate)

    async def _generate(
        self, tokens: list[int], has_stopped: Callable[[Sequence[int]], bool] | None = None, **settings: Any
    ) -> Any:
        """Stop strings are checked here: vLLM's own are few, miss special tokens and match in the reasoning."""
        from vllm.exceptions import VLLMValidationError
        from vllm.inputs import tokens_input
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        kind = RequestOutputKind.CUMULATIVE if has_stopped else RequestOutputKind.FINAL_ONLY
        parameters, seen = SamplingParams(**settings, detokenize=False, output_kind=kind), 0
        try:
            async with aclosing(self._engine.generate(tokens_input(tokens), parameters, uuid.uuid4().hex)) as results:
                async for result in results:
                    written = list(result.outputs[0].token_ids)
                    for length in range(seen + 1, len(written) + 1):
                        if has_stopped and has_stopped(written[:length]):
                            result.outputs[0].token_ids = written[:length]
                            return result  # Closing the stream aborts the request.
                    seen = len(written)
        except Exception as error:
            if self._engine.errored:
                raise FatalError("vLLM's engine died (its log is above); finished work is stored.") from error
            if isinstance(error, VLLMValidationError) and re.search("grammar|schema", str(error), re.IGNORECASE):
                raise UsageError(f"vllm: cannot enforce this JSON Schema ({describe(error)}); mend it.") from error
            raise
        output = result.outputs[0]
        if output.finish_reason not in ("stop", "length"):  # An aborted request still carries partial text.
            raise RequestError(f"vLLM ended the request early ({output.finish_reason}).")
        return result

    async def close(self) -> None:
        engine, self._engine = self._engine, None
        try:
            if engine is not None:
                await asyncio.to_thread(engine.shutdown, timeout=2)
        finally:
            await asyncio.to_thread(self._children.kill)


def _structured_outputs(schema: str) -> Any:
    from vllm.sampling_params import StructuredOutputsParams

    return StructuredOutputsParams(json=schema)


def _check_engine_args(engine_args: Mapping[str, Any]) -> None:
    for argument in engine_args:
        if remedy := _RESERVED_ARGUMENTS.get(argument):
            raise UsageError(f"fanshot sets the engine argument {argument} itself; use {remedy}.")
        if argument in _ADAPTER_ARGUMENTS:
            raise UsageError(f"No request would use an adapter, so {argument} is refused; merge it into the weights.")
    if engine_args:
        from vllm.engine.arg_utils import AsyncEngineArgs

        known = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
        if strange := engine_args.keys() - known:
            raise unknown("vLLM engine argument", min(strange), known)
