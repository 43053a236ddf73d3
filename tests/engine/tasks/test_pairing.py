"""A report on two scored runs pairs their rows by what they ask."""

import re

import pytest
from scripted import Scripted

from fanshot.engine import Reply, open_run, run_prompts


class Knows(Scripted):
    """It answers A, the right letter, to the questions whose number is below its name."""

    async def complete(self, call):
        number = int(re.search(r"#(\d+)", call.request.messages[-1].text)[1])
        return Reply("A" if number < int(self.identity["name"]) else "B", "stop")


def questions(topic, numbers=range(40), column="question", **more):
    return [{column: f"{topic} #{number}?", "subject": "science", "answer": "A", **more} for number in numbers]


def with_ids(rows):
    return [{"id": f"q{number}", **row} for number, row in enumerate(rows)]


def report(folder, first, second, second_template="{subject}: {question}"):
    options = {"gold": "answer", "progress": False}
    run_prompts(Knows("30"), first, out=folder / "a", template="{subject}: {question}", **options)
    run_prompts(Knows("10"), second, out=folder / "b", template=second_template, **options)
    return open_run(folder / "a").report(folder / "b").read_text()


@pytest.mark.parametrize("labelled", [list, with_ids])
@pytest.mark.parametrize("column", ["question", "problem"])
def test_runs_with_no_question_in_common_are_not_compared(tmp_path, labelled, column):
    second = labelled(questions("Stars", column=column))
    page = report(tmp_path, labelled(questions("Tides")), second, f"{{subject}}: {{{column}}}")
    assert "shared questions" not in page
    assert "30 and 10 are not compared" in page


@pytest.mark.parametrize(
    ("template", "more"),
    [
        ("{subject}: {question}", {}),
        ("Think hard. {question}", {}),
        ("{hint} {question}", {"hint": "Look up."}),
        ("{problem} ({subject})", {"column": "problem"}),
    ],
)
def test_the_same_questions_pair_in_any_order_and_under_any_template(tmp_path, template, more):
    page = report(tmp_path, questions("Tides"), questions("Tides", range(44, 4, -1), **more), template)
    assert "Of 35 shared questions, 20 are right only with 30, and 0 only with 10" in page
