import asyncio

import pytest
from scripted import Scripted

from fanshot.engine import ContextOverflowError, Engine, FanshotError, Request, RequestError, UsageError


async def test_a_request_is_asked_once(tmp_path):
    backend = Scripted()
    async with Engine(tmp_path) as engine:
        model = engine.model(backend)
        together = await asyncio.gather(*(model.complete(Request("a")) for _ in range(5)))
        later = await model.complete(Request("a"))
    assert backend.events == ["start", later.key, "close"]

    untouched = Scripted()
    async with Engine(tmp_path) as engine:
        assert {await engine.model(untouched).complete(Request("a")), *together} == {later}
    assert untouched.events == []


@pytest.mark.parametrize("other", [{"name": "another"}, {"revision": "r2"}])
async def test_another_model_is_asked_afresh(tmp_path, other):
    async with Engine(tmp_path) as engine:
        for backend in (Scripted(), Scripted(**other)):
            await engine.model(backend).complete(Request("a"))
            assert len(backend.calls) == 1


async def test_a_caller_that_leaves_does_not_take_the_answer_from_others(tmp_path):
    async with Engine(tmp_path) as engine:
        model = engine.model(Scripted())
        leaving, staying = (asyncio.create_task(model.complete(Request("a"))) for _ in range(2))
        await asyncio.sleep(0)
        leaving.cancel()
        assert (await staying).finish_reason == "stop"


async def test_one_token_over_is_an_overflow_and_starts_nothing(tmp_path):
    backend = Scripted(max_model_len=5)
    async with Engine(tmp_path) as engine:
        model = engine.model(backend)
        with pytest.raises(ContextOverflowError, match="3 prompt tokens and 3 for the output"):
            await model.complete(Request("a b c", max_tokens=3))
        assert backend.events == []
        assert (await model.complete(Request("a b c", max_tokens=2))).prompt_tokens == 3


async def test_a_failure_is_not_remembered(tmp_path, monkeypatch):
    async with Engine(tmp_path) as engine:
        model = engine.model(Scripted())
        with pytest.raises(RequestError, match="asked to fail"):
            await model.complete(Request("FAIL"))
        monkeypatch.setenv("SCRIPTED_MENDED", "1")
        assert (await model.complete(Request("FAIL"))).finish_reason == "stop"


async def test_a_fatal_fault_ends_every_call(tmp_path):
    async with Engine(tmp_path) as engine:
        model = engine.model(Scripted())
        calls = [model.complete(Request(prompt)) for prompt in ["HANG", "DIE", *(f"{n} HANG" for n in range(20))]]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert {str(outcome) for outcome in outcomes} == {"The backend died."}


async def test_a_backend_that_fails_to_start_is_closed(tmp_path):
    class Broken(Scripted):
        async def start(self):
            raise OSError("no weights")

    backend = Broken()
    async with Engine(tmp_path) as engine:
        with pytest.raises(FanshotError, match=r"did not start.*no weights"):
            await engine.model(backend).complete(Request("a"))
    assert backend.events == ["close"]


async def test_a_second_writer_is_refused(tmp_path):
    async with Engine(tmp_path):
        with pytest.raises(UsageError, match="Another process"):
            await Engine(tmp_path).__aenter__()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("notes.txt", "mine", "not a fanshot run"), ("run.json", '{"format": 4}', "newer"), ("run.json", "{", "damaged")],
)
async def test_a_folder_that_is_not_ours_is_left_untouched(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=cause):
        await Engine(tmp_path).__aenter__()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: content}


async def test_a_backend_starts_once_however_often_it_is_asked_for(tmp_path):
    backend = Scripted()
    async with Engine(tmp_path) as engine:
        keys = [(await engine.model(backend).complete(Request(prompt))).key for prompt in "ab"]
    assert backend.events == ["start", *keys, "close"]


async def test_a_backend_that_cancels_a_call_costs_that_call(tmp_path):
    class Cancelling(Scripted):
        async def complete(self, call):
            raise asyncio.CancelledError

    async with Engine(tmp_path) as engine:
        with pytest.raises(RequestError, match="cancelled"):
            await engine.model(Cancelling()).complete(Request("a"))


async def test_a_tokenizers_panic_costs_one_request(tmp_path):
    class Panic(BaseException):
        pass

    def tokens(messages):
        if messages[0].text == "b":
            raise Panic
        return [1]

    backend = Scripted()
    backend.tokenizer.prompt_tokens = tokens
    async with Engine(tmp_path) as engine:
        asked = (engine.model(backend).complete(Request(text)) for text in "abc")
        outcomes = await asyncio.wait_for(asyncio.gather(*asked, return_exceptions=True), 60)
    assert [isinstance(outcome, RequestError) for outcome in outcomes] == [False, True, False]
