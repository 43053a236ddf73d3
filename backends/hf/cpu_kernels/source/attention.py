"""Attention over the blocks of one level. No query is in two of its blocks, so the threads need no locks."""

from ..language import compiled
from ..language.tasks import Tasks, claim, thread_count
from ..operands import Attention, Block
from .few_queries import are_few, attend_few
from .many_queries import MAX_TILES, attend_many
from .queries import Queries
from .tile_product import TILE_QUERIES

_MIN_TASKS_PER_THREAD = 8
"""With fewer, a thread would wait long for another's last task."""


@compiled
def attend(attention: Attention, tasks: Tasks) -> None:
    task_queries = _task_queries(attention, thread_count(tasks))
    task = claim(tasks, 1)
    first_task = 0
    for block_number in range(attention.block_count):
        block = attention.blocks[block_number]
        query_count = block.rows * attention.group
        tasks_per_head = (query_count + task_queries - 1) // task_queries
        stop_task = first_task + attention.key_heads * tasks_per_head
        while task < stop_task:
            key_head = (task - first_task) // tasks_per_head
            # The last queries go first, since in a causal block they take longest.
            first_query = (stop_task - 1 - task) % tasks_per_head * task_queries
            _attend_task(attention, block, key_head, first_query, min(first_query + task_queries, query_count))
            task = claim(tasks, 1)
        first_task = stop_task


@compiled
def _task_queries(attention: Attention, threads: int) -> int:
    """Return how many queries a task takes. The more it takes, the fewer times the keys and values are read."""
    last_block = attention.blocks[attention.block_count - 1]
    level_rows: int = last_block.first_row + last_block.rows
    level_tiles = level_rows * attention.key_heads * attention.group // TILE_QUERIES
    task_tiles = level_tiles // (threads * _MIN_TASKS_PER_THREAD)
    return TILE_QUERIES * max(1, min(task_tiles, MAX_TILES))


@compiled
def _attend_task(attention: Attention, block: Block, key_head: int, first_query: int, stop_query: int) -> None:
    offset = (key_head * attention.slots + block.first_slot) * attention.head_size
    keys = attention.keys + offset
    values = attention.values + offset
    queries = Queries(first_query, stop_query, key_head, block.first_row, keys, values, block.keys)
    if are_few(attention, queries):
        attend_few(attention, queries)
    else:
        attend_many(attention, queries)
