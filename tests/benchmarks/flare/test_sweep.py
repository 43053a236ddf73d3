from dataclasses import replace

import pytest
from models import SMOL
from scripted import Scripted, Words, run_study

from fanshot.backends import load
from fanshot.benchmarks.flare import LANGUAGES
from fanshot.benchmarks.flare.encodings import SymbolMap, draw_symbol_map
from fanshot.benchmarks.flare.prompts import STYLES, TEMPLATES, words_in
from fanshot.benchmarks.flare.study import STUDY, Sweep
from fanshot.engine import UsageError

DEFAULT = TEMPLATES.load("default")
MAP = SymbolMap({"0": "a", "1": "b"}, {"0": "x", "1": "y"}, "p", verified=False)
FILES = {"main.tok": "1 0\n1\n\n1 1\n0 1\n0\n", "labels.txt": "1\n1\n0\n1\n0\n0\n", "num-edits.txt": "\n2\n\n"}


@pytest.fixture
def data(tmp_path):
    for folder in (tmp_path / "data/first", tmp_path / "data/first/datasets/test"):
        folder.mkdir(parents=True)
        for name, text in FILES.items():
            (folder / name).write_text(text)
    return tmp_path / "data"


def items(data, **options):
    sweep = Sweep(**{"languages": ["first"], "encodings": ["one-one"], "shots": 4, "tests": 4, "data": data, **options})
    return list(sweep.items({"first": MAP}))


def test_the_encodings():
    encoded = [MAP.encode(("0", "1", "0", "0"), name) for name in ("many-one", "one-one", "one-many-2")]
    assert encoded == ["abaa", "x y x x", "x p y p x p x p"]


def test_a_symbol_is_exactly_t_tokens_in_place():
    tokenizer = load(f"hf:{SMOL}").tokenizer
    sweep = Sweep(encodings=["one-one", *(f"one-many-{t}" for t in range(2, 6))], prompts=["immediate"], tests=2)
    maps = sweep.symbol_maps(tokenizer)
    for name, symbols in maps.items():
        words = {*symbols.words.values(), symbols.filler}
        assert len(words) - 1 == len(set(symbols.letters.values())) == len(LANGUAGES[name].alphabet)
        assert not words & set(words_in(DEFAULT))
    for item in sweep.items(maps):
        t = 1 if item.data["encoding"] == "one-one" else int(item.data["encoding"][-1])
        [message] = item.request.messages
        without = tokenizer.prompt_tokens([replace(message, content=message.parts[:-1])])
        assert len(tokenizer.prompt_tokens([message])) - len(without) == (t * item.data["length"] or 1)


def test_words_that_split_in_place_are_passed_over():
    class Splitting(Words):
        def encode(self, text):
            return super().encode(text.replace("wa", "w a").replace("weq\n", "we q\n"))

    drawn = {
        word
        for seed in range(100)
        for word in draw_symbol_map(LANGUAGES["first"], Splitting(), (), seed).words.values()
    }
    assert drawn == {word.strip() for word in Words().vocabulary()} - {"waq", "wax", "waz", "weq"}


def test_a_symbol_map_depends_on_seed_and_language_alone():
    def drawn(**options):
        return Sweep(tests=1, shots=1, **options).symbol_maps(Words())

    both = drawn(languages=["parity", "first"])
    assert both["first"] == drawn(languages=["first"], prompts=["reasoning"])["first"] != both["parity"]
    assert both["first"] != drawn(languages=["first"], settings={"seed": 1})["first"]
    assert not draw_symbol_map(LANGUAGES["modular-arithmetic-simple"], None, set(words_in(DEFAULT)), 0).verified


