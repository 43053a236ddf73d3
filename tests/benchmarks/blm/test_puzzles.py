from collections import Counter
from dataclasses import replace
from itertools import islice, pairwise
from zlib import crc32

import pytest
from blm_checker import PARSERS, broken_rules

from fanshot.benchmarks.blm.puzzle import CORRECT, Option, Puzzle
from fanshot.benchmarks.blm.puzzles import (
    ANSWER_SETS,
    DEFAULT_PROBLEMS,
    LANGUAGES_OF,
    LEXICAL_TYPES,
    agreement,
    conditionals,
    english,
    generate,
    italian,
)
from fanshot.benchmarks.blm.puzzles.draft import Dice
from fanshot.benchmarks.blm.shortcuts import SHORTCUTS, blind, chance_to_solve, shortcut_accuracy
from fanshot.engine import UsageError

PROBLEMS = [(problem, language) for problem in DEFAULT_PROBLEMS for language in LANGUAGES_OF[problem]]
KINDS = [(*problem, lexical_type) for problem in PROBLEMS for lexical_type in LEXICAL_TYPES]


@pytest.fixture(scope="module", params=KINDS, ids="-".join)
def sets(request):
    return {"paper": generate(*request.param, "paper", 700, 1), "hard": generate(*request.param, "hard", 500, 1)}


def check(puzzle):
    return broken_rules(puzzle.problem, puzzle.language, puzzle.context, [option.text for option in puzzle.options])


def test_only_the_gold_fits_and_each_distractor_breaks_the_rules_that_it_names(sets):
    for puzzle in sets["paper"][:500] + sets["hard"]:
        found = check(puzzle)
        assert [letter for letter, rules in zip(puzzle.letters, found, strict=True) if not rules] == [puzzle.gold]
        assert found == [set(option.breaks) for option in puzzle.options], puzzle
        assert len({option.text for option in puzzle.options}) == len(found)


def test_contexts_are_distinct_and_shared_by_the_answer_sets(sets):
    contexts = [puzzle.context for puzzle in sets["paper"]]
    assert len(set(contexts)) == 700
    assert [puzzle.context for puzzle in sets["hard"]] == contexts[:500]


def test_gold_letters_are_uniform(sets):
    for answer_set, puzzles in sets.items():
        letters = "ABCDEFGH" if answer_set == "hard" else "ABCDE" if puzzles[0].problem == "causative" else "ABCDEF"
        golds = Counter(puzzle.gold for puzzle in puzzles)
        assert {puzzle.letters for puzzle in puzzles} == {letters}
        assert set(golds) == set(letters)
        assert max(golds.values()) - min(golds.values()) <= 1


def test_every_shortcut_is_near_chance_on_the_hard_set(sets):
    reached = shortcut_accuracy(sets["hard"][:400])
    assert reached.pop("fewest words") < 0.3  # The sets were not made with this one in view.
    assert reached == pytest.approx(dict.fromkeys(reached, 1 / 8), abs=0.07)


@pytest.mark.parametrize("lexical_type", LEXICAL_TYPES)
@pytest.mark.parametrize(
    ("problem", "language", "shortcut"),
    [
        ("causative", "en", "row 7's subject with is"),
        ("causative", "it", "row 7's subject with is"),
        ("causative", "en", "most like the other options"),
        ("mixed", "it", "longest future"),
    ],
)
def test_known_cues_solve_the_papers_answer_sets(problem, language, shortcut, lexical_type):
    assert shortcut_accuracy(generate(problem, language, lexical_type, "paper", 30, 1))[shortcut] > 0.9


