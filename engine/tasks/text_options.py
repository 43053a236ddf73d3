"""Options that take either text or the file that holds it, such as --system."""

import logging
import re
from pathlib import Path

from ..errors import UsageError
from ..tables.files import STANDARD_INPUT, InputFile

log = logging.getLogger(__name__)

_MAX_PATH_CHARACTERS = 1024
_SUFFIXES = "txt|text|md|mdx|markdown|rst|prompt|j2|jinja2?|tmpl|tpl|template|jsonl?|ya?ml|toml|xml|html?|csv|docx?|pdf"
_FILE_NAME = re.compile(rf"(?:[\w@~./\\:()+-]+ ){{0,2}}[\w@~./\\:()+-]*[\w)]\.(?:{_SUFFIXES})", re.IGNORECASE)
_ADDRESS = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://\S+")
_PATH_START = re.compile(r"(?:~|\.\.?)/\S+")


def text_or_file(given: str, option: str) -> str:
    """Return the text that the user means: that of the file named `given` if there is one, and else `given` itself.

    A file's final line breaks are left out.

    Raises:
        UsageError: It looks like a file's name or an address, but there is no such file; or the file is empty.
    """
    name = given.strip()
    if not name or "\n" in name or len(name) > _MAX_PATH_CHARACTERS:
        return given
    if _ADDRESS.fullmatch(name):
        raise UsageError(
            f"{option} is an address, which fanshot does not fetch; save the text in a file and name that."
        )
    if _is_readable(name):
        return _read(name, option)
    if _looks_like_a_path(name):
        raise UsageError(
            f"{option} looks like a file's name, but there is no file {name}; check the path. "
            "To send these very words, put them in a file and name that."
        )
    return given


def _read(name: str, option: str) -> str:
    file = InputFile(Path(name).expanduser())
    text = file.text().rstrip("\n")
    if not text.strip():
        raise UsageError(f"{file.name} is empty; put the text in it, or leave out {option}.")
    log.info("%s is read from %s.", option, file.name)
    return text


def _is_readable(name: str) -> bool:
    try:
        path = Path(name).expanduser()
        return path == STANDARD_INPUT or path.is_file() or path.is_fifo()
    except (OSError, RuntimeError):  # The text is too long for a name, or begins with a ~ that names no user.
        return False


def _looks_like_a_path(name: str) -> bool:
    if _FILE_NAME.fullmatch(name) or _PATH_START.fullmatch(name):
        return True
    # Text such as yes/no or /no_think has a slash too, but does not begin with a folder that exists.
    folder = re.match(r"/?[\w.-]{1,100}/(?=\S*$)", name)
    return folder is not None and Path(folder[0]).is_dir()
