"""Turning a request into a `Call`: check that the backend can serve it, tokenize it, and check that it fits."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from .backend import Backend, Call
from .errors import ContextOverflowError, FailedError, RequestError, UsageError, describe
from .message import Message
from .request import EMBEDDINGS, Request
from .schemas import validator

_REQUESTS_PER_BATCH = 128

KeyedRequest = tuple[Request, str]
"""A request and its key."""


def prepare_call(
    backend: Backend, request: Request, key: str, day: date | None = None, tokens: list[int] | None = None
) -> Call:
    """Return the call that asks a backend for the reply to a request.

    Args:
        backend: The model to ask.
        request: What to ask.
        key: The request's key.
        day: The date that a chat template prints as today's.
        tokens: The ids of the prompt, if it is tokenized already.

    Raises:
        RequestError: The backend cannot serve the request.
        ContextOverflowError: The prompt and the room for its reply do not fit the context.
    """
    vet(backend, request)
    tokenizer = backend.tokenizer_for(request, day)
    open_ended = request.max_tokens is None
    room = request.max_tokens or backend.ceiling_tokens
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

    output_tokens = call.max_tokens
    if request.endpoint == EMBEDDINGS:
        output_tokens = 0
    elif request.choices:  # A choice's last token is predicted, but never read.
        output_tokens -= 1
    require_fit(len(call.tokens), output_tokens, backend.context_limit)
    return call


def prepare_calls(backend: Backend, asked: Sequence[KeyedRequest], day: date | None = None) -> list[Call | Exception]:
    """Return each request's call, or the error that refuses it. The plain prompts are tokenized together."""
    plain = {}
    for number, (request, _) in enumerate(asked):
        if request.choices is None and not request.special_settings:
            plain[number] = request.messages

    tokens_by_number = {}
    with suppress(Exception):  # They are then tokenized one by one, so that a fault costs only its own request.
        tokenized = backend.tokenize_together(list(plain.values()), day)
        if tokenized is not None:
            tokens_by_number = dict(zip(plain, tokenized, strict=True))

    calls: list[Call | Exception] = []
    for number, (request, key) in enumerate(asked):
        try:
            calls.append(prepare_call(backend, request, key, day, tokens_by_number.get(number)))
        except Exception as error:
            calls.append(error)
    return calls


def vet(backend: Backend, request: Request) -> None:
    """Raise RequestError for a request that the backend cannot serve, or whose schema it cannot enforce."""
    require_chosen_tool(request)
    if request.json_schema:
        try:
            require_schema(backend, request.json_schema)
        except UsageError as error:
            raise RequestError(str(error)) from None
    backend.vet(request)


def takes_turns(backend: Backend) -> bool:
    """Return whether the model takes a conversation, which one with no chat template does not."""
    try:
        if backend.tokenizer:
            backend.tokenizer.prompt_tokens([Message(role, "a") for role in ("user", "assistant", "user")])
    except RequestError:
        return False
    return True


def require_chosen_tool(request: Request) -> None:
    """Raise RequestError if `tool_choice` names a tool that is not offered. A lenient host would bill the attempt."""
    if request.tool_choice and request.missing_chosen_tool:
        raise RequestError(f"tool_choice names {request.missing_chosen_tool!r:.70}, which is not among the tools.")


def require_schema(backend: Backend, schema: str) -> None:
    """Raise UsageError unless the JSON Schema is valid and the backend can enforce it."""
    backend.vet_schema(schema)
    try:
        validator(schema)
    except ValueError as error:
        cause = str(error).splitlines()[0][:200]
        raise UsageError(f"The JSON Schema is not valid ({cause}); mend it.") from None


def require_fit(prompt_tokens: int, max_tokens: int, context_limit: int | None) -> None:
    """Raise ContextOverflowError unless a prompt and its reply fit the context. No prompt is ever trimmed."""
    if context_limit is None or prompt_tokens + max_tokens <= context_limit:
        return
    error = ContextOverflowError(
        f"{prompt_tokens:,} prompt tokens and {max_tokens:,} for the output exceed the context of {context_limit:,}."
    )
    error.prompt_tokens = prompt_tokens
    error.context_limit = int(context_limit)
    error.context_needed = prompt_tokens + max_tokens
    raise error


class _Waiting(NamedTuple):
    request: Request
    key: str
    call: asyncio.Future[Call]


class TokenizerThread:
    """Prepares calls off the event loop. The requests that arrive during one batch make up the next, in order."""

    def __init__(self, backend: Backend, day: date | None) -> None:
        self._backend = backend
        self._day = day
        self._thread = ThreadPoolExecutor(1, "fanshot-tokenizer")
        self._waiting: deque[_Waiting] = deque()
        self._draining: asyncio.Task[None] | None = None

    async def prepared(self, request: Request, key: str) -> Call:
        """Return the request's call, as `prepare_call` does."""
        if self._backend.tokenizer is None:
            return prepare_call(self._backend, request, key)
        call: asyncio.Future[Call] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(request, key, call))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await call

    def close(self) -> None:
        if self._draining:
            self._draining.cancel()
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def _drain(self) -> None:
        while self._waiting:
            size = min(_REQUESTS_PER_BATCH, len(self._waiting))
            batch = [self._waiting.popleft() for _ in range(size)]
            asked = [(waiting.request, waiting.key) for waiting in batch]
            outcomes = await asyncio.wrap_future(self._thread.submit(self._prepare, asked))

            for waiting, outcome in zip(batch, outcomes, strict=True):
                if waiting.call.done():  # Its caller was cancelled.
                    continue
                if isinstance(outcome, Exception):
                    waiting.call.set_exception(outcome)
                else:
                    waiting.call.set_result(outcome)

    def _prepare(self, asked: list[KeyedRequest]) -> list[Call | Exception]:
        try:
            return prepare_calls(self._backend, asked, self._day)
        except BaseException as panic:  # A tokenizer that is written in Rust panics with no ordinary exception.
            if len(asked) == 1:
                return [FailedError(describe(panic))]
        return [self._prepare([one])[0] for one in asked]
