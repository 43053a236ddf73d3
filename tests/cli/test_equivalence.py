import json
from random import Random

from commands import fanshot, fanshot_json, refusal, start, wait_until
from learners import Learner
from scripted import essence, rows_in, run_study

from fanshot.benchmarks.equivalence.conversation import STUDY
from fanshot.benchmarks.equivalence.design import Design
from fanshot.benchmarks.equivalence.experiment import Experiment
from fanshot.engine.store.journal import Journal, Kind


async def test_a_run_killed_in_mid_conversation_has_the_same_transcripts_and_repeats_no_stored_turn(tmp_path):
    out = tmp_path / "killed"
    commands = [
        ["equivalence", "--model", "learner:forward-only", "--conditions", "random", "--instances", 5, "--out", out]
    ]
    commands += [["resume", out]] * 2
    for number, command in enumerate(commands):
        log, stored = tmp_path / f"{number}.log", Journal(out / "journal")
        if number < 2:
            assert not stored.count(Kind.FINISHED)
            process = start(*command, env={"SCRIPTED_LOG": str(log), "SCRIPTED_DELAY": "0.03"})
            wait_until(lambda: log.exists() and len(log.read_text().split()) > 25)  # noqa: B023
            process.kill()
            process.communicate()
        else:
            assert stored.count(Kind.REPLY) >= 30
            shown = fanshot(*command, env={"SCRIPTED_LOG": str(log)}).stdout
        assert not any(stored.has(Kind.REPLY, bytes.fromhex(key)) for key in log.read_text().split() if len(key) == 64)

    items = list(Experiment(Design(), conditions=["random"], instances=5).items(None))
    whole = await run_study(tmp_path / "whole", STUDY, items, Learner("forward-only"))
    assert essence(rows_in(out)) == essence(whole)
    assert [row["question"] for row in rows_in(out)] == [row["question"] for row in whole]
    assert ["random", "5/5", "0.3", "learners", "1.00"] in [line.split()[:5] for line in shown.splitlines()]
    assert (out / "report/figures/learning-curve.svg").is_file()


def test_own_words_and_vectors_are_needed_only_once(tmp_path):
    words, vectors, out = tmp_path / "words.txt", tmp_path / "vectors.json", tmp_path / "run"
    words.write_text("<b>Fruit: fig, plum, pear\n$Tools$: saw, axe, awl\nTrees: oak, elm, ash")
    names = ["fig", "plum", "pear", "saw", "axe", "awl", "oak", "elm", "ash"]
    vectors.write_text(json.dumps({name: Random(name).sample(range(9), 3) for name in names}))
    options = ["--words", words, "--embeddings", vectors, "--instances", 2, "--controls", "no-training", "--out", out]
    summary = fanshot_json("equivalence", "--model", "learner:ideal", *options)
    assert [(group["condition"], group["control"], group["finished"]) for group in summary["conditions"]] == [
        (condition, control, 2) for condition in ("categories", "distance") for control in (None, "no-training")
    ]
    assert summary["conditions"][0]["tested"] == {
        "learners": {"instances": 2, "identity": 1, "symmetry": 1, "transitivity": 1}
    }
    assert {row["sample"] for row in rows_in(out)} <= set(names)
    words.unlink()
    vectors.unlink()
    assert fanshot_json("resume", out)["conditions"] == summary["conditions"]
    assert "&lt;b&gt;Fruit" in (out / "report/figures/words-1.svg").read_text()


def test_a_plan_and_a_mistake_call_no_embedding_model(tmp_path, server):
    command = [
        "equivalence",
        "--embeddings",
        "openai:text-embedding-3-small",
        "--instances",
        1,
        "--out",
        tmp_path / "run",
    ]
    [plan] = fanshot_json(*command, "--model", "learner:ideal", "--dry-run")["models"]
    assert (plan["items"], plan["requests"], plan["depth"]) == (5, 260, 22)
    assert "Unknown backend" in refusal(*command, "--model", "nobody:ideal")
    assert (server.calls, list(tmp_path.iterdir())) == ([], [])
