"""Runs the unfinished items of one model: a bounded window of them, prefix group by prefix group."""

import asyncio
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from .errors import FatalError, SetAsideError
from .events import ItemDone, Listener
from .items.table import ItemTable
from .keys import Keys
from .model import Model
from .store.journal import Journal, Kind
from .store.rows import add_rows, stored_rows
from .study import PENDING, Study, solve

PASS_ITEMS = 50_000
"""New items in one pass. Batches are sent between passes, so that few requests wait for them in memory."""
_GRACE_SECONDS = 4


async def run_items(
    study: Study, items: ItemTable, share: NDArray[np.intp], keys: Keys, model: Model, journal: Journal, emit: Listener
) -> bool:
    """Return whether every item has its rows. One that waits for a batch is set aside, and replayed in a later pass."""
    unread = await _unfinished(share, keys, journal, emit)
    aside: dict[int, str] = {}
    while len(unread) or aside:
        if len(unread) and model.unsent < 2 * PASS_ITEMS:
            positions, unread = unread[:PASS_ITEMS].tolist(), unread[PASS_ITEMS:]
        elif await model.advance():
            positions = [position for position, key in aside.items() if not model.is_waiting(key)]
            for position in positions:
                del aside[position]
        else:
            return False
        aside |= await _run_pass(study, items, positions, keys, model, journal, emit)
        await model.dispatch(len(unread))
    return True


async def _unfinished(share: NDArray[np.intp], keys: Keys, journal: Journal, emit: Listener) -> NDArray[np.intp]:
    finished = np.zeros(len(share), bool)
    for number, rows in enumerate(stored_rows(journal, keys[share], Kind.ROWS)):
        if rows is not None:
            finished[number] = True
            emit(ItemDone(rows, stored=True))
        if number % PASS_ITEMS == PASS_ITEMS - 1:
            await asyncio.sleep(0)  # For a signal.
    return share[~finished]


async def _run_pass(
    study: Study,
    items: ItemTable,
    positions: Sequence[int],
    keys: Keys,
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
            key = keys[position].tobytes()
            try:
                rows = await solve(study, item, model, keep=partial(add_rows, journal, key))
            except SetAsideError as waiting:
                aside[position] = waiting.key
                if journal.has_format_1 and journal.has(Kind.FORMAT_1_ROWS, key):  # It was not rightly finished.
                    add_rows(journal, key, [PENDING])
            else:
                add_rows(journal, key, rows)  # If they are lost, the stored replies give them again.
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
        try:
            await asyncio.wait(workers, timeout=_GRACE_SECONDS)
        finally:  # A fault that hits two jobs at once also cancels one of them here.
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
            await journal.flush()
        raise
    return aside
