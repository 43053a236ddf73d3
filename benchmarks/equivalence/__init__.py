"""Stimulus equivalence (Pinto and Lew, 2025): does a model that was taught A→B and A→C derive B→A and B→C?

An instance is one conversation, which trains some word pairs with feedback and then probes other pairs without it.
Read the package in this order:

1. `design.py` says which trials are trained and tested, and `wording.py` how they are put to the model.
2. `stimuli.py` draws the words. Two conditions need their distances, from `vectors.py` and `embedding.py`.
3. `experiment.py` makes an item of each instance, and `conversation.py` holds that item's conversation.
4. `task.py` is the `fanshot equivalence` command.
5. `outcomes.py` reads the rows back as instances, for `summary.py` and `report/`.
"""
