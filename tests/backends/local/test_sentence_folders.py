"""Embeddings, against the real sentence-transformers on tiny folders that it saves itself."""

import asyncio
import json
import shutil

import numpy as np
import pytest
import torch
from commands import invoke
from huggingface_hub import try_to_load_from_cache
from scripted import rows_in
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import processors
from transformers import AutoConfig, AutoModel, AutoTokenizer

from fanshot.backends import load
from fanshot.backends.embeddings import load_embedder
from fanshot.backends.migrations import history_of
from fanshot.engine import Engine, Reply, Request, UsageError, run_prompts
from fanshot.engine.study import fork

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["A Cat sat.", " Café au LAIT, in a longer text than the others ", "x"]
WIDTH = 64
SHAPES = {
    "bert": {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 64},
    "t5": {"d_model": WIDTH, "num_layers": 1, "num_heads": 4, "d_kv": 16, "d_ff": 64},
}
PROMPT = {"prompts": {"query": "Find: ", "other": "Not this: "}, "default_prompt_name": "query"}
ALL_MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
OLDER_POOLING = {"word_embedding_dimension": WIDTH, "pooling_mode_lasttoken": True, "pooling_mode_mean_tokens": False}
SETTINGS = "sentence_bert_config.json"


def layer_norm():
    layer = modules.LayerNorm(WIDTH)
    torch.nn.init.normal_(layer.norm.weight)
    return layer


FOLDERS = {
    "every mode": {"pooling": {"pooling_mode": ALL_MODES}},
    "a prompt": {"model": PROMPT},
    "a prompt that is not pooled": {"pooling": {"pooling_mode": ALL_MODES, "include_prompt": False}, "model": PROMPT},
    "truncate_dim": {"layers": lambda: [modules.Normalize()], "model": {"truncate_dim": 10}},
    "layers": {
        "layers": lambda: [
            layer_norm(),
            modules.Dropout(0.5),
            modules.Dense(WIDTH, 32, use_residual=True),
            modules.Normalize(),
            modules.Dense(32, 8, bias=False, activation_function=torch.nn.GELU()),
        ]
    },
    "older files": {
        "layers": lambda: [modules.Dense(2 * WIDTH, 8)],
        "saving": {"safe_serialization": False},
        "files": {
            SETTINGS: {"max_seq_length": 64, "do_lower_case": True},
            "1_Pooling/config.json": OLDER_POOLING | {"pooling_mode_max_tokens": True},
        },
    },
    "T5's encoder": {"base": "t5"},
    "a language model's class": {
        "base": "qwen3",
        "layers": lambda: [modules.Normalize()],
        "architecture": "Qwen3ForCausalLM",
        "files": {SETTINGS: {"processor_kwargs": {"padding_side": "left"}}, "1_Pooling/config.json": OLDER_POOLING},
    },
    "a chat template": {"base": "qwen3", "pooling": {"pooling_mode": "lasttoken"}, "model": PROMPT},
    "a control token in the prompt": {"model": PROMPT | {"prompts": {"query": "<|im_start|>query\n"}}},
}


@pytest.fixture(scope="module")
def bases(tiny, tmp_path_factory):
    """Folders that transformers saved. The encoders' tokenizer puts a token on each side of a text."""
    tokenizer = AutoTokenizer.from_pretrained(tiny("qwen3"), pad_token="<|im_end|>")
    folders = {"qwen3": shutil.copytree(tiny("qwen3"), tmp_path_factory.mktemp("base") / "qwen3")}
    tokenizer.save_pretrained(folders["qwen3"])
    tokenizer.chat_template = None
    around = [("<|im_start|>", 0), ("<|im_end|>", 1)]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "<|im_start|> $A <|im_end|>", special_tokens=around
    )
    torch.manual_seed(0)
    for name, shape in SHAPES.items():
        folders[name] = tmp_path_factory.mktemp(name)
        AutoModel.from_config(AutoConfig.for_model(name, vocab_size=400, **shape)).save_pretrained(folders[name])
        tokenizer.save_pretrained(folders[name])
    return folders


def save(bases, folder, case):
    transformer = modules.Transformer(str(bases[case.get("base", "bert")]), **case.get("transformer", {}))
    parts = [transformer, modules.Pooling(WIDTH, **case.get("pooling", {})), *case.get("layers", list)()]
    model = SentenceTransformer(modules=parts, device="cpu", **case.get("model", {}))
    model.save(str(folder), create_model_card=False, **case.get("saving", {}))
    files = dict(case.get("files", {}))
    if "architecture" in case:
        files["config.json"] = transformer.model.config.to_dict() | {"architectures": [case["architecture"]]}
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def embedded(model, out, texts=TEXTS):
    return run_prompts(load(f"hf:{model}"), texts, endpoint="embeddings", out=out, progress=False).to_pylist()


async def embedded_for_a_study(model, out):
    async with Engine(out) as engine:
        replies = await fork(engine.model(load_embedder(str(model))), [Request(text, max_tokens=1) for text in TEXTS])
    return [json.loads(reply.text) for reply in replies]


