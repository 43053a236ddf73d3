"""Names like `user.name`, which lead to a field inside a cell."""

from collections.abc import Sequence
from typing import Any

from .records import Needs, folded


def needed_paths(needs: Needs) -> list[list[str]]:
    """The parts of each needed name that has a dot."""
    names = dict.fromkeys(name for wanted in needs.alternatives for name in wanted)
    return [name.split(".") for name in names if "." in name]


def field_at(value: Any, path: Sequence[str], default: Any = None) -> Any:
    """Fields match as columns do, in any case and spacing."""
    for name in path:
        if not isinstance(value, dict):
            return default
        if name not in value:
            value = {folded(key): inner for key, inner in value.items()}
            name = folded(name)
        if name not in value:
            return default
        value = value[name]
    return value
