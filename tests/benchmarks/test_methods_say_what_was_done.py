"""The methods paragraphs and published figures, as the commands write them."""

import csv
import json
import shutil
from itertools import islice
from pathlib import Path

from commands import invoke
from hosted import SMOL
from huggingface_hub import hf_hub_download
from scripted import Scripted, Words

from fanshot.benchmarks.flare import LANGUAGES
from fanshot.benchmarks.flare.data import generate
from fanshot.engine import run_study

ONE_CELL = ["--languages", "first", "--prompts", "immediate", "--tests", 4]


def methods_of(folder, *command):
    invoke(*command, "--model", "scripted:toy", "--out", folder)
    return (folder / "report/text/methods.txt").read_text()


def test_flare_says_whose_wording_it_has_and_what_did_not_fit(tmp_path):
    options = ["--encodings", "many-one,one-many-5", "--max-model-len", 2000]
    methods = methods_of(tmp_path, "flare", *ONE_CELL, *options)
    assert "The wording was fanshot's own (“default”), and not the paper's." in methods
    assert "The paper caps its open models at 8,192 tokens" in methods
    assert "at 2,000 tokens. Of 8 prompts, 4 did not fit with room for the reply (in one-many-5)." in methods


def test_the_preset_gives_a_local_model_its_whole_context(tmp_path, capsys):
    model = tmp_path / "model"
    model.mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(SMOL, name), model)
    config = json.loads(Path(hf_hub_download(SMOL, "config.json")).read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 32_768}))
    (model / "model.safetensors").symlink_to(hf_hub_download(SMOL, "model.safetensors"))

    examples = list(islice(generate(LANGUAGES["first"], "train", 0), 300))
    for split in (tmp_path / "data/first", tmp_path / "data/first/datasets/test"):
        split.mkdir(parents=True)
        (split / "main.tok").write_text("".join(" ".join(example.symbols) + "\n" for example in examples))
        (split / "labels.txt").write_text("".join(f"{example.label}\n" for example in examples))

    options = ["--data", tmp_path / "data", "--encodings", "one-many-5", "--out", tmp_path / "run", "--dry-run"]
    invoke("flare", "--preset", "paper", "--model", f"hf:{model}", *ONE_CELL, *options)
    plan = capsys.readouterr().out
    assert "Requests to make" in plan
    assert "overflow" not in plan


def test_blm_sets_the_published_agreement_beside_its_own_answer_set_and_prompt(tmp_path):
    options = ["--problems", "agreement", "--languages", "it", "--answers", "paper,appendix", "--items", 2]
    methods = methods_of(tmp_path, "blm", *options)
    with (tmp_path / "report/tables/accuracy-1.csv").open(encoding="utf-8-sig") as table:
        published = {row["Puzzles"]: row["Reference Published note"] for row in csv.DictReader(table)}
    assert {kind: note for kind, note in published.items() if note} == {
        "agreement, it, appendix, type I": "6 of 6",
        "agreement, it, appendix, type III": "2 of 6",
    }
    assert "The wording was fanshot's own (“default”), and not the paper's." in methods
    assert "a prompt that asks for the reply in Italian" in methods
    assert "The “default” wording is in English, and does not ask for Italian." in methods


def test_equivalence_gives_the_papers_criterion(tmp_path):
    methods = methods_of(tmp_path, "equivalence", "--conditions", "random", "--instances", 1, "--trials", 4)
    assert "The paper's criterion is that a model answers all A→B and A→C questions rightly" in methods
    assert "The wording was fanshot's own (“default”), and not the paper's." in methods
    assert "neither their criterion" not in (tmp_path / "report/index.html").read_text()


def test_equivalence_names_each_departure_from_the_papers_design(tmp_path):
    options = ["--conditions", "random", "--instances", 1, "--trials", 4, "--structure", "linear"]
    methods = methods_of(tmp_path, "equivalence", *options)
    assert "This departs from the paper, which teaches A→B and A→C and gives twenty trials." in methods


def test_blm_describes_only_the_problems_that_ran_and_counts_unreadable_replies(tmp_path):
    methods = methods_of(tmp_path, "blm", "--problems", "mixed", "--types", "I", "--items", 2)
    assert "have a noun as their subject" in methods
    assert "tenses" not in methods
    assert "type II" not in methods
    assert "2 of 2 replies are unreadable, and count as wrong." in (tmp_path / "report/index.html").read_text()


def test_flare_says_when_no_tokenizer_counted_the_tokens_of_a_symbol(tmp_path):
    options = {"languages": ["first"], "encodings": ["one-one"], "prompts": ["immediate"], "tests": 2}
    for name, tokenizer in {"counted": Words(), "assumed": None}.items():
        model = Scripted()
        model.tokenizer = tokenizer
        run_study(model, "flare", out=tmp_path / name, **options)
        invoke("report", tmp_path / name)
        methods = (tmp_path / name / "report/text/methods.txt").read_text()
        assert ("not checked to be one token each" in methods) == (tokenizer is None)
