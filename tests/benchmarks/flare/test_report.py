from dataclasses import replace

import pyarrow as pa
import pytest
from scipy.stats import binomtest

from fanshot.benchmarks.flare.report.best import best_table
from fanshot.benchmarks.flare.report.cells import read_cells
from fanshot.benchmarks.flare.report.comparisons import compare_settings
from fanshot.benchmarks.flare.report.draws import seed_tables, shots_blocks, training_tables
from fanshot.benchmarks.flare.report.findings import findings
from fanshot.benchmarks.flare.report.grid import Grid
from fanshot.benchmarks.flare.report.invalid import invalid_tables
from fanshot.benchmarks.flare.report.probabilities import probability_blocks
from fanshot.benchmarks.flare.report.rivals import compare_rivals
from fanshot.benchmarks.flare.report.settings import heat_maps, settings_table, template_tables
from fanshot.benchmarks.flare.report.strings import corrected_tables, kind_tables, length_blocks
from fanshot.engine.report.stats import wilson

DEFAULTS = {"model": "m", "language": "first", "encoding": "one-one", "prompt": "immediate", "template": "default"}
UNANSWERED = {"o": "context_overflow", "e": "error", "p": "pending"}


def cell(marks, **columns):
    """A mark a string: + right, - wrong, ? unintelligible, or a key of UNANSWERED. A list gives a value a string."""
    rows = []
    for number, mark in enumerate(marks):
        gold, status = 1 - number % 2, UNANSWERED.get(mark, "ok")
        predicted = {"+": gold, "-": 1 - gold}.get(mark)
        row = {
            "id": f"cell/{number}",
            "string": str(number),
            "status": status,
            "gold": gold,
            "predicted": predicted,
            "length": 1,
        }
        row |= {
            "correct": mark == "+" if status == "ok" else None,
            "shots": 100,
            "seed": None,
            "training_seed": None,
            **DEFAULTS,
        }
        rows.append(row | {name: v[number] if isinstance(v, list) else v for name, v in columns.items()})
    return rows


def grid_of(*cells):
    return Grid(read_cells(pa.Table.from_pylist([row for rows in cells for row in rows])))


def texts(table):
    return [[getattr(entry, "text", entry) for entry in row] for row in table.rows]


def headlines(grid):
    return [finding.headline for finding in findings(grid, compare_settings(grid), compare_rivals(grid))]


def test_unintelligible_is_wrong_and_unanswered_is_left_out():
    grid = grid_of(cell("++-?ooep"))
    best, own = best_table(grid).rows[0][2], heat_maps(grid)[0].rows[0][2]
    assert [(value.number, value.note) for value in (best, own)] == [(None, "4 of 8 answered"), (0.5, "4 of 8")]
    summary, by_cell = invalid_tables(grid)
    assert texts(summary) == [["m", "immediate", "8", "25%", "0%", "25%", "12%", "12%"]]
    assert by_cell.rows[0][2].note == "2 overflow, 1 error, 1 pending"


def test_a_few_lucky_answers_neither_win_nor_recognize():
    assert best_table(grid_of(cell("++pp"), cell("+++-", encoding="many-one"))).rows[0][2].number == 0.75
    assert headlines(grid_of(cell("+" * 30 + "pp"))) == ["No setting is fully answered"]
    assert headlines(grid_of(cell("+" * 30))) == [
        "Accuracy 1.00, clearly above chance",
        "1 of 1 language recognized",
    ]


def test_the_best_of_many_is_held_to_a_higher_bar():
    marks = "+" * 60 + "-" * 40
    assert ", clearly above chance" in headlines(grid_of(cell(marks)))[0]
    assert "not clearly" in headlines(grid_of(*(cell(marks, template=str(n)) for n in range(12))))[0]


def test_a_small_lead_in_many_languages_adds_up():
    grid = grid_of(*(cell("+" * 7 + "-" * 3, language=str(n)) for n in range(10)))
    first = findings(grid, [], compare_rivals(grid))[0]
    assert first.headline == "Accuracy 0.70, clearly above chance"
    assert first.detail.endswith("on their own: none.")


def test_nothing_answered_claims_nothing():
    assert headlines(grid_of(cell("pp"))) == ["No test string has an answer"]


def test_seeds_are_pooled_and_narrow_no_interval():
    grid = grid_of(cell("++++", seed=1), cell("++--", seed=2))
    best = best_table(grid).rows[0][2]
    assert (best.number, best.interval) == (0.75, wilson(0.75, 4))
    assert texts(*seed_tables(grid)) == [["m", "100", "2", "0.75", "0.50", "1.00", "0.354"]]


def test_pairs_need_both_answers_and_a_repeated_string_is_one_unit():
    sides = {"immediate": "----o", "reasoning": "+++++"}
    [once] = compare_settings(grid_of(*(cell(marks, prompt=p) for p, marks in sides.items())))
    [often] = compare_settings(
        grid_of(*(cell(marks, prompt=p, seed=s) for p, marks in sides.items() for s in range(9)))
    )
    assert (once.pairs, often.pairs, often.strings, often.test.difference) == (4, 36, 4, 1)
    assert often.test.p_value == once.test.p_value == pytest.approx(2 / 16)


