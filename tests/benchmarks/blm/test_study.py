import re

import pytest
from scripted import Scripted, plan_of

from fanshot.benchmarks.blm.design import Design, puzzle_in
from fanshot.benchmarks.blm.files import write_puzzles
from fanshot.benchmarks.blm.prompts import MAX_DIALOGUE_HINTS, TEMPLATES, Wording
from fanshot.benchmarks.blm.puzzles import LANGUAGES_OF, generate
from fanshot.benchmarks.blm.selection import Selection
from fanshot.benchmarks.blm.study import STUDY
from fanshot.engine import UsageError


def rows_of(run):
    return run.models[0].rows.to_pylist()


def sequence_in(item):
    return re.findall(r"(?m)^\d\. (.*)", item.request.messages[0].parts[1])


async def test_each_prompt_is_read_and_scored(design_of, play):
    def script(puzzle, messages):
        wrong = next(option.text for option in puzzle.options if option.kind == "WN2")
        return f'So the answer is "{wrong}"' if "step by step" in messages[0].text else puzzle.gold

    rows = rows_of(await play(design_of(prompts=["reasoning", "letter", "probability"]), m=script))
    assert {(row["correct"], row["chosen"]) for row in rows if row["prompt"] == "reasoning"} == {(False, "WN2")}
    assert {(row["correct"], row["chosen"]) for row in rows if row["prompt"] == "letter"} == {(True, "correct")}
    scored = [row for row in rows if row["prompt"] == "probability"]
    assert [row["predicted"] for row in scored] == [row["text"] for row in scored]
    assert all(row["probability"] > 1 / 6 for row in scored if row["correct"])
    assert sorted(row["gold"] for row in scored) == list("ABCDEF")


def test_the_hint_and_the_controls_change_only_their_part(design_of):
    items = list(design_of(items=1, hints=["grammar", "none"], controls=["no-context", "shuffled"]).items())
    full, hidden, shuffled, unhinted = items[:4]
    assert ["grammar" in item.request.messages[0].text for item in items] == [True] * 3 + [False] * 3
    assert sequence_in(full) == sequence_in(unhinted) == list(puzzle_in(full.data).context)
    assert sequence_in(hidden) == []
    assert sorted(sequence_in(shuffled)) == sorted(sequence_in(full))
    assert all(a != b for a, b in zip(sequence_in(shuffled), sequence_in(full), strict=True))
    assert len({item.request.messages[0].text.partition("Candidates:")[2] for item in items}) == 1


def test_max_tokens_is_the_letters_when_nothing_reasons(design_of):
    def limits(*prompts):
        return [item.request.max_tokens for item in design_of(items=1, prompts=prompts, settings=given).items()]

    given = {"max_tokens": 200}
    assert (limits("letter"), limits("reasoning", "letter")) == ([200], [200, 16])


def test_examples_are_one_prefix_and_never_a_test(design_of):
    few, many, none = design_of(items=2, shots=3), design_of(items=80, shots=3), design_of(items=2)
    [prefix] = {item.request.messages[0].parts[0] for design in (few, many) for item in design.items()}
    [group] = many.sets
    assert re.findall(r"Answer: (\w)", prefix) == [example.gold for example in group.examples]
    assert not {example.context for example in group.examples} & {test.context for test in group.tests}
    assert few.sets[0].tests == none.sets[0].tests == group.tests[:2]


async def test_a_dialogue_goes_on_until_the_answer_is_right(design_of, play):
    def script(puzzle, messages):
        hints = len(messages) // 2
        wrong = "B" if puzzle.gold == "A" else "A"
        return puzzle.gold if hints == puzzle.letters.index(puzzle.gold) else ["", wrong][hints % 2]

    rows = rows_of(await play(design_of(dialogue=True, controls=["shuffled"]), m=script))
    assert [row["turn"] for row in rows if row["context"] == "shuffled"] == [0] * 6
    talks = {gold: [r for r in rows if (r["gold"], r["context"]) == (gold, "full")] for gold in "ABCDEF"}
    assert [len(talk) for talk in talks.values()] == [1, 2, 3, 4, 4, 4]
    assert [talk[-1]["hints_needed"] for talk in talks.values()] == [0, 1, 2, 3, None, None]
    assert [row["question"].split()[0] for row in talks["D"][1:]] == ["I", "That", "I"]


@pytest.mark.parametrize("problem", LANGUAGES_OF)
@pytest.mark.parametrize("template", ["default", "italian"])
def test_hints_give_away_no_letter_and_no_candidate(problem, template):
    [puzzle] = generate(problem, "it", "I", "paper", 1, 0)
    hints = Wording(TEMPLATES.load(template)).dialogue_hints(puzzle)
    assert len(set(hints)) == MAX_DIALOGUE_HINTS
    assert not re.search(r"\b[A-H]\b(?!')", " ".join(hints))
    assert not any(option.text[:-1] in hint for option in puzzle.options for hint in hints)


async def test_a_plan_covers_the_longest_dialogue(design_of, tmp_path):
    items = list(design_of(items=2, dialogue=True, settings={"max_tokens": 400}).items())
    plan = await plan_of(tmp_path, STUDY, items, Scripted())
    assert (plan.requests, plan.depth) == (8, 4)
    cramped = await plan_of(tmp_path, STUDY, items, Scripted(max_model_len=1600))
    assert len(cramped.overflow) == 2


def test_the_defaults_hold_the_papers_kinds():
    names = {group.kind.name for group in Selection(items=1).puzzles(0)}
    assert names >= {f"{kind}/{t}/paper" for kind in ("agreement/it", "causative/en", "mixed/it") for t in ("I", "III")}
    assert {group.kind.problem for group in Selection(languages=["EN"], items=1).puzzles(0)} == {
        "agreement",
        "causative",
    }


def test_a_file_is_filtered_and_its_last_puzzles_are_the_examples(tmp_path):
    puzzles = generate("causative", "en", "II", "hard", 5, 0)
    write_puzzles([*generate("mixed", "it", "I", "paper", 2, 0), *puzzles], path := tmp_path / "own.tsv")
    [group] = Selection(problems=["causative"], shots=2, data=path).puzzles(0)
    assert (group.tests, group.examples) == (puzzles[:3], puzzles[:2:-1])
    with pytest.raises(UsageError, match="use up the mixed"):
        Selection(shots=2, data=path).puzzles(0)
    with pytest.raises(UsageError, match="Unknown lexical type 'II'"):
        Selection(problems=["mixed"], types=["II"], data=path).puzzles(0)


@pytest.mark.parametrize(
    ("selection", "protocol", "message"),
    [
        ({"problems": ["agrement"]}, {}, "did you mean 'agreement'"),
        ({"problems": ["tenses"], "languages": ["en"]}, {}, "no tenses puzzles in en"),
        ({"types": []}, {}, "No lexical type"),
        ({"shots": 61}, {}, "lower --shots"),
        ({}, {"controls": ["full"]}, "Unknown control"),
        ({}, {"prompts": ["probability"], "dialogue": True}, "needs written replies"),
    ],
)
def test_mistakes_are_named(selection, protocol, message):
    with pytest.raises(UsageError, match=message):
        Design(Selection(**selection), **protocol)
