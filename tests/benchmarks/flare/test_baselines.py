from statistics import mean

import pyarrow.parquet as pq
import pytest
from scripted import Scripted, run_study

from fanshot.benchmarks.flare import LANGUAGES
from fanshot.benchmarks.flare.baselines import BASELINES, baseline_rows, bigram_filter
from fanshot.benchmarks.flare.data import Example, find_source
from fanshot.benchmarks.flare.samples import choose_tests, draw_sample
from fanshot.benchmarks.flare.study import STUDY, Sweep


def test_the_means_on_the_published_data(flare_data):
    sources = [find_source(name, LANGUAGES, flare_data, 42) for name in LANGUAGES if name != "stack-manipulation"]
    tasks = [
        (draw_sample(source, 100, None, (), "all").examples, choose_tests(source, 100, "all")) for source in sources
    ]
    means = []
    for train in BASELINES.values():
        classifiers = [(train(examples), tests) for examples, tests in tasks]
        means.append(mean(classify(test.symbols) == test.label for classify, tests in classifiers for test in tests))
    assert means == pytest.approx([0.69, 0.70, 0.81], abs=0.03)


def test_the_filter_rejects_new_bigrams_and_wrong_constant_counts():
    classify = bigram_filter([Example(0, tuple(text), 1, None) for text in ("a#a", "aa#aa")])
    assert [classify(tuple(text)) for text in ("aaa#a", "a#a#a", "#a", "aa", "")] == [1, 0, 0, 0, 0]


async def test_each_test_string_gets_one_row_a_baseline_and_draw(tmp_path):
    sweep = Sweep(languages=["first"], encodings=["many-one", "one-one"], shots=[4, 20], tests=10)
    maps = sweep.symbol_maps(None)
    await run_study(tmp_path, STUDY, list(sweep.items(maps)), Scripted(max_model_len=1))
    rows = baseline_rows(pq.read_table(tmp_path / "results.parquet"), sweep.draws(maps)).to_pylist()
    assert len(rows) == 3 * 2 * 10
    assert all(row["correct"] for row in rows if (row["model"], row["shots"]) == ("bigram filter", 20))
