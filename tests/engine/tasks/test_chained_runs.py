"""One run's results as the next one's input."""

import pandas as pd
import pyarrow as pa
import pytest
from asking import Echo, ask

from fanshot.engine import Item, Request, Row, Study, open_run, run_study

SCHEMA = {"type": "object", "properties": {"product": {"type": "string"}}}
ROWS = [{"id": 7, "q": '{"product": "pen"}', "right": "x"}, {"id": 8, "q": "no JSON", "right": "y"}]


@pytest.mark.parametrize("columns", [["parsed", "q"], ["id", "model", "key", "status", "finish_reason", "parsed", "q"]])
def test_a_row_with_no_parsed_value_is_an_error(tmp_path, columns):
    first = ask(Echo(), ROWS, tmp_path / "first", template="{q}", json_schema=SCHEMA).to_pandas()
    first["status"] = "ok"
    second = ask(model := Echo(), first[columns], tmp_path / "second", template="Is {parsed.product} in {q}?")
    assert second["status"].to_pylist() == ["ok", "error"]
    assert model.prompts == ['Is pen in {"product": "pen"}?']


@pytest.mark.parametrize("form", ["folder", "first.csv"])
def test_a_judge_does_not_inherit_the_earlier_models_scores(tmp_path, form):
    ask(Echo(), ROWS, tmp_path / "folder", template="{q}", json_schema=SCHEMA, gold="right")
    open_run(tmp_path / "folder").export(tmp_path / "first.csv")
    judged = ask(Echo("judge"), tmp_path / form, tmp_path / "judge", template="Is {text} the same as {gold}?")
    names = {name.partition(".")[0] for name in judged.column_names}
    assert not names & {"gold", "predicted", "correct", "parsed"}
    assert {"input_gold", "input_predicted", "input_correct", "input_parsed", "right"} <= names
    assert judged["input_gold"].to_pylist() == ["x", "y"]


def test_a_tables_own_gold_column_keeps_its_name_and_its_ids_their_type_down_a_chain(tmp_path):
    frame = pd.DataFrame({"id": [7, 8], "prompt": ["a", "b"], "gold": ["x", "y"]})
    assert ask(Echo(), frame, tmp_path / "first")["gold"].to_pylist() == ["x", "y"]
    second = ask(Echo(), tmp_path / "first", tmp_path / "second", template="{text}!")
    assert second.to_pandas().merge(frame, on="id")["text"].tolist() == ["a!", "b!"]


@pytest.mark.parametrize("name", ["first", "first/results.parquet"])
def test_a_killed_run_is_read_from_its_journal(tmp_path, name):
    table = tmp_path / "first" / "results.parquet"

    class Watcher(Echo):
        async def start(self):
            self.table_at_the_start = table.read_bytes()

    ask(first := Watcher(), ["a", "b"], tmp_path / "first")
    table.write_bytes(first.table_at_the_start)  # As a kill leaves it.
    second = ask(Echo(), tmp_path / name, tmp_path / "second", template="{text}!")
    assert second["text"].to_pylist() == ["a!", "b!"]


def test_a_judge_does_not_inherit_what_ones_own_study_made_of_the_replies(tmp_path):
    async def solve(item, model):
        return [Row(await model.complete(item.request), {"sure": True})]

    study = Study("doubt", solve, [pa.field("topic", pa.string()), pa.field("sure", pa.bool_())])
    run_study(Echo(), study, [Item("a", Request("Why?"), {"topic": "tides"})], out=tmp_path / "first", progress=False)
    judged = ask(Echo("judge"), tmp_path / "first", tmp_path / "judge", template="{topic} {sure}")
    assert judged["text"].to_pylist() == ["tides true"]
    assert judged.column_names[-2:] == ["topic", "input_sure"]
