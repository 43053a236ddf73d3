"""The `hf:` backend with two hooks for benchmarks: it runs a model that is loaded already, and it shows its logits."""

from ...backends.hf.backend import TransformersBackend


class HookedBackend(TransformersBackend):
    """An `hf:` backend that can borrow its weights and show its logits. Until a hook is used, it is plain `hf:`."""
