from itertools import permutations, product
from random import Random

import pytest
from learners import LEARNERS, Learner, forward_only, ideal, trial
from scipy import stats
from scipy.spatial.distance import cosine
from scripted import run_jobs

from fanshot.benchmarks.equivalence.conversation import STUDY
from fanshot.benchmarks.equivalence.design import Design
from fanshot.benchmarks.equivalence.experiment import Experiment
from fanshot.benchmarks.equivalence.report.page import equivalence_page
from fanshot.benchmarks.equivalence.vectors import WordVectors
from fanshot.engine.backend import ModelSpec
from fanshot.engine.items.table import ItemTable
from fanshot.engine.report.blocks import Table
from fanshot.engine.report.page import page_files
from fanshot.engine.report.runs import read_run, with_distinct_names
from fanshot.engine.spec import Job
from fanshot.engine.store.folder import RunFolder


def vector(word):
    return [Random(f"{word}{n}").gauss() for n in range(6)]


async def page_of(path, learners, design=None, context=None, **options):
    experiment, folder = Experiment(design or Design(trials=4), **options), RunFolder(path)
    space, draws = None, {}
    if words := experiment.words_to_embed:
        space = WordVectors({word: vector(word) for word in words}, "the test")
        draws = dict(zip(["embeddings", "places", "variance"], ["made up", *space.principal_components()], strict=True))
    items = ItemTable.build(lambda: experiment.items(space))
    model_specs = {name: ModelSpec(label=name, backend="learner", arguments={}) for name in learners}
    jobs = [
        Job(model_spec, Learner(name, max_model_len=context), items, draws) for name, model_spec in model_specs.items()
    ]
    await run_jobs(folder, STUDY, jobs, experiment.config)
    return equivalence_page([read_run(folder, folder.read_manifest(), folder.read_results(), None)])


def table(page, name):
    [found] = [block for block in page.blocks() if isinstance(block, Table) and block.name == name]
    return [dict(zip((column.name for column in found.columns), row, strict=True)) for row in found.rows]


async def test_the_findings_tell_the_three_learners_apart(tmp_path):
    page = await page_of(tmp_path, ["ideal", "forward-only", "first-option"], conditions=["random"], instances=10)
    assert [finding.headline for finding in page.findings] == [
        "ideal passed the criterion in 10 of 10 instances, clearly above chance",
        "ideal's learners show identity, symmetry and transitivity",
        "forward-only passed the criterion in 10 of 10 instances, clearly above chance",
        "forward-only's learners show identity",
        "first-option passed the criterion in 0 of 10 instances, not clearly above chance",
        "With no learner, first-option says nothing about equivalence",
        "3 of 3 pairs of models differ clearly",
    ]
    assert page.findings[4].detail.endswith(
        "about 0.6, and a model that ignores the feedback up to 2.5. No condition is clearly above chance."
    )
    assert table(page, "learning")[0]["p"].number == pytest.approx(4.0**-10)
    assert [row["p"].number for row in table(page, "relations")[:3]] == pytest.approx([2 / 2**10] * 3)
    assert [row["Holm p"].number for row in table(page, "relations")[:3]] == pytest.approx([6 / 2**10] * 3)
    symmetry = table(page, "published")[2]
    assert (symmetry["ideal"].note, symmetry["forward-only"].note) == (
        "above chance, n = 10",
        "could be chance, n = 10",
    )
    assert symmetry["first-option"].text == "no learner"
    assert table(page, "replies")[2]["First option"].text == "100%"


async def test_an_effect_of_distance_is_found_in_the_set_that_has_it(tmp_path, monkeypatch):
    def nearsighted(texts, rng):
        """It reverses a pair only if the two A words are close, and otherwise takes the first option."""
        taught = {trial(text)[0] for text in texts[:8:2]}
        sample, options = trial(texts[-1])
        if sample in taught:
            return forward_only(texts, rng)
        return ideal(texts, rng) if cosine(*map(vector, taught)) < 1 else options[0]

    monkeypatch.setitem(LEARNERS, "nearsighted", nearsighted)
    page = await page_of(tmp_path, ["nearsighted"], conditions=["distance"], instances=16)
    rows = table(page, "symmetry-by-distance")
    assert [(row["Set"], row["Near"].note, row["Far"].note, row["Verdict"]) for row in rows] == [
        ("A", "8 of 8", "0 of 8", "higher"),
        ("B", "4 of 8", "4 of 8", "no clear difference"),
        ("C", "4 of 8", "4 of 8", "no clear difference"),
    ]
    assert rows[0]["p"].number == pytest.approx(stats.fisher_exact([[8, 0], [0, 8]]).pvalue)
    assert page.findings[2].detail.startswith("A words in distance: 8 of 8 near, 0 of 8 far.")
    given = [
        (row["Reading"], row["With"].note, row["Without"].note) for row in table(page, "transitivity-given-symmetry")
    ]
    assert given == [(name, "8 of 8", "0 of 8") for name in ("either given either", "B→C given B→A", "C→B given C→A")]
    figures = {name for name in page_files(page) if name.endswith(".svg")}
    assert figures == {f"figures/{name}.svg" for name in ("learning-curve", "relations", "distances", "words-1")}


