"""The fields of a request that a host may lack without costing the row. One that is left out is named in the row.

They are the fields that change no answer, such as `user`, and those parts of a conversation that only some models read.
"""

from collections.abc import Collection, Iterable

from ...engine.hosted.pricing import Route
from ...engine.hosted.provider import HostedCall
from ...engine.message import Message
from .documents import Document, at, merged, nested
from .provider import Provider

DEPENDING_ON_THE_CALL = frozenset({"service_tier", "metadata"})
"""One call may have to do without these while the next one sends them."""


def host_fields(provider: Provider, call: HostedCall, refused: Collection[str]) -> tuple[Document, set[str]]:
    """The call's host fields as this provider spells them, and the names of those that are left out."""
    paths = provider.host_field_paths(call.request)
    fields: Document = {}
    left_out = set()
    for name, value in call.request.json_setting("host_fields").items():
        if name == "service_tier" and call.route is not Route.LIVE:
            if value != call.route.value:
                left_out.add(name)
        elif name in paths and name not in refused and at(fields, *paths[name].split(".")) is None:
            fields = merged(fields, nested(paths[name], value))
        else:
            left_out.add(name)
    return fields, left_out


def message_fields_in(messages: Iterable[Message]) -> set[str]:
    """Which of these the conversation has: an image's `detail`, earlier reasoning, and a tool call's signature."""
    found = set()
    for message in messages:
        if not message.extras_json:
            continue
        extras = message.extras
        if "reasoning_content" in extras:
            found.add("reasoning_content")
        if any(image.get("detail", "auto") != "auto" for _, image in extras.get("images", ())):
            found.add("detail")
        if any("extra_content" in call for call in extras.get("tool_calls", ())):
            found.add("extra_content")
    return found
