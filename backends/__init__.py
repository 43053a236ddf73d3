"""The models that fanshot can ask. Only `load` is public."""

from ..engine.loading.registry import load

__all__ = ["load"]
