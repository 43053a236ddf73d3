"""`--gold` credits a reply only with the one answer that it commits to."""

import subprocess
import sys

import pytest
from commands import SUPPORT
from echo import Echo, scored
from scripted import rows_in

from fanshot.engine import UsageError, open_run, run_prompts

DIFFERENT = [
    ("10⁵", "105"), ("x²", "x2"), ("5'", '5"'), ("f'", "f"), ("f''", "f"), ("10₂", "102"), ("1½", "11\u20442"),
    ("A*", "A"), ("*args", "args"), ("char**", "char"), ("$HOME", "HOME"), ("0.333...", "0.333"), ("5!", "5"),
    ("Maße", "Masse"), ("5 mW", "5 MW"), ("10 Mb", "10 MB"), (r"\Delta", r"\delta"), ("Δ", "δ"), ("F(x)", "f(x)"),
    ("\u211d", "R"), ("①", "1"), ("5'", "5"), ("'90s", "90s"), ("007", "7"), ("-5", "5"), ("€5", "$5"),
]  # fmt: skip
SAME = [
    ("**Paris**.", "paris"), ('"Paris."', "Paris"), ("$1,000.00", "1000"), ("\uff17\uff12", "72"), ("\u22125", "-5"),
    ("cafe\u0301", "café"), ("(b)", "B"), ("YES!", "yes"), ("$x^2$", "x^2"), ("it\u2019s", "it's"), ("5 ML", "5 ml"),
    ("ΟΔΟΣ", "οδος"), (r"\boxed{72}", "72"), ("`f'`", "f'"),
]  # fmt: skip
WITHOUT_A_PATTERN = [
    ("The answer is 2.", "2", "2"),
    ("The answer is 3.", "2", "3"),
    ("72", "#### 72", "72"),
    ("Half of 144.\n#### 72", "144 / 2 = 72\n#### 72", "72"),
    (r"So we get $\boxed{\frac{1}{2}}$.", r"Halve it: $\boxed{\frac{1}{2}}$.", r"\frac{1}{2}"),
    ("She has 9 eggs at $2 each. So she makes $18 a day.", "18", "$18"),
    ("She has 9 eggs. 9 * 2 = 18 dollars.", "18", "18"),
    ("**Final Answer:** 1,200 apples", "1200", "1,200"),
    ("The answer is 9 * 2 = 18.", "18", "18"),
    ("The answer is 18, since 9 eggs cost 2 each.", "18", "18"),
    ("18\n\nShe sells 9 eggs for 2 dollars each.", "18", "18"),
    ("The answer is 2. Wait, that is wrong. The answer is 3.", "3", "3"),
    ("It is 2, not 3.", "2", "2"),
    ('{"steps": "1 + 1", "answer": 2}', "2", "2"),
    ("B. A defect of the maxilla", "B", "B"),
    ("I think the correct answer is (C), because A is too small.", "C", "C"),
    ("A. 54.91 MHz\n\nThat holds in a field of 20 T only.", "a", "A"),
    ("The answer is b.", "B", "b"),
    ("Answer: D. Wait, that's not right. The correct answer is B.", "B", "B"),
    ("The answer is B. However, I see why C is wrong.", "B", "B"),
    ("Sentiment: positive", "positive", "positive"),
    ("positive\n\nThe review praises the film at length.", "positive", "positive"),
    ("This is about billing, not delivery or login.", "billing", "billing"),
    ("Answer: **D**", "D", "D"),
    ("A is wrong, and so is B. Therefore C.", "C", "C"),
    ("Yes, there is no doubt.", "yes", "Yes"),
    ("The answer is St. Petersburg.", "St. Petersburg", "St. Petersburg"),
    ("The capital of France is Paris.", "Paris", "Paris"),
    ("Paris is the capital of France.", "Paris", "Paris"),
    ("The capital of France is Lyon.", "Paris", "Lyon"),
]
UNREADABLE = [
    ("The answer is 2 or 3.", "2"), ("The answer is 2 or 3.", "3"), ("The answer is not 2.", "2"),
    ("The answer is 2. The answer is 3.", "3"), ("The answer is 2, but it could also be 3.", "2"),
    ("The answer is 2. Wait, no, 3.", "2"), ("It is 2. It is 3.", "3"), ("1, 2, 3", "3"), ("Answer: 1, 2, 3", "1"),
    ("Between 2 and 3.", "3"), ("The answer is 2-3.", "2"), ("The answer is 1/2.", "1"), ("The answer is 10⁵.", "10"),
    ("The answer is 2 million.", "2"), ("It is more than 2.", "2"), ("I cannot tell.", "2"), ("The answer is 5'.", "5"),
    ("The answer is A or B.", "A"), ("Answer: B, C, D", "B"), ("A\nB\nC\nD", "A"), ("A and B are correct.", "B"),
    ("The answer is B. Or maybe C.", "B"), ("B, C, D is the correct answer", "D"), ("Yes and no.", "yes"),
    ("At first glance the answer is D. However, it lacks a verb, which leaves B.", "D"), ("A. One B. Two C. Six", "A"),
    ("The answer is Paris. Actually, it is Lyon.", "Paris"), ("The answer is Paris or Lyon.", "Paris"),
    ("The answer is 2 and 3.", "2"), ("The answer is A, but B is also correct.", "A"), ("The answer is ±2", "2"),
    ("The answer is 2 if x is odd, and 3 if not.", "2"), ("I don't know whether it is 2.", "2"),
    ("It is Paris, which I doubt, or Lyon.", "Lyon"),
    ("Many think of Paris, and some of Lyon.", "Paris"), ("The answer is Paris. It could also be Lyon.", "Paris"),
]  # fmt: skip
TOPICS = "(?i)billing|delivery|login"
NUMBERS = r"-?\$?\d+(?:,\d{3})*(?:\.\d+)?"
WITH_A_PATTERN = {
    TOPICS: {
        "This is about billing, not delivery or login.": "billing",
        "It isn't about login, but about delivery.": "delivery",
        "Billing rather than login.": "Billing",
        "Neither billing nor login: delivery.": "delivery",
        "Billing, delivery or login? The answer is delivery.": "delivery",
        "Billing. A billing error is no reason to wait.": "Billing",
        "A billing issue, not a delivery issue or a login problem.": "billing",
        "Not billing.": None,
        "This is not a question about login.": None,
        "Billing or login.": None,
        "Is this about billing, delivery or login?": None,
        "It mentions billing and also the login.": None,
    },
    NUMBERS: {
        "9 eggs at 2 each make 18.": "18",
        "It rose from 10 to 18.": "18",
        "It is 18, not 20.": "18",
        "It is 18 or 20.": None,
        "Probably 18, but it could be 20.": None,
        "It is 18 or 18.0.": "18.0",
    },
    "Answer: ([A-D])": {"Answer: A. No, wait. Answer: B": "B", "Answer: A or B": None, "Answer: A/B": None},
    "(?i)yes|no": {"Yes, I know.": "Yes", "No, it is not.": "No", "yes/no": None},
    r"is (\S+)": {"**It is Paris**": "Paris", "It is Paris or Lyon": None},
    r"\w+": {"The last word": "word"},
}


