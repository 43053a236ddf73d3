"""Frames in and typed columns out, one run into the next, and the files and options around them."""

import csv
import json
import os
import zipfile
from typing import Literal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest
from asking import Echo, ask
from commands import fanshot, invoke, start, write_prompts
from scripted import Scripted, rows_in

from fanshot.backends import load
from fanshot.engine import Reply, UsageError, open_run


class Part(pydantic.BaseModel):
    name: str
    parts: "list[Part]" = []


class Ticket(pydantic.BaseModel):
    kind: Literal["bug", "wish"]
    urgent: bool
    count: int | None
    price: float
    part: Part
    either: int | str


TICKET = {"kind": "bug", "urgent": True, "count": 2.0, "price": 3, "part": {"name": "a", "parts": []}, "either": "7"}


def test_a_frame_comes_back_in_order_with_typed_replies(tmp_path):
    texts = [json.dumps(TICKET), None, "no JSON", json.dumps(TICKET | {"count": None, "either": 7})]
    frame = pd.DataFrame({"body": texts, "day": pd.to_datetime(["2026-01-02", None, None, None])}, index=[9, 3, 5, 1])
    back = ask(Echo(), frame, tmp_path / "run", template="{body}", system="Be brief.", json_schema=Ticket)
    assert back["status"].to_pylist() == ["ok", "error", "unusable", "ok"]
    assert back["parsed"].to_pylist() == [TICKET | {"either": '"7"'}, None, None, TICKET | {"count": None}]
    assert [str(field.type) for field in back["parsed"].type][:4] == ["string", "bool", "int64", "double"]
    assert back.to_pandas()["day"].tolist()[0] == frame["day"][9]

    open_run(tmp_path / "run").export(tmp_path / "out.csv")
    first = next(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert (first["parsed.urgent"], first["parsed.part.name"], "parsed" in first) == ("True", "a", False)


@pytest.mark.parametrize("form", ["table", "run", "folder", "csv"])
def test_results_are_the_next_runs_input(tmp_path, form):
    rows = [{"id": "a", "prompt": json.dumps(TICKET)}, {"id": "b", "prompt": "no JSON"}]
    table = ask([Echo("one"), Echo("two")], rows, tmp_path / "first", json_schema=Ticket, samples=2)
    (run := open_run(tmp_path / "first")).export(tmp_path / "first.csv")
    source = {"table": table, "run": run, "folder": run.path, "csv": tmp_path / "first.csv"}[form]
    second = ask(Echo(), source, tmp_path / "second", template="Mend the {parsed.kind}{parsed.part.name}.")
    assert second["id"].to_pylist()[:4] == ["a/one/0", "a/one/1", "b/one/0", "b/one/1"]
    assert second["text"].to_pylist() == ["Mend the buga.", "Mend the buga.", None, None] * 2
    assert second["input_id"].to_pylist() == list("aabbaabb")
    assert "status is unusable" in second["error"][2].as_py()


def test_a_run_cannot_replace_its_own_input(tmp_path):
    ask(Echo(), ["a"], tmp_path)
    with pytest.raises(UsageError, match="is an input"):
        ask(Echo(), tmp_path, tmp_path, template="{text}!")


def test_the_parts_of_an_input_never_include_what_the_run_writes(tmp_path):
    pq.write_table(pa.table({"prompt": ["a"]}), tmp_path / "part.parquet")
    for source in (tmp_path, tmp_path / "**/*.parquet") * 2:
        assert len(ask(Echo(), source, tmp_path / "run")) == 1
        with pytest.raises(UsageError, match="would be read as part of the input"):
            ask(Echo(), source, tmp_path / "run", output=tmp_path / "answers.parquet")


def test_a_reply_that_a_csv_guards_is_passed_on_as_it_was(tmp_path):
    replies = ["- one", "=1", "a\n=b", "'quoted'", "-1"]
    ask(Echo(), replies, tmp_path / "first", output=tmp_path / "first.csv")
    assert ask(Echo(), tmp_path / "first.csv", tmp_path / "second", template="{text}")["text"].to_pylist() == replies


def test_a_frames_cells_enter_a_prompt_as_they_are(tmp_path):
    columns = {
        "id": [101, 102],
        "facts": [{"x": 1}, {"y": [2]}],
        "mixed": [1, "z"],
        7: pd.PeriodIndex(["2026-01", None], freq="M"),
    }
    table = ask(Echo(), pd.DataFrame(columns).set_index("id"), tmp_path, template="{facts} {mixed} {7}")
    assert table.select(["id", "text"]).to_pydict() == {
        "id": [101, 102],
        "text": ['{"x": 1} 1 2026-01', '{"y": [2]} z '],
    }


def test_one_rows_schema_gains_no_field_of_anothers(tmp_path):
    schemas = [{"type": "object", "properties": {name: {"type": "string"}}} for name in "ab"]
    ask(model := Echo(), pa.table({"prompt": ["{}", "{}"], "json_schema": schemas}), tmp_path)
    assert [json.loads(call.request.json_schema) for call in model.calls] == schemas


@pytest.mark.parametrize(
    ("reply", "gold", "is_right"),
    [
        ("It is 5, then", "5", True),
        ("It is -$5", "5", False),
        ("It is -$5", "-5", True),
        ("It is 0.00001", 1e-5, True),
        ("It is 7", "3 + 4, as in\n#### 7", True),
        ("It is **Paris**.", ["Lutetia", "paris"], True),
        ("It is 007", "7", False),
    ],
)
def test_an_answer_is_compared_by_its_meaning(tmp_path, reply, gold, is_right):
    table = ask(Echo(), [{"prompt": reply, "gold": gold}], tmp_path, gold="gold", extract=r"is (\S+)")
    assert table["correct"].to_pylist() == [is_right]


def test_a_list_takes_the_options_of_the_command(tmp_path):
    table = ask(model := Echo(), ["a", [{"role": "user", "content": "b"}]], tmp_path, system="Hi.", samples=2)
    assert list(zip(table["text"].to_pylist(), table["sample"].to_pylist(), strict=True)) == [
        ("a", 0),
        ("a", 1),
        ("b", 0),
        ("b", 1),
    ]
    assert {(call.request.messages[0].text, call.request.temperature) for call in model.calls} == {("Hi.", 1)}


def test_a_limit_tries_the_first_rows_and_the_output_is_replaced_only_if_it_is_ours(tmp_path, monkeypatch):
    monkeypatch.setenv("SCRIPTED_LOG", str(log := tmp_path / "log"))
    file, output = write_prompts(tmp_path / "p.jsonl", list("abcde")), tmp_path / "out.jsonl"
    command = ["run", file, "--model", "scripted:toy", "--out", tmp_path / "run", "-o", output]
    for limit, rows in ((["--limit", 2], 2), ([], 5)):
        assert invoke(*command, *limit) == 0
        assert len(output.read_text().splitlines()) == sum(len(word) == 64 for word in log.read_text().split()) == rows
    output.write_text("My notes")
    with pytest.raises(UsageError, match="not what this run last wrote"):
        invoke(*command)
    assert output.read_text() == "My notes"


def test_a_blank_cell_costs_its_row_and_a_total_is_named(tmp_path, caplog):
    (file := tmp_path / "t.csv").write_text("name,prompt\nAda,Hello\nBo,\nTotal:,2\n")
    [plan] = ask(Echo(), file, tmp_path / "run", dry_run=True)["models"]
    assert (plan["requests"], list(plan["errors"])) == (2, ["2"])
    assert "line 4 says 'Total:'" in caplog.text
    assert ask(Echo(), file, tmp_path / "run")["status"].to_pylist() == ["ok", "error", "ok"]


def test_parts_may_differ_in_their_columns_and_take_some_from_their_folders(tmp_path):
    parts = {"year=2025": {"prompt": ["a"], "n": [None]}, "year=2026%2F1": {"n": [2], "prompt": ["b"], "new": [True]}}
    for folder, columns in parts.items():
        (tmp_path / "data" / folder).mkdir(parents=True)
        pq.write_table(pa.table(columns), tmp_path / "data" / folder / "0000")
    rows = ask(Echo(), tmp_path / "data", tmp_path / "run").select(["text", "n", "new", "year"]).to_pylist()
    assert [list(row.values()) for row in rows] == [["a", None, None, "2025"], ["b", 2, True, "2026/1"]]


def test_packed_files_that_cannot_be_read_say_why(tmp_path):
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        archive.writestr("a.csv", "prompt\na")
        archive.writestr("b.csv", "prompt\nb")
    (tmp_path / "cut.zst").write_bytes(
        pa.compress(b"prompt\n" + os.urandom(999).hex().encode(), "zstd", asbytes=True)[:-9]
    )
    for name, cause in {"two.zip": "holds 'a.csv', 'b.csv'", "cut.zst": "Truncated", "*.csv": "does not exist"}.items():
        with pytest.raises(UsageError, match=cause):
            ask(Echo(), tmp_path / name, tmp_path / "run")


class Solver(Scripted):
    """A prompt lists the answers of its samples. The model named `poor` answers 0 to all."""

    async def complete(self, call):
        answer = call.request.messages[-1].text.split()[call.request.sample or 0]
        if answer == "FAIL":
            raise ValueError("asked to fail")
        return Reply(f"First 5, so {0 if self.identity['name'] == 'poor' else answer}.", "stop")


def test_a_benchmark_is_scored_by_a_vote_and_two_models_are_compared(tmp_path):
    cases = {
        "7 8 8": "8",
        "1,000 3 1000.0": "Work\nit out, so 1000",
        "? ? 4": "4",
        "2 3 ?": "3",
        "? ? ?": "1",
        "1 1 FAIL": "1",
        "9 9 9": None,
    }
    cases |= {f"{n} {n} 0": str(n) for n in range(10, 14)}
    rows = [{"prompt": prompt, "answer": answer} for prompt, answer in cases.items()]
    ask([Solver("good"), Solver("poor")], rows, tmp_path, gold="answer", extract=r"so ([\d,.]*\d)", samples=3)
    status = open_run(tmp_path).status()
    good, poor = status["cells"]
    assert [good[name] for name in ("questions", "scored", "correct", "unintelligible")] == [10, 9, 7, 6]
    assert (good["sample_accuracy"], poor["correct"]) == (14 / 27, 0)
    assert good["interval"] == pytest.approx((0.4526, 0.9368), abs=1e-4)
    [pair] = status["comparisons"]
    assert (pair["only_first"], pair["only_second"], pair["p_value"]) == (7, 0, pytest.approx(2 / 2**7))
    assert "good is more accurate than poor" in open_run(tmp_path).report().read_text()
    assert "leaves out 1 of 10 questions" in fanshot("status", tmp_path).stdout


def test_scoring_can_be_added_to_a_finished_run_and_resumed(tmp_path, monkeypatch):
    monkeypatch.setenv("SCRIPTED_LOG", str(log := tmp_path / "log"))
    (file := tmp_path / "t.csv").write_text("prompt,gold\na,0\nb,1\nc,1\n")
    command = ["run", file, "--model", "scripted:toy", "--out", tmp_path / "run"]
    invoke(*command)
    asked = log.read_text()
    assert invoke(*command, "--gold", "gold", "--extract", r"\d$") == invoke("resume", tmp_path / "run") == 0
    assert all(row["correct"] == (row["text"][-1] == row["gold"]) for row in rows_in(tmp_path / "run"))
    assert log.read_text() == asked


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("openai/gpt-6-luna", "write openai:gpt-6-luna"),
        ("hf:https://huggingface.co/Qwen/Qwen3-4B/tree/main", "hf:Qwen/Qwen3-4B"),
        ("http://localhost:8000/v1", "goes in --base-url"),
        ("ollama:llama3", "--base-url http://localhost:11434/v1"),
        ("antropic:claude-haiku-5-5", "did you mean 'anthropic'"),
        ("hf:model.gguf", "is one file"),
    ],
)
def test_a_wrong_model_name_says_what_is_wrong(name, cause):
    with pytest.raises(UsageError, match=cause):
        load(name)


@pytest.mark.parametrize("options", [[], ["--json"], ["--help"]])
def test_a_closed_pipe_is_no_error(tmp_path, options):
    file = write_prompts(tmp_path / "p.jsonl", ["a"])
    process = start("run", file, "--model", "scripted:toy", *options, cwd=tmp_path)
    process.stdout.close()
    errors = process.stderr.read()
    process.stderr.close()
    assert (process.wait(), "Error" in errors) == (0, False)


def test_help_is_grouped_and_breaks_no_word():
    wide, narrow = (fanshot("classify", "--help", env={"COLUMNS": columns}).stdout for columns in ("80", "52"))
    assert wide != narrow
    assert wide.split() == narrow.split()
    assert wide.index("Hosted models:") < wide.index("--budget") < wide.index("Local models:") < wide.index("--device")
