"""A process that runs a study and is killed on the way. It forks from a server that has done the imports."""

import asyncio
import itertools
import multiprocessing
import os
import signal
from contextlib import asynccontextmanager
from unittest import mock

from commands import SUPPORT
from genai_prices.data_snapshot import get_snapshot
from hosted import hurry, run

from fanshot.backends.api.client import HttpClient
from fanshot.engine.store.journal import Journal

get_snapshot()
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["victim", "endurance", "fanshot.backends.api.providers"])


def exit_code(work, *arguments):
    process = _CONTEXT.Process(target=work, args=(dict(os.environ), *arguments))
    with mock.patch.dict(os.environ, PYTHONPATH=SUPPORT):  # The fork server ignores sys.path.
        process.start()
    process.join(120)
    code = process.exitcode
    process.kill()
    return code


def killed_at(step, *arguments, **options):
    """Whether it was killed. Steps lie before and after each journal sync, and after each answer's headers."""
    code = exit_code(_work, step, arguments, options)
    assert code in (0, -signal.SIGKILL)
    return code != 0


def _work(environment, step, arguments, options):
    os.environ.update(environment)
    hurry(setattr)
    steps, append, call = itertools.count(), Journal._append, HttpClient.call

    def tick():
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def appending(*arguments):
        tick()
        written = append(*arguments)
        tick()
        return written

    @asynccontextmanager
    async def calling(*arguments, **options):
        async with call(*arguments, **options) as response:
            tick()
            yield response

    Journal._append, HttpClient.call = appending, calling
    asyncio.run(run(*arguments, **options))
