"""Invented labelled texts, and models that know their labels to a chosen degree."""

import csv
import json
from random import Random

from scripted import Scripted

from fanshot.engine import Reply
from fanshot.engine.parsing.choices import scored


def word(*seed):
    """Return an invented word that depends only on the arguments."""
    return "".join(Random(repr(seed)).choices("bcdfghklmnpqrstvwxzaeiou", k=6))


def topic_rows(counts, seed, *, clarity=0.6, vocabulary=6):
    """Return shuffled rows of `text` and `label`, with `counts[n]` rows in the class `Tn`.

    Each class has `vocabulary` words. A word of a text comes from its own class with the probability `clarity`, and
    otherwise from a random class.
    """
    rng = Random(seed)
    rows = []
    for topic, count in enumerate(counts):
        for _ in range(count):
            words = []
            for _ in range(6):
                source = topic
                if rng.random() >= clarity:
                    source = rng.randrange(len(counts))
                words.append(word(source, rng.randrange(vocabulary)))
            rows.append({"text": f"{' '.join(words)} é{rng.randrange(10**6)}", "label": f"T{topic}"})
    rng.shuffle(rows)
    return rows


def unlabelled(rows):
    return [row | {"label": None} for row in rows]


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def knowing(rows, accuracy):
    """Return a function from a text to a label, which is right for about the share `accuracy` of the rows."""
    truth = {row["text"]: row["label"] for row in rows}
    labels = sorted(set(truth.values()))

    def label_of(text):
        rng = Random(text)
        if rng.random() < accuracy:
            return truth[text]
        return rng.choice([label for label in labels if label != truth[text]])

    return label_of


def answer_as(server, label_of):
    """Make the stand-in answer each text with the label that `label_of` gives."""
    server.rules.answer = lambda turns: json.dumps({"label": label_of(turns[-1][1])})


class Knowing(Scripted):
    """A local model that is sure of the label that `label_of` gives."""

    def __init__(self, label_of, name="knowing"):
        super().__init__(name)
        self._label_of = label_of

    async def complete(self, call):
        self.calls.append(call)
        label = self._label_of(call.request.messages[-1].text)
        choices = call.request.choices
        logprobs = []
        for choice in choices:
            if choice.rstrip(".") == label:
                logprobs.append(-0.01)
            else:
                logprobs.append(-9)
        return scored(Reply("", "stop"), choices, logprobs)


def right(table, column="predicted"):
    """Count the rows in which the column equals the gold label."""
    return sum(row[column] == row["gold"] for row in table.to_pylist())
