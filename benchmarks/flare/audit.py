"""Checking the labels of a data folder against the exact checkers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...engine.errors import UsageError
from ...engine.wording import counted
from .data import read_split
from .languages.language import Language

_LISTED_LINES = 5


@dataclass(frozen=True)
class SplitAudit:
    """The wrong labels in one split. Its fields are the keys that `fanshot audit --json` prints."""

    language: str
    split: str
    strings: int
    wrong_positives: list[int]
    """The lines that are labelled 1 and are not members."""
    wrong_negatives: list[int]
    """The lines that are labelled 0 and are members."""


def audit_folder(data: Path, languages: Mapping[str, Language]) -> list[SplitAudit]:
    """Check every split of each of these languages that has a folder in `data`."""
    present = [name for name in languages if (data / name).is_dir()]
    if not present:
        example = next(iter(languages))
        raise UsageError(f"{data} holds no folder of a language with a checker, such as {example}.")

    audits = []
    for name in present:
        audits.append(_audit_split(languages[name], "train", data / name))
        for folder in sorted((data / name).glob("datasets/*")):
            if folder.is_dir():
                audits.append(_audit_split(languages[name], folder.name, folder))
    return audits


def _audit_split(language: Language, split: str, folder: Path) -> SplitAudit:
    examples = read_split(folder, language)
    mislabelled = [example for example in examples if language.accepts(example.symbols) != bool(example.label)]
    return SplitAudit(
        language=language.name,
        split=split,
        strings=len(examples),
        wrong_positives=[example.row for example in mislabelled if example.label == 1],
        wrong_negatives=[example.row for example in mislabelled if example.label == 0],
    )


def count_wrong_labels(audits: Sequence[SplitAudit]) -> int:
    return sum(len(audit.wrong_positives) + len(audit.wrong_negatives) for audit in audits)


def audit_lines(audits: Sequence[SplitAudit]) -> Iterator[str]:
    """Yield a line for each kind of wrong label in each split, and then the total."""
    for audit in audits:
        if audit.wrong_positives:
            yield _describe_wrong_labels(audit, 1, audit.wrong_positives)
        if audit.wrong_negatives:
            yield _describe_wrong_labels(audit, 0, audit.wrong_negatives)

    wrong_labels = counted(count_wrong_labels(audits), "wrong label")
    string_count = sum(audit.strings for audit in audits)
    yield f"{wrong_labels} among {string_count:,}, in {counted(len(audits), 'split')}."


def _describe_wrong_labels(audit: SplitAudit, label: int, lines: Sequence[int]) -> str:
    first_lines = ", ".join(map(str, lines[:_LISTED_LINES]))
    if len(lines) > _LISTED_LINES:
        first_lines += ", ..."
    return f"{audit.language}, {audit.split}: {len(lines):,} wrongly labelled {label} (lines {first_lines})"
