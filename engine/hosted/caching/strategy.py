"""The interface through which a job uses the provider's prompt cache."""

from collections.abc import Callable, Iterable

from ...errors import FanshotError
from ...request import Request
from ..prepared import PreparedRequest
from ..pricing import Offer, Route
from ..prompts import Prefix, Prompt
from ..replanning import Replanning
from .observations import CacheObservations
from .plan import CachePlan, PrefixDemand


class CacheStrategy:
    """Uses the provider's implicit cache, which needs nothing but breakpoints in the requests.

    A subclass may also store prefixes at the provider under a name, which calls then give instead of the text. The
    methods for that do nothing here.
    """

    def __init__(self, replanning: Replanning) -> None:
        self.observations = CacheObservations(replanning)

    # Planning

    def corrected(self, offer: Offer) -> Offer:
        """Return a route's cache rules as this job's replies have shown them to be."""
        return self.observations.corrected(offer)

    def nameable_prefixes(self, request: Request, prompt: Prompt) -> tuple[Prefix, ...]:
        """Return those of a request's prefixes that could be stored under a name."""
        return ()

    def plan(self, route: Route, offer: Offer, demand: PrefixDemand) -> CachePlan:
        """Return how a job would use the cache on this route."""
        return CachePlan(offer.caching, demand.uses)

    def min_hit_rate(self, live: Offer) -> float:
        """Return the hit rate of live calls below which it is worth planning again."""
        if live.caching is None:
            return 0
        return 0.5 * live.caching.hit_rate

    def follow(self, plan: CachePlan) -> None:
        """Start to carry out the plan of the route that was chosen."""

    # Sending

    async def name_for_call(self, request: Request, prepared: PreparedRequest) -> str | None:
        """Make sure that the provider has the request's `named_prefix`, and return its name. None sends the text."""
        return None

    async def names_for_batch(
        self, requests: Iterable[PreparedRequest], read: Callable[[PreparedRequest], Request]
    ) -> dict[str, str]:
        """Do the same for the requests of a batch, and return the names by prefix id. `read` loads a request's text."""
        return {}

    async def call_answered(self, prepared: PreparedRequest) -> None:
        """Take note that a live call's reply is stored."""

    async def call_failed(self, name: str, error: BaseException) -> None:
        """Take note that a live call which gave this name has failed."""

    def batch_line_failed(self, error: FanshotError) -> None:
        """Take note that a request in a batch has failed."""

    # Cleaning up

    @property
    def has_stored_prefixes(self) -> bool:
        """Whether anything is stored at the provider that costs money until it is released."""
        return False

    async def release(self, *, keep_planned: bool = False) -> None:
        """Delete the stored prefixes, except those that an open batch needs and, if asked, those in the plan."""
