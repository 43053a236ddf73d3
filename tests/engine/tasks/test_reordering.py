"""The plan's advice on the order of a prompt's parts."""

import json
import logging
from random import Random

import numpy as np
import pytest
from commands import fanshot
from hosted import DEEPSEEK, GEMINI, LUNA, PLAIN, SONNET
from scripted import Scripted

from fanshot.backends import load
from fanshot.engine import run_prompts, run_study
from fanshot.engine.items import sample
from fanshot.engine.tables.template import Template
from fanshot.engine.tasks.prompts.table import PromptTable

WORDS = ["red", "green", "blue", "small", "large", "stone", "river", "cloud", "field", "house", "light", "paper"]


def words(count, seed):
    return " ".join(Random(seed).choices(WORDS, k=count)) + "."


RULES = "Follow these rules. " + words(300, "rules")
LONG_RULES = "Follow these rules. " + words(4500, "rules")


def questions(count, documents=1, length=200):
    """Documents and questions differ in length, and come in no order."""
    rng = Random(0)
    texts = [words(rng.randint(length // 2, 2 * length), -number) for number in range(documents)]
    return [
        {"q": f"q{n} {words(rng.randint(3, 40), n)}", "doc": rng.choice(texts), "lang": rng.choice(["en", "fr"])}
        for n in range(count)
    ]


@pytest.fixture
def ask(tmp_path):
    def ask(rows, template=None, backend=None, **options):
        (file := tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        options = {"file": file, "template": template, "max_tokens": 8, "progress": False, **options}
        return run_study(backend or Scripted(), "run", out=tmp_path / "run", **options)

    return ask


@pytest.fixture
def plan(ask):
    return lambda *arguments, **options: ask(*arguments, dry_run=True, **options)["models"][0]


def figures(plan):
    """Those that advice gives too."""
    chosen = next((route for route in plan.get("routes", []) if route["route"] == plan["route"]), plan)
    return [plan["prompt_tokens_with_sharing"], chosen.get("low_usd") or 0, chosen.get("high_usd") or 0]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("Review: {q}\n\nRULES\n\nAnswer:", "RULES\n\nReview: {q}\n\nAnswer:"),
        ("Be kind.\nReview: {q}\nRULES\nAnswer: ", "Be kind.\n\nRULES\n\nReview: {q}\n\nAnswer: "),
        ('Here is "{q}". RULES', 'RULES\n\nHere is "{q}".'),
        ("{q} RULES", "RULES\n\n{q}"),
        ("Q: {q} Text: {doc}", "Text: {doc}\n\nQ: {q}"),
        ("Question:\n{q}\n\n## Text\n<d>\n{doc}\n</d>\n", "## Text\n<d>\n{doc}\n</d>\n\nQuestion:\n{q}"),
        ("Code:\n```py\n{q}\n```\nRULES", "RULES\n\nCode:\n```py\n{q}\n```"),
        ("In: {lang}\nQ: {q}\nText: {doc}\nRULES", "RULES\n\nText: {doc}\n\nIn: {lang}\nQ: {q}"),
        ("Q: {q}\nRULES\nAgain: { Q }", "RULES\n\nQ: {q}\n\nAgain: {Q}"),
        ('{{{q}}}\nRULES Say {{"a": 1}}.', 'RULES Say {{"a": 1}}.\n\n{{{q}}}'),
    ],
)
def test_parts_move_with_their_labels_and_the_figures_are_those_of_the_new_plan(plan, given, expected):
    rows = questions(40, documents=3)
    now = plan(rows, given.replace("RULES", RULES))
    advice = now["advice"]
    assert advice["template"] == expected.replace("RULES", RULES)
    then = plan(rows, advice["template"])
    assert (figures(advice), advice["estimated"], then["advice"]) == (figures(then), False, None)
    assert f"compute {figures(then)[0]:,} prompt tokens instead of {figures(now)[0]:,}." in advice["text"]


@pytest.mark.parametrize("text", ["{a}{b}", " {a}\n\n{b} \n", "A: {a}. B:\n", "评论{a}。请判断。", "x" * 500 + "{a}}}"])
def test_a_template_is_the_sum_of_its_parts(text):
    parts = Template.read(text).parts()
    assert Template.joined(parts, range(len(parts))).source == text


def test_the_longer_of_two_crossed_columns_goes_first(plan):
    rows = [{"q": words(30, q), "doc": words(300, f"d{doc}")} for q in range(4) for doc in range(10)]
    assert plan(rows, "Q: {q}\nText: {doc}")["advice"]["text"].startswith(
        'To share more, move "Text: {doc}" before "Q: {q}". That would compute'
    )


@pytest.mark.parametrize("options", [{"system": RULES}, {"samples": 3}, {"temperature": 1}, {"prefix_file": __file__}])
def test_the_other_options_count_as_in_the_new_plan(plan, options):
    rows = questions(30, documents=2) * 2
    advice = plan(rows, "Q: {q}\nText: {doc}", **options)["advice"]
    assert figures(advice) == figures(plan(rows, advice["template"], **options))


@pytest.mark.parametrize("model", [LUNA, SONNET, GEMINI, DEEPSEEK, PLAIN])
def test_a_hosted_model_is_quoted_as_the_new_plan_is_and_never_called(plan, server, model):
    rows = questions(60)
    advice = plan(rows, "{q}\n" + LONG_RULES, load(model))["advice"]
    then = plan(rows, advice["template"], load(model))
    assert (figures(advice), advice["route"]) == (figures(then), then["route"])
    assert ("and cost $" in advice["text"]) == (model != PLAIN)
    assert not server.calls


def test_there_is_no_advice_where_the_provider_would_cache_nothing(plan, server):
    rows, template = questions(1000), "{q}\n" + RULES
    assert plan(rows, template, load(LUNA))["advice"] is None
    assert plan(rows, template, load(LUNA), system=words(900, 0))["advice"]  # Together they reach its minimum.


@pytest.mark.parametrize(
    ("rows", "template"),
    [
        (questions(40, 3), RULES + "\nText: {doc}\nQ: {q}\nAnswer:"),
        (questions(40, 3), "Q: {q}\nAnswer briefly."),
        (questions(40, 4000, length=20), "Q: {q}\nText: {doc}"),
        (questions(3), "{q}\n" + RULES),
        (questions(1), "{q}\n" + LONG_RULES),
        ([{"q": words(2000, n)} for n in range(20)], "{q}\n" + RULES),
    ],
    ids=["good order", "short text", "no repeats", "few tokens", "one row", "small share"],
)
def test_there_is_no_advice_without_a_worthwhile_gain(plan, rows, template):
    assert plan(rows, template)["advice"] is None


@pytest.mark.quick_cases(documents=[30])
@pytest.mark.parametrize(("documents", "samples"), [(3, 1), (100, 1), (700, 1), (30, 2)])
@pytest.mark.parametrize("model", [None, DEEPSEEK])
def test_a_large_input_is_estimated_closely(plan, server, model, documents, samples):
    rows, options = questions(2100 // samples, documents), {"backend": model and load(model), "samples": samples}
    advice = plan(rows, "Q: {q}\nText: {doc}\n" + RULES, **options)["advice"]
    assert advice["estimated"]
    assert " about " in advice["text"]
    assert figures(advice) == pytest.approx(figures(plan(rows, advice["template"], **options)), rel=0.05)


def test_the_sample_does_not_grow_with_the_input():
    def sampled(count):
        rows = np.arange(count)
        levels = [sample.Level(groups, 500 + groups % 97) for groups in (rows * 0, rows % (count // 10), rows)]
        return max(len(subset.positions) for subset in sample.sample_subsets(levels))

    assert sampled(10_000) < 1500
    assert sampled(300_000) < 1500


@pytest.mark.parametrize("count", [40, 2100])
def test_prompts_with_a_long_common_ending_are_advised_to_begin_with_it(tmp_path, count):
    def planned(form):
        texts = (form.format(RULES, row["q"]) for row in questions(count))
        prompts = [[{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}] for text in texts]
        return run_prompts(Scripted(), prompts, out=tmp_path / "run", dry_run=True)["models"][0]

    advice, then = planned("{1}\n{0}\nAnswer:")["advice"], planned("{0}\n\n{1}\n\nAnswer:")
    assert 'move the text that ends the prompts, "Follow these rules.' in advice["text"]
    assert (advice["template"], then["advice"]) == (None, None)
    assert figures(advice) == pytest.approx(figures(then), rel=0.02 if advice["estimated"] else 0)


def test_a_run_tells_of_it_once_and_asks_what_was_written(ask, caplog, monkeypatch):
    rows, backend = questions(20), Scripted()
    with caplog.at_level(logging.INFO, "fanshot"):
        ask(rows, "{q}\n" + RULES, backend)
        monkeypatch.setattr(PromptTable, "cells", None)  # A repeated run reads no table.
        ask(rows, "{q}\n" + RULES, backend)
    assert caplog.text.count("To share more") == 1
    assert sorted(call.request.messages[0].text for call in backend.calls) == sorted(f"{r['q']}\n{RULES}" for r in rows)


def test_a_hosted_run_tells_of_it_and_pays_only_for_its_own_requests(ask, server, caplog):
    with caplog.at_level(logging.INFO, "fanshot"):
        results = ask(questions(20), "{q}\n" + LONG_RULES, load(SONNET, route="live"))
    assert "and cost $" in caplog.text
    assert results["status"].to_pylist() == ["ok"] * len(server.calls) == ["ok"] * 20


def test_finished_rows_count_against_a_new_order(ask, plan):
    rows, template = questions(200), "{q}\n" + RULES
    ask(rows[:10], template)
    advice = plan(rows, template)["advice"]
    assert "with the finished rows asked again" in advice["text"]
    assert figures(advice) == figures(plan(rows, advice["template"]))
    ask(rows[:190], template)
    assert plan(rows, template)["advice"] is None


def test_the_command_shows_a_users_text_as_text_and_reads_a_pipe(tmp_path):
    (file := tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in questions(20)))
    command = ["run", "-", "--model", "scripted:toy", "--template", "[red]\x1b[2J :smile: {q}\n" + RULES]
    for options, stream in ((["--dry-run"], "stdout"), ([], "stderr")):
        result = fanshot(*command, *options, "--out", tmp_path / "run", stdin=(given := file.open()))
        given.close()
        assert r'before "[red]\x1b[2J :smile: {q}". That would compute' in getattr(result, stream)
