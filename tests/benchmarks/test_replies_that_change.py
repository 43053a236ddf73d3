"""A reply that corrects itself, denies an option or offers several is never read as the option that it dropped."""

import pytest
from candidates import OPTIONS

from fanshot.benchmarks.blm.reading import read_answer
from fanshot.benchmarks.equivalence.conversation import read_choice
from fanshot.benchmarks.flare.study import STUDY as FLARE
from fanshot.benchmarks.flare.study import Sweep
from fanshot.engine import Reply


@pytest.mark.parametrize(
    "reply",
    [
        "Answer: D. Wait, that's not right… The correct answer is B.",
        "At first glance the answer is D. However, its subject is singular, which leaves B.",
        "A prima vista la risposta è D. Tuttavia il soggetto è singolare, quindi resta la B.",
        "Answer: D\nOn second thought, I'll go with B.",
        "Answer: D\n\nCorrection: B",
        "Answer: D, no wait, B",
        "La risposta è D. Mi correggo: è la B.",
        "Risposta: D. Aspetta, non è corretto. La risposta giusta è B.",
        "You might think the answer is D. It is B.",
        "~~D~~ B",
        '{"answer": "B"}',
        '{"result": {"answer": "B", "confidence": 0.9}}',
        '```json\n{"final_answer": "B", "reasoning": "D is correct in tense. The best answer for row 7 is C."}\n```',
    ],
)
def test_a_later_verdict_settles_a_puzzle(reply):
    assert read_answer(reply, OPTIONS).letter == "B"


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("Grammatically, D is correct, but it does not continue the pattern. Only B does.", "no answer"),
        ("B, C, D is the correct answer", "several answers"),
        ("B, C, D è la risposta corretta", "several answers"),
        ('{"answer": ["B", "D"]}', "several answers"),
        ("The answer is D. Checking the attractors, B is better.", "several answers"),
        ("The answer is D. B works too.", "several answers"),
        ("D is the correct answer. B is the correct answer as well.", "several answers"),
        ("The answer is D. I can't rule out B.", "several answers"),
        ("Answer: D\nLet me verify: D has a singular subject. B has a plural subject.", "several answers"),
        ("Answer: B if the subject is plural, otherwise D.", "several answers"),
        ("For number the answer is B; for tense the answer is D.", "several answers"),
        ("Risposta: D. Però anche la B potrebbe andare bene.", "several answers"),
        ("Answer: F. That was hasty. The third noun has to stay singular, as it does in B.", "several answers"),
        ("Answer: E\n\nPS: swap that for B.", "several answers"),
        ("Answer: D. Read aloud, the verb sounds off.\nB: it sounds natural.", "several answers"),
        ("Answer: E. That would duplicate sentence 6, whereas B would not.", "several answers"),
        ("Answer: F. The last noun bothers me. B has no such problem.", "several answers"),
        ("Answer: B. One could make just as strong a case for F.", "several answers"),
        ("Answer: B. If the third noun alternates, the answer is F.", "several answers"),
        ("Risposta: F. Sono stato frettoloso: il terzo nome resta singolare, come nella B.", "several answers"),
        ("Risposta: B, a pari merito con la F.", "several answers"),
        ("Answer: E. Hmm, that doesn't work with row 7, though.", "withdrawn"),
        ("Answer: D. Wait, that's not right.", "withdrawn"),
        ("The answer is D. But its verb disagrees with its subject.", "withdrawn"),
        ("La risposta è D. Anzi no.", "withdrawn"),
        ("Risposta: C. Ah no, è sbagliato.", "withdrawn"),
    ],
)
def test_a_puzzle_that_no_verdict_settles_has_no_answer(reply, reason):
    assert read_answer(reply, OPTIONS) == (None, reason)


def test_a_verdict_that_is_in_doubt_when_the_reply_is_cut_off_is_no_answer():
    assert read_answer("Answer: D. Wait, let me look at the", OPTIONS, finish="length") == (None, "cut off")


@pytest.mark.parametrize(
    "explanation",
    [
        "- A uses a conjunction.\n- C has only one attractor.\n- D has an agreement error.",
        "A is grammatically correct, but it uses 'and'. C matches sentence 1. E is close, but one noun is singular.",
        "The subject alternates, but the attractor changes every two rows. Options A, C and D have singular subjects.",
        "E is the most tempting distractor. C lacks a noun.",
        "If the third noun alternated, F would be the answer.",
        "Wait, let me double-check. Row 8 needs a plural subject. Yes, B fits.",
        "It is the only option that does not break the pattern, unlike E.",
        "La frase A contiene una congiunzione. La C ha un solo attrattore. La E è simile, ma un nome è singolare.",
    ],
)
def test_explaining_the_other_options_unsettles_nothing(explanation):
    assert read_answer(f"Answer: B\n\n{explanation}", OPTIONS).letter == "B"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Not cat.", None),
        ("It isn\u2019t CAT", None),
        ("I do not know the word cat.", None),
        ("cat. No, wait, that's wrong.", None),
        ("Cat is wrong", None),
        ("I'm not sure, but I'll guess cat.", "cat"),
        ("Sorry, I was wrong. cat", "cat"),
        ("cat (I don't know yet)", "cat"),
        ("Cat. Tell me if I am wrong.", "cat"),
        ('{"answer": "cat"}', "cat"),
    ],
)
def test_a_word_that_is_denied_or_taken_back_is_not_chosen(reply, expected):
    assert read_choice(reply, ["cat", "dog"]) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("0 or 1", None),
        ("1. Wait, it is 0.", None),
        ("1\nNo, scratch that.", None),
        ("0.9", None),
        ("**1**", 1),
        ("1, not 0", 1),
        ("1 (confidence: 0.9)", 1),
        ("1\n\nThe strings with label 0 begin otherwise.", 1),
    ],
)
async def test_a_reasoning_models_immediate_label_must_be_its_only_one(reply, expected):
    class Saying:
        async def complete(self, request):
            return Reply(reply, "stop")

    sweep = Sweep(languages=["first"], encodings=["many-one"], prompts=["immediate"], shots=2, tests=2)
    item = next(sweep.items(sweep.symbol_maps(None), thinking=True))
    [row] = await FLARE.solve(item, Saying())
    assert row.columns["predicted"] == expected
