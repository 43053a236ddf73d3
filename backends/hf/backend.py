"""The `hf:` backend: loads the model, and runs its scheduler on a thread. Several devices get a process each."""

import gc
import logging
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch

from ...engine import FatalError, Reply, RequestError, UsageError
from ...engine.backend import NO_SHARING, Call
from ...engine.reply import replace_reply
from ...engine.threads import in_daemon_thread
from ..local.backend import LocalBackend, embedding_reply
from ..local.choice_tree import ChoiceTree
from ..local.grammar import begun_json
from ..local.model_config import DTYPES, INT8
from ..local.output import TokenLogprobs
from ..local.replica import ReplicaSpec
from ..local.router import total_capacity
from ..local.sentence_tokenizer import SentenceTokenizer
from ..local.tools import reply_schema
from .assembly import limits_within, new_runner, new_scheduler
from .copied_cache import CopiedCacheRunner
from .embedding_runner import EmbeddingRunner, load_embedder
from .grammar import GrammarCompiler
from .int8.conversion import quantize_model, require_linear_layers, require_x86
from .memory import GIB, MAX_SEQUENCES, MemoryLimits, default_budget_bytes
from .model_runner import ModelRunner, Tuning
from .model_thread import ModelThread, working_on
from .models.decoder import Decoder
from .models.plain import CachingModel, PlainModel
from .options import HfOptions
from .paths import COPIED_CACHE, Path, choose_path, paths_for
from .plain_runner import PlainRunner
from .processes.pool import ReplicaPool
from .sampler import APPLIED_SETTINGS, Sampler
from .scheduler import Scheduler
from .sequence import Sequence
from .weights import load_weights, model_class, quantization_arguments, too_large

log = logging.getLogger(__name__)


