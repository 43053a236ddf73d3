import gzip
import os
import threading
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from fanshot.engine import UsageError
from fanshot.engine.tables import files, open_table, workbook


def saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


def columns_of(path, leave_out):
    return pa.Table.from_batches(open_table(path, ["text"]).columns(leave_out).batches())


def cells(path):
    return [record.cells for record in open_table(path, ["text"]).records()]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("sep=;\ntext;n\na, b;1\n", ["a, b"]),
        ('text\nyes, and; no\n"two\nlines"\n', ["yes, and; no", "two\nlines"]),
        ('n, text\n1, "a, b"\n', ["a, b"]),
        ("n,text\n1, a \n", [" a "]),
        ('text\tn\n"Great" he said\t1\n', ['"Great" he said']),
        ('text\tn\n"Opens\t1\nand closes"\t2\n', ['"Opens', 'and closes"']),
        ("Weekly export;;\n;;\ntext;n;\na;1;\n;;\nb;2\n", ["a", "b"]),
        ("Project,Alpha\nDate,today\n\nn,text\n1,a\n", ["a"]),
        ('{"text": {"0": "a", "1": "b"}, "n": {"0": 1, "1": 2}}', ["a", "b"]),
        ('{"text": ["a", "b"]}', ["a", "b"]),
        ('"Free\ntext",text\na,b\n', ["b"]),
        (f"text\n{'long ' * 50_000}\n", ["long " * 50_000]),
    ],
    ids=lambda value: "",
)
def test_files_as_people_write_them(tmp_path, content, texts):
    assert [row["text"] for row in cells(saved(tmp_path, "t", content))] == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "has no rows; it needs the column 'text'"),
        ("t.csv", "text,n\n,\n", "has no rows"),
        ("t.csv", "Title\nid;txet\n1;a\n", r"line 2: there is no column 'text' \('txet' is the nearest"),
        ("t.csv", "id;body\n1;a, b, c\n", r"line 1: there is no column 'text' \(it has 'id', 'body'"),
        ("t.csv", "id,kind\n1,text\n2,text\n", "line 1: there is no column 'text'.* needs a blank row"),
        ("t.tsv", 'text\tn\n"Say ""hi"""\t1\n2\t"cut off', "line 3: a quote is misplaced"),
        ("t.csv", "text,Text \na,b\n", "line 1: the column 'text' appears twice"),
        ("t.csv", "text,n\na,b,1\n", "line 2: it has more cells than the header"),
        ("t.csv", 'text,n\n"a\nb",1\nbroken\nline,2\n', r"line 4 \(row 3\): it has 1 of the header's 2 cells"),
        ("t.csv", 'text,n\na,1\n"b,2\nc,3\n', "line 3: a quote is misplaced"),
        ("t.csv", ("text\n" + "Привет").encode("cp1251"), "line 2: this is not UTF-8 text.* --encoding"),
        ("t.csv", "text\ncafé\n".encode() + b"caf\xe9\n", "line 3: this is not UTF-8"),
        ("t.csv", b"text\ncaf\xe9\n" + "café\n".encode(), "line 2: this is not UTF-8"),
        ("t.csv", b"text\na\0\0\0", "line 2: this is not UTF-8 text"),
        ("t.csv", "text\nab".encode("utf-16")[:-1], "is cut off or damaged"),
        ("t.csv.gz", gzip.compress(b"text\na\n")[:-5], "is cut off or damaged"),
        ("t.jsonl", '{"text": "a"}\n{"text": "b"\n', "line 2: not valid JSON"),
        ("t.jsonl", '{"text": "a"} {"text": "b"}\n', "line 1: not valid JSON"),
        ("t.jsonl", '{"text": "a"}\n["x"]\n', "line 2: a row must be an object"),
        ("t.jsonl", '{"text": "a"}\n\n{"txet": "b"}\n', "line 3: there is no column 'text'"),
        ("t.jsonl", '{"text": "a", "text": "b"}', "line 1: the field 'text' appears twice"),
        ("t.jsonl", '{"text": "a", "TEXT": "b"}', "line 1: the column 'text' appears twice"),
        ("t.jsonl", '{"text": "a", "n": ["\\ud83d"]}', "line 1: the text holds half a surrogate pair"),
        ("t.jsonl", '{"text": ' + "[" * 101 + "]" * 101 + "}", "line 1: the JSON is nested more than 100 deep"),
        ("t.json", "[" * 100_000, "line 1: the JSON is nested more than 100 deep"),
        ("t.json", '[\n{"text": "a"},\n{"text": oops}\n]', "line 3: not valid JSON"),
        ("t.json", '[\n{"text": "a"},\n', "line 3: .*the list is not closed"),
        ("t.json", '[{"text": "a"}, {"n": 1}]', "row 2: there is no column 'text'"),
        ("t.jsonl", '{"text": "a"}\n' + " " * 200_001, "line 2: it is over 200,000 characters long"),
        ("t.parquet", b"PAR1 and no more", "cannot be read as Parquet"),
        ("t.xlsx", b"PK\x03\x04 and no more", "is damaged or is not an xlsx workbook"),
        ("t.xls", b"\xd0\xcf\x11\xe0", "is an old or a locked workbook"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_file_and_line(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(files, "MAX_LINE_CHARS", 200_000)
    with pytest.raises(UsageError, match=f"{name}.* {message}"):
        cells(saved(tmp_path, name, content))


def test_json_keeps_its_types_only_where_nothing_is_lost(tmp_path):
    lines = [
        '{"text": "007", "n": 1, "x": 1e5, "big": 12345678901234567890123, "ok": true, "mixed": 1, '
        '"deep": {"a": 1.10}}',
        '{"text": "NA", "x": 0.5, "mixed": "null", "ok": NaN}',
    ]
    assert columns_of(saved(tmp_path, "t.jsonl", "\n".join(lines)), []).to_pydict() == {
        "text": ["007", "NA"],
        "n": [1, None],
        "x": [100000.0, 0.5],
        "big": ["12345678901234567890123", None],
        "ok": [True, None],
        "mixed": ["1", "null"],
        "deep": ['{"a": 1.10}', None],
    }


def test_parquet_keeps_its_types(tmp_path):
    typed = {
        "at": pa.array([1, None, 3], pa.timestamp("ns")),
        "price": pa.array([Decimal("1.10"), None, None]),
        "tags": pa.array([["a"], None, []], pa.list_(pa.string_view())),
        "part": pa.array([{"a": 1}, None, {"a": 2}], pa.struct([pa.field("a", pa.int64(), nullable=False)])),
        "share": pa.array([0.7, None, 2], pa.float32()),
    }
    pq.write_table(pa.table({"Text": pa.array(["a", None, "b"]).dictionary_encode(), **typed}), tmp_path / "t.parquet")
    columns = columns_of(tmp_path / "t.parquet", ["text"])
    assert columns.drop_columns("at").to_pylist() == pa.table(typed).drop_columns("at").to_pylist()
    assert (columns["at"], columns["part"].type[0].nullable) == (pa.chunked_array([typed["at"]]), True)
    numbers = [(row["price"], row["share"]) for row in cells(tmp_path / "t.parquet")]
    assert numbers == [("1.10", "0.7"), (None, None), (None, "2")]


def test_xlsx_cells_read_as_they_show(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["text", "code", "day", "sum", "n"])
        sheet.write_string(1, 0, "1e5")
        sheet.write_number(1, 1, 7, book.add_format({"num_format": "000"}))
        sheet.write_datetime(1, 2, datetime(2026, 3, 1), book.add_format({"num_format": "dd/mm/yyyy"}))
        sheet.write_formula(1, 3, "=1+1", None, 2)
        sheet.write_number(1, 4, 16.0)
    assert cells(tmp_path / "t.xlsx") == [{"text": "1e5", "code": "007", "day": "01/03/2026", "sum": "2", "n": "16"}]


def test_a_merged_cell_fills_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["text", "a", "b", "c"])
        sheet.write(0, 1, "topic")
        sheet.merge_range("B2:B3", "fruit")
    assert [row["topic"] for row in cells(tmp_path / "t.xlsx")] == ["fruit", "fruit", None]


def test_xlsx_that_is_ambiguous_or_uncomputed_or_huge_is_refused(tmp_path, monkeypatch):
    book = workbook.openpyxl.Workbook()
    for name, text in [("Train", "a"), ("Test", "=A1")]:
        for row in (["text"], [text]):
            (book[name] if name in book else book.create_sheet(name)).append(row)
    book.save(tmp_path / "t.xlsx")
    assert cells(tmp_path / "t.xlsx#Train") == [{"text": "a"}]
    for name, message in [
        ("t.xlsx", "on the sheets 'Train', 'Test'; name one"),
        ("t.xlsx#Test", "t.xlsx#Test, row 2: A2 is a formula that was never computed"),
        ("t.xlsx#Tset", "Unknown sheet"),
    ]:
        with pytest.raises(UsageError, match=message):
            cells(tmp_path / name)
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(UsageError, match="unpacks to over"):
        cells(tmp_path / "t.xlsx#Train")


def test_a_pipe_can_be_read_twice(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(b"text;n\na;1\n")]).start()
    table = open_table(pipe, ["text"])
    assert [[record.cells for record in table.records()] for _ in range(2)] == [[{"text": "a", "n": "1"}]] * 2


