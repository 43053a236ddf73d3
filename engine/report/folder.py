"""The report's folder. It may be the user's own, so only files that an earlier report listed are ever removed."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..errors import UsageError
from ..store.disk import make_folder, replacing, writing
from .page import INDEX

_OURS = re.compile(r"(tables|figures)/[\w-]+\.\w+")


class ReportFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.index = path / INDEX
        self._listing = path / ".report.json"

    def is_current(self, sources: str) -> bool:
        """Whether a whole report is here, made from sources with this fingerprint."""
        listing = self._read_listing()
        return listing["sources"] == sources and all((self.path / name).is_file() for name in listing["files"])

    def write(self, files: Mapping[str, bytes], sources: str) -> None:
        if self.path.is_file():
            raise UsageError(f"{self.path} is a file; --out takes a folder.")
        with writing(self.path):
            if self.index.exists() and not self._listing.exists():
                raise UsageError(f"{self.index} is not a fanshot report; move it, or name another --out.")
            make_folder(self.path)
            # A run that ends and `fanshot report` may come here at once.
            with FileLock(self.path / ".lock", fallback_to_soft=False, preserve_lock_file=True):
                stale = {name for name in self._read_listing()["files"] if _OURS.fullmatch(name)} - set(files)
                self._write_listing([*stale, *files], None)
                for name, content in files.items():
                    with replacing(self.path / name) as file:
                        file.write(content)
                for name in stale:
                    (self.path / name).unlink(missing_ok=True)
                self._write_listing(files, sources)

    def _read_listing(self) -> dict[str, Any]:
        try:
            listing = json.loads(self._listing.read_bytes())
            return {"sources": listing["sources"], "files": list(map(str, listing["files"]))}
        except (OSError, ValueError, KeyError, TypeError):
            return {"sources": None, "files": []}

    def _write_listing(self, names: Iterable[str], sources: str | None) -> None:
        with replacing(self._listing) as file:
            file.write(json.dumps({"sources": sources, "files": list(names)}).encode())
