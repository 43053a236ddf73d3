"""When a provider asks for a long wait, the user is told why and for how long."""

import asyncio
import re
import time
from types import SimpleNamespace
from unittest import mock

import pytest
from hosted import LUNA, job_of, short
from standin import Canned

from fanshot.cli import tally as module
from fanshot.engine.runner import Runner
from fanshot.engine.spec import RunSpec
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.study import ONE_REPLY


async def display_during_a_wait(server, folder, route, status):
    """What the display shows ten seconds after the provider has answered with that status."""
    tally = module.Tally(5)
    spec = RunSpec(RunFolder(folder), ONE_REPLY, [job_of(LUNA, short(5), route=route)])
    running = asyncio.create_task(Runner(progress=lambda spec: tally.update).run([spec]))
    async with asyncio.timeout(60):
        while status not in [call.status for call in server.calls]:
            await asyncio.sleep(0.01)
        for _ in range(50):  # The answer is on its way to the client.
            await asyncio.sleep(0.005)
    with mock.patch.object(module, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 10)):
        shown = tally.time_left()
    running.cancel()
    await asyncio.wait([running])
    return shown


def come_back_later(status):
    return Canned(status, {"error": {"message": "Come back later."}}, {"retry-after": "3000"})


@pytest.mark.parametrize(("status", "reason"), [(429, "the rate limit"), (503, "the provider to recover")])
async def test_the_display_says_why_it_waits_and_how_long(server, tmp_path, caplog, status, reason):
    server.inject("complete", come_back_later(status), skip=1, times=4)
    shown = await display_during_a_wait(server, tmp_path, "live", status)
    assert re.fullmatch(rf"waiting 0:(49|50):\d\d for {reason}", shown)
    assert caplog.text.count("Waiting 3000 s, as the provider asks") == 1


async def test_a_wait_that_is_cut_to_an_hour_is_not_said_to_be_what_the_provider_asks(server, tmp_path, caplog):
    tomorrow = Canned(429, {"error": {"message": "Come back tomorrow."}}, {"retry-after": "86400"})
    server.inject("complete", tomorrow, skip=1, times=4)
    await display_during_a_wait(server, tmp_path, "live", 429)
    assert caplog.text.count("asks to wait an hour or more. Trying again in an hour.") == 1
    assert "as the provider asks" not in caplog.text


async def test_so_does_a_warning_when_a_batchs_call_must_wait(server, tmp_path, caplog):
    server.inject("check", come_back_later(429))
    await display_during_a_wait(server, tmp_path, "batch", 429)
    assert re.search("Waiting 3000 s.*Come back later", caplog.text)
