"""`fanshot lm-eval`: lm-eval's own files, resuming after a kill, and hosted models."""

import json
import signal

import harness
import pytest
from commands import fanshot, start, wait_until
from hosted import PLAIN, bodies

from fanshot import open_run
from fanshot.engine.store.journal import Journal, Kind


def command(model, folder, *words, own=()):
    tasks = folder / "tasks"
    if not tasks.exists():
        harness.write_tasks(tasks)
    files = ["--include_path", tasks, "--log_samples", "--output_path", folder / "results"]
    return ["lm-eval", "--model", model, "--out", folder / "run", *own, "--", *files, *words]


def replies_in(folder, task):
    [path] = (folder / "results").glob(f"*/samples_{task}_*.jsonl")
    return [json.loads(line)["resps"][0] for line in path.read_text().splitlines()]


@pytest.mark.slow
def test_a_killed_evaluation_ends_with_the_same_results_and_repeats_no_request(tiny, tmp_path):
    model = tiny()
    words = ["--tasks", "writing", "--gen_kwargs", '{"max_gen_toks": 300, "until": ["never"]}']
    killed = command(f"hf:{model}", tmp_path / "killed", *words, own=["--concurrency", 1])
    journal = tmp_path / "killed/run/journal"

    process = start(*killed)
    wait_until(lambda: Journal(journal).count(Kind.REPLY) or process.poll() is not None)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert 0 < Journal(journal).count(Kind.REPLY) < 6

    assert "exact_match" in fanshot(*killed).stdout
    stored = sum(len(batch) for batch in _all_batches(journal) if batch.schema.metadata[b"kind"] == b"reply")
    assert stored == 6

    from fanshot import load
    from fanshot.benchmarks.lm_eval import FanshotLM

    whole = FanshotLM(load(f"hf:{model}"), out=tmp_path / "whole", progress=False)
    expected = harness.evaluate(whole, tmp_path / "killed/tasks", ["writing"], gen_kwargs=json.loads(words[-1]))
    assert replies_in(tmp_path / "killed", "writing") == [each["resps"][0] for each in expected["samples"]["writing"]]


def _all_batches(journal):
    from fanshot.engine.store.frames import scan_frames

    for segment in journal.glob("*.journal"):
        for frame in scan_frames(segment):
            yield frame.batch


@pytest.mark.exhaustive
def test_a_hosted_model_generates_within_a_budget(server, tmp_path):
    server.rules.answer = lambda turns: "honey\n\nQ: What else?"
    words = ["--tasks", "writing", "--apply_chat_template", "--system_instruction", "Be brief."]
    stopped = fanshot(*command(PLAIN, tmp_path, *words, own=["--price", "1,1,2", "--budget", 1e-6]), code=3)
    assert "with a higher --budget" in stopped.stderr
    assert not (tmp_path / "results").exists()

    fanshot(*command(PLAIN, tmp_path, *words, own=["--budget", 1]))
    assert replies_in(tmp_path, "writing") == [["honey"]] * 6
    roles = [message["role"] for message in bodies(server)[-1]["messages"]]
    assert roles == ["system", "user", "assistant", "user", "assistant", "user"]
    assert 0 < open_run(tmp_path / "run").status()["spent_usd"] < 1


@pytest.mark.slow
def test_a_hosted_model_has_no_log_likelihoods(server, tmp_path):
    assert "needs log-likelihoods" in fanshot(*command(PLAIN, tmp_path, "--tasks", "letters"), code=2).stderr
    assert not server.calls
