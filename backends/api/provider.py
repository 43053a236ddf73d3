"""`Provider`: all that differs between hosted APIs. It only describes and translates, and sends nothing."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, ClassVar

from yarl import URL

from ...engine.errors import RequestError, UsageError
from ...engine.hosted.pricing import ExplicitCaching, ImplicitCaching, Route
from ...engine.hosted.protocol import BatchService, CacheService, HostedCall
from ...engine.message import SYSTEM_ROLES, Message
from ...engine.reply import Reply
from ...engine.request import EMBEDDINGS, Request
from .addresses import checked_url
from .credentials import Signer
from .documents import Document, nested
from .errors import ErrorPatterns, ErrorResponse
from .model_facts import ModelFacts, facts_of
from .reply_format import ReplyFormat
from .strict_schemas import MAKERS_CONVERSIONS, Conversion, as_written
from .turns import require_no_names, require_translatable

DEFAULT_TIER = "service_tier=default"
"""The name in `Provider.droppable_fields` of the field that keeps a live call at the list price."""


@dataclass(frozen=True, kw_only=True)
class Provider(ABC):
    """One provider's API. The fields are its facts, and the subclass is its wire format.

    A provider is never changed. `for_model` and the `after_...` methods return copies that know more about the model.
    """

    wire_format: ClassVar[str] = ""
    """A name for the subclass's wire format, by which the replies in older run folders are judged."""

    name: str
    """What `--model NAME:...` calls it. It is part of every request's key."""
    default_url: str
    url_variable: str
    """The environment variable that gives another base URL."""
    key_variables: Sequence[str]
    """The environment variables that may hold the key, in order of preference."""
    key_header: str = "authorization"
    signer: Callable[[str], Signer] | None = None
    """Finds a cloud's own credentials for a base URL. It is used where no key is set."""
    version_path: str = ""
    """What its official client adds to a base URL. A URL may be given with or without it."""
    is_known: bool = True
    """Whether it is known to have the routes and prices that its entry and the price list say."""
    first_party: bool = True
    """Whether its behaviour is known. If not, it is watched: it may ignore limits, cut prompts or reason unasked."""
    maker: str = ""
    """The maker of a model whose name shows none."""

    # `for_model` fills these in.
    model: str = ""
    url: str = ""
    listed_name: str = ""
    """The name by which the model's facts and prices are found."""
    facts: ModelFacts = field(default_factory=ModelFacts)

    # Routes and prices
    routes: Mapping[Route, ImplicitCaching | None] = field(default_factory=lambda: {Route.LIVE: None})
    """Each route that it has, with the rules of its prompt cache there."""
    batches: Callable[..., BatchService] | None = None
    """Its subclass of `ApiBatches`, if it has the batch route."""
    caches: Callable[..., CacheService] | None = None
    """The class that makes its explicit caches, if it has those."""
    explicit_caching: ExplicitCaching | None = None
    price_list: str | None = None
    """Its id in genai-prices."""
    unlisted_routes: Mapping[Route, str] = field(default_factory=dict)
    """A pattern for the models that have a route although the price list has no price for it."""
    discount: float = 0.5
    """The share of the live price that such a route costs."""
    batch_suffix: str = ""
    """What the price list adds to a model's name for its batch prices, if it lists them separately."""
    flex_as_batch: bool = False
    """Whether a model with batch prices also has a flex route at those prices."""
    has_deployments: bool = False
    """Whether users name the models themselves, so that a name tells neither the model nor its routes."""
    is_peak: Callable[[datetime], bool] | None = None
    """Tells whether a time in UTC is in its dearer hours, if it has any."""
    bills_output: bool = True
    """False for an embedding model, which has no output tokens."""

    # Requests
    path: str = ""
    """The path to which conversations are sent."""
    endpoint_paths: Mapping[str, str] = field(default_factory=dict)
    """The path of each other endpoint that it has, such as `embeddings`."""
    description_path: str | None = None
    """Where it describes the model, if the description tells more than the model's name."""
    description_url: str | None = None
    """The base URL of that path, if it is not `url`."""
    system_comes_first: bool = False
    """Whether it takes the system prompt apart from the turns. Moving a later one there would change the prompt."""
    sampling_fields: Mapping[str, str]
    """The dotted path in a body of each sampling setting that it takes."""
    unlimited_top_k: int | None = None
    """The `top_k` with which it samples from all tokens, or None if it is not known to have such a value."""
    host_fields: Mapping[str, str] = field(default_factory=dict)
    """The dotted path of each field that it takes and that changes no answer, such as `user`."""
    message_fields: Mapping[str, str] = field(default_factory=dict)
    """Its name for each optional part of a message that it takes: `detail`, `reasoning_content` and `extra_content`."""
    named_roles: Collection[str] = ()
    """The roles whose messages may have a `name`."""
    call_id_pattern: str | None = None
    """What the id of a tool call must match, if it has a rule for that."""
    has_all_tool_forms: bool = False
    """Whether it takes OpenAI's custom tools and the `allowed_tools` choice."""
    has_schemas: bool = True
    """False if it can promise JSON, but no particular schema."""
    schema_conversion: Conversion | None = None
    """What makes a JSON Schema one that it enforces, if that does not depend on the model's maker."""
    seeds: range = range(-(1 << 63), 1 << 63)
    reserved_fields: Sequence[str]
    """The dotted paths that `--extra-body` may not set."""
    max_stops: int | None = None
    """How many stop strings it takes, if there is a limit."""
    limit_fields: Sequence[str] = ()
    """The dotted paths of the output limit, if a body can do without one."""
    droppable_fields: Mapping[str, str] = field(default_factory=dict)
    """What else `body` can leave out: its name in `dropped`, and a pattern for the error that rejects it."""
    effort_words: Mapping[str, str] = field(default_factory=dict)
    """Its own words for OpenAI's reasoning efforts, where they differ."""
    reasoning_fields: Sequence[str]
    """The dotted paths that control reasoning. If `--extra-body` sets one, fanshot sets none."""

    # Responses
    errors: ErrorPatterns
    rate_limit_headers: Mapping[str, str] = field(default_factory=dict)
    """The header names of each limit by the minute, as `rate_limits.header_names_like` gives them."""

    # The address and the model

    def address(self, given: str | None) -> str:
        """Return the base URL in the one spelling that goes into request keys."""
        url = checked_url(given or os.environ.get(self.url_variable) or self.default_url)
        return url.removesuffix(self.version_path)

    def is_own(self, url: str) -> bool:
        """Return whether the address is the provider's own, which needs a key and may be sent one."""
        return bool(self.default_url) and URL(url).origin() == URL(self.default_url).origin()

    def for_model(self, model: str, url: str) -> "Provider":
        """Return a copy for this model at this address."""
        bills_output = self.bills_output and "embed" not in model
        named = replace(self, model=model, url=url, listed_name=model, bills_output=bills_output)
        return named.with_facts(facts_of(model, self.maker))

    def with_facts(self, facts: ModelFacts) -> "Provider":
        """Return a copy with these facts, and with the fields that follow from them."""
        return replace(self, facts=facts)

    def after_description(self, description: Any) -> "Provider":
        """Return a copy if the document at `description_path` names the model, and otherwise this provider."""
        return self

    def after_reply(self, document: Any) -> "Provider":
        """Return a copy if the response shows another model than the name suggested, and otherwise this provider."""
        return self

    def after_rejection(self, response: ErrorResponse) -> "Provider | None":
        """Return the provider through which to repeat the call, if the error says that another endpoint is needed."""
        return None

    def settings_ruled_out(self, description: Any) -> Collection[str]:
        """Return the settings that the model lacks according to the document at `description_path`."""
        return ()

    # Endpoints and headers

    def endpoint_for(self, request: Request, *, reasons: bool) -> str | None:
        """Return the key in `endpoint_paths` of the endpoint that can serve this request, or None for `path`."""
        return request.endpoint

    def at_endpoint(self, endpoint: str | None) -> "Provider":
        """Return the provider in the wire format of that endpoint."""
        return self

    def path_of(self, endpoint: str | None) -> str:
        if endpoint:
            return self.endpoint_paths[endpoint]
        return self.path

    def headers(self, key: str) -> dict[str, str]:
        """Return the headers of every call."""
        if not key:
            return {}
        if self.key_header == "authorization":
            return {self.key_header: f"Bearer {key}"}
        return {self.key_header: key}

    def call_headers(self, call: HostedCall) -> dict[str, str]:
        """Return the headers that depend on the call."""
        return {}

    # The body

    @abstractmethod
    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        """Return the body without its sampling and reasoning settings, and without the fields named in `dropped`."""

    @abstractmethod
    def reasoning_level(self, word: str) -> dict[str, Document]:
        """Translate a maker's word for an amount of reasoning, such as `none` or `low`.

        Returns:
            The fields for a body, under the name by which `dropped_settings` reports them if they are rejected. It is
            empty if the model has no such level.
        """

    @abstractmethod
    def schema_fields(self, reply_format: ReplyFormat) -> Document:
        """Return the fields that ask for this format. Raise UsageError for a strict schema that it cannot enforce."""

    def scoring_fields(self, top_tokens: int) -> Document | None:
        """Return the fields that ask for so many of the likeliest tokens, or None if it has no log-probabilities."""
        return None

    def setting_fields(self, name: str, value: Any, request: Request) -> Document:
        """Return the fields for one of `sampling_fields`. The value is given in OpenAI's form."""
        if name == "reasoning_effort":
            level = self.reasoning_level(self.effort_words.get(value, value))
            return next(iter(level.values()), {})
        if name == "top_logprobs":
            return self.scoring_fields(value) or {}
        return nested(self.sampling_fields[name], value)

    def sampling_fields_for(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        """Return those of `sampling_fields` that the model honours for this request."""
        lacking = set(self.facts.lacks)
        if reasons:
            lacking.update(self.facts.lacks_while_reasoning)

        if self.facts.one_sampler and request.temperature == 1:
            lacking.add("temperature")
        elif self.facts.one_sampler:  # A temperature is sent even if none was given.
            lacking.add("top_p")

        has_blank_stop = any(not stop.strip() for stop in request.stop or ())
        if has_blank_stop and self.facts.maker == "anthropic":
            lacking.add("stop")
        return {name: path for name, path in self.sampling_fields.items() if name not in lacking}

    def host_field_paths(self, request: Request) -> Mapping[str, str]:
        """Return those of `host_fields` that it takes with this request."""
        if request.endpoint:
            return {name: path for name, path in self.host_fields.items() if name == "user"}
        return self.host_fields

    def extra_fields(self, extra_body: Document) -> Document:
        """Return the fields of `--extra-body` as this wire format spells them."""
        return extra_body

    @property
    def conversion(self) -> Conversion:
        """The function that makes a JSON Schema one that the host enforces for this model."""
        return self.schema_conversion or MAKERS_CONVERSIONS.get(self.facts.maker, as_written)

    # Checks before sending

    def check_schema(self, schema: str) -> None:
        """Raise UsageError if it takes no schema of this kind, whether strict or not."""
        if not (self.has_schemas or ReplyFormat(schema).is_json_mode):
            raise UsageError(f"{self.name}: models cannot hold their replies to a JSON Schema; use another provider.")

    def check_request(self, request: Request) -> None:
        """Raise RequestError for a request that its wire format cannot express."""
        self._check_endpoint(request)
        require_no_names(request.messages, except_roles=self.named_roles)

        if not self.has_all_tool_forms and _may_have_custom_tool(request) and request.custom_tool:
            raise RequestError(f"This provider takes only functions, and {request.custom_tool!r:.70} is a custom tool.")

        if self.system_comes_first:
            _require_system_first(request.messages)
            require_translatable(request.messages)

    def _check_endpoint(self, request: Request) -> None:
        if request.endpoint and request.endpoint not in self.endpoint_paths:
            raise RequestError(f"fanshot asks {self.name}: models for no {request.endpoint}.")
        if not self.first_party or self.has_deployments:  # The name does not tell whether it is an embedding model.
            return

        asks_for_embedding = request.endpoint == EMBEDDINGS
        if asks_for_embedding and self.bills_output:
            raise RequestError(f"{self.model} gives no embeddings.")
        if not asks_for_embedding and not self.bills_output:
            raise RequestError(f"{self.model} gives only embeddings.")

    # The response

    @abstractmethod
    def reply(self, document: Any) -> Reply:
        """Return the reply in a response. Raise TransientError if the response holds no answer."""

    def rate_limited_tokens(self, prompt: int, cached: int, max_tokens: int, output: int) -> dict[str, int]:
        """Return what a call with these token counts uses of each limit on tokens a minute."""
        return {"tokens": prompt + max_tokens}


def _require_system_first(messages: Sequence[Message]) -> None:
    system_count = sum(message.role in SYSTEM_ROLES for message in messages)
    later_roles = {message.role for message in messages[system_count:]}
    if not later_roles or not later_roles <= {"user", "assistant", "tool"}:
        raise RequestError("This provider takes system messages first, then one or more user and assistant messages.")


def _may_have_custom_tool(request: Request) -> bool:
    """Search the request's JSON as text, which spares most requests the parsing of their tools."""
    texts = [request.tools or "", *(message.extras_json for message in request.messages)]
    return any('"custom"' in text for text in texts)