@pytest.mark.parametrize(
    ("value", "form", "shown"),
    [
        (0.15, "0%", "15%"),
        (0.285, "0%", "29%"),
        (1.005, "0.00", "1.01"),
        (2.5, 'General" kg"', "2.5 kg"),
        (46_082, "dd.mm.yyyy", "01.03.2026"),
        (2134, "00000", "02134"),
        (1234.5, "$#,##0.00", "$1,234.50"),
        (-5, '_("$"* #,##0_);_("$"* \\(#,##0\\)', "$(5)"),
        (5551234567, "(000) 000-0000", "(555) 123-4567"),
        (0.5, "# ?/?", "1/2"),
        (1.5, "[h]:mm", "36:00"),
        (46_082.75, "mmm d, yyyy h:mm AM/PM", "Mar 1, 2026 6:00 PM"),
        (46_082, 14, "2026-03-01"),
        (0.1234567890123, "General", "0.1234567890123"),
        ("x", '"ID-"@', "ID-x"),
        (" x", "_(* #,##0_);;;_(@_)", " x"),
        (True, "General", "TRUE"),
    ],
)
def test_a_number_format_is_applied(tmp_path, value, form, shown):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "text")
        sheet.write(1, 0, value, book.add_format({"num_format": form}))
    assert cells(tmp_path / "t.xlsx") == [{"text": shown}]


