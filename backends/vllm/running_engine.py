"""Start vLLM's engine, send it requests, and stop it. vLLM is imported only when one of these happens."""

import asyncio
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any

from ...engine.errors import FailedError, FatalError, RequestError, UsageError, describe
from ...engine.threads import in_daemon_thread
from .processes import ChildProcesses
from .sampling import prompt_scoring_fields, takes_prompt_logprob_start
from .vocabulary_check import check_only_new_tokens

_SHUTDOWN_SECONDS = 2


class RunningEngine:
    """vLLM's `AsyncLLM` with its processes, from one start until it is closed."""

    def __init__(self, ranks: int) -> None:
        """Prepare for an engine with this many data-parallel ranks."""
        self.llm: Any = None
        self.lora: Any = None
        """The adapter that goes with every request, if there is one."""
        self.context_tokens = 0
        """The longest context that vLLM takes once started, which is less than the model's if memory is short."""
        self._ranks = ranks
        self._scores_prompts = True
        self._takes_prompt_logprob_start = False
        self._processes = ChildProcesses()

    async def start(self, arguments: Callable[[], Mapping[str, Any]], *, may_shorten_context: bool) -> None:
        """Start vLLM, which loads the weights.

        Args:
            arguments: Returns the engine arguments. It is called on a thread, since it imports vLLM.
            may_shorten_context: Whether vLLM may lower the context to what its memory holds.
        """
        try:
            self.llm = await in_daemon_thread(partial(_start_llm, arguments, may_shorten_context))
        except Exception as error:
            raise UsageError(
                f"vLLM did not start ({describe(error)}); if its log above blames memory, "
                "lower --max-model-len or raise --tensor-parallel-size."
            ) from error
        finally:
            self._processes.record()

        check_only_new_tokens(self.llm)
        config = self.llm.vllm_config
        self.context_tokens = config.model_config.max_model_len
        self._takes_prompt_logprob_start = takes_prompt_logprob_start(config.model_config)
        # Fast prefill skips the last layers for a prompt's tokens, and vLLM's own refusal misses `prompt_logprobs=0`.
        self._scores_prompts = not config.cache_config.kv_sharing_fast_prefill

    async def load_adapter(self, folder: str) -> None:
        """Load the adapter before any request, since one that fails to load with a request kills the engine."""
        from vllm.lora.request import LoRARequest

        self.lora = LoRARequest("adapter", 1, folder)
        try:
            await self.llm.add_lora(self.lora)
        except Exception as error:
            raise UsageError(f"vLLM cannot apply the adapter {folder} ({describe(error)}).") from error

    async def generate(
        self,
        tokens: list[int],
        *,
        rank: int,
        has_stopped: Callable[[Sequence[int]], bool] | None = None,
        first_scored_position: int | None = None,
        **settings: Any,
    ) -> Any:
        """Continue a prompt, and return vLLM's `RequestOutput`.

        Args:
            tokens: The prompt.
            rank: The data-parallel rank to run it on.
            has_stopped: Says whether an output ends with a stop string. vLLM's own stop strings are not used: it
                allows few, and they miss special tokens and match in the reasoning.
            first_scored_position: Asks for the log-probability of each of the prompt's own tokens from this one on.
                The result has none if this engine would give wrong ones.
            settings: The arguments of `SamplingParams`.
        """
        if first_scored_position is not None and self._scores_prompts:
            settings |= prompt_scoring_fields(first_scored_position, takes_start=self._takes_prompt_logprob_start)
        stream = self._open_stream(tokens, rank, settings, streams_tokens=has_stopped is not None)
        checked_tokens = 0
        with self._translating_errors():
            async with aclosing(stream) as results:
                async for result in results:
                    output = result.outputs[0]
                    if has_stopped and _cut_at_stop(output, checked_tokens, has_stopped):
                        return result  # Closing the stream aborts the request.
                    checked_tokens = len(output.token_ids)

        if output.finish_reason not in ("stop", "length"):  # An aborted request still carries partial text.
            raise FailedError(f"vLLM ended the request early ({output.finish_reason}).")
        return result

    def _open_stream(self, tokens: list[int], rank: int, settings: Mapping[str, Any], *, streams_tokens: bool) -> Any:
        from vllm.inputs import tokens_input
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        output_kind = RequestOutputKind.FINAL_ONLY
        if streams_tokens:
            output_kind = RequestOutputKind.CUMULATIVE
        # No other request has these parameters, so vLLM need not make its slow deep copy of them.
        parameters = SamplingParams(**settings, detokenize=False, output_kind=output_kind, skip_clone=True)

        data_parallel_rank = None
        if self._ranks > 1:
            data_parallel_rank = rank
        request_id = uuid.uuid4().hex
        return self.llm.generate(
            tokens_input(tokens), parameters, request_id, lora_request=self.lora, data_parallel_rank=data_parallel_rank
        )

    async def embed(self, tokens: list[int]) -> list[float]:
        """Return the vector of a text, given its tokens."""
        from vllm.inputs import tokens_input
        from vllm.pooling_params import PoolingParams

        with self._translating_errors():
            stream = self.llm.encode(tokens_input(tokens), PoolingParams(task="embed"), uuid.uuid4().hex)
            results = [result async for result in stream]
        return list(results[-1].outputs.data.tolist())

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turn the engine's death into a FatalError, and its refusal of a schema into a RequestError."""
        from vllm.exceptions import VLLMValidationError

        try:
            yield
        except Exception as error:
            if self.llm.errored:
                raise FatalError("vLLM's engine died (its log is above); finished work is stored.") from error
            if isinstance(error, VLLMValidationError) and re.search("grammar|schema", str(error), re.IGNORECASE):
                raise RequestError(f"vllm: cannot enforce this JSON Schema ({describe(error)}); mend it.") from error
            raise

    async def close(self) -> None:
        """Stop the engine and kill its processes, also after a start that failed."""
        llm = self.llm
        self.llm = None
        output_handler = getattr(llm, "output_handler", None)
        if output_handler is not None:  # It would log a traceback if the engine is slow to end and has to be killed.
            output_handler.cancel()

        try:
            if llm is not None:
                await asyncio.to_thread(llm.shutdown, timeout=_SHUTDOWN_SECONDS)
                # Its destructor would shut it down again. If that comes as Python exits, it prints a traceback.
                llm.shutdown = lambda: None
        finally:
            await asyncio.to_thread(self._processes.kill)


