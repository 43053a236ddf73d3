"""A batch's results are waited for, and none is deleted unread."""

import math

import pytest
from hosted import (
    AZURE_BATCH,
    GEMINI,
    GROK,
    GROQ,
    HAIKU,
    LUNA,
    MISTRAL,
    ROUTED_HAIKU,
    TOGETHER,
    assert_answered_once,
    run,
    short,
    statuses,
    summary_of,
)
from scripted import items_of

from fanshot.engine.errors import FatalError
from fanshot.engine.hosted.batch import stages as batch_job

WITH_RESULT_FILES = [GEMINI, LUNA, AZURE_BATCH, MISTRAL, GROQ, TOGETHER]


@pytest.fixture
def patient(server, monkeypatch):
    monkeypatch.setattr(batch_job, "LISTING_LAG_SECONDS", 60)


@pytest.mark.parametrize("name", WITH_RESULT_FILES)
async def test_a_success_that_names_no_result_file_yet_is_waited_for(server, patient, tmp_path, name):
    server.plan.late_polls = 1 if name == GEMINI else 3
    await run(tmp_path, name, short(5), route="batch")
    assert len(server.batches) == 1
    assert_answered_once(tmp_path, server, short(5))


@pytest.mark.parametrize("name", [HAIKU, ROUTED_HAIKU, GROK])
async def test_so_are_results_that_come_in_part_at_first(server, patient, tmp_path, name):
    short_downloads = iter([2] * 8)
    server.rules.edit_lines = lambda lines: lines[: next(short_downloads, None)]
    assert statuses(await run(tmp_path, name, short(5), route="batch")) == {"ok": 5}
    assert (len(server.batches), len(server.charges)) == (1, 5)


async def test_so_is_a_file_that_holds_only_errors(server, patient, tmp_path):
    server.plan.late_polls = 3
    server.plan.fails = lambda turns: (400, "Not this one.")
    [row] = await run(tmp_path, LUNA, items_of(["Poison"], max_tokens=8), route="batch")
    assert ("Not this one." in row["error"], len(server.batches)) == (True, 1)


@pytest.mark.parametrize("name", [GEMINI, LUNA, MISTRAL, TOGETHER])
async def test_results_that_stay_away_stop_the_run_and_a_resume_collects_them(server, tmp_path, name):
    server.plan.late_polls = math.inf
    with pytest.raises(FatalError, match="or its results"):
        await run(tmp_path, name, short(5), route="batch")
    server.plan.late_polls = 0
    await run(tmp_path, name, short(5), route="batch")
    assert_answered_once(tmp_path, server, short(5))


@pytest.mark.parametrize("name", [LUNA, GEMINI, HAIKU])
async def test_results_with_a_line_that_could_not_be_read_stay_at_the_provider(server, tmp_path, name):
    server.rules.edit_lines = lambda lines: [*sorted(lines)[1:], b"{"] if len(lines) == 5 else lines
    assert statuses(await run(tmp_path, name, short(5), route="batch")) == {"ok": 5}
    if name == HAIKU:
        assert [batch.deleted for batch in server.batches] == [False, True]
    else:
        assert [len(file.data.splitlines()) for file in server.files.values() if file.generated] == [5]
        assert all(file.generated for file in server.files.values())


async def test_togethers_refusal_to_delete_results_leaves_no_prompts_behind(server, tmp_path, caplog):
    server.inject("upload", "reset", after=True)
    await run(tmp_path, TOGETHER, short(3), route="batch")
    assert [file.generated for file in server.files.values()] == [True]
    assert "still at the provider" not in caplog.text


async def test_openrouters_results_are_read_however_many_pages_they_fill(server, tmp_path):
    server.rules.validate, server.plan.page_bytes = False, 1
    await run(tmp_path, ROUTED_HAIKU, short(205), route="batch", wait=False)
    assert statuses(await run(tmp_path, ROUTED_HAIKU, short(205), route="batch", wait=False)) == {"ok": 205}


async def test_a_batch_that_openrouter_has_deleted_counts_as_spent_and_is_asked_again(server, tmp_path):
    await run(tmp_path, ROUTED_HAIKU, short(3), route="batch", wait=False)
    server.plan.results_expired = True
    assert statuses(await run(tmp_path, ROUTED_HAIKU, short(3), route="live")) == {"ok": 3}
    summary = summary_of(tmp_path)
    assert summary["spent_usd"] >= server.bill_usd > summary["cost_usd"]
    assert summary["batches"] == []


async def test_a_byte_order_mark_costs_no_result(server, tmp_path):
    server.rules.edit_lines = lambda lines: [b"\xef\xbb\xbf" + lines[0], *lines[1:]]
    await run(tmp_path, LUNA, short(3), route="batch")
    assert_answered_once(tmp_path, server, short(3))
