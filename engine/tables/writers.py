"""Rows as CSV, TSV, JSON Lines, xlsx or an OpenAI batch's output. No text becomes a formula in a spreadsheet."""

import codecs
import csv
import hashlib
import json
import logging
import math
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import chain, groupby
from typing import Any, BinaryIO

import pyarrow as pa

from ..errors import UsageError
from ..solving import REPLIED
from ..streaming.tables import python_values
from .cells import is_formula

log = logging.getLogger(__name__)


Batches = Iterator[pa.RecordBatch]
SHEET_ROWS, CELL_CHARACTERS = 1_048_576, 32_767
_CUT = " [… cut to fit a cell]"
_EXACT_DIGITS = 15
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_INNER_FORMULA = re.compile(r'(?<=[;,\t\r\n])(?="*(?:=|[-+@][\w.]{1,40}[(|]))')
"""Where a cell would begin, and with a formula, if the file were opened with another separator."""
_NOT_IN_XML = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_COLUMNS = ["id", "model", "key", "status", "text", "finish_reason", "error"]
_EXTRAS = ["reasoning", "refusal", "tool_calls", "token_logprobs"]
_TOKENS = ["prompt_tokens", "cached_tokens", "output_tokens", "reasoning_tokens"]
_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter")
_FAILURES = {"context_overflow": (400, "context_length_exceeded"), "error": (500, "request_failed")}


def write_delimited(batches: Batches, file: BinaryIO, separator: str) -> None:
    """Text that a spreadsheet would run gets a leading apostrophe. Numbers such as -1 need none."""
    writer, guarded = csv.writer(codecs.getwriter("utf-8")(file), delimiter=separator), 0
    for row in _grid(batches):
        inert = [_inert(cell) if isinstance(cell, str) else cell for cell in row]
        writer.writerow(inert)
        guarded += sum(isinstance(cell, str) and cell != safe for cell, safe in zip(row, inert, strict=True))
    if guarded:
        log.info("Cells that could run as a formula have an apostrophe added: %s. xlsx needs none.", f"{guarded:,}")


def write_json_lines(batches: Batches, file: BinaryIO) -> None:
    for batch in batches:
        for row in _rows(batch):
            file.write(json_line(dict(zip(batch.schema.names, row, strict=True))))


def write_workbook(batches: Batches, file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book, cut = Workbook(write_only=True), 0
    sheet = book.create_sheet("results")
    sheet.freeze_panes = "A2"

    def cell_of(value: Any) -> Any:
        nonlocal cut
        if _is_native(value):
            return value
        text = _escaped(str(value))
        cut += len(text.encode("utf-16-le")) > 2 * CELL_CHARACTERS
        cell = WriteOnlyCell(sheet, _fitted(text))
        cell.data_type = "s"  # Else =1+1 would be a formula, and #N/A an error.
        return cell

    try:
        for number, row in enumerate(_grid(batches), start=1):
            if number > SHEET_ROWS:
                raise UsageError(f"A sheet holds {SHEET_ROWS:,} rows, and the results have more; export CSV.")
            sheet.append(list(map(cell_of, row)))
    finally:
        book.save(file)
    if cut:
        log.warning(
            "Texts over a cell's %s characters are cut: %s. CSV has them whole.", f"{CELL_CHARACTERS:,}", f"{cut:,}"
        )


def json_line(value: Any) -> bytes:
    """What some readers take for a line's end is escaped."""
    text = json.dumps(_writable(value), ensure_ascii=False, default=str)
    return (re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text) + "\n").encode()


def _inert(text: str) -> str:
    return ("'" if is_formula(text) and not _NUMBER.fullmatch(text) else "") + _INNER_FORMULA.sub("'", text)


def _grid(batches: Batches) -> Iterator[list[Any]]:
    """The header and the rows, with nested values as JSON."""
    first = next(batches)
    yield first.schema.names
    for batch in chain([first], batches):
        for row in _rows(batch):
            yield [json_line(cell).decode()[:-1] if isinstance(cell, list | dict) else _writable(cell) for cell in row]


