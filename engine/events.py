"""The events of a job, for progress displays. Warnings go through `logging`, under the name `fanshot`."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .plan import Quote
from .reply import Reply
from .solving import Record


@dataclass(frozen=True, slots=True)
class JobStarted:
    """A model begins its items."""

    model: str
    total_items: int


@dataclass(frozen=True, slots=True)
class Routed:
    """A hosted model has planned its requests and picked a route."""

    quote: Quote
    budget_left_usd: float | None


@dataclass(frozen=True, slots=True)
class ItemDone:
    """An item has its rows."""

    rows: Sequence[Record]
    stored: bool = False
    """Whether an earlier command finished the item."""
    position: int = 0
    """The item's row number in its job's table."""


@dataclass(frozen=True, slots=True)
class BackendStarting:
    """The first request with no stored reply is waiting for the backend."""

    loads_weights: bool


@dataclass(frozen=True, slots=True)
class BackendReady:
    """The backend has started."""


@dataclass(frozen=True, slots=True)
class Replied:
    """A backend answered, and the reply is synced."""

    reply: Reply
    shareable_tokens: int
    """What `reply.cached_tokens` should come to, by the estimate that plans use."""


@dataclass(frozen=True, slots=True)
class Spent:
    """What the folder's hosted models have cost so far, over all its commands."""

    usd: float
    budget_usd: float | None


@dataclass(frozen=True, slots=True)
class BatchesChecked:
    """The provider has said how far the model's open batches have come."""

    batches: int
    requests: int
    done: int
    unsent: int


@dataclass(frozen=True, slots=True)
class Quiet:
    """The server has answered none of the calls in flight for this long. 0 means that it answers again."""

    seconds: float


@dataclass(frozen=True, slots=True)
class Paused:
    """Calls are held back for this long."""

    seconds: float
    reason: str
    """Words that follow "waiting 10 minutes", such as "for the provider's rate limit"."""


@dataclass(frozen=True, slots=True)
class JobEnded:
    """The model's job is over, whether it finished or was stopped."""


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
    """Do nothing. This is the listener of a run that nobody watches."""


def progress_bar() -> Listener:
    """Return a listener that shows one job of a Python call as a tqdm bar."""
    from tqdm import tqdm

    bars = []

    def listen(event: Event) -> None:
        match event:
            case JobStarted(model, total_items):
                bars.append(tqdm(desc=model, total=total_items, unit="item", smoothing=0))
            case ItemDone():
                bars[-1].update()
            case Quiet(0):
                bars[-1].set_postfix_str("")
            case Quiet(seconds):
                bars[-1].set_postfix_str(f"no reply for {seconds:.0f} s")
            case Paused(seconds, reason):
                end = time.strftime("%H:%M:%S", time.localtime(time.time() + seconds))
                bars[-1].set_postfix_str(f"waiting until {end} {reason}")
            case Replied():
                bars[-1].set_postfix_str("", refresh=False)
            case JobEnded():
                bars[-1].close()

    return listen
