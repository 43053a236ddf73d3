"""A benchmark of one's own: `--choices`, `--examples`, `--score`, grids, and the means of parsed numbers."""

import csv
import json
import math

import openpyxl
import pandas as pd
import pytest
from commands import fanshot, fanshot_json
from hosted import PLAIN, hosted
from models import Reference
from scipy import stats

from fanshot import Backend, Reply, Request, RequestError, UsageError, load, open_run, run_prompts
from fanshot.engine.parsing.choices import scored

ROWS = [
    {"topic": "bugs", "q": "Legs of a spider?", "options": ["1", "10", "8", "8"], "answer": 3},
    {"topic": "maps", "q": "A city in Peru?", "options": ["Lima", "Oslo, by the fjord"], "answer": 0},
    {"topic": "maps", "q": "A river?", "options": ["Alps", "the Nile itself", "Rome"], "answer": 1},
]
EXAMPLES = [
    {"topic": "maps", "q": "A sea?", "options": ["Red", "Tan"], "answer": 0},
    {"topic": "bugs", "q": "It stings?", "options": ["moth", "wasp"], "answer": 1},
    {"topic": "maps", "q": "A river?", "options": ["Alps", "the Nile itself", "Rome"], "answer": 1},
    {"topic": "bugs", "q": "It hums?", "options": ["bee", "slug"], "answer": 0},
    {"topic": "maps", "q": "A desert?", "options": ["Gobi", "Bali"], "answer": 0},
]
EXAMPLES_FRAME = pd.DataFrame(EXAMPLES)
ASK = {"template": "Q: {q}\nA:", "choices": "options", "gold": "answer", "progress": False}
LOGPROBS = {"8": -1.0, "Lima": -2.0, "Oslo, by the fjord": -3.0, "Rome": -2.0, "the Nile itself": -3.0}


class Scorer(Backend):
    """A chat model that scores options by `LOGPROBS`, and writes its name."""

    def __init__(self, name="Lima"):
        self.identity = {"name": name}
        self.requests = []

    def vet(self, request):
        pass

    def vet_schema(self, schema):
        pass

    async def complete(self, call):
        request = call.request
        self.requests.append(request)
        if request.json_schema:
            grade = len(request.messages[-1].text) + (request.sample or 0)
            return Reply(json.dumps({"grade": grade, "why": "1", "more": {"score": None}}), "stop")
        if not request.choices:
            return Reply(self.identity["name"], "stop")
        return scored(
            Reply("", "stop"), request.choices, [LOGPROBS.get(each.strip(), -9.0) for each in request.choices]
        )

    def conversations(self):
        return [[(turn.role, turn.text) for turn in request.messages] for request in self.requests]


class OneText:
    """The tokenizer of a model with no chat template."""

    def prompt_tokens(self, messages):
        if len(messages) > 1:
            raise RequestError("It takes one prompt.")
        return [0]

    def choice_tokens(self, messages, choices):
        return self.prompt_tokens(messages), [[1]] * len(choices)


class BaseScorer(Scorer):
    tokenizer = OneText()


def test_options_may_repeat_or_begin_one_another_and_are_scored_raw_and_by_length(tmp_path):
    table = run_prompts(Scorer(), ROWS, out=tmp_path, group_by="topic", **ASK)
    assert table["gold"].to_pylist() == ["8", "Lima", "the Nile itself"]
    assert table["predicted"].to_pylist() == ["8", "Lima", "Rome"]
    assert table["predicted_normalized"].to_pylist() == ["8", "Oslo, by the fjord", "the Nile itself"]
    assert table["logprobs"][0].as_py() == [-9, -9, -1, -1]

    [cell] = open_run(tmp_path).status()["cells"]
    assert (cell["correct"], cell["normalized"]["correct"], cell["scored"]) == (2, 2, 3)
    assert [(each["group"], each["correct"], each["scored"]) for each in cell["groups"]] == [
        ("bugs", 1, 1),
        ("maps", 1, 2),
    ]


@pytest.mark.parametrize(
    "answers",
    [[3, 0, 1], [4, 1, 2], ["D", "a", "(B)"], ["8", "lima", "the Nile itself"], [[2, 3], [0], [1]], [3.0, 0.0, 1.0]],
)
def test_the_right_option_is_an_index_a_number_a_letter_or_the_text(tmp_path, answers):
    rows = [row | {"answer": answer} for row, answer in zip(ROWS, answers, strict=True)]
    assert run_prompts(Scorer(), rows, out=tmp_path, **ASK)["correct"].to_pylist() == [True, True, False]


