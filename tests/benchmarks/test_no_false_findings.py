"""Each study, many times over, on scripted models with no ability. An ideal learner must earn the same claims."""

import re
import zlib
from collections import Counter
from random import Random

import pytest
from in_memory import page_in_memory
from learners import first_option, ideal, trial
from scipy.stats import binom

from fanshot.benchmarks.blm import design as blm_design
from fanshot.benchmarks.blm.report.page import blm_page
from fanshot.benchmarks.blm.selection import Selection
from fanshot.benchmarks.blm.study import STUDY as BLM
from fanshot.benchmarks.equivalence.conversation import STUDY as EQUIVALENCE
from fanshot.benchmarks.equivalence.design import Design
from fanshot.benchmarks.equivalence.experiment import CONTROLS, Experiment
from fanshot.benchmarks.equivalence.report.page import equivalence_page
from fanshot.benchmarks.flare.report.page import flare_page
from fanshot.benchmarks.flare.study import STUDY as FLARE
from fanshot.benchmarks.flare.study import Sweep
from fanshot.engine.errors import ContextOverflowError

CLAIMS = {
    "above chance": r"(?<!not )clearly above chance\n|It is (clearly )?above chance",
    "symmetry": r"learners show .*symmetry",
    "transitivity": r"learners show .*transitivity",
    "above the baselines": r"^Above every cheap|\d above the best cheap",
    "recognized": r"^\d+ of \d+ languages? recognized",
    "an effect": r"^(More input tokens|Reasoning|New words in every sentence): (better|worse|harder|easier)",
    "above the shortcuts": r"^Above the shortcuts",
    "later tries": r"^Later tries clearly",
    "ahead": r" is ahead of ",
}
many_runs = pytest.mark.parametrize("runs", [12, pytest.param(200, marks=pytest.mark.slow)])


def claims_in(page):
    text = "\n".join(f"{finding.headline}\n{finding.detail}" for finding in page.findings)
    return {claim for claim, pattern in CLAIMS.items() if re.search(pattern, text, re.MULTILINE)}


def assert_rare(pages, earned=()):
    """A rate of 0.05 would give more than this many in one test of a hundred."""
    made = Counter(claim for page in pages for claim in claims_in(page) if claim not in earned)
    print(f"Of {len(pages)} runs: {dict(made)}")
    assert {claim: times for claim, times in made.items() if times > binom.ppf(0.99, len(pages), 0.05)} == {}


def hashed(*words):
    return zlib.crc32(" ".join(words).encode()) % 1009


# Stimulus equivalence

COLLOCATIONS = ({"heavy", "rainfall", "traffic"}, {"strong", "winds", "smell"})


def coin(texts, rng):
    return rng.choice(trial(texts[-1])[1])


def associating(texts, rng):
    """It knows the collocations, and links any two other words by an amount that never changes."""
    sample, options = trial(texts[-1])
    return max(
        options, key=lambda w: (any({sample, w} <= known for known in COLLOCATIONS), hashed(*sorted([sample, w])))
    )


def warming_up(texts, rng):
    return (associating if texts[1:] else first_option)(texts, rng)


def alphabetical(texts, rng):
    """The first word of a set goes with the first of the other, whatever the feedback says."""
    trials = [trial(text) for text in texts[::2]]
    sample, options = trials[-1]
    sets = [*(shown for _, shown in trials[:-1]), {word for word, _ in trials[:-1]} or {sample}]
    own = next((words for words in sets if sample in words), [sample])
    return sorted(options)[sample != min(own)]


async def equivalence(seed, *learners, conditions=("random", "collocations"), instances=24, design=None, **options):
    design = design or Design(trials=4)
    experiment = Experiment(design, conditions=conditions, instances=instances, settings={"seed": seed}, **options)
    rng = Random(seed)
    scripts = {f"m{n}": lambda item, texts, learner=learner: learner(texts, rng) for n, learner in enumerate(learners)}
    return await page_in_memory(equivalence_page, EQUIVALENCE, experiment.items(None), experiment.config, {}, scripts)


@pytest.mark.quick_cases(learner=[coin, first_option])
@many_runs
@pytest.mark.parametrize("learner", [coin, first_option, associating, alphabetical])
async def test_equivalence_claims_nothing_of_a_model_that_ignores_feedback(learner, runs):
    conditions = ["random", "collocations"] if learner is associating else ["random"]
    instances = 40 if learner is alphabetical else 12
    assert_rare([await equivalence(seed, learner, conditions=conditions, instances=instances) for seed in range(runs)])