def test_effects_point_from_fewer_tokens_to_more_and_are_corrected():
    grid = grid_of(cell("-" * 9, encoding="one-many-2"), cell("+" * 9), cell("-" * 9, encoding="many-one"))
    assert [(c.fewer, c.more, c.verdict, c.adjusted_p) for c in compare_settings(grid)] == [
        ("many-one", "one-one", "helps", pytest.approx(4 / 512)),
        ("one-one", "one-many-2", "hurts", pytest.approx(4 / 512)),
    ]


def test_an_effect_that_rests_on_unintelligible_answers_is_not_claimed():
    grid = grid_of(cell("?" * 40), cell("+-" * 20, prompt="reasoning"))
    assert headlines(grid)[-1] == "Reasoning: a difference that may be from unreadable replies"


def test_the_scratch_transformer_is_a_column_but_has_no_encoding():
    scratch = {"model": "scratch:transformer", "encoding": "symbols", "prompt": "trained", "template": None}
    grid = grid_of(cell("++", language="mine", **scratch), cell("+-", language="mine"))
    assert texts(best_table(grid))[0][:4] == ["mine", "own", "0.50", "1.00"]
    assert texts(settings_table(grid)) == [["m", "immediate", "0.50"]]


def test_headline_tables_take_the_papers_shots():
    grid = grid_of(cell("--", shots=10), cell("+-"), cell("++", shots=200))
    assert best_table(grid).rows[0][2].number == 0.5
    assert texts(shots_blocks(grid)[1]) == [["m", "0.00", "0.50", "1.00"]]


def test_templates_are_tabled_only_where_they_vary():
    assert not template_tables(grid_of(cell("++")))
    [table] = template_tables(grid_of(cell("++"), cell("+-", template="terse")))
    assert [row[3:] for row in texts(table)] == [["default", "1.00"], ["terse", "0.50"], ["spread", "0.50"]]


def test_scores_by_kind_checker_length_and_probability():
    kinds, members = ["positive", "near-miss", "positive", "random"], [True, False, False, False]
    grid = grid_of(cell("+--+", kind=kinds, member=members, length=[0, 20, 21, 41], probability=[0.9, 0.6, 0.4, 0.1]))
    assert texts(kind_tables(grid)[0]) == [["m", "0.50", "0.00", "1.00"]]
    assert texts(*corrected_tables(grid)) == [["first", "m", "1", "0.50", "0.75"]]
    assert [row[3:] for row in texts(length_blocks(grid)[1])] == [
        ["0 to 20", "2", "0.50"],
        ["21 to 40", "1", "0.00"],
        ["41 to 60", "1", "1.00"],
    ]
    assert texts(probability_blocks(grid)[0])[0][3:] == ["0.750", "0.185"]


def test_a_barely_answered_language_stays_out_of_the_lead_finding():
    grid = grid_of(cell("+" * 70 + "-" * 30), cell("---" + "p" * 97, language="parity"))
    assert headlines(grid)[0] == "Only 1 of 2 languages are fully answered; there, clearly above chance"
    assert [(value.number, value.note) for value in best_table(grid).rows[-1][2:3]] == [(None, "1 of 2 languages")]


def test_only_whole_cells_compete():
    grid = grid_of(cell("+-" * 50, encoding="many-one"), cell("+" * 99 + "p"))
    assert headlines(grid)[:2] == ["Accuracy 0.50, not clearly above chance", "No language is recognized"]


def test_a_string_that_comes_twice_is_one_trial():
    assert headlines(grid_of(cell("+" * 40, string=["a", "b"] * 20)))[0] == "Accuracy 1.00, not clearly above chance"


def test_the_published_best_of_72_has_a_chance_level_of_its_own():
    grid = grid_of(*(cell("+-" * 50, template=str(n)) for n in range(12)))
    assert texts(best_table(replace(grid, is_like_the_paper=True)))[0][3:] == ["0.58", "1.00", "0.62"]
    assert texts(best_table(grid))[0][3:] == ["0.58"]


def test_models_are_paired_on_the_same_strings_and_examples():
    grid = grid_of(
        cell("+" * 12 + "p"), cell("-" * 9 + "++++", model="n"), cell("+" * 13, model="n", encoding="many-one")
    )
    [pair] = compare_rivals(grid).llms
    assert (pair.measure, pair.units, pair.units_asked, pair.ahead) == ("one-one, immediate", 12, 13, "m")
    assert (pair.test.difference, pair.adjusted_p) == pytest.approx((0.75, binomtest(9, 9).pvalue))
    assert not compare_rivals(replace(grid, example_checksums={("n", "first", 100, None): 7})).llms
    assert not compare_rivals(grid_of(cell("++"), cell("--", model="n", string=["x", "y"]))).llms


def test_the_transformer_counts_with_its_mean_and_shows_every_seed():
    trained = {"model": "s", "encoding": "symbols", "prompt": "trained", "template": None}
    grid = grid_of(
        cell("+" * 10), cell("+" * 4 + "-" * 6, training_seed=1, **trained), cell("-" * 10, training_seed=2, **trained)
    )
    [pair] = compare_rivals(grid).scratch
    assert (pair.units, pair.test.difference, pair.adjusted_p) == pytest.approx((10, 0.8, 2 / 2**10))
    assert "m is ahead of s" in headlines(grid)
    [table] = training_tables(replace(grid, is_like_the_paper=True))
    assert texts(table) == [["first", "0.40", "0.00", "0.20", "0.28", "0.94"]]


def test_shots_that_were_never_answered_do_not_hide_those_that_were():
    assert [best.shots for best in grid_of(cell("++", shots=4), cell("pp", shots=100)).main_cells] == [4]
