"""Shared attention inside vLLM, which reads a prefix once a step however many sequences share it.

vLLM stores a shared prefix once, but its attention reads it again for each sequence. This plug-in attends in two
passes instead. In the first, all the queries of a *group* attend to the blocks that they share. In the second, each
sequence attends to the rest of its own blocks. The two are merged by their log-sum-exp (`lse`), which is exact.

Read the package in this order:

1. `switch.py` runs in fanshot's process. It decides whether to use the plug-in, and learns whether that worked.
2. `grouping.py` finds a step's groups, and `split.py` makes the two passes of them. They need only PyTorch.
3. `worker.py` runs in vLLM's processes. It turns the plug-in on for the layers that pass the check in `check.py`.
4. `cuda.py` and `cpu.py` subclass vLLM's attention for each kind of device, with `subclasses.py` for what they have in
   common. On a CPU, `cpu_pages.py` attends with the kernel of `hf:`.

A *row* is one sequence of a step, with one query or several. A *block* is a page of vLLM's KV cache, and a row's *block
table* lists its blocks in order. H is the number of key heads, and D the head size.
"""