def test_answers_that_differ_are_wrong(tmp_path):
    for name, options in {"bare": {}, "pattern": {"extract": ".+"}}.items():
        rows = scored(tmp_path / name, [*DIFFERENT, *(pair[::-1] for pair in DIFFERENT)], **options)
        assert [(row["text"], row["gold"]) for row in rows if row["correct"]] == []


def test_answers_that_differ_only_in_dress_are_right(tmp_path):
    assert [(row["text"], row["gold"]) for row in scored(tmp_path, SAME) if not row["correct"]] == []


def test_without_a_pattern_the_stated_answer_is_read(tmp_path):
    rows = scored(tmp_path, [(reply, gold) for reply, gold, _ in WITHOUT_A_PATTERN])
    assert [(row["text"], row["predicted"]) for row in rows] == [(reply, read) for reply, _, read in WITHOUT_A_PATTERN]
    assert [row["text"] for row in rows if not row["correct"]] == ["The answer is 3.", "The capital of France is Lyon."]


def test_a_reply_that_hedges_or_cannot_be_read_is_counted_apart(tmp_path):
    rows = scored(tmp_path, UNREADABLE)
    assert [row["text"] for row in rows if row["predicted"] or row["correct"]] == []
    [cell] = open_run(tmp_path).status()["cells"]
    assert (cell["unintelligible"], cell["correct"]) == (len(UNREADABLE), 0)


@pytest.mark.parametrize("pattern", WITH_A_PATTERN)
def test_a_match_that_is_ruled_out_or_hedged_is_not_the_answer(tmp_path, pattern):
    rows = scored(tmp_path, [(reply, "x") for reply in WITH_A_PATTERN[pattern]], extract=pattern)
    assert {row["text"]: row["predicted"] for row in rows} == WITH_A_PATTERN[pattern]


def test_a_solution_with_no_answer_in_it_costs_its_own_row(tmp_path):
    rows = scored(tmp_path, [("7", "Add them\nand see."), ("7", "Add them\nto get 7.")], extract=r"\d+")
    assert [(row["status"], row["correct"]) for row in rows] == [("error", None), ("ok", True)]


def scored_in_a_process(folder, replies, pattern):
    """A pattern that froze would freeze the tests too."""
    arguments = (str(folder), [(reply, "forty two") for reply in replies])
    program = f"from echo import scored; scored(*{arguments!r}, extract={pattern!r})"
    subprocess.run([sys.executable, "-c", program], cwd=SUPPORT, check=True, timeout=60)
    return rows_in(folder)


def test_a_pattern_that_backtracks_costs_only_the_rows_that_it_is_slow_on(tmp_path):
    slow = [f"{number} {'a' * 60}!" for number in range(200)]
    rows = scored_in_a_process(tmp_path, [*slow, "forty two"], "((?:a|aa)+|forty two)$")
    assert [row["status"] for row in rows] == ["unusable"] * 200 + ["ok"]
    assert "--extract takes too long" in rows[0]["error"]
    assert rows[0]["text"] == slow[0]
    assert rows[-1]["correct"]


def test_a_pattern_with_nested_repeats_reads_the_other_rows(tmp_path):
    replies = ["I think that the final answer to this question must be forty two!", "forty two."]
    rows = scored_in_a_process(tmp_path, replies, r"((?:\w+\s?)+)\.$")
    assert [row["correct"] for row in rows] == [False, True]


@pytest.mark.parametrize("pattern", ["a{100000000}", "(?:" * 30 + "a" + ")+" * 30])
def test_a_pattern_that_would_fill_the_memory_is_refused(tmp_path, pattern):
    with pytest.raises(UsageError, match="repeats are too large"):
        run_prompts(Echo(), ["a"], out=tmp_path, extract=pattern)
