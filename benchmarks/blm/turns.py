"""Builds the requests for a conversation's later turns. The study sends them, and the judge looks up their replies."""

from collections.abc import Mapping
from typing import Any

from ...engine import Message, Reply, Request


def quoted_text(reply: Reply) -> str:
    """Return the text by which later requests quote a reply. A reply stored with its reasoning is quoted with it."""
    return reply.unsplit or reply.text


def continued(request: Request, reply: Reply, question: str) -> Request:
    """Return the request that continues a conversation with the model's reply and a new question."""
    # Providers refuse an empty turn.
    assistant_text = quoted_text(reply).strip() or "(no reply)"
    messages = [*request.messages, Message("assistant", assistant_text), Message("user", (question, ""))]
    return Request(messages, **request.settings)


def rule_request(first_request: Request, first_reply: Reply, data: Mapping[str, Any]) -> Request:
    """Return the request that asks the model to state the rule.

    It follows the first reply directly, so the model has had no hint and does not know whether it was right.
    """
    request = continued(first_request, first_reply, data["rule_question"])
    return request.with_max_tokens(data["rule_tokens"])
