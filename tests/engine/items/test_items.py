from itertools import groupby
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import items_of

from fanshot.engine import Item, Message, Request, UsageError
from fanshot.engine.items.prefixes import common_length
from fanshot.engine.items.table import ItemTable
from fanshot.engine.store.folder import RunFolder


def passage(seed, words=200):
    rng = Random(seed)
    return " ".join(f"{rng.randrange(10**6):06}" for _ in range(words))


def table_of(prompts):
    return ItemTable.build(lambda: items_of(prompts))


@given(st.text("ab"), st.text("ab"))
def test_common_length(a, b):
    assert (
        common_length(a, b)
        == common_length(list(a), list(b))
        == max(n for n in range(len(a) + 1) if b.startswith(a[:n]))
    )


def test_shuffled_nested_prefixes_are_found_grouped_and_stored_once():
    prompts = [f"{passage(a)}\n{passage(10 + b)}\n{a} {b} {n}" for a in range(3) for b in range(2) for n in range(50)]
    Random(0).shuffle(prompts)
    table = table_of(prompts)
    ordered = [item.request.messages[0].text.split()[-3:] for item in table.read(table.grouped())]
    assert len(list(groupby(ordered, lambda tail: tail[0]))) == 3
    assert len(list(groupby(ordered, lambda tail: tail[:2]))) == 6
    stored = sum(len(piece["text"]) for rows in table.batches() for span in rows["span"].to_pylist() for piece in span)
    assert stored < 9 * len(passage(0)) + 10 * len(prompts)


def test_shared_turns_are_one_prefix():
    turns = [Message("system", passage(0)), Message("user", "Hi"), Message("assistant", "Hello")]
    table = table_of([[*turns, Message("user", question)] for question in ("Why?", "How?")])
    first, second = (item.request.spans for item in table.read([0, 1]))
    assert first[0] == second[0]
    assert first[0][0].text is second[0][0].text
    assert [piece.text for piece in first[0][:3]] == [turn.text for turn in turns]


texts = st.lists(st.sampled_from([passage(0, 40), passage(1, 40), "文" * 250, "\0", "\u2028", " ", "x"]), max_size=4)
conversations = st.lists(
    st.builds(Message, st.sampled_from(["user", "system"]), texts.map("".join)), min_size=1, max_size=3
)


@given(st.lists(conversations, min_size=1, max_size=8))
def test_marking_changes_no_text(prompts):
    table = table_of(prompts)
    read = [[Message(m.role, m.text) for m in item.request.messages] for item in table.read(range(len(prompts)))]
    assert read == prompts
    assert sorted(table.grouped()) == list(range(len(prompts)))


def test_a_repeated_id_is_refused():
    with pytest.raises(UsageError, match="id '0'"):
        ItemTable.build(lambda: items_of(["a"]) + items_of(["b"]))


def test_stored_items_read_back_and_damage_is_noticed(tmp_path):
    folder, table = RunFolder(tmp_path), table_of([f"{passage(0)} {n}" for n in range(3000)])
    name = folder.write_items(table)
    assert list(folder.read_items(name).read(range(3000))) == list(table.read(range(3000)))
    path = tmp_path / "items" / name
    path.write_bytes(path.read_bytes().replace(b"PAR1", b"PAR2", 1))
    with pytest.raises(UsageError, match="damaged"):
        folder.read_items(name)


@pytest.mark.parametrize(("opening", "passes"), [("", 1), (passage(0), 2)])
def test_the_source_is_read_again_only_if_a_prefix_is_found(opening, passes):
    sources = iter([items_of([opening + passage(n) for n in range(1, 50)])] * passes)
    assert len(ItemTable.build(lambda: next(sources))) == 49
    assert next(sources, None) is None


def test_settings_and_data_that_many_have_are_held_once():
    labels = [passage(n) for n in range(3)]
    items = [Item(str(n), Request(str(n), choices=labels), {"labels": labels}) for n in range(3000)]
    assert sum(batch.nbytes for batch in ItemTable.build(lambda: items).batches()) < 200 * len(items)
