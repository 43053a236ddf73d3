"""What lies inside a cell: fields, narrow floats, and the names of a dataset's classes."""

import json
from importlib import import_module

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from asking import Echo, ask

from fanshot.engine import UsageError

USERS = [
    {"q": "a", "User": {"Full name": "Ann", "home": {"zip": 1.5}}},
    {"q": "b", "User": {"Full name": None, "home": {"zip": 2}}},
    {"q": "c", "User": None},
]


@pytest.mark.parametrize("text", ["\n".join(map(json.dumps, USERS)), json.dumps({"data": USERS})])
def test_a_template_takes_fields_of_nested_json(tmp_path, text):
    file = tmp_path / "users.json"
    file.write_text(text)
    results = ask(Echo(), file, tmp_path / "run", template="{q}:{user.full_name}", gold="user.home.zip")
    assert results["text"].to_pylist() == ["a:Ann", "b:", None]
    assert results["gold"].to_pylist() == ["1.5", "2", None]
    assert results.column_names[-3:] == ["correct", "q", "User"]
    with pytest.raises(UsageError, match="there is no column 'user"):
        ask(Echo(), file, tmp_path / "other", template="{user.full_name} {user.age}")


def test_the_next_run_takes_fields_of_what_the_results_hold_as_json_text(tmp_path):
    file = tmp_path / "rows.jsonl"
    file.write_text(json.dumps({"q": '{"price": 1.5}', "user": {"name": "Ann"}}))
    ask(Echo(), file, tmp_path / "first", template="{q}", json_schema={"type": "object"})
    second = ask(Echo(), tmp_path / "first", tmp_path / "second", template="{user.name} pays {parsed.price}")
    assert second["text"].to_pylist() == ["Ann pays 1.5"]


@pytest.mark.parametrize("width", [np.float16, np.float32])
def test_a_narrow_float_is_sent_with_its_own_digits(tmp_path, width):
    numbers = pa.array(np.array([9, 0.1, 0.7], width))
    lists = pa.ListArray.from_arrays([0, 1, 3, 3], numbers, mask=pa.array([False, False, True]))
    table = pa.table({"number": numbers, "inner": pa.StructArray.from_arrays([lists], ["list"])}).slice(1)
    results = ask(Echo(), table, tmp_path / "arrow", template="{number} {inner}")
    assert results["text"].to_pylist() == ['0.1 {"list": [0.1, 0.7]}', '0.7 {"list": null}']
    assert results["number"].type == numbers.type

    frame = pd.DataFrame({"mixed": [np.array([0.1, 0.7], width), "none"]})
    assert ask(Echo(), frame, tmp_path / "numpy", template="{mixed}")["text"].to_pylist() == ["[0.1, 0.7]", "none"]


@pytest.mark.parametrize("form", ["dataset", "parquet"])
def test_a_class_label_is_sent_and_scored_as_its_name(tmp_path, form):
    datasets = import_module("datasets")
    label = datasets.ClassLabel(names=["bad", "good"])
    features = {"q": datasets.Value("string"), "label": label, "spans": datasets.List({"tag": label})}
    columns = {"q": ["good", "good", "bad"], "label": [1, 0, -1], "spans": [[{"tag": 0}], [], None]}
    source = datasets.Dataset.from_dict(columns, datasets.Features(features))
    if form == "parquet":
        source.to_parquet(tmp_path / "train.parquet")
        source = tmp_path / "train.parquet"

    shown = ask(Echo(), source, tmp_path / "shown", template="{q}:{label}:{spans}")
    assert shown["text"].to_pylist() == ['good:good:[{"tag": "bad"}]', "good:bad:[]", "bad::"]
    scored = ask(Echo(), source, tmp_path / "scored", template="{q}", gold="label")
    assert scored["correct"].to_pylist() == [True, False, None]
    assert scored["label"].to_pylist() == ["good", "bad", None]
