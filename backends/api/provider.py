"""`Provider`: all that differs between hosted APIs. It only describes and translates; it sends nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from ...engine.errors import RequestError, UsageError
from ...engine.hosted.pricing import Caching, Route
from ...engine.hosted.provider import BatchService, HostedCall
from ...engine.request import SYSTEM_ROLES, Reply, Request
from .documents import Document
from .errors import ErrorPatterns

_SYSTEM_COMES_FIRST = "This provider takes system messages first, then one or more user and assistant messages."


@dataclass(frozen=True, kw_only=True)
class Provider(ABC):
    """The fields are a provider's facts, and a subclass is its wire format. `for_model` adapts it to one model."""

    name: str
    """What `--model NAME:...` calls it. It is part of every request's key."""
    default_url: str
    url_variable: str
    key_variables: Sequence[str]
    version_path: str = ""
    """What its official client adds to a base URL. A URL may be given with or without it."""
    first_party: bool = True
    """Whether its behaviour is known. If not, it is watched: it may ignore limits, cut prompts or reason unasked."""
    model: str = ""
    url: str = ""
    """`for_model` fills these two in."""

    # Routes and prices
    routes: Mapping[Route, Caching | None] = field(default_factory=lambda: {Route.LIVE: None})
    """Each route that it has, with the rules of its prompt cache there."""
    batches: Callable[..., BatchService] | None = None
    """Its subclass of `ApiBatches`, if it has the batch route."""
    price_list: str | None = None
    """Its id in genai-prices."""
    is_peak: Callable[[datetime], bool] | None = None
    flex_as_batch: bool = False
    """Every model has a flex route at its batch prices, listed or not."""
    bills_output: bool = True

    # Requests
    path: str = ""
    system_comes_first: bool = False
    """It takes the system prompt apart from the turns. Moving a later one there would change what the model reads."""
    sampling_fields: Mapping[str, str]
    """The dotted path in a body of each sampling setting that it takes. Any other is reported as dropped."""
    reserved_fields: Sequence[str]
    """Dotted paths that `--extra-body` may not set."""
    scoring_fields: Document | None = None
    """What asks for the likeliest first tokens and their log-probabilities, if the provider has them."""
    most_stops: int | None = None
    """How many stop strings it takes, if there is a limit."""
    least_output_tokens: int = 1
    """The lowest output limit that it takes."""
    most_output_tokens: int | None = None
    """The highest, where that is below the usual ceiling."""
    limit_fields: Sequence[str] = ()
    """The dotted paths of the output limit, if a body can do without one."""
    fallbacks: Mapping[str, str] = field(default_factory=dict)
    """What else `body` can leave out: its name in `dropped`, and a pattern for the error that rejects it."""

    # Reasoning
    reasoning_field: str
    no_reasoning: Mapping[str, Document] = field(default_factory=dict)
    """The fields that turn reasoning off, best first, by the name under which each is reported if it is rejected."""
    least_reasoning: Mapping[str, Document] = field(default_factory=dict)
    """The fields that keep reasoning short, for a model that takes none of those."""
    always_reasons: bool = False
    """The model is known to reason, even if no field says how much."""

    # Responses
    errors: ErrorPatterns
    rate_limit_header: str | None = None
    """The form of its rate limit headers, such as x-ratelimit-{figure}-{meter}."""

    def for_model(self, model: str, url: str) -> "Provider":
        """A copy for this model at this address, with the fields that depend on them."""
        return replace(self, model=model, url=url)

    @abstractmethod
    def headers(self, key: str) -> dict[str, str]: ...

    @abstractmethod
    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        """The body, without the sampling and reasoning settings."""

    @abstractmethod
    def reply(self, document: Any) -> Reply:
        """Read a response. Raises TransientError for one that holds no answer."""

    def sampling_fields_for(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        """Those of `sampling_fields` that it honours for this request."""
        return self.sampling_fields

    def schema_fields(self, schema: str) -> Document:
        """The fields that hold the model to a JSON Schema. Raises UsageError if there are none."""
        raise UsageError(f"{self.name}: models cannot hold their replies to a JSON Schema; use another provider.")

    def vet(self, request: Request) -> None:
        """Raise RequestError for a conversation that its wire format cannot express."""
        if self.system_comes_first:
            roles = [message.role for message in request.messages]
            turns = roles[sum(role in SYSTEM_ROLES for role in roles) :]
            if not turns or set(turns) - {"user", "assistant"}:
                raise RequestError(_SYSTEM_COMES_FIRST)

    def misread_in_format_1(self, request: Request) -> bool:
        """Whether format 1 sent this request in a way that the model read wrongly."""
        return False

    def rate_limited_tokens(self, prompt: int, cached: int, max_tokens: int, output: int) -> dict[str, int]:
        """What a call counts against each limit on tokens a minute."""
        return {"tokens": prompt + max_tokens}
