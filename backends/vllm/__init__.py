"""The `vllm:` backend, which runs vLLM's in-process engine."""
