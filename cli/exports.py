"""From a run folder to one file, in the format that the user named or that the file's name implies."""

import codecs
import gzip
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

import pyarrow.compute as pc

from ..engine.errors import UsageError, unknown
from ..engine.store.folder import RunFolder
from ..engine.store.journal import Journal
from ..engine.store.manifest import Manifest
from ..engine.store.results import Results, schema_of, write_parquet
from ..engine.store.segments import segment_files
from ..engine.study import ONE_REPLY, Study
from ..engine.tables.export import Batches, write_delimited, write_json_lines, write_workbook
from ..engine.tables.files import STANDARD_INPUT, File, new_file
from ..engine.tasks.prompts.batch_output import write_batch_output
from ..engine.wording import counted
from .studies import recorded_run
from .terminal import say

Writer = Callable[[Batches, BinaryIO], None]
_WRITERS: dict[str, Writer] = {
    "csv": partial(write_delimited, separator=","),
    "tsv": partial(write_delimited, separator="\t"),
    "jsonl": write_json_lines,
    "xlsx": write_workbook,
    "parquet": write_parquet,
}
_OPENAI = "openai"


def export_run(path: Path, out: Path | None, form: str | None, model: str | None, *, overwrite: bool) -> None:
    """From items and journal, so it is up to date after a kill too."""
    folder, out = RunFolder(path), None if out == STANDARD_INPUT else out
    study, manifest = recorded_run(folder)
    labels = [job.model.label for job in manifest.jobs]
    if model is not None and model not in labels:
        raise unknown("model", model, labels)
    form = _format(form, out, manifest)
    write = _batch_writer(folder, manifest, model) if form == _OPENAI else _WRITERS[form]
    statuses = Counter[str]()

    def batches() -> Batches:
        for batch in Results.of_folder(study, manifest, folder, Journal(folder.journal)).batches(carried=True):
            rows = batch.filter(pc.equal(batch["model"], model)) if model else batch
            statuses.update(rows["status"].to_pylist())
            yield rows if form == "parquet" else rows.select(_for_reading(rows.schema.names, study))

    with _file(out, overwrite=overwrite) if out else _standard_output(form) as file:
        if out and form in ("csv", "tsv"):
            file.write(codecs.BOM_UTF8)  # Without it, Excel garbles accents.
        write(batches(), file)
    if out:
        say(f"Wrote {counted(statuses.total(), 'row')} to {out}{', as an OpenAI batch output' * (form == _OPENAI)}.")
    if missing := ", ".join(f"{count:,} {status}" for status, count in statuses.items() if status != "ok"):
        say(f"Warning: Not every row has an answer: {missing}.", style="yellow")


def _format(given: str | None, out: Path | None, manifest: Manifest) -> str:
    if given is not None:
        if given.lower() not in (*_WRITERS, _OPENAI):
            raise unknown("format", given, [*_WRITERS, _OPENAI])
        return given.lower()
    suffix = File(out).suffix.removeprefix(".") if out else ""
    if out and suffix not in _WRITERS:
        raise UsageError(f"The name {out.name} implies no format; end it in .{', .'.join(_WRITERS)}, or give --format.")
    return _OPENAI if manifest.config.get("openai_batch") and suffix in ("", "jsonl") else suffix or "csv"


def _for_reading(names: Sequence[str], study: Study) -> list[str]:
    """The input and what was made of it come first, and the accounts last."""
    own = [field.name for field in study.columns]
    carried = names[len(schema_of(study)) :]
    return list(dict.fromkeys(["id", *carried, *own, "text", "status", *names]))


def _batch_writer(folder: RunFolder, manifest: Manifest, model: str | None) -> Writer:
    if manifest.study != ONE_REPLY.name:
        raise UsageError("Only `fanshot run` has results in the shape of an OpenAI batch; choose another --format.")
    job, *others = (job for job in manifest.jobs if model in (None, job.model.label))
    if others:
        raise UsageError(f"An OpenAI batch is one model's; name it, like --model {job.model.label}.")
    finished_at = max((segment.st_mtime for segment in segment_files(folder.journal).values()), default=0)
    return partial(write_batch_output, model=job.model.arguments.get("name", job.model.label), created=int(finished_at))


@contextmanager
def _file(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    with new_file(path, overwrite=overwrite, remedy="give --overwrite") as file:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", fileobj=file, mtime=0) as zipped:
                yield cast(BinaryIO, zipped)
        else:
            yield file


@contextmanager
def _standard_output(form: str) -> Iterator[BinaryIO]:
    if form in ("xlsx", "parquet") and sys.stdout.isatty():
        raise UsageError(f"{form} is not for a terminal; give --out FILE.")
    try:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Else the flush at exit fails again.
        if not isinstance(error, BrokenPipeError):  # That is `head` having seen enough.
            raise UsageError(f"Cannot write to standard output ({error.strerror}).") from None
