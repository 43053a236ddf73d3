import json
import math
import shutil
from collections import Counter
from random import Random

import pyarrow as pa
import pytest
from hosted import HAIKU, MINI, hosted
from scripted import Scripted, rows_in, run_jobs

from fanshot.backends import load
from fanshot.engine import Reply, UsageError, classify, open_run
from fanshot.engine.backend import ModelSpec
from fanshot.engine.parsing.choices import scored
from fanshot.engine.spec import Job
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.tables.template import Template
from fanshot.engine.tasks.classify.examples import Example, draw
from fanshot.engine.tasks.classify.inputs import Design, Inputs
from fanshot.engine.tasks.classify.labels import read_label
from fanshot.engine.tasks.classify.scores import Scores
from fanshot.engine.tasks.classify.study import STUDY

EXAMPLES = "text,label\ngood,positive\nfine,positive\nnice,positive\nbad,negative\nawful,negative\npoor,negative\n"
INPUTS = "text,label\ngreat,positive\ndire,negative\nodd,\ngood,positive\n"


@pytest.fixture
def task(tmp_path):
    def task(
        examples=EXAMPLES, inputs=INPUTS, method="auto", shots=None, template="{text}", calibrate=None, **settings
    ):
        for name, content in {"examples.csv": examples, "inputs.csv": inputs}.items():
            (tmp_path / name).write_text(content)
        design = Design(Template.read(template), "label", "Sort.", shots, method, settings, calibrate=calibrate)
        return Inputs(tmp_path / "examples.csv", tmp_path / "inputs.csv", design)

    return task


async def classified(folder, task, backend):
    job = Job(ModelSpec(label="toy", backend="scripted", arguments={}), backend, *task.items_for(backend))
    await run_jobs(RunFolder(folder), STUDY, [job], {})
    return rows_in(folder)


def test_the_draw_is_seeded_balanced_and_blind_to_the_order_of_rows():
    pool = [Example(f"{label}{n}", label) for label, size in {"a": 500, "b": 50, "c": 40}.items() for n in range(size)]
    drawn = draw(pool, None, 0)
    assert sorted(Counter(example.label for example in drawn).values()) == [33, 33, 34]
    assert len({example.label for example in drawn[:12]}) == 3
    assert draw(Random(1).sample(pool, len(pool)), None, 0) == drawn
    assert set(draw(pool, None, 1)) != set(drawn)
    assert Counter(example.label for example in draw(pool, 180, 0)) == {"a": 60, "b": 50, "c": 40}
    assert len(draw([Example(str(n), str(n)) for n in range(150)], None, 0)) == 150


def test_spellings_of_a_label_are_one_class_and_that_is_said(task, caplog):
    untidy = EXAMPLES.replace("good,positive", "good,Positive").replace("bad,negative", "bad,negative ") + "blank,\n"
    messy = task(untidy, INPUTS.replace("dire,negative", "dire, NEGATIVE")).items_for(Scripted())[0]
    assert messy.digests().tolist() == task().items_for(Scripted())[0].digests().tolist()
    assert "'Positive' as 'positive'" in caplog.text
    assert "'NEGATIVE' counts as 'negative'" in caplog.text


@pytest.mark.parametrize("labels", [["MB", "Mb"], ["A", "a"], ["MRNA", "mRNA"]])
def test_symbols_that_differ_in_case_stay_apart(task, labels):
    table = "text,label\n" + "".join(f"row {number},{label}\n" for number, label in enumerate(labels))
    items, draws = task(table, table).items_for(Scripted())
    assert list(draws["shots"]) == [item.data["gold"] for item in items.read(range(2))] == labels
    assert [read_label(f"{label}.", labels) for label in labels] == labels


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("Not billing, since the", None),
        ("It is billing, or", None),
        ("card", None),
        ("card\nIt is", "card"),
        ("**billing**:\n- the invoice", None),
        ("billing", "billing"),
    ],
)
def test_a_reply_that_was_cut_off_needs_a_whole_label_as_its_first_line(text, label):
    assert read_label(text, ["billing", "card", "card arrival"], cut_off=True) == label


