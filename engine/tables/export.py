"""Writes a run's results as one file, in the format that the user named or that the file's name implies."""

import codecs
import gzip
import hashlib
import io
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import UsageError, unknown
from ..openai_format.batch_output import output_lines
from ..store.folder import RunFolder
from ..store.manifest import Manifest
from ..store.results import PARSED, Results, study_columns_start
from ..store.segments import segment_files
from ..streaming.tables import write_parquet
from ..study import ONE_REPLY
from ..wording import counted, printable
from .files import InputFile, new_file
from .writers import Batches, json_line, write_delimited, write_json_lines, write_workbook

log = logging.getLogger(__name__)

Writer = Callable[[Batches, BinaryIO], None]
_WRITERS: dict[str, Writer] = {
    "csv": partial(write_delimited, separator=","),
    "tsv": partial(write_delimited, separator="\t"),
    "jsonl": write_json_lines,
    "xlsx": write_workbook,
    "parquet": write_parquet,
}
"""The formats that a file's suffix can name."""
_OPENAI = "openai"
"""The format of an OpenAI batch's output."""
_CONTROL_CHARACTER = re.compile(r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""Every control character other than tabs and line ends."""


def export_results(
    folder: RunFolder,
    manifest: Manifest,
    results: Results,
    target: Path | BinaryIO,
    form: str | None,
    model: str | None,
    *,
    overwrite: bool,
) -> None:
    """Write the results, with the input's columns, and warn if some rows have no answer.

    Args:
        folder: The run's folder.
        manifest: Its run.json.
        results: Its rows.
        target: A file to create, or an open stream. A file whose name ends in .gz is compressed.
        form: The format. By default the file's suffix gives it, and a stream gets CSV. The results of a batch file are
            written as a batch's output if they go to a stream or a .jsonl file.
        model: The label of the one model whose rows are wanted, or None for all.
        overwrite: Whether to replace a file that has other content.

    Raises:
        UsageError: The model or the format is unknown or does not suit, or the file cannot be written.
    """
    labels = [job.model.label for job in manifest.jobs]
    if model is not None and model not in labels:
        raise unknown("model", model, labels)

    form = _choose_format(form, target, manifest.config)
    if form == _OPENAI:
        write = _batch_output_writer(folder, manifest, model)
    else:
        write = _WRITERS[form]

    status_counts: Counter[str] = Counter()

    def batches() -> Batches:
        for batch in results.batches(carried=True):
            if model:
                batch = batch.filter(pc.equal(batch["model"], model))
            status_counts.update(batch["status"].to_pylist())
            if form != "parquet":
                batch = _arrange_for_reading(batch, results.schema.names)
            yield batch

    with _open_target(target, form, overwrite=overwrite) as file:
        write(batches(), file)
    _log_export(target, form, status_counts)


def check_output(folder: RunFolder, path: Path, models: int, config: Mapping[str, Any]) -> None:
    """Refuse, before a run with this many models begins, an output file that could not be written after it.

    The run's own earlier export may be replaced.
    """
    if _choose_format(None, path, config) == _OPENAI and models > 1:
        raise UsageError(f"{path} would be a batch's output, which is one model's; use `fanshot export --model`.")
    if RunFolder.owning(path) or path.resolve() == folder.results.resolve():
        raise UsageError(f"{path} is part of a run; name another file.")
    if path.exists() and not is_own_export(folder, path):
        raise UsageError(f"{path} exists, and is not what this run last wrote there; name another file, or delete it.")


def note_export(folder: RunFolder, path: Path) -> None:
    """Record in the run's folder that it wrote this file, so that it may replace the file later."""
    note = _export_note(folder, path)
    note.parent.mkdir(exist_ok=True)
    note.touch()


def is_own_export(folder: RunFolder, path: Path) -> bool:
    """Return whether this run wrote the file, and nobody has changed it since."""
    return path.is_file() and _export_note(folder, path).exists()


def _export_note(folder: RunFolder, path: Path) -> Path:
    """Return the path of the empty file that records an export. It is named by the hash of the export's content."""
    with path.open("rb") as file:
        return folder.exports / hashlib.file_digest(file, "sha256").hexdigest()


def _choose_format(given: str | None, target: Path | BinaryIO, config: Mapping[str, Any]) -> str:
    if given is not None:
        formats = [*_WRITERS, _OPENAI]
        if given.lower() not in formats:
            raise unknown("format", given, formats)
        return given.lower()

    suffix = ""
    if isinstance(target, Path):
        suffix = InputFile(target).suffix.removeprefix(".")
        if suffix not in _WRITERS:
            raise UsageError(
                f"The name {target.name} implies no format; end it in .{', .'.join(_WRITERS)}, "
                "or give --format to `fanshot export`."
            )

    if config.get("openai_batch") and suffix in ("", "jsonl"):
        return _OPENAI
    return suffix or "csv"


def _batch_output_writer(folder: RunFolder, manifest: Manifest, model: str | None) -> Writer:
    if manifest.study != ONE_REPLY.name:
        raise UsageError("Only `fanshot run` has results in the shape of an OpenAI batch; choose another --format.")
    jobs = [job for job in manifest.jobs if model in (None, job.model.label)]
    job = jobs[0]
    if len(jobs) > 1:
        raise UsageError(f"An OpenAI batch is one model's; name it, like --model {job.model.label}.")

    items = folder.read_items(job.items)
    model_name = job.model.arguments.get("name", job.model.label)
    last_reply_time = max((status.st_mtime for status in segment_files(folder.journal).values()), default=0)

    def write(batches: Batches, file: BinaryIO) -> None:
        for line in output_lines(batches, items.read(range(len(items))), model_name, int(last_reply_time)):
            file.write(json_line(line))

    return write


def _arrange_for_reading(batch: pa.RecordBatch, result_columns: list[str]) -> pa.RecordBatch:
    """Put first the columns that people look for: the input, what the study made of it, and the reply.

    The batch has the `result_columns`, and then the input's columns.
    """
    input_columns = batch.schema.names[len(result_columns) :]
    study_columns = result_columns[study_columns_start(result_columns) :]
    names = ["id", *input_columns, *study_columns, "text", "status", *batch.schema.names]
    batch = batch.select(list(dict.fromkeys(names)))

    if PARSED in result_columns:
        return _flatten_parsed(batch)
    return batch


def _flatten_parsed(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Replace the column of parsed replies with a column like `parsed.product` for each of their fields."""
    table = pa.Table.from_batches([batch])
    fields = table.select([PARSED])
    while any(map(pa.types.is_struct, fields.schema.types)):
        fields = fields.flatten()

    position = batch.schema.get_field_index(PARSED)
    names = table.column_names
    columns = table.columns
    names[position : position + 1] = fields.column_names
    columns[position : position + 1] = fields.columns
    return pa.record_batch([column.combine_chunks() for column in columns], names)


def _log_export(target: Path | BinaryIO, form: str, status_counts: Counter[str]) -> None:
    if isinstance(target, Path):
        rows_text = counted(status_counts.total(), "row")
        if form == _OPENAI:
            log.info("Wrote %s to %s, as an OpenAI batch output.", rows_text, target)
        else:
            log.info("Wrote %s to %s.", rows_text, target)

    unanswered = [f"{count:,} {status}" for status, count in status_counts.items() if status != "ok"]
    if unanswered:
        log.warning("Not every row has an answer: %s.", ", ".join(unanswered))


def _open_target(target: Path | BinaryIO, form: str, *, overwrite: bool) -> AbstractContextManager[BinaryIO]:
    if isinstance(target, Path):
        return _open_new_file(target, form, overwrite=overwrite)

    is_terminal = isinstance(target, io.IOBase) and target.isatty()
    if not is_terminal:
        return nullcontext(target)
    if form in ("xlsx", "parquet"):
        raise UsageError(f"{form} is not for a terminal; give --out FILE.")
    return nullcontext(cast(BinaryIO, _EscapingTerminal(target)))


@contextmanager
def _open_new_file(path: Path, form: str, *, overwrite: bool) -> Iterator[BinaryIO]:
    with new_file(path, overwrite=overwrite, remedy="give --overwrite") as stored:
        content: AbstractContextManager[Any] = nullcontext(stored)
        if path.suffix.lower() == ".gz":  # It records no name or time, so that equal rows make equal files.
            content = gzip.GzipFile("", "wb", fileobj=stored, mtime=0)
        with content as file:
            if form in ("csv", "tsv"):
                file.write(codecs.BOM_UTF8)  # Without it, Excel garbles accents.
            yield file


class _EscapingTerminal(io.RawIOBase):
    """Writes to a terminal with control characters shown as their escapes. Each write must hold whole lines."""

    def __init__(self, terminal: BinaryIO) -> None:
        self._terminal = terminal

    def write(self, content: Any) -> int:
        text = bytes(content).decode()
        shown = _CONTROL_CHARACTER.sub(lambda match: printable(match[0]), text)
        self._terminal.write(shown.encode())
        return len(content)
