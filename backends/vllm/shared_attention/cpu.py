"""Shared attention on vLLM's CPU build. Its own kernel returns no log-sum-exp, so the kernel of `hf:` is used."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from vllm.v1.attention.backends import cpu_attn
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend
from vllm.v1.worker.cpu_worker import CPUWorker

from ...hf.attention import Heads
from ...hf.layout import AttentionOptions
from .cpu_pages import PageReader, write_pages
from .split import PagedAttention, PagedBatch
from .subclasses import SharingAttention, SharingBuilder
from .worker import SharingWorker


class CpuBuilder(SharingBuilder, cpu_attn.CPUAttentionMetadataBuilder):  # type: ignore[misc]
    """Splits every step, since vLLM's own kernel cannot read the blocks that `CpuAttention` writes."""

    def build(self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False) -> Any:
        metadata = super().build(common_prefix_len, common_attn_metadata, fast_build)
        if metadata.split:
            metadata.reader = self._reader
            metadata.shared_reads = self._reader.plan(metadata.split.shared, causal=False)
            metadata.own_reads = self._reader.plan(metadata.split.own, causal=True)
        return metadata

    def should_split(self, common_metadata: Any) -> bool:
        if common_metadata.causal is not True:
            raise NotImplementedError("This model's attention is not causal; run it with --no-shared-attention.")
        return True

    @cached_property
    def _reader(self) -> PageReader:
        heads = Heads(self.num_kv_heads, self.num_heads // self.num_kv_heads, self.head_dim)
        return PageReader(heads, self.block_size, self.kv_cache_spec.dtype)


class CpuAttention(SharingAttention, cpu_attn.CPUAttentionBackendImpl):  # type: ignore[misc]
    """Keeps keys and values in plain order inside each block, where vLLM packs them for its own kernel."""

    def do_kv_cache_update(self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slots: Tensor) -> None:
        if self.shares_prefixes:
            write_pages(kv_cache, key, value, slots)
        else:
            super().do_kv_cache_update(layer, key, value, kv_cache, slots)

    def paged_attention(self, kv_cache: Tensor, metadata: Any) -> PagedAttention:
        def attend(queries: Tensor, batch: PagedBatch, *, causal: bool) -> tuple[Tensor, Tensor]:
            options = AttentionOptions(self.scale, softcap=self.logits_soft_cap or None)
            reads = metadata.shared_reads
            if causal:
                options = options._replace(sinks=self._sinks_by_key_head())
                reads = metadata.own_reads
            reader: PageReader = metadata.reader
            return reader.attend(queries, kv_cache, reads, options)

        return attend

    def _sinks_by_key_head(self) -> Tensor | None:
        sinks: Tensor | None = self.sinks
        if sinks is None:
            return None
        return sinks.to(torch.float32).view(self.num_kv_heads, -1)


class CpuBackend(cpu_attn.CPUAttentionBackend):  # type: ignore[misc]
    """Takes the place of vLLM's backend CPU_ATTN."""

    @staticmethod
    def get_impl_cls() -> type[CpuAttention]:
        return CpuAttention

    @staticmethod
    def get_builder_cls() -> type[CpuBuilder]:
        return CpuBuilder


class CpuWorker(SharingWorker, CPUWorker):  # type: ignore[misc]
    """vLLM's worker for a CPU, with shared attention."""

    builder_class = CpuBuilder
    attention_class = CpuAttention

    def register_backend(self) -> None:
        register_backend(AttentionBackendEnum.CPU_ATTN, f"{__name__}.{CpuBackend.__name__}")

    def unsupported_setting(self) -> str | None:
        if self.vllm_config.kv_transfer_config is not None:  # Another engine would misread the blocks.
            return "on a CPU it does not support a KV connector"
        return super().unsupported_setting()

    def can_share(self, layer: Any) -> bool:
        """Also leave to vLLM a layer that reads another's KV cache, and that other, since both need one layout."""
        for other in self.vllm_config.compilation_config.static_forward_context.values():
            lender_name = getattr(other, "kv_sharing_target_layer_name", None)
            if lender_name is not None and (other is layer or lender_name == layer.layer_name):
                return False
        return super().can_share(layer)
