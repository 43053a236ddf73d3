"""The fields of a request that can be left out where a host lacks them. The row's `dropped_settings` names them.

They are the fields that change no answer, such as `user`, and those parts of a conversation that only some models read.
"""

from collections.abc import Collection, Iterable

from ...engine.hosted.pricing import Route
from ...engine.hosted.protocol import HostedCall
from ...engine.message import Message
from .documents import Document, at_path, merged, nested
from .provider import Provider

DEPENDING_ON_THE_CALL = frozenset({"service_tier", "metadata"})
"""One call may have to leave these out while the next one can send them, so they are never dropped for good."""


def host_fields(provider: Provider, call: HostedCall, refused: Collection[str]) -> tuple[Document, set[str]]:
    """Return the call's host fields as this provider spells them, and the names of those that are left out.

    If two of them have the same place in the body, the first one takes it.
    """
    paths = provider.host_field_paths(call.request)
    fields: Document = {}
    left_out = set()
    for name, value in call.request.json_setting("host_fields").items():
        if name == "service_tier" and call.route is not Route.LIVE:
            if value != call.route.value:  # On this route, the route itself is the tier.
                left_out.add(name)
        elif name in paths and name not in refused and at_path(fields, paths[name]) is None:
            fields = merged(fields, nested(paths[name], value))
        else:
            left_out.add(name)
    return fields, left_out


def message_fields_in(messages: Iterable[Message]) -> set[str]:
    """Return which of these the conversation has: an image's `detail`, earlier reasoning, and a call's signature."""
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
