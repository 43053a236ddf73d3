import json
import re

import pytest
from in_memory import page_in_memory
from scipy.stats import binomtest, fisher_exact

from fanshot.benchmarks.blm.coding.explanations import explanations_in
from fanshot.benchmarks.blm.coding.sheets import store_codes
from fanshot.benchmarks.blm.design import Design
from fanshot.benchmarks.blm.files import write_puzzles
from fanshot.benchmarks.blm.prompts import TEMPLATES
from fanshot.benchmarks.blm.report.page import blm_page
from fanshot.benchmarks.blm.scores import p_against_chance, read_trials
from fanshot.benchmarks.blm.selection import Selection
from fanshot.benchmarks.blm.study import STUDY
from fanshot.engine.report.page import page_files
from fanshot.engine.report.runs import with_distinct_names


def table(page, name):
    [found] = [block for block in page.blocks() if hasattr(block, "rows") and block.name == name]
    return [dict(zip((column.title for column in found.columns), row, strict=True)) for row in found.rows]


def headlines(page):
    return [finding.headline for finding in page.findings]


def right(puzzle, messages):
    return f"Answer: {puzzle.gold}"


def first(puzzle, messages):
    return "Answer: A"


async def test_a_model_at_chance_gets_no_credit(design_of, play):
    design = design_of(["agreement", "causative"], items=30, controls=["no-context"])
    run = await play(design, m=first)
    page = blm_page([run])
    assert headlines(page) == [
        "Accuracy 0.18, not clearly above chance",
        "Not clearly above the shortcuts, leaving out 1 of 2 kinds that they solve",
        "Seeing the context: no clear effect",
    ]
    agreement, causative = table(page, "accuracy-1")
    assert [row["Reference Chance"].text for row in (agreement, causative)] == ["0.17", "0.20"]
    assert [row["Reference Published"].note for row in (agreement, causative)] == ["", "5 of 5"]
    assert not agreement["Prompt reasoning, grammar hint"].shade
    assert table(page, "reading")[0]["Readable Commonest letter"].text == "100%"
    trials = [
        t for t in read_trials(run.models[0].rows) if (t.kind.problem, t.setting.context) == ("agreement", "full")
    ]
    assert p_against_chance(trials) == pytest.approx(binomtest(5, 30, 1 / 6, alternative="greater").pvalue)


async def test_effects_are_found_where_they_are(design_of, play):
    def needs_hint_and_same_words(puzzle, messages):
        able = "grammar" in messages[0].text and "1. " in messages[0].text and puzzle.lexical_type == "I"
        return puzzle.gold if able else puzzle.letters[[option.kind for option in puzzle.options].index("WN1")]

    design = design_of(types=["I", "III"], items=12, hints=["grammar", "none"], controls=["no-context", "shuffled"])
    page = blm_page([await play(design, m=needs_hint_and_same_words)])
    assert headlines(page)[2:] == [
        "New words in every sentence: harder in 1 of 2",
        "The grammar hint: helps",
        "Seeing the context: helps",
        "The context's order: no clear effect",
    ]
    assert table(page, "lexical-types")[0]["Holm p"].number == pytest.approx(2 * fisher_exact([[12, 0], [0, 12]])[1])
    hint = table(page, "paired-tests")[0]
    assert (hint["Accuracy Gain"].number, hint["Holm p"].number) == pytest.approx((0.5, 3 * 2 / 2**12))
    favourite, *others = table(page, "distractors")
    assert (favourite["Distractor"], favourite["Chosen"].number, favourite["Ratio"].text) == ("WN1", 36, "5.00")
    assert {row["Chosen"].number for row in others} == {0}


async def test_an_effect_that_rests_on_unreadable_replies_is_not_claimed(design_of, play):
    def rambling(puzzle, messages):
        return "Well." if "step by step" in messages[0].text else puzzle.gold

    page = blm_page([await play(design_of(items=10, prompts=["reasoning", "letter"]), m=rambling)])
    assert headlines(page)[-1] == "Reasoning: a difference that may be from unreadable replies"


