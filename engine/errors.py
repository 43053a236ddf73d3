"""fanshot's errors. A `RequestError` costs one row, and a `FatalError` stops the run."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from textwrap import shorten
from typing import TypeVar

from .reply import Reply

T = TypeVar("T")


class FanshotError(Exception):
    """The base class of fanshot's errors. Its message is a sentence for the user.

    Example:
        try:
            run_prompts(model, prompts, out="runs/capitals")
        except FanshotError as error:
            print(error)
    """


class RequestError(FanshotError):
    """One request failed. It costs one row, and is tried again on resume.

    Example:
        raise RequestError("This model takes no images.")
    """

    billed: Reply | None = None
    """The reply that a provider sent and charged for in spite of the failure."""

    def __init__(self, message: str, *, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class FailedError(RequestError):
    """The backend failed on a request that may be sound. Any other `RequestError` blames the request itself."""


class ContextOverflowError(RequestError):
    """The prompt and the room for its reply do not fit the model's context.

    Example:
        try:
            reply = await model.complete(request)
        except ContextOverflowError as error:
            print(error.prompt_tokens, error.context_limit)
    """

    prompt_tokens: int | None = None
    context_limit: int | None = None
    context_needed: int = 0


class FatalError(FanshotError):
    """A fault that would hit every item, such as a dead backend or a full disk. The run stops and can be resumed.

    Example:
        raise FatalError("The model's server has stopped.")
    """


class UsageError(FatalError):
    """The command, its input or a model's set-up is wrong, and the user must mend it.

    Example:
        raise UsageError("There is no file words.txt; check the path.")
    """


class BudgetError(FatalError):
    """The next request could cost more than the budget has left, or a run with no budget would pass its plan.

    Example:
        try:
            table = run_prompts(model, prompts, out="runs/capitals", budget_usd=5)
        except BudgetError:
            table = open_run("runs/capitals").results()
    """

    needed_usd: float | None = None
    """How much room the budget would need for the job to go on."""


class DeferredError(FanshotError):
    """The reply will come from a batch or from another item, and this item is then solved again.

    It is no fault, and a study must not catch it.
    """

    def __init__(self, key: str) -> None:
        super().__init__("The reply is yet to come.")
        self.key = key


def describe(error: BaseException) -> str:
    """Return any exception as one line for a message."""
    text = " ".join(str(error).split())
    if isinstance(error, FanshotError):
        return text
    return shorten(f"{type(error).__name__}: {text}".rstrip(":. "), 300, placeholder=" ...")


def unknown(what: str, name: str, choices: Iterable[str]) -> UsageError:
    """Return the error for a name that is not among the choices. It suggests the nearest one, or lists them all."""
    choices = list(choices)
    nearest = get_close_matches(name.lower(), choices, n=1)
    if nearest:
        return UsageError(f"Unknown {what} {name!r}; did you mean {nearest[0]!r}?")
    return UsageError(f"Unknown {what} {name!r}; choose from {', '.join(choices)}.")


def known(what: str, names: Sequence[str], choices: Collection[str]) -> list[str]:
    """Return the names without repeats. Raise UsageError if there are none, or if one is not among the choices."""
    for name in names:
        if name not in choices:
            raise unknown(what, name, choices)
    return distinct(what, names)


def distinct(what: str, values: Sequence[T]) -> list[T]:
    """Return the values without repeats. Raise UsageError if there are none."""
    if not values:
        raise UsageError(f"No {what} is named; give one or more, separated by commas.")
    return list(dict.fromkeys(values))


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put a place, such as a file and line, before the message of any UsageError that the block raises."""
    try:
        yield
    except UsageError as error:
        if place:
            raise UsageError(f"{place}: {error}") from error
        raise
