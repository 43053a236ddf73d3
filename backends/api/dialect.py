"""What differs between providers. A dialect only translates: it sends nothing, and keeps no state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar

from ...engine.errors import UsageError
from ...engine.hosted.pricing import Caching, Route
from ...engine.hosted.provider import HostedCall
from ...engine.request import Reply, Request
from .documents import Document
from .errors import Diagnosis

if TYPE_CHECKING:
    from .batches import ApiBatches


class Dialect(ABC):
    name: ClassVar[str]
    default_url: ClassVar[str]
    url_variable: ClassVar[str]
    key_variables: ClassVar[Sequence[str]]
    version_path: ClassVar[str] = ""
    """What its official client adds to a base URL. A URL may be given with or without it."""
    diagnosis: ClassVar[Diagnosis]
    own_fields: ClassVar[Sequence[str]]
    """Dotted paths that the user may not set."""
    limit_header: ClassVar[str | None] = None
    batches: ClassVar["type[ApiBatches] | None"] = None
    flex_as_batch: ClassVar[bool] = False
    """Every model has a flex route at its batch prices, listed or not."""
    bills_output: ClassVar[bool] = True

    path: str
    price_list: str | None
    """The provider's id in genai-prices."""
    is_peak: Callable[[datetime], bool] | None = None
    first_party = True
    """False for a server that only speaks this provider's protocol."""
    routes: Mapping[Route, Caching | None]
    reasoning_field: str
    no_reasoning: Mapping[str, Document] = {}
    """The fields that turn reasoning off, best first, by the name under which each is reported if it is rejected."""
    least_reasoning: Mapping[str, Document] = {}
    """The same, for a model that takes none of those and so must reason."""
    always_reasons = False
    """It is known to, even where no field says how much."""
    scoring_fields: Document | None = None
    """What asks for the likeliest first tokens and their log-probabilities, if the provider has them."""
    most_stops = 0
    """How many stop strings it takes, if there is a limit."""
    least_output_tokens = 1
    """The lowest limit that it takes."""
    most_output_tokens: int | None = None
    """Given where that is below the usual ceiling."""
    limit_fields: Sequence[str] = ()
    """The dotted paths of the output limit, if a body can do without one."""
    fallbacks: Mapping[str, str] = {}
    """What else `body` can do without: by that name, a pattern for the error that rejects it."""

    def __init__(self, model: str, url: str) -> None:
        self.model = model

    @classmethod
    def of(cls, model: str, url: str) -> "Dialect":
        return cls(model, url)

    @abstractmethod
    def headers(self, key: str) -> dict[str, str]: ...

    @abstractmethod
    def sampling_fields(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        """The dotted path of each of a request's settings that the model takes."""

    @abstractmethod
    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        """The body, less its settings."""

    @abstractmethod
    def reply(self, document: Any) -> Reply:
        """Raises TransientError for one that holds no answer."""

    def schema_fields(self, schema: str) -> Document:
        """What makes the model keep to a JSON Schema. UsageError if nothing does."""
        raise UsageError(f"{self.name}: models cannot hold their replies to a JSON Schema; use another provider.")

    def vet(self, request: Request) -> None:  # noqa: B027
        """Raise RequestError for a conversation that cannot be expressed."""

    def misread_in_format_1(self, request: Request) -> bool:
        """Whether the model did not see this request as it was meant, when it was stored in format 1."""
        return False

    def metered(self, prompt: int, cached: int, max_tokens: int, output: int) -> dict[str, int]:
        """What a call takes from each limit on tokens a minute."""
        return {"tokens": prompt + max_tokens}
