from types import SimpleNamespace

from hosted import LUNA, job_of, short

from fanshot.cli import tally as module
from fanshot.engine import Reply
from fanshot.engine.events import BackendReady, ItemDone, Replied
from fanshot.engine.hosted.live import silence
from fanshot.engine.runner import Runner
from fanshot.engine.spec import RunSpec
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.study import ONE_REPLY


def test_unfinished_conversations_count_by_their_turns(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 100)
    monkeypatch.setattr(module, "time", clock)
    tally = module.Tally(10)
    tally.update(BackendReady())
    clock.monotonic = lambda: 160
    for _ in range(25):
        tally.update(Replied(Reply("", "stop"), 0))
    assert (tally.figures(), tally.time_left()) == (["25 replies"], "working")

    tally.update(ItemDone([{"status": "ok"}] * 5))
    assert tally.time_left() == "0:01:00 left"


async def test_a_server_that_has_gone_quiet_shows_as_such(server, tmp_path, monkeypatch):
    monkeypatch.setattr(silence, "QUIET_SECONDS", 0.1)
    monkeypatch.setattr(silence, "_TICK_SECONDS", 0.02)
    server.inject("complete", "stall", skip=1)
    tally, shown = module.Tally(3), []

    def listen(event):
        tally.update(event)
        shown.append(tally.time_left())

    spec = RunSpec(RunFolder(tmp_path), ONE_REPLY, [job_of(LUNA, short(3), timeout=0.5)])
    server.url("openai")
    await Runner(progress=lambda spec: listen).run([spec])
    assert "no reply for 0:00:01" in shown
    assert shown[-1].endswith("left")
