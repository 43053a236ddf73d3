"""The errors, by what they cost: one row, or the rest of the run."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from textwrap import shorten
from typing import TypeVar

from .request import Reply

T = TypeVar("T")


class FanshotError(Exception):
    """A fault whose message is a sentence for the user."""


class RequestError(FanshotError):
    """One request failed. It costs one row, and is tried again on resume."""

    billed: Reply | None = None
    """What a provider sent and charged for all the same."""

    def __init__(self, message: str, *, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class FailedError(RequestError):
    """The backend failed on a request that may be sound. Any other RequestError says that it cannot be served."""


class ContextOverflowError(RequestError):
    """The prompt and its output allowance do not fit the model's context."""

    prompt_tokens: int | None = None
    context_limit: int | None = None
    context_needed: int = 0


class FatalError(FanshotError):
    """A fault that would hit every item, such as a dead backend or a full disk. The run stops and can be resumed."""


class UsageError(FatalError):
    """Bad usage, input or set-up."""


class BudgetError(FatalError):
    """The worst case of the next request does not fit the budget, or the bill would pass the plan and no budget."""

    needed_usd: float | None = None
    """The room with which the job could go on."""


class DeferredError(FanshotError):
    """No fault: the item is replayed once a batch or another item has brought the reply. A study must let it pass."""

    def __init__(self, key: str) -> None:
        super().__init__("The reply is yet to come.")
        self.key = key


def describe(error: BaseException) -> str:
    """Any exception as one line."""
    text = " ".join(str(error).split())
    if isinstance(error, FanshotError):
        return text
    return shorten(f"{type(error).__name__}: {text}".rstrip(":. "), 300, placeholder=" ...")


def unknown(what: str, name: str, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not among the known ones, with the nearest or all of them."""
    choices = list(choices)
    nearest = get_close_matches(name.lower(), choices, n=1)
    remedy = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}."
    return UsageError(f"Unknown {what} {name!r}; {remedy}")


def known(what: str, names: Sequence[str], choices: Collection[str]) -> list[str]:
    """The names without repeats, provided that there are some and that each is a choice."""
    for name in names:
        if name not in choices:
            raise unknown(what, name, choices)
    return distinct(what, names)


def distinct(what: str, values: Sequence[T]) -> list[T]:
    if not values:
        raise UsageError(f"No {what} is named; give one or more, separated by commas.")
    return list(dict.fromkeys(values))


@contextmanager
def located(place: str) -> Iterator[None]:
    """Begin a UsageError of the block with the place, such as a file and line, if there is one."""
    try:
        yield
    except UsageError as error:
        if place:
            raise UsageError(f"{place}: {error}") from error
        raise
