"""Find the rows of a step that share their first blocks, wherever in the step they are.

This runs on the device, where vLLM keeps its block tables. No shape depends on a value and nothing is read back, so the
host never waits for the device.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad


class Groups(NamedTuple):
    """The groups of one step. They are numbered from 0, and the number `max_groups` stands for no group."""

    group_of_row: Tensor
    """Each row's group, as (rows,)."""
    shared_blocks: Tensor
    """How many of its first blocks each row shares with its group, as (rows,). It is 0 for a row with no group."""
    leaders: Tensor
    """One row of each group, as (max_groups,). A number that no group has gets row 0."""
    is_used: Tensor
    """Whether there is a group of each number, as (max_groups,)."""


def group_rows(block_tables: Tensor, earlier_blocks: Tensor, max_groups: int, min_rows: int) -> Groups:
    """Put rows into groups so that the step reads few blocks. If there are too many, keep those that save most.

    Args:
        block_tables: Each row's blocks, as (rows, columns). Entries past a row's length may hold anything.
        earlier_blocks: How many of each row's blocks lie wholly before its first query, as (rows,). Only these can be
            shared, since all of a group's queries must see all of its keys.
        max_groups: The most groups to make.
        min_rows: Blocks that fewer rows have in common are not shared.
    """
    column_numbers = torch.arange(block_tables.shape[1], device=block_tables.device)
    is_earlier = column_numbers < earlier_blocks[:, None]  # (rows, columns)
    wanted_blocks = _best_depths(block_tables, is_earlier, max_groups, min_rows)
    leader_of_row = _first_rows_alike(block_tables, wanted_blocks)

    # vLLM can hold two copies of a block, so rows with the same last block need not have the same blocks before it.
    is_wanted = column_numbers < wanted_blocks[:, None]
    differs = (block_tables != block_tables[leader_of_row]) & is_wanted
    wanted_blocks = wanted_blocks.masked_fill(differs.any(dim=1), 0)

    # Each row of a group but its leader saves reading the group's blocks.
    saved_blocks = (-wanted_blocks).index_add_(0, leader_of_row, wanted_blocks)  # (rows,), above 0 only for leaders
    saved_blocks = pad(saved_blocks, (0, max_groups))  # There may be fewer rows than groups.
    best = saved_blocks.topk(max_groups)
    is_used = best.values > 0

    group_numbers = torch.arange(max_groups, device=block_tables.device)
    group_of_leader = torch.full_like(saved_blocks, max_groups)
    group_of_leader.scatter_(0, best.indices, group_numbers.masked_fill(~is_used, max_groups))
    group_of_row = group_of_leader[leader_of_row].masked_fill(wanted_blocks == 0, max_groups)
    return Groups(
        group_of_row=group_of_row,
        shared_blocks=wanted_blocks.masked_fill(group_of_row == max_groups, 0),
        leaders=best.indices.masked_fill(~is_used, 0),
        is_used=is_used,
    )


def _best_depths(block_tables: Tensor, is_earlier: Tensor, max_groups: int, min_rows: int) -> Tensor:
    """Return how many of its first blocks each row would best share, as (rows,).

    Where prefixes are nested, a row can share a short one with many rows or a long one with few. If n rows share d
    blocks, each of them reads d * (1 - 1/n) fewer, so a row takes the depth d at which that is largest.
    """
    rows, columns = block_tables.shape
    sharers = _count_sharers(block_tables, is_earlier)  # (rows, columns)
    depths = torch.arange(1, columns + 1, device=block_tables.device)
    saving = depths * (1 - 1 / sharers)
    saving.masked_fill_(sharers < min_rows, 0)

    # If all groups were this small, only this share of them would be kept.
    kept_share = (sharers * (max_groups / rows)).clamp(max=1)
    best = (saving * kept_share).max(dim=1)
    return (best.indices + 1).masked_fill(best.values == 0, 0)


def _count_sharers(block_tables: Tensor, is_earlier: Tensor) -> Tensor:
    """Return for each entry how many rows can share that block in that column. It is 1 for one that is not earlier."""
    blocks = block_tables.masked_fill(~is_earlier, -1).T.contiguous()  # (columns, rows)
    in_order = blocks.sort(dim=1).values
    counts = torch.searchsorted(in_order, blocks, right=True) - torch.searchsorted(in_order, blocks)
    return counts.T.masked_fill(~is_earlier, 1)


def _first_rows_alike(block_tables: Tensor, depths: Tensor) -> Tensor:
    """Return for each row the first row that has the same depth, and the same block at that depth."""
    last_columns = (depths - 1).clamp(min=0)
    last_blocks = block_tables.gather(1, last_columns[:, None])  # (rows, 1)
    is_alike = (last_blocks == last_blocks.T) & (depths[:, None] == depths)  # (rows, rows)
    return is_alike.to(torch.uint8).argmax(dim=1)
