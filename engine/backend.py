"""`Backend`, the base class of everything that answers requests, and `Call`, which is what a backend is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, Self

from pydantic import BaseModel

from . import kept_weights
from .errors import RequestError, UsageError
from .message import Message
from .reply import Reply
from .request import CEILING_TOKENS, REASONING_CEILING_TOKENS, Request
from .sampling import NEUTRAL_VALUES

NO_SHARING = "none"
"""The `prefix_sharing` of a backend that computes every prompt from its first token."""


class Tokenizer(Protocol):
    """Turns text into the token ids that one model reads."""

    def prompt_tokens(self, messages: Sequence[Message]) -> list[int]:
        """Return the ids of a conversation, with the chat template applied."""

    def choice_tokens(self, messages: Sequence[Message], choices: Sequence[str]) -> tuple[list[int], list[list[int]]]:
        """Return the ids of the prompt, and the ids with which each choice continues it."""

    def encode(self, text: str) -> list[int]:
        """Return the ids of bare text, with no chat template."""

    def vocabulary(self) -> Sequence[str]:
        """Return each token as it reads in the middle of a text."""


@dataclass(frozen=True, slots=True)
class Call:
    """A request on its way to a backend, with what the engine has worked out about it.

    Example:
        async def complete(self, call: Call) -> Reply:
            return Reply(call.request.messages[-1].text.upper(), "stop")
    """

    request: Request
    """The request. Its `max_tokens` is always set: if the user set none, it is the room that the model has left."""
    key: str
    """The key under which the reply will be stored."""
    tokens: list[int]
    """The ids of the prompt. The list is empty for a backend that has no tokenizer."""
    choice_tokens: list[list[int]] = field(default_factory=list)
    """The ids with which each of the request's choices continues `tokens`."""
    open_ended: bool = False
    """Whether the user set no `max_tokens`. Such a reply is expected to end well before the limit."""
    day: date | None = None
    """The date that the chat template printed as today's."""

    @property
    def max_tokens(self) -> int:
        """The most tokens that the reply can have. With choices, that is the length of the longest one."""
        if self.choice_tokens:
            return max(map(len, self.choice_tokens))
        return self.request.max_tokens or CEILING_TOKENS

    @property
    def seed(self) -> int:
        """The seed of this request's own random stream. It comes from the key, which covers `seed` and `sample`."""
        return int(self.key[:15], 16)


class Permission(NamedTuple):
    """An option of a model that hands over a key or runs code.

    A run folder may come from someone else, so a resume uses such an option only if this user has named it.
    """

    option: str
    """The command-line option that grants it."""
    effect: str
    """What it does, in words that complete "This run would ..."."""
    subject: str
    """What it is granted for, such as one provider or one model."""


class ModelSpec(BaseModel):
    """How to load a model. run.json records one for each job, so that a resume can load the same model again."""

    label: str
    """The model's name in the results."""
    backend: str
    """The backend's name, such as "hf". It is empty for a model that a program made without `load`."""
    arguments: dict[str, Any]
    """The model's `name`, and the keywords of `load` as the user gave them."""
    pins: dict[str, Any] = {}
    """What the backend made of them, such as the commit for a branch. These take the arguments' place."""


