from pathlib import Path
from typing import Annotated, Literal, Optional

import numpy as np
import pytest
from typer import Option

from fanshot.engine import UsageError
from fanshot.engine.tasks.options import options_of


def declared(
    file: Optional[Path] = None,  # noqa: UP045
    count: Annotated[int | None, Option(min=1)] = None,
    mode: Literal["a", "b"] = "a",
    shares: list[float] | None = None,
    files: list[Path] | None = None,
    names: list[str] | None = None,
): ...


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("file", "a.csv", Path("a.csv")),
        ("count", np.int64(3), 3),
        ("mode", "b", "b"),
        ("shares", 1, [1.0]),
        ("files", [Path("a"), "b"], [Path("a"), Path("b")]),
        ("names", (1, "x", Path("t.txt")), ["1", "x", "t.txt"]),
    ],
)
def test_a_value_arrives_as_from_the_command_line(name, given, expected):
    value = options_of(declared)[name].check(given)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "given", "wanted"),
    [("file", 3, "a path"), ("count", 0, "1 or more"), ("mode", "z", "'a' or 'b'"), ("shares", ["x"], "a number")],
)
def test_any_other_is_refused_with_what_the_option_takes(name, given, wanted):
    with pytest.raises(UsageError, match=wanted):
        options_of(declared)[name].check(given)
