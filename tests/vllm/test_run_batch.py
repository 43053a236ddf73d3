"""A batch file and its output, against a real `vllm run-batch`, which takes chat lines and embeddings."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from batch_files import CITY, NAMED, TOOLS, bodies_in, chat, write_batch
from models import SMOL
from transformers import AutoTokenizer

from fanshot.backends import load
from fanshot.engine import run_prompts

pytestmark = pytest.mark.vllm

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
FLAGS = "--dtype float32 --max-model-len 256 --enforce-eager --gpu-memory-utilization 0.2"
ENGINE = {"enforce_eager": True, "gpu_memory_utilization": 0.2, "kv_cache_memory_bytes": 1 << 28}
LISTING = "List ten words: cat, cat, cat,"
LINES = {
    "plain": chat(),
    "cut": chat(max_completion_tokens=3),
    "parts": chat([{"type": "text", "text": text} for text in ("Name a fruit.", "One word, café style.")]),
    "stop": chat(stop=[" are"]),
    "logprobs": chat(logprobs=True, top_logprobs=3),
    "top_k": chat(temperature=1.5, top_k=1, n=2),  # The random streams differ, so one token is left to draw from.
    "min_p": chat(temperature=1.5, min_p=1),
    "listing": chat(LISTING, max_tokens=28),
    "frequency": chat(LISTING, max_tokens=28, frequency_penalty=2),
    "presence": chat(LISTING, max_tokens=28, presence_penalty=2),
    "repetition": chat(LISTING, max_tokens=28, repetition_penalty=1.5),
    "bias": chat(logit_bias={"2767": 12}),
    "kwargs": chat(chat_template_kwargs={"bos_token": ""}),
    "schema": chat(
        "Where is Peru's capital?",
        response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": CITY}},
    ),
    "no tool": chat(tools=TOOLS, tool_choice="none"),
    "named tool": chat("Is it warm in Lima?", tools=TOOLS, tool_choice=NAMED),
    "any tool": chat(
        "Is it warm in Lima?", tools=TOOLS, tool_choice="required", max_tokens=60, parallel_tool_calls=False
    ),
}


def theirs(batch, model, environment, *flags):
    output = batch.with_name("theirs.jsonl")
    command = ["run-batch", "-i", batch, "-o", output, "--model", model, *FLAGS.split(), *flags]
    command += ["--kv-cache-memory-bytes", str(1 << 28)]
    subprocess.run([Path(sys.executable).with_name("vllm"), *command], env=environment, check=True, timeout=600)
    return bodies_in(output.read_text())


def ours(batch, model, **options):
    backend = model.partition(":")[0]
    if backend == "vllm":
        options["engine_args"] = ENGINE
    loaded = load(model, dtype="float32", max_model_len=256, **options)
    output = batch.with_name(f"{backend}.jsonl")
    run_prompts(loaded, batch, out=batch.with_name(backend), output=output, progress=False)
    return bodies_in(output.read_text())


def answers(body):
    """Grammars differ in the white space that they allow, so JSON is compared by its value."""
    return [
        (
            json.loads(text) if (text := choice.message.content or "").startswith("{") else text,
            [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or ()],
            choice.finish_reason,
            body.usage.prompt_tokens,
        )
        for choice in body.choices
    ]


def logprobs(body):
    return [each for token in body.choices[0].logprobs.content for each in (token, *token.top_logprobs)]


def tokenizer_that_shows_tools(folder):
    """SmolLM2's own template has no place for tools, which vLLM then drops and fanshot lists itself."""
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    listing = "{% for tool in tools or [] %}{{ tool.function.name }}: {{ tool.function.description }}{% endfor %}"
    tokenizer.chat_template = listing + tokenizer.chat_template
    tokenizer.save_pretrained(folder)
    return str(folder)


def test_one_batch_file_gives_the_same_answers(tmp_path, vllm_environment):
    batch = write_batch(tmp_path / "batch.jsonl", LINES, SMOL)
    by_schema = vllm_environment | {
        "VLLM_ENFORCE_STRICT_TOOL_CALLING": "0"
    }  # SmolLM2 has no form of its own for calls.
    tokenizer = tokenizer_that_shows_tools(tmp_path / "tokenizer")
    flags = ["--tokenizer", tokenizer, "--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    expected = theirs(batch, SMOL, by_schema, *flags)
    texts = [
        expected[name].choices[0].message.content for name in ("listing", "frequency", "repetition", "plain", "bias")
    ]
    assert len(set(texts)) == len(texts)
    for found in (ours(batch, f"{backend}:{SMOL}", tokenizer=tokenizer) for backend in ("vllm", "hf")):
        assert {name: answers(found[name]) for name in LINES} == {name: answers(expected[name]) for name in LINES}
        for own, other in zip(logprobs(found["logprobs"]), logprobs(expected["logprobs"]), strict=True):
            assert (own.token, own.logprob) == (other.token, pytest.approx(other.logprob, abs=2e-3))


def test_and_the_same_embeddings(tmp_path, vllm_environment):
    lines = {"one": ("embeddings", {"input": "A cat sat."}), "two": ("embeddings", {"input": ["Dogs", "Café au lait"]})}
    batch = write_batch(tmp_path / "batch.jsonl", lines, MINILM)
    expected = theirs(batch, MINILM, vllm_environment)
    for found in (ours(batch, f"vllm:{MINILM}"), ours(batch, f"hf:{MINILM}")):
        for name in lines:
            vectors = [[entry.embedding for entry in body.data] for body in (found[name], expected[name])]
            np.testing.assert_allclose(*vectors, atol=1e-4)
            assert found[name].usage.prompt_tokens == expected[name].usage.prompt_tokens
