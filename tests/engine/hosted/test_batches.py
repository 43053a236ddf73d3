import asyncio
import json
from unittest import mock

import pytest
from hosted import (
    AZURE_BATCH,
    BATCHING,
    EVERY_BATCH_API,
    GEMINI,
    GROQ,
    HAIKU,
    LUNA,
    MINI,
    PRO,
    ROUTED_HAIKU,
    TOGETHER,
    assert_answered_once,
    grouped,
    job_of,
    run,
    short,
    statuses,
    summary_of,
)
from scripted import items_of, rows_in
from standin import Canned

from fanshot.backends.api.providers.anthropic import AnthropicBatches
from fanshot.backends.api.providers.gemini import GeminiBatches
from fanshot.backends.api.providers.openai import OpenAIBatches
from fanshot.engine import UsageError
from fanshot.engine.errors import FatalError
from fanshot.engine.hosted.batch import stages as lifecycle
from fanshot.engine.hosted.batch.spool import Spool
from fanshot.engine.item_queue import ItemQueue
from fanshot.engine.runner import Runner
from fanshot.engine.spec import RunSpec
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.store.frames import scan_frames
from fanshot.engine.study import ONE_REPLY

OF_ANY_LENGTH = [name for name in EVERY_BATCH_API if name != PRO]


def sizes(server):
    return [batch.size for batch in server.batches]


def limit_batches(monkeypatch, name, value):
    for service in (OpenAIBatches, AnthropicBatches, GeminiBatches):
        monkeypatch.setattr(service, name, value)


async def cancel(folder, name, items, *, forget=False):
    await Runner().cancel(RunSpec(RunFolder(folder), ONE_REPLY, [job_of(name, items)]), forget=forget)


@pytest.mark.parametrize("name", BATCHING)
async def test_a_key_in_an_open_batch_is_not_sent_again_by_any_route(server, tmp_path, name):
    server.rules.hold = True
    assert statuses(await run(tmp_path, name, short(4), route="batch", wait=False)) == {"pending": 4}
    assert statuses(await run(tmp_path, name, short(6), route="live", wait=False)) == {"pending": 4, "ok": 2}
    server.rules.hold = False
    await run(tmp_path, name, short(6), route="live")
    assert sizes(server) == [4]
    assert_answered_once(tmp_path, server, short(6))


@pytest.mark.quick_cases(name=BATCHING)
@pytest.mark.parametrize("name", OF_ANY_LENGTH)
@pytest.mark.parametrize(
    ("fault", "accepted"), [("reset", True), ("cut", True), (503, True), (408, True), ("reset", False)]
)
async def test_a_creation_that_goes_unanswered_makes_one_batch(server, tmp_path, name, fault, accepted):
    server.inject("create", fault, after=accepted)
    await run(tmp_path, name, short(5), route="batch")
    assert sizes(server) == [5]
    assert_answered_once(tmp_path, server, short(5), doubts=not accepted)


@pytest.mark.parametrize("name", OF_ANY_LENGTH)
async def test_a_batch_that_is_slow_to_be_listed_is_waited_for(server, tmp_path, name):
    server.rules.list_lag = 0.15
    server.inject("create", "reset", after=True)
    await run(tmp_path, name, short(5), route="batch", poll_seconds=0.1)
    assert sizes(server) == [5]


@pytest.mark.parametrize("name", [HAIKU, ROUTED_HAIKU])
@pytest.mark.parametrize("accepted", [True, False])
async def test_a_strangers_batch_of_the_same_size_is_left_alone(server, tmp_path, caplog, name, accepted):
    server.rules.hold = True
    server.inject("create", "reset", after=accepted)
    await run(tmp_path, name, short(5), route="batch", wait=False)
    stranger = server.add_foreign_batch(name.partition(":")[0], 5)
    for _ in range(2):
        await asyncio.sleep(0.06)
        await run(tmp_path, name, short(5), route="batch", wait=False)
    assert len(server.batches) == 1 + accepted
    assert "its end will tell" in caplog.text
    server.rules.hold = False
    await run(tmp_path, name, short(5), route="batch")
    assert (len(server.batches), stranger.deleted) == (2, False)
    assert_answered_once(tmp_path, server, short(5), doubts=not accepted)