@many_runs
async def test_equivalence_finds_two_coins_alike(runs):
    design = Design(trials=4, test_non_learners=True)
    assert_rare(
        [await equivalence(s, coin, coin, conditions=["random"], instances=8, design=design) for s in range(runs)]
    )


async def test_an_ideal_learner_earns_every_claim_of_equivalence():
    page = await equivalence(0, ideal, first_option, instances=16)
    assert claims_in(page) == {"above chance", "symmetry", "transitivity", "ahead"}


@pytest.mark.parametrize(
    ("learner", "controls", "claims"),
    [
        (ideal, None, set()),
        (ideal, CONTROLS, {"above chance", "symmetry", "transitivity"}),
        (associating, CONTROLS, set()),
        (warming_up, CONTROLS, set()),
        (warming_up, ["no-training"], set()),
    ],
)
async def test_fixed_words_count_only_against_both_controls(learner, controls, claims):
    page = await equivalence(2, learner, conditions=["collocations"], instances=20, controls=controls)
    assert claims_in(page) == claims


async def test_learners_who_were_picked_by_the_words_are_no_evidence():
    def learning_now_and_then(texts, rng):
        """It learns the trained pairs in some conversations, and derives nothing in any."""
        trained = trial(texts[-1])[0] in {trial(text)[0] for text in texts[:8:2]}
        return (ideal if trained and hashed(texts[0]) % 4 == 0 else alphabetical)(texts, rng)

    for design in (Design(trials=4), Design(trials=4, test_non_learners=True)):
        page = await equivalence(0, learning_now_and_then, conditions=["random"], instances=120, design=design)
        assert claims_in(page) == {"above chance"}
    assert "may come from the words alone" in page.findings[2].headline


# Formal languages

FLARE_MODELS = {
    "coin": lambda item, rng: rng.choice("01"),
    "first": lambda item, rng: "0",
    "associating": lambda item, rng: str(hashed(item.data["encoding"], item.data["string"]) % 2),
    "shortcut": lambda item, rng: str(int(item.data["string"].endswith("1"))),
    "ideal": lambda item, rng: str(item.data["gold"]),
}


async def flare(seed, *models, languages=("parity", "unmarked-reversal"), tests=20, longest=500, **options):
    sweep, rng = Sweep(languages=languages, shots=6, tests=tests, settings={"seed": seed}, **options), Random(seed)
    maps = sweep.symbol_maps(None)

    def answer(model, item):
        if item.data["length"] > longest:
            raise ContextOverflowError("It does not fit.")
        return FLARE_MODELS[model](item, rng)

    scripts = {f"m{n}": lambda item, texts, model=model: answer(model, item) for n, model in enumerate(models)}
    return await page_in_memory(flare_page, FLARE, sweep.items(maps), sweep.config, sweep.draws(maps), scripts)


@pytest.mark.quick_cases(models=[["coin", "coin"], ["shortcut"]])
@many_runs
@pytest.mark.parametrize("models", [["coin", "coin"], ["first"], ["associating"], ["shortcut"]], ids="-".join)
async def test_flare_claims_nothing_of_a_model_that_ignores_the_examples(models, runs):
    options = {"languages": ["parity"], "encodings": ["many-one", "one-one", "one-many-2"]}
    assert_rare([await flare(seed, *models, **options) for seed in range(runs)])


@many_runs
async def test_a_few_strings_recognize_no_language(runs):
    assert_rare([await flare(seed, "coin", tests=4) for seed in range(runs)])


async def test_an_ideal_learner_earns_every_claim_of_flare():
    page = await flare(0, "ideal", "coin", tests=30, encodings=["many-one"])
    assert claims_in(page) == {"above chance", "above the baselines", "recognized", "ahead"}


async def test_a_partly_answered_setting_beats_no_baseline(monkeypatch):
    def right_where_it_fits(item, rng):
        if item.data["encoding"] == "one-one" and item.data["length"] > 250:
            raise ContextOverflowError("It does not fit.")
        return str(item.data["gold"]) if item.data["encoding"] == "one-one" else "0"

    monkeypatch.setitem(FLARE_MODELS, "short", right_where_it_fits)
    page = await flare(0, "short", tests=60, encodings=["many-one", "one-one"], prompts=["immediate"])
    assert claims_in(page) == {"an effect"}
    assert page.findings[-2].headline.endswith("where both have an answer")


