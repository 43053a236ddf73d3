"""Measure `classify` on Banking77, against its own baselines: python examples/banking77.py FOLDER OUT [MODEL [TASK...]]

FOLDER has train.csv and test.csv from github.com/PolyAI-LDN/task-specific-datasets (Casanueva et al., 2020).
"""

import csv
import random
import sys
from pathlib import Path
from typing import NamedTuple

from fanshot import classify, load, open_run


class Task(NamedTuple):
    classes: int
    examples_each: int | None
    """None takes all of a class's training rows."""
    inputs_each: int
    seed: int


TASKS = {
    "few-1": Task(30, 3, 10, seed=1),
    "few-2": Task(30, 3, 10, seed=2),
    "few-3": Task(30, 3, 10, seed=3),
    "all": Task(77, None, 5, seed=2),
    "ten": Task(10, None, 40, seed=2),
}


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return [{"text": row["text"], "label": row["category"]} for row in csv.DictReader(file)]


def sample(rows, labels, each, rng):
    drawn = []
    for label in labels:
        of_label = [row for row in rows if row["label"] == label]
        drawn += rng.sample(of_label, each) if each else of_label
    return drawn


def measure(model, task, folder, out):
    train = read(folder / "train.csv")
    rng = random.Random(task.seed)
    labels = rng.sample(sorted({row["label"] for row in train}), task.classes)
    inputs = sample(read(folder / "test.csv"), labels, task.inputs_each, rng)
    examples = sample(train, labels, task.examples_each, rng)
    rows = classify(model, examples, inputs, out=out, progress=False).to_pylist()

    [cell] = open_run(out).status()["cells"]
    expected = sum(row["confidence"] for row in rows if not row["in_prefix"])
    print(f"{out.name}: of {cell['scored']}, the blend gets {cell['correct']} and the model {cell['model_correct']}")
    print(f"  The confidences add up to {expected:.0f}. The weights are {cell['blend']['weights']}")
    for baseline in cell["baselines"]:
        counts = "{correct} of {scored}, against the blend's {blend_correct} (p = {blend_p_value:.2g})"
        print(f"  TF-IDF ({baseline['trained_on']}) gets {counts.format(**baseline)}", flush=True)


def main(folder, out, model="hf:HuggingFaceTB/SmolLM2-135M-Instruct", *names):
    backend = load(model)
    for name in names or TASKS:
        measure(backend, TASKS[name], Path(folder), Path(out, name))


if __name__ == "__main__":
    main(*sys.argv[1:])