async def test_those_who_say_nothing_are_tested_apart_and_flagged(tmp_path):
    design, controls = Design(trials=4, test_non_learners=True), ["no-training"]
    page = await page_of(tmp_path, ["mute"], design, conditions=["miscollocations"], controls=controls, instances=2)
    assert "100% of mute's replies name no option" in page.notices[0]
    assert page.findings[1].detail == "Among non-learners, no relation is clearly above chance."
    assert {row["Who"] for row in table(page, "relations")} == {"non-learners", "all"}


async def test_learners_whose_tests_overflow_still_count_as_learners(tmp_path):
    design = Design(trials=4, running_tests=True)
    page = await page_of(tmp_path, ["ideal"], design, context=300, conditions=["random"], instances=3)
    assert [finding.headline for finding in page.findings] == [
        "ideal passed the criterion in 3 of 3 instances, clearly above chance",
        "No learner of ideal has finished the tests",
    ]
    assert page.notices == ["Only the learning counts in 3 instances of ideal with unfinished tests."]
    assert b"0 of 3 finished" in page_files(page)["index.html"]


async def test_copies_of_one_conversation_are_no_evidence(tmp_path, monkeypatch):
    monkeypatch.setitem(LEARNERS, "fixed", lambda texts, rng: Random(texts[-1]).choice(trial(texts[-1])[1]))
    page = await page_of(tmp_path, ["fixed"], conditions=["collocations"], controls=["no-training"], instances=10)
    rows = [row for row in table(page, "relations") if row["Who"] == "all"]
    assert [(row["Instances"].number, row["Verdict"]) for row in rows] == [(1, "could be chance")] * 3


async def test_a_run_in_which_nothing_finished_claims_nothing(tmp_path):
    page = await page_of(tmp_path, ["ideal"], context=70, conditions=["random", "collocations"], instances=2)
    assert [finding.headline for finding in page.findings] == ["ideal has finished no instance"]
    assert page.notices == ["No score counts 4 instances of ideal that ended before the criterion."]
    assert b"nobody to test" in page_files(page)["index.html"]


@pytest.mark.parametrize(
    ("structure", "expected"),
    [
        ("one-to-many", {"BC": ["BA"], "CB": ["CA"]}),
        ("many-to-one", {"BC": ["AC"], "CB": ["AB"]}),
        ("linear", {"AC": [], "CA": ["CB", "BA"]}),
    ],
)
def test_each_transitive_direction_rests_on_its_own_symmetries(structure, expected):
    design = Design(structure=structure)
    assert {direction: design.reversals(direction) for direction in design.directions("transitivity")} == expected


async def test_fresh_words_are_pooled_and_fixed_ones_are_not(tmp_path):
    page = await page_of(tmp_path, ["ideal"], conditions=["random", "collocations", "categories"], instances=3)
    rows = {row["Condition"]: row for row in table(page, "learning")}
    assert [(rows[name]["Learned"].note, rows[name]["Sorter"].number) for name in ("collocations", "pooled")] == [
        ("3 of 3", None),
        ("6 of 6", 0.25),
    ]
    assert [(row["Condition"], row["ideal"].note) for row in table(page, "published")[-2:]] == [
        ("pooled", "6 of 6"),
        ("pooled", "12 of 12"),
    ]
    methods = page_files(page)["text/methods.txt"].decode()
    assert "3 instances a condition (random, collocations and categories)" in methods
    assert "goes with" not in methods


@pytest.mark.parametrize("design", [Design(), Design(classes=3, structure="linear")])
def test_the_chance_levels_are_those_of_every_way_to_sort_the_words(design):
    sortings = [
        dict(zip("ABC", orders, strict=True)) for orders in product(permutations(range(design.classes)), repeat=3)
    ]
    for directions in (["BA"], ["AA"], ["BC", "CB"], design.trained, ["AB", "BC", "CA"]):
        passing = sum(all(sorting[a] == sorting[b] for a, b in directions) for sorting in sortings)
        assert design.chance_to_pass(*directions).sorter == pytest.approx(passing / len(sortings))


async def test_folders_are_paired_only_under_one_procedure_and_another_wording_is_noticed(tmp_path):
    options = {"conditions": ["random"], "instances": 2}
    await page_of(tmp_path / "a", ["ideal"], **options)
    await page_of(tmp_path / "b", ["ideal"], template="goes-with", **options)
    await page_of(tmp_path / "c", ["ideal"], Design(trials=4, criterion="last-attempt"), **options)
    folders = [RunFolder(tmp_path / name) for name in "abc"]
    page = equivalence_page(
        with_distinct_names([read_run(f, f.read_manifest(), f.read_results(), None) for f in folders])
    )
    assert {row["On"] for row in table(page, "models")} == {"learning", "identity", "symmetry", "transitivity"}
    assert len(table(page, "models")) == 4
    assert [notice[:30] for notice in page.notices] == [
        "The introduction of “b” names ",
        "These folders differ in wordin",
    ]