def test_shortcuts_follow_their_cues_and_share_ties():
    texts = ["A fat cat is here", "A dog was here", "It will rain", "A fat cat was here", "Nothing else matters now"]
    options = tuple(Option(text, "wrong" if place else CORRECT) for place, text in enumerate(texts))
    puzzle = Puzzle("mine", None, None, None, (*["It will rain"] * 6, "A fat cat was there"), options)
    scores = {name: shortcut(puzzle) for name, shortcut in SHORTCUTS.items()}
    assert {name: "".join(c for c, n in zip("ABCDE", s, strict=True) if n == max(s)) for name, s in scores.items()} == {
        "longest option": "E",
        "most overlap with row 7": "D",
        "most like the other options": "D",
        "not in the context": "ABDE",
        "row 7's subject with is": "A",
        "longest future": "C",
        "fewest words": "C",
    }
    assert shortcut_accuracy([puzzle])["not in the context"] == 1 / 4
    assert shortcut_accuracy([]) == {}
    longest = SHORTCUTS["longest option"]
    assert [chance_to_solve(longest, puzzle, tries) for tries in (1, 2, 3)] == [0, 0, 1]
    assert chance_to_solve(longest, puzzle, 2, ruled_out="E") == 1
    assert chance_to_solve(blind, puzzle, 3, ruled_out="E") == 3 / 4


@pytest.mark.parametrize("language", ["en", "it"])
@pytest.mark.parametrize("lexical_type", LEXICAL_TYPES)
def test_the_appendix_has_distractors_that_number_alone_does_not_rule_out(language, lexical_type):
    for puzzle in generate("agreement", language, lexical_type, "appendix", 30, 1):
        assert dict(zip((option.kind for option in puzzle.options), check(puzzle), strict=True)) == {
            "correct": set(),
            "Coord": {"coordination", "first-attractor"},
            "WNA": {"attractor-count"},
            "AE": {"agreement"},
            "WN1": {"first-attractor"},
            "WN2": {"subject-number", "first-attractor", "second-attractor"},
        }


@pytest.mark.parametrize("language", ["en", "it"])
@pytest.mark.parametrize("lexical_type", LEXICAL_TYPES)
def test_attractors_decrease_from_two_to_one(language, lexical_type):
    for puzzle in generate("decreasing", language, lexical_type, "paper", 150, 1):
        rows = [*puzzle.context, puzzle.options[puzzle.letters.index(puzzle.gold)].text]
        assert [PARSERS["decreasing", language](row)["attractor-count"] for row in rows] == [2] * 4 + [1] * 4
        assert check(puzzle) == [set(option.breaks) for option in puzzle.options]
        assert check(puzzle).count(set()) == 1


def test_the_checker_finds_both_options_that_fit_a_faulty_puzzle():
    (puzzle,) = generate("agreement", "en", "I", "paper", 1, 1)
    extra = Option("The friends of the owners of the villa were sleeping on the beach.", "WN1")
    assert check(replace(puzzle, options=(*puzzle.options, extra))).count(set()) == 2


def test_the_checker_takes_the_pattern_from_the_context():
    (puzzle,) = generate("agreement", "it", "III", "paper", 1, 1)
    gold = puzzle.options[puzzle.letters.index(puzzle.gold)]
    swapped = (*puzzle.context[1::-1], *puzzle.context[3:1:-1], *puzzle.context[5:3:-1], gold.text)
    assert check(replace(puzzle, context=swapped, options=(gold,))) == [{"subject-number"}]
    with pytest.raises(AssertionError, match="no pattern"):
        check(replace(puzzle, context=(*puzzle.context[:4], *puzzle.context[4:5] * 2, puzzle.context[5])))


@pytest.mark.parametrize(
    ("problem", "text"),
    [
        ("agreement", "Il studio sul costo è uscito."),
        ("agreement", "Le chiavi dei armadi sono sparite."),
        ("agreement", "Le chiavi degli armadi sono spariti."),
        ("causative", "La porta si è aperto di colpo."),
        ("mixed", "Se lo alunno fosse bravo, allora sarebbe lodato."),
    ],
)
def test_the_checker_refuses_bad_italian(problem, text):
    with pytest.raises(AssertionError):
        PARSERS[problem, "it"](text)


def test_the_papers_agreement_distractors_have_its_names():
    (puzzle,) = generate("agreement", "it", "I", "paper", 1, 1)
    assert {option.kind for option in puzzle.options} == {CORRECT, "Coord", "WNA", "AE", "WN1", "WN2"}


