"""Measures the figures of "Many labels" in docs/performance.md.

Run it with `make labels BANKING77=DIR`, where DIR holds that data set's train.csv.
"""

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

EXAMPLES = 100
INPUTS = 40
PARAGRAPH_WORDS = 120
ROUNDS = 2


def workload(folder):
    """Return the prompts and the labels. The data's texts are single sentences, so an input joins some of one label."""
    with (folder / "train.csv").open(newline="", encoding="utf-8") as file:
        rows = [(" ".join(row["text"].split()), row["category"]) for row in csv.DictReader(file)]
    Random(0).shuffle(rows)
    labels = sorted({label for _, label in rows})
    prefix = "".join(f"Text: {text}\nLabel: {label}\n\n" for text, label in rows[:EXAMPLES])

    prompts = []
    for wanted in labels[:INPUTS]:
        sentences = [text for text, label in rows[EXAMPLES:] if label == wanted]
        words = " ".join(sentences).split()
        paragraph = " ".join(words[:PARAGRAPH_WORDS])
        prompts.append(f"{prefix}Text: {paragraph}\nLabel:")
    return prompts, labels


def time_run(backend, prompts, choices):
    """Return the seconds that it takes to score the choices after every prompt."""
    backend.unload()  # That empties the KV cache. The weights are only lent, and stay.
    with TemporaryDirectory() as out:
        start = time.perf_counter()
        run_prompts(backend, prompts, out=out, choices=choices, progress=False)
        return time.perf_counter() - start


def main(folder):
    prompts, labels = workload(Path(folder))
    backend = HookedBackend(SMOL)
    backend.lend(backend.load_weights())
    choice_sets = {
        "2 labels": [f"{label}." for label in labels[:2]],
        "77 labels": [f"{label}." for label in labels],
        "77 numbers": [f"{number:02}" for number in range(len(labels))],
    }

    seconds = {name: [] for name in choice_sets}
    for _ in range(ROUNDS):
        for name, choices in choice_sets.items():
            seconds[name].append(time_run(backend, prompts, choices))

    for name, choices in choice_sets.items():
        with TemporaryDirectory() as out:
            [plan] = run_prompts(backend, prompts, out=out, choices=choices, dry_run=True)["models"]
        times = seconds[name]
        ratio = median(times) / median(seconds["2 labels"])
        print(
            f"| {name} | {plan['prompt_tokens_with_sharing']:,} + {plan['scoring_tokens']:,} "
            f"| {median(times):.1f} s ({min(times):.1f}-{max(times):.1f}) | {ratio:.2f}× |"
        )


if __name__ == "__main__":
    main(sys.argv[1])
