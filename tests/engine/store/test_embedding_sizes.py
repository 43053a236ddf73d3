"""A hosted model's embeddings must have one size, also where the request names none."""

import pytest
from hosted import run
from standin.providers.plain_endpoints import Embeddings

from fanshot.engine import Item, Request, open_run

EMBEDDER = "openai:text-embedding-3-small"
ODD = ("unusable", "The embedding has 3 dimensions, but others from this model have 8.")
OK = ("ok", None)


@pytest.fixture(autouse=True)
def a_dimension_for_each_word(monkeypatch):
    read = Embeddings.read

    def read_with_size(self, body, model, route):
        return read(self, {"dimensions": len(body["input"].split())} | body, model, route)

    monkeypatch.setattr(Embeddings, "read", read_with_size)


def item(name, words, **settings):
    return Item(name, Request(f"{name} " * words, endpoint="embeddings", **settings))


def outcomes(rows):
    return {row["id"]: (row["status"], row["error"]) for row in rows}


@pytest.mark.parametrize("route", ["live", "batch"])
@pytest.mark.parametrize("position", range(3))
async def test_the_odd_size_is_unusable_wherever_it_comes(server, tmp_path, route, position):
    items = [item("a", 8), item("b", 8)]
    items.insert(position, item("odd", 3))
    rows = await run(tmp_path, EMBEDDER, items, route=route, concurrency=1)
    assert outcomes(rows) == {"a": OK, "b": OK, "odd": ODD}
    assert open_run(tmp_path).results()["embedding"][position].as_py() is None


async def test_an_odd_size_from_an_earlier_command_is_unusable_and_not_asked_again(server, tmp_path):
    await run(tmp_path, EMBEDDER, [item("odd", 3)], route="live")
    rows = await run(tmp_path, EMBEDDER, [item("odd", 3), item("a", 8), item("b", 8)], route="live")
    assert outcomes(rows) == {"a": OK, "b": OK, "odd": ODD}
    assert len(server.charges) == 3


async def test_of_two_sizes_that_are_equally_common_neither_is_trusted(server, tmp_path):
    rows = await run(tmp_path, EMBEDDER, [item("a", 8), item("b", 3)], route="live")
    assert [row["status"] for row in rows] == ["unusable", "unusable"]


async def test_a_size_that_was_asked_for_is_not_compared(server, tmp_path):
    items = [item("a", 8), item("b", 8, dimensions=2), item("c", 8, dimensions=2)]
    rows = await run(tmp_path, EMBEDDER, items, route="live")
    assert outcomes(rows) == {"a": OK, "b": OK, "c": OK}