@pytest.mark.parametrize("template", [agreement.ENGLISH, agreement.ITALIAN, conditionals.TENSES, conditionals.MIXED])
def test_lexical_types_keep_all_words_or_change_one_or_repeat_none(template):
    def drafts(lexical_type):
        bare = replace(template, write_sentence=lambda words, form: words)
        return islice(bare.drafts(lexical_type, "hard", Dice(1), Dice(2)), 30)

    for context, gold, _ in drafts("I"):
        assert set(context) == {gold}
    for context, gold, _ in drafts("II"):
        assert {len(set(after) - set(before)) for before, after in pairwise([*context, gold])} == {1}
        assert 2 in template.last_slot_changes or len({words[-1] for words in context[:5]}) == 1
    for context, gold, _ in drafts("III"):
        assert len(set(gold).union(*context)) == 8 * len(gold)


@pytest.mark.parametrize(
    ("lexical_type", "themes", "same_change"), [("I", 2, True), ("II", 4, True), ("III", 4, False)]
)
def test_causatives_change_their_words_by_the_pair(lexical_type, themes, same_change):
    results = {"opened": "open", "filled": "full", "broke": "broken", "dried": "dry", "cooled": "cold"}
    seen = set()
    for puzzle in generate("causative", "en", lexical_type, "paper", 50, 1):
        events = list(map(PARSERS["causative", "en"], puzzle.context))
        assert len({events[row].subject for row in (1, 2, 5, 6)}) == themes
        if events[0].predicate in results:
            seen.add(events[3].predicate == results[events[0].predicate])
    assert seen == {same_change}


@pytest.mark.parametrize("template", [agreement.ENGLISH, agreement.ITALIAN])
def test_no_noun_is_in_two_slots(template):
    nouns = [entry.split()[-1] for frame in template.frames for slot in (0, 1, 3) for entry in frame[slot]]
    assert len(nouns) == len(set(nouns))


@pytest.mark.parametrize(
    ("inflect", "entry", "singular", "plural"),
    [
        (english.phrase, "of story", "of the story", "of the stories"),
        (english.phrase, "key", "the key", "the keys"),
        (english.phrase, "sketch", "the sketch", "the sketches"),
        (english.predicate, "weighs little", "weighs little", "weigh little"),
        (italian.phrase, "di zio/zii", "dello zio", "degli zii"),
        (italian.phrase, "su effetto", "sull'effetto", "sugli effetti"),
        (italian.phrase, "accanto a chiesa", "accanto alla chiesa", "accanto alle chiese"),
        (italian.phrase, "di aula", "dell'aula", "delle aule"),
        (italian.phrase, "per stadio", "per lo stadio", "per gli stadi"),
        (italian.phrase, "in pacco", "nel pacco", "nei pacchi"),
        (italian.phrase, "torre:f", "la torre", "le torri"),
        (italian.phrase, "telegramma/telegrammi:m", "il telegramma", "i telegrammi"),
    ],
)
def test_inflection(inflect, entry, singular, plural):
    assert (inflect(entry, False), inflect(entry, True)) == (singular, plural)


@pytest.mark.parametrize(
    ("problem", "answer_set"), [*(("agreement", name) for name in ANSWER_SETS), ("causative", "hard")]
)
def test_a_larger_count_extends_the_list_and_another_seed_changes_it(problem, answer_set):
    few, many, other = (generate(problem, "it", "II", answer_set, *draw) for draw in [(5, 1), (20, 1), (5, 2)])
    assert few == many[:5] != other


def test_a_seed_gives_the_same_puzzles_in_every_process_and_release():
    """Editing a lexicon or an answer set changes this, and with it the requests of runs that are under way."""
    puzzles = [generate(*problem, "III", "hard", 5, 1) for problem in PROBLEMS]
    assert crc32(ascii(puzzles).encode()) == 0x927EBCBD


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("agreement", "en", "I", "paper", 10**30), f"only {13 * 4 * 3 * 4 * 3:,} agreement puzzles"),
        (("agrement", "en", "I", "paper", 1), "did you mean 'agreement'"),
        (("tenses", "en", "I", "paper", 1), "no tenses puzzles in 'en'; use it"),
        (("mixed", "it", "IV", "paper", 1), "choose from I, II, III"),
        (("mixed", "it", "I", "easy", 1), "choose from paper, hard"),
    ],
)
def test_what_cannot_be_made_is_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        generate(*arguments, 1)
