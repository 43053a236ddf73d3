"""`--gold` credits a reply only with the one answer that it commits to."""

import subprocess
import sys

import pytest
from commands import SUPPORT, invoke
from echo import Echo, scored
from scripted import rows_in

from fanshot.engine import UsageError, open_run, run_prompts
from fanshot.engine.tasks.prompts.reading import answer_by_pattern, answer_without_pattern

DIFFERENT = [
    ("10⁵", "105"), ("x²", "x2"), ("5'", '5"'), ("f'", "f"), ("f''", "f"), ("10₂", "102"), ("1½", "11\u20442"),
    ("A*", "A"), ("*args", "args"), ("char**", "char"), ("$HOME", "HOME"), ("0.333...", "0.333"), ("5!", "5"),
    ("Maße", "Masse"), ("5 mW", "5 MW"), ("10 Mb", "10 MB"), (r"\Delta", r"\delta"), ("Δ", "δ"), ("F(x)", "f(x)"),
    ("\u211d", "R"), ("①", "1"), ("5'", "5"), ("'90s", "90s"), ("007", "7"), ("-5", "5"), ("€5", "$5"),
    ("CO", "Co"), ("1 1/2", "11/2"), (r"1\frac{1}{2}", "11/2"), ("2^{10}", "2^{1}0"), ("(1, 2)", "[1, 2]"),
    ("si", "sí"), ("0.25", "25%"),
]  # fmt: skip
SAME = [
    ("**Paris**.", "paris"), ('"Paris."', "Paris"), ("$1,000.00", "1000"), ("\uff17\uff12", "72"), ("\u22125", "-5"),
    ("cafe\u0301", "café"), ("(b)", "B"), ("YES!", "yes"), ("$x^2$", "x^2"), ("it\u2019s", "it's"), ("5 ML", "5 ml"),
    ("ΟΔΟΣ", "οδος"), (r"\boxed{72}", "72"), ("`f'`", "f'"), (r"\dfrac{3}{4}", "3/4"), ("5kg", r"5\,\text{kg}"),
    ("x^{2} + 1", "x²+1"), (r"\left(1, 2\right)", "(1,2)"), (r"\text{H}_2\text{O}", "H₂O"), ("H₂O", "H2O"),
    ("25 percent", r"25\%"), ("90°", r"90^\circ"), ("Yes", "true"), ("NO", "No"), ("70000", "70{,}000"),
    ("2√3", r"2 \sqrt{3}"), ("Na⁺", "Na+"), (r"2\sqrt3", r"2\sqrt{3}"), ("The Pacific Ocean", "Pacific Ocean"),
    ("25", "25%"), ("25%", "25"), ("Sao Paulo", "São Paulo"),
]  # fmt: skip
LAST_NUMBER_IS_NO_ANSWER = [
    "He runs 20 meters in 7 days.",
    "He drives 230 miles.\n\n(Note: the first leg is 170 miles.)",
    "It is 2 million.",
    "It takes 180 minutes (3 hours).",
]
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
    ("Sentiment: positive", "positive", "positive"),
    ("positive\n\nThe review praises the film at length.", "positive", "positive"),
    ("Answer: **D**", "D", "D"),
    ("A is wrong, and so is B. Therefore C.", "C", "C"),
    ("Yes, there is no doubt.", "yes", "Yes"),
    ("The answer is St. Petersburg.", "St. Petersburg", "St. Petersburg"),
    ("The capital of France is Paris.", "Paris", "Paris"),
    ("Paris is the capital of France.", "Paris", "Paris"),
    ("The capital of France is Lyon.", "Paris", "Lyon"),
    (r"The profit is \boxed{70{,}000}", "70000", "70,000"),
    (r"\boxed{\$70,\!000}", "70000", r"\boxed{\$70,\!000}"),
    (r"So \boxed{90^\circ}", "90", "90"),
    ("The answer is \u20135.", "-5", "-5"),
    (r"\boxed{x = 45\,\text{km/h}}", "45", "45"),
    ("**45**\n\nIt goes 15 miles an hour, so it needs 3 hours.", "45", "45"),
    ("**Answer:** It goes **45 miles** in 3 hours.", "45", "45"),
    ("€18", "18", "18"),
    ("It is 3 * 6.\n<answer>18</answer>", "18", "18"),
    ("She has 9 eggs.\n\n### Final Answer\n\n18", "18", "18"),
    ("**Answer:**\n\n1. There are 8 pairs.\n2. Each costs 8.\n\nSo he pays 64.", "64", "64"),
    ("#### 1. Count 8 pairs\n#### 2. Multiply\n\nSo he pays 64.", "64", "64"),
    ("Answer: 16 glasses make 8 pairs. So he pays 64.", "64", "64"),
    ("Answer: She sells 16 - 7 = 9 eggs.\nShe makes 9 * 2 = 18.", "18", "18"),
    ("2 + 1 = 3.\n\nIt takes 3 bolts.", "3", "3"),
    ("She makes **18** from 9 eggs.", "18", "18"),
    ("The area is 12 cm^2.", "12", "12"),
    ("B\n\nExplanation: A is wrong, since it is too small.", "B", "B"),
    ("D. The ratio = 0.98 at K band", "D", "D"),
    ("The answer is Paris, the capital of France.", "Paris", "Paris"),
    ("Answer: The capital of France is Paris.", "Paris", "Paris"),
    ("The answer is Plessy v. Ferguson", "Plessy v. Ferguson", "Plessy v. Ferguson"),
    ("The answer is a nerve which is short", "A nerve which is short", "a nerve which is short"),
    ("Antwort: Wien", "Wien", "Wien"),
    ("**Marie Curie** discovered radium.", "Marie Curie", "Marie Curie"),
    ("Hamlet was written by **William Shakespeare**.", "William Shakespeare", "William Shakespeare"),
    ("It's Paris!", "Paris", "Paris!"),
    ("Positive 😊", "positive", "Positive"),
    ('{"answer": "B. Kidney"}', "B", "B"),
    ("The profit is $45.\n\nLet me know if you'd like me to explain the 3 steps!", "45", "$45"),
    ('The correct answer is "I and III only" (D).', "D", "D"),
    ("3. N\u03b1/Nβ = 0.9850…0.9809", "3", "3"),
    ("The correct answer is:\n\n**B. The maxilla**\n\n- **A. The mandible** is wrong, but tempting.", "B", "B"),
    ("A. One\nB. Two\n\nThe answer is B, two.", "B", "B"),
    ("Option B is correct. It fits best.", "B", "B"),
    ("**Answer:** She makes **$18** a day.\n\nThis uses every egg.", "18", "$18"),
    ("The answer is 25.", "25%", "25"),
    ("The answer is Sao Paulo.", "São Paulo", "Sao Paulo"),
]
NOT_PLAINLY_STATED = [
    ("B\n\nThe most common wrong answer is C.", "B"),
    ("**B. The maxilla**\n\nIf the lesion were higher, the answer would be C.", "B"),
    ("**Answer:**\n\nA. Incorrect. It is too small.\nB. Correct. It fits.", "B"),
    ("Let us see.\n\nOption A (the mandible) is wrong.", "A"),
    ("She sells 9 eggs a day.\n\nSo she makes eighteen dollars.", "18"),
    ("She makes 18 dollars. She sells 9 eggs.", "18"),
    ("So she runs for 3 / 6 = .5 hours, which is 30 minutes.", "30"),
    ("0.050 M AlCl3", "B"),
    ("B. No wait, C", "B"),
    ("C\n\nCorrection: B", "C"),
    ("The capital is " + "AB " * 30 + "and so on.", "Paris"),
    ('The answer is "0.15" (index 2).', "2"),
    *((reply, "1") for reply in LAST_NUMBER_IS_NO_ANSWER),
    ("The answer is B. However, I see why C is wrong.", "B"),
    ("This is about billing, not delivery or login.", "billing"),
    ("15 * 3 = 45\nAnswer: 45 miles in 3 hours", "45"),
    ("Answer: She makes 18.\n\nExplanation: she sells 16 - 7 = 9 eggs.", "18"),
    ("He runs **540 meters**.\n\nCheck: 540 / 60 = 9", "540"),
    ("16 / 2 = 8 and 8 * 8 = 64.\nSo he pays $64 for 16 glasses.", "64"),
    ("It takes 3 bolts in total (2 blue and 1 white).", "3"),
    ("The answer is 180 minutes, or 3 hours.", "180"),
    ("150 + 13 = 163.\n\nTherefore, after 3 weeks, she has 163 apples.", "163"),
    ("**Final Answer:** The 3 friends pay $75 in total.", "75"),
    ("**Answer:** In 5 days, she makes $60.", "60"),
    ("12 * 3 = 36.\nSo he runs 36 meters in 1 week.", "36"),
    ("**Answer: 36**\n\nNote: if the muffins counted twice, the answer would be 10.", "36"),
    ("60 / 12 = 5.\nShe needs 5 boxes, since each holds 12 eggs.", "5"),
    ("The answer is 5. That is wrong if we add the tax, so the answer would be 7.", "7"),
]
UNREADABLE = [
    *NOT_PLAINLY_STATED,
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
    ("I cannot determine it from 5 points.", "5"), ("I can't answer with a simple yes.", "yes"),
    ("I don't think the answer is 5.", "5"), ("I don't think the answer is Paris.", "Paris"), ("Vitamin A", "A"),
    ("It boils at 100 °C.", "C"), ("The answer is x + 1.", "1"), (r"The answer is 3 \times 10^8.", "3"),
    ("Answer: She sells 9 eggs. She has 16, and makes 18.", "9"), ("The answer is negative 5.", "5"),
    (r"\boxed{(3, 4)}", "3"), (r"\boxed{x \geq 3}", "3"), (r"\boxed{\log 3}", "3"), (r"\boxed{3 \text{ million}}", "3"),
    ("The answer is 3 hours and 20 minutes.", "3"), ("The answer is at least 3.", "3"),
    ("It goes **45 miles**.\n\nThe rate is 60 / 4 = 15.", "15"), ("The answer is 2 hours or 3 hours.", "2"),
    ("Marie Curie discovered radium.", "Marie Curie"), ("**Hamlet** was written by Shakespeare.", "Shakespeare"),
    ("**Marie Curie** did not find it.", "Marie Curie"), ("Good question!\n\nMany people would say Paris.", "Paris"),
    ("I cannot determine the answer: the 7 items have no price.", "7"),
    ("96 / 8 = 12.\nSo after 12 years, she has earned 97.", "97"), ("So he gets the 3 boxes or 4 bags.", "4"),
    ("It takes 3 bolts (2 blue and 1 white), or maybe 4.", "3"),
]  # fmt: skip
TOPICS = "(?i)billing|delivery|login"
NUMBERS = r"-?\$?\d+(?:,\d{3})*(?:\.\d+)?"
WITH_A_PATTERN = {
    TOPICS: {
        "This is about billing, not delivery or login.": "billing",
        "It isn't about login, but about delivery.": None,
        "Billing rather than login.": "Billing",
        "Neither billing nor login: delivery.": None,
        "Billing, delivery or login? The answer is delivery.": "delivery",
        "Billing. A billing error is no reason to wait.": "Billing",
        "A billing issue, not a delivery issue or a login problem.": None,
        "Although it mentions the login, it is billing.": "billing",
        "Topic (billing or login): login": None,
        "Billing or login? Billing.": None,
        "While it is about billing, it mentions the login.": None,
        "Not billing.": None,
        "This is not a question about login.": None,
        "Billing or login.": None,
        "Is this about billing, delivery or login?": None,
        "It mentions billing and also the login.": None,
    },
    NUMBERS: {
        **dict.fromkeys(LAST_NUMBER_IS_NO_ANSWER),
        "9 eggs at 2 each make 18.": None,
        "It rose from 10 to 18.": None,
        "It is 18, not 20.": "18",
        "It is 18 or 20.": None,
        "Probably 18, but it could be 20.": None,
        "It is 18 or 18.0.": None,
        r"\boxed{70{,}000}": "70,000",
        "It is \u22125.": "-5",
        "It is 3/4.": None,
        "**18**\n\nShe sells 9 eggs for 2 each.": "18",
        "16 / 2 = 8 and 8 * 8 = 64.\nSo he pays 64 for 16 glasses.": None,
        "16 - 7 = 9.\nShe sells 9 eggs for 18 dollars.": None,
        "One has 30, and the other 40 - 15 = 25.\nAs 25 is less, the best is 30.": None,
        "He runs 540 meters.\n\n**Check:** 540 / 60 = 9": None,
        "x = 9\nCheck: 9 + 1 = 10.\nSo the total is 9 + 3 = 12": None,
        "She makes **18** from 9 eggs.": "18",
        "12 * 3 = 36.\nSo he runs 36 meters in 1 week.": None,
        "Thus, 9 + 6 = 15 liters of the 24 liters are water.": None,
        "It grows 5 + 3 = 8 limbs after 15 days.": None,
        "She sells 16 - 7 = 9 eggs for 18 dollars.": None,
        "She reads 200 pages in 4 hours.": None,
        "It takes 3 bolts in total (2 blue and 1 white).": None,
        "So she has 18 dollars left (20 - 2).": None,
        "He has 3 boxes (2 red and 1 blue), so 12 balls.": None,
        "7 * 2 = 14.\nThus, he pays $14 for the 16 glasses.": None,
        "Final answer: **She needs 36 minutes to load the 200 GB file.**": None,
        "**Answer: 36**\n\nNote: if the muffins counted twice, the answer would be 10.": None,
        "The profit is $45.\n\nWould you like me to solve it in 2 ways?": "$45",
        "60 / 12 = 5.\nShe needs 5 boxes, since each holds 12 eggs.": None,
        "60 / 12 = 5.\nShe needs 5 boxes since each holds 12, and pays 20.": None,
        "60 / 12 = 5.\nShe needs 5 boxes since each holds 12 so she pays 20.": None,
        "Her speed exceeds 50 because it is 60.": None,
        "8 * 50 = 400.\nHe earns $400 a week (assuming a 5-day week).": None,
        "Therefore, it takes 260 minutes to fill all 6 tanks.": None,
        "With 4 bags, that makes in all 20 apples.": None,
        "So he can fill all 6 tanks.": "6",
        "That leaves 8 of the original 500.": None,
        "**Total for 5 days:** 40": None,
        "Answer:\n1. There are 8 pairs.\n2. Each costs 8.\nHe pays 64.": None,
    },
    "Answer: ([A-D])": {"Answer: A. No, wait. Answer: B": "B", "Answer: A or B": None, "Answer: A/B": None},
    r"Answer: (\d+)": {"Answer: 5 hours (or 300 minutes)": None, "Answer: 5 hours or 6": None},
    "[A-D]": {"Answer: I have no idea": None, "Answer: B": "B"},
    "posit|negat": {"It is positive.": "posit"},
    "(?i)yes|no": {"Yes, I know.": "Yes", "No, it is not.": "No", "yes/no": None, "Who knows?": None},
    r"is (\S+)": {"**It is Paris**": "Paris", "It is Paris or Lyon": None},
    r"\w+": {"The last word": None, "Word.": "Word"},
    r"\w+$": {"The last word": "word"},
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


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Harry slept 3 hours more than James.\n\nJames slept 2/3 * 9 = 6 hours.", None),
        ("Harry slept **3 hours** more than James.\n\nJames slept 9 - 3 = **6 hours**.", None),
        ("Harry slept 3 hours more than James:\n- Harry: 9\n- James: 9 * 2/3 = 6", None),
        ("The gap was 180 minutes.\n\nLet x be the shorter night, so x = 6.", None),
        ("The gap is 3 hours.\n\nHarry: 9\nJames: 6\nTotal: 15 hours", None),
        ("James slept 6 hours.\n\n9 - 6 = 3", "3"),
        ("James slept 6 hours. So Harry slept 3 hours more than James.", "3"),
        ("Monday: 2 hours\nTuesday: 1 hour\nTotal: 3 hours", "3"),
        ("Monday: 2 hours\nTotal: 3 hours\nTuesday: 1 hour", None),
        ("Monday: 2 hours\nTotal: 3 or 4", None),
    ],
)
def test_the_working_that_follows_an_answer_is_not_the_answer(reply, answer):
    question = "Harry slept 9 hours, and James 2/3 of that. How many more hours did Harry sleep than James?"
    assert answer_without_pattern(reply, ["3"], question=question, is_cut_off=False) == answer
    assert answer_by_pattern(reply, r"\d+", question=question) == answer


