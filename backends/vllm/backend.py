"""The `vllm:` backend: streams requests into vLLM's in-process engine, with prefix caching on."""

import asyncio
import logging
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import torch

from ...engine import Reply, Request, RequestError, UsageError
from ...engine.backend import Call, Permission
from ...engine.errors import ContextOverflowError, FailedError, FatalError, describe
from ...engine.request import replace_reply
from ...engine.threads import in_daemon_thread
from ..local.backend import DTYPES, LocalBackend, longest_context, quantization_of
from ..local.begun_json import begun_json
from ..local.grammar import require_enforceable
from ..local.output import embedding_reply
from ..local.router import Router, window
from ..local.sentence_tokenizer import SentenceTokenizer
from ..local.sources import Sources
from .adapter import adapter_arguments, require_fit
from .arguments import FORMAT_1_TUNING, TUNING, check_engine_args, has_experts, without
from .config import length_overrides, read_with_overrides
from .hybrid import Primer, hybrid_arguments
from .parallelism import ModelSize, Parallelism, choose_parallelism
from .pooling import pooling_arguments
from .processes import ChildProcesses, prepare_environment
from .sampling import APPLIED_SETTINGS, sampling_fields, steps_of
from .scoring import asked_nodes, score

log = logging.getLogger(__name__)

_SIZE_ARGUMENTS = {"tensor": "tensor_parallel_size", "pipeline": "pipeline_parallel_size", "data": "data_parallel_size"}
_LEAST_CACHE_TOKENS = 65_536
"""A replica is sized to hold this much KV cache, or --max-model-len if that is more."""


