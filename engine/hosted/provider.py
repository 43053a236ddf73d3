"""The protocols that a hosted backend and its batch API implement."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, BinaryIO, NamedTuple, Protocol

from ..backend import Backend, Call
from ..errors import FanshotError, FatalError
from ..message import Span
from ..request import Reply, Request
from .batch_store import Batch
from .pricing import Offer, Rates, Route


@dataclass(frozen=True, slots=True, kw_only=True)
class HostedCall(Call):
    route: Route = Route.LIVE
    breakpoints: tuple[int, ...] = ()
    """The prefixes that the provider is to cache, each as its number of spans."""
    group: str = ""
    """A name for the first of them, for providers that route requests by one."""
    prompt_tokens: int = 0
    breakpoint_tokens: int = 0
    """The length of the last of them."""
    cache: str | None = None
    """The provider's name for an explicit cache, which holds the prompt up to its one breakpoint."""


class Size(NamedTuple):
    tokens: int
    """Counted, or else estimated."""
    most_tokens: int
    """A bound that the provider's own count does not pass. The budget rests on it."""


@dataclass(frozen=True, slots=True)
class Terms:
    """What a request's settings and attachments mean for its price and its route."""

    setting_bytes: int = 0
    """The size of all that is sent beside the conversation. A provider may read any of it as prompt."""
    live_price_factor: float = 1
    """The multiple of the live price that the request's own service tier costs."""
    searches: int = 0
    """How many web searches the provider's own tool may make for it."""
    search_fees_usd: float = 0
    uncapped_tokens: int = 0
    """The room for reasoning that the request's output limit does not cover."""
    batch_obstacle: str | None = None
    """A sentence on why no batch can hold the request, if none can."""
    batch_group: str = ""
    """Only requests of one group can share a batch."""


class Coverage(Enum):
    """Which requests have a line in the results of a batch that has ended."""

    EVERY = auto()
    BILLED = auto()
    UNKNOWN = auto()
    """Even a billed request may have none."""


@dataclass(frozen=True, slots=True)
class BatchLimits:
    requests: int
    bytes: int
    queue_tokens: int | None = None
    poll_seconds: float = 30


@dataclass(frozen=True, slots=True)
class BatchState:
    """What the provider says of a batch."""

    done: int = 0
    ended_at: float | None = None
    succeeded: int | None = None
    """How many requests it billed, if it says."""
    outputs: Sequence[str] = ()
    """Where the results are."""
    queue_full: bool = False
    queue_limit: int | None = None
    failure: FatalError | None = None
    """Why it rejected the batch as a whole."""
    cost_usd: float | None = None
    """Its bill, if the provider states one."""
    coverage: Coverage = Coverage.BILLED
    too_large: bool = False
    """It was rejected for its size, and smaller batches may be taken."""


class UnprovedError(FanshotError):
    """A batch at the provider may be the one looked for, and only its end will tell."""


class BatchService(Protocol):
    """The engine repeats `prepare`, `collect` and `cancel` at once, and `find`, `check` and `clean` at a later poll."""

    limits: BatchLimits

    def obstacle(self, request: Request, fields: Mapping[str, Any]) -> str | None:
        """Why no batch can hold this request, if none can. `fields` are the settings as they are sent."""

    def group(self, fields: Mapping[str, Any]) -> str:
        """What must be the same for all the requests of a batch, beside the endpoint."""

    def line(self, call: HostedCall, token: str) -> tuple[bytes, Collection[str]]:
        """The request as a line of the batch with this token, and the settings that had to be left out of it."""

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str | None:
        """All that comes before creating and costs nothing, such as the upload. It returns `Batch.receipt`."""

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        """Start the batch, and return the provider's id. This must never be repeated blindly."""

    def refusal(self, batch: Batch, error: FanshotError) -> FatalError:
        """What a final error of `prepare` or `create` means for the batch."""

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        """The id of a batch whose creation was not heard of, if it is listed. `others` are known not to be it."""

    async def check(self, batch: Batch) -> BatchState: ...

    def collect(self, batch: Batch, state: BatchState) -> AsyncIterator[tuple[str, Reply | FanshotError]]:
        """Each readable result with its request's key, in any order."""

    async def cancel(self, batch: Batch) -> None: ...

    async def clean(self, batch: Batch) -> None:
        """Delete the batch's input at the provider, and of its results only `Batch.read_outputs`."""


LAST_SECONDS = 1
"""How long a deleted cache may still be billed."""


class RemoteCache(NamedTuple):
    name: str
    tokens: int | None


class CacheService(Protocol):
    """A provider's explicit caches."""

    async def create(self, token: str, call: HostedCall, seconds: float) -> RemoteCache:
        """Cache the prompt up to the call's breakpoint, under our token. This must never be repeated blindly."""

    async def find(self, token: str) -> RemoteCache | None: ...

    async def extend(self, name: str, seconds: float) -> None:
        """Have it expire so long from now."""

    async def delete(self, name: str) -> None: ...


class HostedBackend(Backend, Protocol):
    """A backend that charges. Its `complete` makes one attempt, since the engine pays for each."""

    @property
    def offers(self) -> Mapping[Route, Offer]:
        """It is another object once a reply has shown the model to be another than was thought."""

    @property
    def route(self) -> Route | None:
        """The user's choice. None leaves it to the plan."""

    @property
    def batches(self) -> BatchService | None: ...

    @property
    def caches(self) -> CacheService | None: ...

    @property
    def tokens_estimated(self) -> bool: ...

    @property
    def least_output_tokens(self) -> int:
        """A request with a lower limit is sent, and may be billed, with this one."""

    @property
    def is_named_at_start(self) -> bool:
        """Whether the model, and so its price, is known only once the backend has started."""

    @property
    def keeps_limits(self) -> bool:
        """Whether it is known to end a reply at its limit."""

    @property
    def assumptions(self) -> Sequence[str]:
        """Sentences on where its prices and counts come from."""

    async def complete(self, call: HostedCall) -> Reply: ...  # type: ignore[override]

    def vet(self, request: Request) -> None:
        """Raise RequestError if the provider's protocol cannot express it, and UsageError if it cannot be scored."""

    def unsupported(self, request: Request) -> Mapping[str, str]:
        """The request's settings that would have an effect but cannot be sent, each with a sentence that says why."""

    def remember(self, dropped: Collection[str]) -> None:
        """Leave these settings out from now on, as an earlier batch had to."""

    def size(self, span: Span, *, opening: bool) -> Size:
        """The opening span of a request carries the request's own overhead."""

    def endpoint_of(self, request: Request) -> str | None:
        """The provider's endpoint that serves the request, or None for its usual one."""

    def terms(self, request: Request) -> Terms: ...

    def rates(self, route: Route, prompt_tokens: int, at: float | None = None) -> Rates | None:
        """At that time, or else when it expects to run. None if it has no price."""

    def top_rates(self, route: Route, prompt_tokens: int) -> Rates | None:
        """The most that a request sent by this route can be charged."""

    def full_rates(self, prompt_tokens: int) -> Rates | None:
        """The live price at peak hours, against which savings are measured."""

    def closed_seconds(self) -> float:
        """How long until it wants to be called, such as at off-peak hours."""

    def paced(self, call: HostedCall) -> AbstractAsyncContextManager[None]:
        """Wait until the rate limits allow this call, which is made inside the block."""
