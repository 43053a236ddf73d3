"""One customer's account, which checks each request, answers it and records what it cost."""

import json
import re
import time
from dataclasses import dataclass, field

from .answers import digest, generate
from .caches import Cache
from .models import MODELS, Model
from .rules import Plan
from .tokens import Prompt, count

FIRST_LABEL = re.compile(r'"label": {"enum": \["(.*?)"')


@dataclass
class ParsedRequest:
    """A request in a form that is the same for every provider."""

    model: Model
    route: str
    prompt: Prompt
    max_tokens: int | None
    reasons: bool = False  # Whether the model spends tokens on reasoning before it answers.
    stops: list = field(default_factory=list)
    cache_key: str | None = None  # Requests with different keys share no cache entry.
    top_logprobs: int | None = None  # None when no log probabilities are wanted.
    temperature: float | None = None  # The one that takes effect.
    explicit_cache: object = None
    label: str | None = None  # The first label that the reply's schema allows, if the schema asks for a label.
    forces_empty_object: bool = False  # Whether the reply's schema, as Gemini reads it, allows no keys.


@dataclass
class Charge:
    """What one request was billed."""

    provider: str
    model: str
    route: str
    prompt: str  # A hash of the conversation and its output limit.
    prompt_tokens: int
    cached_tokens: int
    written_tokens: int
    output_tokens: int
    usd: float
    temperature: float | None
    started: float
    ended: float


class Account:
    """The state that all providers share: the caches, the charges, and the client's violations of the protocol."""

    def __init__(self, key, rules):
        self.key = key
        self.rules = rules
        self.plan = Plan()
        self.cache = Cache(rules)
        self.explicit_caches = {}
        self.charges = []
        self.violations = []

    def violation(self, dialect, message, param=None):
        """Record a request that breaks the wire contract, whatever the model, and return the error for it."""
        self.violations.append(f"{dialect.name}: {message}")
        return dialect.malformed(message, param)

    def check_shape(self, dialect, load_schema, body):
        """Check that the body is a JSON object that the SDK's types allow."""
        if not isinstance(body, dict):
            raise self.violation(dialect, "The request body is not a JSON object.")
        if not self.rules.validate:
            return

        flaw = load_schema().flaw(body)
        if flaw:
            raise self.violation(dialect, f"{flaw.path}: {flaw.message}", flaw.path)

    def require_credit(self, dialect):
        if not self.rules.credit:
            raise dialect.no_credit()

    def find_model(self, dialect, name):
        model = MODELS.get(f"{dialect.name}:{name}")
        if model is None:
            raise dialect.unknown_model(name)
        return model

    def find_explicit_cache(self, dialect, name):
        cache_id = name.rpartition("/")[2]
        cache = self.explicit_caches.get(cache_id)
        if cache is None or not cache.is_alive(self.cache.skipped_seconds):
            raise dialect.unknown_cache(name)
        return cache

    def admit(self, dialect, body, route, model_name=None):
        """Return a request body as a `ParsedRequest`.

        Args:
            dialect: The provider's endpoint that received the body.
            body: The request's JSON value.
            route: "live" or "batch". The body may turn "live" into "flex".
            model_name: The model, where the URL or the batch names it and the body does not.

        Raises:
            ApiError: The provider would refuse the request.
        """
        self.check_shape(dialect, dialect.schema, body)

        try:
            body = dialect.normalize(body)
            model = self.find_model(dialect, model_name or body["model"])
            explicit_cache = None
            if "cachedContent" in body:
                explicit_cache = self.find_explicit_cache(dialect, body["cachedContent"])
                body = dialect.prepend_cache(explicit_cache, body)
            parsed = dialect.read(body, model, route)
            parsed.explicit_cache = explicit_cache
            parsed.label = first_label(body)
        except (AttributeError, KeyError, TypeError, UnicodeError) as error:
            # The SDKs' types take any iterable for a list, and they are not consulted at all without `validate`.
            raise self.violation(dialect, f"The request cannot be read as a text conversation: {error!r}") from None

        template_variables = body.get("chat_template_kwargs")
        if template_variables:  # A chat template may print them, as it does `documents`.
            parsed.prompt.tokens += count(json.dumps(template_variables))

        self._check_rules(dialect, body, parsed)
        if self.rules.truncates_at:
            parsed.prompt.tokens = min(parsed.prompt.tokens, self.rules.truncates_at)
        if self.rules.ignore_logprobs:
            parsed.top_logprobs = None

        dialect.check_length(parsed, self.rules.context_tokens)
        return parsed

    def generate(self, parsed):
        """Return the model's `Output`. A test's own answer comes first, then a label that the schema allows."""

        def answer_with_label(turns):
            return json.dumps({"label": parsed.label})

        override = self.rules.answer
        if not override and parsed.label:
            override = answer_with_label

        turns = parsed.prompt.turns
        return generate(turns, parsed.max_tokens, reasons=parsed.reasons, stops=parsed.stops, override=override)

    def bill(self, parsed, cache_use, output):
        """Record the `Charge` for an answered request, and return it."""
        now = time.monotonic()
        listed_prices = parsed.model.prices(parsed.route, self.rules.now())
        prices = listed_prices.times(self.plan.price_factor)
        prompt_hash = digest([*parsed.prompt.turns, ("cap", str(parsed.max_tokens))])

        charge = Charge(
            provider=parsed.model.provider,
            model=parsed.model.name,
            route=parsed.route,
            prompt=prompt_hash[:12].hex(),
            prompt_tokens=parsed.prompt.tokens,
            cached_tokens=cache_use.cached_tokens,
            written_tokens=cache_use.written_tokens,
            output_tokens=output.tokens,
            usd=prices.usd(parsed.prompt.tokens, cache_use, output.tokens),
            temperature=parsed.temperature,
            started=now,
            ended=now,
        )
        self.charges.append(charge)
        return charge

    def _check_rules(self, dialect, body, parsed):
        """Raise the refusal that the test's rules or plan call for, if there is one."""
        rules = self.rules
        if self.plan.fails:
            failure = self.plan.fails(parsed.prompt.turns)
            if failure:
                raise dialect.error(*failure)

        rejected = rules.rejected(body)
        if rejected:
            raise dialect.unsupported(*rejected)

        if parsed.top_logprobs is not None and dialect.name == "gemini" and not rules.gemini_logprobs:
            raise dialect.error(400, "Logprobs is not enabled for this model")

        limit = rules.max_top_logprobs
        if (parsed.top_logprobs or 0) > limit:
            message = f"Requested sample logprobs of {parsed.top_logprobs}, greater than max allowed: {limit}"
            raise dialect.error(400, message)

        limit = rules.max_output_tokens
        if limit and (parsed.max_tokens or 0) > limit:
            message = f"max_tokens is too large: {parsed.max_tokens}. This model supports at most {limit}."
            raise dialect.error(400, message)


def first_label(body):
    """Return the first value that a schema in the body allows for a "label" property, or None."""
    match = FIRST_LABEL.search(json.dumps(body))
    if match is None:
        return None
    return match[1]
