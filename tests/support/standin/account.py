"""One customer's account: what it may ask, what it is told, and what that costs."""

import json
import re
import time
from dataclasses import dataclass

from .answers import digest, generate
from .caches import Cache
from .models import MODELS, Model
from .plan import Plan
from .tokens import Prompt, count


@dataclass
class Ask:
    """A request with its provider's spelling removed."""

    model: Model
    route: str
    prompt: Prompt
    max_tokens: int | None
    reasons: bool
    stops: list
    cache_key: str | None = None
    top_logprobs: int | None = None  # None when no log probabilities are wanted.
    temperature: float | None = None  # The one that takes effect.
    explicit: object = None  # The explicit cache that it names.
    label: str | None = None  # The first that its schema allows, if that has only a label.


@dataclass
class Charge:
    provider: str
    model: str
    route: str
    prompt: str
    prompt_tokens: int
    cached_tokens: int
    written_tokens: int
    output_tokens: int
    usd: float
    temperature: float | None
    started: float
    ended: float


class Account:
    def __init__(self, key, rules):
        self.key, self.rules = key, rules
        self.plan = Plan()
        self.cache = Cache(rules)
        self.explicit_caches = {}
        self.charges = []
        self.violations = []

    def violation(self, dialect, message, param=None):
        """The error for a request that breaks the wire contract, whatever the model."""
        self.violations.append(f"{dialect.name}: {message}")
        return dialect.malformed(message, param)

    def check(self, dialect, schema, body):
        if not isinstance(body, dict):
            raise self.violation(dialect, "The request body is not a JSON object.")
        if self.rules.validate and (flaw := schema().flaw(body)):
            raise self.violation(dialect, f"{flaw.path}: {flaw.message}", flaw.path)

    def require_credit(self, dialect):
        if not self.rules.credit:
            raise dialect.no_credit()

    def model(self, dialect, name):
        if (model := MODELS.get(f"{dialect.name}:{name}")) is None:
            raise dialect.unknown_model(name)
        return model

    def admit(self, dialect, body, route, model_name=None):
        """The `Ask` in a request body, unless the provider would refuse it."""
        self.check(dialect, dialect.schema, body)
        try:
            body = dialect.normalize(body)
            model, explicit = self.model(dialect, model_name or body["model"]), None
            if "cachedContent" in body:
                explicit = self.explicit_cache(dialect, body["cachedContent"])
                body = dialect.after_cache(explicit, body)
            ask = dialect.read(body, model, route)
            ask.explicit = explicit
            ask.label = (found := re.search(r'"label": {"enum": \["(.*?)"', json.dumps(body))) and found[1]
        except (AttributeError, KeyError, TypeError, UnicodeError) as error:
            # The SDKs' types take any iterable for a list, and they are not consulted at all without `validate`.
            raise self.violation(dialect, f"The request cannot be read as a text conversation: {error!r}") from None
        if variables := body.get("chat_template_kwargs"):  # A chat template may print them, as it does `documents`.
            ask.prompt.tokens += count(json.dumps(variables))
        if failure := self.plan.fails and self.plan.fails(ask.prompt.turns):
            raise dialect.error(*failure)
        if rejected := self.rules.rejected(body):
            raise dialect.unsupported(*rejected)
        if ask.top_logprobs is not None and dialect.name == "gemini" and not self.rules.gemini_logprobs:
            raise dialect.error(400, "Logprobs is not enabled for this model")
        if (ask.top_logprobs or 0) > (most := self.rules.most_top_logprobs):
            raise dialect.error(
                400, f"Requested sample logprobs of {ask.top_logprobs}, greater than max allowed: {most}"
            )
        if (most := self.rules.most_output_tokens) and (ask.max_tokens or 0) > most:
            raise dialect.error(400, f"max_tokens is too large: {ask.max_tokens}. This model supports at most {most}.")
        if self.rules.truncates_at:
            ask.prompt.tokens = min(ask.prompt.tokens, self.rules.truncates_at)
        if self.rules.ignore_logprobs:
            ask.top_logprobs = None
        if overflow := dialect.overflow(ask, self.rules.context_tokens):
            raise overflow
        return ask

    def explicit_cache(self, dialect, name):
        cache = self.explicit_caches.get(name.rpartition("/")[2])
        if cache is None or not cache.is_alive(self.cache.skipped_seconds):
            raise dialect.unknown_cache(name)
        return cache

    def generate(self, ask):
        override = self.rules.answer or (ask.label and (lambda turns: json.dumps({"label": ask.label})))
        return generate(ask.prompt.turns, ask.max_tokens, reasons=ask.reasons, stops=ask.stops, override=override)

    def bill(self, ask, use, output):
        now = time.monotonic()
        prices = ask.model.prices(ask.route, self.rules.now()).times(self.plan.price_factor)
        charge = Charge(
            provider=ask.model.provider,
            model=ask.model.name,
            route=ask.route,
            prompt=digest([*ask.prompt.turns, ("cap", str(ask.max_tokens))])[:12].hex(),
            prompt_tokens=ask.prompt.tokens,
            cached_tokens=use.cached_tokens,
            written_tokens=use.written.total(),
            output_tokens=output.tokens,
            usd=prices.usd(ask.prompt.tokens, use, output.tokens),
            temperature=ask.temperature,
            started=now,
            ended=now,
        )
        self.charges.append(charge)
        return charge