def test_a_slip_in_a_label_is_pointed_out(task, caplog):
    task(EXAMPLES + "super,postive\n")
    assert "'postive' counts as a class of its own; mend it if 'positive' is meant" in caplog.text


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("Positive.", "positive"),
        ('{"label": "positive", "reason": "It is not negative."}', "positive"),
        ('```json\n{"label": 10}\n```', "10"),
        ('{"label": "not positive"}', None),
        ('{"label": ["positive", "negative"]}', None),
        ("I'd go with negative.", "negative"),
        (r"very\_positive", "very positive"),
        ("**Label:** very positive\nIt is not negative.", "very positive"),
        ("It could be positive or negative.\nAnswer: negative", "negative"),
        ("I would call it very positive overall.", "very positive"),
        ("It is not positive, it is negative.", "negative"),
        ("The class is 10.", "10"),
        ("-1", "-1"),
        ("(A)", "A"),
        ("It is not positive.", None),
        ("positive or negative", None),
        ("It is a 1.5 at best", None),
        ("positively", None),
        ("It is not really positive.", None),
        ("positive-sounding", None),
        ("I have no idea.", None),
        ("I would say no.", "no"),
        ("There is nothing negative here, I liked it.", None),
        ("Far from positive.", None),
        ("The customer is unhappy despite a positive start.", None),
        ("Mixed. It has some positive points.", None),
        ("Positive: 20%\nNegative: 80%", None),
        ("Positive.\nWait, no, it is mixed.", None),
        ("Class: X", "Class: X"),
        ("", None),
    ],
)
def test_reading_a_reply(reply, label):
    assert (
        read_label(reply, ["positive", "very positive", "negative", "C++", "1", "-1", "10", "A", "no", "Class: X"])
        == label
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            {"inputs": "text,label\na,postive\n"},
            r"inputs.csv, line 2: no example has the label 'postive' \(the nearest",
        ),
        ({"inputs": "id,text\n2,\n"}, "inputs.csv, line 2: 'text' is empty"),
        ({"examples": "text,class\na,b\n"}, "examples.csv, line 1: there is no column 'label'.*--label-column"),
        ({"examples": "text,label\na,yes\nb,Yes\n"}, "needs two or more labels"),
        ({"examples": EXAMPLES + "so so,neutral\n", "shots": 2}, "cannot show each of the 3 classes"),
        ({"template": "{text} {Label}"}, "would show each row its own label"),
        ({"method": "probabilty"}, "did you mean 'probability'"),
        ({"method": "probability", "temperature": 1}, "generates nothing"),
    ],
)
def test_a_mistake_is_named(task, options, cause):
    with pytest.raises(UsageError, match=cause):
        task(**options).items_for(Scripted())


def test_scores_equal_a_worked_example():
    pairs = [("a", "a")] * 3 + [("a", "b"), ("b", "b"), ("b", None), (None, "c")]
    rows = [{"status": "ok", "gold": gold, "predicted": guess, "in_prefix": False} for gold, guess in pairs]
    rows += [{**rows[0], "in_prefix": True}, {**rows[0], "status": "error", "predicted": None}]
    scores = Scores.of(pa.Table.from_pylist(rows), ["a", "b", "c"])
    assert scores.classes == [("a", 3, 3, 4), ("b", 1, 2, 2), ("c", 0, 0, 0)]
    assert scores.as_json() == {
        "predictions": {"a": 4, "b": 2, "c": 1},
        "unintelligible": 1,
        "in_prefix": 1,
        "scored": 6,
        "correct": 4,
        "accuracy": 4 / 6,
        "interval": pytest.approx((0.300, 0.903), abs=1e-3),
        "macro_f1": pytest.approx((6 / 7 + 1 / 2) / 2),
        "majority_accuracy": 4 / 6,
    }


async def test_a_hosted_model_generates_its_label_and_the_report_has_the_matrix(task, server, tmp_path):
    server.rules.answer = lambda turns: {"great": "Positive!", "dire": "positive", "odd": "Hmm"}.get(turns[-1][1], "")
    rows = await classified(tmp_path / "run", task(method="generation", calibrate=False), hosted(HAIKU, route="live"))
    assert [(r["gold"], r["predicted"], r["correct"], r["confidence"], r["in_prefix"]) for r in rows] == [
        ("positive", "positive", True, None, False),
        ("negative", "positive", False, None, False),
        (None, None, None, None, False),
        ("positive", "positive", None, None, True),
    ]
    page = open_run(tmp_path / "run").report()
    assert "right on 1 of 2: accuracy 0.50 [0.09, 0.91]" in page.read_text()
    matrix = (page.parent / "tables/confusion-1.csv").read_text().splitlines()
    assert matrix == ["True class,Predicted negative,Predicted positive", "negative,0,1", "positive,0,1"]


