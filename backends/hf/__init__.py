"""The `hf:` backend, which runs a transformers checkpoint and computes each shared prefix once.

Most models run by continuous batching. Each *step* is one forward pass over a packed row of tokens: chunks of the
prompts that are being prefilled, and one token of each sequence that is decoding. A *slot* of the KV cache holds one
token's keys and values, and sequences with the same prefix share its slots. Attention is that of Hydragen (Juravsky et
al., 2024): all queries attend to a shared prefix together, each attends to its own suffix, and the parts are merged by
their log-sum-exp. That is exact, and reads a prefix once a step.

Read the package in this order:

1. `backend.py` turns a call into a `Sequence` (`sequence.py`), and hands it to a device's thread (`model_thread.py`).
   With several devices, `processes/` first sends the call to the process of one of them. `options.py`, `weights.py` and
   `memory.py` have the options, the loading and the memory budget.
2. `scheduler.py` has the main loop, `Scheduler.step`, and decides which tokens a step computes. `admission.py` starts
   and retires sequences, `kv_cache.py` allocates slots and finds cached prefixes, and `running.py` says which tokens of
   one sequence come next.
3. `executor.py` carries a step out, with `model_runner.py` and `sampler.py`. The sampler keeps a `sampling_state.py`
   for each sequence, and applies `grammar.py`, `penalties.py` and `drawing.py` in turn. `transfers.py` copies to and
   from a GPU without waiting for it.
4. `models/` has the forward passes. `contexts.py` and `layout.py` work out which queries read which slots,
   `attention.py` attends by that layout, and `kernel_check.py` picks the fastest kernel that is right on this machine.
   `cuda_attention.py` has those for a GPU.
5. On a GPU, a step that only decodes has a fixed shape (`fixed_step.py`), so that it can be replayed (`cuda_graph.py`).
   `waves.py` starts sequences together, so that most steps are of that kind. `triton_kernels/` has the fused kernels
   for a GPU, and `cpu_kernels/` those for a CPU.
6. `hybrid/` extends all this to models with recurrent layers, and `assembly.py` picks the classes that a model needs.
7. `paths.py` finds out at start-up whether a model can run in this way. One that cannot runs a prompt at a time, in
   `copied_cache.py` or `plain_runner.py`. `embedding_runner.py` runs models that embed. All three build on
   `queued_runner.py`.

In tensors' shapes, H is the number of key heads, G the number of query heads for each key head (the *group*), and D the
head size. A *row* is one token of a step.
"""
