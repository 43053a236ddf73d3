"""A model's files, in a folder or on the Hugging Face hub, and the identity that tells them from any other model's."""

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
"""The names of the files that a folder's fingerprint covers."""
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "consolidated.safetensors")
_REMEMBER_FROM_BYTES = 64 << 20
"""The hash of a file of at least this size is kept in the user's cache."""
_SHA256_BYTES = 32


@dataclass(frozen=True)
class Checkpoint:
    """A folder, or a hub repository at one commit."""

    location: str
    """The folder's absolute path, or the repository's name."""
    commit: str | None
    """The repository's commit, or None for a folder."""
    identity: dict[str, str]
    """What goes into request keys: the folder's fingerprint, or the repository's name and commit."""

    @classmethod
    def find(cls, name: str, revision: str | None, required_file: str) -> Self:
        """Find a checkpoint by the name that the user gave.

        Args:
            name: A folder, or the name of a repository on the hub.
            revision: A branch, tag or commit of the repository.
            required_file: A file that the checkpoint must have.

        Raises:
            UsageError: There is no such checkpoint, or it lacks the file.
        """
        folder = Path(name).expanduser()
        if folder.is_dir():
            if not (folder / required_file).is_file():
                raise UsageError(f"The folder {name} has no {required_file}; name one that transformers saved.")
            if revision is not None:
                raise UsageError(f"{name} is a folder, which has no revisions; leave the revision out.")
            return cls(str(folder.resolve()), None, {"fingerprint": _fingerprint(folder)})

        if folder.is_file() or name.lower().endswith(".gguf"):
            raise UsageError(f"{name} is one file; name a folder that transformers saved. For GGUF, use a server.")
        if name.startswith((".", "/", "~")):
            raise UsageError(f"Unknown model {name!r}: there is no such folder.")

        commit = _hub_commit(name, revision, required_file)
        return cls(name, commit, {"name": name, "revision": commit})

    @property
    def is_folder(self) -> bool:
        return self.commit is None

    def has(self, file: str) -> bool:
        """Return whether the checkpoint has this file.

        Raises:
            UsageError: The hub is out of reach, and the cache does not know. Going on without the file could change
                answers.
        """
        if self.is_folder:
            return Path(self.location, file).is_file()

        cached = try_to_load_from_cache(self.location, file, revision=self.commit)
        if cached is not None:
            return isinstance(cached, str)  # Anything else is the cache's note that the hub has no such file.

        try:
            hf_hub_download(self.location, file, revision=self.commit)
        except Exception as error:
            if _says_no_such_file(error):
                return False
            raise UsageError(f"Cannot get {file} of {self.location} from the hub; check the connection.") from error
        return True

    def seems_to_have(self, file: str) -> bool:
        """Return whether it has a file that few models have. If the hub is out of reach, the cache decides."""
        return has_file(self.location, self.commit, file)

    def path(self, file: str) -> Path:
        """Return the file's path on this machine, after downloading it if necessary."""
        if self.is_folder:
            return Path(self.location, file)
        return Path(hf_hub_download(self.location, file, revision=self.commit))

    def read_json(self, file: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self.path(file).read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise UsageError(f"Cannot read {file} of {self.location} ({describe(error)}).") from error

    def read(self, what: str, from_pretrained: Callable[..., Any], **arguments: Any) -> Any:
        """Load a part of the model with one of transformers' `from_pretrained`. `what` names the part in an error."""
        try:
            return from_pretrained(self.location, revision=self.commit, **arguments)
        except Exception as error:
            raise UsageError(f"Cannot load the {what} of {self.location} ({describe(error)}).") from error

    def weights_bytes(self) -> int | None:
        """Return the size of the stored weights, without downloading them.

        It is None if their files have unusual names, or are out of reach.
        """
        for file in _WEIGHT_FILES:
            single_file_bytes = self._file_bytes(file)
            if single_file_bytes:
                return single_file_bytes

            index_file = f"{file}.index.json"
            if self._file_bytes(index_file):
                shards = set(self.read_json(index_file)["weight_map"].values())
                return sum(self._file_bytes(shard) for shard in shards)
        return None

    def _file_bytes(self, file: str) -> int:
        """Return the file's size, or 0 if it is absent or out of reach."""
        if self.is_folder:
            if not self.has(file):
                return 0
            return self.path(file).stat().st_size

        cached = try_to_load_from_cache(self.location, file, revision=self.commit)
        if isinstance(cached, str):
            return Path(cached).stat().st_size
        if cached is not None:
            return 0

        with suppress(Exception):  # Offline, the cache cannot say that the weights are under another name.
            url = hf_hub_url(self.location, file, revision=self.commit)
            return get_hf_file_metadata(url).size or 0
        return 0


def has_file(name: str, revision: str | None, file: str) -> bool:
    """Return whether this folder or hub repository has the file. If the hub is out of reach, the cache decides."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return (folder / file).is_file()

    with suppress(Exception):  # `Checkpoint.find` says what is wrong with a name.
        cached = try_to_load_from_cache(name, file, revision=revision)
        if cached is not None:
            return isinstance(cached, str)
        hf_hub_download(name, file, revision=revision)
        return True
    return False


def _hub_commit(name: str, revision: str | None, required_file: str) -> str:
    """Return the commit that the revision stands for, which is the name of the folder that a download goes into."""
    try:
        downloaded = hf_hub_download(name, required_file, revision=revision)
    except GatedRepoError:
        raise UsageError(f"{name} is gated; accept its terms on huggingface.co, and set HF_TOKEN.") from None
    except RevisionNotFoundError:
        raise UsageError(f"{name} has no revision {revision!r}; check it, or leave it out.") from None
    except HFValidationError:
        raise UsageError(f"Unknown model {name!r}: it is neither a folder nor a hub name like owner/name.") from None
    except Exception as error:
        model = repr(name)
        if revision:
            model += f" at revision {revision!r}"
        cause = _explain_failed_download(name, required_file, error)
        raise UsageError(f"Unknown model {model}: it is not a folder, and {cause}.") from error
    return Path(downloaded).parent.name


def _explain_failed_download(name: str, file: str, error: Exception) -> str:
    if isinstance(error, RemoteEntryNotFoundError):
        return f"its repository has no {file}, so it is not in transformers' format"
    if not isinstance(error, RepositoryNotFoundError) and not _says_no_such_file(error):
        return "the hub cannot be reached, nor is it in the cache; check the connection, and HF_HUB_OFFLINE"
    if "/" not in name:
        return f"the hub has no model of that name; add its owner, like OWNER/{name}"
    return "the hub has no model of that name; check the spelling, or set HF_TOKEN if it is private"


def _says_no_such_file(error: Exception) -> bool:
    """Return whether the error means that a file is absent. The hub says so in a header, and a mirror by a bare 404."""
    if isinstance(error, RemoteEntryNotFoundError):
        return True
    cause = error.__cause__
    return type(cause) is HfHubHTTPError and cause.response.status_code == 404


def _fingerprint(folder: Path) -> str:
    """Return a hash of every byte of the weights, configuration and tokenizer. Moving the folder does not change it."""
    model_files = [path for path in sorted(folder.iterdir()) if _MODEL_FILES.fullmatch(path.name)]
    return files_hash(model_files)


def files_hash(paths: Iterable[Path]) -> str:
    """Return a hash of these files' names and contents, in this order. Absent files are skipped."""
    hashes = [(path.name, _file_hash(path)) for path in paths if path.is_file()]
    return hashlib.sha256(repr(hashes).encode()).hexdigest()


def _file_hash(path: Path) -> str:
    """Return the file's SHA-256. The user's cache keeps that of a large file for as long as the file is untouched."""
    stat = path.stat()
    file_state = repr((str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    cache_entry = user_cache() / "hashes" / hashlib.sha256(file_state.encode()).hexdigest()
    with suppress(OSError, ValueError):
        remembered = bytes.fromhex(cache_entry.read_text())
        if len(remembered) == _SHA256_BYTES:
            return remembered.hex()

    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()

    if stat.st_size >= _REMEMBER_FROM_BYTES:
        with suppress(OSError):
            cache_entry.parent.mkdir(parents=True, exist_ok=True)
            cache_entry.write_text(digest)
    return digest
