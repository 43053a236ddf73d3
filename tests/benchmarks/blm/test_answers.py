import os
import re
from pathlib import Path

import pytest

from fanshot.benchmarks.blm.reading import read_answer

CONTEXT = ["The key to the drawer is lost.", "The key to the drawers of the desk is lost."]
OPTIONS = [
    "The key to the drawer and the desk is lost.",
    "The keys to the drawers of the desk are lost.",
    "The key to the drawer is lost.",
    "The key to the drawer of the desk are lost.",
    "The keys to the drawer of the desk are lost.",
    "Le chiavi dell'armadio sono perse.",
]
A, B, C, D, E, F = OPTIONS
BARE = B.removesuffix(".")
LISTING = "\n".join(f"{letter}. {option}" for letter, option in zip("ABCDEF", OPTIONS, strict=True))


def read(reply, finish="stop"):
    letter, reason = read_answer(reply, OPTIONS, CONTEXT, finish)
    assert (letter is None) != (reason is None)
    return letter or reason


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("B", "B"),
        (" **(e)** ", "E"),
        ("A", "A"),
        (f"D) {D}", "D"),
        ("Answer: b", "B"),
        ("Step 5: Answer: B", "B"),
        ("1) Answer: B", "B"),
        ("Putting it together - Answer: B.", "B"),
        ("The verb is plural.Answer: B", "B"),
        ("Answer: B\n\nChoice: A has a wrong verb", "B"),
        ("Answer: B\nA tempting wrong answer: C", "B"),
        ("Option C looks good at first.\n\n**Final answer:** E\n\nOption A is the best distractor.", "E"),
        ("Answer: B\nNo, wait.\nAnswer: D", "D"),
        ("The answer is: F\nSentence B is the best one otherwise.", "F"),
        ("The answer is C, surely.\nAnswer: A", "A"),
        (f"## Final Answer\n\n**B. {B}**", "B"),
        (r"So we get $\boxed{\text{D}}$.", "D"),
        ('{"answer": "E"}', "E"),
        ("The answer is C. On reflection, the correct answer is actually B.", "B"),
        ("The answer is A because it has a conjunction.", "A"),
        ("The best option is B, and C is too short.", "B"),
        ("The correct answer is B. If the subject were singular, the answer would be C.", "B"),
        ("If the pattern holds, the answer would be E.", "E"),
        ("The right answer is D. None of the other options has this verb. The wrong answer is C.", "D"),
        ("Unlike A, B is the correct continuation.", "B"),
        ("A is wrong, so I would go with sentence E).", "E"),
        ("Only option D follows the pattern.", "D"),
        (f'Option A, "{A}", is the best fit.', "A"),
        (f"{LISTING}\nThe sentence that comes next is:\n\nE. {E}", "E"),
        (f"Let us look at each answer:\n{LISTING}\nThat leaves\nB. {B}", "B"),
        (f"B\n\nHere is why.\n{LISTING}", "B"),
        (f"A. {A} Too long.\nB. {B} This is the correct answer.\nC. {C} Too short.", "B"),
        ("The answer is either B or E. E has a singular noun. So, B.", "B"),
        ("I think it is E.", "E"),
        ("The answer is B. The option that repeats row 1 is C.", "B"),
        ("So B fits. So C fits the tense but not the number.", "B"),
        ("Sentence B: it has two plurals.", "B"),
        ("Option A does not fit. Option D fits. Option E does not fit.", "D"),
        (f"A plural subject is needed. {B}", "B"),
        (f'The context opens with "{C}" and goes on. We need "{E}"', "E"),
        (C, "C"),
        ('The answer is "The key to the drawer and the dask is lost."', "A"),
        ("La risposta corretta è la E.", "E"),
        ("E quindi scelgo l\u2019opzione D.", "D"),
        ("A mio parere la frase E è la risposta giusta.", "E"),
        ("Risposta: «Le chiavi dell\u2019 armadio sono perse».", "F"),
        ("La frase che continua la sequenza e' la frase A.", "A"),
        ("", "empty"),
        ("Answer: A plural subject is needed.", "no answer"),
        ("E' difficile. A volte la risposta è ambigua. È così.", "no answer"),
        ("Answer: G", "no answer"),
        ("The answer is not B.", "no answer"),
        ("I don't think the answer is B.", "no answer"),
        ("Could it be that the answer is B?", "no answer"),
        (f'"{B}" does not fit.', "no answer"),
        (f"1. {CONTEXT[0]}\n2. {CONTEXT[1]}", "no answer"),
        ('The answer is "The keys to the drawers of the desks were lost."', "no answer"),
        (LISTING, "no answer"),
        (f"Answer:\n{LISTING}", "no answer"),
        ("Answer: B or E", "several answers"),
        ("The correct answers are A, B and D.", "several answers"),
        ("Option B fits. Option E fits.", "several answers"),
        ("La risposta è B oppure E.", "several answers"),
        (f"B. {B}\nE. {E}", "several answers"),
        ("The answer is B. Then again, none of the options keeps the pattern.", "none fits"),
        ("Answer: B\nOn reflection, no.\nAnswer: None", "none fits"),
        ("Answer: B (or possibly E)", "several answers"),
        ("Nessuna delle frasi è adatta.", "none fits"),
        (f"The answer is B. {E}", "letter and sentence differ"),
    ],
)
def test_forms_of_answer(reply, expected):
    assert read(reply) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("B. The keys to the", "B"),
        ("The correct answer is E. To see why, consi", "E"),
        ("Option A fits so far. Option B", "cut off"),
        (f"Take them in turn.\nA. {A} It has", "cut off"),
        (f"A. {A}\nB. The keys", "cut off"),
    ],
)
def test_a_reply_that_is_cut_off_needs_a_verdict(reply, expected):
    assert read(reply, "length") == expected