@pytest.mark.parametrize(
    ("name", "again"), [(name, 10 if name == GEMINI else 4) for name in OF_ANY_LENGTH if name != TOGETHER]
)
async def test_an_expired_batch_keeps_its_finished_part(server, tmp_path, name, again):
    server.rules.expire_after = 6
    await run(tmp_path, name, short(10), route="batch")
    assert sizes(server) == [10, again]
    assert_answered_once(tmp_path, server, short(10))


@pytest.mark.quick_cases(name=BATCHING)
@pytest.mark.parametrize("name", OF_ANY_LENGTH)
async def test_cancelling_keeps_what_finished_and_sends_nothing(server, tmp_path, name):
    server.rules.hold, server.rules.cancel_after = True, 3
    await run(tmp_path, name, short(10), route="batch", wait=False)
    await cancel(tmp_path, name, short(10))
    assert (statuses(rows_in(tmp_path)), sizes(server), len(server.charges)) == ({"ok": 3, "pending": 7}, [10], 3)
    server.rules.hold = False
    await run(tmp_path, name, short(10), route="batch")
    assert_answered_once(tmp_path, server, short(10), doubts=name == TOGETHER)  # It does not say how many it billed.


@pytest.mark.parametrize("name", [MINI, HAIKU, GEMINI, AZURE_BATCH, GROQ])
async def test_a_full_queue_is_met_with_waves_and_costs_no_attempt(server, tmp_path, name):
    server.rules.queue_tokens = 1300
    items = grouped(20, 3, 100)
    await run(tmp_path, name, items, route="batch")
    assert_answered_once(tmp_path, server, items)
    assert 6 <= len(server.batches) <= 25


async def test_the_queue_cap_is_remembered_and_can_be_given(server, tmp_path):
    server.rules.queue_tokens, items = 2000, grouped(10, 3, 100)
    while statuses(await run(tmp_path / "learned", MINI, items, route="batch", wait=False)) != {"ok": 30}:
        pass
    assert sum(sizes(server)) == 29 + 29
    server.batches.clear()
    await run(tmp_path / "given", MINI, items, route="batch", queue_tokens=1800)
    assert sum(sizes(server)) == 29


async def test_a_queue_with_no_room_at_all_stops_the_run(server, tmp_path):
    server.rules.queue_tokens = 5
    with pytest.raises(FatalError, match="no room for even one request"):
        await run(tmp_path, MINI, short(8), route="batch")
    assert statuses(rows_in(tmp_path)) == {"pending": 8}


@pytest.mark.parametrize("name", BATCHING)
async def test_batches_are_split_by_count_between_groups(server, tmp_path, monkeypatch, name):
    limit_batches(monkeypatch, "max_requests", 7)
    server.rules.batch_requests = 7
    items = items_of([item.request.messages for item in grouped(3, 3, 100) + grouped(4, 9, 100)[-9:]], max_tokens=8)
    await run(tmp_path, name, items, route="batch")
    assert sizes(server) == [6, 3, 7, 2]


@pytest.mark.parametrize("name", BATCHING)
async def test_batches_are_split_by_bytes_not_characters(server, tmp_path, monkeypatch, name):
    limit_batches(monkeypatch, "max_bytes", 4000)
    server.rules.batch_bytes = 4020
    items = items_of([f"{n} {'語' * 400}" for n in range(6)] + ["語" * 2000], max_tokens=8)
    rows = await run(tmp_path, name, items, route="batch")
    assert (sizes(server), statuses(rows)) == ([2, 2, 2], {"ok": 6, "error": 1})
    assert rows[-1]["error"] == "The request is larger than a whole batch may be."


@pytest.mark.parametrize("name", BATCHING)
async def test_unicode_line_breaks_pass_through(server, tmp_path, name):
    server.rules.answer = lambda turns: turns[0][1]
    texts = ["a\u2028b\u0085c\u2029d\x0be\r\nf", "語" * 30_000]
    server.rules.context_tokens = 10**6
    for _ in range(2):
        rows = await run(tmp_path, name, items_of(texts, max_tokens=100_000), route="batch")
        assert [row["text"] for row in rows] == texts
    assert sizes(server) == [2]


