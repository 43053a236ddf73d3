"""Divides a job's items among processes that never talk. Each works out the same split from the stored items alone."""

import heapq
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError
from ..request import TYPICAL_TOKENS
from ..streaming.tables import chunked
from .table import ItemTable

Encode = Callable[[str], list[int]]
_Integers = NDArray[np.intp]
_Tokens = NDArray[np.float64]
_Load = tuple[float, int]
"""The tokens that a shard has been given so far, and the shard's index."""

MAX_SHARDS = 10_000
NO_BUDGET = "Shards cannot keep a budget between them; leave out --shard, or lift the cap with a budget of inf."
_SHARD_PATTERN = re.compile(r"\s*(?P<index>[0-9]{1,9})\s*/\s*(?P<count>[0-9]{1,9})\s*")
_NO_GROUP = -1
_USUAL_TOKENS_PER_CHAR = 0.25
_SAMPLED_CHARS = 4000
_SAMPLED_TAILS = 8
_MAX_SAMPLED_PREFIXES = 4096


@dataclass(frozen=True)
class Shard:
    """One of `count` processes that share a run, numbered from 0."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        """Read a shard that is written like `0/4`. Return None for None.

        Raises:
            UsageError: The text has another form, or its numbers are out of range.
        """
        if text is None:
            return None

        text = str(text)
        match = _SHARD_PATTERN.fullmatch(text)
        if match:
            shard = cls(int(match["index"]), int(match["count"]))
            if shard.index < shard.count <= MAX_SHARDS:
                return shard
        raise UsageError(
            f"--shard takes I/N with I from 0 to N-1 and N up to {MAX_SHARDS:,}, such as 0/4, not {text[:40]!r}."
        )

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


@dataclass(frozen=True)
class _SortedItems:
    """The items in an order that puts equal requests side by side."""

    order: _Integers
    """The items' positions, sorted by last prefix, then by tail, then by settings."""
    is_repeat: NDArray[np.bool_]
    """For each entry of `order`, whether its request equals the one before it."""
    tail_chars: _Integers
    """The length of each item's tail, by position."""


def assign_shards(items: ItemTable, count: int, encode: Encode | None) -> _Integers:
    """Return the index of each item's shard.

    The items that share a prefix stay in one shard if they are no more than a fair share of the work. The items of
    larger groups are spread over the shards to even out the loads.

    Args:
        items: All the items of the job.
        count: The number of shards.
        encode: The model's tokenizer, with which the work is estimated, or None to assume a usual rate.
    """
    parents = items.parents()
    ranks = items.ranks()
    sorted_items = _sort_by_request(items, ranks)
    order = sorted_items.order

    prefix_tokens, item_tokens = _estimate_prompt_tokens(items, len(parents), ranks, sorted_items, encode)
    item_tokens += _reply_tokens(items)
    group_tokens = _sum_over_subtrees(parents, prefix_tokens + np.bincount(ranks, item_tokens, len(parents)))

    whole_groups = _find_whole_groups(parents, group_tokens, fair_share=group_tokens[0] / count)
    shard_of_group, loads = _assign_whole_groups(whole_groups, group_tokens, count)
    shards: _Integers = shard_of_group[whole_groups[ranks]]

    loose_items = order[whole_groups[ranks[order]] == _NO_GROUP]
    shards[loose_items] = _level_loads(loads, item_tokens[loose_items])

    # In different shards, equal requests would both be asked. So each repeat follows the first of its kind.
    first_of_kind = np.maximum.accumulate(np.where(sorted_items.is_repeat, 0, np.arange(len(order))))
    shards[order] = shards[order[first_of_kind]]
    return shards


def _sort_by_request(items: ItemTable, ranks: _Integers) -> _SortedItems:
    """Sort the items by their requests. It is a merge sort, which holds the text of one sorted run at a time."""
    settings_texts, settings_codes = items.settings()
    place_of_text = np.array(settings_texts, object).argsort().argsort()
    settings_places = place_of_text[settings_codes]

    def sort_keys(positions: Iterable[int]) -> Iterator[tuple[int, str, int, int]]:
        for position in map(int, positions):
            yield ranks.item(position), items.tail(position), settings_places.item(position), position

    sorted_runs = []
    for chunk in chunked(sort_keys(range(len(items))), size=lambda key: len(key[1])):
        sorted_runs.append(np.array([key[-1] for key in sorted(chunk)]))

    order = np.empty(len(items), np.intp)
    is_repeat = np.empty(len(items), bool)
    tail_chars = np.empty(len(items), np.intp)
    previous_request = None
    merged_keys = heapq.merge(*map(sort_keys, sorted_runs))
    for place, (rank, tail, settings_place, position) in enumerate(merged_keys):
        request = (rank, tail, settings_place)
        order[place] = position
        is_repeat[place] = request == previous_request
        tail_chars[position] = len(tail)
        previous_request = request
    return _SortedItems(order, is_repeat, tail_chars)


