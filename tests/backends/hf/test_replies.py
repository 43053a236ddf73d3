"""From the tokens that a local model writes to a row. The model is made to write what each test needs."""

import shutil
from datetime import date

import pytest
import torch
from models import Reference, Watched, save_tiny, tokens
from scripted import items_of, run_study
from transformers import AutoTokenizer

from fanshot.backends import load
from fanshot.backends.hf.sampler import Sampler
from fanshot.engine.study import ONE_REPLY

SPECIAL = ["<think>", "</think>", "<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|tool|>"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = save_tiny(tmp_path_factory.mktemp("special"), model_type="llama")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": SPECIAL})
    weights = Reference(folder).model
    weights.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    weights.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def saying(model, monkeypatch, tmp_path):
    choose = Sampler.choose

    async def saying(text, options=None, **settings):
        script = AutoTokenizer.from_pretrained(model).encode(text + "<|im_end|>")

        def scripted(sampler, sequences, logits):
            wanted = torch.tensor([script[len(sequence.output)] for sequence in sequences])
            return choose(sampler, sequences, torch.nn.functional.one_hot(wanted, logits.shape[1]).float())

        monkeypatch.setattr(Sampler, "choose", scripted)
        backend = load(f"hf:{model}", **options or {})
        [row] = await run_study(tmp_path / "run", ONE_REPLY, items_of(["Hi"], **settings), backend)
        return row

    return saying


@pytest.mark.parametrize(
    "text",
    [
        "<think>\nIt is A.\n</think>\n\nB",
        "<|channel|>analysis<|message|>It is A.<|end|><|start|>assistant<|channel|>final<|message|>B",
    ],
)
async def test_reasoning_in_special_tokens_is_split_off(saying, text):
    row = await saying(text)
    assert (row["status"], row["text"], row["reasoning"]) == ("ok", "B", "It is A.")


async def test_a_stop_string_applies_only_to_the_answer(saying):
    row = await saying("<think>One.\n\nTwo.</think>\n\nB\n\nMore and more.", stop="\n\n")
    assert (row["text"], row["reasoning"], row["finish_reason"]) == ("B", "One.\n\nTwo.", "stop")


async def test_a_special_token_can_be_a_stop_string(saying):
    row = await saying("Yes<|tool|> and more", stop=["<|tool|>", "1", "2", "3", "4"])
    assert (row["text"], row["output_tokens"]) == ("Yes", 4)


async def test_reasoning_that_fills_the_limit_is_unusable(saying):
    row = await saying("<think>It is A, or so it seems.</think>B", max_tokens=6)
    assert (row["status"], row["text"], row["reasoning"]) == ("unusable", "", "It is")


async def test_with_no_limit_a_reply_runs_to_its_end_if_the_context_allows(saying):
    cut = await saying(" a" * 900, {"max_model_len": 100})
    assert (cut["status"], cut["prompt_tokens"] + cut["output_tokens"]) == ("unusable", 100)
    whole = await saying(" a" * 900)
    assert (whole["status"], whole["text"], whole["key"]) == ("ok", " a" * 900, cut["key"])


async def test_a_reply_that_outgrows_its_room_is_still_exact(tiny, monkeypatch, tmp_path):
    monkeypatch.setattr("fanshot.backends.hf.admission._FIRST_RESERVED_TOKENS", 4)
    watched = Watched(tiny(), max_model_len=150)
    prompts = [watched.backend.tokenizer.decode(tokens(30, "shared")[:20]) + f" {n}" for n in range(4)]
    rows = await run_study(tmp_path, ONE_REPLY, items_of(prompts), watched.backend)
    assert max(row["output_tokens"] for row in rows) > 32
    assert Reference(tiny()).error(watched) < 1e-4


async def test_a_run_keeps_the_date_on_which_it_began(tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "model")
    (folder / "chat_template.jinja").write_text("{{ strftime_now('%Y-%m-%d') }} {{ messages[0].content }}")
    watched, manifest = Watched(folder), tmp_path / "run/run.json"
    await run_study(tmp_path / "run", ONE_REPLY, items_of("a", max_tokens=1), watched.backend)
    manifest.write_text(manifest.read_text().replace(str(date.today()), "2020-02-03"))
    await run_study(tmp_path / "run", ONE_REPLY, items_of("ab", max_tokens=1), watched.backend)
    assert list(map(watched.backend.tokenizer.decode, watched.logits)) == [f"{date.today()} a", "2020-02-03 b"]


async def test_a_closing_tag_alone_divides_nothing(saying):
    row = await saying("Repeat: a</think>b")
    assert (row["text"].replace("</think>", ""), row["reasoning"]) == ("Repeat: ab", None)
