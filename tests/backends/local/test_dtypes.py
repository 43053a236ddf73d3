"""What `auto` means on each processor, and that a run folder keeps to what it first meant."""

import asyncio
import json
import shutil

import pytest
from commands import invoke, write_prompts
from scripted import rows_in

from fanshot.backends import load
from fanshot.engine import Engine, Request, run_prompts
from fanshot.engine.keys import keyer
from fanshot.engine.store.journal import Journal, Kind

HELLO = Request("Hello", max_tokens=2)


@pytest.fixture
def saved_in(tiny, tmp_path):
    def saved_in(dtype):
        config = shutil.copytree(tiny(), tmp_path / dtype) / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"dtype": dtype}))
        return f"hf:{config.parent}"

    return saved_in


@pytest.fixture
def processor(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    return lambda *, bfloat16: monkeypatch.setattr(
        "fanshot.backends.local.model_config.cpu_has_bfloat16", lambda: bfloat16
    )


@pytest.mark.parametrize(
    ("saved", "instructions", "chosen"),
    [
        ("bfloat16", True, "bfloat16"),
        ("bfloat16", False, "float32"),
        ("float16", True, "float32"),
        ("float32", True, "float32"),
    ],
)
def test_auto_takes_bfloat16_where_the_checkpoint_and_the_processor_have_it(
    saved_in, processor, saved, instructions, chosen
):
    processor(bfloat16=instructions)
    assert load(saved_in(saved)).identity["dtype"] == chosen


def by_command(model, folder):
    invoke(
        "run",
        write_prompts(folder.with_suffix(".jsonl"), ["Hello"]),
        "--model",
        model,
        "--max-tokens",
        2,
        "--out",
        folder,
    )
    return rows_in(folder)[0]["key"]


def by_call(model, folder, **options):
    return run_prompts(load(model, **options), [HELLO], out=folder, progress=False)["key"][0].as_py()


def by_engine(model, folder):
    async def ask():
        async with Engine(folder) as engine:
            return await engine.model(load(model)).complete(HELLO)

    return asyncio.run(ask()).key


@pytest.mark.quick_cases(began_with_bfloat16=[True])
@pytest.mark.parametrize("ask", [by_command, by_call, by_engine])
@pytest.mark.parametrize("began_with_bfloat16", [False, True])
def test_a_folder_that_moves_to_another_processor_asks_nothing_again(
    saved_in, processor, tmp_path, ask, began_with_bfloat16
):
    model = saved_in("bfloat16")
    processor(bfloat16=began_with_bfloat16)
    first = ask(model, tmp_path / "run")
    processor(bfloat16=not began_with_bfloat16)
    assert ask(model, tmp_path / "run") == ask(model, tmp_path / "run") == first != ask(model, tmp_path / "new")


@pytest.mark.parametrize("ask", [by_command, by_call, by_engine])
@pytest.mark.parametrize("has_manifest", [False, True])
def test_a_folder_of_format_1_that_recorded_no_model_stays_in_float32(saved_in, processor, tmp_path, ask, has_manifest):
    model, journal = saved_in("bfloat16"), Journal(tmp_path / "run/journal")
    key = keyer(load(model, dtype="float32").identity)(HELLO)

    async def store():
        journal.add(Kind.REPLY, bytes.fromhex(key), {"text": "Hi", "finish_reason": "stop"}, in_format=1)
        await journal.close()

    asyncio.run(store())
    if has_manifest:
        (tmp_path / "run/run.json").write_text('{"format": 1}')
    processor(bfloat16=True)
    assert ask(model, tmp_path / "run") == ask(model, tmp_path / "run") == key


def test_a_dtype_that_is_given_neither_follows_nor_sets_the_folders(saved_in, processor, tmp_path):
    model = saved_in("bfloat16")
    processor(bfloat16=False)
    automatic = by_call(model, tmp_path / "run")
    assert by_call(model, tmp_path / "run", dtype="bfloat16") != automatic == by_call(model, tmp_path / "run")
