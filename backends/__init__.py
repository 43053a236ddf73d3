"""The models that fanshot can ask. Only `load` is public."""

from ..engine.registry import load

__all__ = ["load"]
