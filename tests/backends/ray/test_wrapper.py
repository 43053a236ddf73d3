"""The backend that wraps a model for Ray. It is not started here, so no Ray runs."""

import pickle
from unittest.mock import AsyncMock

from scripted import Scripted

from fanshot.backends import load
from fanshot.backends.ray.replica import Replica
from fanshot.engine import Call, Request


def test_it_has_every_public_member_of_the_model(tiny):
    for name in ("scratch:transformer", f"hf:{tiny()}"):
        model = load(name)
        wrapper = load(name, ray=1)
        members = [member for member in dir(model) if not member.startswith("_")]
        assert [member for member in members if not hasattr(wrapper, member)] == []
    assert load("scratch:transformer", ray=1).training_seeds == [1, 2, 3]


async def test_a_replica_is_shown_the_previewed_calls_before_it_starts(monkeypatch):
    events, calls = [], [Call(Request("Hi"), "key", [1, 2])]
    monkeypatch.setattr(Scripted, "preview", lambda _, shown: events.append(list(shown)), raising=False)
    monkeypatch.setattr(Scripted, "start", AsyncMock(side_effect=lambda: events.append("start")))
    wrapper = load("scripted:toy", ray=1)
    wrapper.preview(calls)
    replica = Replica(pickle.loads(pickle.dumps(wrapper._replica_spec())), {})
    await replica.start()
    await replica.close()
    assert events == [calls, calls, "start"]
