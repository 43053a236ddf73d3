"""The one file inside a gzip, zstd or zip file. It is unpacked as it is read."""

import gzip
import io
import re
import zipfile
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from ..errors import UsageError
from .records import listed

_GZIP = b"\x1f\x8b"
ZIP = b"PK\x03\x04"
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
"""A frame, or one of the skippable frames with which pzstd begins."""
_OF_A_WORKBOOK = {"[Content_Types].xml", "mimetype"}
_BESIDE_THE_DATA = re.compile(r"(^|/)(__MACOSX/|\.[^/.]|(readme|licen[sc]e)(\.\w+)?$)|/$", re.IGNORECASE)


def unpacked(raw: io.BufferedReader, name: str, shown_name: str) -> tuple[str, io.BufferedReader]:
    """The inner file's name and content. A file that is not packed, such as a workbook, comes back as it is."""
    content: Any = raw
    magic = raw.peek(4)[:4]
    if _ZSTD.match(magic):
        name = re.sub(r"\.zstd?$", "", name, flags=re.IGNORECASE)
        content = io.BufferedReader(pa.CompressedInputStream(raw, "zstd"))
    elif magic == ZIP and not name.lower().endswith((".xlsx", ".xlsm")):
        archive = zipfile.ZipFile(raw)
        if _OF_A_WORKBOOK.isdisjoint(archive.namelist()):
            name, content = _only_member(archive, shown_name)
        else:
            raw.seek(0)
    if content.peek(2).startswith(_GZIP):
        zipped: Any = gzip.GzipFile(fileobj=content)
        content = io.BufferedReader(zipped)
    return name, content


def _only_member(archive: zipfile.ZipFile, shown_name: str) -> tuple[str, io.BufferedReader]:
    members = [member for member in archive.namelist() if not _BESIDE_THE_DATA.search(member)]
    if len(members) != 1:
        raise UsageError(f"{shown_name} must hold one table, and holds {listed(members)}; unpack it, and name one.")
    try:
        content: Any = archive.open(members[0])
    except (RuntimeError, NotImplementedError):
        raise UsageError(f"{shown_name} has a password or a rare compression; unpack it first.") from None
    return PurePosixPath(members[0]).name, io.BufferedReader(content)
