"""`Provider`: all that differs between hosted APIs. It only describes and translates; it sends nothing."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from yarl import URL

from ...engine.errors import RequestError, UsageError
from ...engine.hosted.pricing import Caching, ExplicitCaching, Route
from ...engine.hosted.provider import BatchService, CacheService, HostedCall
from ...engine.message import SYSTEM_ROLES
from ...engine.request import EMBEDDINGS, Reply, Request
from .credentials import Signer
from .documents import Document, nested
from .endpoint import checked_url
from .errors import ErrorPatterns, ErrorResponse
from .model_facts import ModelFacts, facts_of
from .reply_format import ReplyFormat
from .strict_schemas import MAKERS_CONVERSIONS, Conversion, as_written
from .tools import require_chosen_tool_offered
from .turns import require_no_names, require_translatable

DEFAULT_TIER = "service_tier=default"
"""The name in `fallbacks` of the field that keeps a live call at the list price."""
_SYSTEM_COMES_FIRST = "This provider takes system messages first, then one or more user and assistant messages."


@dataclass(frozen=True, kw_only=True)
class Provider(ABC):
    """The fields are a provider's facts, and a subclass is its wire format. `for_model` adapts it to one model."""

    name: str
    """What `--model NAME:...` calls it. It is part of every request's key."""
    default_url: str
    url_variable: str
    key_variables: Sequence[str]
    key_header: str = "authorization"
    signer: Callable[[str], Signer] | None = None
    """Given the URL, it finds a cloud's own credentials. It is used where no key is set."""
    version_path: str = ""
    """What its official client adds to a base URL. A URL may be given with or without it."""
    is_known: bool = True
    """Whether it has the routes and prices that its entry and the price list say."""
    first_party: bool = True
    """Whether its behaviour is known. If not, it is watched: it may ignore limits, cut prompts or reason unasked."""
    maker: str = ""
    """That of a model whose name does not say."""

    # `for_model` fills these in.
    model: str = ""
    url: str = ""
    listed_name: str = ""
    """The name by which the model's facts and prices are found."""
    facts: ModelFacts = field(default_factory=ModelFacts)

    # Routes and prices
    routes: Mapping[Route, Caching | None] = field(default_factory=lambda: {Route.LIVE: None})
    """Each route that it has, with the rules of its prompt cache there."""
    batches: Callable[..., BatchService] | None = None
    """Its subclass of `ApiBatches`, if it has the batch route."""
    caches: Callable[..., CacheService] | None = None
    explicit_caching: ExplicitCaching | None = None
    price_list: str | None = None
    """Its id in genai-prices."""
    unlisted_routes: Mapping[Route, str] = field(default_factory=dict)
    """A pattern for the models that have a route although that list has no price for it."""
    discount: float = 0.5
    """The share of the live price that such a route costs."""
    batch_suffix: str = ""
    """What the list adds to a model's name for its batch prices, if it has them apart."""
    flex_as_batch: bool = False
    """A model with batch prices has a flex route at the same."""
    has_deployments: bool = False
    """A name is the user's own. Which model and which routes lie behind it cannot be told from it."""
    is_peak: Callable[[datetime], bool] | None = None
    bills_output: bool = True

    # Requests
    path: str = ""
    endpoint_paths: Mapping[str, str] = field(default_factory=dict)
    """The path for each of `Request`'s endpoints that it has."""
    description_path: str | None = None
    """Where it describes the model, if that tells what the model's name does not."""
    description_url: str | None = None
    """The base URL of that path, if it is not `url`."""
    system_comes_first: bool = False
    """It takes the system prompt apart from the turns. Moving a later one there would change what the model reads."""
    sampling_fields: Mapping[str, str]
    """The dotted path in a body of each sampling setting that it takes."""
    host_fields: Mapping[str, str] = field(default_factory=dict)
    """The same for each field that changes no answer, such as `user`."""
    message_fields: Mapping[str, str] = field(default_factory=dict)
    """Its name for each optional part of a message that it takes: `detail`, `reasoning_content` and `extra_content`."""
    named_roles: Collection[str] = ()
    """The roles whose messages may have a `name`."""
    call_id_pattern: str | None = None
    """What the id of a tool call must match, if it has a rule for that."""
    has_all_tool_forms: bool = False
    """It takes OpenAI's custom tools and its `allowed_tools` choice."""
    has_schemas: bool = True
    """If not, it can promise JSON, but no particular schema."""
    schema_conversion: Conversion | None = None
    """What makes a JSON Schema one that it enforces, if that does not depend on the model's maker."""
    seeds: range = range(-(1 << 63), 1 << 63)
    reserved_fields: Sequence[str]
    """Dotted paths that `--extra-body` may not set."""
    most_stops: int | None = None
    """How many stop strings it takes, if there is a limit."""
    limit_fields: Sequence[str] = ()
    """The dotted paths of the output limit, if a body can do without one."""
    fallbacks: Mapping[str, str] = field(default_factory=dict)
    """What else `body` can leave out: its name in `dropped`, and a pattern for the error that rejects it."""
    effort_words: Mapping[str, str] = field(default_factory=dict)
    """Its own words for OpenAI's reasoning efforts, where they differ."""
    reasoning_fields: Sequence[str]
    """The dotted paths by which `--extra-body` takes reasoning into its own hands."""

    # Responses
    errors: ErrorPatterns
    rate_limit_headers: Mapping[str, str] = field(default_factory=dict)
    """For each limit by the minute, its headers' names with {figure} in place of `limit`, `remaining` and `reset`."""

    def address(self, given: str | None) -> str:
        """The base URL in the one spelling that goes into keys."""
        url = checked_url(given or os.environ.get(self.url_variable) or self.default_url)
        return url.removesuffix(self.version_path)

    def is_own(self, url: str) -> bool:
        """Whether the address is the provider's, which needs a key and may be sent one."""
        return bool(self.default_url) and URL(url).origin() == URL(self.default_url).origin()

    def for_model(self, model: str, url: str) -> "Provider":
        """A copy for this model at this address."""
        named = replace(self, model=model, url=url, listed_name=model)
        return replace(named, bills_output=self.bills_output and "embed" not in model).with_facts(
            facts_of(model, self.maker)
        )

    def path_of(self, endpoint: str | None) -> str:
        return self.endpoint_paths[endpoint] if endpoint else self.path

    def with_facts(self, facts: ModelFacts) -> "Provider":
        """A copy with the fields that follow from them."""
        return replace(self, facts=facts)

    def endpoint_for(self, request: Request, *, reasons: bool) -> str | None:
        """The key in `endpoint_paths` of the endpoint that can serve this request, or None for the usual one."""
        return request.endpoint

    def at_endpoint(self, endpoint: str | None) -> "Provider":
        """The provider in the wire format of that endpoint."""
        return self

    def after_description(self, description: Any) -> "Provider":
        """Another provider, if the document at `description_path` names the model."""
        return self

    def after_reply(self, document: Any) -> "Provider":
        """Another provider, if the reply shows that the model is not what its name suggested."""
        return self

    def after_rejection(self, response: ErrorResponse) -> "Provider | None":
        """The provider to ask in this one's place, if the error names one."""
        return None

    def lacking(self, description: Any) -> Collection[str]:
        """The settings that the document at `description_path` rules out."""
        return ()

    def headers(self, key: str) -> dict[str, str]:
        return {self.key_header: f"Bearer {key}" if self.key_header == "authorization" else key} if key else {}

    def call_headers(self, call: HostedCall) -> dict[str, str]:
        return {}

    @abstractmethod
    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        """The body, without the sampling and reasoning settings."""

    @abstractmethod
    def reply(self, document: Any) -> Reply:
        """Read a response. Raises TransientError for one that holds no answer."""

    @abstractmethod
    def reasoning_level(self, word: str) -> dict[str, Document]:
        """The fields for one of the makers' words, under the name by which they are reported if they are rejected."""

    def sampling_fields_for(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        """Those of `sampling_fields` that the model honours for this request."""
        lacking = {*self.facts.lacks, *(self.facts.lacks_while_reasoning if reasons else ())}
        if self.facts.one_sampler:  # With no temperature given, one of 0 is sent.
            lacking.add("temperature" if request.temperature == 1 else "top_p")
        if self.facts.maker == "anthropic" and not all(map(str.strip, request.stop or ())):
            lacking.add("stop")  # A stop sequence must hold more than white space.
        return {name: path for name, path in self.sampling_fields.items() if name not in lacking}

    def host_field_paths(self, request: Request) -> Mapping[str, str]:
        """Those of `host_fields` that it takes with this request."""
        if request.endpoint:
            return {name: path for name, path in self.host_fields.items() if name == "user"}
        return self.host_fields

    def extra_fields(self, extra_body: Document) -> Document:
        """The fields of `--extra-body`, as this wire format spells them."""
        return extra_body

    def setting_fields(self, name: str, value: Any, request: Request) -> Document:
        """The fields for one of `sampling_fields`, whose value is in OpenAI's form."""
        if name == "reasoning_effort":
            return next(iter(self.reasoning_level(self.effort_words.get(value, value)).values()), {})
        if name == "top_logprobs":
            return self.scoring_fields(value) or {}
        return nested(self.sampling_fields[name], value)

    def scoring_fields(self, top_tokens: int) -> Document | None:
        """What asks for so many of the likeliest first tokens, if the provider has log-probabilities."""
        return None

    @property
    def conversion(self) -> Conversion:
        """What makes a JSON Schema one that it enforces for this model."""
        return self.schema_conversion or MAKERS_CONVERSIONS.get(self.facts.maker, as_written)

    def require_schemas(self, schema: str) -> None:
        """Raise UsageError if it takes no schema of this kind, whether strict or not."""
        if not (self.has_schemas or ReplyFormat(schema).is_json_mode):
            raise UsageError(f"{self.name}: models cannot hold their replies to a JSON Schema; use another provider.")

    @abstractmethod
    def schema_fields(self, form: ReplyFormat) -> Document:
        """The fields that ask for JSON in this format. Raises UsageError for a strict schema that it cannot enforce."""

    def vet(self, request: Request) -> None:
        """Raise RequestError for a conversation that its wire format cannot express."""
        if request.endpoint and request.endpoint not in self.endpoint_paths:
            raise RequestError(f"fanshot asks {self.name}: models for no {request.endpoint}.")
        if self.first_party and not self.has_deployments and (request.endpoint == EMBEDDINGS) == self.bills_output:
            raise RequestError(f"{self.model} gives {'no' if self.bills_output else 'only'} embeddings.")
        require_no_names(request.messages, except_roles=self.named_roles)
        if not self.has_all_tool_forms and _may_have_custom_tool(request) and request.custom_tool:
            raise RequestError(f"This provider takes only functions, and {request.custom_tool!r:.70} is a custom tool.")
        if request.tools and request.tool_choice:
            require_chosen_tool_offered(request.tools, request.tool_choice)
        if self.system_comes_first:
            roles = [message.role for message in request.messages]
            turns = roles[sum(role in SYSTEM_ROLES for role in roles) :]
            if not turns or set(turns) - {"user", "assistant", "tool"}:
                raise RequestError(_SYSTEM_COMES_FIRST)
            require_translatable(request.messages)

    def misread_in_format_1(self, request: Request) -> bool:
        """Whether format 1 sent this request in a way that the model read wrongly."""
        return False

    def misread_in_format_2(self, request: Request, reply: Reply) -> bool:
        """Whether format 2 changed this request on its way, so that the stored reply is no answer to it."""
        return False

    def rate_limited_tokens(self, prompt: int, cached: int, max_tokens: int, output: int) -> dict[str, int]:
        """What a call counts against each limit on tokens a minute."""
        return {"tokens": prompt + max_tokens}


def _may_have_custom_tool(request: Request) -> bool:
    """A quick look, which spares most requests the parsing of their tools."""
    texts = [request.tools or "", *(message.extras_json for message in request.messages)]
    return any('"custom"' in text for text in texts)
