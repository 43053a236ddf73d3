"""A line for an endpoint that a host's batches do not serve costs only that line."""

import pytest
from hosted import ROUTED_HAIKU, TOGETHER, run

from fanshot.engine import Item, Request


@pytest.mark.parametrize("name", [ROUTED_HAIKU, TOGETHER])
async def test_no_batch_is_made_for_completions(server, tmp_path, name):
    items = [Item("chat", Request("Hi")), Item("plain", Request("Once upon", endpoint="completions"))]
    chat, plain = await run(tmp_path, name, items, route="batch")
    assert (chat["status"], plain["status"]) == ("ok", "error")
    assert "batches take no completions" in plain["error"]
    assert len(server.batches) == 1
