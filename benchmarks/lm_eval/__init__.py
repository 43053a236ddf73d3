"""fanshot as a model of lm-eval, EleutherAI's evaluation harness. docs/lm-eval.md is the guide.

lm-eval builds the prompts and computes the metrics. `model.py` is the class that it calls. That turns its requests
into fanshot's by `local_rules.py` or `hosted_rules.py`, with the sampling settings of `generation.py`, and
`answering.py` runs them in a folder. `command_line.py` hands the model to lm-eval's own command.
"""

from .model import FanshotLM

__all__ = ["FanshotLM"]
