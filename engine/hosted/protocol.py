"""The protocols that a hosted backend implements: its live calls, its batches and its explicit caches."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, BinaryIO, NamedTuple, Protocol

from ..backend import Backend, Call
from ..errors import FanshotError, FatalError
from ..message import Span
from ..reply import Reply
from ..request import Request
from .batch_store import Batch
from .pricing import Offer, Rates, Route

BILLED_SECONDS_AFTER_DELETE = 1
"""How long an explicit cache may still be billed after it was deleted."""


@dataclass(frozen=True, slots=True, kw_only=True)
class HostedCall(Call):
    """One request as it is sent to a provider, with its route and the prefixes to cache."""

    route: Route = Route.LIVE
    breakpoints: tuple[int, ...] = ()
    """The prefixes that the provider should cache. Each is given as its number of spans."""
    group: str = ""
    """A name for the first of those prefixes, for providers that route requests by a cache key."""
    prompt_tokens: int = 0
    breakpoint_tokens: int = 0
    """The length of the last of those prefixes."""
    cache: str | None = None
    """The provider's name for an explicit cache, which holds the prompt up to the call's only breakpoint."""


class TokenCount(NamedTuple):
    """The length of some text in tokens."""

    tokens: int
    """The count, or an estimate if the provider's tokenizer is not available."""
    token_bound: int
    """A number that the provider's own count never exceeds. The budget relies on it."""


@dataclass(frozen=True, slots=True)
class RequestTerms:
    """How a request's settings and attachments affect its price and its route."""

    setting_bytes: int = 0
    """The size of everything that is sent besides the conversation. A provider may bill any of it as prompt."""
    live_price_factor: float = 1
    """The price of the request's own service tier, as a multiple of the live price."""
    searches: int = 0
    """How many web searches the provider's own tool may make for the request."""
    search_fees_usd: float = 0
    uncapped_tokens: int = 0
    """How many reasoning tokens may be billed that the request's output limit does not cover."""
    batch_obstacle: str | None = None
    """A sentence that says why the request cannot go in a batch, or None if it can."""
    batch_group: str = ""
    """Requests can share a batch only if this value is the same for all of them."""


class Coverage(Enum):
    """Which requests have a line in the results of a batch that has ended."""

    EVERY = auto()
    """Every request has a line."""
    BILLED = auto()
    """Every request that was billed has a line."""
    UNKNOWN = auto()
    """Even a request that was billed may have no line."""


@dataclass(frozen=True, slots=True)
class BatchLimits:
    """How large a provider's batches may be, and how often to ask about them."""

    requests: int
    bytes: int
    queue_tokens: int | None = None
    """How many prompt tokens the account may have in open batches, if that is known."""
    poll_seconds: float = 30


@dataclass(frozen=True, slots=True)
class BatchState:
    """What the provider reports about a batch."""

    done: int = 0
    """How many of its requests have ended."""
    ended_at: float | None = None
    succeeded: int | None = None
    """How many requests the provider billed, if it says so."""
    outputs: Sequence[str] = ()
    """The ids or addresses from which the results can be downloaded."""
    queue_full: bool = False
    """The batch was rejected because the account's queue had no room for it."""
    queue_limit: int | None = None
    """The size of that queue in tokens, if the rejection states it."""
    failure: FatalError | None = None
    """Why the provider rejected the batch as a whole."""
    cost_usd: float | None = None
    """The bill for the batch, if the provider states one."""
    coverage: Coverage = Coverage.BILLED
    too_large: bool = False
    """The batch was rejected for its size, so smaller batches may be accepted."""


class UnidentifiedBatchError(FanshotError):
    """A batch at the provider may be the one that is being looked for, but only its results will prove that."""


class BatchService(Protocol):
    """A provider's batch API.

    After a transient error, the engine repeats `prepare`, `collect` and `cancel` at once, and `find`, `check` and
    `clean` at a later poll.
    """

    limits: BatchLimits

    def obstacle(self, request: Request, fields: Mapping[str, Any]) -> str | None:
        """Return why the request cannot go in a batch, or None if it can. `fields` are its settings as sent."""

    def group(self, fields: Mapping[str, Any]) -> str:
        """Return the value that all requests of a batch must share, in addition to their endpoint."""

    def line(self, call: HostedCall, token: str) -> tuple[bytes, Collection[str]]:
        """Return the call as a line of the batch with this token, and the settings that were left out of it."""

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str | None:
        """Do the free steps that come before creation, such as the upload, and return the value for `Batch.receipt`."""

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        """Start the batch and return the provider's id. Repeating this call may buy the batch twice."""

    def refusal(self, batch: Batch, error: FanshotError) -> FatalError:
        """Return what a final error from `prepare` or `create` means for the batch."""

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        """Return the id of a batch whose creation was not confirmed, or None if the provider does not list it.

        `others` are ids that are known to belong to other batches.
        """

    async def check(self, batch: Batch) -> BatchState:
        """Ask the provider for the batch's current state."""

    def collect(self, batch: Batch, state: BatchState) -> AsyncIterator[tuple[str, Reply | FanshotError]]:
        """Yield each readable result with its request's key, in any order."""

    async def cancel(self, batch: Batch) -> None:
        """Ask the provider to stop the batch."""

    async def clean(self, batch: Batch) -> None:
        """Delete the batch's input at the provider, and only those results that `Batch.read_outputs` lists."""


