"""Runs the unfinished items of one model: a bounded window of them, prefix group by prefix group."""

import asyncio
from collections.abc import Sequence
from functools import partial

from .errors import FatalError, SetAsideError
from .events import ItemDone, Listener
from .items import ItemTable
from .journal import Journal, Kind
from .model import Model
from .rows import add_rows, solve, stored_rows
from .study import Study

_GRACE_SECONDS = 4


async def run_items(
    study: Study, items: ItemTable, keys: Sequence[bytes], model: Model, journal: Journal, emit: Listener
) -> bool:
    """Return whether every item has its rows. One that waits for a batch is set aside, and replayed in a later pass."""
    finished = set()
    for position, rows in enumerate(stored_rows(journal, keys, Kind.ROWS)):
        if rows is not None:
            finished.add(position)
            emit(ItemDone(rows, stored=True))
    positions = [position for position in items.grouped() if position not in finished]
    aside: dict[int, str] = {}
    while True:
        aside |= await _run_pass(study, items, positions, keys, model, journal, emit)
        if not aside or not await model.advance():
            return not aside
        positions = [position for position, key in aside.items() if not model.is_waiting(key)]
        for position in positions:
            del aside[position]


async def _run_pass(
    study: Study,
    items: ItemTable,
    positions: Sequence[int],
    keys: Sequence[bytes],
    model: Model,
    journal: Journal,
    emit: Listener,
) -> dict[int, str]:
    """Return the items set aside, each with the key that it waits for."""
    queue = zip(positions, items.read(positions), strict=True)
    aside: dict[int, str] = {}
    stopping = False

    async def work() -> None:
        # A worker keeps its item to the end, so a begun conversation is never displaced by a new one.
        for position, item in queue:
            try:
                rows = await solve(study, item, model, keep=partial(add_rows, journal, keys[position]))
            except SetAsideError as waiting:
                aside[position] = waiting.key
            else:
                add_rows(journal, keys[position], rows)  # If they are lost, the stored replies give them again.
                emit(ItemDone(rows))
                if journal.is_behind:
                    await journal.synced()
            if stopping:
                return

    window = await model.window_for(study, items, positions)
    workers = [asyncio.create_task(work()) for _ in range(min(window, len(positions)))]
    try:
        ended, _ = await asyncio.wait(workers, return_when=asyncio.FIRST_EXCEPTION) if workers else ((), ())
        for worker in ended:
            worker.result()
        await journal.synced()
    except BaseException:
        # After a fault or a signal, items whose reply has come still get their rows.
        stopping = True
        model.halt(FatalError("The run was stopped."))
        await asyncio.wait(workers, timeout=_GRACE_SECONDS)
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        await journal.flush()
        raise
    return aside
