"""Put together the model runner and the scheduler that a decoder needs, within a memory budget."""

from dataclasses import replace

from .hybrid.decoder import HybridDecoder
from .hybrid.scheduler import HybridRunner, HybridScheduler, states_within
from .memory import MemoryLimits
from .model_runner import ModelRunner, Tuning
from .models.decoder import Decoder
from .sampler import Sampler
from .scheduler import Scheduler


def limits_within(budget_bytes: int, model: Decoder) -> MemoryLimits:
    """Divide a budget between a model's steps, its KV cache and any recurrent states."""
    if not isinstance(model, HybridDecoder):
        return MemoryLimits.within(budget_bytes, model.shape, model.device)

    states, states_bytes = states_within(budget_bytes, model)
    limits = MemoryLimits.within(max(0, budget_bytes - states_bytes), model.shape, model.device)
    return replace(limits, states=states)


def new_runner(model: Decoder, limits: MemoryLimits, tuning: Tuning) -> ModelRunner:
    """Allocate a model's KV cache and any recurrent states, and return the runner that owns them."""
    if isinstance(model, HybridDecoder):
        return HybridRunner(model, limits.slots, tuning, limits.states)
    return ModelRunner(model, limits.slots, tuning)


def new_scheduler(runner: ModelRunner, sampler: Sampler, limits: MemoryLimits) -> Scheduler:
    """Return a scheduler with an empty cache."""
    if isinstance(runner, HybridRunner):
        return HybridScheduler(runner, sampler, limits)
    return Scheduler(runner, sampler, limits)
