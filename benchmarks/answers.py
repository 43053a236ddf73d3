"""What the studies share in limiting and reading a model's replies."""

from dataclasses import replace

from ..engine import Reply
from ..engine.study import Item

THINKING_TOKENS = 4096
"""The room for a short answer from a model that reasons first."""
DEFAULT_LIMIT = "default_limit"
"""In an item's data: the study chose its `max_tokens`, and not the user."""
_CUT_OFF = "The reply reached the study's limit before it gave an answer."


def judged(reply: Reply, item: Item, prediction: object) -> Reply:
    """Unusable, if a limit that the user did not set cut it off before it named an answer."""
    is_cut = reply.finish_reason == "length" and prediction is None and item.data.get(DEFAULT_LIMIT)
    return replace(reply, error=_CUT_OFF) if is_cut and not reply.error else reply