class Backend:
    """A language model that fanshot can ask. `load` returns one, and a subclass makes one of your own.

    A subclass sets `identity` and defines `complete`. Every other member has a default. Making a backend must be
    cheap, because a run whose replies are all stored never starts it. Unless it names another `model_class`, it
    counts as running on this machine, so it takes turns with the other local models of a command.

    Example:
        class Shouter(Backend):
            identity = {"name": "shouter"}

            async def complete(self, call: Call) -> Reply:
                return Reply(call.request.messages[-1].text.upper(), "stop")
    """

    identity: Mapping[str, Any]
    """Everything about the model that can change an answer, as JSON. It is part of every request's key."""
    pins: Mapping[str, Any] = MappingProxyType({})
    """The choices that it made for itself, such as a branch's commit, as the options of `load` that repeat them."""
    loaded_as: ModelSpec | None = None
    """How `load` made it, or None if it was made in another way. This may hold a secret, so it is never recorded."""
    capacity: int = 8
    """The number of calls in flight that keeps it busy."""
    context_limit: int | None = None
    """The most tokens that a prompt and its reply can have together, if that is known."""
    max_output_tokens: int | None = None
    """The most tokens that a reply can have, if the model has such a limit."""
    tokenizer: Tokenizer | None = None
    """With a tokenizer, each call comes with its ids, and a prompt that does not fit is never sent."""
    tokenizer_is_native: bool = True
    """False if the tokenizer only stands in for the model's own. It is then no part of the identity."""
    reasons: bool = False
    """Whether the model reasons before it answers. Studies then give it room for that."""
    samples_by_default: bool = False
    """Whether the reply to a request with no temperature is drawn at random."""
    prefix_sharing: str | None = None
    """The name of the way in which a local model shares prefixes, or `NO_SHARING`."""
    holds_weights: bool = False
    """Whether starting it loads weights, which then stay in memory between a program's calls."""
    keeps_conversations: bool = False
    """Whether it keeps a conversation in a KV cache between turns. `cache_tokens` then gives that cache's size."""
    wants_preview: bool = False
    """Whether the engine is to call `preview` before each job."""
    model_class: Any = None
    """The subclass of `Model` that puts it behind a run folder. None stands for `LocalModel`."""

    def preview(self, calls: Sequence[Call]) -> None:
        """See a sample of a job's first calls, in which neighbours stay together, and choose how to start for them."""

    async def start(self) -> None:
        """Load the model. The engine calls this at the first request that has no stored reply."""

    async def complete(self, call: Call) -> Reply:
        """Answer one call.

        Raises:
            FatalError: Every other call would fail too, so the run must stop.
            RequestError: The request cannot be served as it is written. This costs one row, like any other exception.
        """
        raise NotImplementedError

    async def close(self) -> None:
        """Release the model, also after a `start` that failed or was cancelled. An override calls this one too."""
        kept_weights.forget(self)

    def vet(self, request: Request) -> None:
        """Raise RequestError for a request that this backend cannot serve. The default takes plain text only."""
        for name in request.special_settings:
            if request.settings[name] != NEUTRAL_VALUES.get(name):
                raise RequestError(f"This model's backend cannot apply {name}.")
        if any(message.extras_json for message in request.messages):
            raise RequestError("This model's backend takes messages of text alone, with no images or tool calls.")

    def vet_schema(self, schema: str) -> None:
        """Raise UsageError for a JSON Schema that this backend cannot enforce. The default enforces none."""
        raise UsageError(f"{self.identity.get('name', 'The model')} cannot hold its replies to a JSON Schema.")

    def tokenizer_for(self, request: Request, day: date | None) -> Tokenizer | None:
        """Return the tokenizer for one request, whose tools or date a chat template may print."""
        return self.tokenizer

    def tokenize_together(self, conversations: Sequence[Sequence[Message]], day: date | None) -> list[list[int]] | None:
        """Return the ids of many plain conversations at once, or None if that is no faster than one by one."""
        return None

    def scoring_tokens(self, call: Call) -> int:
        """Return the number of tokens that it computes for a call's choices, beyond the prompt. Plans show this."""
        return 0

    def cache_tokens(self) -> int | None:
        """Return the number of tokens that its KV cache holds, once it has started."""
        return None

    def replica_needs(self) -> tuple[int, int]:
        """Return the number of GPUs and the capacity of one replica on Ray."""
        return 1, self.capacity

    def permissions(self, arguments: Mapping[str, Any]) -> list[Permission]:
        """Return the permissions that these options of `load` need."""
        return []

    def was_shortened(self, request: Request, reply: Reply) -> bool:
        """Return whether a reply that came in a batch shows that the server cut its prompt."""
        return False

    @property
    def native_tokenizer(self) -> Tokenizer | None:
        """The tokenizer, if it is the model's own."""
        if self.tokenizer_is_native:
            return self.tokenizer
        return None

    @property
    def ceiling_tokens(self) -> int:
        """The room for the reply to a request that sets no `max_tokens`."""
        ceiling = CEILING_TOKENS
        if self.reasons:
            ceiling = REASONING_CEILING_TOKENS
        return min(ceiling, self.max_output_tokens or ceiling)

    @property
    def instance_id(self) -> int:
        """A number that tells this object from other backends, even from those with the same identity."""
        return id(self)

    def unload(self) -> None:
        """Close the model and free its memory, from code that is not async. A later call loads it again.

        Example:
            model = load("hf:HuggingFaceTB/SmolLM2-135M-Instruct")
            run_prompts(model, ["Hello!"], out="runs/hello")
            model.unload()
        """
        kept_weights.unload(self)

    def __enter__(self) -> Self:
        """Let `with load(...) as model:` unload the model when the block ends."""
        return self

    def __exit__(self, *exception: object) -> None:
        self.unload()