@pytest.mark.parametrize("mask", [[0, 0, 1], "[0, 0, 1]", [False, False, True]])
def test_a_list_may_mark_each_option(tmp_path, mask):
    assert run_prompts(Scorer(), [ROWS[2] | {"answer": mask}], out=tmp_path, **ASK)["gold"].to_pylist() == ["Rome"]


def test_one_and_zero_are_not_taken_for_the_indexes_of_true_and_false(tmp_path):
    rows = [{"q": "Is it?", "options": ["True", "False"], "answer": answer} for answer in (1, 0)]
    with pytest.raises(UsageError, match="give --gold-as index or --gold-as truth"):
        run_prompts(Scorer(), rows, out=tmp_path, **ASK)
    assert run_prompts(Scorer(), rows, out=tmp_path, gold_as="truth", **ASK)["gold"].to_pylist() == ["True", "False"]


@pytest.mark.parametrize(
    ("choices", "answers", "cause"),
    [
        ("pass,fail", [1, 0], "a 0 in 'answer' is 'pass' and a 1 is 'fail'"),
        ("bad,neutral,good", [-1, 0, 1], "a 0 in 'answer' is 'bad'"),
        ("Before,After", ["A", "B"], "--gold-as letter or --gold-as initial"),
    ],
)
def test_codes_of_classes_are_not_taken_for_places_in_the_list(tmp_path, choices, answers, cause):
    rows = [{"q": "Which?", "answer": answer} for answer in answers]
    with pytest.raises(UsageError, match=cause):
        run_prompts(Scorer(), rows, out=tmp_path, **ASK | {"choices": choices})


def test_a_sheets_right_answer_is_read_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["q", "a", "b", "answer"])
    book.active.append(["How many?", 1, 0, 1])
    for cell in book.active[2][1:]:
        cell.number_format = "0%"
    book.save(tmp_path / "in.xlsx")
    table = run_prompts(Scorer(), tmp_path / "in.xlsx", out=tmp_path / "run", **ASK | {"choices": "{a},{b}"})
    assert table["gold"].to_pylist() == ["100%"]


def test_a_column_that_reads_two_ways_is_refused_until_its_form_is_given(tmp_path):
    rows = [{"q": "Which?", "options": ["2", "1", "8"], "answer": answer} for answer in (1, 2)]
    with pytest.raises(UsageError, match="may be an option's text or an option's index from 0; give --gold-as"):
        run_prompts(Scorer(), rows, out=tmp_path, **ASK)
    for form, golds in {"text": ["1", "2"], "index": ["1", "8"], "number": ["2", "1"]}.items():
        assert run_prompts(Scorer(), rows, out=tmp_path, gold_as=form, **ASK)["gold"].to_pylist() == golds


def test_the_form_comes_from_the_whole_column_and_a_bad_cell_costs_its_row(tmp_path):
    rows = [ROWS[2], *ROWS[:2], ROWS[1] | {"answer": 7}, ROWS[1] | {"answer": None}, ROWS[1] | {"options": ["a"]}]
    assert run_prompts(Scorer(), rows, out=tmp_path, limit=1, **ASK)["gold"].to_pylist() == ["the Nile itself"]
    table = run_prompts(Scorer(), rows, out=tmp_path, **ASK)
    assert table["status"].to_pylist() == ["ok", "ok", "ok", "error", "ok", "error"]
    assert table["correct"].to_pylist() == [False, True, True, None, None, None]


@pytest.mark.parametrize("spell", [json.dumps, repr, lambda options: repr(options).replace("', '", "'\n '")])
def test_a_list_in_a_csv_file_reads_as_pandas_or_json_wrote_it(tmp_path, spell):
    pd.DataFrame([row | {"options": spell(row["options"])} for row in ROWS]).to_csv(tmp_path / "in.csv", index=False)
    model = Scorer()
    run_prompts(
        model, tmp_path / "in.csv", out=tmp_path / "run", **ASK | {"template": "{options[0]} or {Options[-1]}?"}
    )
    assert [request.choices for request in model.requests] == [tuple(row["options"]) for row in ROWS]
    assert model.requests[1].messages[0].text == "Lima or Oslo, by the fjord?"


@pytest.mark.parametrize("choices", [["Lima", "Rome"], "Lima, Rome", '["Lima", "Rome"]', "{a},{b},{c}", "pair.text"])
def test_options_come_from_a_list_or_from_columns(tmp_path, choices):
    row = {"prompt": "Which?", "a": "Lima", "b": "Rome", "c": "", "pair": {"text": ["Lima", "Rome"]}}
    model = Scorer()
    run_prompts(model, pd.DataFrame([row]), out=tmp_path, choices=choices, progress=False)
    assert model.requests[0].choices == ("Lima", "Rome")


