import csv
import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pytest
from commands import fanshot, start
from openai.types.chat import ChatCompletion
from scripted import Scripted, rows_in

from fanshot.engine import UsageError, open_run, run_prompts
from fanshot.engine.tables.writers import write_delimited

CELLS = ["=1+1", " @SUM(A1)", "-1", "007", "é\u2028\x1b", "#N/A", "x" * 40_000]


def export(folder, out, form=None, model=None, overwrite=False):
    open_run(folder).export(out, format=form, model=model, overwrite=overwrite)
    return out


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """From a gzipped table on standard input."""
    path = tmp_path_factory.mktemp("export")
    (path / "in").write_bytes(gzip.compress("\n".join(["Note;=head", *(f"{cell};1" for cell in CELLS)]).encode()))
    with (path / "in").open() as piped:
        fanshot("run", "-", "--template", "Read {note}", "--model", "scripted:toy", cwd=path, stdin=piped)
    return path / "runs/stdin"


def test_no_cell_of_a_csv_is_a_formula(folder, tmp_path):
    with export(folder, tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header[:6] == ["id", "Note", "'=head", "sample", "text", "status"]
    assert [row[1] for row in rows] == ["'=1+1", "' @SUM(A1)", *CELLS[2:]]


def test_no_other_separator_makes_a_formula():
    write_delimited(iter([pa.record_batch({"a": ["see;=1+1\n@SUM(A1)\n- a bullet, -5"]})]), sink := io.BytesIO(), ",")
    assert sink.getvalue().decode() == "a\r\n\"see;'=1+1\n'@SUM(A1)\n- a bullet, -5\"\r\n"


def test_a_workbook_holds_text_as_text(folder, tmp_path, caplog):
    _, *rows = openpyxl.load_workbook(export(folder, tmp_path / "out.xlsx")).active.iter_rows()
    assert {row[1].data_type for row in rows} == {"s"}
    assert [row[1].value for row in rows[:4]] == CELLS[:4]
    assert (len(rows[-1][1].value), rows[0][3].value) == (32_767, 0)
    assert "are cut: 1" in caplog.text


def test_json_lines_are_the_rows_exactly(folder, tmp_path):
    lines = gzip.decompress(export(folder, tmp_path / "out.jsonl.gz").read_bytes()).decode().splitlines()
    assert list(map(json.loads, lines)) == rows_in(folder)


def test_nothing_is_overwritten_unasked_and_no_part_of_a_run_ever(folder, tmp_path):
    (mine := tmp_path / "mine.csv").write_text("precious")
    with pytest.raises(UsageError, match="give --overwrite"):
        export(folder, mine)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]
    assert export(folder, mine, overwrite=True).read_bytes() == export(folder, mine).read_bytes() != b"precious"
    for part in (folder / "run.json", folder / "results.parquet", *folder.glob("journal/*"), *folder.glob("items/*")):
        with pytest.raises(UsageError, match="is part of the run"):
            export(folder, part, "csv", overwrite=True)
    with pytest.raises(UsageError, match="implies no format"):
        export(folder, tmp_path / "out.xls")


def test_a_reader_that_leaves_early_is_no_error(folder):
    process = start("export", folder)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)


def test_a_batch_file_comes_back_as_its_output_file(tmp_path):
    asked = {"a": ("Hi", {}), "b": ("Hi", {"n": 2, "temperature": 1}), "c": ("FAIL", {}), "d": ("long " * 1200, {})}
    lines = (
        {"custom_id": name, "body": {"messages": [{"role": "user", "content": text}], **more}}
        for name, (text, more) in asked.items()
    )
    (tmp_path / "batch.jsonl").write_text("\n".join(map(json.dumps, lines)))
    fanshot("run", "batch.jsonl", "--model", "scripted:toy", "--max-model-len", 1000, cwd=tmp_path, code=3)
    result = fanshot("export", "runs/batch", cwd=tmp_path)
    assert "1 error, 1 context_overflow" in result.stderr
    output = {line["custom_id"]: line for line in map(json.loads, result.stdout.splitlines())}
    assert [line["response"]["status_code"] for line in output.values()] == [200, 200, 500, 400]
    bodies = [ChatCompletion.model_validate(output[name]["response"]["body"], strict=True) for name in "ab"]
    texts = [choice.message.content for body in bodies for choice in body.choices]
    assert texts == [row["text"] for row in rows_in(tmp_path / "runs/batch")[:3]]
    assert (bodies[1].model, bodies[1].usage.prompt_tokens, bodies[1].usage.total_tokens) == ("toy", 1, 3)
    assert (output["a"]["error"], output["d"]["error"]["code"]) == (None, "context_length_exceeded")


def test_a_batch_output_is_one_models(tmp_path):
    run_prompts([Scripted(), Scripted("other")], ["a"], out=tmp_path / "run")
    with pytest.raises(UsageError, match="name it, like --model toy"):
        export(tmp_path / "run", tmp_path / "out.jsonl", "openai")
    [line] = export(tmp_path / "run", tmp_path / "out.jsonl", "openai", "other").read_text().splitlines()
    assert (
        json.loads(line)["response"]["body"]["choices"][0]["message"]["content"] == rows_in(tmp_path / "run")[1]["text"]
    )
