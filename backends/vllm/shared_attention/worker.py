"""Turn the plug-in on inside one of vLLM's workers, for the layers that it can serve and that pass the check.

That happens once the KV cache exists and before any CUDA graph is captured, so the graphs hold whichever attention won.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from vllm.v1.attention.backend import AttentionType, CommonAttentionMetadata

from ....engine.errors import describe
from .check import CHECKED_ROWS, MAX_CHECKED_TOKENS, Comparison, Prepare, SampleSteps
from .split import PagedBatch, Splitter
from .switch import UNQUANTIZED_CACHES

_UNWRITTEN = 5.0
"""The check's KV cache holds this wherever it has no key, so that reading such a place shows."""


class _Sharer(NamedTuple):
    """A metadata builder, with those of its layers that can share."""

    builder: Any
    layers: list[Any]


class SharingWorker:
    """A mixin for vLLM's `Worker`. vLLM makes one only where fanshot has named it as the `worker_cls`."""

    builder_class: type
    attention_class: type
    vllm_config: Any
    model_runner: Any
    _refusal: str | None = None

    def load_model(self, *arguments: Any, **options: Any) -> Any:
        self._refusal = self.unsupported_setting()
        if self._refusal is None:
            self.register_backend()
        return super().load_model(*arguments, **options)  # type: ignore[misc]

    def compile_or_warm_up_model(self) -> Any:
        if self._refusal is None:
            self._refusal = self._turn_on()
        return super().compile_or_warm_up_model()  # type: ignore[misc]

    def shared_attention_refusal(self) -> str | None:
        """Return why this worker runs vLLM's own attention, or None if it does not. fanshot's process calls this."""
        return self._refusal

    def register_backend(self) -> None:
        """Make vLLM build its attention layers from the plug-in's subclasses."""
        raise NotImplementedError

    def unsupported_setting(self) -> str | None:
        """Return the reason, if this engine is set up in a way that the plug-in does not support."""
        config = self.vllm_config
        features = {
            "speculative decoding": config.speculative_config is not None,
            "a quantized KV cache": config.cache_config.cache_dtype not in UNQUANTIZED_CACHES,
            "a model whose image tokens see each other": config.model_config.is_mm_prefix_lm,
            "a diffusion model": config.model_config.is_diffusion,
            "a sliding window over the reply": config.model_config.rswa_window is not None,
        }
        for feature, is_used in features.items():
            if is_used:
                return f"it does not support {feature}"
        return None

    def can_share(self, layer: Any) -> bool:
        """Return whether each query of this layer simply sees all the keys up to its own."""
        if type(layer.impl) is not self.attention_class:
            return False
        attention: Any = layer.impl
        return (
            attention.attn_type == AttentionType.DECODER
            and attention.kv_cache_dtype in UNQUANTIZED_CACHES
            and attention.alibi_slopes is None
            and layer.sliding_window is None
        )

    def _turn_on(self) -> str | None:
        """Check the layers and turn them on. If that fails, leave all of them off and return the reason."""
        sharers: list[_Sharer] = []
        try:
            sharers = list(self._find_sharers())
            if not sharers:
                return self._why_no_layer_shares()
            for sharer in sharers:
                self._check(sharer)
        except Exception as error:  # vLLM's interfaces are internal, so a change in them can raise anything.
            for sharer in sharers:
                sharer.builder.splitter = None
                _set_sharing(sharer.layers, False)
            return f"it failed its start-up check ({describe(error)})"

        for sharer in sharers:
            sharer.builder.splitter.min_group_rows = sharer.builder.min_group_rows  # The check needed small groups.
            _set_sharing(sharer.layers, True)
        return None

    def _attention_groups(self) -> Iterable[Any]:
        for groups in self.model_runner.attn_groups:
            yield from groups

    def _find_sharers(self) -> Iterable[_Sharer]:
        layers_by_name = self.vllm_config.compilation_config.static_forward_context
        for group in self._attention_groups():
            for builder in group.metadata_builders:
                if type(builder) is not self.builder_class:  # vLLM's subclasses of it change what a row is.
                    continue
                layers = [layers_by_name[name] for name in group.layer_names]
                sharing_layers = [layer for layer in layers if self.can_share(layer)]
                if sharing_layers:
                    yield _Sharer(builder, sharing_layers)

    def _why_no_layer_shares(self) -> str:
        names = {group.backend.get_name() for group in self._attention_groups()}
        return (
            "it needs layers with no sliding window or ALiBi on the backend FLASH_ATTN or CPU_ATTN, and this model "
            f"has none (it runs on {' and '.join(sorted(names)) or 'no attention'})"
        )

    def _check(self, sharer: _Sharer) -> None:
        """Give the builder its buffers, and compare one layer of each kind with vLLM's own attention."""
        config = self.vllm_config
        builder = sharer.builder
        block_tokens = builder.kv_cache_spec.block_size
        steps = SampleSteps(block_tokens, builder.device)

        graph_tokens = config.compilation_config.max_cudagraph_capture_size or 0
        builder.splitter = Splitter(
            max_rows=max(config.scheduler_config.max_num_seqs, CHECKED_ROWS),
            max_tokens=max(config.scheduler_config.max_num_batched_tokens, graph_tokens, MAX_CHECKED_TOKENS),
            max_keys=max(config.model_config.max_model_len, steps.max_keys),
            block_tokens=block_tokens,
            device=builder.device,
        )

        layer_of_kind = {_kind_of(layer.impl): layer for layer in sharer.layers}
        for layer in layer_of_kind.values():
            attention = layer.impl
            comparison = Comparison(
                steps,
                stock=_attention_on_scratch_cache(builder, layer, steps, shares=False),
                shared=_attention_on_scratch_cache(builder, layer, steps, shares=True),
                heads=(attention.num_heads, attention.head_size),
                scale=attention.scale,
                dtype=layer.kv_cache.dtype,
            )
            with torch.inference_mode():
                self.compare(comparison)

    def compare(self, comparison: Comparison) -> None:
        """Run the comparisons that apply to this kind of device."""
        comparison.compare_eagerly()


