"""The decoding settings, each declared once.

Command-line options, a sweep file's keys, a table's columns, an OpenAI batch line's fields, `Request`'s keywords and
a request's key all derive from `SamplingParams`. To add a setting, add a field that is an int, a float or a
tuple of texts, and have each backend apply it.
"""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, get_args, get_origin


def _setting(help_text: str, allowed: str = "", is_allowed: Callable[[Any], bool] = lambda value: True) -> Any:
    return field(default=None, metadata={"help": help_text, "allowed": allowed, "is_allowed": is_allowed})


@dataclass(frozen=True)
class SamplingParams:
    """A setting that is None is left to the backend, and is not part of the key."""

    max_tokens: int | None = _setting(
        "The most tokens in a reply, reasoning included.", "a whole number from 1 up", lambda n: n >= 1
    )
    temperature: float | None = _setting("0 is greedy.", "0 or more", lambda t: 0 <= t < math.inf)
    top_p: float | None = _setting("Sample from this much probability.", "above 0 and at most 1", lambda p: 0 < p <= 1)
    stop: tuple[str, ...] | None = _setting("End a reply here. Repeat for several.", "non-empty text", all)
    seed: int | None = _setting("Seeds every random draw.")


class Setting(NamedTuple):
    name: str
    kind: type
    """int, float, or tuple for several texts."""
    help: str
    allowed: str
    is_allowed: Callable[[Any], bool]

    def normalized(self, given: Any) -> Any:
        """Equal values in one spelling, because the key is made from them. A ValueError begins with the name."""
        value: Any
        if self.kind is int:
            value = whole_number(self.name, given)
        elif self.kind is float:
            value = float(given + 0.0)
        else:
            value = _texts(self.name, given)
        if not self.is_allowed(value):
            raise ValueError(f"{self.name} must be {self.allowed}, not {given!r}")
        return None if value == () else value


def _kind(annotation: Any) -> Any:
    kind, _none = get_args(annotation)
    return get_origin(kind) or kind


SETTINGS = {each.name: Setting(each.name, _kind(each.type), **each.metadata) for each in fields(SamplingParams)}


def whole_number(name: str, value: Any) -> int:
    """NumPy's integers are taken too, but are not JSON."""
    try:
        return operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a whole number, not {value!r}") from None


def refuse_data_frame(name: str, value: object) -> None:
    """Iterating over one would give its columns, or their names."""
    if not isinstance(value, str | list | tuple | None) and hasattr(type(value), "columns"):
        raise ValueError(f"{name} cannot be a whole data frame; pass one of its columns")


def _texts(name: str, given: str | Iterable[str]) -> tuple[str, ...]:
    refuse_data_frame(name, given)
    return (given,) if isinstance(given, str) else tuple(sorted(set(given)))
