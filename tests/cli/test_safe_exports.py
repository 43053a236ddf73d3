"""An export holds any cell, drives no terminal, and leaves nothing behind when it is stopped."""

import csv
import json
import os
import pty
import signal
from contextlib import suppress

import openpyxl
import pyarrow as pa
import pytest
from commands import finish, start, wait_until
from echo import Echo

from fanshot.engine import open_run, run_prompts

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\rover"


def shown_on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    process = start(*arguments, stdout=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # The terminal's other end has closed.
        while chunk := os.read(ours, 65536):
            shown += chunk
    os.close(ours)
    finish(process)
    return shown.decode()


def test_a_terminal_shows_a_replys_escape_sequences_as_text(tmp_path):
    run_prompts(Echo(), [HOSTILE], out=tmp_path / "run")
    shown = shown_on_a_terminal("export", tmp_path / "run")
    assert r"\x1b]0;title\x07\x1b[2J\x9b31m\rover" in shown
    assert not set(shown) & set("\x1b\x07\x9b")
    assert json.loads(shown_on_a_terminal("export", tmp_path / "run", "--format", "jsonl"))["text"] == HOSTILE
    open_run(tmp_path / "run").export(tmp_path / "exact.csv")
    assert HOSTILE.encode() in (tmp_path / "exact.csv").read_bytes()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_a_workbook_leaves_no_file(tmp_path, request, number):
    earlier = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests themselves may run under nohup.
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, earlier))
    columns = {f"c{number}": ["cell"] * 1000 for number in range(100)}
    run_prompts(Echo(), pa.table({"prompt": ["a"] * 1000, **columns}), out=tmp_path / "run", progress=False)
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    process = start("export", tmp_path / "run", "--out", temporary / "out.xlsx", env={"TMPDIR": str(temporary)})
    wait_until(lambda: any(file.stat().st_size for file in temporary.glob("openpyxl*")))
    process.send_signal(number)
    finish(process, 128 + number)
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx"])
def test_cells_that_python_has_no_value_for_are_text(tmp_path, suffix):
    columns = {
        "prompt": ["a"],
        "days": pa.array([[0, 3_000_000]], pa.list_(pa.date32())),
        "nested": pa.array([{"span": 2**62}], pa.struct([("span", pa.duration("s"))])),
        "zoned": pa.array([1], pa.timestamp("ms", "Mars/Base")),
    }
    run_prompts(Echo(), pa.table(columns), out=tmp_path / "run", output=tmp_path / f"out.{suffix}")
    if suffix == "xlsx":
        [_, row] = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    elif suffix == "csv":
        [_, row] = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    else:
        values = json.loads((tmp_path / "out.jsonl").read_text()).values()
        row = [value if isinstance(value, str) else json.dumps(value) for value in values]
    assert {'["1970-01-01", "10183-09-21"]', f'{{"span": "{2**62} s"}}', "1970-01-01T00:00:00.001Z"} <= set(row)
