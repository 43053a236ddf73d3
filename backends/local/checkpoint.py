"""A model's files, in a folder or on the hub, and the identity that tells them from any other model's."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from ...engine.errors import UsageError, describe
from ...engine.store.disk import user_cache

_MODEL_FILES = re.compile(
    r"(adapter_|generation_)?config\.json|.*\.(safetensors|model|tiktoken)|(pytorch|adapter)_model.*\.bin|.*\.index\.json"
    r"|(tokenizer.*|tekken|vocab|added_tokens|special_tokens_map)\.json|(merges|vocab)\.txt|chat_template\..*"
)
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "consolidated.safetensors")
_REMEMBER_FROM_BYTES = 64 << 20


@dataclass(frozen=True)
class Checkpoint:
    """A folder, or a hub repository at one commit."""

    location: str
    commit: str | None
    identity: dict[str, str]

    @classmethod
    def find(cls, name: str, revision: str | None, required_file: str) -> Self:
        """Resolve a folder or a hub name, which must contain `required_file`."""
        folder = Path(name).expanduser()
        if folder.is_dir():
            if not (folder / required_file).is_file():
                raise UsageError(f"The folder {name} has no {required_file}; name one that transformers saved.")
            if revision is not None:
                raise UsageError(f"{name} is a folder, which has no revisions; leave the revision out.")
            return cls(str(folder.resolve()), None, {"fingerprint": fingerprint(folder)})
        if folder.is_file() or name.lower().endswith(".gguf"):
            raise UsageError(f"{name} is one file; name a folder that transformers saved. For GGUF, use a server.")
        if name.startswith((".", "/", "~")):
            raise UsageError(f"Unknown model {name!r}: there is no such folder.")
        try:
            commit = Path(hf_hub_download(name, required_file, revision=revision)).parent.name
        except GatedRepoError:
            raise UsageError(f"{name} is gated; accept its terms on huggingface.co, and set HF_TOKEN.") from None
        except RevisionNotFoundError:
            raise UsageError(f"{name} has no revision {revision!r}; check it, or leave it out.") from None
        except HFValidationError:
            raise UsageError(
                f"Unknown model {name!r}: it is neither a folder nor a hub name like owner/name."
            ) from None
        except Exception as error:
            at = f" at revision {revision!r}" if revision else ""
            raise UsageError(
                f"Unknown model {name!r}{at}: it is not a folder, and {_why_not(name, required_file, error)}."
            ) from error
        return cls(name, commit, {"name": name, "revision": commit})

    def has(self, file: str) -> bool:
        if self.commit is None:
            return Path(self.location, file).is_file()
        if (cached := try_to_load_from_cache(self.location, file, revision=self.commit)) is not None:
            return isinstance(cached, str)  # Anything else is the cache's note that the hub has no such file.
        try:
            hf_hub_download(self.location, file, revision=self.commit)
        except Exception as error:
            if _says_no_such_file(error):
                return False
            # Going on without the file could change answers.
            raise UsageError(f"Cannot get {file} of {self.location} from the hub; check the connection.") from error
        return True

    def seems_to_have(self, file: str) -> bool:
        """Like `has`, for a file that few models have. With no hub in reach, the cache decides."""
        return has_file(self.location, self.commit, file)

    def path(self, file: str) -> Path:
        if self.commit is None:
            return Path(self.location, file)
        return Path(hf_hub_download(self.location, file, revision=self.commit))

    def read_json(self, file: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self.path(file).read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise UsageError(f"Cannot read {file} of {self.location} ({describe(error)}).") from error

    def weights_bytes(self) -> int | None:
        """As stored, and with no download of them. None if their files have unusual names, or are out of reach."""
        for file in _WEIGHT_FILES:
            if size := self._size(file):
                return size
            if self._size(index := f"{file}.index.json"):
                return sum(self._size(shard) or 0 for shard in set(self.read_json(index)["weight_map"].values()))
        return None

    def _size(self, file: str) -> int | None:
        if self.commit is None:
            return self.path(file).stat().st_size if self.has(file) else None
        if (cached := try_to_load_from_cache(self.location, file, revision=self.commit)) is not None:
            return Path(cached).stat().st_size if isinstance(cached, str) else None
        with suppress(Exception):  # Offline, the cache cannot say that a name is not the one in use.
            return get_hf_file_metadata(hf_hub_url(self.location, file, revision=self.commit)).size
        return None

    def read(self, what: str, from_pretrained: Callable[..., Any], **arguments: Any) -> Any:
        """Load something with one of transformers' `from_pretrained`. `what` names it in the error."""
        try:
            return from_pretrained(self.location, revision=self.commit, **arguments)
        except Exception as error:
            raise UsageError(f"Cannot load the {what} of {self.location} ({describe(error)}).") from error


def has_file(name: str, revision: str | None, file: str) -> bool:
    """Whether this folder or hub repository has the file. With no hub in reach, the cache decides."""
    if (folder := Path(name).expanduser()).is_dir():
        return (folder / file).is_file()
    with suppress(Exception):  # `Checkpoint.find` says what is wrong with a name.
        if (cached := try_to_load_from_cache(name, file, revision=revision)) is not None:
            return isinstance(cached, str)
        return bool(hf_hub_download(name, file, revision=revision))
    return False


def _why_not(name: str, file: str, error: Exception) -> str:
    if isinstance(error, RemoteEntryNotFoundError):
        return f"its repository has no {file}, so it is not in transformers' format"
    if not isinstance(error, RepositoryNotFoundError) and not _says_no_such_file(error):
        return "the hub cannot be reached, nor is it in the cache; check the connection, and HF_HUB_OFFLINE"
    remedy = (
        "check the spelling, or set HF_TOKEN if it is private" if "/" in name else f"add its owner, like OWNER/{name}"
    )
    return f"the hub has no model of that name; {remedy}"


def _says_no_such_file(error: Exception) -> bool:
    """The hub says so in a header. A mirror may send a bare 404."""
    cause = error.__cause__
    is_bare_404 = type(cause) is HfHubHTTPError and cause.response.status_code == 404
    return is_bare_404 or isinstance(error, RemoteEntryNotFoundError)


def fingerprint(folder: Path) -> str:
    """A hash of every byte of the weights, configuration and tokenizer. It survives moving the folder."""
    return files_hash(path for path in sorted(folder.iterdir()) if _MODEL_FILES.fullmatch(path.name))


def files_hash(paths: Iterable[Path]) -> str:
    """A hash of these files' names and contents, in this order."""
    hashes = [(path.name, _file_hash(path)) for path in paths if path.is_file()]
    return hashlib.sha256(repr(hashes).encode()).hexdigest()


def _file_hash(path: Path) -> str:
    """Large files are read once: the user's cache keeps their hash for as long as they are untouched."""
    stat = path.stat()
    state = repr((str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    note = user_cache() / "hashes" / hashlib.sha256(state.encode()).hexdigest()
    with suppress(OSError, ValueError):
        if len(remembered := bytes.fromhex(note.read_text())) == 32:
            return remembered.hex()
    with path.open("rb") as file:
        result = hashlib.file_digest(file, "sha256").hexdigest()
    if stat.st_size >= _REMEMBER_FROM_BYTES:
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(result)
    return result
