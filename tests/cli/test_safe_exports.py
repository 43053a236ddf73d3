"""An export holds any cell, drives no terminal, and leaves nothing behind when it is stopped."""

import json
import os
import pty
import signal
from contextlib import suppress

import pyarrow as pa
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


def test_sigterm_during_a_workbook_leaves_no_file(tmp_path):
    columns = {f"c{number}": ["cell"] * 1000 for number in range(100)}
    run_prompts(Echo(), pa.table({"prompt": ["a"] * 1000, **columns}), out=tmp_path / "run", progress=False)
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    process = start("export", tmp_path / "run", "--out", temporary / "out.xlsx", env={"TMPDIR": str(temporary)})
    wait_until(lambda: any(file.stat().st_size for file in temporary.glob("openpyxl*")))
    process.send_signal(signal.SIGTERM)
    finish(process, 128 + signal.SIGTERM)
    assert list(temporary.iterdir()) == []
