"""The rules in a checkpoint's generation settings are applied as transformers applies them, or refused by name."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM

from fanshot.backends import load
from fanshot.backends.migrations import history_of
from fanshot.engine import Reply, Request, run_prompts

PROMPT = "Once upon a time"


def with_settings(model, folder, file, settings):
    shutil.copytree(model, folder)
    (folder / "generation_config.json").unlink()
    earlier = json.loads((model / file).read_text())
    (folder / file).write_text(json.dumps(earlier | settings))
    return folder


def generated(folder, prompt):
    model = AutoModelForCausalLM.from_pretrained(folder)
    return model.generate(torch.tensor([prompt]), max_new_tokens=8, do_sample=False)[0, len(prompt) :].tolist()


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_banned_tokens_stay_out_of_a_reply(tiny, tmp_path, file):
    prompt = load(f"hf:{tiny()}").tokenizer.prompt_tokens(Request(PROMPT).messages)
    free = generated(tiny(), prompt)
    banned = {"suppress_tokens": free[:1], "bad_words_ids": [[token] for token in free[1:]]}
    folder = with_settings(tiny(), tmp_path / "model", file, banned)
    model = load(f"hf:{folder}")
    [row] = run_prompts(model, [PROMPT], max_tokens=8, out=tmp_path / "run", progress=False).to_pylist()
    assert row["text"] == model.tokenizer.decode(generated(folder, prompt))
    assert row["text"] != model.tokenizer.decode(free)


@pytest.mark.parametrize(
    ("name", "value"), [("forced_bos_token_id", 0), ("bad_words_ids", [[7, 8]]), ("no_repeat_ngram_size", 2)]
)
def test_a_rule_that_is_not_applied_is_named_and_spares_scoring(tiny, tmp_path, name, value):
    settings = {name: value, "min_length": 0, "begin_suppress_tokens": None}
    model = load(f"hf:{with_settings(tiny(), tmp_path / 'model', 'generation_config.json', settings)}")
    requests = [Request(PROMPT, max_tokens=2), Request(PROMPT, choices=["a", "b"])]
    written, scored = run_prompts(model, requests, out=tmp_path / "run", progress=False).to_pylist()
    assert (written["status"], scored["status"]) == ("error", "ok")
    assert f"generation_config.json sets {name}" in written["error"]


@pytest.mark.parametrize("as_list", [True, False])
def test_stop_strings_end_a_reply_and_rules_that_do_nothing_are_no_error(tiny, tmp_path, as_list):
    [free] = run_prompts(load(f"hf:{tiny()}"), [PROMPT], max_tokens=8, out=tmp_path / "free")["text"].to_pylist()
    stop = free[-3:]
    settings = {"stop_strings": [stop] if as_list else stop, "min_length": 1, "forced_eos_token_id": 0}
    model = load(f"hf:{with_settings(tiny(), tmp_path / 'model', 'generation_config.json', settings)}")
    [row] = run_prompts(model, [PROMPT], max_tokens=8, stop="never", out=tmp_path / "run").to_pylist()
    assert (row["status"], row["finish_reason"], row["text"]) == ("ok", "stop", free[: free.index(stop)])
    assert history_of(model).wrong_in_format_2(Request(PROMPT), Reply(free, "length"))
    assert not history_of(model).wrong_in_format_2(Request(PROMPT), Reply(row["text"], "stop"))