@pytest.mark.quick_cases(name=["every mode", "a prompt", "layers", "older files"])
@pytest.mark.parametrize("name", [*FOLDERS, MINILM])
def test_the_vector_is_that_of_sentence_transformers(bases, tmp_path, name):
    model = name if name == MINILM else save(bases, tmp_path / "model", FOLDERS[name])
    expected = SentenceTransformer(str(model), device="cpu").encode(TEXTS)
    rows = embedded(model, tmp_path / "run")
    assert [row["error"] for row in rows] == [None] * len(TEXTS)
    np.testing.assert_allclose([row["embedding"] for row in rows], expected, atol=2e-5)
    np.testing.assert_allclose(asyncio.run(embedded_for_a_study(model, tmp_path / "study")), expected, atol=2e-5)


def test_a_cached_embedder_needs_no_hub(tmp_path, monkeypatch):
    """A cache that was filled through a mirror has no note of the files that a repository lacks."""
    online = embedded(MINILM, tmp_path / "online", ["cat"])

    def only_files(*arguments, **options):
        found = try_to_load_from_cache(*arguments, **options)
        return found if isinstance(found, str) else None

    monkeypatch.setattr("fanshot.backends.local.checkpoint.try_to_load_from_cache", only_files)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert embedded(MINILM, tmp_path / "offline", ["cat"])[0]["embedding"] == online[0]["embedding"]


def test_a_text_that_sentence_transformers_would_cut_overflows(bases, tmp_path):
    model = save(bases, tmp_path / "model", {"transformer": {"max_seq_length": 12}, "model": PROMPT})
    rows = embedded(model, tmp_path / "run", ["1234", "12345"])
    assert [row["status"] for row in rows] == ["ok", "context_overflow"]


def test_a_text_that_the_model_fails_on_costs_only_its_row(bases, tmp_path):
    model = save(bases, tmp_path / "model", {})
    rows = embedded(model, tmp_path / "run", ["a", "b"])
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.add_tokens(["beyond"])
    tokenizer.save_pretrained(model)
    mixed = embedded(model, tmp_path / "mixed", ["a", "beyond", "b"])
    assert [row["status"] for row in mixed] == ["ok", "error", "ok"]
    np.testing.assert_allclose([row["embedding"] for row in mixed[::2]], [row["embedding"] for row in rows], atol=1e-5)


def test_an_edit_to_the_pooling_is_asked_afresh(bases, tmp_path):
    model = save(bases, tmp_path / "model", {})
    embedded(model, tmp_path / "run")
    (model / "1_Pooling/config.json").write_text(json.dumps(OLDER_POOLING))
    vectors = [row["embedding"] for row in embedded(model, tmp_path / "run")]
    np.testing.assert_allclose(vectors, SentenceTransformer(str(model), device="cpu").encode(TEXTS), atol=2e-5)


def test_a_run_that_knew_the_folder_without_its_modules_resumes(bases, tmp_path, monkeypatch):
    model = save(bases, tmp_path / "model", {})
    with monkeypatch.context() as patch:
        patch.setattr("fanshot.backends.local.sentence_folder.SentenceFolder.identity", {})
        rows = embedded(model, tmp_path / "run")
    assert invoke("resume", tmp_path / "run") == 0
    assert [row["text"] for row in rows_in(tmp_path / "run")] == [row["text"] for row in rows]


def listing(*kinds):
    return [{"type": kind, "path": path} for kind, path in zip(kinds, ["", "1_Pooling", "2"], strict=False)]


TRANSFORMER, POOLING = "sentence_transformers.models.Transformer", "sentence_transformers.models.Pooling"


@pytest.mark.parametrize(
    ("file", "content", "named"),
    [
        ("modules.json", listing(TRANSFORMER, "sentence_transformers.models.LSTM", POOLING), "module .*LSTM"),
        ("modules.json", listing("custom_st.Transformer", POOLING), "module custom_st.Transformer"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "pooling mode median"),
        (SETTINGS, {"config_args": {"is_decoder": True}}, "setting is_decoder=True"),
        (SETTINGS, {"processing_kwargs": {"text": {"add_special_tokens": False}}}, "add_special_tokens"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "model type SparseEncoder"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(bases, tmp_path, file, content, named):
    model = save(bases, tmp_path / "model", {"files": {file: content}})
    with pytest.raises(UsageError, match=named):
        load(f"hf:{model}")
    with pytest.raises(UsageError, match=named):
        load_embedder(str(model))


def test_a_reranker_is_still_a_language_model(bases, tmp_path):
    files = {"config_sentence_transformers.json": {"model_type": "CrossEncoder"}}
    model = save(bases, tmp_path / "model", {"base": "qwen3", "architecture": "Qwen3ForCausalLM", "files": files})
    load(f"hf:{model}").vet(Request("Yes or no?"))


@pytest.mark.parametrize(("case", "is_wrong"), [({}, False), ({"model": PROMPT}, True)])
def test_a_stored_vector_that_lacks_the_prompt_is_asked_again(bases, tmp_path, case, is_wrong):
    model = save(bases, tmp_path / "model", case)
    request = Request("cat", endpoint="embeddings")
    for judge in (load(f"hf:{model}"), load_embedder(str(model))):
        assert history_of(judge).wrong_in_format_2(request, Reply("[1.0]", "stop")) == is_wrong
