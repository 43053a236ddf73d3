"""The studies on models that reject a one-token limit, or that cannot stop reasoning."""

import json
from pathlib import Path

import pytest
from commands import invoke
from hosted import LUNA, OPUS, SONNET, THINKING_GEMINI, bodies, completion, run, short
from scripted import rows_in

from fanshot.engine import UsageError

EXAMPLES = Path(__file__).parents[2] / "examples"
FLARE = ["flare", "--languages", "first", "--encodings", "many-one", "--shots", 4, "--tests", 4]
STUDIES = {
    "1": [*FLARE, "--prompts", "immediate"],
    "billing": ["classify", "--examples", EXAMPLES / "labelled.csv", "--inputs", EXAMPLES / "tickets.csv"],
    "A": ["blm", "--problems", "causative", "--languages", "en", "--items", 2, "--prompts", "letter"],
}


@pytest.mark.parametrize("said", STUDIES)
@pytest.mark.parametrize("name", [LUNA, SONNET, OPUS, THINKING_GEMINI])
def test_a_short_answer_is_read_and_no_call_is_wasted(server, tmp_path, name, said):
    server.rules.answer = lambda turns: json.dumps({"label": said}) if said == "billing" else said
    own_labels = ["--no-calibrate"] if said == "billing" else []
    assert invoke(*STUDIES[said], *own_labels, "--model", name, "--route", "live", "--out", tmp_path) == 0
    rows = rows_in(tmp_path)
    assert {(row["status"], str(row["predicted"])) for row in rows} == {("ok", said)}
    assert {bool(row["reasoning_tokens"]) for row in rows} == {name in (OPUS, THINKING_GEMINI)}
    assert len(server.calls) == len(server.charges) == len({row["key"] for row in rows})


def test_the_plan_shows_the_room_to_reason(server, tmp_path, capsys):
    invoke(*STUDIES["1"], "--model", OPUS, "--out", tmp_path, "--dry-run", "--json")
    [plan] = json.loads(capsys.readouterr().out)["models"]
    assert plan["max_output_tokens"] == 4096 * plan["requests"]
    assert any("cannot stop reasoning" in note for note in plan["assumptions"])


def test_an_immediate_answer_is_the_first_token_of_the_least_that_may_be_asked_for(server, tmp_path):
    server.rules.answer = lambda turns: "1, because 0 comes later"
    invoke(*STUDIES["1"], "--model", LUNA, "--route", "live", "--out", tmp_path)
    assert {(row["text"], row["predicted"]) for row in rows_in(tmp_path)} == {("1", 1)}
    assert {body["max_completion_tokens"] for body in bodies(server)} == {16}


def test_labels_are_scored_from_five_top_tokens(server, tmp_path):
    assert invoke(*FLARE, "--prompts", "probability", "--model", LUNA, "--route", "live", "--out", tmp_path) == 0
    assert None not in [row["probability"] for row in rows_in(tmp_path)]


@pytest.mark.parametrize("name", [OPUS, THINKING_GEMINI])
async def test_a_limit_that_reasoning_would_use_up_is_refused_before_paying(server, tmp_path, name):
    with pytest.raises(UsageError, match="cannot stop reasoning"):
        await run(tmp_path, name, short(3, max_tokens=1))
    assert not server.charges


async def test_a_model_that_turns_out_to_reason_stops_the_run_early(server, tmp_path):
    server.inject("complete", completion(None, "length", reasoning_content="Well"), times=100)
    with pytest.raises(UsageError, match="used up every reply so far"):
        await run(tmp_path, "openai:plain-model", short(100, max_tokens=1), concurrency=4)
    assert len(server.calls) <= 8


@pytest.mark.parametrize(("limit", "status"), [([], "unusable"), (["--max-tokens", 20], "ok")])
def test_classify_takes_no_label_from_a_cut_off_sentence(server, tmp_path, limit, status):
    server.inject("complete", completion("Not delivery, since the billing", "length"), times=100)
    command = [*STUDIES["billing"], "--model", LUNA, "--route", "live", "--out", tmp_path, *limit]
    invoke(*command)
    assert {(row["status"], row["model_predicted"]) for row in rows_in(tmp_path)} == {(status, None)}
    assert all(row["predicted"] for row in rows_in(tmp_path))
    invoke(*command, "--no-calibrate")
    assert {(row["status"], row["predicted"], row["correct"]) for row in rows_in(tmp_path)} == {(status, None, False)}


def test_a_study_scores_an_unusable_reply_as_unintelligible(server, tmp_path, capsys):
    server.rules.answer = lambda turns: "1"
    server.inject("complete", completion("1", "content_filter"))
    invoke(*STUDIES["1"], "--model", LUNA, "--route", "live", "--out", tmp_path, "--json")
    summary = json.loads(capsys.readouterr().out)
    [cell] = summary["cells"]
    assert (summary["unusable"], cell["answered"], cell["unintelligible"]) == (1, 4, 1)
    assert (tmp_path / "report/index.html").is_file()
