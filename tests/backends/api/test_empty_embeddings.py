"""A server that answers a text with no vector."""

import pytest
from hosted import hosted, run
from scripted import items_of
from standin import Canned

from fanshot.backends.embeddings import load_embedder
from fanshot.engine.errors import FailedError
from fanshot.engine.hosted.faults import TransientError

OPENAI, GEMINI = "openai:text-embedding-3-small", "gemini:gemini-embedding-001"


@pytest.mark.parametrize("data", [[{"embedding": []}], []])
async def test_an_empty_embedding_is_unusable_and_is_asked_for_once(server, tmp_path, data):
    server.inject("complete", Canned(200, {"data": data, "usage": {"prompt_tokens": 2}}), times=20)
    [row] = await run(tmp_path, OPENAI, items_of(["Tides"], endpoint="embeddings"), route="live")
    assert (row["status"], row["error"]) == ("unusable", "The embedding is empty.")
    assert [call.step for call in server.calls] == ["complete"]


@pytest.mark.parametrize("entry", [{"values": []}, {}])
def test_gemini_may_leave_the_empty_list_out(entry):
    assert hosted(GEMINI).remote.provider.reply({"embeddings": [entry]}).error == "The embedding is empty."


def test_a_study_that_needs_the_vector_gets_a_failure_that_is_not_retried():
    with pytest.raises(FailedError, match="is empty") as raised:
        load_embedder(OPENAI).remote.provider.reply({"data": [{"embedding": []}]})
    assert not isinstance(raised.value, TransientError)
