"""Each cell of a frame reaches the prompt and the results as it was written, and what is not text is never sent."""

import io
import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from importlib import import_module
from random import Random
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from asking import Echo, ask
from PIL import Image

from fanshot.engine import UsageError, open_run

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
TOKYO = timezone(timedelta(hours=9))
WRITTEN = [
    (date(2020, 1, 1), "2020-01-01"),
    (datetime(2020, 1, 1, 10, 30), "2020-01-01 10:30:00"),
    (datetime(2020, 1, 1, 10, 30, tzinfo=UTC), "2020-01-01 10:30:00+00:00"),
    (datetime(2020, 1, 1, 10, 30, tzinfo=TOKYO), "2020-01-01 10:30:00+09:00"),
    (time(10, 30, tzinfo=TOKYO), "10:30:00+09:00"),
    (np.datetime64("2020-01-01T10:30", "ns"), "2020-01-01 10:30:00"),
    (1.5, "1.5"),
    (True, "true"),
    (np.bool_(False), "false"),
    (np.float32(0.7), "0.7"),
    (Decimal("1.10"), "1.10"),
    (Decimal("2.5"), "2.5"),
    (7, "7"),
    (2**53 + 1, "9007199254740993"),
    (10**30, "1" + "0" * 30),
    ("007", "007"),
    (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    ({"a": 1}, '{"a": 1}'),
    ({"b": [1.5, True]}, '{"b": [1.5, true]}'),
    ({}, "{}"),
    ([], "[]"),
    (np.array([1, 2]), "[1, 2]"),
    (None, ""),
    (pd.NA, ""),
]


def polars_frame(columns):
    polars = import_module("polars")
    return polars.DataFrame([polars.Series(name, cells, polars.Object) for name, cells in columns.items()])


OBJECT_FRAMES = {
    "pandas": lambda columns: pd.DataFrame({name: pd.Series(cells, dtype=object) for name, cells in columns.items()}),
    "polars": polars_frame,
    "dicts": lambda columns: [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
}


@pytest.mark.parametrize("kind", OBJECT_FRAMES)
@pytest.mark.parametrize("rows", [2, 3])
def test_each_cell_of_a_mixed_column_is_sent_as_written(tmp_path, kind, rows):
    dice = Random(rows)
    neighbours = [WRITTEN[start : start + rows] for start in range(len(WRITTEN) - rows + 1)]
    drawn = neighbours + [dice.choices(WRITTEN, k=rows) for _ in range(100)]
    columns = {f"c{number}": [value for value, _ in cells] for number, cells in enumerate(drawn)}
    template = "|".join(f"{{{name}}}" for name in columns)

    results = ask(Echo(), OBJECT_FRAMES[kind](columns), tmp_path, template=template)
    for row, prompt in enumerate(results["text"].to_pylist()):
        assert prompt.split("|") == [cells[row][1] for cells in drawn]
    for name, cells in zip(columns, drawn, strict=True):
        if results[name].type == pa.large_string():
            assert [cell or "" for cell in results[name].to_pylist()] == [text for _, text in cells]


@pytest.mark.parametrize("first", [0, 2, 6, 10], ids=["date and time", "zones", "number and truth", "decimals"])
def test_two_cells_that_arrow_would_give_one_type_stay_apart(tmp_path, first):
    values, texts = zip(*WRITTEN[first : first + 2], strict=True)
    results = ask(Echo(), OBJECT_FRAMES["pandas"]({"cell": values}), tmp_path, template="{cell}")
    assert results["text"].to_pylist() == results["cell"].to_pylist() == list(texts)


@pytest.mark.parametrize("name", ["empty_struct", "interval"])
def test_a_column_that_parquet_cannot_store_is_carried_as_text(tmp_path, name):
    array, texts = ODD_ARRAYS[name]
    assert ask(Echo(), pa.table({"prompt": ["a", "b"], "odd": array}), tmp_path)["odd"].to_pylist() == texts


def test_a_column_of_one_type_keeps_it(tmp_path):
    columns = {"prompt": ["a", "b"], "day": [date(2020, 1, 1), None], "price": [Decimal("1.10"), Decimal("2.50")]}
    results = ask(Echo(), OBJECT_FRAMES["pandas"](columns), tmp_path)
    assert results.select(list(columns)).to_pydict() == columns


@dataclass
class Scan:
    page: int


NOT_TEXT = {
    "bytes": PNG,
    "bytes and path": {"bytes": PNG, "path": "cat.png"},
    "path only": {"bytes": None, "path": "cat.png"},
    "list of bytes": [PNG],
    "image": Image.new("RGB", (2, 2)),
    "pixels": np.zeros((2, 2, 3), np.uint8),
    "stream": io.BytesIO(PNG),
    "dataclass": Scan(1),
}


@pytest.mark.parametrize("name", NOT_TEXT)
def test_a_column_that_is_not_text_is_refused_before_anything_is_asked(tmp_path, name):
    columns = {"q": ["a", "b"], "image": [NOT_TEXT[name], None], "prompt": [NOT_TEXT[name]] * 2}
    for options in ({"template": "{q} Describe: {image}"}, {}):
        with pytest.raises(UsageError, match="cannot be sent as text"):
            ask(model := Echo(), OBJECT_FRAMES["pandas"](columns), tmp_path, **options)
        assert not model.calls


def test_a_data_sets_images_are_refused_in_a_prompt_and_carried_beside_it(tmp_path):
    datasets = import_module("datasets")
    data = datasets.Dataset.from_dict({"image": [{"bytes": PNG, "path": "cat.png"}]})
    data = data.cast_column("image", datasets.Image())
    pq.write_table(data.data.table, tmp_path / "t.parquet")
    for number, source in enumerate([data, tmp_path / "t.parquet"]):
        with pytest.raises(UsageError, match="column 'image': an image"):
            ask(Echo(), source, tmp_path / "refused", template="Describe: {image}")
        [row] = ask(Echo(), source, tmp_path / str(number), template="Name: {image.path}").to_pylist()
        assert (row["text"], row["image"]["bytes"]) == ("Name: cat.png", PNG)


@pytest.mark.parametrize("kind", OBJECT_FRAMES)
def test_one_such_cell_among_texts_costs_its_row(tmp_path, kind):
    holds_itself = []
    holds_itself.append(holds_itself)
    cells = ["a", *NOT_TEXT.values(), "\ud83d", holds_itself, "café".encode()]
    results = ask(model := Echo(), OBJECT_FRAMES[kind]({"cell": cells}), tmp_path, template="{cell}")
    assert results["status"].to_pylist() == ["ok", *["error"] * (len(cells) - 2), "ok"]
    assert model.prompts == ["a", "café"]


def nested(array, depth):
    for _ in range(depth):
        array = pa.StructArray.from_arrays([array], ["inner"])
    return array


ODD_ARRAYS = {
    "empty_struct": (pa.array([{}, {}]), ["{}", "{}"]),
    "interval": (pa.array([(1, 2, 3), None], pa.month_day_nano_interval()), ["[1, 2, 3]", None]),
    "union": (
        pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])]),
        ["1", "b"],
    ),
    "list_view": (pa.array([[1], None], pa.list_view(pa.int8())), [[1], None]),
    "runs": (pa.RunEndEncodedArray.from_arrays([2], ["a"]), ["a", "a"]),
    "fixed_list": (pa.array([None, [1, 2]], pa.list_(pa.int8(), 2)), [None, [1, 2]]),
    "null_field": (pa.array([[{"a": 1, "b": None}] * 3] * 2), [[{"a": 1, "b": None}] * 3] * 2),
    "map": (pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())), [[("a", 1)], None]),
    "half": (pa.array(np.array([1.5, 2], np.float16)), [1.5, 2]),
    "uuid": (pa.array([bytes(16), None], pa.uuid()), [UUID(int=0), None]),
    "huge": (pa.array([2**64 - 1, 0], pa.uint64()), [2**64 - 1, 0]),
    "no_bytes": (pa.array([b"", b""], pa.binary(0)), ["", ""]),
}
WRAPPERS = [
    lambda array: nested(array, 1),
    lambda array: pa.ListArray.from_arrays([0, 2, 2], array),
    lambda array: pa.FixedSizeListArray.from_arrays(array, 1),
    lambda array: pa.MapArray.from_arrays([0, 1, 2], pa.array(["k", "l"]), array),
    lambda array: pa.DictionaryArray.from_arrays([1, 0], array),
]