def test_a_chat_model_gets_its_groups_examples_as_turns_and_never_the_question_itself(tmp_path):
    model = Scorer()
    system = 'On {topic}, not {{topic}}: {"a": {b}}'
    run_prompts(model, ROWS[2:], out=tmp_path, examples=EXAMPLES_FRAME, shots=2, group_by="topic", system=system, **ASK)
    assert model.conversations() == [
        [
            ("system", 'On maps, not {topic}: {"a": {b}}'),
            *[("user", "Q: A sea?\nA:"), ("assistant", "Red"), ("user", "Q: A desert?\nA:"), ("assistant", "Gobi")],
            ("user", "Q: A river?\nA:"),
        ]
    ]
    assert model.requests[0].choices[0] == "Alps"


def test_examples_neither_give_the_answer_away_nor_break_the_schema(tmp_path):
    model = Scorer()
    rows = [{"q": "Which?", "answer": 7, "meta": {"tags": ["sums"]}}]
    examples = [{"q": "First?", "answer": 3}, {"q": "Second?", "answer": 7}]
    schema = {"type": "object", "properties": {"answer": {"type": "integer"}}}
    options = {"choices": None, "json_schema": schema, "group_by": "answer", "system": "On {meta.tags[0]}."}
    run_prompts(model, rows, out=tmp_path, examples=examples, shots=1, **ASK | options)
    texts = [text for _, text in model.conversations()[0]]
    assert texts == ["On sums.", "Q: First?\nA:", '{"answer": 3}', "Q: Which?\nA:"]


def test_a_base_model_gets_one_text_and_stops_where_the_next_example_would_begin(tmp_path):
    model = BaseScorer()
    run_prompts(model, ROWS[:1], out=tmp_path, examples=EXAMPLES_FRAME, shots=1, system="On {topic}.", **ASK)
    assert model.conversations() == [[("user", "On bugs.\n\nQ: A sea?\nA: Red\n\nQ: Legs of a spider?\nA:")]]
    assert model.requests[0].choices == (" 1", " 10", " 8", " 8")

    for solution, stop in [("Two.\n#### 2", "\n\n"), ("Two.\n\n#### 2", "\n\nQ:")]:
        examples = pd.DataFrame([{"q": "1 + 1?", "answer": solution}])
        run_prompts(model, ROWS[:1], out=tmp_path, examples=examples, **ASK | {"choices": None})
        assert model.requests[-1].messages[0].text.startswith(f"Q: 1 + 1?\nA: {solution}\n\nQ: Legs")
        assert model.requests[-1].stop == (stop,)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shots": 1}, "--shots needs --examples"),
        ({"examples": EXAMPLES_FRAME, "shots": 9}, "has only 5 other examples"),
        ({"examples": EXAMPLES_FRAME.drop(columns="q")}, "no column 'q'.*the examples need"),
        ({"shots": "many"}, "must be whole numbers from 0 up"),
        ({"choices": "option"}, "'options' is the nearest.*mend --choices"),
        ({"group_by": "subject"}, "mend --group-by"),
        ({"gold": "topic"}, "Most cells of 'topic' are not"),
        ({"choices": "topic,q"}, "To score their cells, give '{topic},{q}'"),
        ({"samples": 3}, "the model writes nothing"),
        ({"system": "It is {answer}."}, "its own answer"),
        ({"template": "{options[7]}"}, "the list has 4 entries"),
    ],
)
def test_mistakes_are_refused_with_their_cause(tmp_path, options, cause):
    with pytest.raises(UsageError, match=cause):
        run_prompts(Scorer(), ROWS, out=tmp_path, **ASK | options)


def test_an_api_scores_letters_but_no_whole_texts(server, tmp_path):
    with pytest.raises(UsageError, match="only the first token"):
        run_prompts(hosted(PLAIN), ROWS, out=tmp_path, **ASK)
    table = run_prompts(hosted(PLAIN), ROWS, out=tmp_path, **ASK | {"choices": "A,B,C,D"})
    assert table["status"].to_pylist() == ["ok"] * 3
    assert table["correct_normalized"].null_count == 3


