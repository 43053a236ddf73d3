"""Choosing a language's examples and test strings."""

import logging
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Any, Self

from ...engine.errors import UsageError
from .data import Example, Source

log = logging.getLogger(__name__)

VARIABLE_PARTS = ("examples", "order", "symbols")
"""What each of `--seeds` can draw afresh."""
NEGATIVE_KINDS = ("all", "near-miss")

_SHUFFLE_BLOCK_SIZE = 1000
_COUNT_FLAGS = {"train": "--shots", "test": "--tests"}
# Familiar test strings get a warning once they reach both this number and this share.
_MIN_FAMILIAR_TESTS = 3
_MIN_FAMILIAR_SHARE = 0.2


@dataclass(frozen=True)
class Sample:
    """The examples of one prompt, in their order."""

    language: str
    shots: int
    seed: int | None
    """One of `--seeds`, or None for the paper's protocol."""
    examples: list[Example]

    @property
    def checksum(self) -> int:
        """A checksum of the examples that does not depend on their order."""
        return zlib.crc32("\n".join(sorted(self._lines())).encode())

    def as_json(self) -> dict[str, Any]:
        return {"language": self.language, "shots": self.shots, "seed": self.seed, "examples": self._lines()}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        """Read a recorded sample. The record does not keep the examples' rows and kinds."""
        examples = []
        for line in record["examples"]:
            label, *symbols = line.split()
            examples.append(Example(row=0, symbols=tuple(symbols), label=int(label), kind=None))
        return cls(record["language"], record["shots"], record["seed"], examples)

    def _lines(self) -> list[str]:
        return [" ".join([str(example.label), *example.symbols]) for example in self.examples]


def recorded_samples(draws: Mapping[str, Any]) -> list[Sample]:
    """Return the samples in a job's recorded draws."""
    return [Sample.from_json(record) for record in draws.get("samples", ())]


def draw_sample(source: Source, shots: int, seed: int | None, varied: Collection[str], negatives: str) -> Sample:
    """Choose the examples of a prompt. The paper takes the first strings of each label, and shuffles them once.

    Args:
        source: The language's strings.
        shots: The number of examples.
        seed: The seed that draws the `varied` parts afresh, or None to follow the paper.
        varied: Some of `VARIABLE_PARTS`.
        negatives: One of `NEGATIVE_KINDS`.
    """
    candidates = _eligible(source, "train", negatives)
    if seed is not None and "examples" in varied:
        candidates = _shuffle_in_blocks(candidates, Random(f"flare examples/{seed}/{source.name}"))
    examples = _first_of_each_label(candidates, shots, source, "train", negatives)

    order_seed = source.seed
    if seed is not None and "order" in varied:
        order_seed = seed
    Random(f"flare order/{order_seed}").shuffle(examples)
    return Sample(source.name, shots, seed, examples)


def choose_tests(source: Source, count: int, negatives: str) -> list[Example]:
    """Choose the test strings. Every setting of a language has the same, so that settings can be paired."""
    return _first_of_each_label(_eligible(source, "test", negatives), count, source, "test", negatives)


def familiar_test_shares(samples: Iterable[Sample], tests: Mapping[str, Sequence[Example]]) -> dict[str, float]:
    """Warn of the languages in which many test strings repeat an example or each other, and return those shares."""
    shares: dict[str, float] = {}
    for sample in samples:
        test_strings = [test.symbols for test in tests[sample.language]]
        example_strings = {example.symbols for example in sample.examples}
        new_strings = set(test_strings) - example_strings
        familiar_count = len(test_strings) - len(new_strings)
        if familiar_count >= max(_MIN_FAMILIAR_TESTS, _MIN_FAMILIAR_SHARE * len(test_strings)):
            share = familiar_count / len(test_strings)
            shares[sample.language] = max(share, shares.get(sample.language, 0))

    for language, share in shares.items():
        log.warning("%.0f%% of the test strings of %s repeat an example or each other.", 100 * share, language)
    return shares


def _eligible(source: Source, split: str, negatives: str) -> Iterator[Example]:
    """Yield a split's positives, and its negatives of the wanted kind."""
    for example in source.split(split):
        if example.label or negatives == "all" or example.kind == "near-miss":
            yield example


def _shuffle_in_blocks(examples: Iterator[Example], rng: Random) -> Iterator[Example]:
    """Shuffle a block at a time, so that the first few examples do not depend on how many are taken."""
    while True:
        block = list(islice(examples, _SHUFFLE_BLOCK_SIZE))
        if not block:
            return
        yield from rng.sample(block, len(block))


def _first_of_each_label(
    candidates: Iterable[Example], count: int, source: Source, split: str, negatives: str
) -> list[Example]:
    """Take the first positives and the first negatives, half each, in their order. An odd one out is positive."""
    wanted = {1: (count + 1) // 2, 0: count // 2}
    taken = {1: 0, 0: 0}
    chosen: list[Example] = []
    for example in candidates:
        if taken[example.label] < wanted[example.label]:
            taken[example.label] += 1
            chosen.append(example)
        if len(chosen) == count:
            _warn_of_wrong_labels(chosen, source, split)
            return chosen

    short_label = 0
    if taken[1] < wanted[1]:
        short_label = 1
        kind = "positive"
    elif negatives == "all":
        kind = "negative"
    else:
        kind = "near-miss (by num-edits.txt)"
    raise UsageError(
        f"{source.location(split)} has {taken[short_label]} {kind} strings, "
        f"and {_COUNT_FLAGS[split]} {count} needs {wanted[short_label]}; ask for fewer."
    )


def _warn_of_wrong_labels(examples: Sequence[Example], source: Source, split: str) -> None:
    if source.folder is None or source.language is None:
        return
    wrong_rows = [example.row for example in examples if source.is_member(example.symbols) != bool(example.label)]
    if wrong_rows:
        log.warning(
            "%d of the %d %s labels used from %s disagree with the exact checker, first on line %d. "
            "They are kept; the results' `member` column has the checker's verdict on each test string.",
            len(wrong_rows),
            len(examples),
            split,
            source.location(split),
            min(wrong_rows),
        )