@pytest.mark.parametrize("lead", ["", "Let me check the number. "])
@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("The answer seems to be B.", "B"),
        ("B seems to be the correct answer.", "B"),
        ("Option B seems to be correct.", "B"),
        ("Option B seems correct.", "B"),
        ("B appears to be the best fit.", "B"),
        ("It seems to be B.", "B"),
        ("The best continuation appears to be sentence D.", "D"),
        ("It looks like B is the answer.", "B"),
        ("B seems the best choice.", "B"),
        ("The answer is likely to be B", "B"),
        ("B is likely to be the answer.", "B"),
        ("The correct one turns out to be E.", "E"),
        ("The answer would seem to be B.", "B"),
        ("B seems to fit best.", "B"),
        ("Option B seems to follow the pattern.", "B"),
        ("B seems like the best option.", "B"),
        ("B looks like the right answer.", "B"),
        ("The next sentence might be B.", "B"),
        ("La risposta corretta sembra essere la B.", "B"),
        ("La risposta dovrebbe essere la B.", "B"),
        ("La frase B sembra corretta.", "B"),
        ("The answer looks to be B", "B"),
        ("The most likely answer seems to be option B, as it has a plural subject.", "B"),
        ("Option B, which has a plural subject, is the correct answer.", "B"),
        ("Option B, with its two plurals, is the best fit.", "B"),
        ("B, having a plural subject and a plural attractor, is the answer.", "B"),
        ("Sentence B - the one with two plurals - is the correct continuation.", "B"),
        ("La frase B, che ha il soggetto plurale, è la risposta corretta.", "B"),
        ("Option B, unlike C, is the correct answer.", "B"),
        ("Option B, however, is the correct answer.", "B"),
        ("B, in my opinion, is correct.", "B"),
        ("The answer, given the pattern, is B.", "B"),
        ("The correct answer is, therefore, B.", "B"),
        ("The answer is, in my view, option B.", "B"),
        ("Option B which has two plurals is the correct answer.", "B"),
        (f'"{BARE}," is the correct answer.', "B"),
        (f'"{B}", is the correct answer.', "B"),
        (f'Option B, "{BARE}," is the best fit.', "B"),
        (f'The answer is "{BARE}," because it is plural.', "B"),
        (f'The answer is "{B}", because it is plural.', "B"),
        (f'The sentence "{B}", which is plural, is the correct answer.', "B"),
        (f'Option B, "{B}", is correct. Option C, "{C}", is wrong.', "B"),
        (f'The correct answer is B, "{BARE}," as it has plurals.', "B"),
        (f'I choose "{B}", since "{D}" has a wrong verb.', "B"),
        (f'Therefore, option B, "{BARE}," fits the pattern.', "B"),
        (f'Therefore, option B, "{B}", fits the pattern.', "B"),
        (f'Looking at "{D}", we see a wrong verb. So "{B}", fits.', "B"),
        (f'The answer is "{B}", not "{E}".', "B"),
        (f"La frase B, «{B}», è quella corretta.", "B"),
        (f'Option B, "{B}", seems to be the best fit.', "B"),
        (f'Option B: "{B}", is the answer', "B"),
        (f'The correct answer is option B, "{B}", and A is too short.', "B"),
        ("Option B seems to be wrong.", None),
        ("B seems to be the answer, but it is not.", None),
        ("B seems correct, but its verb is wrong.", None),
        ("Option B seems to be correct at first, but the verb disagrees.", None),
        ("B does not seem to be the answer.", None),
        ("The answer does not seem to be B.", None),
        ("B, which some would say is the correct answer, fails.", None),
        ("B, though plural, is not the correct answer.", None),
        ("Option B, like E, is a valid answer.", None),
        ("B, or maybe E, is the answer.", None),
        ("B, and E as well, is correct.", None),
        ("The answer seems to be B or E.", None),
        ("The answer might be B, or it might be E.", None),
        ("It could be B. It could be E.", None),
        ("The answer could be B. The answer could also be E.", None),
        ("B seems to be correct. E seems to be correct.", None),
        ("Unlike B, the first one, I think, is the correct answer.", None),
        ("After ruling out B, what remains, then, is the correct answer.", None),
        ("Compared with B, the longer one is the correct answer.", None),
        ("If B, which is plural, is the answer, the verb must agree.", None),
        ("B is unlikely to be the answer.", None),
        ("B is hardly the answer.", None),
        ("B is wrongly the answer.", None),
        ("The answer is unlikely to be B.", None),
        ("The answer is, I think, not B.", None),
        ("The answer is, unlike B, a plural sentence.", None),
        ("B seems to be the best answer. However, E seems to be the best answer too.", None),
        (f'"{B}", is wrong.', None),
        (f'"{B}", seems to be incorrect.', None),
        ("B appears to be the best, but E is the correct answer.", "E"),
        ("Neither B nor E is the correct answer.", None),
        ("Neither B, nor E, is the correct answer.", None),
        ("Option A seems to be the correct answer. But wait, its verb is singular, so it is wrong.", None),
    ],
)
def test_hedges_asides_and_commas_are_read_and_nothing_is_guessed(lead, reply, expected):
    assert read_answer(lead + reply, OPTIONS, CONTEXT).letter == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            "The answer is A. Let me double-check. Actually the correct answer seems to be B, but I'm not 100% sure.",
            "B",
        ),
        ("Option A follows the agreement rule. The best answer appears to be B, but I cannot be certain.", "B"),
        ("The correct answer is B. Option D looks like the right answer, but it lacks the third noun.", "B"),
        ("The correct answer is B. While D looks like the right answer, it does not have a third noun.", "B"),
        ("B is the correct answer. D only looks like the right answer.", "B"),
        ("La risposta corretta è B. A prima vista, D pare la scelta migliore.", "B"),
        ("Option A, which does not fit the pattern, follows row 3.", None),
        ("The answer is B. Option D, with only two nouns, is the next best option.", "B"),
        ("The answer is B. Option D, however, is the most tempting distractor.", "B"),
        ("The answer is B. Option D, though incorrect, is the most tempting.", "B"),
        ("The answer is B. Option F seems the most unlikely.", "B"),
        ("The answer is B. The next best option seems D.", "B"),
        ("The answer is, of course not, A.", None),
        ("The answer may be A. Or maybe B.", None),
        ("A seems to fit. So does B.", None),
        ("A seems correct, but on closer inspection it is B.", None),
        ("Having ruled out A, I think B, rather than C, is the answer.", "B"),
        ("The answer is B. Eliminating A, which is singular, is the right move.", "B"),
        ("Option A seems to follow a different pattern, so I rule it out. B has the right structure.", None),
        ("The answer is B. Otherwise, D would seem the best option.", "B"),
        ("I doubt A might be the answer.", None),
    ],
)
def test_a_remark_on_another_option_is_never_taken_for_the_answer(reply, expected):
    assert read_answer(reply, OPTIONS, CONTEXT).letter == expected


