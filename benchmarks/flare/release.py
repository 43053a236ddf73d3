"""Downloading the published FLaRe data into the user's cache. Only `fanshot download` does so."""

import asyncio
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import aiohttp

from ...engine.errors import FatalError, UsageError, describe
from ...engine.hosted.faults import TransientError, retrying
from ...engine.store.disk import user_cache
from .data import SPLITS, read_split, split_folder
from .languages import LANGUAGES

COMMIT = "6d8ac3cec2db1114f51275c7a88365a969b514d7"
URL = f"https://raw.githubusercontent.com/rycolab/flare/{COMMIT}"
PAPER_EXAMPLE_CHECKSUMS = {
    "even-pairs": 0xECE041F6,
    "repeat-01": 0xFD0D0E54,
    "parity": 0x8ACA2F6A,
    "cycle-navigation": 0xAFF0BDBE,
    "modular-arithmetic-simple": 0xABCDBEA5,
    "dyck-2-3": 0xB4C90F18,
    "first": 0x5E0BA54C,
    "majority": 0x305CFC0B,
    "stack-manipulation": 0xE7B3AD43,
    "marked-reversal": 0x92440155,
    "unmarked-reversal": 0xBF95F9C8,
    "marked-copy": 0x58666A16,
    "missing-duplicate-string": 0xB859F2A3,
    "odds-first": 0x16B056A5,
    "binary-addition": 0xF44798BF,
    "binary-multiplication": 0x09F2DA8C,
    "compute-sqrt": 0xA485AF05,
    "bucket-sort": 0x5B60D1F7,
}
"""The checksum of each language's first 50 positive and first 50 negative training strings: the paper's examples."""

_SPLIT_FILES = ("main.tok", "labels.txt", "num-edits.txt")
_TIMEOUT = aiohttp.ClientTimeout(total=600, sock_connect=30, sock_read=60)
_MAX_ATTEMPTS = 4
_CHUNK_BYTES = 1 << 20


def cache_folder() -> Path:
    """Return the folder for the published data, whether or not it has been downloaded."""
    return user_cache() / f"flare-{COMMIT[:7]}"


def downloaded_folder() -> Path:
    """Return the folder of the published data, after checking that every language is in it."""
    folder = cache_folder()
    if not all((folder / name).is_dir() for name in LANGUAGES):
        raise UsageError("The published data is not downloaded; run `fanshot download`, or name a folder with --data.")
    return folder


async def download(url: str, on_language: Callable[[str], None]) -> Path:
    """Download the languages that are not yet in the cache, and return the cache folder.

    A language's folder appears only once it is complete and readable, so a broken download can simply be run again.

    Args:
        url: The address of the release, or of a mirror.
        on_language: Called with each language's name once it is stored.

    Raises:
        UsageError: The address is invalid, or does not hold FLaRe's data.
        FatalError: The cache cannot be written, or the server keeps failing.
    """
    target = cache_folder()
    try:
        target.mkdir(parents=True, exist_ok=True)
        async with aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True) as session:
            for name in LANGUAGES:
                if (target / name).is_dir():
                    continue
                with tempfile.TemporaryDirectory(dir=target, prefix=".partial-") as staging:
                    await _fetch_language(session, url.rstrip("/"), name, Path(staging))
                    Path(staging, name).rename(target / name)
                on_language(name)
    except OSError as error:
        raise FatalError(f"Cannot write to {target} ({error.strerror}); XDG_CACHE_HOME names another place.") from error
    except TransientError as error:
        raise FatalError(f"{error} Run the command again to carry on.") from error
    return target


async def _fetch_language(session: aiohttp.ClientSession, url: str, name: str, staging: Path) -> None:
    """Fetch both splits of a language into the staging folder, and check that they can be read."""
    (staging / name).mkdir()
    for split in SPLITS:
        folder = split_folder(staging, name, split)
        folder.mkdir(parents=True, exist_ok=True)
        split_url = f"{url}/{folder.relative_to(staging).as_posix()}"
        for file_name in _SPLIT_FILES:
            with_retries = retrying(lambda state: state.attempt_number >= _MAX_ATTEMPTS)
            await with_retries(_fetch_file, session, f"{split_url}/{file_name}", folder / file_name)

        try:
            await asyncio.to_thread(read_split, folder, LANGUAGES[name])
        except UsageError as error:
            problem = str(error).replace(f"{folder}/", "")  # The staging folder means nothing to the user.
            raise UsageError(f"{split_url} does not hold FLaRe's data: {problem}") from None


async def _fetch_file(session: aiohttp.ClientSession, url: str, path: Path) -> None:
    try:
        async with session.get(url) as response:
            _check_status(response.status, url)
            with path.open("wb") as file:
                async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
                    file.write(chunk)
                file.flush()
                os.fsync(file.fileno())
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
        raise UsageError(f"{url} is not an http or https address.") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise TransientError(f"Cannot download {url} ({describe(error)}).") from error


def _check_status(status: int, url: str) -> None:
    if status == 200:
        return
    message = f"Cannot download {url} (status {status})."
    if status >= 500 or status == 429:
        raise TransientError(message)
    raise UsageError(message)
