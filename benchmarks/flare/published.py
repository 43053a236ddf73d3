"""Reading data in the layout of the FLaRe release."""

from pathlib import Path

from ...engine import UsageError
from ...engine.tables.files import read_lines
from .examples import Example
from .languages.language import Language


def split_folder(data: Path, name: str, split: str) -> Path:
    if not (data / name).is_dir():
        problem = f"has no folder {name}" if data.is_dir() else "is not a folder"
        raise UsageError(f"{data} {problem}; --data takes the folder that holds one folder for each of --languages.")
    return data / name if split == "train" else data / name / "datasets" / split


def read_split(folder: Path, language: Language | None) -> list[Example]:
    """Without a language, any symbols are allowed."""
    labels = _read_labels(folder / "labels.txt")
    lines = _aligned(folder / "main.tok", len(labels), "labels")
    negative_kinds = iter(_read_kinds(folder / "num-edits.txt", labels.count(0)))
    examples, alphabet = [], set(language.alphabet if language else ())
    for row, (line, label) in enumerate(zip(lines, labels, strict=True), start=1):
        symbols = tuple(line.split())
        if language and (strange := [symbol for symbol in symbols if symbol not in alphabet]):
            raise UsageError(
                f"{folder / 'main.tok'}, line {row}: {strange[0][:20]!r} is not a symbol of {language.name}; "
                f"write {' '.join(language.alphabet)} with spaces between them."
            )
        examples.append(Example(row, symbols, label, "positive" if label else next(negative_kinds)))
    return examples


def _read_labels(path: Path) -> list[int]:
    lines = [line.strip() for _, line in read_lines(path)]
    while lines and not lines[-1]:
        lines.pop()
    for number, line in enumerate(lines, start=1):
        if line not in ("0", "1"):
            raise UsageError(f"{path}, line {number}: a label must be 0 or 1, not {line[:20]!r}.")
    return [int(line) for line in lines]


def _read_kinds(path: Path, negatives: int) -> list[str | None]:
    """An optional file with a line for each negative: how many edits made it, or nothing for a random string."""
    if not path.exists():
        return [None] * negatives
    lines = _aligned(path, negatives, "negative labels")
    for number, line in enumerate(lines, start=1):
        if line and not line.isdecimal():
            raise UsageError(f"{path}, line {number}: expected a number of edits or nothing, not {line[:20]!r}.")
    return ["near-miss" if line else "random" for line in lines]


def _aligned(path: Path, expected: int, what: str) -> list[str]:
    """Empty lines count, since they stand for something. Only surplus ones at the end are let pass."""
    lines = [line.strip() for _, line in read_lines(path)]
    if len(lines) < expected or any(lines[expected:]):
        raise UsageError(
            f"{path} has {len(lines)} lines, but labels.txt beside it has {expected} {what}; "
            "they must match line for line, empty lines included."
        )
    return lines[:expected]
