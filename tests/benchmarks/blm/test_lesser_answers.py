"""A reply may name its second choice, or an earlier one, in the words of a verdict."""

import pytest
from candidates import OPTIONS

from fanshot.benchmarks.blm.reading import read_answer


@pytest.mark.parametrize("verdict", ["Answer: B", "The correct answer is B."])
@pytest.mark.parametrize(
    "remark",
    [
        "Runner-up answer: F",
        "Second-best answer: F",
        "Previous answer: F",
        "My second choice would be F.",
        "F would be my second choice.",
        "The second most likely answer is F.",
        "The least likely answer is F.",
        "La mia seconda scelta sarebbe la F.",
        "La risposta meno probabile è la F.",
    ],
)
def test_a_lesser_answer_leaves_the_verdict_standing(verdict, remark):
    assert read_answer(f"{verdict}\n\n{remark}", OPTIONS).letter == "B"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("The answer is B, and my second choice is F.", "B"),
        ("Since F was wrong, my second choice is B.", "B"),
        ("Since F is not the correct answer, the next best candidate is B.", "B"),
        ("The answer is F. I'll go with my second choice: B", "B"),
        ("Previous answer: F\nNew answer: B", "B"),
        ("The answer is F. Unlike my previous answer, the correct answer is B.", "B"),
        ("The answer is F. Wait, let me check. My second choice is B.", None),
        ("The correct answer is B. The only other plausible answer is F.", None),
        ("La risposta corretta è la B. La risposta alternativa sarebbe la F.", None),
        ("The answer is F. Sorry, that's a mistake: the third noun stays singular.", None),
    ],
)
def test_an_option_that_lost_is_never_the_answer(reply, expected):
    assert read_answer(reply, OPTIONS).letter == expected


@pytest.mark.parametrize(
    "ending",
    [
        "My second choice is F. Actually I'll go with my second choice.",
        "My second choice is F, but I'll go with my second choice.",
        "The runner-up is F. On reflection, the runner-up is better.",
        "F is a close runner-up. The runner-up fits better.",
        "My second choice is F. I'll switch to the latter.",
        "My second choice is F. Actually, make that my final answer.",
        "La mia seconda scelta è F. Anzi, scelgo la seconda.",
        "Actually the third option is the right one.",
    ],
)
def test_a_switch_to_an_option_that_is_not_named_again_is_an_abstention(ending):
    assert read_answer(f"The answer is A. {ending}", OPTIONS).letter is None


@pytest.mark.parametrize(
    "ending",
    [
        "My second choice is F. But I'll stick with my first choice.",
        "My second choice is F. I would not pick my second choice.",
        "The runner-up is F. If the subject were singular, I would pick the runner-up.",
        "The verb may be singular or plural, and the latter is correct.",
        "Actually the first option is the right one.",
        "My second choice is F. Let me check. Answer: A",
    ],
)
def test_a_verdict_outlasts_talk_of_an_option_that_is_not_taken_up(ending):
    assert read_answer(f"The answer is A. {ending}", OPTIONS).letter == "A"
