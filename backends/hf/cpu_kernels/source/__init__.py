"""The kernels. Each thread runs a kernel's whole function, and claims tasks until none is left.

`linear.py` has the linear layer, and `rows.py` the norm and the rotary embedding. `attention.py` cuts attention into
tasks, for `many_queries.py` or `few_queries.py`, which read and write queries through `queries.py`. The first has its
softmax in `query_tile.py`, and its matrix product in `tile_product.py`. `functions.py` has the exponential and its kin,
and `words.py` lays numbers out for a matrix product. `quantization.py` has the steps around an int8 product.

A kernel cannot raise or allocate. A `range` with a step needs a constant one, since a step of 0 would raise.
"""
