"""The `vllm:` backend: chooses vLLM's arguments, and streams calls into its engine with prefix caching on."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import torch

from ...engine import Reply, Request, RequestError, UsageError
from ...engine.backend import NO_SHARING, Call, Permission
from ...engine.errors import ContextOverflowError
from ...engine.reply import replace_reply
from ...engine.threads import in_daemon_thread
from ..local.backend import LocalBackend, embedding_reply
from ..local.choice_tree import ChoiceTree
from ..local.grammar import begun_json, require_enforceable
from ..local.model_config import DTYPES, INT8, quantization_of
from ..local.router import Router, total_capacity
from ..local.sentence_tokenizer import SentenceTokenizer
from .adapter import adapter_arguments, require_fit
from .arguments import check_engine_args, pooling_arguments, without_tuning
from .config import engine_length, has_experts, read_with_overrides, with_yarn_length
from .hybrid import Primer, hybrid_arguments
from .options import VllmOptions
from .parallelism import ModelSize, Parallelism, choose_parallelism
from .processes import prepare_environment
from .running_engine import RunningEngine
from .sampling import APPLIED_SETTINGS, check_limits, logprobs_of, sampling_fields
from .scoring import ChoiceScorer, nodes_to_request
from .shared_attention.switch import SharedAttentionSwitch

log = logging.getLogger(__name__)

_SIZE_ARGUMENTS = {"tensor": "tensor_parallel_size", "pipeline": "pipeline_parallel_size", "data": "data_parallel_size"}
"""The engine argument for each field of `Parallelism`."""
_MIN_CACHE_TOKENS = 65_536
"""A replica is sized to hold this much KV cache, or --max-model-len if that is more."""
_MIN_RANK_CAPACITY = 1024
"""How many calls one data-parallel rank is given at once, unless `max_num_seqs` is higher."""

# These are vLLM's own defaults.
_DEFAULT_MEMORY_UTILIZATION = 0.92
_GPU_BLOCK_TOKENS = 16
_CPU_BLOCK_TOKENS = 128


class VllmBackend(LocalBackend):
    """Runs a model on vLLM, over all the GPUs of this machine."""

    backend_name = "vllm"
    applied_settings = APPLIED_SETTINGS
    wants_preview = True

    def __init__(self, name: str, **keywords: Any) -> None:
        """Prepare the model with this folder or hub name. The keywords are the fields of `VllmOptions`."""
        if find_spec("vllm") is None:
            raise UsageError("vLLM is not installed; install fanshot with its [vllm] extra, or use hf: instead.")
        options = VllmOptions(**keywords)
        if options.dtype == INT8:
            raise UsageError("The dtype int8 is for hf: on a CPU. On vllm:, name a model that is quantized already.")
        prepare_environment()
        self.engine_args = _users_engine_args(options)
        """The arguments for vLLM that the user gave."""
        self._max_model_len = options.max_model_len
        super().__init__(name, options, on_gpu=torch.cuda.is_available())

        keyed_args = dict(options.keyed_engine_args or {})  # They stay in the keys although they only tune speed.
        if keyed_args:
            self.pins["keyed_engine_args"] = keyed_args
        args_in_identity = without_tuning(self.engine_args) | keyed_args
        if args_in_identity:
            self.identity["engine_args"] = args_in_identity

        self._hybrid_arguments: dict[str, Any] = {}
        if self.engine_args.get("enable_prefix_caching", True) and "prefix_match_unit" not in self.engine_args:
            self._hybrid_arguments = hybrid_arguments(self.config)
        self._model_arguments = dict(self._hybrid_arguments)
        """The arguments that this kind of model needs. Finding them now refuses a model that vLLM would run wrongly."""
        if self.adapter:
            self._model_arguments |= adapter_arguments(self.adapter)
        if isinstance(self.tokenizer, SentenceTokenizer):
            self._model_arguments |= pooling_arguments(self.tokenizer)

        self._rank_capacity: int = max(_MIN_RANK_CAPACITY, self.engine_args.get("max_num_seqs", 0))
        self._engine = RunningEngine(ranks=1)  # `start` replaces it.
        self._shared_attention = SharedAttentionSwitch(
            options.shared_attention, self.engine_args, self.config.get_text_config()
        )

    @property
    def prefix_sharing(self) -> str | None:  # type: ignore[override]
        if self.sentence_folder:
            return None
        if not self.engine_args.get("enable_prefix_caching", True):
            return NO_SHARING
        if self._shared_attention.is_on:
            return "shared attention"
        return "prefix caching"

    def preview(self, calls: Sequence[Call]) -> None:
        if not self.sentence_folder:
            self._shared_attention.preview(calls)

    def _read_config(self) -> Any:
        return read_with_overrides(self.checkpoint, self.engine_args.get("hf_overrides", {}))

    def _choose_context_limit(self, max_model_len: int | None) -> int | None:
        if max_model_len and "hf_overrides" in self.engine_args:  # These may extend the context, so vLLM judges.
            return max_model_len
        return super()._choose_context_limit(max_model_len)

    @cached_property
    def parallelism(self) -> Parallelism:
        """How the model is laid over this machine's GPUs."""
        gpu_bytes = _memory_of_gpus(self.engine_args.get("device_ids"))
        if len(gpu_bytes) < 2:
            return Parallelism(**self._given_sizes)

        cache_tokens = max(_MIN_CACHE_TOKENS, self._max_model_len or 0)
        value_bytes = DTYPES[self.dtype].itemsize
        model = ModelSize.of(self.config.get_text_config(), self._weights_bytes() or 0, cache_tokens, value_bytes)
        utilization = self.engine_args.get("gpu_memory_utilization") or _DEFAULT_MEMORY_UTILIZATION
        gpus = len(gpu_bytes) // self._context_parallel_size
        return choose_parallelism(model, gpus, int(min(gpu_bytes) * utilization), **self._given_sizes)

    @property
    def _given_sizes(self) -> dict[str, int]:
        """The fields of `Parallelism` that the user has fixed."""
        return {size: self.engine_args[name] for size, name in _SIZE_ARGUMENTS.items() if name in self.engine_args}

    @property
    def _context_parallel_size(self) -> int:
        return int(self.engine_args.get("prefill_context_parallel_size", 1))

    @cached_property
    def capacity(self) -> int:  # type: ignore[override]
        return total_capacity(self.parallelism.data, self._rank_capacity)

    def replica_needs(self) -> tuple[int, int]:
        """Return the GPUs and the capacity of one replica on Ray. A size that is not given is that of one rank."""
        given = self._given_sizes
        if "tensor" in given or "pipeline" in given:
            replica = Parallelism(**given)
        else:
            replica = self.parallelism._replace(data=given.get("data", 1))
        return replica.gpus * self._context_parallel_size, total_capacity(replica.data, self._rank_capacity)

    def engine_arguments(self) -> dict[str, Any]:
        """Return all the arguments that vLLM is started with. The user's override fanshot's."""
        from vllm.config import StructuredOutputsConfig

        return {
            "model": self.checkpoint.location,
            "revision": self.checkpoint.commit,
            "tokenizer": self.sources.tokenizer.location,
            "tokenizer_revision": self.sources.tokenizer.commit,
            "dtype": self.dtype,
            "max_model_len": engine_length(self.config, self.context_limit) or -1,
            "tensor_parallel_size": self.parallelism.tensor,
            "pipeline_parallel_size": self.parallelism.pipeline,
            "data_parallel_size": self.parallelism.data,
            "enable_expert_parallel": self._needs_expert_parallelism(),
            "enable_prefix_caching": not self.sentence_folder,
            "generation_config": "vllm",  # A request's settings are all that shapes its answer.
            "language_model_only": True,  # Only text is sent, and an image encoder would rule out shared attention.
            "disable_log_stats": True,
            # By default the first schema picks the library for all the others, and compiling has no bound.
            "structured_outputs_config": StructuredOutputsConfig(backend="guidance"),
            **self._model_arguments,
            **self.engine_args,
            **self._shared_attention.engine_arguments(),
            "hf_overrides": with_yarn_length(self.config, self.engine_args.get("hf_overrides", {})),
        }

    def _needs_expert_parallelism(self) -> bool:
        """Return whether each GPU should take whole experts.

        Otherwise each expert is cut over all the GPUs, which can be finer than quantization allows.
        """
        if not has_experts(self.config):
            return False
        if self.parallelism.data > 1:
            return True
        return self.parallelism.tensor > 1 and bool(quantization_of(self.config))

    def permissions(self, arguments: Mapping[str, Any]) -> list[Permission]:
        engine_args = arguments.get("engine_args") or {}
        if not engine_args.get("trust_remote_code"):
            return []
        effect = "execute code that comes with its model"
        return [Permission("--engine-arg trust_remote_code", effect, self.pins["name"])]

    def vet(self, request: Request) -> None:
        super().vet(request)
        check_limits(request, self.generation.banned_tokens)
        if begun_json(request):
            raise RequestError(
                "vllm: holds a reply to a JSON Schema only from the start, and the last message begins the JSON; "
                "leave that message out, or use hf:."
            )

    def vet_schema(self, schema: str) -> None:
        super().vet_schema(schema)
        require_enforceable(schema)

    def scoring_tokens(self, call: Call) -> int:
        default_block_tokens = _CPU_BLOCK_TOKENS
        if self.on_gpu:
            default_block_tokens = _GPU_BLOCK_TOKENS
        arguments = self.engine_args | self._shared_attention.engine_arguments()
        block_tokens = int(arguments.get("block_size") or default_block_tokens)
        recomputed_tokens = len(call.tokens) % block_tokens
        first, *others = nodes_to_request(ChoiceTree(call.choice_tokens))
        return first.depth + sum(recomputed_tokens + node.depth for node in others)

    async def start(self) -> None:
        self._router = Router(self._rank_capacity, range(self.parallelism.data))
        self._scoring_slots: dict[tuple[int, int], asyncio.Semaphore] = {}
        if self.parallelism.gpus > 1:
            log.info("vLLM runs %s.", self.parallelism)

        if self.adapter:
            await in_daemon_thread(partial(require_fit, self.adapter, self.config))
        await self._shared_attention.start_engine(self._start_engine)
        self._primer = Primer(self._engine.generate)
        if self.adapter:
            await self._engine.load_adapter(str(self.adapter.download().parent))

        if self._engine.context_tokens < (self.context_limit or 0):
            log.info("vLLM's memory holds a context of %s tokens.", f"{self._engine.context_tokens:,}")

    async def _start_engine(self) -> Any:
        await self._engine.close()  # A start that failed may have left processes.
        self._engine = RunningEngine(self.parallelism.data)
        await self._engine.start(self.engine_arguments, may_shorten_context=self._max_model_len is None)
        return self._engine.llm

    async def complete(self, call: Call) -> Reply:
        if self.sentence_folder:
            vector = await self._engine.embed(call.tokens)
            return embedding_reply(call, vector[: self.sentence_folder.max_dimensions])

        call = self.generation.apply_to(call)
        room_tokens = self._engine.context_tokens - len(call.tokens)
        needed_tokens = call.max_tokens
        if call.open_ended and not call.choice_tokens:  # Such a reply is expected to end well before its limit.
            needed_tokens = 1
        if room_tokens < needed_tokens:
            raise self._overflow_error(call)

        async with self._router.worker_for(call.request) as rank:
            reply = await self._complete_on(rank, call, min(room_tokens, call.max_tokens))
        if reply.finish_reason == "length" and room_tokens < call.max_tokens:
            raise self._overflow_error(call)
        return replace_reply(reply, prefix_sharing=self.prefix_sharing)

    async def close(self) -> None:
        await super().close()
        self._shared_attention.engine_closed()
        await self._engine.close()

    async def _complete_on(self, rank: int, call: Call, max_tokens: int) -> Reply:
        primed_tokens = 0
        if self._hybrid_arguments:
            primed_tokens = await self._primer.prime(call, rank)

        if call.request.choices:
            reply = await self._score(call, rank)
        else:
            reply = await self._sample(call, rank, max_tokens)

        if not primed_tokens:
            return reply
        # vLLM counts the primed tokens as cached, but they were computed for this call.
        cached_tokens = max(0, (reply.cached_tokens or 0) - primed_tokens)
        return replace_reply(reply, cached_tokens=cached_tokens)

    async def _sample(self, call: Call, rank: int, max_tokens: int) -> Reply:
        has_stopped = None
        if call.request.stop:
            has_stopped = partial(self._output.has_stopped, call)

        result = await self._engine.generate(
            call.tokens,
            rank=rank,
            has_stopped=has_stopped,
            max_tokens=max_tokens,
            seed=call.seed,
            stop_token_ids=sorted(self.eos_ids),
            ignore_eos=not self.eos_ids,
            **sampling_fields(call.request),
        )
        [output] = result.outputs
        logprobs = logprobs_of(output, call.request.top_logprobs)
        return self._output.reply(call, output.token_ids, result.num_cached_tokens, logprobs)

    async def _score(self, call: Call, rank: int) -> Reply:
        """Score a call's choices. Only as many calls run as fill the rank, so that each ends while it is cached."""
        tree = ChoiceTree(call.choice_tokens)
        requests_per_call = len(nodes_to_request(tree))
        calls_at_once = max(2, self._rank_capacity // requests_per_call)
        slots = self._scoring_slots.setdefault((rank, calls_at_once), asyncio.Semaphore(calls_at_once))
        async with slots:
            return await ChoiceScorer(call, tree, partial(self._engine.generate, rank=rank)).score()

    def _overflow_error(self, call: Call) -> ContextOverflowError:
        error = ContextOverflowError(
            f"{len(call.tokens):,} prompt tokens and the output exceed the context of {self._engine.context_tokens:,} "
            "that vLLM's memory holds; raise --tensor-parallel-size, or resume on larger GPUs."
        )
        error.prompt_tokens = len(call.tokens)
        return error


def _users_engine_args(options: VllmOptions) -> dict[str, Any]:
    """Return the user's checked engine arguments, together with the sizes that have options of their own."""
    engine_args = dict(options.engine_args or {})
    check_engine_args(engine_args)
    if options.tensor_parallel_size:
        engine_args["tensor_parallel_size"] = options.tensor_parallel_size
    if options.data_parallel_size:
        engine_args["data_parallel_size"] = options.data_parallel_size
    return engine_args


def _memory_of_gpus(device_ids: Sequence[Any] | None) -> list[int]:
    """Return the bytes of memory of each GPU that vLLM may use."""
    visible = [torch.cuda.get_device_properties(number).total_memory for number in range(torch.cuda.device_count())]
    if device_ids:
        return visible[: len(device_ids)]
    return visible