@pytest.mark.parametrize("name", OF_ANY_LENGTH)
async def test_rows_join_by_id_whatever_else_the_results_hold(server, tmp_path, name):
    strangers = [b"", b"not json", b"[]", b'{"custom_id": 7}', b'{"custom_id": "x", "key": "x"}', b"[" * 100_000]
    server.rules.edit_lines = lambda lines: [*strangers, *lines[::-1], *lines]
    await run(tmp_path, name, short(9), route="batch")
    assert_answered_once(tmp_path, server, short(9))


@pytest.mark.parametrize("name", [name for name in OF_ANY_LENGTH if name != ROUTED_HAIKU])  # Its results are JSON.
async def test_a_short_download_is_repeated_before_anything_is_asked_again(server, tmp_path, name):
    cuts = iter([2])
    server.rules.edit_lines = lambda lines: lines[: next(cuts, None)]
    await run(tmp_path, name, short(5), route="batch")
    assert_answered_once(tmp_path, server, short(5))


@pytest.mark.parametrize("name", BATCHING)
async def test_an_unreadable_result_counts_as_spent_and_is_asked_again(server, tmp_path, name):
    server.rules.edit_lines = lambda lines: [*sorted(lines)[1:], b"{"] if len(lines) == 5 else lines
    assert statuses(await run(tmp_path, name, short(5), route="batch")) == {"ok": 5}
    summary = summary_of(tmp_path)
    assert sizes(server) == [5, 1]
    assert summary["cost_usd"] < server.bill_usd < summary["cost_usd"] + summary["unconfirmed_usd"]


@pytest.mark.quick_cases(name=BATCHING)
@pytest.mark.parametrize("name", OF_ANY_LENGTH)
async def test_a_line_that_always_fails_costs_one_row(server, tmp_path, name):
    server.rules.line_fault_rate = 1
    [row] = await run(tmp_path, name, short(1), route="batch")
    assert (row["status"], len(server.batches), summary_of(tmp_path)["spent_usd"]) == ("error", 10, 0)


@pytest.mark.quick_cases(name=BATCHING)
@pytest.mark.parametrize("name", OF_ANY_LENGTH)
async def test_an_upload_whose_answer_was_lost_is_deleted_too(server, tmp_path, name):
    server.inject("upload", "reset", after=True, skip=name == GEMINI)
    server.inject("delete", 500, times=10)
    for _ in range(2):
        await run(tmp_path, name, short(3), route="batch")
    assert_answered_once(tmp_path, server, short(3))
    assert name != HAIKU or server.batches[0].deleted


@pytest.mark.parametrize("name", BATCHING)
@pytest.mark.parametrize("fault", [Canned(404, {"error": {"message": "Not found."}}), Canned(200, b"<html>")])
async def test_results_that_cannot_be_fetched_are_neither_deleted_nor_bought_again(server, tmp_path, name, fault):
    server.inject("download", fault, times=3)
    with mock.patch.object(lifecycle, "MISSING_SECONDS", 60):
        await run(tmp_path, name, short(4), route="batch")
    assert_answered_once(tmp_path, server, short(4))
    server.inject("download", fault, times=10**6)
    with pytest.raises(FatalError, match="or its results"):
        await run(tmp_path, name, short(6), route="batch")
    assert sizes(server) == [4, 2]


@pytest.mark.quick_cases(name=BATCHING)
@pytest.mark.parametrize("name", OF_ANY_LENGTH)
async def test_an_unreadable_listing_proves_nothing(server, tmp_path, name):
    server.inject("create", "reset", after=True)
    server.inject("list", Canned(200, {"error": "busy"}), times=30, skip=name in (HAIKU, ROUTED_HAIKU))
    await run(tmp_path, name, short(3), route="batch")
    assert_answered_once(tmp_path, server, short(3))


async def test_a_provider_that_never_creates_the_batch_stops_the_run(server, tmp_path):
    server.inject("create", 500, times=10**6)
    with pytest.raises(FatalError, match="keeps failing to create"):
        await run(tmp_path, LUNA, short(3), route="batch")
    assert (server.files, summary_of(tmp_path)["reserved_usd"]) == ({}, 0)


