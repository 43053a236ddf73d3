"""Classifiers that only count n-grams in a prompt's examples. A model's score is good only if it beats theirs."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pyarrow as pa

from .data import Example
from .languages.language import String
from .samples import recorded_samples

Classifier = Callable[[String], int]
"""Returns 1 for a string that it takes to be a member, and otherwise 0."""
NgramCounts = Counter[tuple[str, ...]]

# No symbol holds a space, so these marks cannot be taken for symbols.
_START_MARK = " <"
_END_MARK = " >"
_NEIGHBOURS = 5
_COPIED_COLUMNS = ("string", "language", "shots", "seed", "gold", "length", "kind", "member")


def nearest_neighbours(examples: Sequence[Example]) -> Classifier:
    """Return a classifier that follows the majority of the five examples that are nearest by cosine."""
    vectors = [_count_ngrams(example.symbols) for example in examples]
    norms = [math.hypot(*vector.values()) for vector in vectors]

    def classify(string: String) -> int:
        counts = _count_ngrams(string)
        # The string's own norm is left out, since it does not change the ranking.
        similarities = [_dot(vector, counts) / norm for vector, norm in zip(vectors, norms, strict=True)]
        ranking = sorted(range(len(examples)), key=lambda index: -similarities[index])
        labels = [examples[index].label for index in ranking[:_NEIGHBOURS]]
        return int(labels.count(1) > labels.count(0))

    return classify


def naive_bayes(examples: Sequence[Example]) -> Classifier:
    """Return a multinomial naive Bayes classifier, with add-one smoothing, over the n-grams of the examples."""
    positive_counts = NgramCounts()
    negative_counts = NgramCounts()
    for example in examples:
        if example.label:
            positive_counts.update(_count_ngrams(example.symbols))
        else:
            negative_counts.update(_count_ngrams(example.symbols))

    vocabulary = positive_counts.keys() | negative_counts.keys()
    positive_total = positive_counts.total() + len(vocabulary)
    negative_total = negative_counts.total() + len(vocabulary)
    log_odds = {}
    for ngram in vocabulary:
        if_positive = (positive_counts[ngram] + 1) / positive_total
        if_negative = (negative_counts[ngram] + 1) / negative_total
        log_odds[ngram] = math.log(if_positive / if_negative)

    def classify(string: String) -> int:
        return int(_dot(_count_ngrams(string), log_odds) > 0)

    return classify


def bigram_filter(examples: Sequence[Example]) -> Classifier:
    """Return a classifier that accepts any string which looks like the positive examples in two ways.

    Each of its bigrams must occur in some positive example. A symbol that has the same count in every positive example
    must have that count in the string too.
    """
    positives = [_count_ngrams(example.symbols) for example in examples if example.label]
    seen: set[tuple[str, ...]] = set().union(*positives)

    unigrams = [ngram for ngram in seen if len(ngram) == 1]
    constant_counts = {}
    for unigram in unigrams:
        different_counts = {positive[unigram] for positive in positives}
        if len(different_counts) == 1:
            constant_counts[unigram] = different_counts.pop()

    def classify(string: String) -> int:
        counts = _count_ngrams(string)
        has_known_bigrams = all(ngram in seen for ngram in counts if len(ngram) == 2)
        keeps_constants = all(counts[unigram] == count for unigram, count in constant_counts.items())
        return int(has_known_bigrams and keeps_constants)

    return classify


BASELINES = {"5-NN": nearest_neighbours, "naive Bayes": naive_bayes, "bigram filter": bigram_filter}


def baseline_rows(results: pa.Table, draws: Mapping[str, Any]) -> pa.Table:
    """Return each baseline's answer to each test string, whether or not the model has answered that string.

    Args:
        results: The rows of a run, from which the test strings are taken.
        draws: The job's recorded draws, which hold the examples.
    """
    # A test string has a row for each encoding and prompt. Its line in the split, which ends the id, is the same.
    tests: dict[tuple[Any, ...], dict[str, dict[str, Any]]] = defaultdict(dict)
    for row in results.select(["id", *_COPIED_COLUMNS]).to_pylist():
        line = row["id"].rpartition("/")[2]
        tests[row["language"], row["shots"], row["seed"]][line] = row

    rows = []
    for sample in recorded_samples(draws):
        for name, train in BASELINES.items():
            classify = train(sample.examples)
            for line, test in tests[sample.language, sample.shots, sample.seed].items():
                predicted = classify(tuple(test["string"].split()))
                answer = {"status": "ok", "predicted": predicted, "correct": predicted == test["gold"]}
                rows.append({**test, "model": name, "id": f"{sample.language}/{line}", **answer})

    columns = ["model", "id", "status", "predicted", "correct", *_COPIED_COLUMNS]
    schema = pa.schema([results.schema.field(name) for name in columns])
    return pa.Table.from_pylist(rows, schema)


def mean_baselines(results: pa.Table, draws: Mapping[str, Any]) -> dict[str, float]:
    """Return each baseline's accuracy over all the test strings."""
    rows = baseline_rows(results, draws)
    means = rows.group_by("model", use_threads=False).aggregate([("correct", "mean")])
    return {row["model"]: row["correct_mean"] for row in means.to_pylist()}


@lru_cache(maxsize=1024)
def _count_ngrams(string: String) -> NgramCounts:
    """Count the 1-grams, 2-grams and 3-grams of a string that has been given a mark at each end."""
    marked = (_START_MARK, *string, _END_MARK)
    counts = NgramCounts()
    for size in (1, 2, 3):
        shifted = [marked[offset:] for offset in range(size)]
        counts.update(zip(*shifted, strict=False))
    return counts


def _dot(counts: NgramCounts, weights: Mapping[tuple[str, ...], float]) -> float:
    return sum(count * weights.get(ngram, 0) for ngram, count in counts.items())
