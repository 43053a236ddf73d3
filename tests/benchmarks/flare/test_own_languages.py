import re
from itertools import islice

import pytest

from fanshot.benchmarks.flare.data import generate
from fanshot.benchmarks.flare.languages.own import own_language
from fanshot.benchmarks.flare.study import Sweep
from fanshot.engine import UsageError

ANBN = "def accepts(s):\n    return ''.join(s) == 'a' * (len(s) // 2) + 'b' * (len(s) // 2)\n"


def checker(tmp_path, code, alphabet="a b"):
    (tmp_path / "mine.py").write_text(code)
    return own_language(None, tmp_path / "mine.py", alphabet)


def assert_well_sampled(language, is_member):
    examples = list(islice(generate(language, "test", 0), 200))
    assert [example.label for example in examples] == [is_member("".join(example.symbols)) for example in examples]
    lengths = {len(example.symbols) for example in examples if example.label}
    assert len(lengths) > 50
    assert max(lengths) > 400


@pytest.mark.parametrize("regex", ["(ab)*c", r"^[^c]*c\w{2}$", r"([ab]*)c\1"])
def test_a_regular_expression(regex):
    assert_well_sampled(own_language(regex, None, "a, b, c"), lambda text: bool(re.fullmatch(regex, text)))


def test_a_finite_language():
    examples = islice(generate(own_language("ab|b", None, "ab"), "train", 0), 50)
    assert {example.symbols for example in examples if example.label} == {("a", "b"), ("b",)}


def test_a_pattern_is_recorded_and_a_small_language_is_warned_of(tmp_path, caplog):
    config = Sweep(own=own_language("ab|ba", None, "ab"), data=tmp_path, shots=20, tests=20).config
    assert (config["data"], config["own_language"]["definition"]) == (None, "ab|ba")
    assert config["familiar_tests"][config["languages"][0]] >= 0.5
    assert "repeat an example" in caplog.text
    assert own_language("ab", None, "ab").name != config["languages"][0]


def test_members_of_a_sparse_language_are_found_from_its_checker_alone(tmp_path):
    assert_well_sampled(checker(tmp_path, ANBN), lambda text: text == "a" * text.count("b") + "b" * text.count("a"))


def test_a_checker_may_bring_its_own_sampler(tmp_path):
    language = checker(tmp_path, ANBN + "def sample(rng, max_length):\n    return 'aaabbb'\n")
    sweep = Sweep(own=language, encodings=["many-one"], prompts=["immediate"], shots=4, tests=6)
    data = [item.data for item in sweep.items(sweep.symbol_maps(None))]
    assert {(row["language"], row["string"]) for row in data if row["member"]} == {("mine", "a a a b b b")}


@pytest.mark.parametrize(
    ("regex", "alphabet", "cause"),
    [
        ("(a", "a b", "not a regular expression"),
        ("a*", None, "--alphabet must list"),
        ("a*", "a a", "--alphabet must list"),
        ("a*", "aa b", "symbols of one character"),
        ("c+", "a b", "No member"),
        ("[ab]*", "a b", "needs non-members"),
        (None, "a b", "goes with --regex"),
    ],
)
def test_a_bad_regular_expression_is_named(regex, alphabet, cause):
    with pytest.raises(UsageError, match=cause):
        Sweep(own=own_language(regex, None, alphabet))


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def accept(s): ...", "must define accepts"),
        ("def accepts(s) ...", "mine.py failed .SyntaxError"),
        ("def accepts(s): return s[0] == 'a'", r"mine.py failed on \(\) .IndexError"),
        (ANBN + "def sample(rng, n): return 'ba'", "not a member"),
    ],
)
def test_a_bad_checker_is_named(tmp_path, code, cause):
    with pytest.raises(UsageError, match=cause):
        Sweep(own=checker(tmp_path, code))


def test_a_folder_needs_no_checker(tmp_path):
    for folder in (tmp_path / "tones", tmp_path / "tones/datasets/test"):
        folder.mkdir(parents=True)
        (folder / "main.tok").write_text("hi lo\nlo lo mid\n")
        (folder / "labels.txt").write_text("1\n0\n")
    sweep = Sweep(languages=["tones"], data=tmp_path, shots=2, tests=2)
    maps = sweep.symbol_maps(None)
    assert list(maps["tones"].words) == ["hi", "lo", "mid"]
    assert {(item.data["gold"], item.data["member"]) for item in sweep.items(maps)} == {(1, None), (0, None)}
    with pytest.raises(UsageError, match="has 0 near-miss"):
        Sweep(languages=["tones"], data=tmp_path, shots=2, tests=2, negatives="near-miss")
