"""The `hf:` backend: loads the model, and runs its scheduler on a thread of its own."""

import asyncio
import gc
import queue
import threading
from typing import Any

import torch

from ...engine import Reply, RequestError, UsageError
from ...engine.backend import NO_SHARING, Call
from ...engine.errors import FatalError, describe
from ...engine.request import replace_reply
from ...engine.threads import in_daemon_thread
from ..local.backend import DTYPES, LocalBackend
from ..local.output import ChoiceTree
from .copied_cache import CopiedCacheRunner
from .memory import GIB, MAX_SEQUENCES, MemoryLimits, default_budget_bytes
from .models.decoder import Decoder
from .models.plain import CachingModel, PlainModel
from .paths import COPIED_CACHE, choose_path, paths_for
from .plain_runner import PlainRunner, deepest_nodes
from .sampler import APPLIED_SETTINGS, LogitsObserver, Sampler
from .scheduler import Scheduler
from .sequence import GrammarCompiler, Sequence
from .weights import load_weights, model_class, sharing_weights


class TransformersBackend(LocalBackend):
    capacity = MAX_SEQUENCES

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
        device: str | None = None,
        memory_gib: float | None = None,
        cuda_graphs: bool = False,
    ) -> None:
        self.device = _usable_device(device)
        if memory_gib is not None and not 0 < memory_gib < float("inf"):
            raise UsageError(f"--memory must be a number of GiB above 0, not {memory_gib}.")
        on_gpu = self.device.type == "cuda"
        super().__init__("hf", name, revision, tokenizer, tokenizer_revision, dtype, thinking, raw, on_gpu)
        if (architecture := model_class(self.config)) is None:
            raise UsageError(f"{name} is a {self.config.model_type} model; name one that continues text.")
        self._paths = paths_for(self.config, architecture)
        self.prefix_sharing = self._paths[0].name
        """The path that it expects to take and, once started, the one that passed its check."""
        self.context_limit = self._context_limit(max_model_len)
        self._memory_gib, self._cuda_graphs = memory_gib, cuda_graphs
        self._grammars = GrammarCompiler(self.tokenizer.native, self.config.get_text_config().vocab_size, self.eos_ids)
        self._thread: _ModelThread | None = None
        self._lent: tuple[str, Decoder | PlainModel] | None = None
        self.logits_observer: LogitsObserver | None = None
        """Set before `start`, it lets a benchmark check every logit."""

    def vet_schema(self, schema: str) -> None:
        super().vet_schema(schema)
        self._grammars.start(schema)

    async def start(self) -> None:
        self._thread = _ModelThread(await in_daemon_thread(self._load))

    def lend(self, model: Any) -> None:
        """Run this already loaded model from now on, and leave its weights usable by others."""
        self._lent = choose_path(lambda: sharing_weights(model), self._paths, self.checkpoint.location)

    def load_weights(self) -> Any:
        return load_weights(self.checkpoint, self.config, DTYPES[self.dtype], self.device)

    def _load(self) -> Scheduler | PlainRunner:
        self.prefix_sharing, model = self._lent or choose_path(self.load_weights, self._paths, self.checkpoint.location)
        sampler = Sampler(self.eos_ids, self._output.has_stopped, self.logits_observer)
        if isinstance(model, CachingModel):  # The other half is for the prompt at work.
            return CopiedCacheRunner(model, sampler, self._budget_bytes(0) // 2)
        if isinstance(model, PlainModel):
            return PlainRunner(model, sampler)
        budget_bytes = self._budget_bytes((self.context_limit or 0) * model.shape.slot_bytes)
        limits = MemoryLimits.within(budget_bytes, model.shape, self.device)
        return Scheduler(model, sampler, limits, cuda_graphs=self._cuda_graphs)

    def _budget_bytes(self, context_bytes: int) -> int:
        return int(self._memory_gib * GIB) if self._memory_gib else default_budget_bytes(self.device, context_bytes)

    async def complete(self, call: Call) -> Reply:
        assert self._thread is not None
        self._require_settings(call.request, APPLIED_SETTINGS)
        if (highest := max(map(max, [call.tokens, *call.choice_tokens]))) >= self.config.get_text_config().vocab_size:
            raise RequestError(f"The prompt holds token {highest}, which the model lacks; is the tokenizer its own?")
        sequence = Sequence(call, ChoiceTree(call.choice_tokens) if call.choice_tokens else None)
        if call.request.json_schema:
            sequence.grammar = self._grammars.start(call.request.json_schema)
        await self._thread.run(sequence)
        if sequence.tree:
            reply = sequence.tree.reply(call, sequence.cached_tokens)
        else:
            reply = self._output.reply(call, sequence.output, sequence.cached_tokens)
        return replace_reply(reply, prefix_sharing=self.prefix_sharing)

    def scoring_tokens(self, call: Call) -> int:
        tree = ChoiceTree(call.choice_tokens)
        if self.prefix_sharing == NO_SHARING:
            return sum(len(call.tokens) + len(node) for node in deepest_nodes(tree)) - len(call.tokens)
        return sum(map(len, deepest_nodes(tree))) if COPIED_CACHE in self.prefix_sharing else len(tree.branches) - 1

    def cache_tokens(self) -> int | None:
        return self._thread.cache_tokens if self._thread else None

    async def close(self) -> None:
        if self._thread is not None:
            await self._thread.close()
            self._thread = None
            if self._lent is None:
                gc.collect()  # The next model needs the memory.
            torch.cuda.empty_cache()


class _ModelThread:
    """Feeds sequences to the scheduler and steps it, off the event loop."""

    def __init__(self, scheduler: Scheduler | PlainRunner) -> None:
        self._scheduler, self.cache_tokens = scheduler, scheduler.cache_tokens
        self._inbox: queue.SimpleQueue[list[Sequence]] = queue.SimpleQueue()
        self._loop = asyncio.get_running_loop()
        self._arrived: list[Sequence] = []  # This and the next two belong to the event loop.
        self._unfinished: set[Sequence] = set()
        self._failure: FatalError | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="fanshot-model", daemon=True)
        self._thread.start()

    async def run(self, sequence: Sequence) -> None:
        if self._failure:
            raise self._failure
        self._unfinished.add(sequence)
        if not self._arrived:
            self._loop.call_soon(self._hand_over)
        self._arrived.append(sequence)
        try:
            await asyncio.wrap_future(sequence.ended)
        finally:
            self._unfinished.discard(sequence)

    async def close(self) -> None:
        self._stopping.set()
        self._inbox.put([])
        await asyncio.to_thread(self._thread.join)
        del self._scheduler

    def _hand_over(self) -> None:
        """Sequences that arrive together go together, so that the first step sees what they share."""
        self._inbox.put(self._arrived)
        self._arrived = []

    def _serve(self) -> None:
        try:
            with torch.inference_mode():
                while True:
                    while not (self._scheduler.busy and self._inbox.empty()):
                        for sequence in self._inbox.get():
                            self._scheduler.add(sequence)
                        self._check_stop()
                    self._scheduler.step(self._check_stop)
        except Exception as error:
            failure = error if isinstance(error, FatalError) else FatalError(f"The model failed ({describe(error)}).")
            self._loop.call_soon_threadsafe(self._fail, failure)

    def _check_stop(self) -> None:
        if self._stopping.is_set():
            raise FatalError("The model is closed.")

    def _fail(self, failure: FatalError) -> None:
        self._failure = failure.with_traceback(None)  # Its frames would keep the model's tensors alive.
        for sequence in self._unfinished:
            sequence.end(failure)


def _usable_device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.empty(0, device=name)
    except Exception as error:
        present = ["cpu", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]
        raise UsageError(f"The device {name!r} cannot be used; this machine has {', '.join(present)}.") from error
    return torch.device(name)
