"""Opens the one file inside a gzip, zstd or zip file. It is unpacked as it is read."""

import gzip
import io
import re
import zipfile
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from ..errors import UsageError
from .records import quote_names

ZIP_MAGIC = b"PK\x03\x04"
_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
"""The start of a zstd frame, or of one of the skippable frames with which pzstd begins."""
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}
"""A zip file that holds either of these is a workbook, and not a packed table."""
_IGNORED_MEMBER = re.compile(r"(^|/)(__MACOSX/|\.[^/.]|(readme|licen[sc]e)(\.\w+)?$)|/$", re.IGNORECASE)
"""What may lie beside the table in a zip file: folders, hidden files, a read-me and a licence."""


def open_inner_file(raw: io.BufferedReader, name: str, shown_name: str) -> tuple[str, io.BufferedReader]:
    """Return the name and the content of the file inside. A file that is not packed is returned as it is.

    Args:
        raw: The file as it is stored, at its start.
        name: Its name, without any folder.
        shown_name: What error messages call it.
    """
    content = raw
    magic = raw.peek(4)[:4]
    if _ZSTD_MAGIC.match(magic):
        name = re.sub(r"\.zstd?$", "", name, flags=re.IGNORECASE)
        content = _buffered(pa.CompressedInputStream(raw, "zstd"))
    elif magic == ZIP_MAGIC and not name.lower().endswith((".xlsx", ".xlsm")):
        archive = zipfile.ZipFile(raw)
        if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
            name, content = _open_only_member(archive, shown_name)
        else:
            raw.seek(0)

    if content.peek(2).startswith(_GZIP_MAGIC):
        content = _buffered(gzip.GzipFile(fileobj=content))
    return name, content


def _open_only_member(archive: zipfile.ZipFile, shown_name: str) -> tuple[str, io.BufferedReader]:
    members = [member for member in archive.namelist() if not _IGNORED_MEMBER.search(member)]
    if len(members) != 1:
        raise UsageError(
            f"{shown_name} must hold one table, and holds {quote_names(members)}; unpack it, and name one."
        )

    try:
        content = archive.open(members[0])
    except (RuntimeError, NotImplementedError):
        raise UsageError(f"{shown_name} has a password or a rare compression; unpack it first.") from None
    return PurePosixPath(members[0]).name, _buffered(content)


def _buffered(stream: Any) -> io.BufferedReader:
    return io.BufferedReader(stream)
