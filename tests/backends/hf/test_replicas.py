"""`hf:` on several devices, with a real process for each of two replicas on the CPU."""

import asyncio
import os
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
from commands import fanshot_json, finish, start, wait_until, write_prompts
from models import call_of, tokens
from scripted import essence, items_of, rows_in, run_study

from fanshot.backends import load
from fanshot.engine import FatalError, RequestError, UsageError
from fanshot.engine.study import ONE_REPLY

ENDLESS = {"max_tokens": 4000, "logit_bias": {"7": 100}}
UNGUARDED_SCRIPT = """
import asyncio, os, sys, time
import fanshot

print("It has begun.", flush=True)
model = fanshot.load(sys.argv[1], device="cpu,cpu")

async def notebook_cell(out):
    print(*fanshot.run_prompts(model, ["a", "b"], max_tokens=2, out=out, progress=False)["status"], flush=True)

asyncio.run(notebook_cell("first"))
asyncio.run(notebook_cell("second"))
if os.fork():  # The fork keeps the replicas' sockets open.
    print("It has forked.", flush=True)
sys.stdin.read()
os._exit(0)
"""


def replicas_of(pid=None):
    found = []
    for child in psutil.Process(pid).children():
        if lives(child) and "fanshot.backends.hf.processes.server" in child.cmdline():
            found.append(child)
    return found


def lives(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def wait_until_idle(processes):
    """Return the number of half seconds in which the processes still computed."""
    for busy_periods in range(100):
        before = sum(process.cpu_times().user for process in processes)
        await asyncio.sleep(0.5)
        if sum(process.cpu_times().user for process in processes) - before < 0.03:
            return busy_periods
    raise AssertionError("They are still computing.")


@pytest.mark.exhaustive
async def test_replicas_compute_each_prefix_once_and_give_the_rows_of_one(tiny, tmp_path):
    prompts = [f"{f'set {group} of words ' * 30}{n}" for n in range(5) for group in range(4)]
    items = items_of(prompts, max_tokens=4, temperature=1)
    one = await run_study(tmp_path / "one", ONE_REPLY, items, load(f"hf:{tiny()}", device="cpu"))
    two = await run_study(tmp_path / "two", ONE_REPLY, items, load(f"hf:{tiny()}", device="cpu, cpu"))
    assert essence(one) == essence(two)
    assert sum(row["cached_tokens"] < 100 for row in two) == 4
    assert {row["prefix_sharing"] for row in two} == {"tuned attention"}
    assert not replicas_of()


async def test_calls_can_fail_or_be_cancelled_and_a_dead_replica_is_one_error(tiny, caplog):
    backend = load(f"hf:{tiny()}", device="cpu,cpu", memory_gib=0.25)
    await backend.start()
    try:
        first, second = replicas_of()
        assert backend.cache_tokens() > 100_000
        with pytest.raises(RequestError, match="token 9999"):
            await backend.complete(call_of([9999]))
        scored = replace(call_of(tokens(9, 0), choices=["a", "b"]), choice_tokens=[[5], [6, 7]])
        assert len((await backend.complete(scored)).logprobs) == 2

        def endless_calls():
            return [asyncio.create_task(backend.complete(call_of(tokens(9, n), **ENDLESS))) for n in range(40)]

        calls = endless_calls()
        await asyncio.sleep(0.3)
        assert all(call.cancel() for call in calls)
        assert await wait_until_idle([first, second]) < 5
        assert (await backend.complete(call_of(tokens(9, 0), max_tokens=1))).output_tokens == 1

        calls = endless_calls()
        await asyncio.sleep(0.1)
        second.kill()
        errors = await asyncio.gather(*calls, backend.complete(call_of([5], **ENDLESS)), return_exceptions=True)
        message = "The model's process for cpu was killed, perhaps because main memory ran out."
        assert {(type(error), str(error)) for error in errors} == {(FatalError, message)}
    finally:
        await backend.close()
    assert not lives(first)
    assert not [record for record in caplog.records if record.levelname != "INFO"]


async def test_a_start_that_is_cancelled_leaves_no_process(tiny):
    backend = load(f"hf:{tiny()}", device="cpu,cpu")
    starting = asyncio.create_task(backend.start())
    await asyncio.sleep(0.1)
    replicas = replicas_of()
    starting.cancel()
    await backend.close()
    assert [lives(replica) for replica in replicas] == [False, False]


@pytest.mark.exhaustive
async def test_a_replicas_own_error_and_warnings_reach_the_user_once(tiny, caplog):
    with pytest.raises(UsageError, match="raise --memory"):
        await (too_small := load(f"hf:{tiny()}", device="cpu,cpu", memory_gib=1e-9)).start()
    await too_small.close()

    too_large = load(f"hf:{tiny()}", device="cpu,cpu", memory_gib=1e7)
    await too_large.start()
    await too_large.close()
    assert caplog.text.count("The memory budget is not free") == 1


@pytest.mark.exhaustive
def test_a_script_needs_no_guard_and_its_replicas_die_with_it(tiny, tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, "script.py", f"hf:{tiny()}"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as script:
        lines = [script.stdout.readline().strip() for _ in range(4)]
        replicas = replicas_of(script.pid)
        script.kill()
        assert (lines, len(replicas)) == (["It has begun.", "ok ok", "ok ok", "It has forked."], 2)
        wait_until(lambda: not any(map(lives, replicas)), 20)


@pytest.mark.exhaustive
@pytest.mark.parametrize("ending", ["Ctrl-C", "a crash"])
def test_the_command_keeps_what_is_finished_and_resumes(tiny, tmp_path, ending):
    prompts = write_prompts(tmp_path / "in.jsonl", [f"Prompt {n}" for n in range(60)])
    command = ["run", prompts, "--model", f"hf:{tiny()}", "--out", tmp_path / "run", "--max-tokens", 40]
    process = start(*command, "--device", "cpu,cpu", "--concurrency", 2, start_new_session=True)
    wait_until(lambda: sum(path.stat().st_size for path in tmp_path.glob("run/journal/*")) > 10_000)
    replicas = replicas_of(process.pid)
    if ending == "Ctrl-C":
        os.killpg(process.pid, signal.SIGINT)
        errors = finish(process, 130).stderr
    else:
        replicas[0].terminate()
        errors = finish(process, 3).stderr
        assert errors.count("The model's process for cpu was ended by signal 15") == 1

    assert "Traceback" not in errors
    assert [lives(replica) for replica in replicas] == [False, False]
    assert {row["status"] for row in rows_in(tmp_path / "run")} == {"ok", "pending"}
    assert fanshot_json("resume", tmp_path / "run", "--device", "cpu", "--concurrency", 60)["ok"] == 60