def test_any_arrow_type_reaches_the_results(tmp_path):
    dice = Random(0)
    columns = {name: array for name, (array, _) in ODD_ARRAYS.items()}
    columns["far_date"] = pa.array([2**30, 0], pa.date32())
    columns["far_time"] = pa.array([2**62, 0], pa.timestamp("s"))
    columns["odd_date"] = pa.array([1, 0], pa.int64()).view(pa.date64())
    columns["unknown_zone"] = pa.array([1, 0], pa.timestamp("s", "Mars/Olympus"))
    columns["twins"] = pa.StructArray.from_arrays([pa.array([1, 2]), pa.array(["a", "b"])], ["x", "x"])
    columns["not_utf8"] = pa.array([b"\xff", b"a"]).view(pa.string())
    columns["tensor"] = pa.FixedShapeTensorArray.from_numpy_ndarray(np.zeros((2, 2, 2)))
    for name, array in list(columns.items()):
        for number, wrap in enumerate(WRAPPERS):
            columns[f"{name}_{number}"] = wrap(array)
        columns[f"{name}_twice"] = dice.choice(WRAPPERS[:4])(dice.choice(WRAPPERS)(array))
    columns["deep"] = nested(pa.array([1, 2]), 70)

    results = ask(Echo(), pa.table({"prompt": ["a", "b"], **columns}), tmp_path)
    assert results["text"].to_pylist() == ["a", "b"]
    assert set(columns) <= set(pq.read_schema(tmp_path / "results.parquet").names)
    for name, (_, expected) in ODD_ARRAYS.items():
        assert results[name].to_pylist() == expected, name