def test_rounded_numbers_are_carried_whole(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["text", "a", "b", "c"])
        sheet.write_column(0, 1, ["price", 1.234, 2, 1000], book.add_format({"num_format": "#,##0.00"}))
    assert columns_of(tmp_path / "t.xlsx", ["text"])["price"].to_pylist() == [1.234, 2, 1000]


@pytest.mark.parametrize(
    ("text", "encoding"), [("Zażółć gęślą", "cp1250"), ("Şeker değil", "cp1254"), ("„groß“", "cp1252")]
)
def test_a_code_page_is_never_guessed(tmp_path, text, encoding):
    path = saved(tmp_path, "t.csv", f"text\n{text}\n".encode(encoding))
    with pytest.raises(UsageError, match=r"line 2: this is not UTF-8 text.* --encoding"):
        cells(path)
    assert [record.cells for record in open_table(path, ["text"], encoding=encoding).records()] == [{"text": text}]


def test_a_byte_order_mark_overrules_the_option_and_an_unknown_name_is_refused(tmp_path):
    [record] = open_table(saved(tmp_path, "t.csv", "\ufefftext\nżółć"), ["text"], encoding="cp1250").records()
    assert record.cells == {"text": "żółć"}
    for name in ("polish", "hex"):
        with pytest.raises(UsageError, match="is not a text encoding"):
            open_table(saved(tmp_path, "t.csv", "text\na"), ["text"], encoding=name)
