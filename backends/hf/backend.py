"""The `hf:` backend: loads a replica of the model on each device, and runs each one's scheduler on a thread."""

import asyncio
import gc
import logging
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch

from ...engine import Reply, RequestError, UsageError
from ...engine.backend import NO_SHARING, Call
from ...engine.request import replace_reply
from ...engine.threads import in_daemon_thread
from ..local.backend import DTYPES, LocalBackend, read_config
from ..local.begun_json import begun_json
from ..local.output import ChoiceTree, Step, embedding_reply
from ..local.router import Router, window
from ..local.sentence_model import SentenceModel
from ..local.sentence_tokenizer import SentenceTokenizer
from ..local.sources import Sources
from ..local.tools import reply_schema
from .copied_cache import CopiedCacheRunner
from .embedding_runner import EmbeddingRunner
from .memory import GIB, MAX_SEQUENCES, MemoryLimits, default_budget_bytes
from .model_runner import ModelRunner, Tuning
from .model_thread import ModelThread, working_on
from .models.decoder import Decoder
from .models.plain import CachingModel, PlainModel
from .paths import COPIED_CACHE, choose_path, paths_for
from .plain_runner import PlainRunner, deepest_nodes
from .sampler import APPLIED_SETTINGS, LogitsObserver, Sampler
from .scheduler import Scheduler
from .sequence import GrammarCompiler, Sequence
from .weights import load_weights, model_class, quantization_arguments, sharing_weights, too_large

log = logging.getLogger(__name__)


