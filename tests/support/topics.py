"""Invented labelled texts, and models that know their labels to a chosen degree."""

import csv
import json
from random import Random

from scripted import Scripted

from fanshot.engine import Reply
from fanshot.engine.parsing.choices import scored


def word(*seed):
    return "".join(Random(repr(seed)).choices("bcdfghklmnpqrstvwxzaeiou", k=6))


def topic_rows(counts, seed, *, clarity=0.6, vocabulary=6):
    """`counts` rows of each class. A word is one of its class's with the probability `clarity`, or else any class's."""
    rng = Random(seed)
    rows = []
    for topic, count in enumerate(counts):
        for _ in range(count):
            words = []
            for _ in range(6):
                source = topic if rng.random() < clarity else rng.randrange(len(counts))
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
    """A function from a text to its label, which names another label for a fixed share of the texts."""
    truth = {row["text"]: row["label"] for row in rows}
    labels = sorted(set(truth.values()))

    def label_of(text):
        rng = Random(text)
        if rng.random() < accuracy:
            return truth[text]
        return rng.choice([label for label in labels if label != truth[text]])

    return label_of


def answer_as(server, label_of):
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
        return scored(Reply("", "stop"), choices, [-0.01 if choice.rstrip(".") == label else -9 for choice in choices])


def right(table, column="predicted"):
    return sum(row[column] == row["gold"] for row in table.to_pylist())