class RemoteCache(NamedTuple):
    """An explicit cache as the provider describes it."""

    name: str
    tokens: int | None


class CacheService(Protocol):
    """A provider's API for explicit caches."""

    async def create(self, token: str, call: HostedCall, seconds: float) -> RemoteCache:
        """Cache the prompt up to the call's breakpoint, labelled with our token. Repeating this may pay twice."""

    async def find(self, token: str) -> RemoteCache | None:
        """Return the cache that is labelled with our token, if the provider has it."""

    async def extend(self, name: str, seconds: float) -> None:
        """Make the cache expire this many seconds from now."""

    async def delete(self, name: str) -> None:
        """Delete the cache, which ends the charge for its storage."""


class HostedBackend(Backend, ABC):
    """A backend that charges for its calls."""

    batches: BatchService | None = None
    """The provider's batch API, if it has one."""
    caches: CacheService | None = None
    """The provider's API for explicit caches, if it has one."""

    @property
    @abstractmethod
    def offers(self) -> Mapping[Route, Offer]:
        """The model's routes. A new object is returned once a reply has shown that the model is a different one."""

    @property
    @abstractmethod
    def route(self) -> Route | None:
        """The route that the user chose, or None if the plan is to choose."""

    @property
    @abstractmethod
    def tokens_estimated(self) -> bool:
        """Whether `size` estimates tokens instead of counting them."""

    @property
    @abstractmethod
    def min_output_tokens(self) -> int:
        """The lowest output limit that is sent. A request with a lower one may be billed for this many tokens."""

    @property
    @abstractmethod
    def is_named_at_start(self) -> bool:
        """Whether the model, and therefore its price, is known only once the backend has started."""

    @property
    @abstractmethod
    def enforces_output_limit(self) -> bool:
        """Whether the server is known to end a reply at its output limit."""

    @property
    @abstractmethod
    def assumptions(self) -> Sequence[str]:
        """Sentences for the plan that say where the prices and token counts come from."""

    @abstractmethod
    async def complete(self, call: HostedCall) -> Reply:  # type: ignore[override]
        """Make exactly one attempt. The engine does the retrying, because it must reserve money for each attempt."""

    @abstractmethod
    def vet(self, request: Request) -> None:
        """Check that the request can be sent.

        Raises:
            RequestError: The provider's protocol cannot express the request.
            UsageError: The request's choices cannot be scored.
        """

    @abstractmethod
    def unsupported(self, request: Request) -> Mapping[str, str]:
        """Return the request's settings that would have an effect but cannot be sent, each with the reason."""

    @abstractmethod
    def remember(self, dropped: Collection[str]) -> None:
        """Leave these settings out from now on, because an earlier batch had to."""

    @abstractmethod
    def size(self, span: Span, *, opening: bool) -> TokenCount:
        """Return the length of a span. The `opening` span of a request includes the request's own overhead."""

    @abstractmethod
    def endpoint_of(self, request: Request) -> str | None:
        """Return the provider's endpoint that serves the request, or None for its usual one."""

    @abstractmethod
    def terms(self, request: Request) -> RequestTerms:
        """Return how the request's settings affect its price and its route."""

    @abstractmethod
    def rates(self, route: Route, prompt_tokens: int, at: float | None = None) -> Rates | None:
        """Return the prices at the time `at`, or else when the call is expected to run. None means no price."""

    @abstractmethod
    def max_rates(self, route: Route, prompt_tokens: int) -> Rates | None:
        """Return the highest prices that a request sent by this route can be charged."""

    @abstractmethod
    def peak_live_rates(self, prompt_tokens: int) -> Rates | None:
        """Return the live prices at peak hours, against which savings are measured."""

    @abstractmethod
    def seconds_until_open(self) -> float:
        """Return how long calls should wait before they are sent, for example until off-peak hours begin."""

    @abstractmethod
    def paced(self, call: HostedCall) -> AbstractAsyncContextManager[None]:
        """Wait until the rate limits allow this call, which is then made inside the block."""
