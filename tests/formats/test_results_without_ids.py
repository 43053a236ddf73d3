"""Format 2 sent a tool's result that had no id as it was. Its reply is kept, although reading now adds the id."""

import json

import pytest
from hosted import PLAIN, bodies

from fanshot.backends import load
from fanshot.engine import Engine, Message, Request
from fanshot.engine.keys import keyer
from fanshot.engine.store.journal import Journal, Kind

CALLS = [{"id": port, "type": "function", "function": {"name": "tide", "arguments": "{}"}} for port in ("a", "b")]
OPENING = [{"role": "user", "content": "Tides?"}, {"role": "assistant", "tool_calls": CALLS}]


@pytest.mark.parametrize(("first_id", "calls_made"), [(None, 0), ("b", 1)])
async def test_the_reply_is_kept_unless_the_results_answer_other_calls(server, tmp_path, first_id, calls_made):
    backend = load(PLAIN)
    stored = [Message("user", "Tides?"), Message("assistant", "", json.dumps({"tool_calls": CALLS}, sort_keys=True))]
    stored += [Message("tool", "high"), Message("tool", "low")]
    key = keyer(backend.identity)(Request(stored))
    journal = Journal(tmp_path / "journal")
    journal.add(Kind.REPLY, bytes.fromhex(key), {"text": "Stored.", "finish_reason": "stop"}, in_format=2)
    await journal.close()

    results = [{"role": "tool", "content": "high", "tool_call_id": first_id}, {"role": "tool", "content": "low"}]
    async with Engine(tmp_path) as engine:
        reply = await engine.model(backend).complete(Request(OPENING + results))
    assert len(bodies(server)) == calls_made
    assert (reply.text == "Stored.") == (calls_made == 0)
