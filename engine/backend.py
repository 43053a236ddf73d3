"""The protocol of a backend, the members that it may also have, and turning a request into a call to it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple, Protocol, cast, runtime_checkable

from .errors import ContextOverflowError, RequestError, UsageError
from .message import Message
from .request import CEILING_TOKENS, EMBEDDINGS, REASONING_CEILING_TOKENS, UNKEYED_SETTINGS, Reply, Request
from .sampling import COMMON_SETTINGS, NEUTRAL_VALUES
from .schemas import validator

NO_SHARING = "none"
_PLAIN_SETTINGS = {*COMMON_SETTINGS, *UNKEYED_SETTINGS, "sample", "choices", "json_schema", "schema_options"}


class Tokenizer(Protocol):
    def prompt_tokens(self, messages: Sequence[Message]) -> list[int]:
        """The ids that the model reads for this conversation, chat template included."""

    def choice_tokens(self, messages: Sequence[Message], choices: Sequence[str]) -> tuple[list[int], list[list[int]]]:
        """The prompt's ids, and those with which each choice continues them."""

    def encode(self, text: str) -> list[int]:
        """The ids of bare text."""

    def vocabulary(self) -> Sequence[str]:
        """Each token as it reads in the middle of a text."""


@dataclass(frozen=True, slots=True)
class Call:
    """A request on its way to a backend."""

    request: Request
    """Its `max_tokens` is always set: to the room that there is, if the user set none."""
    key: str
    tokens: list[int]
    """The prompt's ids; empty if the backend does not read them."""
    choice_tokens: list[list[int]] = field(default_factory=list)
    """The ids with which each of the request's choices continues `tokens`."""
    open_ended: bool = False
    """The user set no `max_tokens`, so the reply is expected to end well before it."""
    day: date | None = None
    """What the chat template took for today."""

    @property
    def max_tokens(self) -> int:
        """The output allowance: the longest choice, if there are choices."""
        return max(map(len, self.choice_tokens), default=self.request.max_tokens or CEILING_TOKENS)

    @property
    def scored_positions(self) -> int:
        """How many logits its choices need: after the prompt, and after each token that a choice goes on from."""
        return len({tuple(choice[:length]) for choice in self.choice_tokens for length in range(len(choice))})

    @property
    def seed(self) -> int:
        """The seed of this request's own random stream. The key covers the request's seed and sample number."""
        return int(self.key[:15], 16)


class Backend(Protocol):
    """A model. Making one is cheap: `start` loads it, and is called only when a request has no stored reply."""

    @property
    def identity(self) -> Mapping[str, Any]:
        """All about the model that can change an answer, as JSON. It goes into every key."""

    @property
    def pins(self) -> Mapping[str, Any]:
        """The choices that it made for itself, as the arguments that make it choose the same again."""

    @property
    def capacity(self) -> int:
        """How many calls in flight keep it busy."""

    @property
    def context_limit(self) -> int | None: ...

    @property
    def tokenizer(self) -> Tokenizer | None: ...

    async def start(self) -> None: ...

    async def complete(self, call: Call) -> Reply:
        """Answer, or raise: FatalError if every other call would fail too, else anything."""

    async def close(self) -> None:
        """Release everything, also after a `start` that failed or was cancelled."""


class Permission(NamedTuple):
    """Something in a model's arguments that hands over a key or runs code, and so needs this user's own word."""

    option: str
    """The command-line option that grants it."""
    effect: str
    subject: str
    """What it is granted for, such as one provider or one model."""


@runtime_checkable
class KeepsConversations(Protocol):
    """A local backend that keeps conversations between their turns."""

    def cache_tokens(self) -> int | None:
        """How many tokens it can keep, once started."""


def require_backend(given: Any) -> Backend:
    if isinstance(given, str):
        raise UsageError(f"A model's name is not yet a model; pass fanshot.backends.load({given!r}).")
    for member in ("identity", "pins", "capacity", "context_limit", "tokenizer", "start", "complete", "close"):
        if not hasattr(given, member):
            raise UsageError(f"A backend needs `{member}`, and this {type(given).__name__} has none.")
    return cast(Backend, given)


def require_schema(backend: Backend, schema: str) -> None:
    """A backend that enforces schemas has `vet_schema`, which raises UsageError for one that it cannot."""
    if not hasattr(backend, "vet_schema"):
        raise UsageError(f"{backend.identity.get('name', 'The model')} cannot hold its replies to a JSON Schema.")
    backend.vet_schema(schema)
    try:
        validator(schema)
    except ValueError as error:
        raise UsageError(f"The JSON Schema is not valid ({str(error).splitlines()[0][:200]}); mend it.") from None


def vet(backend: Backend, request: Request) -> None:
    """Raise RequestError for a request that the backend cannot serve. One with no `vet` serves only plain text."""
    if request.json_schema:
        try:
            require_schema(backend, request.json_schema)
        except UsageError as error:
            raise RequestError(str(error)) from None
    if hasattr(backend, "vet"):
        backend.vet(request)
        return
    for name in sorted(request.settings.keys() - _PLAIN_SETTINGS):
        if request.settings[name] != NEUTRAL_VALUES.get(name):
            raise RequestError(f"This model's backend cannot apply {name}.")
    if any(message.extras_json for message in request.messages):
        raise RequestError("This model's backend takes messages of text alone, with no images or tool calls.")


