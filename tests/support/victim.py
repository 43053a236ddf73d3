"""Runs work in a child process that may be killed on the way.

Each child is forked from a server that has already done the imports, so it starts in milliseconds.
"""

import asyncio
import itertools
import multiprocessing
import os
import signal
from contextlib import asynccontextmanager
from unittest import mock

from commands import COMMAND_MODULES, SUPPORT
from genai_prices.data_snapshot import get_snapshot
from hosted import hurry, run

from fanshot.backends.api.client import HttpClient
from fanshot.engine.store.journal import Journal

get_snapshot()  # The fork server loads the price table once, for all its children.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["victim", "endurance", *COMMAND_MODULES])


def exit_code(work, *arguments):
    """Call `work(environment, *arguments)` in a child, and return its exit code, or None if it hangs."""
    process = _CONTEXT.Process(target=work, args=(dict(os.environ), *arguments))
    with mock.patch.dict(os.environ, PYTHONPATH=SUPPORT):  # The fork server ignores sys.path.
        process.start()

    process.join(120)
    code = process.exitcode
    process.kill()
    return code


def killed_at(step, *arguments, **options):
    """Call `hosted.run` in a child that kills itself at the given step. Return False if it finished before that.

    There is a step before and after each write to the journal, and one after the headers of each HTTP response.
    """
    code = exit_code(_run_until_killed, step, arguments, options)
    assert code in (0, -signal.SIGKILL)
    return code != 0


def _run_until_killed(environment, fatal_step, arguments, options):
    os.environ.update(environment)
    hurry(setattr)
    os.fsync = os.fstat  # What a killed process wrote stays in the page cache, so waiting for the disk shows nothing.
    steps = itertools.count()
    real_append = Journal._append
    real_call = HttpClient.call

    def count_step():
        if next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def append(*arguments):
        count_step()
        written = real_append(*arguments)
        count_step()
        return written

    @asynccontextmanager
    async def call(*arguments, **options):
        async with real_call(*arguments, **options) as response:
            count_step()
            yield response

    Journal._append = append
    HttpClient.call = call
    asyncio.run(run(*arguments, **options))
