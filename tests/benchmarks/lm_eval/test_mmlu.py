"""`fanshot run` with MMLU's wording gives what lm-eval gives on its own tasks for MMLU."""

import json
import os
from pathlib import Path

import harness
import pandas as pd
import pytest

from fanshot import load, open_run, run_prompts

pytestmark = pytest.mark.slow

MMLU = Path(os.environ.get("MMLU", Path(__file__).parents[4] / "shared/data/mmlu"))
SYSTEM = "The following are multiple choice questions (with answers) about {topic}."
TEMPLATE = "{question}\nA. {choices[0]}\nB. {choices[1]}\nC. {choices[2]}\nD. {choices[3]}\nAnswer:"


@pytest.fixture
def splits():
    if not MMLU.is_dir():
        pytest.skip("MMLU's dev.jsonl and test.jsonl are not here; MMLU names their folder.")
    frames = {split: pd.read_json(MMLU / f"{split}.jsonl", lines=True, dtype=False) for split in ("dev", "test")}
    return {split: frame.assign(topic=frame["subject"].str.replace("_", " ")) for split, frame in frames.items()}


def write_task(subject, splits, folder):
    """Write lm-eval's task for a subject, with local data."""
    import lm_eval.tasks

    files = {split: str(folder / f"{subject}-{split}.jsonl") for split in splits}
    for split, frame in splits.items():
        frame[frame["subject"] == subject].to_json(files[split], orient="records", lines=True)
    original = Path(lm_eval.tasks.__file__).parent / f"mmlu/default/mmlu_{subject}.yaml"
    data = {"data_files": files, "cache_dir": str(folder / "cache")}
    task = {"include": str(original), "task": subject, "dataset_path": "json", "dataset_name": None}
    (folder / f"{subject}.yaml").write_text(json.dumps({**task, "tag": [], "dataset_kwargs": data}))


@pytest.mark.parametrize("chat", [False, True])
def test_each_subject_has_lm_evals_accuracy(splits, tmp_path, chat):
    from lm_eval.models.huggingface import HFLM

    test = splits["test"]
    corpus = [SYSTEM, TEMPLATE, "[user] [assistant] [system]", *test["question"], *test["choices"].explode()]
    model = str(harness.save_sentencepiece_model(tmp_path / "model", corpus, vocabulary=2000, context=8192))
    subjects = test["subject"].unique().tolist()
    for subject in subjects:
        write_task(subject, splits, tmp_path)
    theirs = harness.evaluate(HFLM(model, device="cpu"), tmp_path, subjects, num_fewshot=5, apply_chat_template=chat)

    wording = {"system": SYSTEM, "template": TEMPLATE, "choices": "A,B,C,D", "gold": "answer"}
    examples = {"examples": splits["dev"], "shots": 5, "group_by": "subject"}
    if chat:  # lm-eval leaves the blank line after the description in the system message.
        wording["system"] += "\n\n"
    run_prompts(load(f"hf:{model}", raw=not chat), test, out=tmp_path / "run", progress=False, **wording, **examples)

    [cell] = open_run(tmp_path / "run").status()["cells"]
    ours = {group["group"]: group["accuracy"] for group in cell["groups"]}
    assert ours == pytest.approx({subject: theirs["results"][subject]["acc,none"] for subject in subjects})
