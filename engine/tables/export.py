"""A run's results as one file, in the format that the user named or that the file's name implies."""

import codecs
import gzip
import hashlib
import io
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import UsageError, unknown
from ..store.folder import RunFolder
from ..store.manifest import Manifest
from ..store.results import PARSED, Results, study_columns_start
from ..store.segments import segment_files
from ..streaming.tables import write_parquet
from ..study import ONE_REPLY
from ..wording import counted, printable
from .batch_output import write_batch_output
from .files import File, new_file
from .writers import Batches, write_delimited, write_json_lines, write_workbook

log = logging.getLogger(__name__)

Writer = Callable[[Batches, BinaryIO], None]
_WRITERS: dict[str, Writer] = {
    "csv": partial(write_delimited, separator=","),
    "tsv": partial(write_delimited, separator="\t"),
    "jsonl": write_json_lines,
    "xlsx": write_workbook,
    "parquet": write_parquet,
}
_OPENAI = "openai"
_CONTROL = re.compile(r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""Every control character but tabs and line ends."""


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
    labels, path = [job.model.label for job in manifest.jobs], target if isinstance(target, Path) else None
    if model is not None and model not in labels:
        raise unknown("model", model, labels)
    form = _format(form, path, manifest)
    write = _batch_writer(folder, manifest, model) if form == _OPENAI else _WRITERS[form]
    statuses = Counter[str]()

    def batches() -> Batches:
        for batch in results.batches(carried=True):
            rows = batch.filter(pc.equal(batch["model"], model)) if model else batch
            statuses.update(rows["status"].to_pylist())
            if form != "parquet":
                rows = rows.select(_for_reading(rows.schema.names, results.schema.names))
                rows = _spread(rows) if PARSED in results.schema.names else rows
            yield rows

    with _file(target, overwrite=overwrite) if isinstance(target, Path) else _stream(target, form) as file:
        if path and form in ("csv", "tsv"):
            file.write(codecs.BOM_UTF8)  # Without it, Excel garbles accents.
        write(batches(), file)
    if path:
        shape = ", as an OpenAI batch output" if form == _OPENAI else ""
        log.info("Wrote %s to %s%s.", counted(statuses.total(), "row"), path, shape)
    if missing := ", ".join(f"{count:,} {status}" for status, count in statuses.items() if status != "ok"):
        log.warning("Not every row has an answer: %s.", missing)


def _for_reading(names: list[str], own: list[str]) -> list[str]:
    """The input and what the study made of it come first, and the accounts last."""
    carried, of_study = names[len(own) :], own[study_columns_start(own) :]
    return list(dict.fromkeys(["id", *carried, *of_study, "text", "status", *names]))


def _spread(rows: pa.RecordBatch) -> pa.RecordBatch:
    """With a column like `parsed.product` for each field of the parsed replies."""
    table, at = pa.Table.from_batches([rows]), rows.schema.get_field_index(PARSED)
    fields = table.select([PARSED])
    while any(map(pa.types.is_struct, fields.schema.types)):
        fields = fields.flatten()
    names = [*table.column_names[:at], *fields.column_names, *table.column_names[at + 1 :]]
    columns = [*table.columns[:at], *fields.columns, *table.columns[at + 1 :]]
    return pa.record_batch([column.combine_chunks() for column in columns], names)


def check_output(folder: RunFolder, path: Path, models: int, config: Mapping[str, Any]) -> None:
    """Refuse before the run what could not be written after it. The run's own earlier export may be replaced."""
    if _format(None, path, Manifest(config=dict(config))) == _OPENAI and models > 1:
        raise UsageError(f"{path} would be a batch's output, which is one model's; use `fanshot export --model`.")
    if RunFolder.owning(path) or path.resolve() == folder.results.resolve():
        raise UsageError(f"{path} is part of a run; name another file.")
    if path.exists() and not is_own_export(folder, path):
        raise UsageError(f"{path} exists, and is not what this run last wrote there; name another file, or delete it.")


def is_own_export(folder: RunFolder, path: Path) -> bool:
    return path.is_file() and _note_of(folder, path).exists()


def note_export(folder: RunFolder, path: Path) -> None:
    (note := _note_of(folder, path)).parent.mkdir(exist_ok=True)
    note.touch()


def _note_of(folder: RunFolder, path: Path) -> Path:
    with path.open("rb") as file:
        return folder.exports / hashlib.file_digest(file, "sha256").hexdigest()


def _format(given: str | None, out: Path | None, manifest: Manifest) -> str:
    if given is not None:
        if given.lower() not in (*_WRITERS, _OPENAI):
            raise unknown("format", given, [*_WRITERS, _OPENAI])
        return given.lower()
    suffix = File(out).suffix.removeprefix(".") if out else ""
    if out and suffix not in _WRITERS:
        raise UsageError(
            f"The name {out.name} implies no format; end it in .{', .'.join(_WRITERS)}, "
            "or give --format to `fanshot export`."
        )
    return _OPENAI if manifest.config.get("openai_batch") and suffix in ("", "jsonl") else suffix or "csv"


def _batch_writer(folder: RunFolder, manifest: Manifest, model: str | None) -> Writer:
    if manifest.study != ONE_REPLY.name:
        raise UsageError("Only `fanshot run` has results in the shape of an OpenAI batch; choose another --format.")
    job, *others = (job for job in manifest.jobs if model in (None, job.model.label))
    if others:
        raise UsageError(f"An OpenAI batch is one model's; name it, like --model {job.model.label}.")
    finished_at = max((segment.st_mtime for segment in segment_files(folder.journal).values()), default=0)
    name = job.model.arguments.get("name", job.model.label)
    return partial(write_batch_output, items=folder.read_items(job.items), model=name, created=int(finished_at))


class _Terminal(io.RawIOBase):
    """A terminal that shows control characters as their escapes. Each write must hold whole lines."""

    def __init__(self, terminal: BinaryIO) -> None:
        self._terminal = terminal

    def write(self, content: Any) -> int:
        shown = _CONTROL.sub(lambda control: printable(control[0]), bytes(content).decode())
        self._terminal.write(shown.encode())
        return len(content)


@contextmanager
def _stream(stream: BinaryIO, form: str) -> Iterator[BinaryIO]:
    if not (isinstance(stream, io.IOBase) and stream.isatty()):
        yield stream
    elif form in ("xlsx", "parquet"):
        raise UsageError(f"{form} is not for a terminal; give --out FILE.")
    else:
        yield cast(BinaryIO, _Terminal(stream))


@contextmanager
def _file(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    with new_file(path, overwrite=overwrite, remedy="give --overwrite") as file:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", fileobj=file, mtime=0) as zipped:
                yield cast(BinaryIO, zipped)
        else:
            yield file