def test_a_closing_sentence_may_repeat_the_numbers_of_the_question():
    reply = "16 / 2 = 8 and 8 * 8 = 64.\nSo he pays $64 for 16 glasses."
    assert answer_without_pattern(reply, ["1"], question="What do 16 glasses cost?", is_cut_off=False) == "$64"
    assert answer_without_pattern(reply, ["1"], question="How many glasses?", is_cut_off=False) is None


@pytest.mark.parametrize(
    ("reply", "gold", "answer"),
    [
        ("I need more information about question 5.", "5", None),
        ("Sorry, I cannot solve this. Please try again in 5 minutes.", "5", None),
        ("Please tell me how many of the 16 eggs are left.", "16", None),
        ('It depends on what "150%" refers to.', "150", None),
        ("No, I cannot say.", "no", None),
        ("Yes, I can help with that! Which whale do you mean?", "yes", None),
        ("I can't be sure. The answer is 5.", "5", "5"),
        ("D. It depends on the year", "D", "D"),
        ("Sorry.", "Paris", None),
        ("N/A", "Paris", None),
        ("The question is unclear.", "Paris", None),
        ("Unknown", "unknown", "Unknown"),
        ("1. Count the eggs.", "1", None),
        ("1. Egypt", "1", "1"),
        ("A. Antarctica is not a state.\n\nEgypt is one.", "A", None),
        ("A. Antarctica", "A", "A"),
        ("Answer: A (Antarctica) and B (Egypt)", "A", None),
        ("I. Bending: active\nII. Stretching: inactive\n\nSo the answer is D.", "D", "D"),
        ("The cost of **16 glasses** is $64.", "64", None),
        ("They landed in 1969, on the **Apollo 11** mission.", "1969", None),
        ("She makes $18 a day.\n\nThat is **$126** a week.", "18", None),
        ("So he lost $10,000.", "-10000", None),
        ("Sure! The capital is Paris.", "Paris", "Paris"),
        ("Sure! The question is easy.", "Paris", None),
        ("Sure! The country is France.\n\nIts capital is Paris.", "Paris", None),
        ("**Negative**\n\nThe cast is great, but overall, the verdict is unfavorable.", "negative", None),
        ("Negative. The sentiment is harsh.", "negative", None),
        ("Negative\n\nTopic: acting", "negative", None),
        ("Negative. The sentiment is negative.", "negative", "negative"),
        ("**Analysis**\n\nThe script drags.\n\nAnswer: negative", "negative", "negative"),
        ("The sentiment is clearly negative.", "negative", None),
        ("Mostly negative.", "mostly negative", "Mostly negative."),
        ('{"sentiment": "negative"}', "negative", None),
        ('{"grade": 4, "reason": "The answer is 18, as it should be."}', "4", "4"),
        ('{"confidence": 1, "working": "It is 2 or 3."}', "1", None),
        ('{"style": 4, "grade": 5}', "4", None),
        ('{"answer": null}', "Paris", None),
        ('```json\n{"answer": "Paris"}\n```', "Paris", "Paris"),
        ("Plants absorb **carbon dioxide (CO₂)** by day.", "carbon dioxide", "carbon dioxide"),
        ("Answer: Au (gold)", "Au", None),
        ("Plants absorb **CO2 (carbon dioxide)** by day.", "CO2", None),
        ("I'd go with B.", "B", "B"),
        ("I'd go with B or C.", "B", None),
        ("I wouldn't go with B.", "B", None),
        ("**Capital of France**\n\nParis", "Paris", None),
        ("Paris \U0001f1eb\U0001f1f7", "Paris", "Paris"),
        ("William Shakespeare wrote *Hamlet*.", "William Shakespeare", None),
        ("By Homer (about 700 BC).", "Homer", "Homer"),
        ("The first half is negative. Overall, though, it is kind.", "positive", None),
        ("Negative: 5%\nPositive: 95%", "positive", None),
        ("Positive/Negative", "positive", None),
    ],
)
def test_refusals_preambles_and_remarks_are_not_answers(reply, gold, answer):
    question = "What is the profit, or the state?\nA. Antarctica\nB. Egypt"
    assert answer_without_pattern(reply, [gold], question=question, is_cut_off=False) == answer