async def test_hints_are_counted_and_later_turns_are_no_accuracy(design_of, play):
    page = blm_page([await play(design_of(dialogue=True), m=lambda puzzle, messages: "ABCD"[len(messages) // 2])])
    [row] = table(page, "hints")
    assert [entry.text for entry in list(row.values())[2:-1]] == ["1", "1", "1", "1", "2", "0", "67%", "67%"]
    assert headlines(page)[0] == "Accuracy 0.17, not clearly above chance"


async def test_a_dialogue_that_breaks_off_keeps_its_first_reply(design_of, play):
    page = blm_page(
        [await play(design_of(dialogue=True), m=lambda puzzle, messages: "A" if not messages[1:] else 1 / 0)]
    )
    assert headlines(page)[0] == "Accuracy 0.17, not clearly above chance"
    assert "m: only the first reply counts in 5 unfinished dialogues." in page.notices
    [row] = table(page, "hints")
    assert [entry.text for entry in list(row.values())[2:-1]] == ["1", "0", "0", "0", "0", "5", "17%", "17%"]


async def test_codes_of_replies_that_are_left_out_are_noticed(design_of, play):
    run = await play(design_of(), m=right)
    store_codes(run.folder.path, "ada", {key: {"pattern": True} for key in run.models[0].rows["key"].to_pylist()})
    [notice] = blm_page([await play(design_of(items=2), m=right)]).notices
    assert "codes 4 explanations that the latest command leaves out" in notice


async def test_the_judge_and_people_are_compared(design_of, play):
    def judge(puzzle, messages):
        codes = re.findall(r"(?m)^- .* \((\w+)\)$", messages[0].text)
        present = {"np1", *["pattern"] * (puzzle.gold in "AB")}
        return "?" if puzzle.gold == "F" else json.dumps({code: code in present for code in codes})

    run = await play(design_of(), m=right, judge=judge)
    page = blm_page([run])
    assert headlines(page)[0] == "Accuracy 1.00, clearly above chance"
    assert "5 right answers, 2 right patterns" in dict(page.findings)["Some explanations are coded (model-labelled)"]
    assert [entry.text for entry in list(table(page, "coders")[0].values())[1:]] == ["6", "5", "1", "0"]
    own, published = table(page, "table-1")
    assert "model-labelled" in own["Coder"]
    assert [row["Identified Elements"].note for row in (own, published)] == ["5 of 20", "43 of 48"]

    store_codes(run.folder.path, "ada", {e.key: {"pattern": e.puzzle.gold in "AF"} for e in explanations_in(run)})
    page = blm_page([run])
    assert "6 right answers, 2 right patterns" in headlines(page)
    pattern, _ = table(page, "agreement")
    by_chance = 0.4 * 0.2 + 0.6 * 0.8
    assert (pattern["Agreed"].note, pattern["Kappa"].number) == (
        "4 of 5",
        pytest.approx((0.8 - by_chance) / (1 - by_chance)),
    )


async def test_unreadable_and_unanswered_stay_apart_over_several_folders(design_of, play):
    def flaky(puzzle, messages):
        return {"A": "Answer: A or B", "B": "Hm.", "C": "C", "D": "D"}[puzzle.gold]

    one = await play(design_of(), m=flaky, n=right)
    other = await play(design_of(items=2, dialogue=True), m=right, judge=right, folder="other", context_limit=10)
    page = blm_page(with_distinct_names([one, other]))
    flawed, _, cramped = table(page, "reading")
    assert [flawed[name].number for name in ("Unreadable No answer", "Unreadable Several answers")] == [1, 1]
    assert (flawed["Not answered Error"].number, cramped["Not answered Overflow"].number) == (2, 2)
    assert table(page, "accuracy-1")[0]["Prompt reasoning, grammar hint"].note == "2 of 4, of 6 asked"
    assert page.findings[0].detail.startswith("n (")
    assert [any(word in notice for notice in page.notices) for word in ("unfinished", "different puzzles")] == [
        True
    ] * 2

    empty = blm_page([other])
    assert headlines(empty) == ["No puzzle has an answer"]
    assert b"not answered" in page_files(empty)["index.html"]


async def test_wordings_are_compared_and_the_italian_one_has_no_english(design_of, play):
    seen = []

    def italian_only(puzzle, messages):
        seen.append(" ".join(message.text for message in messages[::2]))
        return f"Risposta: {puzzle.gold}" if "Opzioni:" in messages[0].text and messages[6:] else "Non so."

    design = design_of(templates=["default", "italian"], shots=1, dialogue=True, ask_rule=True, items=2)
    page = blm_page([await play(design, m=italian_only)])
    assert "The wording “italian”: no clear effect" in headlines(page)
    assert [row["Right in the end Model"].number for row in table(page, "hints")] == [0, 1]
    italian = " ".join(text for text in seen if "Opzioni:" in text)
    sections = TEMPLATES.load().sections, TEMPLATES.load("italian").sections
    assert not [name for name, text in sections[0].items() if text in italian or text == sections[1][name]]


async def test_models_are_paired_across_folders_on_the_same_puzzles(design_of, play):
    one = await play(design_of(items=12), m=right)
    other = await play(design_of(items=18, templates=["italian"]), n=first, folder="other")
    elsewhere = await play(design_of(settings={"seed": 7}), o=first, folder="elsewhere")
    page = blm_page(with_distinct_names([one, other, elsewhere]))
    [row] = table(page, "models")
    assert (row["Puzzles"].number, row["Holm p"].number) == (12, pytest.approx(binomtest(10, 10).pvalue))
    assert "m is ahead of n" in headlines(page)
    assert any(notice.startswith("These folders differ in templates") for notice in page.notices)


async def test_a_puzzle_that_a_file_repeats_counts_once(design_of, tmp_path):
    write_puzzles([*design_of(items=1).sets[0].tests] * 12, tmp_path / "same.tsv")
    design = Design(Selection(data=tmp_path / "same.tsv"))
    page = await page_in_memory(
        blm_page, STUDY, design.items(), design.config, design.draws, {"m": lambda item, texts: item.data["gold"]}
    )
    assert headlines(page)[0] == "Accuracy 1.00, not clearly above chance"
    assert page.notices == ["m: the findings count a sequence once, and so leave out 11 repeats."]


async def test_the_rule_is_asked_for_after_the_first_reply_and_is_coded(design_of, play):
    def stating(puzzle, messages):
        return f"Number alternates, {len(messages)}." if "state the rules" in messages[-1].text else "A"

    def judge(puzzle, messages):
        codes = re.findall(r"(?m)^- .* \((\w+)\)$", messages[0].text)
        return json.dumps(dict.fromkeys(codes, "Number alternates, 3." in messages[0].text))

    run = await play(design_of(prompts=["letter"], dialogue=True, ask_rule=True), m=stating, judge=judge)
    rules = [row for row in run.models[0].rows.to_pylist() if row["stated_rule"]]
    assert [(row["stated_rule"], row["gold"], row["correct"]) for row in rules] == [
        ("Number alternates, 3.", None, None)
    ] * 6
    page = blm_page([run])
    assert headlines(page)[0] == "Accuracy 0.17, not clearly above chance"
    assert "1 right answer, 6 right patterns (model-labelled)" in headlines(page)
    assert (page.notices, table(page, "hints")[0]["Hints before the right answer Never right"].number) == ([], 5)
