"""Checks the paths that users give."""

import os
import re
from pathlib import Path

from ..errors import UsageError

_SCHEME = re.compile(r"(?:\w+::)*[A-Za-z][A-Za-z0-9+.-]+:(?=/)")
"""`Path` turns s3://bucket into s3:/bucket, so one slash is enough. A single letter would be a drive."""


def local_path(given: str | os.PathLike[str]) -> Path:
    """Return the path on this machine, with a leading ~ expanded.

    Raises:
        UsageError: It is an address, such as s3://bucket/run. The message leaves out the rest of it, which may hold
            a credential.
    """
    scheme = _SCHEME.match(os.fspath(given))
    if scheme:
        raise UsageError(
            f"An address that begins with {scheme[0]}// is not supported; give a path on this machine, "
            "and copy the files to or from there."
        )
    if os.path.lexists(given):
        return Path(given)
    return Path(os.path.expanduser(given))  # noqa: PTH111  # Path.expanduser raises on a name like ~draft.csv.