class VllmBackend(LocalBackend):
    applied_settings = APPLIED_SETTINGS

    def __init__(
        self,
        name: str,
        *,
        revision: str | None = None,
        adapter: str | None = None,
        adapter_revision: str | None = None,
        base_revision: str | None = None,
        tokenizer: str | None = None,
        tokenizer_revision: str | None = None,
        dtype: str = "auto",
        max_model_len: int | None = None,
        thinking: bool = False,
        raw: bool = False,
        tensor_parallel_size: int | None = None,
        data_parallel_size: int | None = None,
        engine_args: Mapping[str, Any] | None = None,
        keyed_engine_args: Mapping[str, Any] | None = None,
    ) -> None:
        """`keyed_engine_args` are the tuning arguments that a run folder of format 1 has in its keys."""
        if find_spec("vllm") is None:
            raise UsageError("vLLM is not installed; install fanshot with its [vllm] extra, or use hf: instead.")
        sizes = {"tensor_parallel_size": tensor_parallel_size, "data_parallel_size": data_parallel_size}
        self._engine_args = engine_args = dict(engine_args or {})
        prepare_environment()
        check_engine_args(engine_args)
        engine_args |= {name: size for name, size in sizes.items() if size}
        sources = Sources.find(
            name,
            revision,
            adapter=adapter,
            adapter_revision=adapter_revision,
            base_revision=base_revision,
            tokenizer=tokenizer,
            tokenizer_revision=tokenizer_revision,
        )
        config = read_with_overrides(sources.weights, engine_args.get("hf_overrides", {}))
        super().__init__("vllm", sources, config, dtype, thinking, raw, torch.cuda.is_available())
        if in_identity := without(engine_args, TUNING) | dict(keyed_engine_args or {}):
            self.identity["engine_args"] = in_identity
        if keyed_engine_args:
            self.pins["keyed_engine_args"] = dict(keyed_engine_args)
        may_extend_context = max_model_len and "hf_overrides" in engine_args
        self.context_limit = max_model_len if may_extend_context else self._context_limit(max_model_len)
        self._max_model_len, self._vocabulary = max_model_len, sources.vocabulary
        self._adapter_arguments = adapter_arguments(self.adapter) if self.adapter else {}
        self._pooling_arguments: dict[str, Any] = {}
        if self.embedder:
            assert isinstance(self.tokenizer, SentenceTokenizer)
            self._pooling_arguments = pooling_arguments(self.embedder, self.tokenizer.unpooled_tokens)
        is_ours_to_tune = engine_args.get("enable_prefix_caching", True) and "prefix_match_unit" not in engine_args
        self._hybrid_arguments = hybrid_arguments(config) if is_ours_to_tune else {}
        self._rank_capacity: int = max(1024, engine_args.get("max_num_seqs", 0))
        self._engine: Any = None
        self._children = ChildProcesses()

    @cached_property
    def parallelism(self) -> Parallelism:
        given = self._given_sizes()
        if len(gpus := _gpu_bytes(self._engine_args.get("device_ids"))) < 2:
            return Parallelism(**given)
        cache_tokens = max(_LEAST_CACHE_TOKENS, self._max_model_len or 0)
        size = ModelSize.of(
            self.config.get_text_config(), self._weights_bytes() or 0, cache_tokens, DTYPES[self.dtype].itemsize
        )
        usable_bytes = int(min(gpus) * (self._engine_args.get("gpu_memory_utilization") or 0.92))
        return choose_parallelism(size, len(gpus) // self._context_parallel_size, usable_bytes, **given)

    @property
    def capacity(self) -> int:
        return window(self.parallelism.data, self._rank_capacity)

    def as_replica(self) -> tuple[int, int]:
        """The GPUs and the capacity of one replica on Ray. Sizes that are not given are those of one rank here."""
        given = self._given_sizes()
        one = Parallelism(**given) if given.keys() - {"data"} else self.parallelism._replace(data=given.get("data", 1))
        return one.gpus * self._context_parallel_size, window(one.data, self._rank_capacity)

    def format_1_options(self, recorded: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
        """What gives this model the keys that it has in a run folder of format 1, which records these identities."""

        def untuned(identity: Mapping[str, Any]) -> dict[str, Any]:
            return {**identity, "engine_args": without(identity.get("engine_args", {}), TUNING)}

        own = untuned(self.format_2_identity)
        same = (each.get("engine_args", {}) for each in recorded if untuned(each) == own)
        keyed = next(same, without(self._engine_args, FORMAT_1_TUNING))  # No identity was recorded for direct calls.
        tuning = {name: value for name, value in keyed.items() if name in TUNING}
        return {"keyed_engine_args": tuning} if tuning != self.pins.get("keyed_engine_args", {}) else {}

    def vet(self, request: Request) -> None:
        super().vet(request)
        if begun_json(request):
            raise RequestError(
                "vllm: holds a reply to a JSON Schema only from the start, and the last message begins the JSON; "
                "leave that message out, or use hf:."
            )

    def vet_schema(self, schema: str) -> None:
        super().vet_schema(schema)
        require_enforceable(schema)

    def engine_arguments(self) -> dict[str, Any]:
        from vllm.config import StructuredOutputsConfig

        parallelism, overrides = self.parallelism, self._engine_args.get("hf_overrides", {})
        # Unless GPUs take whole experts, each one is cut over them all, which can be finer than quantization allows.
        takes_whole_experts = parallelism.data > 1 or bool(parallelism.tensor > 1 and quantization_of(self.config))
        return {
            "model": self.checkpoint.location,
            "revision": self.checkpoint.commit,
            "tokenizer": self._vocabulary.location,
            "tokenizer_revision": self._vocabulary.commit,
            "dtype": self.dtype,
            "max_model_len": self._engine_length() or -1,
            **{argument: getattr(parallelism, size) for size, argument in _SIZE_ARGUMENTS.items()},
            "enable_expert_parallel": takes_whole_experts and has_experts(self.config),
            "enable_prefix_caching": not self.embedder,
            "generation_config": "vllm",  # A request's settings are all that shapes its answer.
            "disable_log_stats": True,
            # By default the first schema picks the library for all the others, and compiling has no bound.
            "structured_outputs_config": StructuredOutputsConfig(backend="guidance"),
            **self._pooling_arguments,
            **self._hybrid_arguments,
            **self._adapter_arguments,
            **self._engine_args,
            "hf_overrides": length_overrides(self.config, overrides),
        }

    def _given_sizes(self) -> dict[str, int]:
        return {size: self._engine_args[name] for size, name in _SIZE_ARGUMENTS.items() if name in self._engine_args}

    @property
    def _context_parallel_size(self) -> int:
        return int(self._engine_args.get("prefill_context_parallel_size", 1))

    def _engine_length(self) -> int | None:
        """vLLM picks LongRoPE's factors for all prompts by this length, so a lower limit must not change them."""
        config = self.config.get_text_config()
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") != "longrope" or not self.context_limit:
            return self.context_limit
        short = rope.get("original_max_position_embeddings") or config.original_max_position_embeddings
        return int(max(self.context_limit, min(short + 1, longest_context(self.config) or short)))

    def permissions(self, arguments: Mapping[str, Any]) -> list[Permission]:
        if not (arguments.get("engine_args") or {}).get("trust_remote_code"):
            return []
        effect = "execute code that comes with its model"
        return [Permission("--engine-arg trust_remote_code", effect, self.pins["name"])]

    async def start(self) -> None:
        parallelism, self._children = self.parallelism, ChildProcesses()
        self._scoring_slots: dict[tuple[int, int], asyncio.Semaphore] = {}
        self._router = Router(self._rank_capacity, range(parallelism.data))
        self._primer = Primer(self._generate) if self._hybrid_arguments else None
        if parallelism.gpus > 1:
            log.info("vLLM runs %s.", parallelism)
        if self.adapter:
            await in_daemon_thread(partial(require_fit, self.adapter, self.config))
        try:
            self._engine = await in_daemon_thread(self._start_engine)
        except Exception as error:
            raise UsageError(
                f"vLLM did not start ({describe(error)}); if its log above blames memory, "
                "lower --max-model-len or raise --tensor-parallel-size."
            ) from error
        finally:
            self._children.record()
        self._lora = await self._load_adapter(str(self.adapter.download().parent)) if self.adapter else None
        self._fitted_length: int = self._engine.vllm_config.model_config.max_model_len
        if self._fitted_length < (self.context_limit or 0):
            log.info("vLLM's memory holds a context of %s tokens.", f"{self._fitted_length:,}")

    def _start_engine(self) -> Any:
        from vllm.engine.arg_utils import AsyncEngineArgs
        from vllm.usage.usage_lib import UsageContext
        from vllm.v1.engine.async_llm import AsyncLLM

        # The context picks the batch limits. The default one allows 2,048 tokens a step, less than one long prompt;
        # this one gives the offline limits for the hardware, such as 16,384 tokens and 1,024 sequences on an H100.
        context, arguments = UsageContext.LLM_CLASS, AsyncEngineArgs(**self.engine_arguments())
        config = arguments.create_engine_config(context)
        if self._max_model_len is None:
            # vLLM then lowers the length to what fits. Given as the argument, -1 would pick LongRoPE's short factors.
            config.model_config.original_max_model_len = -1
        return AsyncLLM.from_vllm_config(config, usage_context=context, disable_log_stats=arguments.disable_log_stats)

    async def _load_adapter(self, folder: str) -> Any:
        """Now, since an adapter that fails to load with a request kills the engine."""
        from vllm.lora.request import LoRARequest

        lora = LoRARequest("adapter", 1, folder)
        try:
            await self._engine.add_lora(lora)
        except Exception as error:
            raise UsageError(f"vLLM cannot apply the adapter {folder} ({describe(error)}).") from error
        return lora

    async def complete(self, call: Call) -> Reply:
        if self.embedder:
            return await self._embed(call, self.embedder.most_dimensions)
        call = self._generation.applied_to(call)
        room = self._fitted_length - len(call.tokens)
        if room < (1 if call.open_ended and not call.choice_tokens else call.max_tokens):
            raise self._beyond_memory(call)
        async with self._router.worker_for(call.request) as rank:
            primed_tokens = await self._primer.prime(call, rank) if self._primer else 0
            if call.request.choices:
                reply = await self._score(call, rank)
            else:
                result = await self._sample(call, rank, min(room, call.max_tokens))
                reply = self._output.reply(
                    call, result.outputs[0].token_ids, result.num_cached_tokens, steps_of(call, result)
                )
        if primed_tokens:
            reply = replace_reply(reply, cached_tokens=max(0, (reply.cached_tokens or 0) - primed_tokens))
        if reply.finish_reason == "length" and room < call.max_tokens:
            raise self._beyond_memory(call)
        return reply

    def _beyond_memory(self, call: Call) -> ContextOverflowError:
        error = ContextOverflowError(
            f"{len(call.tokens):,} prompt tokens and the output exceed the context of {self._fitted_length:,} that "
            "vLLM's memory holds; raise --tensor-parallel-size, or resume on larger GPUs."
        )
        error.prompt_tokens = len(call.tokens)
        return error

    async def _sample(self, call: Call, rank: int, max_tokens: int) -> Any:
        return await self._generate(
            call.tokens,
            rank=rank,
            has_stopped=partial(self._output.has_stopped, call) if call.request.stop else None,
            max_tokens=max_tokens,
            seed=call.seed,
            stop_token_ids=sorted(self.eos_ids),
            ignore_eos=not self.eos_ids,
            **sampling_fields(call.request),
        )

    async def _embed(self, call: Call, most_dimensions: int | None) -> Reply:
        from vllm.inputs import tokens_input
        from vllm.pooling_params import PoolingParams

        with self._engine_faults():
            stream = self._engine.encode(tokens_input(call.tokens), PoolingParams(task="embed"), uuid.uuid4().hex)
            [*_, result] = [each async for each in stream]
        return embedding_reply(call, result.outputs.data[:most_dimensions].tolist())

    def scoring_tokens(self, call: Call) -> int:
        block_tokens = self._engine_args.get("block_size") or (16 if torch.cuda.is_available() else 128)
        return sum(len(call.tokens) % int(block_tokens) + len(node) for node in asked_nodes(call))

    async def _score(self, call: Call, rank: int) -> Reply:
        """Only as many prompts at once as fill the rank, so that they finish in turn while they are still cached."""
        at_once = max(2, self._rank_capacity // (1 + len(asked_nodes(call))))
        async with self._scoring_slots.setdefault((rank, at_once), asyncio.Semaphore(at_once)):
            return await score(call, partial(self._generate, rank=rank))

    async def _generate(
        self,
        tokens: list[int],
        *,
        rank: int,
        has_stopped: Callable[[Sequence[int]], bool] | None = None,
        **settings: Any,
    ) -> Any:
        """Stop strings are checked here: vLLM's own are few, miss special tokens and match in the reasoning."""
        from vllm.inputs import tokens_input
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        kind = RequestOutputKind.CUMULATIVE if has_stopped else RequestOutputKind.FINAL_ONLY
        parameters, seen = SamplingParams(**settings, detokenize=False, output_kind=kind), 0
        placement = {"lora_request": self._lora, "data_parallel_rank": rank if self.parallelism.data > 1 else None}
        stream = self._engine.generate(tokens_input(tokens), parameters, uuid.uuid4().hex, **placement)
        with self._engine_faults():
            async with aclosing(stream) as results:
                async for result in results:
                    written = list(result.outputs[0].token_ids)
                    for length in range(seen + 1, len(written) + 1):
                        if has_stopped and has_stopped(written[:length]):
                            result.outputs[0].token_ids = written[:length]
                            return result  # Closing the stream aborts the request.
                    seen = len(written)
        output = result.outputs[0]
        if output.finish_reason not in ("stop", "length"):  # An aborted request still carries partial text.
            raise FailedError(f"vLLM ended the request early ({output.finish_reason}).")
        return result

    @contextmanager
    def _engine_faults(self) -> Iterator[None]:
        from vllm.exceptions import VLLMValidationError

        try:
            yield
        except Exception as error:
            if self._engine.errored:
                raise FatalError("vLLM's engine died (its log is above); finished work is stored.") from error
            if isinstance(error, VLLMValidationError) and re.search("grammar|schema", str(error), re.IGNORECASE):
                raise RequestError(f"vllm: cannot enforce this JSON Schema ({describe(error)}); mend it.") from error
            raise

    async def close(self) -> None:
        engine, self._engine = self._engine, None
        try:
            if engine is not None:
                await asyncio.to_thread(engine.shutdown, timeout=2)
        finally:
            await asyncio.to_thread(self._children.kill)


def _gpu_bytes(device_ids: Sequence[Any] | None) -> list[int]:
    """The memory of each GPU that vLLM may use."""
    visible = [torch.cuda.get_device_properties(number).total_memory for number in range(torch.cuda.device_count())]
    return visible[: len(device_ids)] if device_ids else visible
