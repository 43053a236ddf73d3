import csv
import io
import json
import re
import unicodedata
from dataclasses import replace

import pytest

from fanshot.benchmarks.blm.files import read_puzzles, write_puzzles
from fanshot.benchmarks.blm.puzzle import CORRECT, Option
from fanshot.benchmarks.blm.puzzles import generate
from fanshot.engine import UsageError

ANSWERS = ["Sì, è così .", 'Un "no" .', "Tre .", "Tre .", "Sì, è  così .", "Sei .", "Sette .", "Otto ."]


def row(name="a", **changes):
    """In the public layout: gold first, and a gold and a distractor that repeat."""
    return {
        "": "0",
        **{f"Sent_{number}": f"Riga {name}{number} ." for number in range(1, 8)},
        "Sent_template_1": "Subj_sg",
        **{f"Answer_{number}": text for number, text in enumerate(ANSWERS, start=1)},
        **{f"Answer_label_{number}": "True" if number == 1 else f"kind{number}" for number in range(1, 9)},
        **{f"Answer_value_{number}": str(number == 1) for number in range(1, 9)},
        "Answer_chunks_1": "['Sì', 'è così']",
    } | changes


def table(*rows, separator="\t"):
    sink = io.StringIO()
    csv.writer(sink, delimiter=separator, lineterminator="\n").writerows([rows[0], *(r.values() for r in rows)])
    return sink.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(text, seed=1, encoding="utf-8"):
        (tmp_path / "type_i.csv").write_bytes(text.encode(encoding))
        return read_puzzles(tmp_path / "type_i.csv", seed)

    return read


def test_a_public_file_is_read_with_its_repeats_merged(read):
    (puzzle,) = read(table(row()))
    assert (puzzle.problem, puzzle.language, puzzle.lexical_type, puzzle.answer_set) == ("type_i", None, None, None)
    assert puzzle.context == tuple(f"Riga a{number} ." for number in range(1, 8))
    assert sorted((option.kind, option.text) for option in puzzle.options) == [
        (CORRECT, "Sì, è così ."),
        ("kind2", 'Un "no" .'),
        ("kind3", "Tre ."),
        ("kind6", "Sei ."),
        ("kind7", "Sette ."),
        ("kind8", "Otto ."),
    ]


def test_a_gold_that_repeats_an_earlier_distractor_stays_gold(read):
    (puzzle,) = read(table(row(Answer_value_1="False", Answer_value_5="True")))
    assert Option("Sì, è così .", CORRECT) in puzzle.options
    assert len(puzzle.options) == 6


def test_labels_are_optional(read):
    (puzzle,) = read(table({name: cell for name, cell in row().items() if "label" not in name}))
    assert {option.kind for option in puzzle.options} == {CORRECT, "unlabelled"}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (table(row(), separator=","), "utf-8"),
        (table(row(), separator=";").replace("\n", "\r\n"), "utf-8-sig"),
        (table(row()), "utf-16"),
        ("My puzzles\n\n" + table(row()) + "\t\t\n\n", "utf-8"),
        (table(row()).replace("Sent_", " SENT_").replace("True", "TRUE").replace("False", "0"), "utf-8"),
        (table(row(Sent_2="Riga\na2 .")), "utf-8"),
        (unicodedata.normalize("NFD", table(row())), "utf-8"),
        (table(dict(reversed(row().items()))), "utf-8"),
    ],
    ids=["commas", "semicolons", "utf-16", "title", "case", "line break", "combining accents", "column order"],
)
def test_other_ways_to_save_the_file_read_the_same(read, text, encoding):
    assert read(text, encoding=encoding) == read(table(row()))