class TransformersBackend(LocalBackend):
    """Runs a model that transformers can load, on the CPU or on GPUs."""

    backend_name = "hf"
    applied_settings = APPLIED_SETTINGS
    keeps_conversations = True
    prefix_sharing: str

    def __init__(self, name: str, **keywords: Any) -> None:
        """Prepare the model with this folder or hub name. The keywords are the fields of `HfOptions`."""
        options = HfOptions(**keywords)
        self.devices = _usable_devices(options.device)
        self.device = self.devices[0]
        on_gpu = self.device.type == "cuda"
        super().__init__(name, options, on_gpu=on_gpu)

        if self.adapter and find_spec("peft") is None:
            raise UsageError("An adapter needs the package 'peft'; install fanshot with its [local] extra.")
        quantization_arguments(self.checkpoint, self.config, self.device)  # It refuses a model before any download.

        self._paths = self._candidate_paths(name)
        if self.dtype == INT8:
            self._require_fit_for_int8(name)
        self.prefix_sharing = NO_SHARING
        """The name of the path that it expects to take and, once started, of the one that passed its check."""
        if self._paths:
            self.prefix_sharing = self._paths[0].name

        self.capacity = total_capacity(len(self.devices), MAX_SEQUENCES)
        self.tuning = Tuning(cuda_graphs=options.cuda_graphs and on_gpu, overlap=on_gpu)
        self._memory_gib = options.memory_gib
        self._grammars = GrammarCompiler(self.tokenizer.native, self.vocabulary_size, self.eos_ids)
        self._arguments = {"name": name, **keywords}
        self._thread: ModelThread | None = None
        """It runs the model, if that has started on one device."""
        self._pool: ReplicaPool | None = None
        """It runs the model, if that has started on several."""

    def _candidate_paths(self, name: str) -> list[Path]:
        """Return the ways in which the model might be run, best first. An embedder needs none."""
        if self.sentence_folder:
            return []
        architecture = model_class(self.config)
        if architecture is None:
            raise UsageError(f"{name} is a {self.config.model_type} model; name one that continues text.")
        return paths_for(self.config, architecture)

    def _require_fit_for_int8(self, name: str) -> None:
        require_x86(self.devices)
        if self.sentence_folder:
            raise UsageError(f"{name} gives embeddings, and the dtype int8 is for models that write text.")
        require_linear_layers(self.config, name)

    def replica_needs(self) -> tuple[int, int]:
        return 1, MAX_SEQUENCES

    def cache_tokens(self) -> int | None:
        running = self._pool or self._thread
        if running is None:
            return None
        return running.cache_tokens

    def scoring_tokens(self, call: Call) -> int:
        tree = ChoiceTree(call.choice_tokens)
        if self.prefix_sharing == NO_SHARING:  # Each path through the trie is computed with its own copy of the prompt.
            all_tokens = sum(len(call.tokens) + node.depth for node in tree.deepest_nodes())
            return all_tokens - len(call.tokens)
        if COPIED_CACHE in self.prefix_sharing:
            return sum(node.depth for node in tree.deepest_nodes())
        return len(tree.nodes) - 1  # Each node but the root is one token.

    def vet_schema(self, schema: str) -> None:
        super().vet_schema(schema)
        self._grammars.start(schema)

    async def start(self) -> None:
        if len(self.devices) == 1:
            runner = await in_daemon_thread(partial(self._load_replica, self.device))
            self._thread = ModelThread(runner, self.device)
            return

        log.info("Running a replica on each of %s.", ", ".join(map(str, self.devices)))
        self._pool = ReplicaPool(ReplicaSpec.of(self, self.backend_name, self._arguments), self.devices)
        self.prefix_sharing = await self._pool.start() or NO_SHARING

    async def complete(self, call: Call) -> Reply:
        if self._pool:
            return await self._pool.complete(call)
        if self._thread is None:
            raise FatalError("The model is closed.")

        self._check_tokens_exist(call)
        sequence = self._new_sequence(self.generation.apply_to(call))
        await self._thread.run(sequence)
        return self._reply_of(sequence)

    async def close(self) -> None:
        await super().close()
        pool = self._pool
        thread = self._thread
        self._pool = None
        self._thread = None

        if pool:
            await pool.close()
        if thread:
            await thread.close()
            self._free_weights()
            torch.cuda.empty_cache()

    def load_weights(self, device: torch.device | None = None) -> Any:
        """Return transformers' model with its weights on this device, or else on the first."""
        device = device or self.device
        if device.type == "cuda":  # Weights that cannot fit are refused before they are downloaded.
            _, gpu_bytes = torch.cuda.mem_get_info(device)
            if (self._weights_bytes() or 0) > gpu_bytes:
                raise too_large(device)

        model = load_weights(self.checkpoint, self.adapter, self.config, DTYPES[self.dtype], device)
        if self.dtype == INT8:
            quantize_model(model, self.checkpoint.location)
        return model

    def _load_replica(self, device: torch.device) -> Scheduler | PlainRunner | EmbeddingRunner:
        """Load the model on one device, and return the loop that runs it there."""
        if isinstance(self.tokenizer, SentenceTokenizer):
            return EmbeddingRunner(load_embedder(self.tokenizer, DTYPES[self.dtype], device))

        sampler = self._new_sampler()
        with working_on(device):
            self.prefix_sharing, model = self._load_model(device)
            if isinstance(model, CachingModel):
                snapshot_bytes = self._budget_bytes(device, 0) // 2  # The other half is for the prompt being processed.
                return CopiedCacheRunner(model, sampler, snapshot_bytes)
            if isinstance(model, PlainModel):
                return PlainRunner(model, sampler)
            runner, limits = self._runner_for(model)
        return new_scheduler(runner, sampler, limits)

    def _new_sampler(self) -> Sampler:
        return Sampler(self.eos_ids, self._output.has_stopped)

    def _load_model(self, device: torch.device) -> tuple[str, Decoder | PlainModel]:
        """Return the name of the best path that passes its check, and the model as that path runs it."""
        return choose_path(partial(self.load_weights, device), self._paths, self.checkpoint.location)

    def _runner_for(self, model: Decoder) -> tuple[ModelRunner, MemoryLimits]:
        """Allocate a KV cache for the model, and return the runner that owns it with its limits."""
        context_bytes = (self.context_limit or 0) * model.shape.slot_bytes
        limits = limits_within(self._budget_bytes(model.device, context_bytes), model)
        return new_runner(model, limits, self.tuning), limits

    def _free_weights(self) -> None:
        """Free the memory of the closed replicas now, because the next model needs it."""
        gc.collect()

    def _budget_bytes(self, device: torch.device, context_bytes: int) -> int:
        """Return the memory to use beyond the weights."""
        if self._memory_gib:
            return int(self._memory_gib * GIB)
        return default_budget_bytes(device, context_bytes)

    def _check_tokens_exist(self, call: Call) -> None:
        highest = max(max(tokens) for tokens in [call.tokens, *call.choice_tokens])
        if highest >= self.vocabulary_size:
            raise RequestError(f"The prompt holds token {highest}, which the model lacks; is the tokenizer its own?")

    def _new_sequence(self, call: Call) -> Sequence:
        tree = None
        if call.choice_tokens:
            tree = ChoiceTree(call.choice_tokens)
        sequence = Sequence(call, tree)

        schema = reply_schema(call.request)
        if schema:
            sequence.grammar = self._grammars.start(schema, begun_json(call.request))
        return sequence

    def _reply_of(self, sequence: Sequence) -> Reply:
        call = sequence.call
        if sequence.embedding:
            return embedding_reply(call, sequence.embedding)
        if sequence.tree:
            reply = sequence.tree.reply(call, sequence.cached_tokens)
        else:
            reply = self._output.reply(call, sequence.output, sequence.cached_tokens, _logprobs_of(sequence))
        return replace_reply(reply, prefix_sharing=self.prefix_sharing)


def _logprobs_of(sequence: Sequence) -> list[TokenLogprobs]:
    kept = sequence.sampling.logprobs
    if kept is None:
        return []
    return kept.positions()


def _usable_devices(names: str | None) -> list[torch.device]:
    """Return the devices that the user named, or else every GPU, or else the CPU."""
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    if names is None:
        return [torch.device(name) for name in gpus or ["cpu"]]

    devices = []
    for name in map(str.strip, names.split(",")):
        try:
            devices.append(torch.empty(0, device=name).device)
        except Exception as error:
            present = ", ".join(["cpu", *gpus])
            raise UsageError(f"The device {name!r} cannot be used; this machine has {present}.") from error
    return devices