def _rows(batch: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    return zip(*map(python_values, batch.columns), strict=True)


def _writable(value: Any) -> Any:
    """Bytes are base64, and NaN and infinity, which JSON lacks, are null."""
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, dict):
        return {name: _writable(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_writable, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _is_native(value: Any) -> bool:
    """Whether a cell can hold it as other than text, and lose nothing."""
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= _EXACT_DIGITS
    if isinstance(value, date):
        return value.year > 1900 and not (isinstance(value, datetime) and value.tzinfo)
    return value is None or isinstance(value, float)


def _escaped(text: str) -> str:
    return _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _fitted(text: str) -> str:
    """Excel counts in UTF-16."""
    units = text.encode("utf-16-le")
    if len(units) <= 2 * CELL_CHARACTERS:
        return text
    return units[: 2 * (CELL_CHARACTERS - len(_CUT))].decode("utf-16-le", errors="ignore") + _CUT


Row = Mapping[str, Any]


def write_batch_output(batches: Batches, file: BinaryIO, model: str, created: int) -> None:
    """One model's rows: a line for each id, with its samples as the choices."""
    rows = (row for batch in batches for row in batch.select(_COLUMNS + _EXTRAS + _TOKENS).to_pylist())
    for name, group in groupby(rows, key=lambda row: row["id"]):
        samples = list(group)
        tag = hashlib.sha256(ascii((name, samples[0]["key"])).encode()).hexdigest()[:32]
        line: dict[str, Any] = {"id": f"batch_req_{tag}", "custom_id": name, "response": None, "error": None}
        if failed := next((row for row in samples if row["status"] not in REPLIED), None):
            line |= _failure(failed, tag)
        else:
            body = _completion(samples) | {"id": f"chatcmpl-{tag}", "created": created, "model": model}
            line["response"] = {"status_code": 200, "request_id": tag, "body": body}
        file.write(json_line(line))


def _completion(samples: Sequence[Row]) -> dict[str, Any]:
    choices = [
        {
            "index": index,
            "message": _message(row),
            "logprobs": row["token_logprobs"] and {"content": json.loads(row["token_logprobs"]), "refusal": None},
            "finish_reason": row["finish_reason"] if row["finish_reason"] in _FINISH_REASONS else "stop",
        }
        for index, row in enumerate(samples)
    ]
    return {"object": "chat.completion", "choices": choices, "usage": _usage(samples)}


def _message(row: Row) -> dict[str, Any]:
    """An unusable reply is written as it came, as OpenAI does. Reasoning has the name that vLLM gives it."""
    content = row["text"] or (None if row["refusal"] or row["tool_calls"] else "")
    extras = {"reasoning": row["reasoning"], "tool_calls": row["tool_calls"] and json.loads(row["tool_calls"])}
    message = {"role": "assistant", "content": content, "refusal": row["refusal"]}
    return message | {name: value for name, value in extras.items() if value}


def _usage(samples: Sequence[Row]) -> dict[str, Any] | None:
    """The prompt counts once, as it does for `n`."""
    prompt, outputs = samples[0]["prompt_tokens"], [row["output_tokens"] for row in samples]
    if prompt is None or None in outputs:
        return None
    return {
        "prompt_tokens": prompt,
        "completion_tokens": sum(outputs),
        "total_tokens": prompt + sum(outputs),
        "prompt_tokens_details": {"cached_tokens": samples[0]["cached_tokens"]},
        "completion_tokens_details": {"reasoning_tokens": sum(row["reasoning_tokens"] or 0 for row in samples)},
    }


def _failure(row: Row, tag: str) -> dict[str, Any]:
    if row["status"] == "pending":
        return {"error": {"code": "pending", "message": "Not answered yet; resume the run."}}
    status_code, code = _FAILURES[row["status"]]
    error = {"code": code, "message": row["error"]}
    return {"response": {"status_code": status_code, "request_id": tag, "body": {"error": error}}, "error": error}
