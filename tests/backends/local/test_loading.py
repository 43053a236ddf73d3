import json
import shutil
import sys

import pytest
from huggingface_hub.errors import LocalEntryNotFoundError
from models import SMOL
from safetensors.torch import load_file, save_file

from fanshot.backends import load
from fanshot.backends.local import checkpoint
from fanshot.engine import Engine, Request, UsageError


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny(), tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_identity_ignores_the_path_and_how_it_is_run(tiny, folder):
    assert (
        load(f"hf:{folder}", memory_gib=1, max_model_len=99, device="cpu").identity
        == load(f"hf:{tiny()}", device="cpu").identity
    )


def test_identity_follows_weights_template_tokenizer_and_dtype(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_REMEMBER_FROM_BYTES", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    identities = [
        load(f"hf:{folder}", **options).identity for options in ({}, {"dtype": "float16"}, {"tokenizer": SMOL})
    ]
    weights = load_file(folder / "model.safetensors")
    weights["lm_head.weight"][7, 7] += 1
    save_file(weights, folder / "model.safetensors")
    identities.append(load(f"hf:{folder}").identity)
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    identities.append(load(f"hf:{folder}").identity)
    assert len(set(map(repr, identities))) == 5
    assert load(f"hf:{folder}").identity == identities[-1]


def test_a_hub_model_is_pinned_to_its_commit():
    backend = load(f"hf:{SMOL}")
    pins = dict(backend.pins)
    assert (len(pins["revision"]), backend.context_limit, backend.eos_ids) == (40, 8192, {2})
    assert load(f"hf:{pins.pop('name')}", **pins).identity == backend.identity


def test_a_bare_name_says_which_backend_it_took(folder, caplog):
    with caplog.at_level("INFO", "fanshot"):
        assert load(str(folder)).identity["backend"] == "hf"
    assert f"Using hf:{folder}" in caplog.text


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("hff:x", {}, "did you mean 'hf'"),
        ("hf:", {}, "names no model"),
        ("hf:./missing", {}, "no such folder"),
        ("hf:not a valid name", {}, "Unknown model"),
        ("hf:{}/..", {}, "no config.json"),
        ("hf:{}", {"dtyp": "float32"}, "did you mean 'dtype'"),
        ("hf:{}", {"dtype": "float64x"}, "Unknown dtype"),
        ("hf:{}", {"device": "gpu"}, "cannot be used"),
        ("hf:{}", {"memory_gib": 0}, "above 0"),
        ("hf:{}", {"max_model_len": 4097}, "context of 4096"),
        ("hf:{}", {"revision": "main"}, "no revisions"),
        ("hf:{}", {"thinking": True}, "no switch for thinking"),
    ],
)
def test_a_mistake_is_named_before_any_work(folder, model, options, cause):
    with pytest.raises(UsageError, match=cause):
        load(model.format(folder), **options)


def test_a_missing_extra_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(UsageError, match=r"\[vllm\] extra"):
        load(f"vllm:{folder}")


def test_a_model_that_does_not_continue_text_is_refused(folder):
    (folder / "config.json").write_text('{"model_type": "t5"}')
    with pytest.raises(UsageError, match="is a t5 model"):
        load(f"hf:{folder}")


def test_a_folder_without_a_tokenizer_is_refused(folder):
    for path in folder.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(UsageError, match="tokenizer"):
        load(f"hf:{folder}")


async def test_missing_weights_are_not_made_up(folder, tmp_path):
    edit(folder / "config.json", num_hidden_layers=3)
    async with Engine(tmp_path / "run") as engine:
        with pytest.raises(UsageError, match=r"lack model\.layers\.2"):
            await engine.model(load(f"hf:{folder}")).complete(Request("a"))


def test_other_files_in_a_model_folder_do_not_change_it(folder):
    identity = load(f"hf:{folder}").identity
    for name in ("eval_results.json", "training_args.bin", "README.md"):
        (folder / name).write_text("{}")
    assert load(f"hf:{folder}").identity == identity


def test_a_file_that_cannot_be_fetched_is_not_taken_as_absent(monkeypatch):
    def unreachable(*arguments, **options):
        raise LocalEntryNotFoundError("offline")

    monkeypatch.setattr(checkpoint, "hf_hub_download", unreachable)
    with pytest.raises(UsageError, match="check the connection"):
        checkpoint.Checkpoint("some/model", "0" * 40, {}).has("generation_config.json")


@pytest.mark.parametrize(
    ("template", "options", "cause"),
    [("{% if %}", {}, "broken"), ("{{ messages[0].content }}", {"memory_gib": 1e-9}, "no room")],
)
async def test_a_fault_that_would_hit_every_request_is_no_row(folder, tmp_path, template, options, cause):
    (folder / "chat_template.jinja").write_text(template)
    async with Engine(tmp_path / "run") as engine:
        with pytest.raises(UsageError, match=cause):
            await engine.model(load(f"hf:{folder}", **options)).complete(Request("a"))


def test_a_context_limit_under_another_name_is_found(folder):
    (folder / "config.json").write_text('{"model_type": "mpt", "max_seq_len": 64}')
    assert load(f"hf:{folder}").context_limit == 64


@pytest.mark.parametrize("offline", [False, True])
def test_the_size_of_a_hub_models_weights_is_known_with_or_without_the_hub(offline, monkeypatch):
    found = checkpoint.Checkpoint.find(SMOL, None, "config.json")
    size = found.path("model.safetensors").stat().st_size
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", offline)
    if not offline:
        monkeypatch.setattr(checkpoint, "try_to_load_from_cache", lambda *arguments, **options: None)
        assert not found.has("model.safetensors.index.json")
    assert found.weights_bytes() == size
