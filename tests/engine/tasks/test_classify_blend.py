"""`classify` gives the best label that it can, and credits a model only with the model's part."""

import json
import shutil
import unicodedata
from pathlib import Path
from random import Random
from statistics import fmean

import pytest
from commands import invoke
from hosted import HAIKU, MINI, bodies, hosted
from scripted import Scripted, rows_in
from topics import Knowing, answer_as, knowing, right, topic_rows, unlabelled, write_csv

from fanshot.backends import load
from fanshot.engine import BudgetError, FatalError, Reply, classify, open_run
from fanshot.engine.parsing.choices import scored

EXAMPLES = topic_rows([15] * 10, 0)
INPUTS = topic_rows([6] * 10, 1)


def labelled(model, examples, inputs, out, **options):
    return classify(model, examples, inputs, out=out, progress=False, **options)


def cell_of(folder):
    [cell] = open_run(folder).status()["cells"]
    return cell


def printed(capsys):
    return " ".join(capsys.readouterr().out.split())


def test_random_weights_are_not_credited_with_the_blends_accuracy(tiny, tmp_path, capsys):
    table = labelled(load(f"hf:{tiny()}"), EXAMPLES[:60], INPUTS, tmp_path, shots=10, nearest=2)
    page = open_run(tmp_path).report().read_text()
    own = sum(row["text"] == row["gold"] for row in table.to_pylist())
    assert own <= 12
    assert f"the model alone is right on {own} of 60" in page
    assert right(table, "model_predicted") == own
    assert right(table) >= right(table, "baseline_all") - 2 >= 45

    cell = cell_of(tmp_path)
    assert (cell["correct"], cell["model_correct"], cell["model_accuracy"]) == (right(table), own, own / 60)
    assert cell["blend"]["held_out"]["replied"] == 60
    invoke("status", tmp_path)
    summary = printed(capsys)
    assert f"the model alone is right on {own} of 60" in summary
    for text in (summary, page):
        assert "The predictions blend" in text
        assert "TF-IDF on all examples" in text
        assert "class priors" in text


def test_a_local_and_a_hosted_model_are_ranked_by_their_own_labels_on_the_same_prompts(server, tmp_path, capsys):
    answer_as(server, knowing(EXAMPLES + INPUTS, 0.9))
    files = [write_csv(tmp_path / name, rows) for name, rows in {"a.csv": EXAMPLES, "b.csv": INPUTS}.items()]
    models = ["--model", "scripted:toy", "--model", MINI, "--route", "live", "--shots", 20]
    invoke("classify", "--examples", files[0], "--inputs", files[1], *models, "--out", tmp_path / "run")
    assert f"{MINI} is ahead (paired test" in printed(capsys)
    assert f"{MINI} is ahead of scripted:toy" in (tmp_path / "run/report/index.html").read_text()
    [pair] = open_run(tmp_path / "run").status()["comparisons"]
    assert (pair["prompts"], pair["ahead"]) == (60, MINI)
    assert pair["first_accuracy"] < 0.25
    assert pair["second_accuracy"] > 0.8


def test_models_that_saw_other_prompts_are_not_ranked(tmp_path):
    expert = knowing(EXAMPLES + INPUTS, 1)
    labelled(Scripted(), EXAMPLES, INPUTS, tmp_path / "a", shots=10, nearest=0, calibrate=False)
    labelled(Knowing(expert), EXAMPLES, INPUTS[::-1], tmp_path / "b", shots=10, nearest=0, calibrate=False)
    labelled(Knowing(expert), EXAMPLES, INPUTS, tmp_path / "c", shots=10, nearest=2, calibrate=False)
    alike = open_run(tmp_path / "a").report(tmp_path / "b").read_text()
    assert "is ahead of" in alike
    unlike = open_run(tmp_path / "a").report(tmp_path / "c").read_text()
    assert "are not ranked" in unlike
    assert "is ahead of" not in unlike


def test_one_table_as_both_files_gets_the_labels_of_two(tmp_path):
    both = write_csv(tmp_path / "both.csv", EXAMPLES + unlabelled(INPUTS))
    one = labelled(Scripted(), both, both, tmp_path / "one", shots=20)
    two = labelled(Scripted(), EXAMPLES, INPUTS, tmp_path / "two", shots=20)
    columns = ["predicted", "probabilities"]
    assert one.select(columns).to_pylist()[150:] == two.select(columns).to_pylist()
    assert right(two) >= 55
    assert one["predicted"].to_pylist()[:150] == [row["label"] for row in EXAMPLES]
    assert one["input_text"].to_pylist() == [row["text"] for row in EXAMPLES + INPUTS]
    assert (cell_of(tmp_path / "one")["scored"], cell_of(tmp_path / "one")["copied"]) == (0, 150)