def _start_llm(arguments: Callable[[], Mapping[str, Any]], may_shorten_context: bool) -> Any:
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext
    from vllm.v1.engine.async_llm import AsyncLLM

    # The context picks the batch limits. The default one allows 2,048 tokens a step, less than one long prompt.
    # This one gives the offline limits for the hardware, such as 16,384 tokens and 1,024 sequences on an H100.
    usage_context = UsageContext.LLM_CLASS
    given = arguments()
    engine_args = AsyncEngineArgs(**given)
    config = engine_args.create_engine_config(usage_context)
    if "prefix_cache_retention_interval" not in given:
        _cache_every_window(config)
    if may_shorten_context:
        # Given as the argument `max_model_len`, this -1 would also pick LongRoPE's short factors.
        config.model_config.original_max_model_len = -1
    return AsyncLLM.from_vllm_config(
        config, usage_context=usage_context, disable_log_stats=engine_args.disable_log_stats
    )


def _cache_every_window(config: Any) -> None:
    """Let a prompt find a prefix in the cache wherever it parts from the others, also in sliding-window layers.

    By default vLLM keeps a window only where a prompt ends, or where it has seen two part. So it computes a shared
    prefix several times. The same setting would keep more recurrent states, which are large and are primed instead.
    """
    has_recurrent_layers = config.model_config.is_hybrid or config.model_config.is_attention_free
    if not has_recurrent_layers:
        config.cache_config.prefix_cache_retention_interval = None


def _cut_at_stop(output: Any, checked_tokens: int, has_stopped: Callable[[Sequence[int]], bool]) -> bool:
    """Cut the output after the first new token that completes a stop string, and return whether there is one."""
    written = list(output.token_ids)
    for length in range(checked_tokens + 1, len(written) + 1):
        if has_stopped(written[:length]):
            output.token_ids = written[:length]
            return True
    return False