async def test_the_strings_that_fit_give_no_headline_and_no_figure_beside_the_papers():
    page = await flare(0, "ideal", longest=60, encodings=["many-one"])
    assert not [finding for finding in page.findings if re.search(r"\d\.\d\d|%", finding.headline)]
    tables = [block for block in page.blocks() if getattr(block, "name", "") in ("best", "settings")]
    cells = [tables[0].rows[0][2], tables[0].rows[-1][2], tables[1].rows[0][2]]
    assert [cell.number for cell in cells] == [None] * 3
    assert all(re.match(r"\d+ of \d+", cell.note) for cell in cells)


# Blackbird Language Matrices


def cue(puzzle, option):
    subject = puzzle["context"][-1].replace(" was ", " era ").partition(" era ")[0]
    is_future = re.search(r"\bsar(à|anno)\b", option)
    return option.startswith((f"{subject} is ", f"{subject} è ")), len(option) if is_future else 0


BLM_MODELS = {
    "coin": lambda puzzle, option, rng: rng.random(),
    "first": lambda puzzle, option, rng: 0,
    "associating": lambda puzzle, option, rng: hashed(option["text"]),
    "shortcut": lambda puzzle, option, rng: (cue(puzzle, option["text"]), rng.random()),
    "ideal": lambda puzzle, option, rng: option["kind"] == "correct",
}


async def blm(seed, *models, problems=("agreement", "causative"), languages=("en",), items=8, from_turn=0):
    """A model takes the option that it ranks highest, of those that it has not tried. Before `from_turn` it guesses."""
    design = blm_design.Design(Selection(problems, languages, items=items), dialogue=True, settings={"seed": seed})
    rng = Random(seed)

    def answer(model, puzzle, texts):
        left = {letter: o for letter, o in zip("ABCDEF", puzzle["options"], strict=False) if letter not in texts[1::2]}
        rank = BLM_MODELS[model if len(texts) // 2 >= from_turn else "coin"]
        return max(left, key=lambda letter: rank(puzzle, left[letter], rng))

    scripts = {f"m{n}": lambda item, texts, m=m: answer(m, item.data["content"], texts) for n, m in enumerate(models)}
    return await page_in_memory(blm_page, BLM, design.items(), design.config, design.draws, scripts)


@pytest.mark.quick_cases(models=[["coin", "coin"], ["shortcut"]])
@many_runs
@pytest.mark.parametrize("models", [["coin", "coin"], ["first"], ["associating"], ["shortcut"]], ids="-".join)
async def test_blm_claims_nothing_of_a_model_that_ignores_the_rules(models, runs):
    earned = ["above chance"] if models == ["shortcut"] else []
    assert_rare([await blm(seed, *models) for seed in range(runs)], earned)


@pytest.mark.parametrize(("model", "expected"), [("coin", 71), ("shortcut", 90)])
async def test_no_guesser_beats_the_chance_after_retries(model, expected):
    page = await blm(0, model, problems=None, languages=None, items=20)
    text = " ".join(page.findings[-1])
    reached = int(re.search(r"(\d+)% after hints", text)[1])
    stated = list(map(int, re.findall(r"(\d+)%", text.partition("would reach")[2])))
    assert reached == pytest.approx(expected, abs=5)
    assert reached <= max(stated) + 4
    assert stated[0] == pytest.approx(reached, abs=6)


async def test_kinds_that_a_shortcut_solves_are_named_and_left_out():
    _, finding, *_ = (await blm(0, "ideal")).findings
    assert finding.headline == "Above the shortcuts, leaving out 2 of 4 kinds that they solve"
    assert "causative, en, type I; causative, en, type III." in finding.detail
    assert (await blm(0, "ideal", problems=["causative"])).findings[
        1
    ].headline == "A shortcut solves every kind of puzzle"


async def test_an_ideal_learner_earns_every_claim_of_blm():
    assert claims_in(await blm(0, "ideal", "coin")) == {"above chance", "above the shortcuts", "ahead"}
    assert "later tries" in claims_in(await blm(0, "ideal", problems=["agreement"], items=30, from_turn=1))
