"""fanshot as lm-eval's model gives what lm-eval's own `hf` model gives."""

import harness
import pytest
from harness import assert_same_evaluation, evaluate
from models import SMOL

from fanshot import UsageError, load, open_run

CHAT = {"apply_chat_template": True, "fewshot_as_multiturn": True}
ONE_TURN = {"apply_chat_template": True, "fewshot_as_multiturn": False, "system_instruction": "Be brief."}


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    return harness.write_tasks(tmp_path_factory.mktemp("tasks"))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return str(harness.save_sentencepiece_model(tmp_path_factory.mktemp("llama")))


def fanshot_lm(name, out, model_args=None):
    from fanshot.benchmarks.lm_eval import FanshotLM

    return FanshotLM(load(f"hf:{name}", dtype="float32"), out=out, model_args=model_args, progress=False)


def compare(name, tasks, out, model_args, options):
    from lm_eval.models.huggingface import HFLM

    theirs = evaluate(HFLM(name, device="cpu", dtype="float32", **model_args), tasks, **options)
    assert_same_evaluation(evaluate(fanshot_lm(name, out, model_args), tasks, **options), theirs)
    return theirs


@pytest.mark.quick_cases(options=[CHAT])
@pytest.mark.parametrize(
    ("model_args", "options"),
    [({}, {}), ({}, CHAT), ({"add_bos_token": False, "prefix_token_id": 0, "max_length": 200}, ONE_TURN)],
)
def test_a_sentencepiece_model_agrees(llama, tasks, tmp_path, model_args, options):
    compare(llama, tasks, tmp_path, model_args, options)
    ids = open_run(tmp_path).results()["id"].to_pylist()
    assert {"loglikelihood/letters/0", "generation/writing/5", "rolling/rolling/2/2"} <= set(ids)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "model_args", "options"),
    [
        (SMOL, {"max_length": 200}, {}),
        (SMOL, {"max_length": 200}, CHAT),
        (SMOL, {"add_bos_token": True}, ONE_TURN),
        ("openai-community/gpt2", {"max_length": 200}, {}),
    ],
)
def test_real_models_agree(tasks, tmp_path, name, model_args, options):
    theirs = compare(name, tasks, tmp_path, model_args, options)
    if not options:  # With no chat template, the model goes on counting, so some continuations are greedy.
        assert {sample["acc"] for sample in theirs["samples"]["last_word"]} == {0, 1}


@pytest.mark.exhaustive
def test_a_repeated_evaluation_loads_no_weights_and_keeps_its_results(llama, tasks, tmp_path, monkeypatch):
    first = evaluate(fanshot_lm(llama, tmp_path), tasks, harness.TASKS)
    draws = first["samples"]["drawing"][0]["resps"][0]
    assert len(set(draws)) == 3

    other_seed = evaluate(fanshot_lm(llama, tmp_path / "other"), tasks, ["drawing"], torch_random_seed=7)
    assert other_seed["samples"]["drawing"][0]["resps"][0] != draws

    monkeypatch.delattr("fanshot.backends.hf.backend.TransformersBackend._load_replica")
    assert_same_evaluation(evaluate(fanshot_lm(llama, tmp_path), tasks, harness.TASKS), first)
    assert open_run(tmp_path).status()["earlier_results"] == []


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        (
            "letters",
            {"system_instruction": "It is long. " * 99},
            r"Document 0 of letters .* takes \d+ tokens, and the model takes 256",
        ),
        ("writing", {"gen_kwargs": "max_gen_toks=250"}, "its reply may have 250, and the model takes 256"),
        ("writing", {"gen_kwargs": "num_beams=4"}, "cannot apply the generation argument num_beams=4"),
    ],
)
def test_what_would_give_other_numbers_is_refused_before_any_work(llama, tasks, tmp_path, task, options, cause):
    with pytest.raises(UsageError, match=cause):
        evaluate(fanshot_lm(llama, tmp_path / "run"), tasks, [task], **options)
    assert not (tmp_path / "run").exists()
