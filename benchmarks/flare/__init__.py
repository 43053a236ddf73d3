"""Can a model learn a formal language from labelled examples in its prompt?

The study runs on the FLaRe languages (Butoi et al., 2025). Only `LANGUAGES` is public. Read the package in this order:

1. `languages/` defines each language by a membership check and a sampler of members.
2. `data.py` reads or generates labelled strings, and `release.py` downloads the published ones.
3. `samples.py` chooses the examples and the test strings.
4. `encodings.py` writes symbols as tokens, and `prompts.py` builds a prompt and reads its reply.
5. `study.py` turns all of that into items, and `task.py` is the `fanshot flare` command.
6. `baselines.py` and `scratch/` answer the same test strings without an LLM.
7. `summary.py` and `report/` show the results. `audit.py` checks the labels of a data folder.
"""

from .languages import LANGUAGES

__all__ = ["LANGUAGES"]