async def test_a_cancel_that_fails_is_repeated(server, tmp_path):
    server.rules.hold = True
    await run(tmp_path, LUNA, short(3), route="batch", wait=False)
    server.inject("cancel", 500, times=12)
    await cancel(tmp_path, LUNA, short(3))
    assert server.batches[0].outcome == "cancelled"


async def test_a_batch_that_the_provider_has_lost_stops_the_run_until_it_is_forgotten(server, tmp_path):
    server.rules.hold = True
    await run(tmp_path, LUNA, short(3), route="batch", wait=False)
    server.inject("check", Canned(404, {"error": {"message": "No such batch."}}), times=10**6)
    with pytest.raises(FatalError, match=r"does not give batch .* --forget"):
        await run(tmp_path, LUNA, short(3), route="live")
    reserved_usd = summary_of(tmp_path)["reserved_usd"]
    await cancel(tmp_path, LUNA, short(3), forget=True)
    assert statuses(await run(tmp_path, LUNA, short(3), route="live")) == {"ok": 3}
    assert summary_of(tmp_path)["unconfirmed_usd"] == reserved_usd > 0


async def test_a_command_cannot_leave_a_model_with_open_batches_behind(server, tmp_path):
    await run(tmp_path, LUNA, short(3), route="batch", wait=False)
    with pytest.raises(UsageError, match="gpt-6-luna has batches open"):
        await run(tmp_path, HAIKU, short(3))
    assert json.loads((tmp_path / "run.json").read_text())["jobs"][0]["model"]["label"] == LUNA


@pytest.mark.parametrize("name", BATCHING)
async def test_a_journal_that_loses_any_tail_forgets_no_open_batch(server, tmp_path, name):
    for kept in (0, 0.3, 0.6, 0.9):
        folder, server.rules.hold = tmp_path / str(kept), True
        await run(folder, name, short(4), route="batch", wait=False)
        [segment] = (folder / "journal").iterdir()
        segment.write_bytes(segment.read_bytes()[: int(kept * segment.stat().st_size)])
        server.rules.hold = False
        await run(folder, name, short(4), route="batch")
        assert_answered_once(folder, server, short(4))
        server.charges.clear()


async def test_a_batch_lost_from_both_records_is_named(server, tmp_path):
    await run(tmp_path, LUNA, short(3), route="batch", wait=False)
    [copy] = (tmp_path / "batches").iterdir()
    copy.write_text("{")
    (tmp_path / "journal").rename(tmp_path / "gone")
    with pytest.raises(UsageError, match=f"{copy.name} is damaged"):
        await run(tmp_path, LUNA, short(3), route="batch")
    (tmp_path / "gone").rename(tmp_path / "journal")
    await run(tmp_path, LUNA, short(3), route="batch")
    assert_answered_once(tmp_path, server, short(3))


@pytest.mark.parametrize("name", [MINI, HAIKU])
async def test_many_requests_go_in_passes_and_few_wait_in_memory(server, tmp_path, monkeypatch, name):
    items, waiting, add = grouped(2, 20), [], Spool.add
    monkeypatch.setattr(ItemQueue, "pass_items", 4)
    monkeypatch.setattr(Spool, "add", lambda spool, *rest: (add(spool, *rest), waiting.append(len(spool))))
    server.rules.hold = True
    await run(tmp_path, name, items, route="batch", wait=False)
    assert sum(len(batch.bodies) for batch in server.batches) == {MINI: 39, HAIKU: 1}[name]  # One is the warm-up.
    server.rules.hold = False
    await run(tmp_path, name, items, route="batch")
    assert_answered_once(tmp_path, server, items)
    assert max(waiting) < 3 * 4


async def test_a_batch_that_the_journal_lost_after_collecting_it_counts_as_spent_and_is_asked_again(server, tmp_path):
    await run(tmp_path, HAIKU, items := short(3), route="batch")
    [segment] = tmp_path.glob("journal/*")
    first_reply = next(offset for offset, _, batch in scan_frames(segment) if "text" in batch.schema.names)
    segment.write_bytes(segment.read_bytes()[:first_reply])
    (tmp_path / "results.parquet").unlink()  # Else the replies would be taken from there.
    assert statuses(await run(tmp_path, HAIKU, items, route="batch")) == {"ok": 3}
    assert len(server.batches) == 2
    assert summary_of(tmp_path)["spent_usd"] >= server.bill_usd
