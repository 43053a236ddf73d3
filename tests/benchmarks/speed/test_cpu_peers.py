"""OpenVINO GenAI and llama.cpp themselves must read our GGUF files as the model that transformers has."""

import shutil
from pathlib import Path

import pytest
import torch
from models import TINY

from fanshot import UsageError
from fanshot.benchmarks.speed.bench.peers import whole_prompts
from fanshot.benchmarks.speed.cpu_peers.starting import cpu_peers
from fanshot.benchmarks.speed.shapes import SHAPES
from fanshot.benchmarks.speed.subject import Subject

OPENVINO = Path(__file__).parents[3] / "build/openvino/bin/python"
PEERS = [
    pytest.param(
        {"openvino_python": OPENVINO},
        id="OpenVINO",
        marks=pytest.mark.skipif(not OPENVINO.exists(), reason="`make test-slow` installs OpenVINO."),
    ),
    pytest.param(
        {"llama_server": Path("llama-server")},
        id="llama.cpp",
        marks=pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on the PATH."),
    ),
]


def peers_of(model_type, scratch, monkeypatch, **peer):
    shape = {**TINY, "model_type": model_type, "hidden_size": 128, "intermediate_size": 128, "head_dim": 32}
    monkeypatch.setitem(SHAPES, "tiny", shape | {"num_attention_heads": 4, "num_key_value_heads": 2})
    subject = Subject(
        shape="tiny",
        layers=None,
        hf_options={"dtype": "float32", "device": "cpu"},
        vllm_python=None,
        engine_args={},
        shares_gpu=False,
        scratch=scratch,
        **peer,
    )
    backend = subject.backend()
    model = subject.lend_weights(backend)
    return model, cpu_peers(subject, backend, model)


@pytest.mark.slow
@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("model_type", ["llama", "qwen2", "qwen3"])
async def test_a_peer_gives_the_replies_of_transformers(model_type, peer, tmp_path, monkeypatch):
    model, peers = peers_of(model_type, tmp_path, monkeypatch, **peer)
    tokens = torch.randint(2, 250, (9, 40), generator=torch.Generator().manual_seed(0)).tolist()
    prompts = [tokens[0] + own_tokens for own_tokens in tokens[1:]]
    expected = whole_prompts(model, prompts, 3).outputs

    async with next(peers) as client:
        outputs = (await client.generate(prompts, 3)).outputs

    # The file's 16-bit weights may flip a near tie.
    assert sum(output == reply for output, reply in zip(outputs, expected, strict=True)) >= 7


def test_a_model_that_the_peers_cannot_read_is_refused(tmp_path, monkeypatch):
    _, peers = peers_of("gemma2", tmp_path, monkeypatch, openvino_python=OPENVINO)
    with pytest.raises(UsageError, match="only on Llama, Qwen2 and Qwen3"):
        next(peers)