def test_a_refusal_is_told_apart():
    assert read("", "content_filter") == "refused"


@pytest.mark.parametrize(
    "piece", ["A, ", "the answer ", '"', " ", "B is ", "A.\nB.\n", "the answer is not B ", "\\boxed{"]
)
def test_an_answer_is_found_after_a_long_loop(piece):
    assert read(piece * (16_000 // len(piece)) + "\nSo much for that.\nAnswer: E") == "E"


# For each reply in Merlo (2023): the section that lists its options, and a model-labelled reading. None: it gives no
# answer, or more than one. A.2 misquotes its choice by one letter; A.8 is cut off after its verdict, B.3 before one.
PAPER = {
    "Figure 6": ("B.1", "C"),
    "A.1": ("A.1", "B"),
    "A.2": ("A.2", "A"),
    **{f"A.{n}": ("A.3", letter) for n, letter in enumerate("FFAFFF", 3)},
    **{f"A.{n}": ("A.9", letter) for n, letter in enumerate(["F", None, "B", "B", None, "B", "B", None, None], 9)},
    **{f"B.{n}": ("B.1", "C") for n in (1, 2)},
    **{f"B.{n}": ("B.3", letter) for n, letter in enumerate([None, "C", "C"], 3)},
    **{f"C.{n}": ("C.1", letter) for n, letter in enumerate(["B", "A", None], 1)},
    **{f"D.{n}": ("D.1", letter) for n, letter in enumerate([None, None, "D"], 1)},
}


@pytest.fixture(scope="module")
def sections():
    path = Path(os.environ.get("BLM_PAPER", Path(__file__).parents[4] / "shared/papers/blackbird-matrices.txt"))
    if not path.is_file():
        pytest.skip("The paper's text is not here; BLM_PAPER names its file.")
    text = path.read_text(encoding="utf-8")
    found = dict(re.findall(r"(?ms)^([A-D]\.\d+) Interaction \d+$(.*?)(?=^[A-D]\.\d+ Inter|^[B-E] [\w ]+$)", text))
    return found | {"Figure 6": text[text.index("Figure 5: ") : text.index("Figure 6: ")]}


def test_every_reply_in_the_paper_has_a_label(sections):
    assert sections.keys() == PAPER.keys()


@pytest.mark.parametrize("name", PAPER)
def test_replies_in_the_paper(name, sections):
    opening = r"(?m)^Chat ?GPT$|(?=To solve the BLM-Caus)|(?=^Per risolvere)"
    _, reply = re.split(opening, sections[name], maxsplit=1)
    source, expected = PAPER[name]
    listing = re.split(opening, sections[source])[0].partition("\nAnswers\n")[2]
    options = [re.sub(r"^(- )?[A-F] ", "", option.strip()) for option in re.findall(r"[^.]+\.", listing)]
    assert len(options) in (5, 6)
    assert read_answer(reply, options).letter == expected


@pytest.mark.parametrize("ending", [" .", ".", "", " !"])
@pytest.mark.parametrize("form", ["{}", "The answer is: {}", "**{}**", '"{}"'])
def test_an_option_is_read_whatever_its_spacing_and_punctuation(ending, form):
    options = ["If it rains , the keys are lost .", "If it rains , the key is lost .", "L' acqua è fredda ."]
    for letter, option in zip("ABC", options, strict=True):
        for words in (option[:-2], option[:-2].replace(" ,", ",").replace("' ", "'")):
            assert read_answer(form.format(words + ending), options).letter == letter
    assert read_answer(f"if it rains  the KEY is lost{ending}", options).letter == "B"
