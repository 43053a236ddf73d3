"""Picks a limited sample of items, from whose plans the plan of all the items can be estimated.

A uniform sample would hide the sharing. Of 10,000 documents with ten questions each, it would hold hardly any document
twice. So the sample is stratified by an item's place in the groups that share a prefix.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..message import Message

Numbers = NDArray[np.int64]
"""One number for each item."""
_Mask = NDArray[np.bool_]

# An input within both of these limits is its own sample.
_MAX_EXACT_ITEMS = 2000
_MAX_EXACT_CHARS = 4_000_000

_SAMPLED_CHARS_PER_STRATUM = 500_000
_MIN_PICKS_PER_STRATUM = 32
_MAX_PICKS_PER_STRATUM = 128
_HEAD_ITEMS = 4
"""A group's first items, its head, bear its one-off costs: the first prefill, or a host's warm-ups and cache write."""
_TEMPLATE_CHARS = 20
"""Roughly what a chat template adds after a prompt."""
_GOLDEN_RATIO = 1.618034
"""The fractional parts of its multiples spread evenly, however few are taken."""


class Level(NamedTuple):
    """One stretch of every prompt, such as its instruction, its document or its question."""

    groups: Numbers
    """Each item's group. The prompts of a group are equal from their start to the end of this stretch."""
    chars: Numbers
    """The length of this stretch in each item."""


class Subset(NamedTuple):
    """Some items to plan. Any figure of the whole plan is the weighted sum of that figure in the subsets' plans."""

    weight: float
    positions: list[int]


@dataclass(frozen=True)
class Reordering:
    """Another order for the parts of the prompts, with what is needed to estimate its cost. It is only advice."""

    move: str
    """What to move where, in words."""
    template: str | None
    """The template in the new order, if the prompts come from one."""
    before: Sequence[Subset]
    """The sample for the present order."""
    after: Sequence[Subset]
    """The sample for the new order."""
    messages: Mapping[int, Sequence[Message]]
    """The reordered prompts of `after`, by position."""


def split_groups(groups: Numbers, values: Numbers) -> Numbers:
    """Divide each group by the items' values, and return the new groups, numbered from 0.

    The groups must be below 2**31 and the values below 2**32, so that a pair fits in one integer.
    """
    pairs = groups << 32 | values
    _, new_groups = np.unique(pairs, return_inverse=True)
    return new_groups.astype(np.int64)


def unshared_chars(levels: Sequence[Level]) -> Numbers:
    """Return, for each item, the number of characters that no earlier item has computed."""
    unshared = np.full(len(levels[0].groups), _TEMPLATE_CHARS)
    for level in levels:
        _, first_of_each_group = np.unique(level.groups, return_index=True)
        unshared[first_of_each_group] += level.chars[first_of_each_group]
    return unshared


def sample_subsets(levels: Sequence[Level]) -> list[Subset]:
    """Return the weighted subsets of items to plan in place of them all.

    Args:
        levels: The stretches of the prompts, from first to last.
    """
    prompt_chars = np.sum([level.chars for level in levels], axis=0)
    item_count = len(prompt_chars)
    total_chars = int(prompt_chars.sum())
    if item_count <= _MAX_EXACT_ITEMS and total_chars <= _MAX_EXACT_CHARS:
        return [Subset(1, list(range(item_count)))]

    heads = [_is_in_head(level.groups) for level in levels]
    strata = _strata(levels, heads)
    own_chars = unshared_chars(levels)
    picks = _SAMPLED_CHARS_PER_STRATUM * item_count // total_chars
    picks = min(max(picks, _MIN_PICKS_PER_STRATUM), _MAX_PICKS_PER_STRATUM)

    is_chosen = np.zeros(item_count, bool)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        is_chosen[_pick_typical(members, prompt_chars, own_chars, picks)] = True

    # An item's cost is right only beside the heads of the groups with which it shares.
    for depth in reversed(range(len(levels))):
        groups = levels[depth].groups
        is_chosen |= heads[depth] & np.isin(groups, groups[is_chosen])

    return _weighted_subsets(strata, is_chosen, own_chars)


def _is_in_head(groups: Numbers) -> _Mask:
    """Return whether each item is among the first few of its group."""
    order = groups.argsort(kind="stable")
    later = order[_HEAD_ITEMS:]
    earlier = order[:-_HEAD_ITEMS]
    is_in_head = np.ones(len(groups), bool)
    is_in_head[later] = groups[later] != groups[earlier]
    return is_in_head


def _strata(levels: Sequence[Level], heads: Sequence[_Mask]) -> Numbers:
    """Number each item's stratum by the first level at which it is in a head, and by the size of that head.

    The items that are in no head form the last stratum.
    """
    last_stratum = len(levels) * _HEAD_ITEMS + 1
    strata = np.full(len(levels[0].groups), last_stratum)
    for depth in reversed(range(len(levels))):
        groups_of_heads = levels[depth].groups[heads[depth]]
        head_sizes = np.bincount(groups_of_heads)[groups_of_heads]
        strata[heads[depth]] = depth * _HEAD_ITEMS + head_sizes
    return strata


def _pick_typical(members: Numbers, prompt_chars: Numbers, own_chars: Numbers, picks: int) -> list[int]:
    """Pick members that are typical both in length, which decides what a host caches, and in their unshared text."""
    by_length = members[prompt_chars[members].argsort(kind="stable")]
    bins = np.array_split(by_length, min(picks, len(members)))

    picked = []
    for bin_number, similar in enumerate(bins):
        by_own_chars = similar[own_chars[similar].argsort(kind="stable")]
        quantile = (0.5 + bin_number * _GOLDEN_RATIO) % 1
        picked.append(int(by_own_chars[int(quantile * len(similar))]))
    return picked


def _weighted_subsets(strata: Numbers, is_chosen: _Mask, own_chars: Numbers) -> list[Subset]:
    """Return nested subsets, each of which holds the chosen items of one stratum and of all strata before it.

    The difference between the plans of two neighbours is then the cost of one stratum's sample. The weights scale that
    difference up to the whole stratum.
    """
    subsets = []
    later_scale = 0.0
    for stratum in np.unique(strata)[::-1]:
        is_member = strata == stratum
        scale = float(own_chars[is_member].sum() / own_chars[is_member & is_chosen].sum())
        if scale != later_scale:
            positions = np.flatnonzero(is_chosen & (strata <= stratum)).tolist()
            subsets.append(Subset(scale - later_scale, positions))
        later_scale = scale
    return subsets
