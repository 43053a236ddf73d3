"""A row whose reply is unusable gets its label from the blend's other parts."""

import pytest
from commands import invoke
from hosted import MINI
from scripted import Scripted, rows_in
from topics import right, topic_rows, write_csv

from fanshot.engine import Reply, classify, open_run

EXAMPLES = topic_rows([15] * 4, 0)
INPUTS = topic_rows([6] * 4, 1)
LABELS = {row["text"]: row["label"] for row in EXAMPLES + INPUTS}
SPOILT = {row["text"] for row in INPUTS[::2]}


class Flaky(Scripted):
    """It knows every label, but gives this reply to half of the inputs."""

    def __init__(self, spoilt_reply):
        super().__init__()
        self.spoilt_reply = spoilt_reply

    async def complete(self, call):
        text = call.request.messages[-1].text
        if text in SPOILT:
            return self.spoilt_reply
        return Reply(LABELS[text], "stop")


def labelled(reply, out, **options):
    return classify(Flaky(reply), EXAMPLES, INPUTS, out=out, progress=False, method="generation", nearest=0, **options)


@pytest.mark.parametrize("reply", [Reply(INPUTS[0]["label"], "content_filter"), Reply("The text is", "length")])
def test_the_other_parts_label_a_row_that_the_model_did_not(reply, tmp_path):
    table = labelled(reply, tmp_path)
    spoilt = [row for row in table.to_pylist() if row["status"] == "unusable"]
    assert len(spoilt) == 12
    assert all(row["predicted"] and row["confidence"] and row["model_predicted"] is None for row in spoilt)
    assert right(table) >= right(table, "baseline_prefix") > 12

    run = open_run(tmp_path)
    [cell] = run.status()["cells"]
    assert (cell["scored"], cell["model_correct"], cell["without_model"]) == (24, 12, 12)
    assert "12 labels came from the blend" in run.report().read_text()


def test_without_a_blend_an_unusable_reply_gives_no_label(tmp_path):
    table = labelled(Reply("", "content_filter"), tmp_path, calibrate=False)
    assert table["predicted"].null_count == 12
    assert open_run(tmp_path).status()["cells"][0]["without_model"] == 0


def test_a_run_with_no_usable_reply_has_labels_and_still_fails(server, tmp_path, capsys):
    server.rules.answer = lambda turns: '{"label": "odd"}'
    examples = write_csv(tmp_path / "examples.csv", EXAMPLES)
    inputs = write_csv(tmp_path / "inputs.csv", INPUTS)
    options = ["--model", MINI, "--route", "live", "--out", tmp_path / "run"]
    assert invoke("classify", "--examples", examples, "--inputs", inputs, *options) == 2
    summary = " ".join(capsys.readouterr().out.split())
    assert "24 labels came from the blend's other parts, without the model." in summary
    assert "the model alone is right on 0 of 24" in summary
    assert all(row["predicted"] for row in rows_in(tmp_path / "run"))


def test_copied_labels_do_not_hide_that_no_reply_was_usable(server, tmp_path):
    server.rules.answer = lambda turns: '{"label": "odd"}'
    table = write_csv(tmp_path / "table.csv", EXAMPLES + [row | {"label": ""} for row in INPUTS])
    options = ["--model", MINI, "--route", "live", "--out", tmp_path / "run"]
    assert invoke("classify", "--examples", table, "--inputs", table, *options) == 2
