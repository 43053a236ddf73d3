"""Remembered block hashes, against vLLM's own hasher. `make test-vllm-newest` runs these on the newest wheel too."""

import inspect
from random import Random

import pytest
import torch
from models import tokens

from fanshot.backends.vllm import block_hashes

pytestmark = pytest.mark.vllm

BLOCK_TOKENS = 16
PREFIX = tokens(1100, 0)


class Hashers:
    """vLLM's own hasher, and the one that an engine core makes after the plugin has run."""

    def __init__(self, *arguments):
        from vllm.utils.hashing import sha256
        from vllm.v1.core import kv_cache_utils
        from vllm.v1.engine import core

        def counted_sha256(block):
            self.hashed_blocks += 1
            return sha256(block)

        kv_cache_utils.init_none_hash(sha256)
        self.hashed_blocks = 0
        self._stock = kv_cache_utils.get_request_block_hasher(BLOCK_TOKENS, sha256, *arguments)
        self._ours = core.get_request_block_hasher(BLOCK_TOKENS, counted_sha256, *arguments)

    def compare(self, prompt, **fields):
        """Require equal hashes for the prompt and for its output. Return how many prompt blocks ours had to hash."""
        from vllm.sampling_params import SamplingParams
        from vllm.v1.request import Request

        self.hashed_blocks = 0
        expected = Request("a", list(prompt), SamplingParams(), None, block_hasher=self._stock, **fields)
        request = Request("b", list(prompt), SamplingParams(), None, block_hasher=self._ours, **fields)
        assert request.block_hashes == expected.block_hashes
        hashed_blocks = self.hashed_blocks

        for token in range(BLOCK_TOKENS + 1):
            expected.append_output_token_ids(token)
            request.append_output_token_ids(token)
            assert request.block_hashes == expected.block_hashes
        return hashed_blocks


@pytest.fixture(autouse=True)
def patched_core(quiet_cpu_vllm, monkeypatch):
    from vllm.v1.engine import core

    monkeypatch.setattr(core, "get_request_block_hasher", core.get_request_block_hasher)
    block_hashes.reuse_block_hashes()


def test_a_shared_prefix_is_hashed_once_whatever_comes_between():
    hashers = Hashers()
    assert hashers.compare(PREFIX + tokens(50, 1)) == 71
    assert hashers.compare(tokens(1100, 2)) == 68
    assert hashers.compare(PREFIX + tokens(50, 3)) == 71 - 64
    assert hashers.compare(PREFIX[:600] + tokens(50, 4)) == 40 - 32
    assert hashers.compare(PREFIX[:1024]) == 0


def test_prompts_that_part_anywhere_get_vllms_hashes_while_old_ones_are_forgotten(monkeypatch):
    monkeypatch.setattr(block_hashes, "_MAX_STRETCHES", 6)
    hashers = Hashers()
    rng = Random(0)
    for _ in range(200):
        prompt = PREFIX[: rng.choice([1, 15, 255, 256, 257, 512, 1100])]
        if rng.random() < 0.5:  # The stretches after this token are the same as in other prompts, but not their hashes.
            prompt[rng.randrange(len(prompt))] = 1
        hashers.compare(prompt)
    assert len(hashers._ours._hashes) == 6


def test_another_adapter_or_salt_or_embedding_shares_no_hash():
    from vllm.lora.request import LoRARequest

    hashers = Hashers()
    for fields in [
        {},
        {"lora_request": LoRARequest("one", 1, "one")},
        {"lora_request": LoRARequest("two", 2, "two")},
        {"cache_salt": "salt"},
    ]:
        assert [hashers.compare(PREFIX, **fields), hashers.compare(PREFIX, **fields)] == [68, 4]

    embeddings = torch.zeros(len(PREFIX), 2)
    hashers.compare(PREFIX, prompt_embeds=embeddings)
    embeddings[500] = 1
    assert hashers.compare(PREFIX, prompt_embeds=embeddings) == 68


def test_hashes_that_cover_later_tokens_are_left_to_vllm():
    from vllm.v1.core.kv_cache_utils import get_request_block_hasher

    parameters = list(inspect.signature(get_request_block_hasher).parameters)
    if len(parameters) == 2:
        pytest.skip("This vLLM has no such hashes.")
    assert parameters == ["hash_block_size", "caching_hash_fn", "num_hash_lookahead_tokens"]

    hashers = Hashers(1)
    hashers.compare([*PREFIX[:256], 1])
    assert hashers.compare([*PREFIX[:256], 2]) == 16

    hashers = Hashers(0)
    assert [hashers.compare(PREFIX), hashers.compare(PREFIX)] == [68, 4]
