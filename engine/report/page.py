"""Writes a page as a self-contained index.html, with each table and figure also in files of its own."""

import hashlib
import json
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from ..errors import UsageError
from ..store.disk import make_folder, replacing, writing
from .blocks import Figure, Page, Passage, Table, Value
from .figures import render
from .tables import column_groups, to_csv, to_latex

INDEX = "index.html"

_REMOVABLE_FILE = re.compile(r"(tables|figures|text)/[\w-]+\.\w+")
"""Only a file with such a path is ever removed, whatever the listing of an earlier report says."""
_BLUE_RGB = "47 124 214"
_RED_RGB = "224 88 62"
_MAX_OPACITY = 0.55


def page_files(page: Page) -> dict[str, bytes]:
    """Return the content of each of the report's files, by relative path. The page itself comes last."""
    files: dict[str, bytes] = {}
    for block in page.blocks():
        if isinstance(block, Table):
            files[f"tables/{block.name}.csv"] = to_csv(block).encode()
            files[f"tables/{block.name}.tex"] = to_latex(block).encode()
        elif isinstance(block, Figure):
            images = render(block)
            files[f"figures/{block.name}.svg"] = images.svg
            files[f"figures/{block.name}.png"] = images.png
        elif isinstance(block, Passage):
            files[f"text/{block.name}"] = f"{block.text}\n".encode(errors="backslashreplace")

    files[INDEX] = _render_html(page, files).encode(errors="backslashreplace")
    return files


def _render_html(page: Page, files: Mapping[str, bytes]) -> str:
    """Fill in `assets/page.html`. The figures are embedded from `files`."""
    from jinja2 import Environment, StrictUndefined

    # The page's security policy lets only a script with this hash run.
    script = _read_asset("browser.js")
    script_hash = b64encode(hashlib.sha256(script.encode()).digest()).decode()

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(_read_asset("page.html"))
    return template.render(
        page=page,
        sections=[section for section in page.sections if section.blocks],
        style=_read_asset("page.css"),
        script=script,
        script_hash=script_hash,
        kind=lambda block: type(block).__name__,
        svg_base64=lambda figure: b64encode(files[f"figures/{figure.name}.svg"]).decode(),
        column_groups=column_groups,
        tint=_background_colour,
    )


def _background_colour(value: Value) -> str:
    rgb = _BLUE_RGB if value.shade > 0 else _RED_RGB
    opacity = min(1, abs(value.shade)) * _MAX_OPACITY
    return f"rgb({rgb}/{opacity:.2f})"


def _read_asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


class _Listing(NamedTuple):
    """What `.report.json` says about the report in a folder."""

    sources: str | None
    """The fingerprint of what the report was made from. It is None until all the files are written."""
    files: list[str]


class ReportFolder:
    """The folder that a report is written to.

    It may be a folder of the user's own, so only the files that an earlier report listed are ever removed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.index = path / INDEX
        self._listing_path = path / ".report.json"

    def is_current(self, sources: str) -> bool:
        """Return whether the folder has a whole report that was made from sources with this fingerprint."""
        listing = self._read_listing()
        return listing.sources == sources and all((self.path / name).is_file() for name in listing.files)

    def write(self, files: Mapping[str, bytes], sources: str) -> None:
        """Write a report in place of any earlier one.

        Args:
            files: The result of `page_files`.
            sources: A fingerprint of what the report was made from, for `is_current`.

        Raises:
            UsageError: The path is a file, or holds an index.html that fanshot did not write.
        """
        if self.path.is_file():
            raise UsageError(f"{self.path} is a file; --out takes a folder.")
        with writing(self.path):
            if self.index.exists() and not self._listing_path.exists():
                raise UsageError(f"{self.index} is not a fanshot report; move it, or name another --out.")
            make_folder(self.path)
            # A run that is ending and `fanshot report` may get here at the same time.
            with FileLock(self.path / ".lock", fallback_to_soft=False, preserve_lock_file=True):
                self._replace_files(files, sources)

    def _replace_files(self, files: Mapping[str, bytes], sources: str) -> None:
        earlier_files = {name for name in self._read_listing().files if _REMOVABLE_FILE.fullmatch(name)}
        stale_files = earlier_files - set(files)

        # List the old and the new files first, so that the next report can clean up after a kill.
        self._write_listing([*stale_files, *files], sources=None)
        for name, content in files.items():
            with replacing(self.path / name) as file:
                file.write(content)
        for name in stale_files:
            (self.path / name).unlink(missing_ok=True)
        self._write_listing(files, sources)

    def _read_listing(self) -> _Listing:
        """Return the listing, or an empty one if it is missing or damaged."""
        try:
            stored = json.loads(self._listing_path.read_bytes())
            return _Listing(stored["sources"], [str(name) for name in stored["files"]])
        except (OSError, ValueError, KeyError, TypeError):
            return _Listing(None, [])

    def _write_listing(self, names: Iterable[str], sources: str | None) -> None:
        with replacing(self._listing_path) as file:
            file.write(json.dumps({"sources": sources, "files": list(names)}).encode())
