"""The words of each condition, and the files that they come from."""

import json
import re
from collections import Counter
from itertools import combinations
from random import Random

import numpy as np
import pytest
from scipy.spatial.distance import cosine

from fanshot.benchmarks.equivalence.design import Design
from fanshot.benchmarks.equivalence.experiment import Experiment
from fanshot.benchmarks.equivalence.stimuli import BUILT_IN_LISTS, read_lists
from fanshot.benchmarks.equivalence.vectors import WordVectors, read_vectors
from fanshot.engine import UsageError

LISTS = list(read_lists(BUILT_IN_LISTS).values())
VECTORS = {word: [Random(f"{word}{n}").gauss() for n in range(6)] for words in LISTS for word in words}
SPACE = WordVectors(VECTORS, "the test")


def drawn(condition, instances, **options):
    return list(Experiment(Design(), conditions=[condition], instances=instances, **options).items(SPACE))


def classes(item):
    """As the trained pairs give them away."""
    pairs = {(trial.sample, trial.direction): trial.gold for trial in item.data["trials"]["train"]}
    return {(sample, pairs[sample, "AB"], pairs[sample, "AC"]) for sample, _ in pairs}


def test_random_words_are_seven_capitals_and_all_differ():
    words = [word for item in drawn("random", 100) for members in classes(item) for word in members]
    assert len(set(words)) == 600
    assert all(re.fullmatch("[A-Z]{7}", word) for word in words)


def test_collocations_are_the_papers_and_instances_are_separate_samples():
    right, wrong = drawn("collocations", 2), drawn("miscollocations", 1)
    assert classes(right[1]) == {("heavy", "rainfall", "traffic"), ("strong", "winds", "smell")}
    assert classes(wrong[0]) == {("heavy", "winds", "smell"), ("strong", "rainfall", "traffic")}
    assert right[0].request != right[1].request


def test_more_instances_extend_a_run_and_another_seed_draws_afresh():
    assert drawn("categories", 5)[:3] == drawn("categories", 3)
    assert classes(drawn("categories", 1, settings={"seed": 1})[0]) != classes(drawn("categories", 1)[0])


def test_the_right_word_has_no_favourite_place():
    trials = [item.data["trials"] for item in drawn("random", 100)]
    first = {phase: [sum(t.gold == t.comparisons[0] for t in each[phase]) for each in trials] for phase in trials[0]}
    assert (set(first["criterion"]), set(first["test"])) == ({2}, {14})
    assert np.mean(first["train"]) == pytest.approx(10, abs=0.6)


def test_the_distance_condition_crosses_the_outer_quartiles():
    quartiles = [
        np.quantile([cosine(VECTORS[a], VECTORS[b]) for a, b in combinations(w, 2)], [0.25, 0.75]) for w in LISTS
    ]
    cells = Counter()
    for item in drawn("distance", 40):
        distances = [cosine(VECTORS[a], VECTORS[b]) for a, b in zip(*classes(item), strict=True)]
        assert distances == pytest.approx([item.data[f"{name}_distance"] for name in "abc"], abs=1e-6)
        sides = zip(distances, quartiles, strict=True)
        cells[tuple("near" if d <= low else "far" if d >= high else None for d, (low, high) in sides)] += 1
    assert sorted(cells.values()) == [5] * 8
    assert None not in {side for cell in cells for side in cell}


def test_principal_components_are_those_of_the_covariance():
    unit = np.array([vector / np.linalg.norm(vector) for vector in map(np.array, VECTORS.values())])
    variances, axes = np.linalg.eigh(np.cov(unit.T))
    places, shares = SPACE.principal_components()
    assert shares == pytest.approx(variances[:-3:-1] / variances.sum(), abs=1e-5)
    assert np.abs(list(places.values())) == pytest.approx(np.abs((unit - unit.mean(0)) @ axes[:, :-3:-1]), abs=1e-5)


