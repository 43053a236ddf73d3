"""A value that turns a setting off, such as `top_k: -1`, overrides a server's default and costs no row elsewhere."""

import pytest
from batch_files import chat, write_batch
from hosted import GEMINI, MINI, OLD_HAIKU, PLAIN, bodies, hosted, statuses
from scripted import Scripted

from fanshot.backends import load
from fanshot.engine import Engine, Request, run_prompts
from fanshot.engine.keys import keyer
from fanshot.engine.store.journal import Journal, Kind

NEUTRAL = {"top_k": -1, "min_p": 0, "repetition_penalty": 1, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}


def rows_of(backend, file):
    return run_prompts(backend, file, out=file.parent / "run", progress=False).to_pylist()


@pytest.mark.parametrize("top_k", [-1, 0])
def test_a_lines_neutral_values_reach_a_compatible_server(server, tmp_path, top_k):
    server.rules.validate = False  # As vLLM does, it takes fields that OpenAI lacks.
    file = write_batch(tmp_path / "in.jsonl", {"off": chat(**NEUTRAL | {"top_k": top_k}), "unset": chat()})
    rows = rows_of(hosted(PLAIN), file)
    assert [(row["status"], row["dropped_settings"]) for row in rows] == [("ok", None)] * 2
    sent = [{name: body[name] for name in NEUTRAL if name in body} for body in bodies(server)]
    assert sorted(sent, key=len) == [{}, NEUTRAL]


def test_a_columns_neutral_values_reach_a_compatible_server(server, tmp_path):
    server.rules.validate = False
    (tmp_path / "in.csv").write_text("prompt,temperature,top_k,top_p\nHello,1,-1,1\n")
    assert statuses(rows_of(hosted(PLAIN), tmp_path / "in.csv")) == {"ok": 1}
    [body] = bodies(server)
    assert (body["top_k"], body["top_p"]) == (-1, 1)


@pytest.mark.parametrize(("model", "dropped"), [(MINI, None), (OLD_HAIKU, "top_k"), (GEMINI, "top_k")])
def test_a_host_that_lacks_them_answers_the_row(server, tmp_path, model, dropped):
    file = write_batch(tmp_path / "in.jsonl", {"off": chat(**NEUTRAL)})
    [row] = rows_of(hosted(model, route="live"), file)
    assert (row["status"], row["dropped_settings"]) == ("ok", dropped)
    assert "top_k" not in str(bodies(server))
    assert "topK" not in str(bodies(server))


def test_a_backend_of_plain_text_answers_the_row(tmp_path):
    file = write_batch(tmp_path / "in.jsonl", {"off": chat(**NEUTRAL), "on": chat(top_k=5)})
    assert [row["status"] for row in rows_of(Scripted(), file)] == ["ok", "error"]


@pytest.mark.parametrize(("stored_format", "calls_made"), [(1, 0), (2, 0), (3, 1)])
async def test_a_reply_of_a_release_that_dropped_them_is_not_asked_again(server, tmp_path, stored_format, calls_made):
    server.rules.validate = False
    backend = load(PLAIN)
    key = keyer(backend.identity)(Request("Hello", max_tokens=8, temperature=1, top_p=1))
    reply = {"text": "Stored.", "finish_reason": "stop"}
    journal = Journal(tmp_path / "journal")
    journal.add(Kind.REPLY, bytes(32), reply, in_format=2)
    journal.add(Kind.REPLY, bytes.fromhex(key), reply, in_format=stored_format)
    await journal.close()

    async with Engine(tmp_path) as engine:
        await engine.model(backend).complete(Request("Hello", max_tokens=8, temperature=1, **NEUTRAL))
    assert len(bodies(server)) == calls_made
