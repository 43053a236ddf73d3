"""The main loop of `hf:`: continuous batching with chunked prefill, over a KV cache that holds each prefix once.

This file decides which tokens each step computes. `admission.py` decides which sequences run, and `executor.py` carries
a step out. Where decode steps have a fixed shape, a step either prefills or decodes, and sequences start in waves
(`waves.py`). Elsewhere a step does both, and a sequence starts as soon as it has room.
"""

from collections.abc import Callable

from .admission import Admission
from .executor import Executor, ScheduledTokens
from .memory import MemoryLimits, StepSize, is_out_of_memory
from .model_runner import ModelRunner
from .running import RunningSequence, ScoringSequence
from .sampler import Sampler
from .sequence import Sequence
from .waves import Waves


class Scheduler:
    """Runs many sequences on one replica of a model. Call `add` for each, and `step` for as long as it is `busy`."""

    def __init__(self, runner: ModelRunner, sampler: Sampler, limits: MemoryLimits) -> None:
        """Start with an empty cache.

        Args:
            runner: Runs the model, and holds the KV cache's tensor.
            sampler: Picks each sequence's next token, and ends the sequences that are finished.
            limits: How many tokens and how many rows of logits a step may have.

        Raises:
            UsageError: The KV cache has no slots.
        """
        self._runner = runner
        self._admission = self._new_admission(limits)
        self._executor = Executor(runner, sampler)
        self._waves = Waves()
        self._step_size = StepSize(limits.step_tokens)
        self._max_logit_rows = limits.logit_rows

    @property
    def busy(self) -> bool:
        """Whether any sequence is waiting or running."""
        return self._admission.busy

    @property
    def cache_tokens(self) -> int:
        """How many tokens the KV cache holds."""
        return self._runner.slots

    def add(self, sequence: Sequence) -> None:
        """Queue a sequence."""
        self._admission.add(sequence)

    def step(self, check_stop: Callable[[], None]) -> None:
        """Admit waiting sequences, run one batch of tokens through the model, and retire those that have ended.

        With overlap, a step's results are read only once the next step is queued. A sequence that turns out to have
        ended has then cost one token more.

        Args:
            check_stop: Raises to abandon the step. It is called before each layer, since a step can take minutes.
        """
        if self._runner.has_fixed_steps:
            self._prefill_or_decode(check_stop)
        else:
            self._admission.admit(self._step_size.tokens)
            self._run(self._schedule(self._admission.running), check_stop)

        if not self._runner.tuning.overlap:
            self._executor.read_results()
        self._admission.retire()

    def _new_admission(self, limits: MemoryLimits) -> Admission:
        return Admission(self._runner, limits)

    def _prefill_or_decode(self, check_stop: Callable[[], None]) -> None:
        """Go on with the wave that is starting. If there is none, decode in a step of a fixed shape."""
        admission = self._admission
        decoding = [running for running in admission.running if running.is_decoding]
        if not decoding:
            self._waves.begin()
        self._waves.allowance -= admission.admit(self._step_size.tokens, self._waves.allowance)

        already_decoding = set(decoding)
        batch = self._schedule([running for running in admission.running if running not in already_decoding])
        if batch or not decoding:
            self._run(batch, check_stop)
        else:
            check_stop()
            self._decode(decoding[: self._step_size.tokens])
            self._waves.note_decode_step(len(decoding), admission.startable)

    def _schedule(self, candidates: list[RunningSequence]) -> list[ScheduledTokens]:
        """Return this step's tokens, with those of generating sequences before those of scored ones.

        They are picked in order of admission, so that a prefix is computed no later than the sequences that share it.
        Under LongRoPE, long and short sequences share no step.
        """
        batch = []
        tokens_left = self._step_size.tokens
        logit_rows_left = self._max_logit_rows
        for running in candidates:
            if not tokens_left or not logit_rows_left:
                break
            if running.is_long != candidates[0].is_long or running.is_used_up:
                continue

            tokens = running.pending_tokens(logit_rows_left)[:tokens_left]
            scheduled = ScheduledTokens(running, tokens, running.chunks(len(tokens)))
            batch.append(scheduled)
            tokens_left -= len(tokens)
            logit_rows_left -= scheduled.logit_rows
        return sorted(batch, key=lambda scheduled: isinstance(scheduled.running, ScoringSequence))

    def _run(self, batch: list[ScheduledTokens], check_stop: Callable[[], None]) -> None:
        if not batch:
            self._executor.read_results()
            return

        step_tokens = sum(len(scheduled.tokens) for scheduled in batch)
        if self._fits(lambda: self._executor.submit(batch, check_stop), step_tokens):
            for scheduled in batch:
                scheduled.running.computed_tokens += len(scheduled.tokens)

    def _decode(self, batch: list[RunningSequence]) -> None:
        if self._fits(lambda: self._executor.submit_decode(batch), len(batch)):
            for running in batch:
                running.computed_tokens += 1

    def _fits(self, submit: Callable[[], None], step_tokens: int) -> bool:
        """Submit a step, and return whether it had enough memory."""
        try:
            submit()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            self._note_out_of_memory(step_tokens)
            return False
        self._note_success()
        return True

    def _note_success(self) -> None:
        self._step_size.succeeded()

    def _note_out_of_memory(self, step_tokens: int) -> None:
        """Have later steps repeat these tokens, fewer at a time."""
        self._step_size.ran_out(step_tokens)
