"""Comparing a data folder's labels with the exact checkers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ...engine import UsageError
from .languages.language import Language
from .published import read_split


@dataclass(frozen=True)
class Finding:
    language: str
    split: str
    strings: int
    wrong_positives: list[int]
    """The lines that are labelled 1 and are not members."""
    wrong_negatives: list[int]


def audit_folder(data: Path, languages: Mapping[str, Language]) -> Iterator[Finding]:
    """Every split of every language that has a checker."""
    if not (present := [name for name in languages if (data / name).is_dir()]):
        raise UsageError(f"{data} holds no folder of a language with a checker, such as {next(iter(languages))}.")
    for name in present:
        others = sorted(folder for folder in (data / name).glob("datasets/*") if folder.is_dir())
        for split, folder in [("train", data / name), *((folder.name, folder) for folder in others)]:
            examples = read_split(folder, languages[name])
            wrong = [example for example in examples if languages[name].accepts(example.symbols) != example.label]
            yield Finding(name, split, len(examples), *([e.row for e in wrong if e.label == label] for label in (1, 0)))
