"""The events of a job, for progress displays. Warnings go through `logging`, under the name `fanshot`."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .plan import Quote
from .request import Reply
from .solving import Record


@dataclass(frozen=True, slots=True)
class JobStarted:
    model: str
    total_items: int


@dataclass(frozen=True, slots=True)
class Routed:
    quote: Quote
    budget_left_usd: float | None


@dataclass(frozen=True, slots=True)
class ItemDone:
    rows: Sequence[Record]
    stored: bool = False
    """Whether an earlier command finished the item."""


@dataclass(frozen=True, slots=True)
class BackendStarting:
    loads_weights: bool


@dataclass(frozen=True, slots=True)
class BackendReady:
    pass


@dataclass(frozen=True, slots=True)
class Replied:
    """A backend answered, and the reply is synced."""

    reply: Reply
    shareable_tokens: int
    """What `reply.cached_tokens` should come to, by the estimate that plans use."""


@dataclass(frozen=True, slots=True)
class Spent:
    """Over the whole run."""

    usd: float
    budget_usd: float | None


@dataclass(frozen=True, slots=True)
class BatchesChecked:
    """The model's open batches at the provider."""

    batches: int
    requests: int
    done: int
    unsent: int


@dataclass(frozen=True, slots=True)
class Quiet:
    """Calls are out, and the server has answered none for this long. 0 says that the silence is over."""

    seconds: float


@dataclass(frozen=True, slots=True)
class Paused:
    """Calls are held back for this long."""

    seconds: float
    reason: str
    """It completes "waiting 10 minutes", as in "for the provider's rate limit"."""


@dataclass(frozen=True, slots=True)
class JobEnded:
    pass


Event = (
    JobStarted
    | Routed
    | ItemDone
    | BackendStarting
    | BackendReady
    | Replied
    | Spent
    | BatchesChecked
    | Quiet
    | Paused
    | JobEnded
)
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of a run that nobody watches."""


def progress_bar() -> Listener:
    """A tqdm bar for one job of a Python call."""
    from tqdm import tqdm

    bars = []

    def listen(event: Event) -> None:
        match event:
            case JobStarted(model, total_items):
                bars.append(tqdm(desc=model, total=total_items, unit="item", smoothing=0))
            case ItemDone():
                bars[-1].update()
            case Quiet(seconds):
                bars[-1].set_postfix_str(f"no reply for {seconds:.0f} s" if seconds else "")
            case Paused(seconds, reason):
                end = time.strftime("%H:%M:%S", time.localtime(time.time() + seconds))
                bars[-1].set_postfix_str(f"waiting until {end} {reason}")
            case Replied():
                bars[-1].set_postfix_str("", refresh=False)
            case JobEnded():
                bars[-1].close()

    return listen
