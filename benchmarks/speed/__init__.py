"""The speed benchmarks, which time fanshot beside other engines on the same weights and token ids.

There are three, each in a package of its own. Start with the one that you need:

- `bench/` is `fanshot bench`, which compares fanshot with other systems on FLaRe's prompts.
- `gpu_check/` is `fanshot gpu-check`, which checks and times a GPU with no download.
- `waits/` is `make bench-all`, which times each command and each Python call beside a plain yardstick.

The modules here serve them all. In reading order:

- `options` has the flags that they share.
- `subject` sets up the model under test. `shapes` and `random_models` make one that needs no download.
- `hooks` is the `hf:` backend with the additions that a benchmark needs.
- `timing` times a run through the engine, and holds a system's times and peak memory.
- `floor` works out the shortest time that a workload can take on this machine.
- `exactness` checks fanshot's logits against plain transformers.
- `launches` counts the kernel launches of a decode step, with no GPU.
- `host_steps` counts the steps that replay as graphs, and times the host's side of a decode step, with no GPU.
- `peer_client` and `peer_server` run a peer in a process of its own: vLLM (`vllm_server`), or one of `cpu_peers/`.
"""