def _set_sharing(layers: Sequence[Any], shares: bool) -> None:
    for layer in layers:
        layer.impl.shares_prefixes = shares


def _kind_of(attention: Any) -> tuple[object, ...]:
    """Return what can differ between the attention of two layers that have the same builder."""
    return attention.scale, attention.logits_soft_cap, attention.sinks is None


def _attention_on_scratch_cache(builder: Any, layer: Any, steps: SampleSteps, *, shares: bool) -> Prepare:
    """Return a layer's attention, with the plug-in or without, over random keys in a cache laid out like its own."""
    attention = layer.impl
    real_cache = layer.kv_cache
    shape = (steps.blocks, *real_cache.shape[1:])
    cache = torch.empty_permuted(shape, real_cache.dim_order(), dtype=real_cache.dtype, device=real_cache.device)
    cache.fill_(_UNWRITTEN)

    slots = steps.slots
    generator = torch.Generator().manual_seed(0)
    keys_and_values = torch.randn(2, len(slots), attention.num_kv_heads, attention.head_size, generator=generator)
    keys, values = keys_and_values.to(cache.device, cache.dtype)
    attention.shares_prefixes = shares
    attention.do_kv_cache_update(layer, keys, values, cache, slots)

    def prepare(step: PagedBatch, tokens: int) -> Callable[[Tensor], Tensor]:
        # A slow build would fill a buffer of vLLM's that may have room for fewer rows than the check has.
        metadata = builder.build(0, _common_metadata(step, tokens), fast_build=True)
        if metadata.split is None:
            raise RuntimeError("The builder did not split a step that has groups.")

        def attend(queries: Tensor) -> Tensor:
            attention.shares_prefixes = shares
            output = torch.empty_like(queries)
            attention.forward(layer, queries, None, None, cache, metadata, output)  # The cache has the step's keys.
            return output

        return attend

    return prepare


def _common_metadata(step: PagedBatch, tokens: int) -> Any:
    """Return a step as vLLM's model runner hands it to a builder."""
    return CommonAttentionMetadata(
        query_start_loc=step.query_offsets,
        query_start_loc_cpu=step.query_offsets.cpu(),
        seq_lens=step.key_counts,
        num_reqs=len(step.key_counts),
        num_actual_tokens=tokens,
        max_query_len=step.max_queries,
        max_seq_len=step.max_keys,
        block_table_tensor=step.block_tables,
        slot_mapping=torch.full((tokens,), -1, device=step.key_counts.device),
    )
