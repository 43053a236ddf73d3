"""Any table, written in any supported form, reads back equal."""

import csv
import gzip
import io
import json
import tempfile
import zipfile
from importlib import import_module
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fanshot.engine.tables import open_table
from fanshot.engine.tables.cells import text_of
from fanshot.engine.tables.frames import Frame
from fanshot.engine.tables.records import normalize_name
from fanshot.engine.tables.writers import write_json_lines, write_workbook
from fanshot.engine.tasks.prompts.table import PromptTable

TRICKY = ["007", "NA", "null", "1e5", "=1+1", "#N/A", "TRUE", '"', '""', "{x}", ",", ";", "\t", "|", "\n", " ", "text"]
TRICKY += ["\u2028", "\x85", "\x1b", "_x0041_", "'", "[", "\\"]
WESTERN = st.sampled_from(["café ", "a", "Größe ", "5 € ", "“q” ", *(text for text in TRICKY if text.isascii())])
# A text file's CR is a line end, and U+FEFF at the start of a line is a byte-order mark.
ANY = st.sampled_from(TRICKY) | st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), max_size=5)
TITLES = st.sampled_from([[], ["Tickets, week 3"], ['The "final', ""], ["", ""], ["text", ""]])


@st.composite
def tables(draw, pieces=ANY):
    names = draw(st.permutations(["text", *draw(st.lists(st.sampled_from(["id", "label", "note_2"]), unique=True))]))
    cell = st.lists(pieces, max_size=4).map("".join)
    rows = draw(st.lists(st.fixed_dictionaries(dict.fromkeys(names, cell)), min_size=1, max_size=5))
    assume(kept := [row for row in rows if any(map(str.strip, row.values()))])
    spell = draw(st.sampled_from([str, str.upper, lambda name: f" {name.replace('_', ' ').title()} "]))
    return list(map(spell, names)), [[row[name] for name in names] for row in rows], kept


def all_rows(header, rows):
    """A form that is no grid keeps its blank rows."""
    return [dict(zip(map(normalize_name, header), row, strict=True)) for row in rows]


def as_zip(content, name):
    with zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for member, data in {"data/": b"", f"data/{name}": content, f"__MACOSX/data/._{name}": b"\0"}.items():
            archive.writestr(member, data)
    return sink.getvalue()


def as_zstd(content, name):
    """In two frames, as when files are joined."""
    return b"".join(pa.compress(part, "zstd", asbytes=True) for part in (content[:7], content[7:]))


PACKERS = {
    "": lambda content, name: content,
    ".gz": lambda content, name: gzip.compress(content),
    ".zst": as_zstd,
    ".zip": as_zip,
}
PACKINGS = st.sampled_from(list(PACKERS))


def cells_of(source, encoding=None):
    records = open_table(source, ["text"], encoding=encoding).records()
    return [{k: text_of(v) for k, v in record.cells.items()} for record in records]


def read(content, name, packing="", encoding=None):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name + packing)).write_bytes(PACKERS[packing](content, name))
        return cells_of(path, encoding)


def delimited(header, rows, separator, newline, title=(), quoting=csv.QUOTE_MINIMAL):
    sink = io.StringIO("".join(line + "\n" for line in title))
    sink.seek(0, io.SEEK_END)
    csv.writer(sink, delimiter=separator, lineterminator="\n", quoting=quoting).writerows([header, *rows, []])
    return sink.getvalue().replace("\n", newline)


@given(
    tables(),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    TITLES,
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["t.csv", "T.TSV", "t.txt"]),
    PACKINGS,
)
@settings(max_examples=400)
def test_delimited(table, separator, newline, encoding, title, quoting, name, packing):
    header, rows, expected = table
    assume(header[1:] or title in ([], ["", ""]))  # Over a single column, a title could be the header.
    assume(separator != "," or ", " not in ",".join(header) or title != ["Tickets, week 3"])  # Or over a spaced pair.
    assert read(delimited(header, rows, separator, newline, title, quoting).encode(encoding), name, packing) == expected


@given(tables(WESTERN), st.sampled_from(",;"), st.sampled_from(["cp1252", "utf-16-le", "utf-16-be"]))
def test_an_encoding_with_no_mark_is_named(table, separator, encoding):
    header, rows, expected = table
    assert read(delimited(header, rows, separator, "\r\n").encode(encoding), "t.csv", encoding=encoding) == expected


JSON_FORMS = {
    "lines": lambda rows, **style: "\n\n".join(json.dumps(row, **style) for row in rows),
    "list": json.dumps,
    "indented list": lambda rows, **style: json.dumps(rows, indent=1, **style),
    "indented objects": lambda rows, **style: "\n".join(json.dumps(row, indent=1, **style) for row in rows),
    "wrapped": lambda rows, **style: json.dumps({"version": 1, "data": rows}, **style),
    "wrapped and indented": lambda rows, **style: json.dumps({"data": rows}, indent=1, **style),
}


