"""Continuous batching for hybrid models, which have recurrent layers beside attention: Qwen3.5, Nemotron-H, LFM2…

Attention runs as in any other model, over the shared KV cache. A recurrent layer has no keys to share. It folds all of
a sequence's tokens into a *state* of a fixed size, which cannot be cut back to an earlier token. So:

- Each running sequence has a state, which a step changes in place. A *scan* runs consecutive tokens of one sequence
  through the recurrent layers. The sequences that decode go as one batch, and every other scan alone. None is padded,
  because a padding token would change the state.
- A *checkpoint* is a copy of the state after some tokens. A prompt can begin from a cached prefix only where there is
  one. They are kept where prompts part, and at the end of a conversation's turn.

Read the package in this order:

1. `scheduler.py` has the subclasses that take the place of the core's model runner and scheduler, and the budget.
2. `admission.py` gives a sequence its states, and decides where checkpoints are taken. `checkpoints.py` keeps and
   finds them, and `states.py` holds the tensors.
3. `running.py` cuts a sequence's tokens into scans.
4. `decoder.py` carries the scans out inside transformers' model, whose recurrent modules `mixer.py` drives.
   `delta_rule.py` has a faster decode step for the commonest kind of them.
"""
