from types import SimpleNamespace

from fanshot.cli import progress as module
from fanshot.engine import Reply
from fanshot.engine.events import BackendReady, ItemDone, Replied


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