@pytest.mark.parametrize(
    ("reply", "gold", "pattern", "answer"),
    [
        ("She has 9 eggs. The answer is $1", "18", r"answer is \$(\d+)", None),
        ("She eats 3, so 16 - 3 = 13", "18", r"\d+", None),
        ("She eats 3, so 16 - 3 = 13", "18", r"\d+$", None),
        ("**A. Hair**\nThis filters dust, but it is not", "B", "[A-D]", None),
        ("The capital of France is Par", "Paris", r"is (\w+)", None),
        ("**Positive**:\n- the food was", "positive", "Positive|Negative", None),
        ("B", "B", "[A-D]", "B"),
        ("No", "yes", "Yes|No", "No"),
        ("B\n\nThe membranes line the", "B", "[A-D]", "B"),
        ("The answer is 18. She sells", "18", r"answer is (\d+)", "18"),
    ],
)
def test_a_reply_that_was_cut_off_must_have_finished_its_answer(reply, gold, pattern, answer):
    assert answer_without_pattern(reply, [gold], is_cut_off=True) == answer
    assert answer_by_pattern(reply, pattern, is_cut_off=True) == answer


@pytest.mark.parametrize(
    "rest",
    ["9 * 2 = 18", "2 1/2", "70K", "70 000", "3.5", "2 million", "16 glasses cost $64.", "A cat", "Both", "C and D"],
)
def test_a_cue_does_not_take_the_beginning_of_a_longer_answer(rest):
    assert answer_by_pattern(f"Answer: {rest}", r"Answer: (\d+|[A-D])") is None