def test_prompts_hold_the_first_examples_of_each_label_in_one_order(data):
    orders = set()
    for item in items(data, settings={"max_tokens": 32}):
        header, examples, instruction, last = item.request.messages[0].text.split("\n\n")
        assert (header, instruction) == (DEFAULT.sections["header"], DEFAULT.sections[item.data["prompt"]])
        assert last == "string: " + MAP.encode(item.data["string"].split(), "one-one")
        max_tokens = 1 if item.data["prompt"] == "immediate" else 32
        assert item.request.settings == {"max_tokens": max_tokens, "temperature": 0.2, "top_p": 1, "seed": 42}
        orders.add(examples)
    [order] = orders
    assert sorted(order.split("\n")) == ["0: ", "0: x y", "1: y", "1: y x"]
    assert order != "1: y x\n1: y\n0: \n0: x y"


def test_tests_are_the_first_of_each_label(data):
    assert [(item.id, item.data["gold"], item.data["length"], item.data["kind"]) for item in items(data)[:4]] == [
        ("first/one-one/immediate/1", 1, 2, "positive"),
        ("first/one-one/immediate/2", 1, 1, "positive"),
        ("first/one-one/immediate/3", 0, 0, "random"),
        ("first/one-one/immediate/5", 0, 2, "near-miss"),
    ]


@pytest.mark.parametrize(
    ("reply", "immediate", "reasoning"),
    [
        ("1", 1, 1),
        (" 0.\n", 0, 0),
        ("10", None, 0),
        ("The label is 1", None, 1),
        ("0, no: 1. Done", None, 1),
        ("", None, None),
        ("\uff11", None, None),
    ],
)
def test_the_decoders(reply, immediate, reasoning):
    assert (STYLES["immediate"].read_label(reply), STYLES["reasoning"].read_label(reply)) == (immediate, reasoning)


async def test_unintelligible_is_wrong_and_unanswered_is_neither(data, tmp_path):
    class Mumbling(Scripted):
        async def complete(self, call):
            return replace(
                await super().complete(call), text="1" if call.request.messages[0].text.endswith("y") else "Hm"
            )

    rows = await run_study(tmp_path / "run", STUDY, items(data), Mumbling(max_model_len=500))
    scores = [(row["status"], row["gold"], row["predicted"], row["correct"]) for row in rows]
    assert scores[:4] == [("ok", 1, None, False), ("ok", 1, 1, True), ("ok", 0, None, False), ("ok", 0, 1, False)]
    assert scores[4:] == [("context_overflow", gold, None, None) for gold in (1, 1, 0, 0)]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: (text.replace("\n", " \n") + "\n\n").encode(),
    ],
)
def test_files_as_people_save_them(data, save):
    expected = items(data)
    for name, text in FILES.items():
        (data / "first" / name).write_bytes(save(text))
    assert items(data) == expected


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("labels.txt", None, "labels.txt does not exist"),
        ("main.tok", FILES["main.tok"].replace("\n\n", "\n"), "main.tok has 5 lines, but labels.txt beside it has 6"),
        ("main.tok", "\n" + FILES["main.tok"], "main.tok has 7 lines"),
        ("main.tok", FILES["main.tok"].replace("1 1", "11"), "line 4: '11' is not a symbol of first"),
        ("labels.txt", "label\n" + FILES["labels.txt"], "line 1: a label must be 0 or 1"),
        ("num-edits.txt", "1\n", "has 1 lines, but labels.txt beside it has 3 negative"),
    ],
)
def test_a_bad_data_file_is_named(data, name, text, cause):
    (data / "first" / name).unlink()
    if text is not None:
        (data / "first" / name).write_text(text)
    with pytest.raises(UsageError, match=cause):
        items(data)


def test_too_little_data_is_refused(data):
    with pytest.raises(UsageError, match="has 3 positive strings, and --tests 8 needs 4"):
        items(data, tests=8)


def test_wrong_published_labels_are_kept_and_warned_of(flare_data, caplog):
    sweep = Sweep(languages=["compute-sqrt"], encodings=["many-one"], prompts=["immediate"], data=flare_data)
    assert "21 of the 100 test labels" in caplog.text
    assert sum(item.data["gold"] != item.data["member"] for item in sweep.items(sweep.symbol_maps(None))) == 21
