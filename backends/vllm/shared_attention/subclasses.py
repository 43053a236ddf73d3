"""What the plug-in adds to vLLM's metadata builder and to its attention, on any device.

A builder turns each step into the metadata that several layers share. Both classes behave as vLLM's own until
`worker.py` has checked them and turned them on.
"""

from typing import Any

from torch import Tensor
from vllm.v1.attention.ops.merge_attn_states import merge_attn_states

from .split import PagedAttention, PagedBatch, Split, Splitter, attend_in_two_passes


class SharingBuilder:
    """A mixin for vLLM's `AttentionMetadataBuilder`, which gives the metadata the step's `Split`."""

    splitter: Splitter | None = None
    """It is None while the plug-in is off."""
    min_group_rows = 2
    """The size of the smallest group that this device's kernel reads sooner than its rows one by one."""

    # Either would let vLLM reuse a step's metadata without building it again.
    supports_update_block_table = False
    supports_draft_decode_metadata_update = False

    def build(self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False) -> Any:
        metadata = super().build(common_prefix_len, common_attn_metadata, fast_build)  # type: ignore[misc]
        metadata.split = None
        common = common_attn_metadata
        if self.splitter and self.should_split(common):
            step = PagedBatch(
                query_offsets=common.query_start_loc,
                key_counts=common.seq_lens,
                block_tables=common.block_table_tensor,
                max_queries=common.max_query_len,
                max_keys=common.max_seq_len,
            )
            metadata.split = self.splitter.split(step, common.num_actual_tokens)
        return metadata

    def should_split(self, common_metadata: Any) -> bool:
        """Return whether this step is to be computed in two passes."""
        raise NotImplementedError


class SharingAttention:
    """A mixin for one layer's `AttentionImpl`, which attends in two passes if the step has a `Split`."""

    shares_prefixes = False

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Any,
        output: Tensor,
        **output_scales: Tensor | None,
    ) -> Any:
        split: Split | None = getattr(attn_metadata, "split", None)
        if split is None or not self.shares_prefixes:
            stock_forward = super().forward  # type: ignore[misc]
            return stock_forward(layer, query, key, value, kv_cache, attn_metadata, output, **output_scales)
        if any(scale is not None for scale in output_scales.values()):
            raise NotImplementedError("Shared attention cannot quantize its output, and neither can vLLM's own.")

        tokens = attn_metadata.num_actual_tokens
        attend = self.paged_attention(kv_cache, attn_metadata)
        attend_in_two_passes(query[:tokens], split, attend, merge_attn_states, output[:tokens])
        return output

    def paged_attention(self, kv_cache: Tensor, metadata: Any) -> PagedAttention:
        """Return this layer's attention over its KV cache, for the step with this metadata."""
        raise NotImplementedError