class TransformersBackend(LocalBackend):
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
        device: str | None = None,
        memory_gib: float | None = None,
        cuda_graphs: bool = True,
    ) -> None:
        self.devices = _usable_devices(device)
        self.device = self.devices[0]
        if memory_gib is not None and not 0 < memory_gib < float("inf"):
            raise UsageError(f"--memory must be a number of GiB above 0, not {memory_gib}.")
        on_gpu = self.device.type == "cuda"
        sources = Sources.find(
            name,
            revision,
            adapter=adapter,
            adapter_revision=adapter_revision,
            base_revision=base_revision,
            tokenizer=tokenizer,
            tokenizer_revision=tokenizer_revision,
        )
        super().__init__("hf", sources, read_config(sources.weights), dtype, thinking, raw, on_gpu)
        if self.adapter and find_spec("peft") is None:
            raise UsageError("An adapter needs the package 'peft'; install fanshot with its [local] extra.")
        quantization_arguments(self.checkpoint, self.config, self.device)  # A refusal comes before any download.
        if (architecture := model_class(self.config)) is None and not self.embedder:
            raise UsageError(f"{name} is a {self.config.model_type} model; name one that continues text.")
        self._paths = [] if self.embedder else paths_for(self.config, architecture)
        self.prefix_sharing = self._paths[0].name if self._paths else NO_SHARING
        """The path that it expects to take and, once started, the one that passed its check."""
        self.context_limit = self._context_limit(max_model_len)
        self._memory_gib, self.tuning = memory_gib, Tuning(cuda_graphs=cuda_graphs and on_gpu, overlap=on_gpu)
        self._grammars = GrammarCompiler(self.tokenizer.native, self.config.get_text_config().vocab_size, self.eos_ids)
        self._threads: list[ModelThread] = []
        self._lent: tuple[str, Decoder | PlainModel] | None = None
        self._lent_runner: tuple[ModelRunner, MemoryLimits] | None = None
        self.logits_observer: LogitsObserver | None = None
        """Set before `start`, it lets a benchmark check every logit."""

    @property
    def capacity(self) -> int:
        return window(len(self.devices), MAX_SEQUENCES)

    def as_replica(self) -> tuple[int, int]:
        """The GPUs and the capacity of one replica on Ray."""
        return 1, MAX_SEQUENCES

    def vet_schema(self, schema: str) -> None:
        super().vet_schema(schema)
        self._grammars.start(schema)

    async def start(self) -> None:
        if len(self.devices) > 1:
            log.info("Running a replica on each of %s.", ", ".join(map(str, self.devices)))
        for device in self.devices:  # In turn, since loading is not thread-safe in transformers.
            self._threads.append(ModelThread(await in_daemon_thread(partial(self._load, device)), device))
        self._router = Router(MAX_SEQUENCES, self._threads)

    def lend(self, model: Any) -> None:
        """Run this already loaded model from now on, on one device, and leave its weights usable by others.

        Its KV cache's memory and its CUDA graphs then outlast `close`, so that a benchmark can time it warm.
        """
        self.devices, self._lent_runner = [self.device], None
        self._lent = choose_path(lambda: sharing_weights(model), self._paths, self.checkpoint.location)

    def load_weights(self, device: torch.device | None = None) -> Any:
        device = device or self.device
        if device.type == "cuda" and (self._weights_bytes() or 0) > torch.cuda.mem_get_info(device)[1]:
            raise too_large(device)  # Before they are downloaded
        return load_weights(self.checkpoint, self.adapter, self.config, DTYPES[self.dtype], device)

    def _load(self, device: torch.device) -> Scheduler | PlainRunner | EmbeddingRunner:
        if self.embedder:
            assert isinstance(self.tokenizer, SentenceTokenizer)
            return EmbeddingRunner(SentenceModel(self.embedder, self.tokenizer, DTYPES[self.dtype], device))
        sampler = Sampler(self.eos_ids, self._output.has_stopped, self.logits_observer)
        with working_on(device):
            load = partial(self.load_weights, device)
            self.prefix_sharing, model = self._lent or choose_path(load, self._paths, self.checkpoint.location)
            if isinstance(model, CachingModel):  # The other half is for the prompt at work.
                return CopiedCacheRunner(model, sampler, self._budget_bytes(device, 0) // 2)
            if isinstance(model, PlainModel):
                return PlainRunner(model, sampler)
            runner, limits = self._lent_runner or self._runner(model)
        if self._lent:
            self._lent_runner = runner, limits
        return Scheduler(runner, sampler, limits)

    def _runner(self, model: Decoder) -> tuple[ModelRunner, MemoryLimits]:
        budget_bytes = self._budget_bytes(model.device, (self.context_limit or 0) * model.shape.slot_bytes)
        limits = MemoryLimits.within(budget_bytes, model.shape, model.device)
        return ModelRunner(model, limits.slots, self.tuning), limits

    def _budget_bytes(self, device: torch.device, context_bytes: int) -> int:
        return int(self._memory_gib * GIB) if self._memory_gib else default_budget_bytes(device, context_bytes)

    async def complete(self, call: Call) -> Reply:
        if (highest := max(map(max, [call.tokens, *call.choice_tokens]))) >= self.config.get_text_config().vocab_size:
            raise RequestError(f"The prompt holds token {highest}, which the model lacks; is the tokenizer its own?")
        call = self._generation.applied_to(call)
        sequence = Sequence(call, ChoiceTree(call.choice_tokens) if call.choice_tokens else None)
        if schema := reply_schema(call.request):
            sequence.grammar = self._grammars.start(schema, begun_json(call.request))
        async with self._router.worker_for(call.request) as thread:
            await thread.run(sequence)
        if sequence.embedding:
            return embedding_reply(call, sequence.embedding)
        if sequence.tree:
            reply = sequence.tree.reply(call, sequence.cached_tokens)
        else:
            pairs = (
                list(zip(ids.tolist(), values.tolist(), strict=True)) for ids, values in sequence.logprobs.values()
            )
            steps = [Step(own, top) for (_, own), *top in pairs]
            reply = self._output.reply(call, sequence.output, sequence.cached_tokens, steps)
        return replace_reply(reply, prefix_sharing=self.prefix_sharing)

    def scoring_tokens(self, call: Call) -> int:
        tree = ChoiceTree(call.choice_tokens)
        if self.prefix_sharing == NO_SHARING:
            return sum(len(call.tokens) + len(node) for node in deepest_nodes(tree)) - len(call.tokens)
        return sum(map(len, deepest_nodes(tree))) if COPIED_CACHE in self.prefix_sharing else len(tree.branches) - 1

    def cache_tokens(self) -> int | None:
        return sum(thread.cache_tokens or 0 for thread in self._threads) or None

    async def close(self) -> None:
        if threads := self._threads:
            self._threads = []
            await asyncio.gather(*(thread.close() for thread in threads))
            if self._lent is None:
                gc.collect()  # The next model needs the memory.
            torch.cuda.empty_cache()


def _usable_devices(names: str | None) -> list[torch.device]:
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    if names is None:
        return [torch.device(name) for name in gpus or ["cpu"]]
    devices = []
    for name in map(str.strip, str(names).split(",")):
        try:
            devices.append(torch.empty(0, device=name).device)
        except Exception as error:
            present = ", ".join(["cpu", *gpus])
            raise UsageError(f"The device {name!r} cannot be used; this machine has {present}.") from error
    return devices
