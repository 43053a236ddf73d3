"""Letting a command take its options as dataclasses."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Any, TypeVar

T = TypeVar("T")


def grouped(command: Callable[..., T]) -> Callable[..., T]:
    """Show typer the fields of each dataclass parameter, and hand the command the dataclass."""
    own = inspect.signature(command).parameters
    groups = {
        name: p.annotation for name, p in own.items() if isinstance(p.annotation, type) and is_dataclass(p.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def flattened(**values: Any) -> T:
        built = {name: group(**{field: values.pop(field) for field in members[name]}) for name, group in groups.items()}
        return command(**built, **values)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for name in own for p in members.get(name, {name: own[name]}).values()]
    flattened.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flattened.__annotations__ = {p.name: p.annotation for p in parameters}
    return flattened
