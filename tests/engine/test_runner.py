import asyncio

import pytest
from hosted import HAIKU, LUNA, MINI, job_of, short, statuses
from scripted import Scripted, items_of, rows_in

from fanshot.engine import BudgetError, UsageError
from fanshot.engine.backend import ModelSpec
from fanshot.engine.items.table import ItemTable
from fanshot.engine.options import RunOptions
from fanshot.engine.runner import Runner
from fanshot.engine.spec import Job, RunSpec
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.study import ONE_REPLY


def local(backend, prompts, label=None, **options):
    model_spec = ModelSpec(label=label or backend.identity["name"], backend="scripted", arguments={})
    return Job(model_spec, backend, ItemTable.build(lambda: items_of(prompts)), **options)


def spec_of(folder, *jobs, **options):
    return RunSpec(RunFolder(folder), ONE_REPLY, jobs, options=RunOptions(**options))


async def test_local_models_load_once_and_one_at_a_time(tmp_path):
    first, second, events = Scripted("first"), Scripted("second"), []
    for backend in (first, second):
        backend._note = lambda event, name=backend.identity["name"]: events.append((name, event))
    await Runner().run(
        [
            spec_of(
                tmp_path / "a",
                local(first, "a"),
                local(second, "a"),
                local(first, "j", "judge", depends_on=["first", "second"]),
            ),
            spec_of(tmp_path / "b", local(first, "b"), local(second, "b")),
        ]
    )
    assert [event for event in events if event[1] in ("start", "close")] == [
        (name, event) for name in ("second", "first") for event in ("start", "close")
    ]
    assert [statuses(rows_in(tmp_path / name)) for name in "ab"] == [{"ok": 3}, {"ok": 2}]


async def test_hosted_models_and_a_local_one_run_side_by_side(server, tmp_path):
    jobs = [job_of(LUNA, short(1), route="live"), job_of(HAIKU, short(1), route="live"), local(Scripted(), "ab")]
    everyone = asyncio.Barrier(4)  # No call ends before all have begun.
    for job in jobs:

        async def complete(call, answer=job.backend.complete):
            await asyncio.wait_for(everyone.wait(), 60)
            return await answer(call)

        job.backend.complete = complete
    await Runner().run([spec_of(tmp_path, *jobs)])
    assert statuses(rows_in(tmp_path)) == {"ok": 4}


async def test_one_hosted_model_under_two_labels_is_paid_once(server, tmp_path):
    jobs = [job_of(LUNA, short(5), route="live") for _ in range(2)]
    jobs[1].model_spec.label = "again"
    await Runner().run([spec_of(tmp_path, *jobs)])
    assert (statuses(rows_in(tmp_path)), len(server.charges)) == ({"ok": 10}, 5)


async def test_studies_share_the_providers_queue(server, tmp_path):
    server.rules.queue_tokens, server.rules.batch_seconds = 100, 0.3
    await Runner().run([spec_of(tmp_path / name, job_of(MINI, short(12), route="batch")) for name in "abc"])
    assert [statuses(rows_in(tmp_path / name)) for name in "abc"] == [{"ok": 12}] * 3
    assert (len(server.charges), len(server.batches) < 15) == (36, True)


async def test_a_spent_budget_stops_only_its_own_study(server, tmp_path):
    poor = spec_of(tmp_path / "poor", job_of(LUNA, short(9)), local(Scripted(), "abc"), budget_usd=0)
    with pytest.raises(BudgetError):
        await Runner().run([poor, spec_of(tmp_path / "rich", job_of(LUNA, short(9)))])
    assert statuses(rows_in(tmp_path / "poor")) == {"pending": 9, "ok": 3}
    assert statuses(rows_in(tmp_path / "rich")) == {"ok": 9}


async def test_a_bad_key_stops_every_model_at_once(server, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "wrong")
    backend = Scripted()
    with pytest.raises(UsageError, match="key was refused"):
        await Runner().run([spec_of(tmp_path, local(backend, ["a", "HANG"]), job_of(HAIKU, short(1), route="live"))])
    assert [row["status"] for row in rows_in(tmp_path)][1:] == ["pending"] * 2
    assert backend.events[-1] == "close"
