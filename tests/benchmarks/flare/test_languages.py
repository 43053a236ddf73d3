from itertools import islice
from random import Random
from statistics import mean

import pytest

from fanshot.benchmarks.flare import LANGUAGES
from fanshot.benchmarks.flare.data import generate, read_split, split_folder
from fanshot.benchmarks.flare.languages.language import MAX_LENGTHS

every_language = pytest.mark.parametrize("language", LANGUAGES.values(), ids=LANGUAGES)

# Members, then non-members, each set off by a bar.
CASES = {
    "even-pairs": ("|0|1 0 1|0 1 0 1 1 0", "0 1|1 1 0"),
    "repeat-01": ("|0 1 0 1", "0|1 0|0 1 0"),
    "parity": ("1|1 0 1 1", "|1 1"),
    "cycle-navigation": ("0|< 4|> > = < > 2", "|>|> 0|0 0"),
    "modular-arithmetic-simple": ("3 = 3|1 - 3 * 2 = 1", "|1 + 2 * 3 = 2|+ 1 = 1|1 = 1 = 1"),
    "dyck-2-3": ("|(0 (1 (0 )0 )1 )0", "(0 )1|(0|)0 (0|(0 (0 (0 (0 )0 )0 )0 )0"),
    "first": ("1|1 0 0", "|0 1"),
    "majority": ("1|1 0 1", "|1 0"),
    "stack-manipulation": ("#|0 1 1 POP # 1 0|PUSH 1 PUSH 0 # 0 1", "POP #|PUSH #|0 1 # 0 1|0 POP 1 # 1"),
    "marked-reversal": ("#|0 0 1 # 1 0 0", "|0 1 # 0 1|# # #"),
    "unmarked-reversal": ("|0 1 1 0", "0|0 1 0|0 1"),
    "marked-copy": ("#|0 1 # 0 1", "0 1 # 1 0|0 0"),
    "missing-duplicate-string": ("_ 1|1 0 _ 0", "|_|_ 0|_ _|1 1|1 _ 1"),
    "odds-first": ("#|0 1 0 1 0 # 0 0 0 1 1", "0 1 0 # 0 1 0"),
    "binary-addition": ("0 + 0 = 0|1 1 0 + 0 1 = 1 0 1 0 0", "+ 0 = 0|0 + 0 =|1 + 1 = 1 0|1 = 1 + 0"),
    "binary-multiplication": ("1 1 0 × 0 1 0 0 = 0 1 1|0 × 1 = 0", "× 1 = 0|1 × 1 = 0 1"),
    "compute-sqrt": (f"0 1 0 1 0 = 1 1 0 0|{'1 ' * 120}= {'1 ' * 60}", f"= 0|0 =|{'1 ' * 120}= {'0 ' * 60}1"),
    "bucket-sort": ("#|4 5 1 3 4 # 1 3 4 4 5", "2 1 # 2 1|1 1 # 1"),
}


@every_language
def test_worked_examples(language):
    members, others = (cases.split("|") for cases in CASES[language.name])
    assert [case for case in members + others if language.accepts(case.split())] == members
    assert language.accepts(members[-1])
    assert not language.accepts([*members[-1].split(), "?"])


def published(data, language, split):
    return read_split(split_folder(data, language.name, split), language)


@every_language
def test_checkers_agree_with_the_published_labels_but_for_inexact_roots(flare_data, language):
    examples = published(flare_data, language, "train")[:1000] + published(flare_data, language, "test")[:400]
    wrong = [example.label for example in examples if language.accepts(example.symbols) != example.label]
    assert wrong == ([1] * 83 if language.name == "compute-sqrt" else [])


@every_language
@pytest.mark.parametrize("split", MAX_LENGTHS)
def test_generated_strings_are_labelled_exactly_and_repeatably(language, split):
    examples = list(islice(generate(language, split, 0), 200))
    assert all(language.accepts(example.symbols) == example.label for example in examples)
    assert all(set(example.symbols) <= set(language.alphabet) for example in examples)
    assert 0.9 * MAX_LENGTHS[split] < max(len(example.symbols) for example in examples) <= MAX_LENGTHS[split]
    assert (
        examples[:20]
        == list(islice(generate(language, split, 0), 20))
        != list(islice(generate(language, split, 1), 20))
    )


@every_language
def test_generated_data_resembles_the_published(flare_data, language):
    def profile(examples):
        lengths = mean(len(example.symbols) for example in examples)
        return lengths, mean(example.kind == "near-miss" for example in examples if not example.label)

    length, near_misses = profile(list(islice(generate(language, "train", 0), 2000)))
    their_length, their_near_misses = profile(published(flare_data, language, "train"))
    assert length == pytest.approx(their_length, rel=0.1)
    assert near_misses == pytest.approx(their_near_misses, abs=0.1)


def test_every_length_of_a_regular_language_is_about_as_likely():
    rng = Random(0)
    lengths = [len(LANGUAGES["dyck-2-3"].sample_member(rng, 6)) for _ in range(2000)]
    assert [lengths.count(n) / 2000 for n in range(7)] == pytest.approx([0.25, 0, 0.25, 0, 0.25, 0, 0.25], abs=0.03)
