"""The figures of "Many labels" in docs/performance.md. `make labels BANKING77=DIR`, where DIR has its train.csv."""

import csv
import sys
import time
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

from models import SMOL

from fanshot.benchmarks.speed.hooks import HookedBackend
from fanshot.engine import run_prompts

EXAMPLES, INPUTS, PARAGRAPH_WORDS, ROUNDS = 100, 40, 120, 3


def workload(folder):
    """Its texts are single sentences, so an input joins some of one label."""
    with (folder / "train.csv").open(newline="", encoding="utf-8") as file:
        rows = [(" ".join(row["text"].split()), row["category"]) for row in csv.DictReader(file)]
    Random(0).shuffle(rows)
    labels = sorted({label for _, label in rows})
    prefix = "".join(f"Text: {text}\nLabel: {label}\n\n" for text, label in rows[:EXAMPLES])
    words = (" ".join(text for text, own in rows[EXAMPLES:] if own == label).split() for label in labels[:INPUTS])
    return [f"{prefix}Text: {' '.join(each[:PARAGRAPH_WORDS])}\nLabel:" for each in words], labels


def main(folder):
    prompts, labels = workload(Path(folder))
    backend = HookedBackend(SMOL)
    backend.lend(backend.load_weights())
    choices = {
        "2 labels": [f"{label}." for label in labels[:2]],
        "77 labels": [f"{label}." for label in labels],
        "77 numbers": [f"{number:02}" for number in range(len(labels))],
    }
    seconds = {name: [] for name in choices}
    for _ in range(ROUNDS):
        for name, texts in choices.items():
            with TemporaryDirectory() as out:
                start = time.perf_counter()
                run_prompts(backend, prompts, out=out, choices=texts, progress=False)
                seconds[name].append(time.perf_counter() - start)
    for name, texts in choices.items():
        with TemporaryDirectory() as out:
            [plan] = run_prompts(backend, prompts, out=out, choices=texts, dry_run=True)["models"]
        times, ratio = seconds[name], median(seconds[name]) / median(seconds["2 labels"])
        print(
            f"| {name} | {plan['prompt_tokens_with_sharing']:,} + {plan['scoring_tokens']:,} "
            f"| {median(times):.1f} s ({min(times):.1f}-{max(times):.1f}) | {ratio:.2f}× |"
        )


if __name__ == "__main__":
    main(sys.argv[1])
