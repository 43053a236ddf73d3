"""The rules of each maker's prompt cache, and the marks that tell a provider where a cached prefix ends."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from ....engine.hosted.pricing import ImplicitCaching, Route
from ....engine.hosted.protocol import HostedCall
from ..documents import Document
from ..model_facts import ModelFacts

PROMPT_CACHE = "prompt_cache"
"""The name in `dropped_settings` of all the fields that steer a provider's cache."""
TYPICAL_CACHING = ImplicitCaching(min_tokens=128, lifetime_seconds=300, block_tokens=16)
"""What is assumed of a server whose prefix cache is not documented."""

_OPENAI_MARK = {"prompt_cache_breakpoint": {"mode": "explicit"}}
_UNWARMED_HIT_RATE = 0.3
"""No hit rate is published for other makers' batches. This is the lowest that Anthropic gives for its own."""

Content = str | list[Document]
"""A message's content: its text, or a list of blocks."""


def live_caching(facts: ModelFacts) -> ImplicitCaching:
    """Return the rules of a model's cache for live calls. They are the same wherever the model is resold."""
    min_tokens = facts.min_cached_tokens
    if facts.maker == "anthropic":
        return ImplicitCaching(min_tokens, lifetime_seconds=300, write_factor=1.25, settle_seconds=1)
    if facts.maker == "openai" and facts.needs_breakpoints:
        return ImplicitCaching(min_tokens, lifetime_seconds=1800, write_factor=1.25, settle_seconds=1)
    if facts.maker == "openai":
        return ImplicitCaching(min_tokens, lifetime_seconds=300, block_tokens=128, settle_seconds=1)
    if facts.maker == "google":
        return ImplicitCaching(min_tokens, lifetime_seconds=180, settle_seconds=1)
    return TYPICAL_CACHING


def batch_caching(facts: ModelFacts) -> ImplicitCaching | None:
    """Return the rules of a model's cache in batches, if it caches there."""
    if facts.maker == "anthropic":
        # Anthropic reports hit rates of 30% to 98%, and the upper end for batches that are warmed as ours are.
        return ImplicitCaching(
            facts.min_cached_tokens, lifetime_seconds=3600, write_factor=2, hit_rate=0.9, step_tokens=256
        )
    if facts.caches_in_batches:
        return unwarmed(live_caching(facts))
    return None


def makers_routes(facts: ModelFacts) -> dict[Route, ImplicitCaching | None]:
    """Return all three routes, each with the rules of the model's cache there."""
    live = live_caching(facts)
    return {Route.LIVE: live, Route.FLEX: live, Route.BATCH: batch_caching(facts)}


def unwarmed(live: ImplicitCaching) -> ImplicitCaching:
    """Return a live cache as it is assumed to work in a batch, where nothing warms it."""
    return replace(live, hit_rate=_UNWARMED_HIT_RATE, warmups=0)


def anthropic_mark(call: HostedCall) -> Document:
    """Return the fields that mark a breakpoint for Claude. A batch can wait for longer than the usual five minutes."""
    control = {"type": "ephemeral"}
    if call.route is Route.BATCH:
        control["ttl"] = "1h"
    return {"cache_control": control}


def add_openai_breakpoints(body: Document, call: HostedCall) -> None:
    """Mark the call's breakpoints in a Chat Completions body for one of OpenAI's models.

    The explicit mode is set even if there are none. The default breakpoint follows the question, where it only costs.
    """
    body["prompt_cache_options"] = {"mode": "explicit"}
    replace_with_blocks(body["messages"], with_breakpoints(call, _OPENAI_MARK, excluded_roles=["assistant"]))


def replace_with_blocks(messages: Sequence[Document], contents: Sequence[Content]) -> None:
    """Give each Chat Completions message whose content is plain text its marked blocks, if it has any."""
    for message, content in zip(messages, contents, strict=True):
        if isinstance(message["content"], str) and not isinstance(content, str):
            message["content"] = content


def with_breakpoints(call: HostedCall, mark: Document, *, excluded_roles: Collection[str] = ()) -> list[Content]:
    """Return each message's content, with its text unchanged but cut into blocks at the call's cache breakpoints.

    A block that ends at a breakpoint gets the fields of `mark`. A message with images is returned as OpenAI's blocks,
    and has no breakpoint.
    """
    contents: list[Content] = []
    for message, offsets in zip(call.request.messages, _breakpoint_offsets(call, excluded_roles), strict=True):
        if "images" in message.extras:
            contents.append(message.blocks())
        elif offsets:
            contents.append(_marked_blocks(message.text, offsets, mark))
        else:
            contents.append(message.text)
    return contents


def _marked_blocks(text: str, offsets: list[int], mark: Document) -> list[Document]:
    blocks = [{"type": "text", "text": text[start:end], **mark} for start, end in pairwise([0, *offsets])]
    rest = text[offsets[-1] :]
    if rest:
        blocks.append({"type": "text", "text": rest})
    return blocks


def _breakpoint_offsets(call: HostedCall, excluded_roles: Collection[str]) -> list[list[int]]:
    """Return the offsets of the breakpoints in each message's text.

    A blank block is an error. So a breakpoint that would make one, or that lies in a message which can have none, moves
    back to the end of an earlier message. If there is no such message, it is left out.
    """
    messages = call.request.messages
    offsets: list[list[int]] = [[] for _ in messages]
    spans_passed = 0
    last_markable: int | None = None

    for position, message in enumerate(messages):
        text = message.text
        is_markable = message.role not in excluded_roles and not message.extras_json
        offset = 0
        for part in message.parts[:-1]:
            spans_passed += 1
            offset += len(part)
            if spans_passed not in call.breakpoints:
                continue

            block_start = max(offsets[position], default=0)
            if is_markable and text[block_start:offset].strip() and not text[offset:].isspace():
                offsets[position].append(offset)
            elif last_markable is not None:
                end = len(messages[last_markable].text)
                if end not in offsets[last_markable]:
                    offsets[last_markable].append(end)

        if is_markable and text.strip():
            last_markable = position
    return offsets
