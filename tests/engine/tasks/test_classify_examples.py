"""Tables as users have them: classes with one example, numbers that pandas wrote, and a trial of a part."""

import pytest
from commands import invoke
from scripted import Scripted
from topics import Knowing, knowing, right, topic_rows, unlabelled, write_csv

from fanshot.engine import classify


def labelled(model, examples, inputs, out, **options):
    return classify(model, examples, inputs, out=out, progress=False, **options)


@pytest.mark.parametrize("clarity", [0.5, 0.7])
def test_classes_with_one_example_do_not_drag_the_blend_below_the_model(tmp_path, clarity):
    examples = topic_rows([2, 2, 2, 1, 1, 1], 0, clarity=clarity)
    inputs = topic_rows([20] * 6, 1, clarity=clarity)
    table = labelled(Knowing(knowing(examples + inputs, 0.9)), examples, inputs, tmp_path)
    assert right(table) >= right(table, "model_predicted") - 3


def test_a_trial_of_a_partly_labelled_table_asks_nothing_that_the_full_run_does_not(tmp_path):
    rows = topic_rows([10, 10], 0) + unlabelled(topic_rows([2, 2], 1))
    both = write_csv(tmp_path / "both.csv", rows)
    model = Scripted()
    trial = labelled(model, both, both, tmp_path / "run", shots=2, limit=10)
    assert not model.calls
    whole = labelled(model, both, both, tmp_path / "run", shots=2)
    columns = ["predicted", "copied"]
    assert trial.select(columns).to_pylist() == whole.select(columns).to_pylist()[:10]


def test_a_trial_of_a_wholly_labelled_table_is_scored(tmp_path):
    both = write_csv(tmp_path / "both.csv", topic_rows([10, 10], 0))
    trial = labelled(Scripted(), both, both, tmp_path / "run", shots=2, limit=10)
    assert trial["copied"].to_pylist() == trial["in_prefix"].to_pylist()


def test_a_whole_number_is_one_class_with_or_without_its_decimal_zero(tmp_path):
    labels = ["1", "1", "1.0", "2", "1.10", "1.1"]
    examples = [{"text": f"example {place}", "label": label} for place, label in enumerate(labels)]
    inputs = [{"text": f"input {label}", "label": label} for label in ["1.0", "2.0", "1.10"]]
    files = [write_csv(tmp_path / "examples.csv", examples), write_csv(tmp_path / "inputs.csv", inputs)]
    model = Scripted()
    table = labelled(model, *files, tmp_path / "run")
    assert table["gold"].to_pylist() == ["1", "2", "1.10"]
    assert len(model.calls[0].request.choices) == 4


def test_an_input_that_is_left_out_of_the_scores_is_counted_once(tmp_path, capsys):
    examples = topic_rows([3, 3], 0)
    labelled(Scripted(), examples, examples[:4] + topic_rows([2, 2], 1), tmp_path)
    invoke("status", tmp_path)
    invoke("report", tmp_path)
    for text in (capsys.readouterr().out, (tmp_path / "report/index.html").read_text()):
        assert text.count("4 inputs that") == 1
