"""The text of `--system`, in which `{column}` stands for a row's cell."""

import re
from collections.abc import Container, Iterator, Mapping
from typing import Any

from ...tables.records import normalize_name
from ...tables.run_results import fill_template
from ...tables.template import Template

_PLACE = re.compile(r'\{\{(?P<escaped>[^{}"\n]+)\}\}|\{(?P<name>[^{}"\n]+)\}')


def names_in(system: str | None) -> Iterator[str]:
    """Yield the names that stand in single braces. Only those of the table's columns are filled in."""
    for place in _PLACE.finditer(system or ""):
        if place["name"]:
            yield place["name"].strip()


def column_of(name: str) -> str:
    """Return the key of the column from which a name such as `topic`, `meta.topic` or `options[0]` takes."""
    return normalize_name(re.split(r"[.\[]", name, maxsplit=1)[0])


def fill_system(system: str, cells: Mapping[str, Any], column_keys: Container[str]) -> str:
    """Return a row's system prompt. Such a prompt often shows JSON, so any braces that name no column are plain text.

    Raises:
        ValueError: The row has nothing in one of the columns.
    """

    def text_for(place: re.Match[str]) -> str:
        name = (place["name"] or place["escaped"]).strip()
        if normalize_name(name) not in column_keys and column_of(name) not in column_keys:
            return place[0]
        if place["escaped"]:
            return place[0][1:-1]
        return fill_template(Template.of_column(name), cells)

    return _PLACE.sub(text_for, system)