def test_the_order_of_options_depends_on_the_seed_and_not_on_the_neighbours(read):
    rows = [row(str(name)) for name in range(60)]
    puzzles = read(table(*rows))
    assert {puzzle.gold for puzzle in puzzles} == set("ABCDEF")
    assert read(table(*rows[:29:-1])) == puzzles[:29:-1]
    assert read(table(*rows), seed=2) != puzzles


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        (",0,1,2\n0,a,b,c\n", "line 1: there is no column .*name them Sent_1 to Sent_7"),
        (table(row()).splitlines()[0], "has no rows"),
        (table(row()).replace("Sent_7", "Seventh"), "line 1: there is no column 'Sent_7'"),
        (table(row()).replace("Answer_value_8", "Other"), "line 2: there is no column 'Answer_value_8'"),
        (table(row()).replace("Sent_template_1", "Sent_2"), "line 1: the column 'Sent_2' appears twice"),
        (table(row(Answer_27="x")), "line 2: there are more answers than letters"),
        (table(row()).removesuffix("\n").rsplit("\t", 2)[0], "line 2: Answer_value_8 is ''"),
        (table(row(Answer_value_1="False")), "line 2: 0 different answers are marked True"),
        (table(row(Answer_value_2="True")), "line 2: 2 different answers are marked True"),
        (table(row(Answer_value_2="maybe")), "line 2: Answer_value_2 is 'maybe'; write True or False"),
        (table(row(Answer_1="")), "line 2: Answer_1 is marked True but is empty"),
        (table(row(Answer_label_2=CORRECT)), "line 2: Answer_2 is labelled correct but marked False"),
        (table(row(**{f"Answer_{n}": "Same" for n in range(1, 9)})), "line 2: no answer differs"),
        (table(row(Gold_letter="B")), "line 2: Gold_letter is 'B', but the True answer is A"),
    ],
    ids=lambda value: value if 0 < len(value) < 70 else "",
)
def test_a_mistake_is_named_with_its_file_and_line(read, text, message):
    with pytest.raises(UsageError, match=rf"type_i\.csv,? {message}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(row(Sent_1="Two\nlines"), row(Sent_4=" ")), r"line 4 \(row 3\): Sent_4 is empty"),
        (table(row()) + "1\tCut off", "line 3: Sent_2 is empty"),
        (table(row(), row(extra="cell")), "line 3: it has more cells than the header"),
        (table(row()) + '2\t"Never closed\n', "line 3: a quote is misplaced; close each quoted cell"),
    ],
    ids=["empty", "cut", "long", "quote"],
)
def test_a_bad_row_costs_only_its_own_puzzle(read, caplog, text, message):
    assert len(read(text)) == 1
    assert re.search(rf"1 of the 2 rows are left out.*type_i\.csv,? {message}", caplog.text)


def test_exported_puzzles_read_back_exactly_whatever_the_seed(read, tmp_path):
    puzzles = [
        *generate("causative", "it", "III", "paper", 5, 1),
        *generate("mixed", "it", "II", "hard", 5, 1),
        *read(table(row())),
    ]
    write_puzzles(puzzles, tmp_path / "new/puzzles.tsv")
    assert read_puzzles(tmp_path / "new/puzzles.tsv", 99) == puzzles
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["puzzles.tsv"]


def test_no_exported_cell_is_a_formula(tmp_path):
    (puzzle,) = generate("agreement", "en", "I", "paper", 1, 1)
    puzzle = replace(puzzle, problem="@home", context=("=1+1", "+1", "- No.", "@A1", "'=1", "'Tis", '"Yes," I said.'))
    write_puzzles([puzzle], tmp_path / "puzzles.csv")
    _, cells = csv.reader((tmp_path / "puzzles.csv").read_text().splitlines(), delimiter="\t")
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
    assert read_puzzles(tmp_path / "puzzles.csv", 1) == [puzzle]


def test_a_folder_is_no_place_to_export_to(tmp_path):
    with pytest.raises(UsageError, match="is a folder"):
        write_puzzles([], tmp_path)


def test_an_export_can_be_repeated_but_replaces_nothing(tmp_path):
    for _ in range(2):
        write_puzzles([], tmp_path / "puzzles.tsv")
    (kept := tmp_path / "kept.txt").write_text("mine")
    with pytest.raises(UsageError, match="exists"):
        write_puzzles([], kept)
    assert kept.read_text() == "mine"


def line(**changes):
    """In GenBench's layout: stray spaces, and the gold a second time."""
    context = " </s> ".join(f"Riga  a{number} ." for number in range(1, 8))
    return json.dumps({"input": context, "target": 0, "target_options": ANSWERS} | changes) + "\n"


def test_json_lines_give_the_same_puzzles_as_a_table(read, tmp_path):
    (path := tmp_path / "type_i.jsonl").write_text(line() + "\n" + line(target=5))
    first, second = read_puzzles(path, 1)
    [expected] = read(table(row()))
    assert (first.context, first.gold) == (expected.context, expected.gold)
    assert [option.text for option in first.options] == [option.text for option in expected.options]
    assert [option.text for option in second.options if option.kind == CORRECT] == ["Sei ."]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input": "One . </s> Two ."}, "input has 2 sentences"),
        ({"target": 8}, "target is '8'; give the right option's place, from 0 to 7"),
        ({"target": -1}, "target is '-1'"),
        ({"target": True}, "target is"),
        ({"target_options": "One ."}, "target_options is not a list of sentences"),
        ({"target_options": []}, "target_options is not a list of sentences"),
        ({"target_options": ["One ."]}, "no answer differs"),
    ],
)
def test_a_mistake_in_json_lines_is_named(tmp_path, caplog, changes, message):
    (path := tmp_path / "set.jsonl").write_text(line() + line(**changes))
    assert len(read_puzzles(path, 1)) == 1
    assert re.search(rf"set\.jsonl,? line 2: {message}", caplog.text)


def test_an_export_is_not_written_under_the_name_of_a_json_file(tmp_path):
    with pytest.raises(UsageError, match=r"name a \.tsv file"):
        write_puzzles([], tmp_path / "puzzles.jsonl")
    assert not list(tmp_path.iterdir())
