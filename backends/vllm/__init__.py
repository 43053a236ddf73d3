"""The `vllm:` backend, which runs vLLM's engine from this process.

Start with `backend.py`. Before vLLM starts, `config.py` reads the model's configuration as vLLM will, `parallelism.py`
lays the model over the GPUs, `arguments.py` checks and chooses vLLM's arguments, and `adapter.py` checks an adapter.
`running_engine.py` starts vLLM and sends it requests. A call goes through `sampling.py` or `scoring.py`, and
`hybrid.py` adds a step for models with recurrent layers. `processes.py` looks after vLLM's processes, and `plugin.py`
runs inside them, with `block_hashes.py`. `shared_attention/` makes vLLM read a shared prefix once a step.
"""