@pytest.mark.parametrize("form", JSON_FORMS)
@given(
    tables(ANY | st.just("\r")),
    st.booleans(),
    st.sampled_from(["utf-8", "utf-16"]),
    st.sampled_from(["t.json", "t"]),
    PACKINGS,
)
@settings(max_examples=40)
def test_json(form, table, escaped, encoding, name, packing):
    header, rows, _ = table
    text = JSON_FORMS[form]([dict(zip(header, row, strict=True)) for row in rows], ensure_ascii=escaped)
    assert read(text.encode(encoding), name, packing) == all_rows(header, rows)


def arrow(header, rows):
    return pa.table(dict(zip(header, zip(*rows, strict=True), strict=True)))


@given(tables(ANY | st.just("\r")), PACKINGS)
@settings(max_examples=50)
def test_parquet(table, packing):
    header, rows, _ = table
    pq.write_table(arrow(header, rows), sink := io.BytesIO(), row_group_size=2)
    assert read(sink.getvalue(), "t.parquet", packing) == all_rows(header, rows)


@given(tables(ANY | st.just("\r")), st.sampled_from(["", "*.parquet", "**/part-*"]))
@settings(max_examples=40)
def test_parquet_parts(table, pattern):
    header, rows, _ = table
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "_SUCCESS").touch()
        for number, row in enumerate(rows, start=8):  # part-10 follows part-9.
            pq.write_table(arrow(header, [row]), Path(folder, f"part-{number}.parquet"))
        assert cells_of(Path(folder, pattern)) == all_rows(header, rows)


FRAMES = {
    "arrow": lambda table: table,
    "stream": lambda table: table.to_reader(),
    "pandas": lambda table: table.to_pandas().set_axis([f"r{n}" for n in range(len(table))]),
    "polars": lambda table: import_module("polars").from_arrow(table),
    "lazy polars": lambda table: import_module("polars").from_arrow(table).lazy(),
    "dataset": lambda table: import_module("datasets").Dataset(table[::-1]).select(range(len(table))[::-1]),
    "dicts": lambda table: table.to_pylist(),
}


@pytest.mark.parametrize("kind", FRAMES)
@given(tables(ANY | st.just("\r")))
@settings(max_examples=25)
def test_frames_keep_their_blank_rows_too(kind, table):
    header, rows, _ = table
    cells = cells_of(Frame.of(FRAMES[kind](arrow(header, rows)), "frame"))
    assert cells == all_rows(header, rows)


@given(
    tables(ANY | st.just("\r")),
    st.sampled_from([("from", "value", "human", "gpt"), ("role", "content", "User", "assistant")]),
)
@settings(max_examples=25)
def test_sharegpt(table, words):
    texts, (who, what, person, model) = [text for row in table[1] for text in row], words
    turns = [{who: speaker, what: text} for text in texts for speaker in (person, model)]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "t.json")).write_text(json.dumps([{"conversations": turns}]))
        [item] = PromptTable(path).read().read([0])
    said = [(role, text) for text in texts for role in ("user", "assistant")]
    assert [(message.role, message.text) for message in item.request.messages] == said[:-1]


@given(tables(ANY | st.just("\r")), TITLES, st.integers(0, 2))
@settings(max_examples=60)
def test_xlsx_from_another_writer(table, title, indent):
    header, rows, expected = table
    assume(header[1:] or "text" not in title)
    with xlsxwriter.Workbook(sink := io.BytesIO(), {"in_memory": True}) as book:
        book.add_worksheet("About").write_string(0, 0, "Notes")
        sheet = book.add_worksheet("Data")
        for number, row in enumerate([*([line] for line in title), header, *rows]):
            for column, text in enumerate(row, start=indent):
                sheet.write_string(number, column, text)
    assert read(sink.getvalue(), "t.xlsx") == expected


@pytest.mark.parametrize("write", [write_workbook, write_json_lines])
@given(tables(ANY | st.just("\r")))
@settings(max_examples=40)
def test_our_own_exports(write, table):
    header, rows, expected = table
    write(iter(arrow(header, rows).to_batches()), sink := io.BytesIO())
    if write is write_json_lines:
        expected = all_rows(header, rows)
    assert read(sink.getvalue(), "export") == expected


def test_a_cell_that_holds_a_columns_name_is_no_header():
    assert read(b"text,id\n,\ttext\n", "t.csv") == [{"text": "", "id": "\ttext"}]
