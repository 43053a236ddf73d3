"""The options of hosted models. The command line reads this file, so it imports nothing heavy."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from ...engine.errors import UsageError
from ...engine.options import Flag, HelpGroup
from ..options import ModelKeywords, ModelOptions, parse_assignment, refuse_conflicts
from .documents import merged, nested, parse

_HOSTED = HelpGroup.HOSTED
_ABOVE_ZERO = Field(gt=0, allow_inf_nan=False)


def parse_extra_body(texts: list[str]) -> dict[str, Any]:
    """Return the fields that the texts of --extra-body give.

    Each text is a JSON object, or NAME=VALUE, in which a dotted name reaches inside an object.
    """
    body: dict[str, Any] = {}
    leaves: list[tuple[str, Any]] = []
    for text in texts:
        if re.match(r"[\w.-]+=", text):
            name, value = parse_assignment(text)
            fields = nested(name, value)
        else:
            fields = parse(text.encode())
        if not isinstance(fields, dict):
            raise UsageError("--extra-body takes NAME=VALUE, such as top_k=5, or a JSON object.")

        body = merged(body, fields)
        leaves += _leaves(fields)

    refuse_conflicts("--extra-body", leaves)
    return body


def _leaves(fields: Mapping[str, Any], parent: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value that is not an object, with its dotted name."""
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{parent}{name}.")
        else:
            yield parent + name, value


def parse_headers(texts: list[str]) -> dict[str, str]:
    """Return the headers that the texts of --header give, each as NAME:VALUE."""
    headers = []
    for text in texts:
        name, colon, value = text.partition(":")
        if not colon:
            raise UsageError("--header takes NAME:VALUE, with a colon.")
        headers.append((name.strip(), value))

    refuse_conflicts("--header", [(name.lower(), value.strip()) for name, value in headers])
    return dict(headers)


def parse_price(text: str) -> list[float]:
    """Return the figures of --price, which may each have a dollar sign."""
    try:
        return [float(figure.strip().lstrip("$")) for figure in text.split(",")]
    except ValueError:
        raise UsageError(f"--price takes three figures, such as 0.1,0.01,0.5, not {text!r}.") from None


class ApiOptions(ModelOptions):
    """Where a hosted model is reached, what it costs, and how fast it may be called."""

    base_url: Annotated[
        str | None, Flag("A proxy, or any OpenAI-compatible server.", "URL", _HOSTED, changes_answers=True)
    ] = None
    extra_body: Annotated[
        Mapping[str, Any] | None,
        Flag(
            "A field to add to every request. Repeat for several.",
            "NAME=VALUE",
            _HOSTED,
            parse=parse_extra_body,
            repeatable=True,
            must_be="a JSON object",
            changes_answers=True,
        ),
    ] = None
    route: Annotated[str, Flag("auto, live, flex or batch. [default: auto, the cheapest]", "NAME", _HOSTED)] = "auto"
    price: Annotated[
        Sequence[float] | None,
        Flag(
            "The price in USD of a million input, cached and output tokens on the live route.",
            "IN,CACHED,OUT",
            _HOSTED,
            parse=parse_price,
            must_be="three figures, such as 0.1,0.01,0.5",
            pinned_while="base_url",  # A folder's budget outlasts the command, and it rests on the price.
        ),
    ] = None
    headers: Annotated[
        Mapping[str, str] | None,
        Flag(
            "A header to send with every call. It is never recorded. Repeat for several.",
            "NAME:VALUE",
            _HOSTED,
            "--header",
            parse=parse_headers,
            repeatable=True,
            must_be="text, as names with their values",
            secret=True,
        ),
    ] = None
    header_names: Annotated[
        Sequence[str], Flag("The names of the headers that a run sent, which a resume must give.", hidden=True)
    ] = ()
    drop_settings: Annotated[bool, Flag("Leave out the settings that a model does not take.", None, _HOSTED)] = False
    off_peak: Annotated[bool, Flag("Wait for the hours that cost less.", None, _HOSTED, "--off-peak/--any-hour")] = (
        False
    )
    rpm: Annotated[float | None, _ABOVE_ZERO, Flag("The most requests a minute.", "N", _HOSTED)] = None
    tpm: Annotated[float | None, _ABOVE_ZERO, Flag("The most tokens a minute.", "N", _HOSTED)] = None
    timeout: Annotated[float | None, _ABOVE_ZERO, Flag("How long one call may take.", "SECONDS", _HOSTED)] = None
    poll_seconds: Annotated[
        float, _ABOVE_ZERO, Flag("The time between checks on a batch. [default: 30]", "N", _HOSTED)
    ] = 30
    queue_tokens: Annotated[
        int | None, Field(gt=0), Flag("The most prompt tokens in open batches. [default: learned]", "N", _HOSTED)
    ] = None
    batch_hit_rate: Annotated[
        float | None, Flag("The share of cache hits to expect in a batch, from 0 to 1.", "SHARE", _HOSTED)
    ] = None


class ApiKeywords(ModelKeywords, total=False):
    """`ApiOptions` as typed keywords."""

    base_url: str | None
    extra_body: Mapping[str, Any] | None
    route: str
    price: Sequence[float] | None
    headers: Mapping[str, str] | None
    header_names: Sequence[str]
    drop_settings: bool
    off_peak: bool
    rpm: float | None
    tpm: float | None
    timeout: float | None
    poll_seconds: float
    queue_tokens: int | None
    batch_hit_rate: float | None