@pytest.mark.parametrize("route", ["live", "batch"])
def test_a_hosted_model_is_paid_for_the_unlabelled_rows_and_the_held_out_ones_as_planned(server, tmp_path, route):
    answer_as(server, knowing(EXAMPLES + INPUTS, 0.3))
    both = EXAMPLES + unlabelled(INPUTS[:20])
    plan = labelled(hosted(MINI, route=route), both, both, tmp_path, shots=10, dry_run=True)
    table = labelled(hosted(MINI, route=route), both, both, tmp_path, shots=10)
    assert plan["models"][0]["requests"] == len(bodies(server)) == 20 + 100
    assert "100 held-out examples" in plan["notes"][0]
    predicted = table["predicted"].to_pylist()[150:]
    assert sum(label == row["label"] for label, row in zip(predicted, INPUTS, strict=False)) >= 18
    assert open_run(tmp_path).status()["spent_usd"] == pytest.approx(server.bill_usd)


def test_a_spent_budget_shards_and_a_dying_model_change_no_label_and_repeat_no_call(server, tmp_path, monkeypatch):
    examples, inputs = EXAMPLES[:40], INPUTS[:12]
    answer_as(server, knowing(examples + inputs, 0.7))

    def hosted_run(name, **options):
        table = labelled(hosted(HAIKU, route="live"), examples, inputs, tmp_path / name, shots=10, **options)
        return table.select(["predicted", "model_predicted", "probabilities"]).to_pylist()

    whole = hosted_run("whole")
    calls = len(server.charges)
    budget_usd = server.bill_usd / 2
    with pytest.raises(BudgetError):
        hosted_run("budget", budget_usd=budget_usd)
    assert server.bill_usd <= 3 * budget_usd
    assert hosted_run("budget", budget_usd=1) == whole
    hosted_run("shards", shard="0/2")
    assert hosted_run("shards", shard="1/2") == whole
    assert len(server.charges) == 3 * calls

    unbroken = labelled(load("scripted:toy"), examples, inputs, tmp_path / "unbroken", shots=10)
    monkeypatch.setenv("SCRIPTED_LIFE", "20")
    with pytest.raises(FatalError):
        labelled(load("scripted:toy"), examples, inputs, tmp_path / "broken", shots=10)
    monkeypatch.delenv("SCRIPTED_LIFE")
    assert open_run(tmp_path / "broken").resume(progress=False).to_pylist() == unbroken.to_pylist()


@pytest.mark.parametrize("each", [1, 3])
def test_where_the_prefix_has_every_example_none_is_scored_on_a_prompt_that_shows_it(tmp_path, each):
    examples = topic_rows([each] * 10, 2, clarity=0.9)
    inputs = topic_rows([6] * 10, 3, clarity=0.9)
    model = Knowing(knowing(examples + inputs, 0.1))
    table = labelled(model, examples, inputs, tmp_path)
    assert right(table) >= right(table, "baseline_prefix") - 2 >= 45
    assert len(model.calls) == len(examples) + len(inputs)
    for call in model.calls:
        *shown, asked = call.request.messages
        assert not any(asked.text in message.text for message in shown)


@pytest.mark.parametrize("accuracy", [0.1, 0.6, 0.9, 1])
def test_the_blend_is_as_good_as_its_best_part_and_its_confidence_is_honest(tmp_path, accuracy):
    examples = topic_rows([10] * 10, 4, clarity=0.45)
    inputs = topic_rows([20] * 10, 5, clarity=0.45)
    table = labelled(Knowing(knowing(examples + inputs, accuracy)), examples, inputs, tmp_path)
    best_part = max(sum(row["text"] == row["gold"] for row in table.to_pylist()), right(table, "baseline_prefix"))
    least_gain = 8 if accuracy == 0.6 else -5
    assert right(table) >= best_part + least_gain
    assert fmean(table["confidence"].to_pylist()) == pytest.approx(right(table) / 200, abs=0.08)


def test_a_rare_class_is_flagged_as_rarely_as_the_examples_warrant(tmp_path):
    examples = topic_rows([382, 18], 6, clarity=0.5)
    inputs = topic_rows([382, 18], 7, clarity=0.5)
    table = labelled(Knowing(knowing(examples + inputs, 0.8)), examples, inputs, tmp_path, shots=20)
    flagged = [row for row in table.to_pylist() if row["predicted"] == "T1"]
    assert right(table) >= 385
    precision = fmean(row["correct"] for row in flagged)
    assert fmean(row["confidence"] for row in flagged) == pytest.approx(precision, abs=0.15)
    expected_rare = sum(json.loads(shares)["T1"] for shares in table["probabilities"].to_pylist())
    assert expected_rare == pytest.approx(18, abs=7)


class Copying(Scripted):
    """It repeats the label of the last example that it was shown, as small models tend to."""

    async def complete(self, call):
        self.calls.append(call)
        last_label = call.request.messages[-2].text
        return scored(Reply("", "stop"), call.request.choices, [-9.0 * (c != last_label) for c in call.request.choices])


