"""One damaged row costs that row. Only a fault of the whole file refuses it."""

import gzip
import io
import json
import os
import threading
import zipfile
from random import Random

import openpyxl
import pyarrow as pa
import pytest
import xlsxwriter
from asking import Echo, ask

from fanshot.engine import UsageError, open_run
from fanshot.engine.tables import files

PACKINGS = {
    "": lambda content: content,
    ".gz": gzip.compress,
    ".zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    ".zip": lambda content: zipped(content),
}
BAD_JSON_ROWS = {
    b'{"id": 90, "prompt": "cut o': "not valid JSON",
    b'{"id": 90, "prompt": oops}': "not valid JSON",
    b'{"id": 90, "text": "no prompt"}': 'no "prompt"',
    b'{"id": 90, "prompt": "\\ud83d"}': "half a surrogate pair",
    b'{"id": 90, "prompt": "caf\xe9"}': "not UTF-8",
    b'{"id": 90, "prompt": "a", "prompt": "b"}': "appears twice",
    b'{"id": 90, "prompt": "a", "PROMPT": "b"}': "appears twice",
    b'{"id": 90, "prompt": {"a": 1}}': "must be text",
    b'{"id": 90, "prompt": "a", "max_tokens": "many"}': "whole number",
    b'{"id": 90, "prompt": "a", "stop": [["x"]]}': "must be text",
    b'{"id": 90, "prompt": "a", "json_schema": 7}': "JSON object",
    b'{"id": 90, "messages": [{"role": "user", "content": "a", "tool_calls": 7}]}': "message 1",
    b'{"id": 90, "prompt": ' + b"[" * 150 + b"]" * 150 + b"}": "nested more than",
    b'{"id": 90, "prompt": ' + b"[" * 50_000 + b"}": "nested more than",
    b'"only text"': "must be an object",
}
BAD_LINES = {
    b"[1, 2]": "must be an object",
    b"[INFO] a line of a log,": "not valid JSON",
    b"Traceback (most recent call last):": "not valid JSON",
    b"{": "not valid JSON",
    b"\0\0\0\0": "not UTF-8",
}
BAD_CSV_ROWS = {
    b"90,a, b,c": "more cells than the header",
    b"90,a": "2 of the header's 3 cells",
    b'90,"never closed,c': "quote is misplaced",
    b'90,"a"b,c': "quote is misplaced",
    b"90,caf\xe9,c": "not UTF-8",
    b"90,,c": "prompt is empty",
}


def zipped(content):
    with zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows", content)
    return sink.getvalue()


def json_row(number):
    return json.dumps({"id": number, "prompt": f"row {number}"}).encode()


FORMS = {
    "jsonl": (json_row, b"\n".join, BAD_JSON_ROWS | BAD_LINES),
    "json": (json_row, lambda rows: b"[\n  " + b",\n  ".join(rows) + b"\n]\n", BAD_JSON_ROWS),
    "csv": (lambda n: b'%d,"row %d",c' % (n, n), lambda rows: b"\r\n".join([b"id,prompt,note", *rows]), BAD_CSV_ROWS),
}


@pytest.mark.parametrize(
    ("form", "damaged", "cause"),
    [(form, *case) for form, (_, _, cases) in FORMS.items() for case in cases.items()],
    ids=lambda value: repr(value)[:40],
)
def test_one_damaged_row_costs_that_row(tmp_path, form, damaged, cause):
    good_row, joined, _ = FORMS[form]
    dice = Random(damaged)
    position = 0 if damaged in BAD_LINES else dice.randrange(5)
    packing = dice.choice(list(PACKINGS))
    rows = [good_row(number) for number in range(1, 5)]
    rows.insert(position, damaged)
    path = tmp_path / f"rows{packing}"
    path.write_bytes(PACKINGS[packing](joined(rows)))

    results = ask(model := Echo(), path, tmp_path / "run").to_pylist()
    bad = results.pop(position)
    assert bad["status"] == "error"
    assert cause in bad["error"]
    assert [(str(row["id"]), row["text"]) for row in results] == [(f"{n}", f"row {n}") for n in range(1, 5)]
    assert len(model.calls) == 4


def saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    return tmp_path / name


def test_json_lines_are_known_though_the_first_looks_like_a_list_and_another_is_cut(tmp_path):
    lines = b'["x"]\n{"prompt": "a"}\n{"prompt": \n{"prompt": "b"}\n'
    results = ask(Echo(), saved(tmp_path, "t.jsonl", lines), tmp_path / "run")
    assert results["text"].to_pylist() == [None, "a", None, "b"]


def test_damage_in_a_cell_that_is_not_sent_costs_nothing(tmp_path):
    lines = (
        b'{"prompt": "a", "note": "x\\ud83d", "\\udc00": 1}\n{"prompt": "b", "note": ' + b"[" * 150 + b"]" * 150 + b"}"
    )
    results = ask(Echo(), saved(tmp_path, "t.jsonl", lines), tmp_path / "run")
    assert results.select(["text", "note"]).to_pydict() == {"text": ["a", "b"], "note": ["x\\ud83d", ""]}


