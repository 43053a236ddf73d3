"""A row is sent whole or not at all, and the results can be merged with the table that was given."""

import bz2
import enum
import lzma
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from asking import Echo, ask

from fanshot.engine import UsageError, open_run


def asked(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    return ask(Echo(), tmp_path / name, tmp_path / "run")


@pytest.mark.parametrize(
    ("rows", "texts"),
    [
        ("1,a\n2,first half\nsecond half\n3,c\n", ["a", None, None, "c"]),
        ("1,a\n2,Dear Sir\n\nThanks\n", ["a", None, None]),
        ("1,a\n2\n3,c\n", ["a", None, "c"]),
        ('1,"a"\nstray words\n3,c\n', ["a", None, "c"]),
        ('1,"he said "hi" to me\nwell, then\nbye"\n2,b\n', [None, "b"]),
        ('1,"first\nhe said "hi", twice\nwell, then\n"\n2,b\n', [None, "b"]),
        ('1,"never closed\n2,b\n3,"c\nd"\n', [None, "b", "c\nd"]),
        ('1,"a 5" disk"\n2,b\n3,a disk of 5"\n', [None, "b", 'a disk of 5"']),
        ("1,a\n\ufeffid,prompt\n2,b\n", ["a", "b"]),
    ],
)
def test_no_fragment_of_a_csv_row_is_sent(tmp_path, rows, texts):
    assert asked(tmp_path, "t.csv", "id,prompt\n" + rows)["text"].to_pylist() == texts


def test_a_line_break_in_a_cell_that_is_not_sent_leaves_its_row_alone(tmp_path):
    results = asked(tmp_path, "t.csv", "id,prompt,note\n1,a,first half\nsecond half\n")
    assert results["text"].to_pylist() == ["a", None]


def test_a_row_that_lacks_its_label_does_not_cost_the_row_above(tmp_path):
    (tmp_path / "t.csv").write_text("prompt,label\ngood,yes\nnot so good\n")
    assert ask(Echo(), tmp_path / "t.csv", tmp_path / "run", gold="label")["text"].to_pylist() == ["good", None]


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl"])
def test_a_record_of_nulls_keeps_its_place(tmp_path, name):
    frame = pd.DataFrame({"prompt": ["a", None, "c"]})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    results = ask(Echo(), tmp_path / name, tmp_path / "run")
    assert results["status"].to_pylist() == ["ok", "error", "ok"]


def test_an_index_that_parquet_holds_as_a_range_gives_the_ids(tmp_path):
    index = pd.RangeIndex(100, 180, 2, name="id")
    pd.DataFrame({"n": list(index)}, index=index).to_parquet(tmp_path / "t.parquet")
    results = ask(Echo(), tmp_path / "t.parquet", tmp_path / "run", template="{n}")
    assert results["id"].to_pylist() == results["n"].to_pylist() == list(index)


def test_padded_ids_come_back_as_they_were_given(tmp_path):
    frame = pd.DataFrame({"id": ["A1  ", "B\t2"], "prompt": ["a", "b"]})
    results = ask(Echo(), frame, tmp_path / "run")
    assert frame.merge(results.to_pandas(), on="id")["text"].tolist() == ["a", "b"]
    assert open_run(tmp_path / "run").results() == results


def test_columns_with_no_name_are_carried(tmp_path):
    results = ask(Echo(), pa.table({"": [7], "prompt": ["a"], " ": [8]}), tmp_path / "run")
    assert results.select(["column_1", "column_3"]).to_pylist() == [{"column_1": 7, "column_3": 8}]


def test_a_field_is_found_in_dicts_that_differ(tmp_path):
    frame = pd.DataFrame({"user": [{"name": "a", "age": 3}, {"name": "b"}, "unknown"]})
    assert ask(Echo(), frame, tmp_path / "run", template="{user.name}")["text"].to_pylist() == ["a", "b", None]


def test_a_datasets_transform_is_applied(tmp_path):
    import datasets

    private = datasets.Dataset.from_dict({"prompt": ["call 555"]})
    masked = private.with_transform(lambda batch: {"prompt": [text.replace("5", "x") for text in batch["prompt"]]})
    assert ask(Echo(), masked, tmp_path / "run")["text"].to_pylist() == ["call xxx"]


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (enum.Enum("Colour", {"RED": "red"}, type=str).RED, "red"),
        ({"b", "c", "a"}, '["a", "b", "c"]'),
        (Decimal("0E-10"), "0.0000000000"),
    ],
)
def test_a_cell_is_sent_as_its_value(tmp_path, cell, text):
    assert ask(Echo(), [{"cell": cell}], tmp_path / "run", template="{cell}")["text"].to_pylist() == [text]


def test_parquet_text_that_is_not_utf8_costs_its_row(tmp_path):
    pq.write_table(pa.table({"prompt": pa.array([b"a", b"caf\xe9"]).view(pa.string())}), tmp_path / "t.parquet")
    assert ask(Echo(), tmp_path / "t.parquet", tmp_path / "run")["text"].to_pylist() == ["a", None]


def test_a_period_in_parquet_is_not_sent_as_its_ordinal(tmp_path):
    pd.DataFrame({"month": pd.period_range("2026-01", periods=2, freq="M")}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(UsageError, match="column 'month': pandas stores a period"):
        ask(Echo(), tmp_path / "t.parquet", tmp_path / "run", template="{month}")


@pytest.mark.parametrize(("packing", "name"), [(bz2, "bzip2"), (lzma, "xz")])
def test_a_packing_that_is_not_read_is_named(tmp_path, packing, name):
    (tmp_path / "t").write_bytes(packing.compress(b"prompt\na\n"))
    with pytest.raises(UsageError, match=f"packed with {name}"):
        ask(Echo(), tmp_path / "t", tmp_path / "run")