VARIANTS = {
    "NFD": lambda text: unicodedata.normalize("NFD", text),
    "doubled space": lambda text: text.replace(" ", "  ", 1),
    "capital": str.capitalize,
    "full stop and hidden characters": lambda text: text.replace(" ", "\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}") + ".",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_input_that_is_an_example_in_another_form_is_not_shown_its_label(tmp_path, variant):
    rng = Random(0)
    examples = [row | {"label": rng.choice(["T0", "T1", "T2", "T3"])} for row in EXAMPLES[:70]]
    inputs = [row | {"text": VARIANTS[variant](row["text"])} for row in examples]
    model = Copying()
    table = labelled(model, examples, inputs, tmp_path, shots=10)
    assert sum(row["text"] == row["gold"] for row in table.to_pylist()) < 30
    cell = cell_of(tmp_path)
    assert cell["accuracy"] < 0.5
    assert (cell["scored"], cell["in_prefix"]) == (60, 10)
    for call in model.calls:
        *shown, asked = call.request.messages
        number = asked.text.rstrip(".")[-5:]
        assert not any(message.text.endswith(number) for message in shown)


def test_a_reply_that_names_no_label_leaves_the_label_to_the_examples(server, tmp_path):
    server.rules.answer = lambda turns: "Hmm"
    table = labelled(hosted(MINI, route="live"), EXAMPLES[:40], INPUTS[:10], tmp_path, method="generation")
    assert right(table) >= 7
    assert set(table["model_predicted"].to_pylist()) == {None}
    cell = cell_of(tmp_path)
    assert (cell["unintelligible"], cell["model_correct"]) == (10, 0)
    assert "model" not in cell["blend"]["parts"]


def test_a_bad_row_of_either_table_costs_that_row(tmp_path):
    good = json.dumps(INPUTS[0])
    bad = [{"text": "a", "label": "T11"}, {"text": "b", "label": ["T0", "T1"]}, {"text": "c", "label": "x" * 300}]
    (tmp_path / "in.jsonl").write_text("\n".join([good, *map(json.dumps, bad), '{"label": "T0"}', '{"text": ', good]))
    examples = [*EXAMPLES[:40], *bad[1:], {"text": "an example that makes the model FAIL", "label": "T0"}]
    (tmp_path / "examples.jsonl").write_text("\n".join([*map(json.dumps, examples), '{"text": ']))
    table = labelled(Scripted(), tmp_path / "examples.jsonl", tmp_path / "in.jsonl", tmp_path / "run", shots=10)
    assert table["status"].to_pylist() == ["ok", *["error"] * 5, "ok"]
    assert "no example has the label 'T11'" in table["error"][1].as_py()
    assert cell_of(tmp_path / "run")["blend"]["held_out"]["replied"] == 40


def test_a_repeated_id_costs_its_row_and_every_row_keeps_its_own_cells(tmp_path):
    inputs = [INPUTS[place] | {"id": number, "note": f"n{place}"} for place, number in enumerate([7, 7, 9])]
    table = labelled([Scripted("a"), Scripted("b")], EXAMPLES[:20], inputs, tmp_path)
    assert table["status"].to_pylist() == ["ok", "error", "ok"] * 2
    assert "already used" in table["error"][1].as_py()
    assert table["note"].to_pylist() == ["n0", "n1", "n2"] * 2
    table = labelled(Scripted(), EXAMPLES[:20], inputs[1:], tmp_path)
    assert table["id"].to_pylist() == [7, 9]


def test_an_example_that_is_far_too_long_does_not_fill_the_prefix(tmp_path):
    examples = [*EXAMPLES[:30], {"text": "word " * 3000, "label": "T0"}]
    table = labelled(Scripted(max_model_len=2000), examples, INPUTS[:5], tmp_path)
    assert table["status"].to_pylist() == ["ok"] * 5


def test_a_run_is_not_complete_while_held_out_examples_wait(tmp_path):
    for shard in ("0/2", "1/2"):
        table = labelled(Scripted(), EXAMPLES[:20], INPUTS[:1], tmp_path / shard[0], shard=shard)
        if table["status"].to_pylist() == ["ok"]:
            folder = tmp_path / shard[0]
    status = open_run(folder).status()
    assert (status["ok"], status["complete"]) == (1, False)
    assert "still to be answered" in open_run(folder).report().read_text()


def test_a_calibrated_folder_of_format_2_keeps_its_labels_and_gains_the_models_own(tmp_path, monkeypatch):
    stored = Path(__file__).parents[2] / "formats/2/calibrated"
    folder = shutil.copytree(stored, tmp_path / "run")
    before = rows_in(folder)
    own = sum(row["text"] == row["gold"] for row in before)
    monkeypatch.setenv("SCRIPTED_LOG", str(tmp_path / "log"))
    for command in ("report", "resume"):
        assert invoke(command, folder) == 0
        assert f"the model alone is right on {own} of 12" in (folder / "report/index.html").read_text()
    assert [row["predicted"] for row in rows_in(folder)] == [row["predicted"] for row in before]
    assert not (tmp_path / "log").exists()

    model = load("scripted:toy")
    inputs = topic_rows([4] * 3, 1)
    labelled(model, topic_rows([6] * 3, 0), inputs, folder, shots=6)
    assert not {call.request.messages[-1].text for call in model.calls} & {row["text"] for row in inputs}