def test_a_row_that_lacks_a_templates_key_is_an_error_and_one_that_lacks_its_gold_is_asked(tmp_path):
    lines = b'{"a": "1"}\n{"a": "1", "b": "2", "right": "12"}\n{"a": "3", "b": "4"}'
    results = ask(Echo(), saved(tmp_path, "t.jsonl", lines), tmp_path / "run", template="{a}{b}", gold="right")
    assert results["status"].to_pylist() == ["error", "ok", "ok"]
    assert results["correct"].to_pylist() == [None, True, None]


def test_a_repeated_id_costs_the_later_row_and_a_blank_one_costs_nothing(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    rows = b"id,prompt\n,a\n1,b\n1,c\nx\ty,d\n" + b"".join(b"p%d,%s\n" % (n, b"long " * 2000) for n in range(3))
    threading.Thread(target=pipe.write_bytes, args=[rows]).start()
    results = ask(Echo(), pipe, tmp_path / "run")
    assert results["id"].to_pylist() == ["1 (line 2)", "1", "1 (line 4)", "x\\ty", "p0", "p1", "p2"]
    assert results["status"].to_pylist() == ["ok", "ok", "error", *["ok"] * 4]


def test_a_ragged_row_does_not_change_how_the_quotes_of_other_rows_are_read(tmp_path):
    rows = b'prompt\tn\n"Great" he said\t1\nragged\n"Opens\t2\nand closes"\t3\n'
    results = ask(Echo(), saved(tmp_path, "t.tsv", rows), tmp_path / "run")
    assert results["text"].to_pylist() == ['"Great" he said', None, '"Opens', 'and closes"']


def test_a_formula_that_was_never_computed_costs_the_row_that_needs_it(tmp_path):
    book = openpyxl.Workbook()
    for row in (["prompt", "sum"], ["a", "=1+1"], ["=A2", 2]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    results = ask(Echo(), tmp_path / "t.xlsx", tmp_path / "run")
    assert results["text"].to_pylist() == ["a", None]
    assert "A3 is a formula that was never computed" in results["error"][1].as_py()


def test_a_damaged_row_does_not_cost_the_others_their_parsed_values(tmp_path):
    row = {"prompt": '{"n": 1}', "json_schema": {"type": "object", "properties": {"n": {"type": "integer"}}}}
    results = ask(Echo(), [row, row | {"prompt": ""}], tmp_path / "run", limit=9)
    assert results["parsed"].to_pylist() == [{"n": 1}, None]


def test_a_file_in_another_encoding_is_refused_whole(tmp_path):
    path = saved(tmp_path, "t.csv", "prompt\nplain\ncafé\nGröße\n".encode("cp1252"))
    with pytest.raises(UsageError, match=r"line 3: this is not UTF-8 text.*--encoding"):
        ask(Echo(), path, tmp_path / "run")


@pytest.mark.parametrize("packing", [".gz", ".zst", ".zip"])
def test_a_line_past_the_limit_is_refused_without_being_unpacked_to_disk(tmp_path, monkeypatch, packing):
    monkeypatch.setattr(files, "MAX_LINE_CHARS", 1000)
    monkeypatch.setattr(files, "scratch_folder", lambda: str(tmp_path / "no room"))
    path = saved(tmp_path, f"t.jsonl{packing}", PACKINGS[packing](b"a" * 1_000_000))
    with pytest.raises(UsageError, match="line 1: it is over 1,000 characters long"):
        ask(Echo(), path, tmp_path / "run")


@pytest.mark.parametrize(
    ("start", "filler", "cause"), [(b"PAR1", b"a", "unpacks to over"), (b"", b"\n", "blank lines")]
)
def test_other_packed_floods_are_refused(tmp_path, start, filler, cause):
    content = PACKINGS[".zst"](start) + PACKINGS[".zst"](filler * (1 << 20)) * 100
    with pytest.raises(UsageError, match=cause):
        ask(Echo(), saved(tmp_path, "t.zst", content), tmp_path / "run")


@pytest.fixture
def filtered_sheet(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["prompt", "a", "filtered out", "no height", "d"])
        sheet.write_column(0, 1, ["system", *["a private note"] * 4])
        sheet.set_row(2, options={"hidden": True})
        sheet.set_row(3, 0)
        sheet.set_column(1, 1, options={"hidden": True})
        draft = book.add_worksheet()
        draft.write_column(0, 0, ["prompt", "a draft"])
        draft.hide()
    return tmp_path / "t.xlsx"


def test_what_a_sheet_hides_is_not_sent(filtered_sheet, tmp_path):
    results = ask(model := Echo(), filtered_sheet, tmp_path / "run")
    assert [[message.text for message in call.request.messages] for call in model.calls] == [["a"], ["d"]]
    assert results["id"].to_pylist() == ["1", "4"]
    assert open_run(tmp_path / "run").status()["complete"]


def test_what_a_sheet_hides_is_sent_when_it_is_asked_for(filtered_sheet, tmp_path):
    ask(model := Echo(), filtered_sheet, tmp_path / "run", include_hidden=True)
    assert model.prompts == ["a", "d", "filtered out", "no height"]
    assert model.calls[0].request.messages[0].text == "a private note"


def test_a_row_whose_cells_are_all_empty_names_them(tmp_path):
    rows = [{"a": "x", "b": "y", "c": "z"}, {"a": "", "b": "", "c": ""}]
    errors = ask(Echo(), rows, tmp_path, template="{a} {b} {c}")["error"].to_pylist()
    assert errors == [None, "The row cannot be asked: 'a', 'b' and 'c' are empty; fill them in, or remove the row."]