def test_a_grid_gives_each_set_up_its_score_and_pairs_neighbours(tmp_path):
    for name, rows in (("in", ROWS), ("examples", EXAMPLES)):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = ["run", "in.jsonl", "--model", "scripted:toy", "--choices", "options", "--gold", "answer", "--out", "run"]
    command += ["--template", "Q: {q}", "--template", "{q}", "--examples", "examples.jsonl", "--shots", "4,0,1,2"]
    status = fanshot_json(*command, cwd=tmp_path)

    rows = open_run(tmp_path / "run").results().to_pandas()
    assert rows["id"].tolist() == ["1"] * 8 + ["2"] * 8 + ["3"] * 8
    expected = rows.groupby(["template", "shots"])["correct"].sum().to_dict()
    assert {(cell["template"], cell["shots"]): cell["correct"] for cell in status["cells"]} == expected
    assert len(status["comparisons"]) == 4 + 2 * 4  # The templates at each number, and neighbours and both ends.
    first = status["comparisons"][0]
    assert (first["first"], first["second"]) == (
        "scripted:toy, template 1, 0 shots",
        "scripted:toy, template 1, 1 shot",
    )
    assert first["only_first"] - first["only_second"] == expected[1, 0] - expected[1, 1]

    assert "With template 2 and 4 shots: Accuracy" in fanshot("status", tmp_path / "run").stdout
    assert list((tmp_path / "run/report").rglob("accuracy-curve.svg"))

    chained = run_prompts(Scorer(), tmp_path / "run", out=tmp_path / "next", template="{predicted}", progress=False)
    assert chained["id"].to_pylist()[6:9] == ["1/2/2", "1/2/4", "2/1/0"]

    sweep = "models = ['scripted:toy']\n[[studies]]\ncommand = 'run'\nfile = 'in.jsonl'\n"
    sweep += "choices = 'options'\ngold = 'answer'\n"
    sweep += "template = ['Q: {q}', '{q}']\nexamples = 'examples.jsonl'\nshots = [0, 1, 2, 4]\n"
    (tmp_path / "sweep.toml").write_text(sweep)
    [swept] = fanshot_json("sweep", "sweep.toml", cwd=tmp_path)["studies"].values()
    assert swept["cells"] == status["cells"]


def test_a_curve_computes_its_examples_once(tiny, tmp_path):
    examples = pd.DataFrame({"q": [f"Is box {n} of the many here full?" for n in range(40)], "answer": "yes"})
    rows = [{"q": f"And {n}?", "answer": "no"} for n in range(3)]
    model = load(f"hf:{tiny()}")
    table = run_prompts(
        model, rows, out=tmp_path, examples=examples, shots=[5, 10, 20, 40], **ASK | {"choices": "yes,no"}
    )
    prompt_tokens = table["prompt_tokens"].to_pylist()
    computed = sum(prompt_tokens) - sum(table["cached_tokens"].to_pylist())
    assert computed < max(prompt_tokens) + 25 * len(table)


def test_a_texts_perplexity_is_that_of_plain_transformers(tiny, tmp_path):
    model = load(f"hf:{tiny()}")
    texts = ["a bé cd", "Some longer text. " * 60]
    table = run_prompts(model, pd.DataFrame({"body": texts}), out=tmp_path, score="body", progress=False)

    ids = [model.tokenizer.encode(text) for text in texts]
    expected = [Reference(tiny()).logprob([model.tokenizer.eos_id], own) for own in ids]
    assert table["log_likelihood"].to_pylist() == pytest.approx(expected, abs=1e-2)
    assert table["byte_perplexity"][0].as_py() == pytest.approx(math.exp(-expected[0] / 8), rel=1e-4)
    [cell] = open_run(tmp_path).status()["perplexity"]
    assert cell["token_perplexity"] == pytest.approx(math.exp(-sum(expected) / sum(map(len, ids))), rel=1e-4)
    assert cell["word_perplexity"] == pytest.approx(math.exp(-sum(expected) / 183), rel=1e-4)

    after = run_prompts(
        model, [{"q": "Hi", "body": texts[0]}], out=tmp_path, template="{q}", score="body", progress=False
    )
    prompt = model.tokenizer.prompt_tokens(Request("Hi").messages)
    assert after["log_likelihood"][0].as_py() == pytest.approx(Reference(tiny()).logprob(prompt, ids[0]), abs=1e-3)


def test_a_numeric_field_gets_students_interval_over_the_rows(tmp_path):
    more = {"type": "object", "properties": {"score": {"type": ["number", "null"]}}}
    schema = {"type": "object", "properties": {"grade": {"type": "integer"}, "why": {"type": "string"}, "more": more}}
    run_prompts(Scorer(), ["a", "abc", "abcdefgh"], out=tmp_path, json_schema=schema, samples=2, progress=False)

    grade, score = open_run(tmp_path).status()["means"]
    expected = stats.ttest_1samp([1.5, 3.5, 8.5], 0).confidence_interval()
    assert (grade["field"], grade["count"], grade["mean"]) == ("parsed.grade", 3, 4.5)
    assert grade["interval"] == pytest.approx(tuple(expected))
    assert (score["field"], score["mean"]) == ("parsed.more.score", None)

    [path] = open_run(tmp_path).report().parent.rglob("means.csv")
    with path.open(encoding="utf-8-sig") as file:
        assert [row["Mean"] for row in csv.DictReader(file)] == ["4.5"]