@pytest.mark.parametrize(
    "content",
    [
        "Cat 9 9\ncat 1 -2e0\nhot_dog .5 3\n747 0 1\nother x",
        "4 2\r\nCAT 1 -2\r\nhot dog 0.5 3\r\n747 0 1\r\n",
        'word,x,y\ncat,1,-2\n"hot dog",0.5,3\n747,0,1',
        '"cat","1","-2"\n"hot dog","0.5","3"\n"747","0","1"',
        'cat,"[1, -2]"\nhot dog,"[0.5, 3]"\n747,"[0, 1]"',
        "cat\t1\t-2\n\nhot dog\t0.5\t3\n747\t0\t1",
        json.dumps({"cat": [1, -2], "hot dog": [0.5, 3], "747": [0, 1], "other": None}, indent=1),
    ],
)
def test_vectors_are_read_as_tools_write_them(tmp_path, content):
    (path := tmp_path / "vectors").write_text(content, encoding="utf-8-sig")
    assert read_vectors(path, ["cat", "hot dog", "747"]) == {"cat": [1, -2], "hot dog": [0.5, 3], "747": [0, 1]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no vector for 'cat' and 1 more"),
        ("cat 1 2\ndog 1 x", "line 2: the vector of 'dog'"),
        ("cat 1 2\ndog 1 2 3", "have 2 and 3 numbers"),
        ("cat 1 2\ndog 0 0", "'dog' from here is zero"),
        ("cat nan 2\ndog 1 1", "'cat' from here is zero or not finite"),
        ("cat;0,5;1,25\ndog;0,5;2,5", "line 1: the vector of 'cat'"),
        ('{"cat": [1, 2], "dog": 3}', "the vector of 'dog'"),
        ('{"cat": [1, 2],', "not whole JSON"),
    ],
)
def test_bad_vectors_are_refused_with_their_cause(tmp_path, content, cause):
    (path := tmp_path / "vectors").write_text(content)
    with pytest.raises(UsageError, match=cause):
        WordVectors(read_vectors(path, ["cat", "dog"]), "here")


def test_an_accent_matches_however_it_is_composed(tmp_path):
    (path := tmp_path / "vectors").write_text("cafe\u0301 1 2")
    assert read_vectors(path, ["caf\xe9"]) == {"caf\xe9": [1, 2]}


def test_own_lists_give_the_conditions_that_use_them(tmp_path):
    (path := tmp_path / "words").write_text(
        'Frutta: mela, pera ,fico d\'India,\n\n"Colori: rosso"; "blu"; verde\n水: 海\t川\t湖'
    )
    experiment = Experiment(Design(), words=path)
    assert experiment.conditions == ["categories", "distance"]
    assert experiment.words_to_embed == ["mela", "pera", "fico d'India", "rosso", "blu", "verde", "海", "川", "湖"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("cat, dog", "line 1: this is not a name and its words"),
        ("A: a, b, c\nB: d, e, f", "has 2 of the three"),
        ("A: a, b, c\nB: d, e, f\nC: g, h, i\nD: j", "line 4: there must be three"),
        ("A: a, b, c\nB: d, e, A", "line 2: 'A' comes twice"),
        ("A: dog, hot dog", "'hot dog' would name another"),
        ("A: a, b, c\nB: d, e, f\nC: g, h", "'C' is too short"),
    ],
)
def test_bad_lists_are_refused_with_their_cause(tmp_path, content, cause):
    (path := tmp_path / "words").write_text(content)
    with pytest.raises(UsageError, match=cause):
        Experiment(Design(), words=path)


@pytest.mark.parametrize(
    ("design", "options", "cause"),
    [
        ({"structure": "liner"}, {}, "did you mean 'linear'"),
        ({"classes": 1}, {}, "from 2 to 8"),
        ({"classes": 3, "non_matching": True}, {}, "several words would be right"),
        ({"trials": 3}, {}, "--trials 4 or more"),
        ({"classes": 3}, {"conditions": ["collocations"]}, "has two classes"),
        ({}, {"conditions": []}, "No condition"),
        ({}, {"controls": ["shuffled"]}, "did you mean 'shuffled-feedback'"),
        ({}, {"conditions": ["random"], "words": BUILT_IN_LISTS}, "--words serves"),
    ],
)
def test_a_design_that_cannot_be_run_is_refused(design, options, cause):
    with pytest.raises(UsageError, match=cause):
        Experiment(Design(**design), **options)