def test_a_pattern_reads_a_whole_answer_whatever_stands_beside_it():
    assert answer_by_pattern("Answer: 45 miles in 3 hours", r"Answer: (\d+)") == "45"
    assert answer_by_pattern("9 * 2 = 18\n\n**Answer: $18**", r"\d+") == "18"
    assert answer_by_pattern("The answer is -$18.", r"\d+") is None
    assert answer_by_pattern('{"steps": "9 * 2", "answer": 18}', r"\d+") == "18"


def test_a_score_of_zero_suggests_comparing_the_forms(tmp_path, capfd):
    scored(tmp_path, [("B", "1"), ("The answer is A.", "0")])
    invoke("status", tmp_path)
    assert "No reply is right." in capfd.readouterr().out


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


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("One pen costs $1.50.\n\n**8 pens will cost $12.**", "$12"),
        ("One pen is $1.50, so 8 pens cost $12.", None),
        ("He buys 8 boxes for $12.", None),
    ],
)
def test_a_quantity_of_the_asking_sentence_may_stand_beside_the_answer(reply, answer):
    question = "A pen costs 5 times as much as an eraser. How much will 8 pens cost?"
    assert answer_without_pattern(reply, ["12"], question=question, is_cut_off=False) == answer


def test_replies_that_are_all_unread_suggest_a_format_and_not_the_forms(tmp_path, capfd):
    scored(tmp_path, [("It may be 2 or 3.", "2")])
    invoke("status", tmp_path)
    summary = " ".join(capfd.readouterr().out.split())
    assert "Ask for a last line" in summary
    assert "No reply is right." not in summary