def has_identity(backend: Backend, recorded: Mapping[str, Any]) -> bool:
    """Whether this is the model that a run folder records, which an earlier format may have known by less."""
    return recorded in (backend.identity, getattr(backend, "format_2_identity", None))


def reasons(backend: Backend) -> bool:
    """Whether the model reasons before it answers, because it is asked to or because it must."""
    return bool(getattr(backend, "reasons", False))


def prefix_sharing(backend: Backend) -> str | None:
    """How a local backend shares prefixes, if it says: a name to show, or `NO_SHARING`."""
    return getattr(backend, "prefix_sharing", None)


def scoring_tokens(backend: Backend, call: Call) -> int:
    """How many tokens a local backend computes for a call's choices, beyond the prompt, if it says."""
    return int(backend.scoring_tokens(call)) if call.choice_tokens and hasattr(backend, "scoring_tokens") else 0


def samples_by_default(backend: Backend) -> bool:
    """Whether a request with no temperature is drawn at random."""
    return bool(getattr(backend, "samples_by_default", False))


def native_tokenizer(backend: Backend) -> Tokenizer | None:
    """The tokenizer, unless it only stands in for the model's own, and so is no part of the identity."""
    return backend.tokenizer if getattr(backend, "tokenizer_is_native", True) else None


def permissions(backend: Backend, arguments: Mapping[str, Any]) -> list[Permission]:
    """What these arguments of the backend would need."""
    return list(backend.permissions(arguments)) if hasattr(backend, "permissions") else []


def ceiling_tokens(backend: Backend) -> int:
    """The room for a reply whose request sets no limit. A backend may lower it by `most_output_tokens`."""
    ceiling = REASONING_CEILING_TOKENS if reasons(backend) else CEILING_TOKENS
    return min(ceiling, getattr(backend, "most_output_tokens", None) or ceiling)


def prepare_calls(
    backend: Backend, asked: Sequence[tuple[Request, str]], day: date | None = None
) -> list[Call | Exception]:
    """A tokenizer that has `prompts_tokens` gets them all at once. A request that is refused gives its error."""
    prompts: dict[int, list[int]] = {}
    if together := getattr(_tokenizer_on(day, backend), "prompts_tokens", None):
        plain = {
            number: request.messages
            for number, (request, _) in enumerate(asked)
            if request.choices is None and request.settings.keys() <= _PLAIN_SETTINGS
        }
        with suppress(Exception):  # One by one, the fault is put down to its own request.
            prompts = dict(zip(plain, together(list(plain.values())), strict=True))
    calls: list[Call | Exception] = []
    for number, (request, key) in enumerate(asked):
        try:
            calls.append(prepare_call(backend, request, key, prompts.get(number), day))
        except Exception as error:
            calls.append(error)
    return calls


def prepare_call(
    backend: Backend, request: Request, key: str, tokens: list[int] | None = None, day: date | None = None
) -> Call:
    """Tokenize a request, unless that is done, and refuse it if it does not fit."""
    vet(backend, request)
    tokenizer, room = _tokenizer_on(day, backend), request.max_tokens or ceiling_tokens(backend)
    if tokenizer and hasattr(tokenizer, "for_request"):  # Tools, for one, are part of the prompt.
        tokenizer = tokenizer.for_request(request)
    open_ended = request.max_tokens is None
    if tokenizer is None:
        return Call(request.with_max_tokens(room), key, [], open_ended=open_ended, day=day)
    if request.choices is None:
        tokens = tokens or tokenizer.prompt_tokens(request.messages)
        if open_ended and backend.context_limit:
            room = max(1, min(room, backend.context_limit - len(tokens)))
        call = Call(request.with_max_tokens(room), key, tokens, open_ended=open_ended, day=day)
    else:
        tokens, choice_tokens = tokenizer.choice_tokens(request.messages, request.choices)
        call = Call(request, key, tokens, choice_tokens=choice_tokens, day=day)
    require_fit(len(call.tokens), 0 if request.endpoint == EMBEDDINGS else call.max_tokens, backend.context_limit)
    return call


def _tokenizer_on(day: date | None, backend: Backend) -> Tokenizer | None:
    """A tokenizer whose chat template can print the date has `on`, which gives one that keeps to that day."""
    on = getattr(backend.tokenizer, "on", None)
    return cast(Tokenizer, on(day)) if day and on else backend.tokenizer


def require_fit(prompt_tokens: int, max_tokens: int, context_limit: int | None) -> None:
    """No prompt is ever trimmed."""
    if context_limit is not None and prompt_tokens + max_tokens > context_limit:
        error = ContextOverflowError(
            f"{prompt_tokens:,} prompt tokens and {max_tokens:,} for the output "
            f"exceed the context of {context_limit:,}."
        )
        error.prompt_tokens, error.context_limit = prompt_tokens, int(context_limit)
        error.context_needed = prompt_tokens + max_tokens
        raise error