def _estimate_prompt_tokens(
    items: ItemTable, prefix_count: int, ranks: _Integers, sorted_items: _SortedItems, encode: Encode | None
) -> tuple[_Tokens, _Tokens]:
    """Estimate the tokens of each prefix, by rank, and of each item's tail, by position.

    Each prefix and its tails are sampled separately, because the tokens per character differ severalfold by language.
    """
    prefix_rates = np.full(prefix_count, _USUAL_TOKENS_PER_CHAR)
    tail_rates = np.full(prefix_count, _USUAL_TOKENS_PER_CHAR)
    if encode and prefix_count <= _MAX_SAMPLED_PREFIXES:
        order = sorted_items.order
        group_starts = ranks[order].searchsorted(np.arange(1, prefix_count))
        for rank, members in enumerate(np.split(order, group_starts)):
            step = len(members) // _SAMPLED_TAILS + 1
            sampled_tails = "".join(map(items.tail, members[::step]))
            prefix_rates[rank] = _tokens_per_char(items.prefix_text(rank)[-_SAMPLED_CHARS:], encode)
            tail_rates[rank] = _tokens_per_char(sampled_tails[:_SAMPLED_CHARS], encode)

    prefix_chars = [len(items.prefix_text(rank)) for rank in range(prefix_count)]
    prefix_tokens = prefix_rates * prefix_chars
    tail_tokens = tail_rates[ranks] * sorted_items.tail_chars
    return prefix_tokens, tail_tokens


def _tokens_per_char(text: str, encode: Encode) -> float:
    if not text:
        return 0
    return len(encode(text)) / len(text)


def _reply_tokens(items: ItemTable) -> _Integers:
    """Return the expected length of each item's reply."""
    settings_texts, settings_codes = items.settings()
    limits = np.array([json.loads(text).get("max_tokens", TYPICAL_TOKENS) for text in settings_texts])
    return limits[settings_codes]


def _sum_over_subtrees(parents: _Integers, own_tokens: _Tokens) -> _Tokens:
    """Return each prefix's own tokens plus those of all the prefixes that continue it."""
    totals = own_tokens.copy()
    for rank in range(len(parents) - 1, 0, -1):  # A parent's rank is always lower than its child's.
        totals[parents[rank]] += totals[rank]
    return totals


def _find_whole_groups(parents: _Integers, group_tokens: _Tokens, fair_share: float) -> _Integers:
    """Return, for each prefix, the rank of the outermost prefix around it that stays in one shard, or `_NO_GROUP`."""
    whole_groups = np.full(len(parents), _NO_GROUP)
    for rank in range(1, len(parents)):
        whole_groups[rank] = whole_groups[parents[rank]]
        if whole_groups[rank] == _NO_GROUP and group_tokens[rank] <= fair_share:
            whole_groups[rank] = rank
    return whole_groups


def _assign_whole_groups(
    whole_groups: _Integers, group_tokens: _Tokens, shard_count: int
) -> tuple[_Integers, list[_Load]]:
    """Give each whole group, largest first, to the shard with the lightest load.

    Returns:
        The shard of each whole group, by rank, and the shards' loads.
    """
    groups = set(whole_groups.tolist()) - {_NO_GROUP}
    largest_first = sorted(groups, key=lambda rank: (-group_tokens[rank], rank))

    shard_of_group = np.zeros(len(whole_groups), np.intp)
    loads = [(0.0, shard) for shard in range(shard_count)]
    for rank in largest_first:
        tokens, shard = loads[0]
        shard_of_group[rank] = shard
        heapq.heapreplace(loads, (tokens + group_tokens[rank], shard))
    return shard_of_group, loads


def _level_loads(loads: list[_Load], item_tokens: _Tokens) -> _Integers:
    """Return a shard for each item. Each shard takes consecutive items, so that the lighter loads rise to one level."""
    lightest_first = sorted(loads)
    shard_tokens = np.array([tokens for tokens, _ in lightest_first])
    shards = np.array([shard for _, shard in lightest_first])

    # The level that the lightest 1, 2, 3... shards would reach if they alone took all the items.
    levels = (shard_tokens.cumsum() + item_tokens.sum()) / np.arange(1, len(loads) + 1)
    room_tokens = np.maximum(levels.min() - shard_tokens, 0)

    # With the items laid end to end, each goes to the shard in whose room its midpoint falls.
    boundaries = room_tokens.cumsum()[:-1]
    midpoints = item_tokens.cumsum() - item_tokens / 2
    chosen: _Integers = shards[boundaries.searchsorted(midpoints)]
    return chosen
