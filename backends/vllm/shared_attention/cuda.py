"""Shared attention on NVIDIA's GPUs, with the FlashAttention kernels that vLLM ships."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from torch import Tensor
from vllm.utils.torch_utils import canonicalize_singleton_dim_strides
from vllm.v1.attention.backends import flash_attn
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend
from vllm.v1.worker.gpu_worker import Worker

from .check import CHECKED_ROWS, Comparison
from .split import PagedAttention, PagedBatch
from .subclasses import SharingAttention, SharingBuilder
from .switch import is_blackwell
from .worker import SharingWorker

_MIN_TOKENS = 8
"""A smaller step saves less than the second pass costs to launch."""
_MIN_GROUP_ROWS_FLASH_2 = 16
"""FlashAttention 2 does not divide a group's keys between thread blocks, so a few rows are quicker on their own."""
_SHARED_KEY_SPLITS_FLASH_4 = 16
"""FlashAttention 4 takes every possible group for a full one, and by itself would leave most of a Blackwell idle."""
_MAX_SPLIT_TOKENS_FLASH_4 = 512
"""A larger step has enough queries to fill the GPU, and each split needs a buffer for all of them."""
_MAX_MEAN_QUERIES = 64
"""Rows with more queries than this already read each key for many queries at once, and gain nothing from a group."""
_ROWS_THAT_FILL_A_GPU = 256
"""With this many rows the kernels no longer divide a row's keys, and write their lse by other code."""


class FlashBuilder(SharingBuilder, flash_attn.FlashAttentionMetadataBuilder):  # type: ignore[misc]
    """Splits the steps that gain from it."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.supports_draft_decode_metadata_update = False  # The parent sets this on the instance.
        if flash_attn.get_flash_attn_version(head_size=self.headdim) == 2:
            self.min_group_rows = _MIN_GROUP_ROWS_FLASH_2

    def build(self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False) -> Any:
        metadata = super().build(common_prefix_len, common_attn_metadata, fast_build)
        if _is_mostly_prefill(common_attn_metadata):
            metadata.split = None
        return metadata

    def should_split(self, common_metadata: Any) -> bool:
        tokens = common_metadata.num_actual_tokens
        if common_metadata.causal is not True or tokens < max(_MIN_TOKENS, self.min_group_rows):
            return False
        # A graph of this size may have been captured with two passes, and would then read the splitter's buffers.
        may_be_replayed = tokens <= (self.max_cudagraph_size or 0)
        return may_be_replayed or not _is_mostly_prefill(common_metadata)


def _is_mostly_prefill(common_metadata: Any) -> bool:
    return bool(common_metadata.num_actual_tokens > _MAX_MEAN_QUERIES * common_metadata.num_reqs)


class FlashAttention(SharingAttention, flash_attn.FlashAttentionImpl):  # type: ignore[misc]
    """Makes each pass one call of FlashAttention on the paged KV cache."""

    def paged_attention(self, kv_cache: Tensor, metadata: Any) -> PagedAttention:
        # The cache is (blocks, H, block tokens, 2 * D), and the kernel takes two of (blocks, block tokens, H, D).
        halves = kv_cache.transpose(1, 2).split(self.head_size, dim=-1)
        keys, values = map(canonicalize_singleton_dim_strides, halves)

        def attend(queries: Tensor, batch: PagedBatch, *, causal: bool) -> tuple[Tensor, Tensor]:
            sinks = None
            key_splits = metadata.max_num_splits
            if causal:
                sinks = self.sinks
            elif self.vllm_flash_attn_version == 4 and len(queries) <= _MAX_SPLIT_TOKENS_FLASH_4 and is_blackwell():
                key_splits = _SHARED_KEY_SPLITS_FLASH_4

            output, lse = flash_attn.flash_attn_varlen_func(
                q=queries,
                k=keys,
                v=values,
                cu_seqlens_q=batch.query_offsets,
                max_seqlen_q=batch.max_queries,
                seqused_k=batch.key_counts,
                max_seqlen_k=batch.max_keys,
                block_table=batch.block_tables,
                softmax_scale=self.scale,
                causal=causal,
                softcap=self.logits_soft_cap,
                s_aux=sinks,
                num_splits=key_splits,
                fa_version=self.vllm_flash_attn_version,
                return_softmax_lse=True,
            )
            return output, lse

        return attend


class FlashBackend(flash_attn.FlashAttentionBackend):  # type: ignore[misc]
    """Takes the place of vLLM's backend FLASH_ATTN."""

    @staticmethod
    def get_impl_cls() -> type[FlashAttention]:
        return FlashAttention

    @staticmethod
    def get_builder_cls() -> type[FlashBuilder]:
        return FlashBuilder


class CudaWorker(SharingWorker, Worker):  # type: ignore[misc]
    """vLLM's worker for a GPU, with shared attention."""

    builder_class = FlashBuilder
    attention_class = FlashAttention

    def register_backend(self) -> None:
        from vllm.platforms import cuda

        register_backend(AttentionBackendEnum.FLASH_ATTN, f"{__name__}.{FlashBackend.__name__}")
        cuda._get_backend_priorities = _preferring_flash_attention(cuda._get_backend_priorities)

    def compare(self, comparison: Comparison) -> None:
        comparison.compare_eagerly()
        comparison.compare_replayed(CHECKED_ROWS)
        largest_rows = min(_ROWS_THAT_FILL_A_GPU, self.vllm_config.scheduler_config.max_num_seqs)
        if largest_rows > CHECKED_ROWS:
            comparison.compare_replayed(largest_rows)


def _preferring_flash_attention(list_backends: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """Wrap vLLM's list of backends so that FlashAttention comes before FlashInfer, which Blackwell would pick.

    Naming the backend would stop the engine on a model that it cannot run. This way vLLM goes on to the next.
    """

    @wraps(list_backends)
    def reordered(*arguments: Any, **options: Any) -> list[Any]:
        backends = list(list_backends(*arguments, **options))
        if backends[:2] == [AttentionBackendEnum.FLASHINFER, AttentionBackendEnum.FLASH_ATTN]:
            backends.insert(0, backends.pop(1))
        return backends

    return reordered