async def test_with_many_classes_the_report_lists_mistakes_and_no_matrix(task, server, tmp_path, monkeypatch):
    monkeypatch.setattr("fanshot.engine.tasks.classify.report._MAX_CLASSES_IN_A_MATRIX", 1)
    server.rules.answer = lambda turns: "positive"
    await classified(tmp_path / "run", task(method="generation", calibrate=False), hosted(HAIKU, route="live"))
    tables = open_run(tmp_path / "run").report().parent / "tables"
    assert not (tables / "confusion-1.csv").exists()
    _, mistake = (tables / "mistakes-1.csv").read_text().splitlines()
    assert mistake.startswith("negative,positive,1,")


async def test_an_api_gives_a_confidence_when_asked(task, server, tmp_path):
    labelled = "text,label\na,0\nb,1\n"
    [row] = await classified(tmp_path / "run", task(labelled, "text\nc\n", "probability"), hosted(MINI, route="live"))
    assert row["confidence"] == pytest.approx(json.loads(row["probabilities"])[row["predicted"]], abs=1e-6)
    assert 0.5 < row["confidence"] < 1


async def test_labels_that_begin_each_other_are_scored_on_a_model_with_no_chat_template(task, tiny, tmp_path):
    labelled = "text,label\n" + "".join(f"item {n},{n}\n" for n in range(1, 13))
    base = shutil.copytree(tiny(), tmp_path / "base", ignore=shutil.ignore_patterns("chat_template*"))
    rows = await classified(tmp_path / "run", task(labelled, "text\nx\ny\n"), load(f"hf:{base}"))
    for row in rows:
        shares = json.loads(row["probabilities"])
        assert (len(shares), sum(shares.values())) == (12, pytest.approx(1, abs=1e-4))
        assert (row["predicted"], row["text"]) == (max(shares, key=shares.get), f" {row['model_predicted']}.")
    assert rows[1]["cached_tokens"] > 0.9 * rows[1]["prompt_tokens"]
    assert "toy labelled 2 of 2 inputs" in open_run(tmp_path / "run").report().read_text()


@pytest.mark.parametrize(
    ("reply", "label"),
    [("card arrival", "card_arrival"), ("It is Card-Arrival.", "card_arrival"), ("top up", None), ("top-up", "top-up")],
)
def test_a_label_is_read_however_its_words_are_joined(reply, label):
    assert read_label(reply, ["card_arrival", "card", "top-up", "top_up"]) == label


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("It could be other or billing.", None),
        ("This is unrelated to billing.", None),
        ("Please check your billing address and try again.", None),
        ("This is other because it mentions billing only in passing.", "other"),
        ("This is other since no label fits.", "other"),
        ("I would say other rather than billing.", "other"),
        ("The label is **billing**, rather than account.", "billing"),
        ("It is account instead of billing.", "account"),
        ("It is billing, as the other labels do not fit.", "billing"),
    ],
)
def test_a_reply_that_weighs_two_labels_is_not_read_as_the_lesser(reply, label):
    assert read_label(reply, ["billing", "account", "other"]) == label