def test_columns_of_pandas_and_polars_that_arrow_lacks_are_carried_as_text(tmp_path):
    polars = import_module("polars")
    frame = pd.DataFrame({"prompt": ["a", "b"], "z": [1j, 2j], "band": pd.cut([1, 3], [0, 2, 4])})
    frame["kind"] = pd.Categorical([1, "x"])
    frame["sparse"] = pd.arrays.SparseArray([0, 1])
    [row, _] = ask(Echo(), frame, tmp_path / "pandas").select(["z", "band", "kind", "sparse"]).to_pylist()
    assert row == {"z": "1j", "band": "(0, 2]", "kind": "1", "sparse": 0}
    wide = polars.DataFrame([polars.Series("n", [10**30], polars.Int128)])
    assert ask(Echo(), wide, tmp_path / "polars", template="{n}")["text"].to_pylist() == [str(10**30)]


def test_the_fields_with_which_arrow_pads_messages_are_not_sent(tmp_path):
    def conversation(arguments):
        call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}
        turns = [{"role": "user", "content": "a", "refusal": None, "tool_calls": None}]
        return [*turns, {"role": "assistant", "tool_calls": [call]}, {"role": "user", "content": "b"}]

    pq.write_table(pa.table({"prompt": [conversation({"x": 1}), conversation({"y": 2})]}), tmp_path / "t.parquet")
    ask(model := Echo(), tmp_path / "t.parquet", tmp_path / "run")
    calls = [call.request.messages[1].extras["tool_calls"][0] for call in model.calls]
    assert [json.loads(call["function"]["arguments"]) for call in calls] == [{"x": 1}, {"y": 2}]


def as_file(table, path):
    if path.suffix == ".parquet":
        pq.write_table(table, path)
    else:
        path.write_text("\n".join(map(json.dumps, table.to_pylist())))
    return path


SOURCES = {
    "arrow": lambda table, folder: table,
    "pandas": lambda table, folder: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda table, folder: import_module("polars").from_arrow(table),
    "dataset": lambda table, folder: import_module("datasets").Dataset(table),
    "dicts": lambda table, folder: table.to_pylist(),
    "parquet": lambda table, folder: as_file(table, folder / "t.parquet"),
    "jsonl": lambda table, folder: as_file(table, folder / "t.jsonl"),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_an_integer_id_stays_one(tmp_path, kind):
    table = pa.table({"id": [10, 2**60 + 1, None, 3], "q": list("abcd")})
    results = ask([Echo("one"), Echo("two")], SOURCES[kind](table, tmp_path), tmp_path / "run", template="{q}")
    assert results["id"] == pa.chunked_array([table["id"].chunk(0)] * 2)
    assert results["text"].to_pylist() == list("abcdabcd")
    assert open_run(tmp_path / "run").results()["id"] == results["id"]


def test_a_run_with_typed_ids_is_restored_from_its_results(tmp_path):
    frame = pd.DataFrame({"id": [date(2020, 1, 2), None], "prompt": ["a", "b"]})
    before = ask(Echo(), frame, tmp_path, samples=2)
    for segment in (tmp_path / "journal").iterdir():
        segment.unlink()
    assert open_run(tmp_path).data().models[0].rows["id"].to_pylist() == ["2020-01-02"] * 2 + ["2"] * 2
    after = ask(model := Echo(), frame, tmp_path, samples=2)
    assert not model.calls
    assert after.select(["id", "sample", "text"]) == before.select(["id", "sample", "text"])
    assert after["id"].to_pylist() == [date(2020, 1, 2)] * 2 + [None] * 2
