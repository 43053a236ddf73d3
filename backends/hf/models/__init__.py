"""The forward passes: fanshot's own for the Llama family, and transformers' with or without shared-prefix attention.

Read them in this order:

1. `decoder.py` says what the model runner needs of a forward pass.
2. `llama.py` is fanshot's own. It is built from `operators.py`, whose linear layers are in `projections.py`.
3. `stock.py` puts shared-prefix attention into transformers' own model, for most other families.
4. `plain.py` runs transformers' model as it is, on one sequence at a time.
"""