async def test_a_hosted_model_is_held_to_the_labels(task, server, tmp_path):
    server.rules.answer = lambda turns: '{"label": "positive"}' if turns[-1][1] == "great" else '{"label": "odd"}'
    rows = await classified(tmp_path / "run", task(), hosted(MINI, route="live"))
    assert [(row["status"], row["model_predicted"]) for row in rows[:2]] == [("ok", "positive"), ("unusable", None)]
    assert [row["predicted"] for row in rows[:2]] == ["positive", "positive"]
    schema = server.calls[0].body["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["label"]["enum"] == ["negative", "positive"]


class Biased(Scripted):
    """It can tell the classes apart, but favours the first by more than that."""

    async def complete(self, call):
        self.calls.append(call)
        text, choices = call.request.messages[-1].text, call.request.choices
        logprobs = [-40.0 + (choice[0] == text[0]) + 30 * (choice == "apple") for choice in choices]
        return scored(Reply("", "stop"), choices, logprobs)


def fruit(numbers):
    return [
        {"text": f"{label[0]} thing {n}", "label": label} for label in ("apple", "berry", "cherry") for n in numbers
    ]


def test_calibration_removes_a_bias_and_small_probabilities_are_kept(tmp_path):
    options = {"out": tmp_path, "shots": 6, "nearest": 0, "progress": False}
    plain = classify(Biased(), fruit(range(20)), fruit(range(50, 54)), calibrate=False, **options)
    assert set(plain["predicted"].to_pylist()) == {"apple"}
    assert json.loads(plain["probabilities"][0].as_py())["berry"] == pytest.approx(math.exp(-31), rel=1e-4, abs=0)
    assert (
        classify(Biased(), fruit(range(20)), fruit(range(50, 54)), dry_run=True, **options)["models"][0]["requests"]
        == 60
    )

    model = Biased()
    assert all(classify(model, fruit(range(20)), fruit(range(50, 54)), **options)["correct"].to_pylist())
    assert len(model.calls) == 60  # The inputs' own replies are reused.
    for call in model.calls:
        *shown, asked = call.request.messages
        assert not any(message.text.endswith(asked.text) for message in shown)


def test_where_a_model_knows_nothing_calibration_goes_by_the_nearest_examples(tmp_path):
    tables = [[row | {"text": f"{row['label']} {row['text']}"} for row in fruit(n)] for n in (range(20), range(50, 60))]
    right = [
        classify(Scripted(), *tables, out=tmp_path, shots=6, calibrate=on, progress=False)["correct"]
        for on in (False, True)
    ]
    assert (sum(right[0].to_pylist()) < 20, sum(right[1].to_pylist())) == (True, 30)


def test_nearest_examples_follow_the_shared_prefix_and_never_give_a_text_its_own_label(tmp_path):
    model, examples = Scripted(), [*fruit(range(9)), {"text": "kiwi in syrup", "label": "berry"}]
    inputs = [{"text": "kiwis in syrup"}, {"text": "kiwi in syrup"}]
    classify(model, examples, inputs, out=tmp_path, shots=3, nearest=2, calibrate=False, progress=False)
    (prefix, other), tails = zip(*(call.request.spans for call in model.calls), strict=True)
    assert prefix == other
    assert [text for _, text in tails[0][2:]] == ["kiwi in syrup", "berry", "kiwis in syrup"]
    assert [text for _, text in tails[1]].count("kiwi in syrup") == 1


def test_the_summary_and_the_report_say_when_the_baseline_wins(tmp_path):
    examples = [row | {"text": f"{row['label']} {row['text']}"} for row in fruit(range(20))]
    inputs = [row | {"text": f"{row['text']} {row['label']}"} for row in fruit(range(50, 56))] + examples[:1]
    classify(Biased(), examples, inputs, out=tmp_path, shots=6, calibrate=False, progress=False)
    [cell] = open_run(tmp_path).status()["cells"]
    assert cell["baselines"][1] == {
        "trained_on": "all",
        "examples": 60,
        "scored": 18,
        "correct": 18,
        "model_correct": 6,
        "p_value": pytest.approx(2 / 2**12),
    }
    assert (
        "TF-IDF on all 60 examples beats the model: 18 right of 18, against 6."
        in open_run(tmp_path).report().read_text()
    )


def test_a_folder_from_before_nearest_examples_keeps_its_replies(tmp_path):
    tables, options = (fruit(range(20)), fruit([50])), {"out": tmp_path, "shots": 6, "progress": False}
    classify(Scripted(), *tables, nearest=0, calibrate=False, **options)
    manifest = json.loads((tmp_path / "run.json").read_text())
    manifest["jobs"][0]["draws"] = {name: manifest["jobs"][0]["draws"][name] for name in ("method", "seed", "shots")}
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    for _ in range(2):
        classify(model := Scripted(), *tables, **options)
        assert model.calls == []


def test_a_blank_input_costs_its_row(tmp_path):
    table = classify(Scripted(), fruit(range(3)), pa.table({"text": ["a", None, "b"]}), out=tmp_path, progress=False)
    assert table["status"].to_pylist() == ["ok", "error", "ok"]


def test_a_trial_is_blended_as_the_full_run_is(tmp_path):
    tables, options = (fruit(range(20)), fruit(range(15, 25))), {"shots": 6, "progress": False}
    trial = classify(Scripted(), *tables, out=tmp_path / "trial", limit=4, **options)
    full = classify(Scripted(), *tables, out=tmp_path / "full", **options)
    assert trial["probabilities"].to_pylist() == full["probabilities"].to_pylist()[:4]
